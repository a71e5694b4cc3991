"""The `data` section of `params.yaml`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from capsmodels.common.settings import OneOrMany, StrictSettings
from capsmodels.common.validation import validate
from capsmodels.data.images.preparation import Fit
from capsmodels.data.kind import Kind
from capsmodels.data.layout import Axes, Layout
from capsmodels.data.splitting.leaks import Copies
from capsmodels.errors import OptionError, suggest
from pipeline.extensions import SOURCES, load_plugins
from pipeline.paths import PARAMS, PLUGINS, users_file
from pipeline.settings.datasets import Datasets, with_changes
from pipeline.settings.reading import read_yaml

MAX_SIDE, MAX_FOLDS = 1024, 100
Text = Annotated[str, Field(coerce_numbers_to_str=True)]  # YAML reads `0` and `45` as numbers.


class Limit(StrictSettings):
    train: int | None = Field(None, ge=1, description="Keep at most this many training images, stratified.")
    val: int | None = Field(None, ge=1, description="Keep at most this many validation images, stratified.")
    test: int | None = Field(None, ge=1, description="Keep at most this many test images, stratified.")


class Columns(StrictSettings):
    path: str | None = Field(None, description="Header of the image paths. Found by its name if unset.")
    label: str | Annotated[list[Text], Field(min_length=2)] | None = Field(
        None, description="Header of the labels, or the headers of one column a class. Found if unset."
    )
    split: str | None = Field(
        None, description="Header of the splits, or `none` to ignore the data's own splits. Found if unset."
    )
    group: str | None = Field(
        None,
        description="Header of the groups; or `subfolder 2`, `name part 1` or a regular expression for the file name, "
        "such as `(person[0-9]+)_`; or `none`. Found if unset.",
    )


class DataSettings(StrictSettings):
    name: str = Field("mnist-5k", validate_default=True, description="A [built-in source](data.md), or a plugin.")
    path: str = Field(
        "data",
        min_length=1,
        description="Where downloads go; or your folder of classes; or your table or `.npz` file, or its folder.",
    )
    seed: int = Field(0, ge=0, description="Decides the splits. The seeds of training do not.")
    val_fraction: float = Field(
        0.1, gt=0, lt=1, description="Share of the source's training images for validation, if it has no such split."
    )
    test_fraction: float = Field(0.2, gt=0, lt=1, description="The same for the test split.")
    folds: int | None = Field(
        None, ge=2, le=MAX_FOLDS, description="Cross-validate: test every image once, in this many stratified folds."
    )
    hold_out: dict[str, Annotated[OneOrMany[Text], Field(min_length=1)]] = Field(
        {}, description="Values of a column that are tested and never trained on, such as `{hospital: [B]}`."
    )
    limit: Limit = Field(Limit(), description="Smaller splits, for quick runs and small-data studies.")
    image_size: OneOrMany[Annotated[int, Field(ge=1, le=MAX_SIDE)]] | None = Field(
        None, max_length=2, min_length=1, description="One side, or `[height, width]`. Follows from the data if unset."
    )
    channels: Literal[1, 3] | None = Field(
        None, description="1 for grey, 3 for colour. Follows from the data if unset."
    )
    fit: Fit = Field(
        "pad", description="For an image of another shape: add black bars, cut out the centre, or distort it."
    )
    bit_depth: int | None = Field(
        None, ge=8, le=16, description="Bits in use in 16-bit pixels. Follows from the training images if unset."
    )
    copies: Copies = Field(
        "similar",
        description="Which pictures are copies, and so stay in one split. `identical` ones may be flipped or turned. "
        "`similar` ones may also have been saved again as JPEG.",
    )
    keep_masks: bool = Field(False, description="Use segmentation masks as images, in place of leaving them out.")
    splits: dict[Text, Literal["train", "val", "test", "unused"]] = Field(
        {}, description="What your own names for the splits mean, such as `{PublicTest: val, PrivateTest: test}`."
    )
    skip_bad_files: bool = Field(False, description="List missing and unreadable images and go on without them.")
    columns: Columns = Field(Columns(), description="Which column is which. `path` and `label` are for `csv` only.")
    image_folder: str | None = Field(
        None, description="For `csv`: where the images are, from the table's folder. Searched for if unset."
    )
    pixel_shape: list[Annotated[int, Field(ge=1)]] | None = Field(
        None,
        min_length=2,
        max_length=3,
        description="How a table or an array holds one image: `[H, W]`, `[H, W, 3]` or `[3, H, W]`. Found if unset.",
    )
    layout: Layout | None = Field(
        None, description="The axes of an array: N for the images, C channels, H height, W width, L a signal's length."
    )
    kind: Kind | None = Field(
        None, description="For arrays: `values` keep their values and shape, and `pictures` do not. Found if unset."
    )
    class_names: dict[Text, Text] = Field({}, description="New names for classes, such as `{0: normal, 1: ill}`.")

    _model_axes: Axes | None = PrivateAttr(None)

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        load_plugins()
        if name not in SOURCES.names():
            raise ValueError(f"unknown data set {name!r}. {suggest(name, SOURCES.names())}")
        return name

    @field_validator("splits", mode="before")
    @classmethod
    def _flags_as_text(cls, splits: Any) -> Any:
        return {str(name): split for name, split in splits.items()} if isinstance(splits, dict) else splits

    @model_validator(mode="after")
    def _leave_room_for_training(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1 and not self.folds:
            raise OptionError("val_fraction", "together with test_fraction it leaves nothing to train on")
        if self.folds and self.limit.test:
            raise OptionError("limit.test", "cross-validation tests every image. Remove it, or data.folds")
        return self

    @property
    def location(self) -> Path:
        return users_file(self.path)

    @property
    def model_axes(self) -> Axes | None:
        """What a trained model knows of its input, if the data is read for one."""
        return self._model_axes

    def for_model(self, axes: Axes) -> Self:
        changed = self.model_copy()
        changed._model_axes = axes
        return changed

    @property
    def is_plugin(self) -> bool:
        return SOURCES.get(self.name).__module__.startswith(f"{PLUGINS}.")

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.image_size[0], self.image_size[-1]) if self.image_size else None


class _DataSections(StrictSettings):
    data: DataSettings = Field(default_factory=DataSettings)
    datasets: Datasets = Field({})


def load_data_settings() -> dict[str, DataSettings]:
    """Those of each data set, by label, without the rest of the study. Checking it all would need torch."""
    written = {key: value for key, value in read_yaml(PARAMS).items() if key in _DataSections.model_fields}
    sections = validate(_DataSections, written, PARAMS)
    return {
        label: validate(DataSettings, with_changes(sections.data, changes.data), f"{PARAMS}: datasets.{label}.data")
        for label, changes in sections.datasets.items()
    } or {"": sections.data}
