"""Describes the data that `fit` is given, once, and gives a reader for each split."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from capsmodels.data.choices import Choices
from capsmodels.data.description import Description, description_of
from capsmodels.data.examples import Examples
from capsmodels.data.images.preparation import Fit, Shape, sensible_size
from capsmodels.data.images.scale import BYTES, FRACTIONS, Scale, are_on_two_scales, extent_of, typical_reach, why_mixed
from capsmodels.data.kind import Kind, are_signed, kind_and_scale, notice_of_no_pictures
from capsmodels.data.layout import has_the_shape_of_a_picture
from capsmodels.data.reader import Reader
from capsmodels.data.transforms import Transforms, read_transforms
from capsmodels.errors import UserError
from capsmodels.models.base import Model


class Readers(NamedTuple):
    description: Description
    train: Reader
    steady: Reader  # the same images, without their random transforms
    val: Reader | None
    transforms: Transforms  # of `train`


def describe_training(
    train: Examples, val: Examples | None, model: Model | None, choices: Choices, backbone_side: int | None
) -> Readers:
    """A `model` keeps its shape, and raw pictures go through the steps that it knows."""
    earlier, own = description_of(model).with_fit(choices.resize) if model else None, _transforms_of(train)
    steady = replace(train, items=own.steady, traced=own.steady) if own.steady else train
    shape = earlier.shape if earlier else _shape_of(steady, choices, backbone_side)
    model_shape = model.input_shape if model else shape
    shown = _for_new_pictures(own, val, model_shape)
    found = _by_its_scale(steady, shape, own, shown, earlier, choices.kind)
    if need_steps := bool(earlier and earlier.steps and _are_bytes(steady) and steady.are_untouched):
        assert earlier
        steps, size, fit = earlier.steps, earlier.source_size, earlier.fit
    else:
        steps, size = shown.steps if found.are_pictures else (), shown.source_size
        fit = _fit_of(steady, model_shape, earlier, choices)
    description = replace(found, layout=train.layout, as_stored=shown.as_stored, steps=steps, source_size=size, fit=fit)

    # A picture of other proportions may lie outside the sample. The survey notes whether any was padded.
    padding = description if need_steps else replace(description, fit=fit or "pad", steps=())
    scale = found.scale or BYTES
    are_flags = scale == FRACTIONS and _are_bytes(steady) and all(image.max() <= 1 for image in steady.sample)
    of_bytes = scale if are_flags or min(shape[1:]) == 1 else BYTES
    reader, steady_reader = (
        Reader(replace(each, as_stored=shown.as_stored), padding, model_shape, of_bytes, scale, need_steps)
        for each in (train, steady)
    )
    val_reader = _val_reader(val, steady, description, model_shape) if val else None
    return Readers(description, reader, steady_reader, val_reader, own)


def _are_bytes(examples: Examples) -> bool:
    return any(image.dtype == np.uint8 for image in examples.sample)


def _for_new_pictures(own: Transforms, val: Examples | None, shape: Shape) -> Transforms:
    """Those of the validation images, if they arrive ready for the model. Otherwise the training images' `own`."""
    if val is None:
        return own
    theirs = _transforms_of(val)
    if theirs.normalised and own.normalised and theirs.normalised != own.normalised:
        raise UserError("val: its `Normalize` has other numbers than that of `train`. Give both the same.")
    are_ready = val.sample[0].shape[1:] == shape[1:] and (own.is_random or not val.are_untouched)
    return theirs if are_ready else own


def _transforms_of(examples: Examples) -> Transforms:
    if examples.traced is None:
        return Transforms()
    return read_transforms(examples.traced, examples.rows, examples.axes, examples.role)


def _shape_of(train: Examples, choices: Choices, backbone_side: int | None) -> Shape:
    channels, sizes = max(map(len, train.sample)), [image.shape[1:] for image in train.sample]
    if len(set(sizes)) == 1:
        return channels, sizes[0][0], sizes[0][1]
    if channels not in (1, 3) or choices.kind == "values" or all(min(size) == 1 for size in sizes):
        raise UserError("train: its arrays differ in size, and only pictures are resized. Give them all one shape.")
    return channels, *sensible_size(sizes, backbone_side)


def _fit_of(train: Examples, shape: Shape, earlier: Description | None, choices: Choices) -> Fit | None:
    """None for pictures that all have the model's size, since nothing says how they came by it."""
    if not (others := {image.shape[1:] for image in train.sample} - {shape[1:]}):
        return choices.resize
    known, size = earlier.fit if earlier else choices.resize, "{}×{}".format(*shape[1:])
    if train.is_array and not known:
        both = "{}×{}, and the model takes {}".format(*min(others), size)
        raise UserError(f"train: its images are {both}. Create the model for their size, or set `resize`.")
    print(f"Images of other sizes are brought to {size}, with resize={known or 'pad'!r}.")
    return known or "pad"


def _by_its_scale(
    train: Examples, shape: Shape, own: Transforms, shown: Transforms, earlier: Description | None, kind: Kind | None
) -> Description:
    """From a `Normalize` that has been checked, or else a model's own scale that is none of pixels, or the values."""
    is_checked = own.steps is not None or (shown.steps is not None and shown.normalised == own.normalised)
    if own.normalised and is_checked and kind != "values":
        return _described(shape, True, own.normalised, train)
    known = earlier.scale.kind if earlier and earlier.scale else None
    if earlier and (known == "normalised" or (known == "measured" and not _are_bytes(train))):
        return replace(earlier, in_bytes=False)
    return _by_its_values(train, shape, kind or _kind_under(train))


def _kind_under(train: Examples) -> Kind | None:
    """What was made from PIL images is a picture, whatever its values have become."""
    (first,), _, origins = train.entries(np.arange(1), labelled=False)
    are_made = any(isinstance(origin.picture, Image.Image) for origin in origins)
    return "pictures" if are_made and has_the_shape_of_a_picture(first.shape) else None


def _by_its_values(train: Examples, shape: Shape, kind: Kind | None) -> Description:
    are_pictures, scale = kind_and_scale(train.sample, train, kind)
    extents = [extent_of(image) for image in train.sample if image.dtype != np.uint8]
    if are_pictures and (reason := why_mixed(extents, scale, lambda _: "one")):
        raise UserError(f"train: {reason} Bring them to one scale, or if they are no pictures, pass kind='values'.")
    if not are_pictures:
        print(notice_of_no_pictures(shape))
    return _described(shape, are_pictures, scale, train)


def _described(shape: Shape, are_pictures: bool, scale: Scale, train: Examples) -> Description:
    if len(scale.black) not in (1, shape[0]):
        counts = f"it has {len(scale.black)} channels, and the model {shape[0]}"
        raise UserError(f"train: {counts}. Create the model for this data, or set `layout`.")
    return Description(shape, are_pictures, scale=scale, is_signed=are_pictures and are_signed(train.sample))


def _val_reader(val: Examples, train: Examples, description: Description, shape: Shape) -> Reader:
    reader = Reader.of_new(val, description, shape)
    if reader.of_others == description.scale != BYTES and val.sample[0].itemsize > 1:
        reaches = (typical_reach(list(map(extent_of, each.sample)), reader.of_others) for each in (train, val))
        if are_on_two_scales(*reaches):
            raise UserError("val: its images are on another scale than those of training. Scale both alike.")
    return reader
