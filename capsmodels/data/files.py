"""Reads image files as a description says, on several threads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import torch

from capsmodels.data import fingerprints
from capsmodels.data.description import Description
from capsmodels.data.fingerprints import Fingerprints
from capsmodels.data.images.parallel import decode_all
from capsmodels.data.images.preparation import Shape
from capsmodels.data.images.reading import read_as_stored, read_extent, read_image
from capsmodels.data.images.scale import BYTES, FRACTIONS, SIXTEEN_BITS, BadImage, Extent, Scale, refuse_nearly_black
from capsmodels.data.reader import Chunk
from capsmodels.errors import UserError, by_cause

VALUES_AT_ONCE = 2**28  # Fewer large images are read ahead.


@dataclass(frozen=True)
class FileReader:
    files: list[str]
    description: Description
    shape: Shape
    bit_depth: int | None = None  # of 16-bit files, in place of the description's scale
    skip_bad_files: bool = False
    warn: Callable[[str], object] = print

    def __len__(self) -> int:
        return len(self.files)

    def chunks(self, size: int, surveyed: bool) -> Iterator[Chunk]:
        """Bad files are reported at the end, all together."""
        bad_files: list[str] = []
        read = self._read(surveyed, bad_files)
        while batch := list(islice(read, size)):
            if self.skip_bad_files or not bad_files:  # After a bad file, the rest are read only to name them all.
                positions, pixels, found = zip(*batch, strict=True)
                yield Chunk(
                    np.array(positions),
                    [self.files[position] for position in positions],
                    torch.from_numpy(np.stack(pixels)) / 255,
                    Fingerprints.joined(found) if surveyed else None,
                )
        if bad_files and not (self.skip_bad_files and len(bad_files) < len(self)):
            remedy = "Repair or remove them, or pass --skip-bad-files (skip_bad_files=True)."
            lines = [f"  {line}" for line in by_cause(bad_files)] + ([] if self.skip_bad_files else [remedy])
            raise UserError("\n".join(["These files cannot be read:", *lines]))
        for problem in bad_files:
            self.warn(f"Skipped {problem}")

    def _read(self, surveyed: bool, bad_files: list[str]) -> Iterator[tuple[int, np.ndarray, Fingerprints | None]]:
        scales = self._scales()

        def read(file: str) -> tuple[np.ndarray, Fingerprints | None]:
            picture = read_as_stored(file) if self.description.as_stored else read_image(file, *scales)
            own = fingerprints.of_pictures(np.asarray(picture.convert("L"))[None, None]) if surveyed else None
            return self.description.prepare(picture, self.shape, file), own

        ahead = max(1, VALUES_AT_ONCE // int(np.prod(self.shape)))
        parts = (decode_all(read, self.files[start : start + ahead]) for start in range(0, len(self), ahead))
        for position, result in enumerate(chain.from_iterable(parts)):
            if isinstance(result, BadImage):
                bad_files.append(str(result))
            else:
                yield position, *result

    def _scales(self) -> tuple[Scale, Scale]:
        """For files of whole numbers and of floats that leave their white unsaid."""
        if self.bit_depth is not None and self.bit_depth not in range(8, 17):
            raise UserError(f"bit_depth: must be from 8 to 16, not {self.bit_depth}.")
        found = dict(zip(self.files, decode_all(read_extent, self.files), strict=True))
        if plain := [file for file, extent in found.items() if extent is None]:
            self.description.scale_of_bytes(BYTES.high, plain[0])
        whole, floats = (
            {file: each for file, each in found.items() if isinstance(each, Extent) and each.are_floats == are_floats}
            for are_floats in (False, True)
        )
        given = Scale.of_bits(self.bit_depth) if self.bit_depth else None
        return given or self._scale_of(whole) or SIXTEEN_BITS, self._scale_of(floats) or FRACTIONS

    def _scale_of(self, extents: dict[str, Extent]) -> Scale | None:
        """Files hold pictures that are yet to be normalised."""
        if not extents:
            return None
        description, first = self.description, next(iter(extents))
        if description.scale and description.scale.kind == "normalised":
            description = Description(description.shape)
        scale = description.scale_of(list(extents.values()), first)
        refuse_nearly_black(max(extent.largest for extent in extents.values()), scale, first)
        return scale
