"""Models and prepared data that b69de88 wrote, with the inputs and the scores that it gave for them.

Each model was trained on the first 24 images, and validated on the next 6.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import capsmodels
from capsmodels.data.images.scale import Scale
from pipeline.data.prepared import load_prepared
from tests.support.held import direct_scores, reloaded
from tests.support.preparing import prepared


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[1] / "fixtures/files-b69de88.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder, np.load(folder / "inputs-and-scores.npz")


@pytest.mark.parametrize("name", ["bytes", "normalised", "twelve-bits", "two-bands", "trial"])
def test_a_model_gives_its_scores_and_knows_its_images(name, released):
    folder, arrays = released
    with pytest.warns(UserWarning, match="Left out 24 .* 6 image"):
        found = capsmodels.evaluate(folder / f"{name}.safetensors", (arrays[name], arrays["labels"]))
    assert np.allclose(found.scores, arrays[f"{name}-scores"], atol=1e-6)


def test_prepared_data_opens_and_the_same_arrays_keep_its_hashes(released, tmp_path):
    folder, arrays = released
    parts = {"train": slice(24), "val": slice(24, 30), "test": slice(30, None)}
    named = {
        f"{key}_{name}": arrays[own][part]
        for name, part in parts.items()
        for key, own in (("x", "trial"), ("y", "labels"))
    }
    np.savez(tmp_path / "a.npz", **named)
    old, new = load_prepared(folder / "prepared"), prepared(tmp_path / "out", "npz", tmp_path / "a.npz", image_size=12)
    assert (old.hash, old.mean, old.std, old.description.scale) == (new.hash, new.mean, new.std, Scale.up_to(4))
    assert np.array_equal(old.train.marks.signatures[:, 0], new.train.marks.signatures[:, 0])


@pytest.mark.parametrize("name", ["orthcaps_s", "cnn"])
def test_a_model_for_images_of_one_row_keeps_its_square_filters_and_its_scores(name, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/one-row-models-b69de88.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    arrays, model = np.load(tmp_path / "inputs-and-scores.npz"), capsmodels.load_model(tmp_path / f"{name}.safetensors")
    for each in (model, reloaded(model)):
        assert np.allclose(direct_scores(each, arrays["inputs"]), arrays[name], atol=1e-6)
