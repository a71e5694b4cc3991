import pytest
import torch

import capsmodels
from capsmodels.training.batches import augment
from capsmodels.training.images import LabelledImages
from capsmodels.training.ranks import Ranks
from capsmodels.training.recipe import Augment, Recipe
from capsmodels.training.step import TrainingStep, resolve_precision
from tests.support.bars import (
    bar_splits,
)
from tests.support.models import TINY_OPTIONS

EVERY_AUGMENTATION = Augment(shift=2, flip=True, rotate=10, scale=0.1, erase=0.5, crop=24)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def stepper(name, options, device, precision="float32"):
    source = LabelledImages(*(torch.tensor(part).to(device) for part in bar_splits()[0]))
    model = capsmodels.create_model(name, num_classes=3, input_mean=[0.3], input_std=[0.3], **options).to(device)
    step = TrainingStep(model, Recipe(), 10, precision, Ranks())
    generator = torch.Generator("cpu" if device == "meta" else device).manual_seed(0)
    indices = torch.arange(16, device=device)
    return model, lambda: step(augment(source.batch(indices, generator), EVERY_AUGMENTATION, generator))


@pytest.mark.parametrize("name", capsmodels.list_models())
def test_a_whole_step_of_every_model_runs_on_the_meta_device(name):
    """Meta tensors have no values, so any `.item()` or stray CPU tensor raises."""
    _, step = stepper(name, {}, "meta")
    assert step().is_meta


@needs_cuda
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", capsmodels.list_models())
def test_a_step_never_waits_for_the_gpu(name, precision):
    _, step = stepper(name, {}, "cuda", precision=precision)
    for _ in range(4):  # The first ones check the graph.
        step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        totals = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert totals.isfinite().all()


@pytest.mark.parametrize("name", TINY_OPTIONS)
def test_bfloat16_is_close_to_float32_and_keeps_float32_weights(name):
    losses = {}
    for precision in ("float32", "bfloat16"):
        torch.manual_seed(0)
        model, step = stepper(name, TINY_OPTIONS[name], "cpu", precision=precision)
        losses[precision] = step()[0].item()
        assert all(weight.dtype == torch.float32 and weight.isfinite().all() for weight in model.parameters())
    assert losses["bfloat16"] != losses["float32"]
    assert losses["bfloat16"] == pytest.approx(losses["float32"], rel=0.1)


@pytest.mark.parametrize(("features", "expected"), [({"avx2": True}, "float32"), ({"amx_bf16": True}, "bfloat16")])
def test_auto_precision_follows_the_hardware(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert resolve_precision("auto", torch.device("cpu")) == expected
    assert resolve_precision("float32", torch.device("cpu")) == "float32"
