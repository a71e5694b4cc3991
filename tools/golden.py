"""Numbers that each versioned part of our code must keep giving, until its version is raised.

`python -m tools.golden` checks them, records those of raised versions, and then records the code as unedited.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import capsmodels
from capsmodels import layers, metrics
from capsmodels.common.shipped import model_file
from capsmodels.models.base import MODELS, Model
from capsmodels.training.recipe import Recipe
from capsmodels.training.trainer import Trainer
from pipeline.data.prepared import Split
from pipeline.evaluation.measuring import Measurement, measure, unpack
from pipeline.extensions import QUESTIONS, TASKS
from pipeline.store import edits
from pipeline.store.code import code_of, file_checksum, model_code, versions_in
from pipeline.tasks import TaskSettings, build_task
from pipeline.training.building import build_trainer
from tests.support.evaluating import FEW_IMAGES
from tests.support.models import TINY_OPTIONS, digits
from tests.support.trials import bars

RECORDED = Path(__file__).parents[1] / "tests/fixtures/golden.json"
WEIGHTS = model_file("mnist")
# Processors sum in different orders, and float32 has seven digits. A change of method moves far more.
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}
CPU, MAP = torch.device("cpu"), (2, 5, 5, 4, 4)
MODEL_CASES = [(name, {}) for name in MODELS.names()] + [
    *(("orthcaps_s", {"routing": routing}) for routing in capsmodels.list_routings()),
    ("orthcaps_s", {"decoder": True, "orthogonal": False, "prune_threshold": 0.4, "loss": "spread"}),
    ("orthcaps_s", {"prune_threshold": "off", "prune_share": 0.5, "loss": "cross_entropy"}),
    *(("orthcaps_s", {"squash": squash}) for squash in capsmodels.list_squashes()),
    *(("orthcaps_s", {"prune_rule": rule}) for rule in capsmodels.list_pruning_rules()),
    ("cnn", {"head": "flatten", "residual_layers": 1, "residual_norm": False, "loss": "margin"}),
    ("cnn", {"decoder": True, "residual_layers": 1}),
    ("cnn", {"preset": "authors", "dense": [8]}),
    ("orthcaps_s", {"preset": "authors", "blocks": 1, "dropout": 0}),
    ("orthcaps_d", {"preset": "authors", "blocks": 3, "dropout": 0}),
    ("cnn", {"channels": [], "match": "capsnet", "match_options": TINY_OPTIONS["capsnet"]}),
]
LAYERS = {  # What a plugin builds with. Its key has only the version of `Model` for them.
    "CapsulePruning": ((0.3,), MAP),
    "RandomPruning": ((0.5,), MAP),
    "ClassCapsules": ((100, 4, 3), MAP),
    "ConvCapsules": ((4, 4, 2, 4), MAP),
    "SeparableCapsules": ((4, 4), MAP),
    "ResidualBlock": ((4, 4), MAP),
    "SharedConvCapsules": ((4, 4, 2), MAP),
    "SharedConvBlock": ((4, 4, 2, True), MAP),
    "SharedClassCapsules": (((5, 5), 4, 4, 3), MAP),
    "FlatCapsules": (((5, 5), 4, 4), MAP),
    "PrimaryCapsules": ((3, 2, 4, 3, 1), (2, 3, 5, 5)),
    "PrimaryMatrixCapsules": ((3, 2), (2, 3, 5, 5)),
    "ConvMatrixCapsules": ((2, 2), (2, 4, 4, 2, 17)),
    "ClassMatrixCapsules": (((4, 4), 2, 3), (2, 4, 4, 2, 17)),
    "HouseholderLinear": ((4,), (2, 4)),
    "Decoder": ((3, 4, (1, 4, 4)), (2, 3, 4)),
}
AUGMENT = {"shift": 2, "flip": True, "rotate": 10, "scale": 0.1, "erase": 0.5, "crop": 24}
RECIPES = {
    "default": {},
    "augmented": {"augment": AUGMENT, "balanced_sampling": True, "optimiser": "adam", "schedule": "exponential"},
    "sgd": {
        "optimiser": "sgd",
        "class_weights": [1, 2, 3],
        "label_smoothing": 0.1,
        "augment": {"colour": 0.3, "mixup": 1},
    },
    "muon": {"optimiser": "muon", "choose_by": "balanced_accuracy"},
    "auc": {"choose_by": "auc", "epochs": 4, "learning_rate": 0.03},
}


class Case(NamedTuple):
    code: dict[str, str]  # the versions that a key would hold
    numbers: Callable[[], list[float]]


def sketch(*tensors: Any) -> list[float]:
    """The size of them all, and their products with two fixed waves, relative to it."""
    values = torch.cat([torch.as_tensor(each).detach().double().flatten() for each in tensors])
    waves, size = torch.arange(len(values)) * torch.tensor([[0.7], [2.3]], dtype=torch.float64), values.norm()
    return [float(size), *(1 + waves.cos() @ values / size.clamp_min(1e-30)).tolist()]


def of_model(name: str, options: dict[str, Any]) -> list[float]:
    model, data = capsmodels.create_model(name, num_classes=3, input_mean=[0.3], input_std=[0.3], **options), bars(6)
    images, labels = torch.from_numpy(data.train.images) / 255, torch.from_numpy(data.train.labels)
    loss, scores = model(images, labels)
    numbers = [loss.item(), *sketch(scores), *sketch(model.eval().logits(images))]
    # A change of scale just before a batch norm shows only in its statistics.
    numbers += [each.sum().log().item() for key, each in model.named_buffers() if key.endswith("running_var")]
    # In float32, a ReLU that rounds to the other side of zero on another processor would make a gradient jump.
    model.double().train()(images.double(), labels)[0].backward()
    return numbers + sketch(*(each.grad for each in model.parameters() if each.grad is not None))


def of_layer(name: str) -> list[float]:
    arguments, shape = LAYERS[name]
    output = getattr(layers, name)(*arguments)(given := (torch.rand(shape) - 0.3 * (shape[-1] != 17)).requires_grad_())
    return sketch(output) + sketch(*torch.autograd.grad(output, given, torch.rand(output.shape)))


def of_task(name: str) -> list[float]:
    source = build_task(TaskSettings(name=name), data := bars()).bind_split(data.train)
    batches = source.batch(torch.arange(8), torch.Generator().manual_seed(1)), source.fixed_batch(torch.arange(8))
    return [number for batch in batches for part in batch if part is not None for number in sketch(part)]


def of_trainer(recipe: dict[str, Any]) -> list[float]:
    """The paper's style of network has no batch norm, whose gradients of rounding noise Adam would blow up."""
    options = {"channels": [16, 16], "kernels": [3, 3], "dense": [8], "dropout": 0.1}
    settings = Recipe(**{"epochs": 2, "batch_size": 20, "precision": "float32"} | recipe)
    trainer = build_trainer("cnn", options, settings, TaskSettings(), 3, bars(val=20), CPU)
    while not trainer.finished:
        trainer.run_epoch()
    scores = [number for row in trainer.history for number in (*row.values(), metrics.val_score(row))]
    return [*scores, *sketch(*capsmodels.model_from_bytes(trainer.best_model()).parameters())]


