import struct
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image

from capsmodels.data.images.reading import BadImage, read_image
from capsmodels.data.images.scale import Scale
from tests.support.garbling import garblings, truncations
from tests.support.pictures import COLOUR_FORMS, GREY_FORMS, ORIENTATION, picture, save


@pytest.mark.parametrize("form", COLOUR_FORMS)
def test_colour_forms_give_the_clean_pixels(form, tmp_path):
    clean = picture(0, (40, 24))
    assert np.array_equal(read_image(COLOUR_FORMS[form](clean, tmp_path / "猫 é")), clean)


@pytest.mark.parametrize("form", GREY_FORMS)
def test_grey_forms_give_the_clean_pixels(form, tmp_path):
    clean = picture(0, (40, 24), grey=True)
    assert np.array_equal(read_image(GREY_FORMS[form](clean, tmp_path / "a")), np.dstack([clean] * 3))


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_one_bit_is_black_and_white(suffix, tmp_path):
    bits = np.eye(9, dtype=bool)
    assert np.array_equal(
        np.asarray(read_image(save(Image.fromarray(bits), tmp_path / f"a{suffix}")))[..., 1], bits * 255
    )


# What a viewer does to the stored rows and columns, from the EXIF standard.
UPRIGHT = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: np.rot90,
}


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize("grey", [False, True])
def test_every_exif_orientation(orientation, suffix, grey, tmp_path):
    image, exif = picture(0, (48, 16), grey), Image.Exif()
    exif[ORIENTATION] = orientation
    stored = np.asarray(read_image(save(image, tmp_path / f"plain{suffix}")))
    assert np.array_equal(read_image(save(image, tmp_path / f"a{suffix}", exif=exif)), UPRIGHT[orientation](stored))


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    red = Image.new("RGB", (16, 16), (200, 30, 60))
    found = read_image(save(red.convert("CMYK"), tmp_path / "a.jpg", quality=100))
    assert found.getpixel((8, 8)) == pytest.approx((200, 30, 60), abs=2)


def test_cmyk_goes_through_its_profile(tmp_path):
    """A minimal ICC profile of a press on which only the black ink shows."""
    ramp, matrix = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    corners = bytes([255, 128, 128, 0, 128, 128] * 8)  # Lab white and black, with K changing fastest.
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp").ljust(128, b"\0")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    path = save(Image.new("CMYK", (2, 2), (255, 0, 0, 0)), tmp_path / "cyan.tif", icc_profile=profile)
    assert read_image(path).getpixel((0, 0)) == pytest.approx((255, 255, 255), abs=2)


def test_transparency_shows_white_whatever_lies_under_it(tmp_path):
    pixels = np.array([[[9, 99, 9, 0], [0, 0, 0, 255], [0, 0, 0, 51]]], np.uint8)
    assert np.asarray(read_image(save(Image.fromarray(pixels), tmp_path / "a.png")))[0, :, 1].tolist() == [255, 0, 204]
    keyed = save(Image.new("P", (2, 2), 0), tmp_path / "b.png", transparency=0)
    assert read_image(keyed).getpixel((0, 0)) == (255, 255, 255)


def test_a_sixteen_bit_tiff_in_which_zero_is_white(tmp_path):
    path = save(Image.fromarray(np.array([[0, 65535]], np.uint16)), tmp_path / "x-ray.tif")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    path.write_bytes(path.read_bytes().replace(black_is_zero, white_is_zero))
    assert np.asarray(read_image(path))[0, :, 0].tolist() == [255, 0]


def test_avif(tmp_path):
    clean = picture(0, grey=True)
    assert np.allclose(read_image(save(clean, tmp_path / "a.avif", quality=100)).convert("L"), clean, atol=2)


def test_twelve_bits_in_sixteen(tmp_path):
    path = save(Image.fromarray(np.array([[0, 2048, 4095]], np.uint16)), tmp_path / "scan.png")
    assert np.asarray(read_image(path, Scale.of_bits(12)))[0, :, 0].tolist() == [0, 128, 255]
    with pytest.raises(BadImage, match="0 to 4095, outside 0 to 1023"):
        read_image(path, Scale.of_bits(10))


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp", ".gif", ".avif"])
def test_a_stack_of_frames_is_refused(suffix, tmp_path):
    with pytest.raises(BadImage, match="several frames"):
        read_image(save(picture(0), tmp_path / f"a{suffix}", save_all=True, append_images=[picture(1)]))


def test_a_preview_page_is_not_a_stack(tmp_path):
    path = save(picture(0), tmp_path / "a.tif", save_all=True, append_images=[picture(1, (8, 8))])
    assert np.array_equal(read_image(path), picture(0))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    content = bytearray(save(picture(0), tmp_path / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(BadImage, match=r"huge\.png.*limit of 150,000,000 pixels"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".webp", ".ppm", ".gif", ".jp2", ".avif"])
def test_damaged_files_load_or_are_refused_by_name(suffix, tmp_path):
    path = save(picture(0), tmp_path / f"damaged{suffix}")
    content, clean = path.read_bytes(), np.asarray(read_image(path))
    # Of these formats only PNG has checksums, so only there must changed bytes be noticed.
    cases = [(cut, True) for cut in truncations(content)] + [(bad, suffix == ".png") for bad in garblings(content)]
    for damaged, must_be_exact in cases:
        path.write_bytes(damaged)
        try:
            with warnings.catch_warnings(action="ignore"):
                found = read_image(path)
        except BadImage as error:
            assert str(path) in str(error)
        else:
            assert np.array_equal(found, clean) if must_be_exact else found.mode == "RGB"
