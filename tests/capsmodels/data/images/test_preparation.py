import numpy as np
import pytest
from PIL import Image

from capsmodels.data.description import Description
from tests.support.pictures import picture

STRIPES = Image.fromarray(np.array([[10, 10, 90, 90, 90, 90, 250, 250]] * 4, np.uint8)).convert("RGB")


def test_pad_keeps_everything_between_black_bars():
    pixels = Description((1, 8, 8), fit="pad").prepare(STRIPES)[0]
    assert pixels[:, 0].tolist() == [0, 0, 10, 10, 10, 10, 0, 0]
    assert pixels[3].tolist() == [10, 10, 90, 90, 90, 90, 250, 250]


def test_crop_keeps_the_centre():
    assert (Description((1, 4, 4), fit="crop").prepare(STRIPES) == 90).all()


def test_stretch_fills_the_frame():
    assert (
        Description((1, 8, 8), fit="stretch").prepare(STRIPES)[0].tolist() == [[10, 10, 90, 90, 90, 90, 250, 250]] * 8
    )


@pytest.mark.parametrize("fit", ["pad", "crop", "stretch"])
@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (1, 3000)])
def test_any_shape_fits(fit, size):
    pixels = Description((3, 20, 30), fit=fit).prepare(Image.new("RGB", size, "white"))
    assert (pixels.shape, pixels.dtype, pixels.max()) == ((3, 20, 30), np.uint8, 255)


def test_grey_is_pillows():
    assert np.array_equal(Description((1, 32, 32)).prepare(picture(0))[0], picture(0).convert("L"))
