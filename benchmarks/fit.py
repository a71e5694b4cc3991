"""`capsmodels.fit` against a bare loop: the wait for the first step, and throughput. Run it on an idle machine."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import capsmodels
from benchmarks.turns import Side, run_in_turns, start_command

BATCH, TURN_SECONDS = 64, 0.3
# Each program prints the seconds from having torch and its data to its model's first pass in training.
PROLOGUE = """
import os, time, torch
images = torch.nn.functional.interpolate(255 * torch.rand({images}, 1, 4, 4), 28, mode="bilinear").byte()
labels = torch.arange({images}) % 10
imported = time.perf_counter()
def first_step(module, given):
    if module.training and len(given) > 1 and torch.is_grad_enabled():
        print(time.perf_counter() - imported, flush=True)
        os._exit(0)
torch.nn.modules.module.register_module_forward_pre_hook(first_step)
import capsmodels
"""
STARTS = {
    "bare loop": """
model = capsmodels.create_model("orthcaps_s")
optimiser = torch.optim.AdamW(model.parameters())
model(images[:64] / 255, labels[:64])
""",
    "fit": 'capsmodels.fit("orthcaps_s", (images[500:], labels[500:]), (images[:500], labels[:500]))',
    "fit, with no val": 'capsmodels.fit("orthcaps_s", (images, labels))',
}


def seconds_to_first_step(program: str, images: int) -> float:
    code = PROLOGUE.format(images=images) + program
    return float(subprocess.check_output([sys.executable, "-c", code], text=True).split()[-1])


def own_cnn(width: int) -> nn.Module:
    layers = [
        nn.Conv2d(1, width, 3, 2),
        nn.ReLU(),
        nn.Conv2d(width, 2 * width, 3),
        nn.BatchNorm2d(2 * width),
        nn.ReLU(),
    ]
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(50 * width, 10))


class Case(NamedTuple):
    model: str | Callable[[], nn.Module]
    shape: tuple[int, ...] = (1, 28, 28)  # Signals are floats, and pictures bytes.
    examples: int = 2560


CASES = {
    "orthcaps_s": Case("orthcaps_s"),
    "cnn": Case("cnn"),
    "orthcaps_s on signals of 1×128": Case("orthcaps_s", (1, 128)),
    "orthcaps_s on signals of 12×1000": Case("orthcaps_s", (12, 1000)),
    "a module of 5,000 weights": Case(partial(own_cnn, 8), examples=12_800),
    "a module of 360,000 weights": Case(partial(own_cnn, 128)),
}


def bare_loop(case: Case, train: Any, val: Any, epochs: int) -> None:
    """What a user would write: no augmentation, and a validation pass after each epoch."""
    (inputs, labels), is_ours, is_signal = train, isinstance(case.model, str), len(case.shape) == 2
    shape = (case.shape[0], 1, case.shape[1]) if is_signal else case.shape
    model = capsmodels.create_model(case.model, shape) if isinstance(case.model, str) else case.model()
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(epochs):
        model.train()
        for rows in torch.randperm(len(labels)).split(BATCH):
            batch = inputs[rows] if is_signal else inputs[rows] / 255
            optimiser.zero_grad()
            (model(batch, labels[rows])[0] if is_ours else cross_entropy(model(batch), labels[rows])).backward()
            optimiser.step()
        with torch.no_grad():
            for part in val[0].split(BATCH):
                model.eval()(part if is_signal else part / 255)


def with_fit(case: Case, train: Any, val: Any, epochs: int) -> None:
    settings: dict[str, Any] = {"batch_size": BATCH, "precision": "float32", "device": "cpu"}
    with redirect_stdout(None):
        capsmodels.fit(
            case.model, train, val, epochs=epochs, layout="NCL" if len(case.shape) == 2 else None, **settings
        )


def train_and_note_times(function: str, name: str, epochs: int, file: str) -> None:
    """The whole call is timed, after a short one that builds the kernels."""
    case, run = CASES[name], globals()[function]
    draw: Any = torch.randn if len(case.shape) == 2 else partial(torch.randint, 256, dtype=torch.uint8)
    train, few, val = (
        (draw((count, *case.shape)), torch.arange(count) % 10) for count in (case.examples, 256, case.examples // 10)
    )
    run(case, few, val, 1)
    started = time.time()
    run(case, train, val, epochs)
    Path(file).write_text(f"{started} {time.time()}")


def speed_ratio(name: str, epochs: int) -> float:
    """The two run in short turns, since the machine's speed drifts by more than they differ."""
    with tempfile.TemporaryDirectory() as folder:
        sides = {}
        for function in ("bare_loop", "with_fit"):
            arguments = function, name, epochs, (file := f"{folder}/{function}")
            code = f"from benchmarks.fit import train_and_note_times; train_and_note_times{arguments}"
            sides[file] = Side(partial(start_command, [sys.executable, "-c", code]), TURN_SECONDS)
        run_in_turns(list(sides.values()))
        bare, fitted = (side.seconds(*map(float, Path(file).read_text().split())) for file, side in sides.items())
    return bare / fitted


def summarised(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fit", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    for images in (5_000, 60_000):
        for label, program in STARTS.items():
            seconds = [seconds_to_first_step(program, images) for _ in range(arguments.repeats)]
            print(f"Seconds to the first step, {images:,} images, {label}: {summarised(seconds)}", flush=True)
    for name in CASES:
        ratios = [speed_ratio(name, arguments.epochs) for _ in range(arguments.repeats)]
        print(f"Throughput of fit over the bare loop's, {name}: {summarised(ratios)}", flush=True)


if __name__ == "__main__":
    main()
