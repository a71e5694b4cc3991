"""The command line's arguments and help."""

import argparse
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from capsmodels.cli import commands
from capsmodels.cli.running import run_command
from capsmodels.cli.template import VERSION_LINE

_EXAMPLES = {
    "init": ["init my-study"],
    "sweep": [
        "sweep --variant orthcaps_s options.prune_threshold=off,0.8,0.6 recipe.epochs=2",
        "sweep --variant cnn --search 20 recipe.learning_rate=1e-4..1e-1:log recipe.epochs=9",
        "sweep --each-variant tuned.yaml --search 20 recipe.learning_rate=1e-4..1e-1:log",
        "sweep --file sweep.yaml --dry-run",
    ],
    "settle": ["settle", "settle --dry-run", "settle --budget 30"],
    "compare": ["compare", "compare mnist mnist-tuned --csv table.csv --latex table.tex"],
    "trials": ["trials list", "trials keep --yes", "trials clean --yes"],
    "ui": ["ui"],
    "upgrade": ["upgrade"],
    "predict": [
        "predict results/models/orthcaps_s.safetensors scan.png photos/",
        "predict fashion-mnist photos/ --skip-bad-files > labels.csv",
    ],
    "evaluate": [
        "evaluate results/models/orthcaps_s.safetensors other-hospital/",
        "evaluate results/models/cnn.safetensors scans.npz --set class_names.0=normal --set class_names.1=ill",
    ],
    "explain": ["explain mnist digit.png", "explain results/models/capsnet.safetensors scans/ --output pictures"],
    "export": ["export results/models/orthcaps_s.safetensors model.onnx"],
    "list": ["list"],
    "doctor": ["doctor", "doctor --json > doctor.json", "doctor --address 10.77.0.1:6379"],
    "summary": [
        "summary orthcaps_s",
        "summary capsnet --input-shape 3x32x32 --classes 100 --option decoder=false",
        "summary results/models/cnn.safetensors",
    ],
}
_SAVED_MODEL = "a saved model, or pretrained weights from `capsmodels list`"
_EXIT_CODES = "\n\nexit codes: 0 done, 1 bad input, 2 wrong usage, 130 interrupted"


