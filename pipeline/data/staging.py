"""Decodes every image once, into a scratch file. Memory keeps a few numbers and a thumbnail for each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

import numpy as np

from capsmodels.common.progress import with_progress
from capsmodels.data import fingerprints
from capsmodels.data.description import Description
from capsmodels.data.fingerprints import Fingerprints
from capsmodels.data.images.parallel import decode_all
from capsmodels.data.images.preparation import LARGEST_SIDE, as_picture, have_equal_proportions, sensible_size
from capsmodels.data.images.reading import read_extent, read_image
from capsmodels.data.images.scale import BYTES, FRACTIONS, SIXTEEN_BITS, BadImage, Extent, Scale
from capsmodels.data.images.thumbnails import SIDE, hashed
from capsmodels.data.splitting.assignment import TEST, TRAIN
from pipeline.data.scaling import scale_of_files
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source

_MEASURED_IMAGES = 200
_VALUES_AT_ONCE = 2**18


class Decoded(NamedTuple):
    pixels: np.ndarray
    lot: int
    fingerprints: Fingerprints
    size: tuple[int, ...]  # its own (height, width)


@dataclass
class Staged:
    file: BinaryIO
    description: Description
    lots: np.ndarray  # Of the seed and the picture at its own size: equal for duplicates, otherwise random.
    fingerprints: Fingerprints  # They depend on neither the seed nor the prepared size.
    readable: np.ndarray
    coloured: np.ndarray
    bad_files: list[str]
    needs_fit: bool = False  # Whether any picture has other proportions than the prepared ones.

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("u1" if self.description.are_pictures else "<f4")

    def batches(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        shape = self.description.shape
        for part in _in_parts(indices, shape):
            yield np.frombuffer(b"".join(map(self._read, part.tolist())), self.dtype).reshape(-1, *shape)

    def _read(self, index: int) -> bytes:
        size = math.prod(self.description.shape) * self.dtype.itemsize
        self.file.seek(index * size)
        return self.file.read(size)


def stage(
    source: Source, settings: DataSettings, scratch: BinaryIO, unseen: np.ndarray, backbone_side: int | None
) -> Staged:
    """Test and `unseen` images have no say in size or scale.

    Files are staged in colour, since whether any has it shows last.
    """
    images, count, scales = source.images, len(source.labels), (SIXTEEN_BITS, FRACTIONS)
    if isinstance(images, np.ndarray):
        description = source.description or Description(images.shape[1:], scale=BYTES)
    else:
        description, scales = _of_files(source, settings, (source.splits == TRAIN) & ~unseen)
    if description.are_pictures:
        size = settings.size or _sensible_size(source, scales, (source.splits != TEST) & ~unseen, backbone_side)
        description = replace(description, shape=(description.shape[0], *size), fit=settings.fit)

    def lot(content: bytes, shape: tuple[int, ...]) -> int:
        return hashed(f"{settings.seed} {shape}".encode() + content)

    def from_file(path: str) -> Decoded:
        image = read_image(path, *scales)
        found = fingerprints.of_pictures(np.asarray(image.convert("L"))[None, None])
        return Decoded(description.prepare(image), lot(image.tobytes(), image.size), found, image.size[::-1])

    def from_array(images: np.ndarray) -> Iterator[Decoded]:
        for part in _in_parts(images, images.shape[1:]):
            found = (fingerprints.of_pictures if description.are_pictures else fingerprints.of_values)(part)
            for row, pixels in enumerate(part):
                prepared = pixels if pixels.shape == description.shape else description.prepare(as_picture(pixels))
                yield Decoded(
                    prepared, lot(pixels.tobytes(), pixels.shape), found.take(slice(row, row + 1)), pixels.shape[1:]
                )

    blank = Fingerprints(np.zeros(count, np.uint64), np.zeros((count, SIDE, SIDE), np.uint8), np.zeros(count, np.int32))
    staged = Staged(
        scratch, description, np.zeros(count, np.uint64), blank, np.zeros(count, bool), np.zeros(count, bool), []
    )
    results = from_array(images) if isinstance(images, np.ndarray) else decode_all(from_file, images)
    for index, result in enumerate(with_progress(results, count, "Reading images")):
        if isinstance(result, BadImage):
            staged.bad_files.append(str(result))
            scratch.write(bytes(math.prod(description.shape)))
        else:
            staged.lots[index], staged.readable[index] = result.lot, True
            for whole, (own,) in zip(staged.fingerprints, result.fingerprints, strict=True):
                whole[index] = own
            staged.needs_fit |= not have_equal_proportions(result.size, description.shape[1:])
            staged.coloured[index] = len(result.pixels) == 3 and (result.pixels != result.pixels[0]).any()
            scratch.write(result.pixels.astype(staged.dtype, copy=False).tobytes())
    return staged


def _in_parts(rows: np.ndarray, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    step = max(1, _VALUES_AT_ONCE // math.prod(shape))
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _of_files(
    source: Source, settings: DataSettings, trained_on: np.ndarray
) -> tuple[Description, tuple[Scale, Scale]]:
    """Their description, but for its size, and the scales to read them on."""
    found = with_progress(decode_all(read_extent, source.images), len(trained_on), "Reading headers")
    extents = {index: extent for index, extent in enumerate(found) if isinstance(extent, Extent)}
    whole, floats = scale_of_files(extents, source, trained_on, settings)
    description = Description((3, 1, 1), scale=whole or floats or BYTES, in_bytes=bool(extents))
    return description, (whole or SIXTEEN_BITS, floats or FRACTIONS)


def _sensible_size(
    source: Source, scales: tuple[Scale, Scale], measurable: np.ndarray, backbone_side: int | None
) -> tuple[int, int]:
    """A standard set's own size. For the user's images, the median shape of a sample, brought within the bounds."""
    images = source.images
    if isinstance(images, np.ndarray):
        if source.keep_size:
            return images.shape[2], images.shape[3]
        sizes = [(images.shape[2], images.shape[3])]
    else:
        candidates = np.flatnonzero(measurable)
        sample = candidates[:: len(candidates) // _MEASURED_IMAGES + 1]
        measured = decode_all(lambda index: read_image(images[index], *scales).size, sample)
        found = with_progress(measured, len(sample), "Measuring")
        sizes = [(size[1], size[0]) for size in found if not isinstance(size, BadImage)]
    height, width = sensible_size(sizes, backbone_side)
    if max(height, width) > LARGEST_SIDE:
        source.warnings.append(
            f"A model has a backbone, so all models get images of {height}×{width}. To change it, set data.image_size."
        )
    return height, width
