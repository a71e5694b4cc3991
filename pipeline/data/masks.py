"""Segmentation masks among the images.

A mask pairs with an image: their paths differ by one word, as `masks/7.png` or `7_seg.png` does from `images/7.png`.
And it is made of a few flat levels. Neither sign is enough alone, so `with_mask/` and a set of silhouettes stay.
"""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from capsmodels.common.names import letters_of
from capsmodels.data.images.reading import read_extent, read_image
from capsmodels.data.images.scale import FRACTIONS, BadImage, find_scale
from capsmodels.data.splitting.assignment import SPLITS
from pipeline.data.source import Source

MASK_WORDS = {"mask", "masks", "seg", "segs", "segmentation", "segmentations", "gt", "groundtruth", "ground", "truth"}
MASK_WORDS |= {"map", "maps", "trimap", "trimaps", "label", "labels", "annotation", "annotations"}
# The share of a picture in its commonest three levels. A mask that is named as one may have been resized or compressed.
FLAT_IF_NAMED, FLAT, NOT_FLAT = 0.75, 0.97, 0.9
_SAMPLED, _LEVELS, _DEPTH = 7, 3, 3
_SUFFIX = re.compile(r"(?P<rest>.+?)[-_. ]+(?P<word>[^\W\d_]+)[-_. ]?\d{0,2}")
_PREFIX = re.compile(r"(?P<word>[^\W\d_]+)[-_. ]+(?P<rest>.+)")


def says_mask(name: str) -> bool:
    return not MASK_WORDS.isdisjoint(letters_of(name))


def without_masks(source: Source) -> Source:
    if isinstance(source.images, np.ndarray) or not len(source.images):
        return source
    files, is_mask = source.images, np.zeros(len(source.images), bool)
    flatness = functools.cache(lambda row: _flatness(files[row]))
    for (word, across_classes), partners in _partners(source).items():
        is_named = says_mask(word)
        least = FLAT_IF_NAMED if is_named else FLAT
        pairs = [(row, partner) for row, partner in partners.items() if partner is not None]
        sample = pairs[:: len(pairs) // _SAMPLED + 1]
        is_sure = is_named and not across_classes  # Then the images may be flat too, as digits are.
        votes = [flatness(row) >= least and (is_sure or flatness(partner) < NOT_FLAT) for row, partner in sample]
        if 2 * sum(votes) > len(votes):
            rows = list(partners) if is_named else [row for row, _ in pairs]
            is_mask[rows] |= np.array([flatness(row) >= least for row in rows])
    if not is_mask.any():
        return source
    source.warnings.append(
        f"Left out {is_mask.sum():,} segmentation masks, such as {files[int(is_mask.argmax())]}. "
        "To use them as images, set data.keep_masks: true."
    )
    return source.subset(~is_mask)


def _partners(source: Source) -> dict[tuple[str, bool], dict[int, int | None]]:
    """For each word that some paths have: the files that have it, each with a file that lacks it and is its match.

    The match is in the same split. It is in the same class too, unless the class itself is called `masks` or the like.
    """
    of_masks = [MASK_WORDS.issuperset(letters_of(name) or [""]) for name in source.class_names]
    files, labels = source.images, source.labels.tolist()
    folders_of = functools.cache(lambda folder: list(filter(_is_word, Path(folder.casefold()).parts[-_DEPTH:])))
    by_stem, by_word = defaultdict[str, list[int]](list), defaultdict[tuple[str, bool], dict[int, str]](dict)
    for row, file in enumerate(files):
        folder, name = os.path.split(file)
        stem, _, extension = name.casefold().rpartition(".")
        affixes = {found["word"]: found["rest"] for form in (_PREFIX, _SUFFIX) if (found := form.fullmatch(stem))}
        for spelling in {stem, *affixes.values()}:
            by_stem[spelling].append(row)
        for word, rest in (dict.fromkeys([extension, *folders_of(folder)], stem) | affixes).items():
            by_word[word, of_masks[labels[row]]][row] = rest
    places = {True: source.splits.tolist(), False: (source.labels * len(SPLITS) + source.splits).tolist()}
    return {key: _matches(stems, by_stem, places[key[1]]) for key, stems in by_word.items() if len(stems) < len(files)}


def _matches(stems: dict[int, str], by_stem: dict[str, list[int]], places: list[int]) -> dict[int, int | None]:
    by_place = functools.cache(lambda stem: {places[row]: row for row in by_stem[stem] if row not in stems})
    return {row: by_place(stem).get(places[row]) for row, stem in stems.items()}


def _is_word(folder: str) -> bool:
    """A numbered folder is a patient or a slide, and may hold blank images."""
    return says_mask(folder) or not any(map(str.isdigit, folder))


def _flatness(file: str) -> float:
    try:
        scale = find_scale([extent], FRACTIONS) if (extent := read_extent(file)) else FRACTIONS
        counts = np.array(read_image(file, scale, scale).convert("L").histogram())
    except BadImage:
        return 0.0  # It is refused later, with the others.
    # JPEG leaves a flat level a little uneven, so levels are gathered into 64 bands of the picture's own range.
    bands = np.add.reduceat(counts, np.arange(0, 256, np.flatnonzero(counts).max() // 64 + 1))
    return float(np.sort(bands)[-_LEVELS:].sum() / counts.sum())
