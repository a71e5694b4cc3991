"""Which files in a folder are images."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

EXTENSIONS = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm"}
    | {".pnm", ".pfm", ".gif", ".jp2", ".j2k", ".avif"}
)
_LITTER = frozenset(
    {".ds_store", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__", "@eadir"}
    | {"$recycle.bin", "system volume information", "lost+found"}
)


class PassedOver:
    """Files that are neither used nor litter, counted by reason."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, path: str, reason: str) -> None:
        self._counts[reason] += 1
        self._examples.setdefault(reason, path)

    def lines(self) -> list[str]:
        return [
            f"Passed over {count:,} {'file' if count == 1 else 'files'} ({reason}), such as {self._examples[reason]}"
            for reason, count in self._counts.items()
        ]


def list_folder(folder: Path | str, passed_over: PassedOver) -> tuple[list[str], list[str]]:
    """The paths of the images and of the folders directly inside `folder`, sorted, without litter."""
    images, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.lower()
            extension = name[name.rfind(".") :] if "." in name else ""
            if name in _LITTER or name.startswith("._"):
                continue
            if entry.is_dir():
                if not name.startswith("."):
                    folders.append(entry.path)
            elif name.startswith("."):
                passed_over.add(entry.path, "hidden")
            elif extension in EXTENSIONS:
                images.append(entry.path)
            else:
                passed_over.add(entry.path, f"{extension or 'no extension'} is not a supported image type")
    return sorted(images), sorted(folders)


def find_images(folder: Path | str, passed_over: PassedOver, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every image at any depth. Links are followed, except back into a folder above."""
    real = os.path.realpath(folder)
    if real not in _above:
        images, folders = list_folder(folder, passed_over)
        yield from images
        for inner in folders:
            yield from find_images(inner, passed_over, (*_above, real))
