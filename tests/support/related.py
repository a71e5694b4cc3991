"""Data sets in which images are related, and what must never happen to them."""

import csv
from collections import defaultdict

import numpy as np
from PIL import Image

from capsmodels.data.fingerprints import of_pictures
from tests.support.pictures import save


def scene(seed, side=32):
    """Smooth and grey, as a scan is."""
    coarse = np.random.default_rng(seed).integers(30, 220, (6, 6), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def view(subject, number):
    """Plainly the same subject, and no copy of its other views."""
    noise = np.random.default_rng([subject, number]).normal(0, 15, (32, 32))
    return (scene(subject) + noise).clip(0, 255).astype(np.uint8)


def signatures_of(pictures):
    """[N, 1], of grey pictures of any sizes."""
    return np.stack([of_pictures(np.asarray(each).squeeze()[None, None]).signatures for each in pictures])


def put(pixels, path, **options):
    return save(Image.fromarray(np.ascontiguousarray(pixels)), path, **options)


def write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def files_by_split(data):
    return {name: getattr(data, name).details.files for name in ("train", "val", "test")}


def in_two_splits(data, owner_of):
    """The owners, such as patients, whose files are in more than one split of the data or of any of its folds."""
    found = set()
    for fold in map(data.fold, data.fold_numbers):
        splits = defaultdict(set)
        for name, files in files_by_split(fold).items():
            for file in files:
                splits[owner_of(file)].add(name)
        found |= {owner for owner, own in splits.items() if len(own) > 1}
    return found
