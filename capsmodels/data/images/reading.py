"""Any supported file as the upright 8-bit RGB picture that a viewer shows."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageCms, ImageSequence, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from capsmodels.data.images.decoding import decode, deep_samples
from capsmodels.data.images.scale import FRACTIONS, SIXTEEN_BITS, BadImage, Extent, Scale, extent_of

MAX_PIXELS = 150_000_000
MAX_PREVIEWS = 32
# Naming the formats keeps Pillow's other readers, some of which start programs, away from the file.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000", "AVIF")
_TOO_LARGE = f"more than the limit of {MAX_PIXELS:,} pixels; scale it down"
_SEVERAL = "holds several {}; save the one you mean as its own file"
_UNREAD_SIGNATURES = {
    rb"II[*+]\0|MM\0[*+]": "a damaged TIFF, or one whose samples are not read (such as 10 or 14 bits packed, "
    "64-bit or colour floats, or many channels)",
    rb"\xff\xd8\xff": "a damaged JPEG, or one of more than 8 bits",
    rb".{4}ftyp(hei|hev|mif1)": "a HEIC image, which is not read",
    rb".{128}DICM": "a DICOM file, which is not read",
}


def read_image(path: Path | str, whole: Scale = SIXTEEN_BITS, floats: Scale = FRACTIONS) -> Image.Image:
    """The scales are for files that leave white unsaid: those of whole numbers of 16 bits or more, and of floats."""
    with _opened(path) as (image, stream):
        _refuse_unusable(image)
        if image.format == "PNG":
            image.verify()  # Decoding alone does not look at the checksums.
            image = Image.open(stream, formats=["PNG"])
        return to_rgb(decode(image, stream, whole, floats))


def read_as_stored(path: Path | str) -> Image.Image:
    """As torchvision's `ImageFolder` reads a file: with no regard to its EXIF rotation or its transparency."""
    with _opened(path) as (image, _):
        _refuse_unusable(image)
        if image.mode.startswith(("I", "F")) and np.asarray(image).max() > 255:
            raise BadImage("torchvision's loader clips its values at 255; pass loader=PIL.Image.open to the data set")
        return image.convert("RGB")


def read_extent(path: Path | str) -> Extent | None:
    """None for a file that says which of its values is white. Floats and 16-bit samples leave that unsaid."""
    with _opened(path) as (image, stream):
        _refuse_unusable(image)
        if (found := deep_samples(image, stream)) is None or found[1] < 16:
            return None
        values = np.atleast_3d(found[0])
        has_alpha = values.shape[2] in (2, 4) and image.mode != "CMYK"
        return extent_of(values[..., :-1] if has_alpha else values)


@contextmanager
def _opened(path: Path | str) -> Iterator[tuple[Image.Image, BinaryIO]]:
    """Whatever goes wrong within the block becomes a `BadImage` that names the file."""
    try:
        file = Path(path)
        if not file.is_file():
            raise BadImage("not a file" if file.exists() else "no such file")
        if file.stat().st_size == 0:
            raise BadImage("the file is empty")
        with file.open("rb") as stream:
            start = stream.read(132)
            yield Image.open(stream, formats=_FORMATS), stream
            return
    except BadImage as error:
        reason = str(error)
    except Image.DecompressionBombError:
        reason = _TOO_LARGE
    except UnidentifiedImageError:
        reason = _why_unidentified(start)
    except PermissionError:
        reason = "no permission to read it"
    except Exception as error:  # Pillow's decoders raise nearly every built-in type on a damaged file.
        reason = f"truncated or damaged ({error})"
    raise BadImage(f"{path}: {reason}")


def _why_unidentified(start: bytes) -> str:
    for signature, kind in _UNREAD_SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return f"{kind}; save it as PNG"
    return "not a PNG, JPEG, BMP, TIFF, WebP, GIF, JPEG 2000, AVIF or Netpbm image, or its header is damaged"


def _refuse_unusable(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise BadImage(f"{image.width}×{image.height} is {_TOO_LARGE}")
    if image.format == "TIFF":
        _refuse_more_than_one_picture(image)
    elif image.format != "MPO" and getattr(image, "is_animated", False):  # A camera's JPEG may carry a preview.
        raise BadImage(_SEVERAL.format("frames or pages"))


def _refuse_more_than_one_picture(tiff: Any) -> None:
    tags, width = tiff.tag_v2, tiff.width
    if tags.get(Tag.NewSubfileType, 0) & 1 and Tag.SubIFDs in tags:
        raise BadImage("a camera's raw file, of which only the preview can be read; develop it and save it as PNG")
    if tags.get(Tag.PhotometricInterpretation) in (0, 1) and 0 in tags.get(Tag.ExtraSamples, ()):
        raise BadImage(_SEVERAL.format("channels that are not colours"))
    # ImageJ may list only a stack's first page.
    if re.match(r"ImageJ=.*\nimages=(?!1\n)", str(tags.get(Tag.ImageDescription))):
        raise BadImage(_SEVERAL.format("frames or pages"))
    if tiff.is_animated:  # Smaller pages are previews. A microscope may put one after each page of a stack.
        for number, page in enumerate(ImageSequence.Iterator(tiff)):
            if number > MAX_PREVIEWS or (number and page.width >= width):
                raise BadImage(_SEVERAL.format("frames or pages"))
        tiff.seek(0)


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        if profile.profile.xcolor_space == "CMYK":
            image = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    elif image.has_transparency_data:
        image = image.convert("LA") if image.mode == "La" else image
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
