"""Labels that are not one class each: several in a cell, such as `Effusion|Mass`, or one that is spelled two ways."""

import re
from collections import Counter

from capsmodels.data.labels import spelled_twice
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, refuse

_SEPARATORS = (r"\s*(?:[|;,+/&]| and )\s*", r"\s+")


def refuse_several_labels(source: Source, settings: DataSettings) -> None:
    """A name is several if each of its parts is a label too: alone, or as a part of other such names."""
    names = [name for name in source.class_names if name not in settings.class_names]
    for separator, fewest_names in zip(_SEPARATORS, (2, len(names) + 1), strict=True):
        parts = {name: _parts(name, separator) for name in source.class_names}
        known = {part for own in parts.values() if len(own) == 1 for part in own}
        mentions = Counter(part for own in parts.values() for part in own)
        known |= {part for part, count in mentions.items() if count >= fewest_names and not part.isdigit()}
        if several := [name for name in names if len(parts[name]) > 1 and parts[name] <= known]:
            labels = source.labels.tolist()
            places = (source.place_of(labels.index(source.class_names.index(name))) for name in several)
            refuse(
                source.table,
                [f"{place}: {name!r} holds several labels" for place, name in zip(places, several, strict=True)],
                "An image needs exactly one label. Remove these rows or give each one label. If such a name is one "
                f'class, list it in data.class_names, as in {{"{several[0]}": NAME}}.',
            )


def spelling_problems(source: Source, settings: DataSettings) -> list[str]:
    return [
        f"{alike} look like one class. Spell them alike, or to keep both, list one in data.class_names."
        for alike in spelled_twice(name for name in source.class_names if name not in settings.class_names.values())
    ]


def _parts(name: str, separator: str) -> set[str]:
    """Lists are often written as in Python, with brackets and quotation marks."""
    return {part.strip("'\" ") for part in re.split(separator, name.casefold().strip("[](){}"))} - {""}
