"""One file a source, each with `load(settings: DataSettings) -> Source`. `mnist_5k.py` is `data.name: mnist-5k`."""

import numpy as np

from capsmodels.common.settings import dotted
from capsmodels.data.splitting.assignment import TRAIN
from capsmodels.errors import UserError, suggest
from pipeline.data.arrays import from_a_plugin
from pipeline.data.grouping import set_groups
from pipeline.data.labels import refuse_several_labels
from pipeline.data.masks import without_masks
from pipeline.data.scaling import describe_array
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source
from pipeline.data.splitting import held_out
from pipeline.extensions import SOURCES

# The built-in sources that read each of these settings. A plugin may read any.
_READ_BY = {
    **dict.fromkeys(("columns.path", "columns.label", "image_folder"), ("csv",)),
    **dict.fromkeys(("columns.split", "splits"), ("csv", "folder", "npz")),
    **dict.fromkeys(("pixel_shape", "layout", "kind"), ("csv", "npz")),
    "keep_masks": ("csv", "folder"),
}


def load_source(settings: DataSettings) -> Source:
    """The images, less any masks, with their groups. Arrays that are for a trained model keep their values."""
    if not settings.is_plugin:
        _refuse_unread_settings(settings)
    source = SOURCES.get(settings.name).load(settings)
    if isinstance(source.images, np.ndarray) and source.layout is None:
        source.images, source.layout = from_a_plugin(source.images, settings)
    elif source.has_files and (settings.layout or settings.kind == "values"):
        key = "layout" if settings.layout else "kind"
        raise UserError(f"data.{key}: it is for arrays, and {settings.location} lists image files. Remove it.")
    if not settings.keep_masks:
        source = without_masks(source)
    if source.table:
        refuse_several_labels(source, settings)
    set_groups(source, settings)
    if isinstance(source.images, np.ndarray) and not settings.model_axes:
        describe_array(source, (source.splits == TRAIN) & ~held_out(source, settings), settings)
    _rename_classes(source, settings)
    return source


def _refuse_unread_settings(settings: DataSettings) -> None:
    given = dotted(settings.model_dump(exclude_defaults=True))
    for key, readers in _READ_BY.items():
        if settings.name not in readers and any(name == key or name.startswith(f"{key}.") for name in given):
            raise UserError(
                f"data.{key}: it is for {' and '.join(readers)}, and data.name is {settings.name}. Remove it."
            )


def _rename_classes(source: Source, settings: DataSettings) -> None:
    if unknown := settings.class_names.keys() - set(source.class_names):
        name = min(unknown)
        raise UserError(f"data.class_names: the data has no class {name!r}. {suggest(name, source.class_names)}")
    source.class_names = [settings.class_names.get(name, name) for name in source.class_names]
    if settings.class_names and len(set(source.class_names)) < len(source.class_names):
        raise UserError("data.class_names: two classes would have one name. Give each its own.")
