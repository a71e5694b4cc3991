"""One scale for all the images of a source, taken from its training images."""

from collections.abc import Mapping

import numpy as np

from capsmodels.data.description import Description
from capsmodels.data.images.scale import (
    BYTES,
    FRACTIONS,
    OTHER_SCALE,
    OVERSHOOT,
    SIXTEEN_BITS,
    BadImage,
    Extent,
    Scale,
    are_on_two_scales,
    extent_of,
    find_scale,
    typical_reach,
    why_mixed,
)
from capsmodels.data.kind import are_signed, kind_and_scale, notice_of_no_pictures
from capsmodels.data.layout import sample_positions
from capsmodels.data.splitting.assignment import SPLITS
from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, refuse

# With `data.bit_depth` set, the user has vouched for the scale of whole numbers, so only fractions are refused.
_OTHER_SCALE_IF_SET = 100
_FOR_PICTURES = ("image_size", "channels", "fit", "bit_depth")


def scale_of_files(
    extents: Mapping[int, Extent], source: Source, trained_on: np.ndarray, settings: DataSettings
) -> tuple[Scale | None, Scale | None]:
    """Of the files of 16 bits and of those of floats, if there are any. `extents` are theirs, by index."""

    def scale_of(are_floats: bool) -> Scale | None:
        own = {index: extent for index, extent in extents.items() if extent.are_floats == are_floats}
        given = _given(settings, own) if are_floats or not settings.bit_depth else Scale.of_bits(settings.bit_depth)
        scale = given or find_scale(_of_training(own, trained_on), FRACTIONS if are_floats else SIXTEEN_BITS)
        return _checked(scale, bool(given), own, source, trained_on, settings) if own else None

    return scale_of(False), scale_of(True)


def describe_array(source: Source, trained_on: np.ndarray, settings: DataSettings) -> None:
    """Give the source its description. Pictures become bytes, and other arrays float32."""
    values, rows = np.asarray(source.images), np.flatnonzero(trained_on if trained_on.any() else ~trained_on)
    sample = list(values[rows[sample_positions(len(rows))]])
    kind = settings.kind or ("pictures" if settings.bit_depth and values.shape[1] in (1, 3) else None)
    are_pictures, scale = kind_and_scale(sample, (values[row] for row in rows), kind, "data.kind")
    if not are_pictures:
        _refuse_settings_for_pictures(values, settings)
        source.warnings.append(notice_of_no_pictures(values.shape[1:], "data.kind"))
    if (are_pictures and values.dtype == np.uint8) and (source.table is None or _reach_past_one(values, source.splits)):
        scale = BYTES
    else:
        extents = dict(enumerate(map(extent_of, values)))
        given = _given(settings, extents)
        scale = _checked(given or scale, bool(given), extents, source, trained_on, settings, are_pictures)
        source.images = _as_bytes(values, scale, source, settings) if are_pictures else _as_floats(values, source)
    source.description = Description(
        values.shape[1:],
        are_pictures,
        source.layout,
        scale,
        is_signed=are_pictures and are_signed(sample),
        in_bytes=are_pictures and values.dtype != np.uint8,
    )


def _refuse_settings_for_pictures(values: np.ndarray, settings: DataSettings) -> None:
    if changed := settings.model_dump(include=set(_FOR_PICTURES), exclude_defaults=True):
        remedy = "Remove it" + (", or set data.kind: pictures." if values.shape[1] in (1, 3) else ".")
        raise UserError(f"data.{min(changed)}: it is for pictures, and these arrays keep their values. {remedy}")


def _as_bytes(values: np.ndarray, scale: Scale, source: Source, settings: DataSettings) -> np.ndarray:
    images, problems = np.empty(values.shape, np.uint8), []
    for index, image in enumerate(values):
        try:
            images[index] = scale.checked_bytes(image)
        except BadImage as error:
            problems.append(f"{source.name_of(index)}: {error}")
    remedy = "All images must be on the scale of the training images. If they are no pictures, set data.kind: values."
    refuse(settings.location, problems, remedy)
    return images


def _as_floats(values: np.ndarray, source: Source) -> np.ndarray:
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32, copy=False)
    bad = np.flatnonzero(~np.isfinite(floats).all((1, 2, 3)))
    problems = [f"{source.name_of(index)}: it holds NaN or infinity" for index in bad.tolist()]
    refuse(source.table or "data", problems, "Replace those values, or leave such rows out.")
    return floats


def _reach_past_one(values: np.ndarray, splits: np.ndarray) -> bool:
    """In every split. Bytes of only 0 and 1 are black and white."""
    largest = values.max((1, 2, 3))
    return all(largest[splits == split].max() > 1 for split in np.unique(splits))


def _given(settings: DataSettings, extents: Mapping[int, Extent]) -> Scale | None:
    """A bit depth is not about values that it would turn wholly black, such as fractions."""
    scale = Scale.of_bits(settings.bit_depth) if settings.bit_depth else None
    largest = max((extent.largest for extent in extents.values()), default=0)
    return scale if scale and largest > OVERSHOOT * scale.high / 255 else None


def _of_training(extents: Mapping[int, Extent], trained_on: np.ndarray) -> list[Extent]:
    return [extent for index, extent in extents.items() if trained_on[index]] or list(extents.values())


def _checked(
    scale: Scale,
    is_given: bool,
    extents: Mapping[int, Extent],
    source: Source,
    trained_on: np.ndarray,
    settings: DataSettings,
    are_pictures: bool = True,
) -> Scale:
    """Refuses a split, or a part of the training pictures, that is on another scale."""
    training = _of_training(extents, trained_on)
    typical, factor = typical_reach(training, scale), _OTHER_SCALE_IF_SET if is_given else OTHER_SCALE
    may_be_set = are_pictures and not is_given
    remedy = "Bring them to one scale" + (", or if they are on one, set data.bit_depth." if may_be_set else ".")
    for split, name in enumerate(SPLITS):
        own = typical_reach([extent for index, extent in extents.items() if source.splits[index] == split], scale)
        if are_on_two_scales(own, typical, factor):
            raise UserError(
                f"{settings.location}: the {name} split is on another scale. Its typical image reaches {own:g}, and "
                f"a typical training image {typical:g}. {remedy}"
            )
    indices = [index for index in extents if trained_on[index]] or list(extents)
    if may_be_set and (reason := why_mixed(training, scale, lambda position: source.name_of(indices[position]))):
        raise UserError(f"{settings.location}: {reason} {remedy}")
    if may_be_set and scale not in (FRACTIONS, BYTES, SIXTEEN_BITS):
        other = " For another scale, set data.bit_depth." if scale.low >= 0 else ""
        source.warnings.append(f"Pixels are read from {scale.low:g} to {scale.high:g}.{other}")
    return scale