def main() -> NoReturn:
    arguments = parse_arguments(sys.argv[1:])
    run_command(lambda: commands.run(arguments))


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = build_parser()
    arguments, others = parser.parse_known_args(words)
    if arguments.command != "sweep" or any(word.startswith("-") for word in others):
        return parser.parse_args(words)
    arguments.axes += others  # argparse takes only the first run of them.
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="capsmodels",
        description="Capsule networks: start a study, and use the models that it trains.",
        epilog=_epilog([examples[0] for examples in _EXAMPLES.values()]) + _EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=VERSION_LINE)
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def add(name: str, action: Callable[[argparse.Namespace], None], text: str) -> argparse.ArgumentParser:
        command = subparsers.add_parser(
            name,
            help=text,
            description=f"{text[0].upper()}{text[1:]}.",
            epilog=_epilog(_EXAMPLES[name]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.set_defaults(action=action, plugin=[])
        return command

    init = add("init", commands.init, "lay out a project in which `dvc repro` runs")
    init.add_argument("folder", metavar="DIR", type=Path, help="new or existing; no file in it is overwritten")

    _add_project_commands(add)

    predict = add("predict", commands.predict, "print file,label,score as CSV for images")
    predict.add_argument("model", metavar="MODEL", type=Path, help=_SAVED_MODEL)
    predict.add_argument("paths", metavar="PATH", nargs="+", help="an image, or a folder to search at any depth")
    predict.add_argument("--skip-bad-files", action="store_true", help="warn of unreadable files and go on")
    predict.add_argument("--batch-size", metavar="N", type=_positive, default=64, help="images at once (default 64)")
    predict.add_argument("--all-scores", action="store_true", help="add a column score_CLASS for each class")

    evaluate = add("evaluate", commands.in_the_pipeline, "score a saved model on labelled images")
    evaluate.add_argument("model", metavar="MODEL", type=Path, help=_SAVED_MODEL)
    evaluate.add_argument("data", metavar="DATA", type=Path, help="a folder of classes, a table, or an .npz file")
    evaluate.add_argument(
        "--split", choices=["train", "val", "test", "all"], help="default: the test split if there is one, else all"
    )
    evaluate.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="a data setting, such as columns.label=dx"
    )
    evaluate.add_argument("--skip-bad-files", action="store_true", help="warn of unreadable files and go on")
    evaluate.add_argument("--batch-size", metavar="N", type=_positive, default=64, help="images at once (default 64)")

    evaluate.add_argument(
        "--positive-class", metavar="CLASS", help="what sensitivity is about (default: the one saved with the model)"
    )
    for command in (predict, evaluate):
        command.add_argument(
            "--bit-depth", metavar="N", type=_positive, help="bits in use in 16-bit pixels (default: as in training)"
        )
        command.add_argument(
            "--resize", choices=["pad", "crop", "stretch"], help="how training resized, if the model does not know"
        )

    explain = add("explain", commands.explain, "draw the scores and the regions that mattered, for each image")
    explain.add_argument("model", metavar="MODEL", type=Path, help=_SAVED_MODEL)
    explain.add_argument("paths", metavar="IMAGE", nargs="+", help="an image, or a folder to search at any depth")
    explain.add_argument("--output", metavar="DIR", type=Path, default="explanations", help="default: explanations")
    explain.add_argument("--force", action="store_true", help="replace pictures that exist")

    export = add("export", commands.export, "write a saved model as ONNX")
    export.add_argument("model", metavar="MODEL", type=Path, help=_SAVED_MODEL)
    export.add_argument("output", metavar="OUTPUT", type=Path, nargs="?", help="default: MODEL with the suffix .onnx")
    export.add_argument("--force", action="store_true", help="replace OUTPUT if it exists")

    listing = add("list", commands.list_names, "show the models, routings and pretrained weights")

    summary = add("summary", commands.summary, "show a model's layers, parameters and multiply-adds")
    summary.add_argument("model", metavar="MODEL", help="a name from `capsmodels list`, or a saved model")
    summary.add_argument(
        "--input-shape", metavar="CxHxW", type=_shape, help="for a name (default: the preset's, or 1x28x28)"
    )
    summary.add_argument("--classes", metavar="N", type=_positive, help="for a name (default: the preset's, or 10)")
    summary.add_argument(
        "--option", metavar="KEY=VALUE", type=_option, action="append", default=[], help="for a name; repeatable"
    )

    doctor = add("doctor", commands.doctor, "check that this machine is fit to train on")
    doctor.add_argument("--json", action="store_true", help="print everything as JSON, for a bug report")
    doctor.add_argument("--address", metavar="HOST:PORT", help="check every node of this Ray cluster instead")

    for command in (predict, evaluate, explain, export, listing, summary, doctor):
        command.add_argument(
            "--plugin", metavar="FILE", type=Path, action="append", help="a .py file with your own model or routing"
        )
    return parser


def _add_project_commands(add: Callable[..., argparse.ArgumentParser]) -> None:
    sweep = add("sweep", commands.in_the_pipeline, "train a variant over a grid or a search, and rank on validation")
    sweep.add_argument("axes", nargs="*", metavar="KEY=VALUES", help="model, options.*, recipe.* or task.*")
    sweep.add_argument("--variant", help="the variant of params.yaml to start from")
    sweep.add_argument(
        "--each-variant",
        type=Path,
        metavar="FILE",
        help="search every variant alike on each data set, and write the tuned study to FILE",
    )
    sweep.add_argument("--dataset", metavar="LABEL", help="which of the study's `datasets` (--each-variant: all)")
    sweep.add_argument("--name", help="what `capsmodels compare` calls it (default: from the variant and the keys)")
    sweep.add_argument("--file", type=Path, help="a YAML file shaped like an ablation; arguments override it")
    sweep.add_argument("--seeds", help="such as 0,1,2 (default: train.seeds)")
    sweep.add_argument("--search", type=int, metavar="N", help="draw N settings with Optuna, and stop weak ones early")
    sweep.add_argument("--dry-run", action="store_true", help="list the trials and their state, and train nothing")

    settle = add("settle", commands.in_the_pipeline, "add seeds until the planned comparisons are decided")
    settle.add_argument(
        "--budget", metavar="MINUTES", type=_minutes, help="minutes of training on one core or card (default: no limit)"
    )
    settle.add_argument("--dry-run", action="store_true", help="show the next look and its cost, and train nothing")

    compare = add("compare", commands.in_the_pipeline, "set finished studies and sweeps side by side")
    compare.add_argument("names", nargs="*", metavar="NAME", help="folders of results/studies (default: all)")
    compare.add_argument("--csv", metavar="FILE", type=Path, help="write the table as CSV too")
    compare.add_argument("--latex", metavar="FILE", type=Path, help="write the table as a LaTeX tabular too")
    compare.add_argument("--force", action="store_true", help="replace those files if they exist")

    trials = add("trials", commands.in_the_pipeline, "list, keep, clean or sync the trial store")
    actions = trials.add_subparsers(dest="subcommand", required=True)
    listing = actions.add_parser("list", help="every trial, its state and size, and whether it is needed")
    keep = actions.add_parser("keep", help="accept the trials that differ from today's only in edited code")
    keep.add_argument(
        "--any-version",
        action="store_true",
        help="also those of earlier versions of our models and trainer, whose results the changelog may call wrong",
    )
    clean = actions.add_parser("clean", help="remove the trials that params.yaml does not need, sweeps among them")
    actions.add_parser("sync", help="create or complete the MLflow run of every trial in the store")
    for action in (keep, clean):
        action.add_argument("--yes", action="store_true", help="really do it; without this they are only listed")
    for command in (sweep, listing, keep, clean):
        command.add_argument(
            "--prepared",
            type=Path,
            metavar="FOLDER",
            help="use this prepared data as it is, without `dvc repro prepare`",
        )

    ui = add("ui", commands.in_the_pipeline, "browse and compare the project's runs in the MLflow UI")
    ui.add_argument("--port", type=int, default=5000, help="on 127.0.0.1 (default: %(default)s)")

    upgrade = add("upgrade", commands.upgrade_project, "renew the files that `init` wrote, after an upgrade")
    upgrade.add_argument("folder", metavar="DIR", type=Path, nargs="?", default=Path(), help="default: this folder")


def _epilog(examples: list[str]) -> str:
    return "examples:" + "".join(f"\n  capsmodels {example}" for example in examples)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _minutes(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise argparse.ArgumentTypeError(f"expected a number of minutes, such as 30 or 2.5, not {text!r}")
    return float(text)


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[xX×, ]\s*", text.strip())
    if len(sizes) != 3:
        raise argparse.ArgumentTypeError(f"expected channels, height and width, such as 3x32x32, not {text!r}")
    return tuple(map(_positive, sizes))


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, such as routing=uniform, not {text!r}")
    try:
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return key, value
