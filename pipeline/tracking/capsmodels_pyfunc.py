"""Copied into each logged model, where MLflow imports it. It cannot rely on the pipeline."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

import capsmodels
from capsmodels.models.baselines import offer_plain_module


class Predictor:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model

    @torch.no_grad()
    def predict(self, images: np.ndarray, params: dict[str, Any] | None = None) -> np.ndarray:
        """Images [batch, C, H, W], as the model takes them, to scores [batch, classes]."""
        return self.model(torch.tensor(images)).numpy()


def _load_pyfunc(path: str) -> Predictor:
    for plugin in sorted(Path(__file__).parent.glob("plugins/*.py")):
        if plugin.stem != "__init__":
            offer_plain_module(plugin.stem, importlib.import_module(f"plugins.{plugin.stem}"))
    return Predictor(capsmodels.load_model(path))
