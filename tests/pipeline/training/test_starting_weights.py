from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import capsmodels
from capsmodels.errors import UserError
from capsmodels.training.recipe import Recipe
from pipeline.study.plan import plan_study
from pipeline.study.preflight import check_buildable
from pipeline.tasks import TaskSettings
from pipeline.training import starting_weights
from pipeline.training.building import build_trainer
from pipeline.training.starting_weights import refuse_seen_test_images
from tests.support.preparing import prepared
from tests.support.project import make_project
from tests.support.puppets import puppet_params
from tests.support.related import view
from tests.support.trials import TINY_OPTIONS, bars, study_of, trainer_on


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checked(name, init_from=None, **options):
    """The variant's first trial and what is said of it, in a process that has read no file yet."""
    starting_weights._model_file.cache_clear()
    study = study_of({name: {"options": options, "recipe": {"init_from": init_from}}})
    trial = plan_study(study)["train"].trials(bars())[0]
    return trial, check_buildable([trial], bars(), study.execution)


def trainer_of(name, options, weights=None, **recipe):
    recipe = Recipe(**{"epochs": 2, "batch_size": 16, "precision": "float32"} | recipe)
    return build_trainer(
        name, options, recipe, TaskSettings(), 0, bars(), torch.device("cpu"), starting_weights=weights
    )


def test_a_trial_starts_from_what_fits_and_says_what_is_new():
    model, trained = (
        trainer_of("orthcaps_s", {}, init_from="mnist").model,
        capsmodels.create_model("orthcaps_s", pretrained="mnist"),
    )
    assert model.encoder.flat.weight.equal(trained.encoder.flat.weight) and model.input_std.equal(trained.input_std)
    assert model.metadata["init_from"]["not_taken"] == ["encoder.classes.transforms.vectors"]
    [notice] = checked("orthcaps_s", "mnist")[1]
    assert notice.endswith("which are new: encoder.classes.transforms.vectors.")


@pytest.mark.parametrize("settings", [{}, {"image_size": 32, "channels": 3, "folds": 2}])
def test_weights_that_have_seen_the_test_images_are_refused(settings, tmp_path):
    data = prepared(tmp_path, "mnist-5k", **settings)
    plan = plan_study(study_of({"orthcaps_s": {"recipe": {"init_from": "mnist"}}}))["train"]
    with pytest.raises(
        UserError, match=f"init_from: mnist has already seen {len(data.test):,} of the {len(data.test):,}"
    ):
        plan.trials(data)


def test_a_model_remembers_what_its_starting_weights_saw(tmp_path):
    def trials(init_from, data):
        return plan_study(study_of({"cnn": {"recipe": {"init_from": init_from}}}))["train"].trials(data)

    data, options, first = bars(), TINY_OPTIONS["cnn"], trainer_of("cnn", TINY_OPTIONS["cnn"])
    first.run_epoch()
    (tmp_path / "first.safetensors").write_bytes(first.best_model())
    assert trials("first.safetensors", data)

    other = replace(data, train=data.val, val=data.val)
    second = build_trainer(
        "cnn", options, Recipe(init_from="first.safetensors"), TaskSettings(), 0, other, first.device
    )
    second.run_epoch()
    (tmp_path / "second.safetensors").write_bytes(second.best_model())
    with pytest.raises(UserError, match="has already seen 48 of the 48 test images"):
        trials("second.safetensors", replace(other, test=data.train))


def test_the_key_holds_the_files_content():
    keys = []
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        capsmodels.save_model(capsmodels.create_model("cnn", **TINY_OPTIONS["cnn"]), "start.safetensors")
        keys.append(checked("cnn", "start.safetensors", **TINY_OPTIONS["cnn"])[0].key)
    assert keys[0] == keys[2] != keys[1]


@pytest.mark.parametrize(
    ("name", "init_from", "message"),
    [
        ("orthcaps_s", "mnst", "Did you mean 'mnist'"),
        ("capsnet", "mnist", "None ship for this model"),
        ("orthcaps_s", "gone.safetensors", "there is no file .*gone.safetensors"),
        ("orthcaps_s", "notes.txt", "not a safetensors file"),
        ("orthcaps_s", "fashion-mnist", r"only \d+% of its weights fit.*stem_channels=\[24, 40, 48, 56, 48\]"),
    ],
)
def test_weights_that_cannot_be_had_or_do_not_fit_are_refused_on_the_driver(name, init_from, message, tmp_path):
    (tmp_path / "notes.txt").write_text("no model")
    with pytest.raises(UserError, match=f"{name}: recipe.init_from: .*{message}"):
        checked(name, init_from)


def test_a_worker_needs_only_the_bytes_of_a_backbone(tmp_path):
    network = timm.create_model("test_resnet")
    safetensors.torch.save_file(network.state_dict(), "test_resnet.safetensors")
    trial, _ = checked("orthcaps_s", backbone="test_resnet.safetensors")
    weights = starting_weights.read_starting_weights(trial.model, trial.options, None)
    (tmp_path / "test_resnet.safetensors").unlink()
    trainer = trainer_of(trial.model, trial.options, weights, optimiser="muon")
    trainer.run_epoch()
    assert list(trial.files) == ["options.backbone"]
    assert trainer.model.encoder.stem.network.conv1[0].weight.equal(network.conv1[0].weight)


def test_the_spread_margin_follows_the_steps():
    trainer, seen = trainer_of("cnn", TINY_OPTIONS["cnn"] | {"loss": "spread"}), []
    while not trainer.finished:
        trainer.run_epoch(lambda _: seen.append(trainer.model.spread_loss.progress.item()))
    assert seen == pytest.approx([step / 6 for step in range(6)])


@pytest.mark.slow
def test_a_worker_starts_from_the_drivers_file(tmp_path):
    recipe = {"epochs": 1, "learning_rate": 1e-9, "init_from": "start.safetensors"}
    variants = {"cnn": {"options": TINY_OPTIONS["cnn"], "recipe": recipe}}
    project = make_project(tmp_path / "project", puppet_params(train={"seeds": [0], "variants": variants}))
    try:
        start = capsmodels.create_model("cnn", num_classes=3, **TINY_OPTIONS["cnn"])
        capsmodels.save_model(start, project.root / "start.safetensors")
        output = project.run("dvc", "repro", "train")
        [weights] = (project.root / "outputs/train").rglob("*.safetensors")
        torch.testing.assert_close(capsmodels.load_model(weights).body[0].weight, start.body[0].weight)
        assert "which are new: output.weight, output.bias." in " ".join(output.split())
    finally:
        project.close()


def test_weights_that_have_seen_other_images_of_the_test_patients_are_refused(tmp_path):
    def patients(name, first):
        images = [view(n // 2, first + n) for n in range(40)]
        np.savez(tmp_path / "a.npz", x=images, y=np.arange(40) // 2 % 2, patient=[f"{name}{n // 2}" for n in range(40)])
        return prepared(tmp_path / f"{name}{first}", "npz", tmp_path / "a.npz")

    weights = trainer_on(patients("A", 0)).best_model()
    refuse_seen_test_images(weights, patients("B", 100), "first")
    with pytest.raises(UserError, match=r"first has already seen the groups of \d test images"):
        refuse_seen_test_images(weights, patients("A", 100), "first")
