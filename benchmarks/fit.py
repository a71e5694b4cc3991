"""`capsmodels.fit` against a bare loop: the wait for the first step, and throughput. Run it on an idle machine."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import torch

import capsmodels
from benchmarks.turns import Side, run_in_turns, start_command

BATCH, IMAGES, TURN_SECONDS = 64, 2560, 0.3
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


def bare_loop(name: str, train: Any, val: Any, epochs: int) -> None:
    """What a user would write: no augmentation, and a validation pass after each epoch."""
    model, (images, labels) = capsmodels.create_model(name), train
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(epochs):
        model.train()
        for rows in torch.randperm(len(labels)).split(BATCH):
            optimiser.zero_grad()
            model(images[rows] / 255, labels[rows])[0].backward()
            optimiser.step()
        with torch.no_grad():
            for part in val[0].split(BATCH):
                model.eval()(part / 255)


def with_fit(name: str, train: Any, val: Any, epochs: int) -> None:
    with redirect_stdout(None):
        capsmodels.fit(name, train, val, epochs=epochs, batch_size=BATCH, precision="float32", device="cpu")


def train_and_note_times(function: str, name: str, epochs: int, file: str) -> None:
    """The whole call is timed, after a short one that builds the kernels."""
    train, few, val = (
        (torch.randint(256, (count, 1, 28, 28), dtype=torch.uint8), torch.arange(count) % 10)
        for count in (IMAGES, IMAGES // 10, IMAGES // 10)
    )
    run = globals()[function]
    run(name, few, val, 1)
    started = time.time()
    run(name, train, val, epochs)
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
    for name in ("orthcaps_s", "cnn"):
        ratios = [speed_ratio(name, arguments.epochs) for _ in range(arguments.repeats)]
        print(f"Throughput of fit over the bare loop's, {name}: {summarised(ratios)}", flush=True)


if __name__ == "__main__":
    main()
