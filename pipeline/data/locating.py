"""From the cells of a table to the files that they name."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from capsmodels.common.names import clean_name, plain_number
from capsmodels.data.images.finding import PassedOver, find_images
from pipeline.data.given_splits import splits_in


def locate(cells: list[str], splits: list[int | None], base: Path) -> list[list[str]]:
    """The files that each cell could mean; for one that means none, the path that is missing.

    Cells are paths from `base`. Only if no cell is one are they ids or another machine's paths, to be searched for:
    otherwise a file of the same name elsewhere, such as a mask, could take a missing image's place.
    """
    paths = _as_paths(cells, base)
    if not any(map(os.path.isfile, paths)):
        by_name = _index(base)
        found = [_search(cell, split, by_name, base) for cell, split in zip(cells, splits, strict=True)]
        # Where `/data/dog/1.jpg` is found as `dog/1.jpg`, a missing `/data/cat/2.jpg` must not be `dog/2.jpg`.
        starts = {start for start, files in found if files}
        return [
            files if files and starts.isdisjoint(start[:depth] for depth in range(len(start))) else [path]
            for (start, files), path in zip(found, paths, strict=True)
        ]
    return [[path] for path in paths]


def _as_paths(cells: list[str], base: Path) -> list[str]:
    """Like macOS, this ignores case and how accents are coded."""

    @functools.cache
    def spellings(folder: Path) -> dict[str, list[str]]:
        names = defaultdict(list)
        for path in folder.iterdir() if folder.is_dir() else ():
            names[_key(path.name)].append(path.name)
        return names

    def respell(path: Path) -> Path:
        if os.path.lexists(path) or path.parent == path:
            return path
        parent = respell(path.parent)
        matches = spellings(parent).get(_key(path.name), [])
        return parent / (matches[0] if len(matches) == 1 else path.name)

    def as_path(cell: str) -> str:
        path = base / cell.replace("\\", "/")
        try:
            return str(respell(path))
        except (OSError, RecursionError):
            return str(path)  # Reading it will say what is wrong.

    return list(map(as_path, cells))


def _index(base: Path) -> dict[tuple[str, ...], list[str]]:
    """Every image under `base`, by each end of its path: with and without its extension, and as a plain number."""
    by_name = defaultdict(list)
    real_folder, seen = functools.cache(os.path.realpath), set()
    for file in find_images(base, PassedOver()):
        folder, name = os.path.split(file)
        if (place := (real_folder(folder), name)) in seen:
            continue  # Reached again through a link, such as the one by which DVC watches the images.
        seen.add(place)
        above, name = _key(file[len(str(base)) : -len(name)]).replace("\\", "/").split("/")[1:-1], _key(name)
        stem = name.rpartition(".")[0]
        for spelling in {name, stem, plain_number(stem)}:
            for depth in range(len(above) + 1):
                by_name[(*above[depth:], spelling)].append(file)
    return by_name


def _search(
    cell: str, split: int | None, by_name: dict[tuple[str, ...], list[str]], base: Path
) -> tuple[tuple[str, ...], list[str]]:
    """The files that have the longest end of the cell's path, and the folders at its start that they lack."""
    ends = (
        (tuple(above[:depth]), by_name.get((*above[depth:], spelling), []))
        for text in dict.fromkeys([cell, unquote(cell)])
        for *above, name in [[part for part in re.split(r"[/\\]", _key(text)) if part != "."] or [""]]
        for depth in range(len(above) + 1)
        for spelling in (name, plain_number(name))
    )
    start, files = next((end for end in ends if end[1]), ((), []))
    if split is not None and len(files) > 1:  # train/0.png and test/0.png are told apart by the row's split.
        files = [file for file in files if splits_in(os.path.relpath(Path(file).parent, base)) <= {split}] or files
    return start, [str(Path(file)) for file in files]


def _key(name: str) -> str:
    return clean_name(name).casefold()
