"""ETH-80: 41 views of each of 80 objects in 8 classes. No object is in two splits."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from capsmodels.data.images.finding import PassedOver, find_images
from capsmodels.data.splitting.assignment import TRAIN
from capsmodels.data.splitting.groups import number_groups
from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, number_classes

_VIEW = re.compile(r"(?P<object>(?P<label>[a-z]+)\d+)-(?P<polar>\d{3})-(?P<azimuth>\d{3})")
_VIEWS = 3280


def files(settings: DataSettings) -> list[Path]:
    return [settings.location]


def load(settings: DataSettings) -> Source:
    """Copies lay out their folders in different ways, so only the files' names count."""
    root, passed_over = settings.location, PassedOver()
    files = defaultdict(list)
    for file in find_images(root, passed_over) if root.is_dir() else ():
        if _VIEW.fullmatch(stem := Path(file).stem.lower()):
            files[stem].append(file)
        elif not stem.endswith("-map"):  # An object's mask.
            passed_over.add(file, "not named as a view")
    if not files:
        raise UserError(f"data.path: {root.absolute()} has no ETH-80 views, such as cow3/cow3-090-045.png.")
    views = [view for stem in files if (view := _VIEW.fullmatch(stem))]
    numbers = number_classes((view["label"] for view in views), root)
    objects = [view["object"] for view in views]
    return Source(
        images=[copies[0] for copies in files.values()],
        labels=np.array([numbers[view["label"]] for view in views]),
        class_names=list(numbers),
        splits=np.full(len(views), TRAIN),
        groups=number_groups(objects),
        problems=[
            f"{' and '.join(copies)}: one view in several files. Keep one." for copies in files.values() if copies[1:]
        ],
        warnings=passed_over.lines()
        + ([f"Found {len(views):,} views; ETH-80 has {_VIEWS:,}."] if len(views) != _VIEWS else []),
        columns={"object": objects} | {name: [str(int(view[name])) for view in views] for name in ("polar", "azimuth")},
    )
