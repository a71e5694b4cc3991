import numpy as np
import pytest

import capsmodels
from capsmodels import UserError
from capsmodels.data.layout import Axes
from tests.support.held import TINY_CNN, direct_scores, quick_fit, reloaded, scores_of

RANDOM = np.random.default_rng(0)
LABELS = np.arange(24) % 2


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 32, 20), "CHW"),
        ((32, 20, 3), "HWC"),
        ((4, 4, 3), "HWC"),
        ((103, 11, 11), "CHW"),
        ((9, 9, 200), "HWC"),
        ((20, 45), "HW"),
        ((3, 150), "CL"),
        ((150, 3), "LC"),
        ((150, 1), "LC"),
        ((150,), "L"),
    ],
)
def test_the_one_plausible_reading_is_taken(shape, axes):
    values = RANDOM.normal(size=(5, *shape))
    first = "".join(axis for axis in "CHWL" if axis in axes)
    expected = np.einsum(f"N{axes}->N{first}", values)
    found = Axes().arranged(values, "x")
    assert np.array_equal(found.squeeze(), expected.squeeze()) and (found.shape[2] == 1) == ("L" in axes)


@pytest.mark.parametrize("shape", [(9, 9, 9), (3, 3, 200), (10, 12, 14), (12, 1000), (128, 9), (256,)])
def test_any_other_shape_is_refused_with_the_argument(shape):
    with pytest.raises(UserError, match=r"x: .*could be.*`layout`"):
        Axes().arranged(RANDOM.normal(size=(5, *shape)), "x")


def test_flat_rows_are_pictures_if_they_came_from_bytes():
    rows = RANDOM.integers(0, 256, (30, 64))
    assert Axes().arranged(rows / 255, "x").shape == (30, 1, 8, 8)
    assert Axes("NL").arranged(rows, "x").shape == (30, 1, 1, 64)
    with pytest.raises(UserError, match="signals or flat pictures"):
        Axes().arranged(rows[:, :60], "x")
    with pytest.raises(UserError, match="signals or flat pictures"):
        Axes().arranged(RANDOM.normal(size=(30, 64)).round(1), "x")


def test_a_model_that_is_passed_decides():
    values = RANDOM.random((24, 10, 12, 14), np.float32)
    for shape, order in (((10, 12, 14), (0, 1, 2, 3)), ((14, 10, 12), (0, 3, 1, 2))):
        model = quick_fit((values, LABELS), model=capsmodels.create_model("cnn", shape, 2, **TINY_CNN)).model
        assert np.allclose(scores_of(model, values), direct_scores(model, values.transpose(order)), atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, list])
def test_the_model_remembers_its_layout_and_another_can_be_given(form):
    cubes = RANDOM.random((24, 6, 6, 6), np.float32)
    model = reloaded(quick_fit((form(cubes), LABELS), layout="NHWC").model)
    expected = direct_scores(model, first := cubes.transpose(0, 3, 1, 2))
    for found in (scores_of(model, form(cubes)), scores_of(model, form(first), layout="NCHW")):
        assert np.allclose(found, expected, atol=1e-6)
    assert np.allclose(scores_of(model, cubes[0]), expected[:1], atol=1e-6)
    with pytest.raises(UserError, match=r"its shape is \[\d+, 6, 6, 6\], but layout is NCL"):
        capsmodels.evaluate(model, (form(cubes), LABELS), layout="NCL")
