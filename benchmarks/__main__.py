"""Measure speed and memory, and print a table. Run it on an idle machine.

operations  routing, entmax and Householder products against their usual implementations
steps       the capsnet and orthcaps_d training steps, and peak memory
study       the default `dvc repro`, and the share of a trial outside the model (needs the pipeline)
accuracy    core-seconds to 99.1% on MNIST (needs the pipeline and MNIST)
paths       every fast path against its reference at batch 1, 16 and 512
routings    orthcaps_s with each routing, and matrix_capsnet against its reference
growth      time and memory at ten times the batch
bfloat16    steps in bfloat16 against float32
launches    the launches and megabytes of each model's step on a GPU, counted without one (needs Triton)
gpu         on a GPU, in under 6 minutes: models and kernels against float64, steps, and whether a seed repeats
"""

import argparse
import json
import os
import platform
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch

from benchmarks import launches, operations, steps
from benchmarks.gpu import on_a_gpu
from benchmarks.gpu_jobs import FAILED
from benchmarks.measuring import DEVICE, Row
from capsmodels.checks.doctor import why_no_cuda
from capsmodels.common.atomic import write_atomically
from capsmodels.kernels import compiler_works
from capsmodels.kernels.gpu.availability import triton_version

LIBRARY_PARTS = {
    "operations": operations.against_peers,
    "steps": steps.against_baselines,
    "paths": operations.against_references,
    "routings": steps.routings,
    "growth": steps.growth,
    "bfloat16": steps.in_bfloat16,
    "launches": launches.against_references,
}
DEFAULT_PARTS = ["operations", "steps", "study", "accuracy"]
GPU_RESULTS = Path("gpu-benchmarks.json")


def measure(part: str, arguments: argparse.Namespace) -> Iterator[Row]:
    if part in LIBRARY_PARTS:
        yield from LIBRARY_PARTS[part]()
        return
    if part == "gpu":
        yield from on_a_gpu(arguments.rehearse)
        return
    try:
        from benchmarks.default_study import default_study
        from benchmarks.time_to_accuracy import time_to_accuracy
    except ModuleNotFoundError as error:
        yield Row(part, f"Needs {error.name}: run `make install`", "", [], [])
    else:
        yield from default_study() if part == "study" else time_to_accuracy(arguments.data, arguments.seeds)


def hardware() -> str:
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "no GPU"
    kernels = "C kernels" if compiler_works() else "no C compiler"
    cores = f"{os.cpu_count()} cores, {torch.get_num_threads()} threads"
    processor += f" ({torch.backends.cpu.get_cpu_capability()})"
    return f"{processor}, {cores}, {device}, torch {torch.__version__}, {kernels}"


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=DEFAULT_PARTS, help=f"default: {' '.join(DEFAULT_PARTS)}")
    parser.add_argument("--json", type=Path, help=f"save each measurement to this file (for gpu: {GPU_RESULTS})")
    parser.add_argument("--rehearse", action="store_true", help="run gpu on the CPU, with small models")
    parser.add_argument("--data", default="data", help="where MNIST is, or is downloaded to (default: data)")
    parser.add_argument("--seeds", type=int, default=1, help="for the time to accuracy (default: 1)")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*LIBRARY_PARTS, *DEFAULT_PARTS, "gpu"}:
        parser.error(f"there is no part {min(unknown)!r}; see --help")
    if "gpu" in arguments.parts:
        arguments.json = arguments.json or GPU_RESULTS
        if not arguments.rehearse and (reason := why_no_cuda()):
            parser.error(f"gpu needs a card, but {reason} Add --rehearse to try the command on the CPU.")
    if "launches" in arguments.parts and not triton_version():
        parser.error("launches needs Triton, though no card: pip install triton")
    torch.manual_seed(0)
    machine, rows = hardware() + (". A rehearsal: its figures mean nothing" if arguments.rehearse else ""), []
    print(f"{machine}\n\n| Work | Baseline | Ours | Theirs | Median ratio | Range |\n{'|---' * 6}|", flush=True)
    # `accuracy` tunes the process for one thread, so it goes last.
    for part in sorted(arguments.parts, key=lambda part: part == "accuracy"):
        for row in measure(part, arguments):
            print(f"| {' | '.join(row.cells())} |", flush=True)
            rows.append(asdict(row))
            if arguments.json:
                saved = json.dumps({"format_version": 1, "hardware": machine, "rows": rows}, indent=1)
                write_atomically(arguments.json, saved.encode())
    if failures := sum(row["baseline"].startswith(FAILED) for row in rows):
        parser.exit(1, f"{failures} of these failed.\n")


if __name__ == "__main__":
    main()
