"""smallNORB from its official files. Each camera's view is one grey image, and no toy is in two splits."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, refuse

URL = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/"
STEMS = ("smallnorb-5x46789x9x18x6x2x96x96-training", "smallnorb-5x01235x9x18x6x2x96x96-testing")
CLASS_NAMES = ("animal", "human", "plane", "truck", "car")
_INSTANCES, _PAIRS = 10, 24_300
_BYTES, _INTEGERS = (0x1E3D4C55, "u1"), (0x1E3D4C54, "<i4")
# Each file's magic number, its element type, and the shape of one entry.
_MATRICES = {"dat": (*_BYTES, (2, 96, 96)), "cat": (*_INTEGERS, ()), "info": (*_INTEGERS, (4,))}


def files(settings: DataSettings) -> list[Path]:
    return [settings.location]


def load(settings: DataSettings) -> Source:
    root = settings.location
    paths = [{kind: _find(root, f"{stem}-{kind}.mat") for kind in _MATRICES} for stem in STEMS]
    missing = [f"{path.name} is missing" for part in paths for path in part.values() if not path.is_file()]
    refuse("data.path", missing, f"Download them from {URL} and put them, packed or not, in {root.absolute()}")
    train, test = (_read_part(part) for part in paths)
    source = Source.with_official_test(train[:2], test[:2], CLASS_NAMES)
    instance, elevation, azimuth, lighting = np.concatenate([train[2], test[2]]).T
    source.groups = source.labels * _INSTANCES + instance
    # The files count the elevations from 30° in steps of 5°, and the azimuths in tens of degrees.
    columns = {"instance": instance, "elevation": 30 + 5 * elevation, "azimuth": 10 * azimuth, "lighting": lighting}
    source.columns = {name: list(map(str, values.tolist())) for name, values in columns.items()}
    return source


def _find(root: Path, name: str) -> Path:
    return root / name if (root / name).is_file() else root / f"{name}.gz"


def _read_part(paths: dict[str, Path]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images, categories, and each image's instance, elevation, azimuth and lighting."""
    pairs, categories, info = (_read_matrix(paths[kind], *_MATRICES[kind]) for kind in _MATRICES)
    for kind, values, count in (("cat", categories, len(CLASS_NAMES)), ("info", info[:, 0], _INSTANCES)):
        if len(values) != len(pairs) or values.min() < 0 or values.max() >= count:
            raise UserError(f"{paths[kind]}: does not describe the images of {paths['dat'].name}. Download both again.")
    return pairs.reshape(-1, 1, *pairs.shape[2:]), categories.repeat(2), info.repeat(2, axis=0)


def _read_matrix(path: Path, magic: int, dtype: str, entry: tuple[int, ...]) -> np.ndarray:
    """The header is little-endian: the magic number, the number of dimensions, and at least three sizes."""
    dimensions = 1 + len(entry)
    header = struct.Struct(f"<{2 + max(3, dimensions)}i")
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            found_magic, found_dimensions, count, *sizes = header.unpack(file.read(header.size))
            if (found_magic, found_dimensions, *sizes[: len(entry)]) != (magic, dimensions, *entry):
                raise ValueError("its header is not that of this smallNORB file")
            if not 0 < count <= _PAIRS:
                raise ValueError(f"its header claims {count:,} entries")
            size = count * math.prod(entry) * np.dtype(dtype).itemsize
            content = file.read(size + 1)
            if len(content) != size:
                raise ValueError("its length is not what its header says")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise UserError(f"{path}: truncated or damaged ({error}). Download it again from {URL}") from None
    return np.frombuffer(content, dtype).reshape(count, *entry)
