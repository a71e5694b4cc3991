"""Layouts that scanners and microscopes write, made by tifffile or from the formats' definitions."""

import itertools
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from capsmodels.data.images.reading import BadImage, read_image
from capsmodels.data.images.scale import Scale
from tests.support.pictures import picture, save

COLOUR = np.asarray(picture(0, (40, 24)))
GREY = COLOUR[..., 0]
OPAQUE = np.full_like(GREY, 255)
STORAGE = pytest.mark.parametrize(("compression", "order"), list(itertools.product([None, "zlib"], "<>")))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan"


def widened(levels, bits=16):
    return levels.astype(np.uint16) * 257 >> (16 - bits)


def shows(path, levels, bit_depth=16):
    return (np.asarray(read_image(path, Scale.of_bits(bit_depth))) == np.atleast_3d(levels)).all()


def write_png(path, width, bits, colour_type, rows, key=()):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, len(rows), bits, colour_type, 0, 0, 0)]
    chunks += [b"tRNS" + struct.pack(f">{len(key)}H", *key)] if key else []
    chunks += [b"IDAT" + zlib.compress(b"".join(b"\0" + bytes(row) for row in rows)), b"IEND"]
    framed = [struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("bit_depth", [12, 16])
def test_a_tiff_that_declares_twelve_bits(bit_depth, path):
    bits = np.unpackbits(widened(GREY, 12).astype(">u2")[..., None].view(np.uint8), axis=-1)[..., 4:]
    tifffile.imwrite(path, np.packbits(bits.reshape(len(GREY), -1), axis=1), byteorder="<", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(GREY.shape[1])
        tiff.pages[0].tags["BitsPerSample"].overwrite(12)
    assert shows(path, GREY, bit_depth)


@STORAGE
@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("levels", [COLOUR, np.dstack([COLOUR, OPAQUE])], ids=["RGB", "RGBA"])
def test_colour_in_a_sixteen_bit_tiff(levels, bits, compression, order, path):
    options = {"photometric": "rgb", "compression": compression, "byteorder": order}
    tifffile.imwrite(path, widened(levels, bits), tile=(16, 16), **options)
    assert shows(path, COLOUR, bits)
    tifffile.imwrite(path, widened(levels, bits).transpose(2, 0, 1), planarconfig="separate", **options)
    assert shows(path, COLOUR, bits)


def test_twelve_bit_colour_is_turned_upright_and_checked(path):
    tifffile.imwrite(path, widened(COLOUR, 12), photometric="rgb", extratags=[(274, "H", 1, 6)])
    assert shows(path, np.rot90(COLOUR, -1), 12)
    with pytest.raises(BadImage, match="outside 0 to 1023"):
        read_image(path, Scale.of_bits(10))


@pytest.mark.parametrize(("colour_type", "levels"), [(2, COLOUR), (4, GREY), (6, COLOUR)])
@pytest.mark.parametrize(("bits", "opaque"), [(12, 4095), (12, 65535), (16, 65535)])
def test_every_kind_of_sixteen_bit_png(colour_type, levels, bits, opaque, path):
    samples = np.dstack([widened(levels, bits)] + [np.full(GREY.shape, opaque)] * (colour_type > 2))
    write_png(path, 40, 16, colour_type, [row.astype(">u2").tobytes() for row in samples])
    assert shows(path, levels, bits)


@pytest.mark.parametrize(("magic", "levels"), [(b"P5", GREY), (b"P6", COLOUR)])
@pytest.mark.parametrize(("largest", "bit_depth"), [(4095, 16), (4095, 12), (65535, 12)])
def test_twelve_bits_in_netpbm(magic, levels, largest, bit_depth, path):
    path.write_bytes(b"%s 40 24 %d\n" % (magic, largest) + widened(levels, 12).astype(">u2").tobytes())
    assert shows(path, levels, bit_depth)


def test_sixteen_bit_jpeg_2000(path):
    assert shows(save(Image.fromarray(widened(GREY)), path, format="JPEG2000"), GREY)
    assert shows(save(Image.fromarray(widened(GREY, 12)), path, format="JPEG2000"), GREY, 12)
    path.write_bytes(imagecodecs.jpeg2k_encode(widened(COLOUR), reversible=True, codecformat="jp2"))
    assert shows(path, COLOUR)


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "key", "second"),
    [
        (2, 0, [0b01_10_0000], [1], [170] * 3),
        (4, 0, [0x12], [1], [34] * 3),
        (8, 0, [1, 2], [1], [2] * 3),
        (16, 0, [1, 0, 1, 1], [256], [1] * 3),
        (16, 2, [1, 0, 2, 0, 3, 0, 1, 1, 2, 0, 3, 0], [256, 512, 768], [1, 2, 3]),
        (16, 2, [0, 1, 0, 2, 0, 3, 1, 0, 2, 0, 3, 0], [1, 2, 3], [1, 2, 3]),
    ],
)
def test_a_pngs_transparent_level_and_no_other_shows_white(bits, colour_type, row, key, second, path):
    write_png(path, 2, bits, colour_type, [row], key)
    assert np.asarray(read_image(path)).tolist() == [[[255] * 3, second]]


@STORAGE
@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float32])
def test_signed_and_float_samples_in_either_byte_order(dtype, compression, order, path):
    levels = GREY // 2
    samples = levels / 255 if dtype == np.float32 else levels.astype(int) << 8
    tifffile.imwrite(path, samples.astype(dtype), compression=compression, byteorder=order)
    assert shows(path, levels)


@pytest.mark.parametrize("samples", [~GREY, ~widened(GREY)], ids=["8 bits", "16 bits"])
def test_one_channel_that_is_said_to_be_stored_by_plane(samples, path):
    tifffile.imwrite(path, samples, photometric="miniswhite", byteorder="<", extratags=[(285, "H", 1, 2)])
    path.write_bytes(path.read_bytes().replace(struct.pack("<HH", 285, 3), struct.pack("<HH", 284, 3)))
    assert tifffile.TiffFile(path).pages[0].tags["PlanarConfiguration"].value == 2
    assert shows(path, GREY)


def stack_with_previews(path):
    with tifffile.TiffWriter(path) as tiff:
        for page in (GREY, GREY[::4, ::4], ~GREY, GREY[::4, ::4]):
            tiff.write(page)


def raw_with_preview(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(COLOUR[::4, ::4], subfiletype=1, subifds=1)
        tiff.write(widened(GREY))


def three_stains(path):
    options = {"photometric": "minisblack", "planarconfig": "separate", "compression": "zlib"}
    tifffile.imwrite(path, COLOUR.transpose(2, 0, 1), **options)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (stack_with_previews, "several frames"),
        (lambda path: tifffile.imwrite(path, np.stack([GREY, ~GREY]), imagej=True, truncate=True), "several frames"),
        (raw_with_preview, "only the preview"),
        (three_stains, "channels"),
        (lambda path: tifffile.imwrite(path, GREY.view(np.int8)), "run from -"),
        (lambda path: tifffile.imwrite(path, GREY / 255), "64-bit"),
        (lambda path: path.write_bytes(b"\0\0\0\x18ftypheic"), "HEIC"),
        (lambda path: path.write_bytes(bytes(128) + b"DICM"), "DICOM"),
    ],
)
def test_what_would_be_read_in_part_or_wrongly_is_refused_with_its_cause(write, cause, path):
    write(path)
    with pytest.raises(BadImage, match=cause):
        read_image(path)


def test_one_page_from_imagej_is_read(path):
    tifffile.imwrite(path, widened(GREY), imagej=True)
    assert shows(path, GREY)
