"""For any layout, type, scale and form of labels: a model scores its validation images as it did in training, through
every interface, and `fit` and the pipeline read the same arrays alike."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import capsmodels
from capsmodels.data.description import description_of
from capsmodels.errors import UserError
from tests.support.held import quick_fit, reloaded, same_weights, scores_of
from tests.support.pictures import COLOUR_FORMS, picture
from tests.support.preparing import file_list, prepared
from tests.support.trials import trainer_on

SHAPES = {
    "NCHW": [(1, 28, 30), (3, 28, 28), (4, 7, 9), (20, 5, 5), (6, 6, 6)],
    "NHWC": [(28, 30, 1), (28, 28, 3), (7, 9, 2), (5, 5, 20), (6, 6, 6)],
    "NHW": [(28, 28), (30, 40)],
    "NCL": [(2, 50), (12, 200), (9, 9)],
    "NLC": [(50, 3), (200, 12), (9, 9)],
    "NL": [(50,), (64,)],
}
# From measurements in [0, 1].
SCALES = {
    "bytes": lambda x: (255 * x).round().astype(np.uint8),
    "bytes in int64": lambda x: (255 * x).round().astype(np.int64),
    "flags": lambda x: x > 0.5,
    "flags in bytes": lambda x: (x > 0.5).astype(np.uint8),
    "17 levels": lambda x: (16 * x).round(),
    "fractions": lambda x: x.astype(np.float32),
    "halves": lambda x: x.astype(np.float16),
    "floats to 255": lambda x: (255 * x).astype(">f4"),
    "12 bits": lambda x: (4095 * x).astype(np.uint16),
    "16 bits": lambda x: (65535 * x).astype(np.uint16),
    "Hounsfield units": lambda x: (2000 * x - 1000).astype(np.int16),
    "with an offset": lambda x: (2000 * x + 31768).astype(np.uint16),
    "normalised bytes": lambda x: ((255 * x).round() / 255 - 0.45) / 0.22,
    "decibels": lambda x: 60 * x - 80,
    "microvolts": lambda x: 1e-6 * (x - 0.5),
}
LABELS = {
    "numbers": lambda y: y,
    "a column of floats": lambda y: y[:, None].astype(float),
    "one-hot": lambda y: np.eye(3)[y],
    "names": lambda y: np.array(["b 10", "b 9", "A"])[y],
    "numerals": lambda y: np.array(["10", "2", "1"])[y],
}
COUNT, TRAINED, VALIDATED = 30, slice(18), slice(18, 24)


@st.composite
def inputs(draw):
    layout = draw(st.sampled_from(list(SHAPES)))
    shape, random = draw(st.sampled_from(SHAPES[layout])), np.random.default_rng(draw(st.integers(0, 9)))
    values = SCALES[draw(st.sampled_from(list(SCALES)))](random.random((COUNT, *shape)))
    return (
        values,
        LABELS[draw(st.sampled_from(list(LABELS)))](np.arange(COUNT) % 3),
        draw(st.sampled_from([layout, None])),
    )


def assert_scores_as_in_training(model, history, images, labels):
    """The loss of a `cnn` is the mean of the negative logarithm of each label's score."""
    found = capsmodels.evaluate(model, (images, labels))
    assert found.accuracy == history[0]["val_accuracy"] and "None of these images is new" in found.notes[1]
    assert -np.log(found.scores[range(len(images)), found.labels]).mean() == pytest.approx(history[0]["val_loss"], 1e-5)
    for scores in (scores_of(model, images), scores_of(reloaded(model), list(images))):
        assert np.allclose(scores, found.scores, atol=1e-6)
    assert np.allclose(scores_of(model, images[0]), found.scores[:1], atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(inputs())
def test_every_interface_reads_an_input_as_training_did(drawn):
    values, labels, layout = drawn
    splits = {"train": TRAINED, "val": VALIDATED, "test": slice(24, None)}
    with tempfile.TemporaryDirectory() as folder:
        arrays = {
            f"{key}_{name}": own[part] for name, part in splits.items() for key, own in (("x", values), ("y", labels))
        }
        np.savez(Path(folder, "a.npz"), **arrays)
        train, val = ((values[part], labels[part]) for part in (TRAINED, VALIDATED))
        try:
            result = quick_fit(train, val, layout=layout)
        except UserError as error:
            assert layout is None and "`layout`" in str(error)
            with pytest.raises(UserError, match=r"`data\.layout`"):
                prepared(Path(folder, "out"), "npz", folder)
            return
        own = description_of(result.model)
        size = {"image_size": list(own.shape[1:])} if own.are_pictures else {}
        data = prepared(Path(folder, "out"), "npz", folder, layout=layout, **size)
        trainer = trainer_on(data)
        trial = capsmodels.model_from_bytes(trainer.best_model())

        assert_scores_as_in_training(result.model, result.history, *val)
        assert_scores_as_in_training(trial, trainer.history, *val)
        for name in ("shape", "are_pictures", "layout", "scale", "is_signed", "fit"):
            assert getattr(own, name) == getattr(data.description, name)
        assert result.model.class_names == data.class_names
        assert torch.allclose(result.model.input_mean, trial.input_mean, atol=0.5 / 255)
        if not data.description.in_bytes:  # Else only the pipeline rounds them.
            order = [[int(name.partition("[")[2][:-1]) for name in own.details.files] for own in (data.train, data.val)]
            train, val = ((x[rows], y[rows]) for (x, y), rows in zip((train, val), order, strict=True))
            assert same_weights(quick_fit(train, val, layout=layout).model, trial)


@pytest.mark.parametrize(
    "data_settings", [{}, {"fit": "crop", "channels": 1}, {"fit": "stretch", "image_size": [20, 30]}]
)
def test_predict_prepares_files_as_the_pipeline_did(data_settings, tmp_path):
    for seed, write in enumerate(COLOUR_FORMS.values()):
        write(picture(seed, (30 + 9 * seed, 50)), tmp_path / "in" / "abc"[seed % 3] / str(seed))
    data = prepared(tmp_path / "out", "folder", tmp_path / "in", **data_settings)
    model = capsmodels.create_model("cnn", data.input_shape, class_names=list("abc"), channels=[8, 8]).eval()
    model.metadata["preparation"] = data.description.to_json()
    capsmodels.save_model(model, tmp_path / "model.safetensors")
    files = [row["file"] for row in file_list(tmp_path / "out") if row["split"] == "train"]
    predictions = capsmodels.predict(tmp_path / "model.safetensors", files, batch_size=3)
    scores, labels = model(torch.tensor(np.array(data.train.images)) / 255).max(dim=1)
    expected = zip(files, ("abc"[label] for label in labels), scores.tolist(), strict=True)
    assert list(map(tuple, predictions)) == [(*named, pytest.approx(score, abs=1e-6)) for *named, score in expected]
