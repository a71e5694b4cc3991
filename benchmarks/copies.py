"""Both errors of finding copies, on real data: `python -m benchmarks.copies NAME=PATH...`, such as `mnist=data`.

It counts the pictures that are joined to another, and then how many of 1,000 planted copies are found. Those are
flipped or turned, and saved as JPEG. With no data set, it times the search among pictures that all look alike.
"""

import argparse
import io
import timeit
from contextlib import redirect_stdout

import numpy as np
from PIL import Image

from capsmodels.data.fingerprints import Fingerprints, of_pictures
from capsmodels.data.images.preparation import as_picture
from capsmodels.data.images.reading import read_image
from capsmodels.data.splitting.copies import number_copies
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source

PLANTED, QUALITIES = 1000, (95, 75)
LOOKALIKES, _PART = (5_000, 50_000), 500


def numbered(pictures: list[Image.Image], only_identical: bool = False) -> np.ndarray:
    found = Fingerprints.joined([of_pictures(np.asarray(picture.convert("L"))[None, None]) for picture in pictures])
    return number_copies(found.signatures, None if only_identical else found.thumbnails, found.sides)


def seconds_among_lookalikes(count: int) -> float:
    """One scene under noise, as a fixed camera gives it: every picture is near every other, and none is a copy."""
    random = np.random.default_rng(0)
    scene = np.asarray(Image.fromarray(random.integers(30, 220, (6, 6), np.uint8)).resize((32, 32)))
    parts = (scene + random.normal(0, 12, (_PART, 1, 32, 32)) for _ in range(count // _PART))
    found = Fingerprints.joined([of_pictures(part.clip(0, 255).astype(np.uint8)) for part in parts])
    with redirect_stdout(None):
        return min(timeit.repeat(lambda: number_copies(*found), number=1, repeat=3))


def share_found(originals: list[Image.Image], quality: int) -> float:
    copies = []
    for number, picture in enumerate(originals):
        picture.transpose(Image.Transpose(number % 7)).save(saved := io.BytesIO(), "JPEG", quality=quality)
        copies.append(Image.open(saved))
    first, second = numbered([*originals, *copies]).reshape(2, -1)
    return float((first == second).mean())


def row(name: str, path: str) -> str:
    images = load_source(DataSettings(name=name, path=path)).images
    pictures = [read_image(each) if isinstance(each, str) else as_picture(each) for each in images]
    identical, joined = ((np.bincount(each)[each] > 1).sum() for each in (numbered(pictures, True), numbered(pictures)))
    found = (share_found(pictures[:: len(pictures) // PLANTED or 1][:PLANTED], quality) for quality in QUALITIES)
    cells = [
        name,
        f"{len(pictures):,}",
        identical,
        f"{joined - identical} ({(joined - identical) / len(pictures):.2%})",
    ]
    return f"| {' | '.join(map(str, [*cells, *(f'{share:.1%}' for share in found)]))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="NAME=PATH", help="data.name and data.path")
    if not (rows := [row(*each.split("=", 1)) for each in parser.parse_args().sets]):
        few, many = map(seconds_among_lookalikes, LOOKALIKES)
        print(f"{LOOKALIKES[0]:,} pictures: {few:.2f} s. {LOOKALIKES[1]:,}: {many:.2f} s", end="")
        return print(f", which is {many / few:.1f} times as long.")
    print("| Data | Images | Identical to another | Joined besides | Copies found at quality 95 | At 75 |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
