"""Whether this machine is fit to train on: its versions, compiler and cards, and a step of every model, checked."""

import importlib.metadata
import math
import os
import platform
import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import torch

import capsmodels
from capsmodels.checks.step_check import TOLERANCE, StepCheck, differentiate, random_batch
from capsmodels.common.devices import card_problem
from capsmodels.errors import first_line
from capsmodels.kernels import compiler_works
from capsmodels.kernels.gpu.availability import is_interpreted, why_no_triton
from capsmodels.kernels.gpu.twin import VERDICTS

FORMAT_VERSION = 2  # 1 has a `speedup` for each Triton kernel.
PACKAGES = ("numpy", "pillow", "safetensors", "torchvision", "triton", "onnx", "ray", "mlflow", "dvc")
TIMED_BATCH, TIMED_SECONDS = 64, 0.2

Report = dict[str, Any]


def examine() -> Report:
    """What `capsmodels doctor --json` prints. `problems` make a machine unfit, and `warnings` make it slow."""
    cards = find_cards()
    # Cards of one kind run the same kernels, so the models are tried on the first of each.
    kinds = {card["name"]: f"cuda:{card['index']}" for card in reversed(cards) if not card["problem"]}
    in_triton = [*(["cpu"] if is_interpreted() else []), *sorted(kinds.values())]
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Triton")  # The report says it.
        triton = {device: why_no_triton(torch.device(device)) for device in in_triton}
        steps = [step for case in _cases() for step in _try_steps(*case, ["cpu", *sorted(kinds.values())])]
    problems = [f"Card {card['index']}: {card['problem']}" for card in cards if card["problem"]]
    problems += [f"{step['model']} on {step['device']}: {step['problem']}" for step in steps if step["problem"]]
    problems += _faulty_routings()
    return {
        "format_version": FORMAT_VERSION,
        "fit": not problems,
        "problems": problems,
        "warnings": [*_warnings(cards), *_triton_warnings(triton)],
        "versions": _versions(),
        "system": platform.platform(),
        "processor": torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "c_kernels": compiler_works(),
        "triton": [{"device": device, "problem": problem} for device, problem in triton.items()],
        "triton_kernels": [asdict(verdict) for verdict in VERDICTS.values()],
        "cards": cards,
        "steps": steps,
    }


def describe(report: Report) -> str:
    lines = [
        "Versions   " + ", ".join(f"{name} {version}" for name, version in report["versions"].items()),
        "System     {system}".format(**report),
        "Processor  {processor} ({instructions}), {cores} cores, torch uses {threads}".format(**report),
        "Compiler   " + ("builds the C kernels" if report["c_kernels"] else "none that works"),
        *("Card {index:<5} {name}, {gigabytes:.0f} GB".format(**card) for card in report["cards"]),
        *([] if report["cards"] else ["Cards      none"]),
        *_triton_lines(report),
        "",
        f"Loss and gradients against the float64 reference; speed in float32 at batch {TIMED_BATCH}:",
    ]
    width = max(len(step["model"]) for step in report["steps"])
    for step in report["steps"]:
        error = "" if step["error"] is None else f"error {step['error']:.0e}"
        outcome = "FAILED" if step["problem"] else f"{step['images_per_second']:7,.0f} images a second"
        lines.append(f"  {step['model']:{width}}  {step['device']:6}  {error:11}  {outcome}")
    lines += ["", *(f"{kind}: {line}" for kind in ("warning", "problem") for line in report[f"{kind}s"])]
    if any(step["problem"] and step["device"] == "cpu" for step in report["steps"]):
        lines.append("CAPSMODELS_REFERENCE=1 turns the fast kernels off. Report this with `capsmodels doctor --json`.")
    return "\n".join([*lines, f"This machine is {'fit' if report['fit'] else 'NOT fit'} to train on."])


