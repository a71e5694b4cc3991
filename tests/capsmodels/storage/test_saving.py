import json
import resource
import signal
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune

import capsmodels
from capsmodels import UserError, create_model, load_model, save_model
from tests.support.models import CAPSULE_MODELS, EVERY_MODEL, TINY_OPTIONS
from tests.support.tensors import assert_equals

STORED = Path(__file__).parents[2] / "fixtures/saved-models"


def rewrite(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["capsmodels"]) | changes
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, {"capsmodels": json.dumps(description)})


@pytest.fixture
def saved(tmp_path):
    save_model(create_model("cnn", channels=[4]), tmp_path / "mine.safetensors")
    return tmp_path / "mine.safetensors"


@EVERY_MODEL
def test_a_saved_model_is_complete(name, tmp_path):
    names, images = ["007", "é/猫", "=1+1"], torch.rand(2, 2, 20, 24)
    model = create_model(name, (2, 20, 24), class_names=names, input_mean=[0.1, 0.2], input_std=[0.3, 0.4])
    model(images)
    model.metadata["note"] = {"seeds": [1, 2]}
    save_model(model.to(memory_format=torch.channels_last), tmp_path / "new folder" / "model.safetensors")
    random_state = torch.get_rng_state()
    loaded = load_model(tmp_path / "new folder" / "model.safetensors")
    assert torch.equal(random_state, torch.get_rng_state())
    assert (loaded.class_names, loaded.options, loaded.metadata) == (names, model.options, model.metadata)
    assert_equals(loaded(images), model.eval()(images), 1e-6)
    assert capsmodels.model_to_bytes(loaded) == capsmodels.model_to_bytes(model)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_files_of_every_format_version_still_give_their_scores(each_path, path):
    model = load_model(path)
    images = torch.arange(float(torch.Size(model.input_shape).numel())).sin().abs().view(1, *model.input_shape)
    assert model(images)[0].tolist() == pytest.approx(model.metadata["scores"], rel=1e-3)


def test_the_dtype_is_kept(tmp_path):
    save_model(create_model("cnn").double(), tmp_path / "double")
    assert {each.dtype for each in load_model(tmp_path / "double").parameters()} == {torch.float64}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "cannot be read"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (lambda path: torch.save({"weight": torch.zeros(3)}, path), "not a safetensors file"),
        (lambda path: safetensors.torch.save_file({"weight": torch.zeros(3)}, path), "not a capsmodels model"),
        (lambda path: rewrite(path, format_version=3), "format version is 3.*Upgrade"),
        (lambda path: rewrite(path, name="my_model"), "no model 'my_model'.*import that file"),
        (lambda path: rewrite(path, options={"channels": [10**6]}), "wrong shape"),
        (lambda path: rewrite(path, options=None), "damaged"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(saved, damage, cause):
    damage(saved)
    with pytest.raises(UserError, match=f"mine.safetensors: .*{cause}"):
        load_model(saved)


@given(st.integers(0, 1500), st.integers(0, 255))
def test_a_garbled_header_loads_or_is_refused_by_name(position, byte):
    content = bytearray((STORED / "cnn-v1.safetensors").read_bytes())
    content[position] = byte
    try:
        model = capsmodels.model_from_bytes(bytes(content), "garbled")
    except UserError as error:
        assert str(error).startswith("garbled: ")
    else:
        assert model.name == "cnn"


def test_a_save_that_runs_out_of_room_leaves_the_old_file(saved):
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"mine\.safetensors: cannot be written"):
            save_model(create_model("cnn"), saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def prune_everything(model):
    for module in model.modules():
        for name, _ in list(module.named_parameters(recurse=False)):
            prune.random_unstructured(module, name, 0.3)


def tie_weights(model):
    model.body[4].weight = model.body[1].weight


KEPT_EDITS = {
    "prune": prune_everything,
    "weight_norm": lambda model: nn.utils.weight_norm(model.output),
    "spectral_norm": lambda model: nn.utils.spectral_norm(model.output),
    "parametrized weight_norm": lambda model: parametrizations.weight_norm(model.body[0]),
    "parametrized spectral_norm": lambda model: parametrizations.spectral_norm(model.body[3]),
    "orthogonal": lambda model: parametrizations.orthogonal(model.output),
    "a new head": lambda model: setattr(model, "output", nn.Linear(160, 10)),
    "a compiled part": lambda model: setattr(model, "output", torch.compile(model.output, backend="eager")),
    "SyncBatchNorm": nn.SyncBatchNorm.convert_sync_batchnorm,
    "tied weights": tie_weights,
}
REFUSED_EDITS = {
    "a wider head": (lambda model: setattr(model, "output", nn.Linear(160, 12)), r"no tensor output\.weight of \[10,"),
    "no batch norm": (lambda model: model.body.__setitem__(1, nn.Identity()), r"no tensor body\.1\.weight"),
    "another activation": (lambda model: model.body.__setitem__(2, nn.GELU()), r"body\.2 was changed"),
    "one more layer": (lambda model: model.body.append(nn.Linear(160, 160)), r"body\.10 was changed"),
    "another stride": (lambda model: setattr(model.body[3], "stride", (2, 2)), r"body\.3 was changed"),
    "fewer class names": (lambda model: model.class_names.pop(), r"no tensor output\.weight of \[9,"),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize(
    ("name", "edit"), [*(("cnn", edit) for edit in KEPT_EDITS), *((name, "prune") for name in CAPSULE_MODELS)]
)
def test_an_edited_model_loads_with_its_scores_and_stays_as_it_was(name, edit, saved):
    model, images = create_model(name, **TINY_OPTIONS.get(name, {})), torch.rand(8, 1, 28, 28)
    KEPT_EDITS[edit](model)
    model.loss(images, torch.arange(8))[0].backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()  # A pruned `weight` is now out of date, until the next pass.
    before = {key: each.clone() for key, each in model.state_dict().items()}
    save_model(model, saved)
    assert model.training
    torch.testing.assert_close(dict(model.state_dict()), before, atol=0, rtol=0)
    torch.testing.assert_close(load_model(saved)(images), model.eval()(images), atol=0, rtol=1e-4)


@pytest.mark.parametrize("edit", REFUSED_EDITS)
def test_an_edit_that_a_file_cannot_hold_is_refused_and_leaves_the_old_file(edit, saved):
    model, before, (change, message) = create_model("cnn", channels=[8, 8]), saved.read_bytes(), REFUSED_EDITS[edit]
    change(model)
    with pytest.raises(UserError, match=f"This cnn cannot be saved: .*{message}.*state_dict"):
        save_model(model, saved)
    assert saved.read_bytes() == before


def test_a_changed_decoder_is_refused_though_the_scores_are_the_same():
    model = create_model("capsnet", **TINY_OPTIONS["capsnet"])
    model.decoder.layers[-1] = nn.Tanh()
    with pytest.raises(UserError, match=r"decoder\.layers\.5 was changed"):
        capsmodels.model_to_bytes(model)


def test_wrappers_are_taken_off():
    model = create_model("cnn", channels=[4])
    assert capsmodels.model_to_bytes(torch.compile(nn.DataParallel(model))) == capsmodels.model_to_bytes(model)
