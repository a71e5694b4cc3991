"""`fit(checkpoint=...)` carries on from its own run, and from no other."""

import shutil
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

import capsmodels
from capsmodels import UserError
from capsmodels.common import atomic
from tests.support.bars import bar_splits
from tests.support.held import TINY_CNN, interrupt_after, quick_fit, same_weights

TRAIN, VAL = bar_splits()


@pytest.mark.parametrize("recipe", [{}, {"optimiser": "sgd", "augment": {"mixup": 1}}])
def test_an_interrupted_run_carries_on_to_the_same_weights(tmp_path, monkeypatch, capsys, recipe):
    whole = quick_fit(TRAIN, epochs=3, **recipe)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 2)
        quick_fit(TRAIN, epochs=3, checkpoint=tmp_path, **recipe)
    capsys.readouterr()
    for epochs_run in (1, 0):
        resumed = quick_fit(TRAIN, epochs=3, checkpoint=tmp_path, **recipe)
        assert capsys.readouterr().out.count("validation accuracy") == epochs_run
        assert same_weights(resumed.model, whole.model) and resumed.history == whole.history


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"seed": 1}, "seed was 0 and is 1"),
        ({"epochs": 2}, "recipe.epochs was 1 and is 2"),
        ({"train": (255 - TRAIN[0], TRAIN[1])}, "training data was"),
        ({"train": (TRAIN[0].swapaxes(2, 3), TRAIN[1])}, "training images' checksum was"),
        ({"val": (VAL[0][..., ::-1], VAL[1])}, "validation images' checksum was"),
        ({"class_weights": {"0": 2}}, "recipe.class_weights was None"),
        ({"options": TINY_CNN | {"dropout": 0.5}}, "options.dropout"),
    ],
)
def test_the_checkpoint_of_another_run_is_refused_and_kept(tmp_path, changes, words):
    quick_fit(TRAIN, VAL, checkpoint=(file := tmp_path / "new/run.ckpt"))
    before = file.read_bytes()
    with pytest.raises(UserError, match=f"run.ckpt: it belongs to another run .*{words}"):
        quick_fit(**{"train": TRAIN, "val": VAL, "checkpoint": file} | changes)
    assert file.read_bytes() == before


def test_a_checkpoint_of_format_version_1_carries_on(tmp_path, capsys):
    file = shutil.copy(Path(__file__).parents[2] / "fixtures/checkpoint-v1.ckpt", tmp_path)
    assert len(quick_fit(TRAIN, VAL, epochs=2, checkpoint=file).history) == 2
    assert "Carrying on after epoch 1" in capsys.readouterr().out


def test_a_file_that_is_no_checkpoint_is_never_replaced(tmp_path):
    capsmodels.save_model(capsmodels.create_model("cnn", **TINY_CNN), tmp_path / "model")
    (tmp_path / "notes").write_text("mine")
    for name in ("model", "notes"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(UserError, match="no checkpoint of `fit`"):
            quick_fit(TRAIN, VAL, checkpoint=tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def created(seed=0):
    torch.manual_seed(seed)
    return capsmodels.create_model("cnn", num_classes=3, **TINY_CNN)


def test_a_model_that_is_given_must_start_from_the_same_weights_with_the_same_layers_frozen(tmp_path):
    quick_fit(TRAIN, VAL, created(), checkpoint=tmp_path)
    next((frozen := created()).parameters()).requires_grad_(False)
    for model, words in ((created(1), "starting weights.*torch.manual_seed"), (frozen, "frozen tensors")):
        with pytest.raises(UserError, match=f"another run .*{words}"):
            quick_fit(TRAIN, VAL, model, checkpoint=tmp_path)


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_a_given_model_carries_on_though_it_was_trained_in_place(tmp_path, monkeypatch, is_made_anew):
    whole, model = quick_fit(TRAIN, VAL, created(), epochs=3), created()
    for epoch in (1, 2):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_after(patch, epoch)
            quick_fit(TRAIN, VAL, model, epochs=3, checkpoint=tmp_path)
    resumed = quick_fit(TRAIN, VAL, created() if is_made_anew else model, epochs=3, checkpoint=tmp_path)
    assert same_weights(resumed.model, whole.model)


@pytest.mark.parametrize("setting", ["init_from", "backbone_weights"])
def test_other_weights_behind_the_same_name_are_another_run(tmp_path, setting):
    file = tmp_path / "start.safetensors"

    def fit_from(seed):
        if setting == "init_from":
            capsmodels.save_model(created(seed), file)
            return quick_fit(TRAIN, VAL, init_from=file, checkpoint=tmp_path)
        torch.manual_seed(seed)
        save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), file)
        options = {"backbone": "test_resnet", "backbone_weights": str(file), "backbone_size": 32, "dense": []}
        return quick_fit(TRAIN, VAL, options=options, checkpoint=tmp_path)

    assert same_weights(fit_from(0).model, fit_from(0).model)
    with pytest.raises(UserError, match=r"another run .*weights that were loaded"):
        fit_from(1)


def test_weights_that_no_longer_give_their_score_are_refused(tmp_path, monkeypatch):
    run = {"epochs": 4, "learning_rate": 0.03, "options": TINY_CNN | {"head": "flatten"}, "checkpoint": tmp_path}
    assert quick_fit(TRAIN, VAL, **run).history[-1]["val_accuracy"] > 0.9
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda self, x: 0 * torch.nn.functional.linear(x, self.weight))
    with pytest.raises(UserError, match=r"it scored \d+\.\d% on validation, and now"):
        quick_fit(TRAIN, VAL, **run)


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    whole = quick_fit(TRAIN, VAL, checkpoint=(file := tmp_path / "run.ckpt"))
    content, refused = file.read_bytes(), 0
    for place in range(0, len(content) - 40, len(content) // 25):
        file.write_bytes(content[:place] + b"\x7f" * 40 + content[place + 40 :])
        try:
            resumed = quick_fit(TRAIN, VAL, checkpoint=file)
            assert same_weights(resumed.model, whole.model) and resumed.history == whole.history
        except UserError:
            refused += 1
    assert refused > 10


def test_a_link_stays_and_what_a_kill_left_is_removed(tmp_path):
    (link := tmp_path / "run.ckpt").symlink_to(real := tmp_path / "scratch/real.ckpt")
    killed, other = atomic.open_atomically(real), atomic.open_atomically(real.with_name("other.ckpt"))
    killed.__enter__(), other.__enter__()
    result = quick_fit(TRAIN, VAL, checkpoint=link)
    other.__exit__(None, None, None)
    assert link.is_symlink() and sorted(path.name for path in real.parent.iterdir()) == ["other.ckpt", "real.ckpt"]
    capsmodels.save_model(result.model, link)
    assert link.is_symlink() and same_weights(capsmodels.load_model(real), result.model)