def of_question(name: str) -> list[float]:
    """Of the pretrained model on real digits. It has no decoder, so reconstruction is asked of an untrained one."""
    model = capsmodels.load_model(WEIGHTS)
    if name == "reconstruction":
        model = capsmodels.create_model("orthcaps_s", decoder=True, **TINY_OPTIONS["orthcaps_s"])
    images, labels = (part[:100].numpy() for part in digits())
    split = Split((255 * images).round().astype(np.uint8), labels)
    job = Measurement(name, FEW_IMAGES[name], {}, 64, True, 0, "", "", "", Path(), False, False)
    answer = unpack(measure(job, capsmodels.model_to_bytes(model), replace(bars(), val=split, test=split), CPU))
    arrays = [array for array in answer.arrays.values() if array.dtype.kind in "fb"]
    timings = ("latency_ms", "images_per_second")
    numbers = [value for metric, value in answer.metrics.items() if metric not in timings]
    return np.nan_to_num(numbers).tolist() + (sketch(*map(np.nan_to_num, arrays))[:1] if arrays else [])


def cases() -> dict[str, Case]:
    found, trainer = {}, {"trainer": str(Trainer.version)}
    for name, changes in MODEL_CASES:
        options = capsmodels.resolve_options(name, **TINY_OPTIONS[name] | changes)
        label = " ".join([f"model {name}", *(f"{key}={value}" for key, value in list(changes.items())[:2])])
        found[label] = Case(versions_in(model_code(name, options)), partial(of_model, name, options))
    for name in layers.__all__:
        found[f"layer {name}"] = Case({"every model": str(Model.version)}, partial(of_layer, name))
    for name in TASKS.names():
        found[f"task {name}"] = Case(versions_in(code_of(TASKS, name)), partial(of_task, name))
    for name, recipe in RECIPES.items():
        found[f"trainer {name}"] = Case(trainer | versions_in(code_of(MODELS, "cnn")), partial(of_trainer, recipe))
    subject = versions_in(model_code("orthcaps_s", capsmodels.resolve_options("orthcaps_s")))
    subject["weights"] = file_checksum(WEIGHTS)[:8]
    for name in QUESTIONS.names():
        found[f"question {name}"] = Case(versions_in(code_of(QUESTIONS, name)) | subject, partial(of_question, name))
    return found


def run(case: Case) -> list[float]:
    torch.manual_seed(0)
    return case.numbers()


def has_moved(numbers: list[float], recorded: list[float]) -> bool:
    return len(numbers) != len(recorded) or not np.allclose(numbers, recorded, **TOLERANCE)


def record() -> None:
    recorded, lines = json.loads(RECORDED.read_text()), []
    for name, case in cases().items():
        entry = {"code": case.code, "numbers": [float(f"{number:.7g}") for number in run(case)]}
        if name in recorded and recorded[name]["code"] == case.code:
            if has_moved(entry["numbers"], recorded[name]["numbers"]):
                sys.exit(
                    f"The numbers of {name} have moved. Raise one of {case.code}, so that stored results go stale."
                )
            entry = recorded[name]
        lines.append(f"{json.dumps(name)}: {json.dumps(entry)}")
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (Path(__file__).parents[1] / edits.RECORD).write_text(edits.record_text())


if __name__ == "__main__":
    record()