def find_cards() -> list[dict[str, Any]]:
    """The cards that torch lists, each with the reason why it cannot be used, if there is one."""
    cards = []
    for index in range(0 if why_no_cuda() else torch.cuda.device_count()):
        card: dict[str, Any] = {"index": index, "name": "unknown", "gigabytes": 0, "problem": None}
        try:
            properties = torch.cuda.get_device_properties(index)
            card |= {"name": properties.name, "gigabytes": properties.total_memory / 1e9}
            card["problem"] = card_problem(torch.device("cuda", index))
        except (RuntimeError, AssertionError) as error:
            card["problem"] = first_line(error)
        cards.append(card)
    return cards


def why_no_cuda() -> str | None:
    with warnings.catch_warnings(record=True, action="always") as heard:
        if torch.cuda.is_available():
            return None
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA."
    if heard:
        return first_line(heard[0].message)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "torch finds no card" + ("." if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}.")


def _faulty_routings() -> Iterator[str]:
    for name in capsmodels.list_routings():
        try:
            capsmodels.check_routing(name)
        except capsmodels.UserError as error:
            yield first_line(error)


def _warnings(cards: list[dict[str, Any]]) -> Iterator[str]:
    if not compiler_works():
        yield "Steps on the CPU are several times slower without a C compiler that has OpenMP. Install gcc, or set CC."
    if not cards and shutil.which("nvidia-smi"):
        yield f"NVIDIA's driver is installed, but {why_no_cuda()} Trials will use the CPU."


def _triton_warnings(problems: dict[str, str | None]) -> Iterator[str]:
    yield from (f"Steps on {device} are slower: {problem}" for device, problem in problems.items() if problem)
    if faulty := sorted({verdict.kernel for verdict in VERDICTS.values() if verdict.is_fault}):
        yield f"These Triton kernels are faulty here, so their references run: {', '.join(faulty)}. Please report this."


def _triton_lines(report: Report) -> Iterator[str]:
    for device in (each["device"] for each in report["triton"]):
        tried = [kernel for kernel in report["triton_kernels"] if kernel["device"] == device]
        unused = [kernel for kernel in tried if kernel["unused_because"]]
        yield f"Triton     on {device}, {len(tried) - len(unused)} of {len(tried)} kernels and shapes are used"
        yield from ("           not {kernel} on {inputs}: {unused_because}".format(**kernel) for kernel in unused)


def _versions() -> dict[str, str]:
    versions = {"capsmodels": capsmodels.__version__, "python": platform.python_version(), "torch": torch.__version__}
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    for package in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {name: str(version) for name, version in versions.items()}


def _cases() -> Iterator[tuple[str, dict[str, str]]]:
    """Every model, and every routing that none of them has by default."""
    names = capsmodels.list_models()
    yield from ((name, {}) for name in names)
    covered = {capsmodels.resolve_options(name).get("routing") for name in names}
    yield from (("orthcaps_s", {"routing": name}) for name in capsmodels.list_routings() if name not in covered)


def _try_steps(name: str, options: dict[str, Any], devices: list[str]) -> Iterator[dict[str, Any]]:
    label = " ".join([name, *(f"{key}={value}" for key, value in options.items())])
    check = None
    for device in devices:
        step: dict[str, Any] = {"model": label, "device": device}
        step |= dict.fromkeys(("error", "images_per_second", "problem"))
        try:
            torch.default_generator.manual_seed(0)
            model = capsmodels.create_model(name, **options)
            check = check or StepCheck(model)
            error = check.error(torch.device(device))
            step["error"] = error if math.isfinite(error) else None
            if error <= TOLERANCE:
                step["images_per_second"] = _speed(model.to(device))
            else:
                step["problem"] = f"its loss or gradients are off by {error:.2g} of their size (limit {TOLERANCE})."
        except Exception as error:
            step["problem"] = f"{type(error).__name__}: {first_line(error)}"
        yield step


def _speed(model: Any) -> float:
    batch = random_batch(model, TIMED_BATCH, 0)
    differentiate(model, *batch)[-1].sum().item()
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < TIMED_SECONDS:
        differentiate(model, *batch)[-1].sum().item()  # Reading a value waits for the card.
        steps += 1
    return steps * TIMED_BATCH / elapsed
