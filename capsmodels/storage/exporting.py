"""ONNX export."""

import copy
import importlib.util
import json
import logging
import os
import warnings
from pathlib import Path

import torch

from capsmodels.common.atomic import write_atomically
from capsmodels.errors import UserError
from capsmodels.models.base import Model


def export_onnx(model: Model, path: str | os.PathLike[str]) -> None:
    """Write one ONNX file that maps `images` [batch, C, H, W] to `scores` [batch, classes], for any batch size.

    Args:
        model: Any model of this library. The file takes the same input as it does.
        path: Where to write. It needs the extra `[onnx]`.

    Example:
        >>> capsmodels.export_onnx(capsmodels.create_model("cnn", channels=[4]), "cnn.onnx")
    """
    if importlib.util.find_spec("onnxscript") is None:
        raise UserError("ONNX export needs two more packages. Run: pip install onnx onnxscript")
    # Pruning leaves computed weights on its layers, which cannot be copied while they hold a gradient's history.
    computed = [each for layer in model.modules() for each in vars(layer).values() if isinstance(each, torch.Tensor)]
    exported = (
        copy.deepcopy(model, {id(each): each.detach().clone() for each in computed}).to("cpu", torch.float32).eval()
    )
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # The exporter warns of its own internals, which no user can act on.
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(
                exported,
                (torch.zeros(2, *model.input_shape),),
                input_names=["images"],
                output_names=["scores"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    program.model.metadata_props["class_names"] = json.dumps(model.class_names)
    program.model.metadata_props["metadata"] = json.dumps(model.metadata)
    try:
        write_atomically(Path(path).resolve(), program.model_proto.SerializeToString())
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}). Choose another place or free space.") from None
