"""From a file's samples to 8-bit levels. Pillow reads the usual files, and would misread deeper ones without a word."""

from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag

from capsmodels.data.images.scale import Scale


def deep_samples(image: Any, stream: BinaryIO) -> tuple[np.ndarray, int] | None:
    """The samples [H, W] or [H, W, C] as stored, and the bits that they fill. None if Pillow reads it right."""
    tags, layout = getattr(image, "tag_v2", {}), image.tile[0].args if image.tile else None
    stream.seek(0)
    if image.format == "TIFF":
        bits, is_signed = tags.get(Tag.BitsPerSample, (1,))[0], tags.get(Tag.SampleFormat) == (2,)
        if bits <= 8 and not is_signed and not (image.mode == "L" and tags.get(Tag.PlanarConfiguration) == 2):
            return None
        page = tifffile.TiffFile(stream).pages.first
        values = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
        return values[..., : len(image.getbands())] if values.ndim > 2 else values, bits
    if image.format == "PNG" and (";16" in str(layout) or (image.mode == "L" and "transparency" in image.info)):
        values = imagecodecs.png_decode(stream.read())
        return values, 8 * values.itemsize
    if image.format == "PPM" and image.tile[0].codec_name == "ppm" and layout and layout[-1] > 255:
        stream.seek(image.tile[0].offset)
        values = np.frombuffer(stream.read(), ">u2", image.height * image.width * len(image.getbands()))
        return values.reshape(image.height, image.width, -1), layout[-1].bit_length()
    if image.mode.startswith(("I", "F")):
        return np.asarray(image), 16
    if image.format == "JPEG2000" and (values := imagecodecs.jpeg2k_decode(stream.read())).itemsize > 1:
        return values, 16
    return None


def decode(image: Any, stream: BinaryIO, whole: Scale, floats: Scale) -> Image.Image:
    """The upright picture that was opened from `stream`, in a mode of at most 8 bits a sample."""
    if found := deep_samples(image, stream):
        values, bits = np.atleast_3d(found[0]), found[1]
        scale = floats if values.dtype.kind == "f" else Scale.of_bits(bits) if bits < 16 else whole
        levels = scale.checked_bytes(values.transpose(2, 0, 1)).transpose(1, 2, 0)
        tags, mode = getattr(image, "tag_v2", {}), ("L", "LA", "RGB", "RGBA")[levels.shape[2] - 1]
        if tags.get(Tag.PhotometricInterpretation) == 0:  # X-ray scanners often store white as zero.
            levels = 255 - levels
        mode = "CMYK" if image.mode == "CMYK" else "RGBa" if tags.get(Tag.ExtraSamples) == (1,) else mode
        original, image = image, Image.frombytes(mode, levels.shape[1::-1], levels.tobytes())
        image.info["icc_profile"] = original.info.get("icc_profile")
        image.getexif()[Tag.Orientation] = original.getexif().get(Tag.Orientation, 1)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image.convert("RGBA") if image.mode == "RGBa" else image
