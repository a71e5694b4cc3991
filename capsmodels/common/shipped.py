"""Where the pretrained weights are: `weights/MODEL/NAME.safetensors`. Nothing here imports torch."""

import os
from pathlib import Path

from capsmodels.errors import UserError, suggest

WEIGHTS = Path(__file__).parents[1] / "weights"
DEFAULT_MODEL = "orthcaps_s"


def shipped_weights(model: str = DEFAULT_MODEL) -> dict[str, Path]:
    """The model's files, by the name that `pretrained` takes."""
    return dict(sorted((path.stem, path) for path in (WEIGHTS / model).glob("*.safetensors")))


def is_a_path(given: Path) -> bool:
    """False for a bare word that names no file."""
    return given.is_file() or bool(given.suffix) or len(given.parts) > 1


def model_file(path_or_name: str | os.PathLike[str]) -> Path:
    """A data set's name stands for the default model's weights, unless there is a file of that name."""
    path, shipped = Path(path_or_name), shipped_weights()
    if is_a_path(path):
        return path
    if str(path) not in shipped:
        raise UserError(
            f"{path}: is neither a saved model nor the name of pretrained weights. {suggest(path, shipped)}"
        )
    return shipped[str(path)]
