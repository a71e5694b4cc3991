"""What each command does. `capsmodels` loads torch on the first use of one of its functions."""

import argparse
import csv
import importlib
import importlib.util
import io
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import capsmodels
from capsmodels.cli.running import FAILED
from capsmodels.cli.template import lay_out
from capsmodels.cli.upgrade import HAS_ITS_OWN_CODE, VERSION_FILE, upgrade
from capsmodels.common.environment import USE_WSL, refuse_the_pipeline_on_windows, settle_environment, user_has_a_name
from capsmodels.common.installed import CODE_ROOT
from capsmodels.common.shipped import is_a_path, model_file, shipped_weights
from capsmodels.common.spreadsheet import as_text
from capsmodels.errors import UserError


def run(arguments: argparse.Namespace) -> None:
    if arguments.command != "init":  # It warns of what `dvc repro` will find.
        settle_environment()
    for path in arguments.plugin:
        _import_plugin(path)
    arguments.action(arguments)


def init(arguments: argparse.Namespace) -> None:
    for note in lay_out(arguments.folder):
        print(note)
    print(f"\nNext:\n  cd {shlex.quote(str(arguments.folder))}")
    print("  cp studies/smoke.yaml params.yaml   # a quick check; leave it out for the default study\n  dvc repro")
    if importlib.util.find_spec("dvc") is None:
        _warn("`dvc repro` needs the extra [pipeline]. Install capsmodels again with it.")
    if sys.platform == "win32":
        _warn(USE_WSL)
    elif not user_has_a_name():
        _warn("Your user id has no name, and DVC needs one. Before `dvc repro`, run: export USER=capsmodels")


def upgrade_project(arguments: argparse.Namespace) -> None:
    print(upgrade(arguments.folder))


def in_the_pipeline(arguments: argparse.Namespace) -> None:
    """Run `pipeline.cli.COMMAND` on the project in the working folder."""
    refuse_the_pipeline_on_windows()
    if lacking := [name for name in ("dvc", "mlflow", "ray") if importlib.util.find_spec(name) is None]:
        raise UserError(
            f"`capsmodels {arguments.command}` needs the extra [pipeline], and {lacking[0]} is not installed. "
            "Install capsmodels again with it, as in `pip install '.[pipeline]'`."
        )
    if Path(VERSION_FILE).exists():
        raise UserError(HAS_ITS_OWN_CODE)
    _from_the_pipeline(f"cli.{arguments.command}").run(arguments)


def _from_the_pipeline(module: str) -> Any:
    sys.path[:0] = [str(Path.cwd()), str(CODE_ROOT)]
    return importlib.import_module(f"pipeline.{module}")


def predict(arguments: argparse.Namespace) -> None:
    found = capsmodels.predict_scores(
        arguments.model,
        arguments.paths,
        batch_size=arguments.batch_size,
        skip_bad_files=arguments.skip_bad_files,
        bit_depth=arguments.bit_depth,
        resize=arguments.resize,
        warn=_warn,
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # Each name exactly as it is on disk.
    writer = csv.writer(sys.stdout, lineterminator="\n")
    classes = found.class_names if arguments.all_scores else []
    writer.writerow(["file", "label", "score", *(f"score_{name}" for name in classes)])
    for (file, label, best), scores in zip(found.best(), found.scores, strict=True):
        writer.writerow([as_text(file), as_text(label), *(f"{score:.6f}" for score in (best, *scores[: len(classes)]))])


def explain(arguments: argparse.Namespace) -> None:
    from capsmodels.analysis.explaining import write_explanations

    for path in write_explanations(arguments.model, arguments.paths, arguments.output, arguments.force, _warn):
        print(f"Wrote {path}")


def export(arguments: argparse.Namespace) -> None:
    source = model_file(arguments.model)
    model = capsmodels.load_model(source)
    output = arguments.output or arguments.model.with_suffix(".onnx")
    if output.is_dir() or (output.exists() and output.samefile(source)):
        raise UserError(f"{output}: give the name of a new file, such as model.onnx.")
    if output.exists() and not arguments.force:
        raise UserError(f"{output} exists. Choose another name, or pass --force to replace it.")
    capsmodels.export_onnx(model, output)
    print(f"Wrote {output}")


def list_names(arguments: argparse.Namespace) -> None:
    sections = {
        "Models": capsmodels.list_models(),
        "Routings": capsmodels.list_routings(),
        "Squash functions": capsmodels.list_squashes(),
        "Pruning rules": capsmodels.list_pruning_rules(),
    }
    sections |= {f"Pretrained {name}": list(files) for name in sections["Models"] if (files := shipped_weights(name))}
    for heading, names in sections.items():
        print(f"{heading}:", *names, sep="\n  ")


def summary(arguments: argparse.Namespace) -> None:
    is_saved = is_a_path(Path(arguments.model)) or arguments.model in shipped_weights()
    if is_saved and arguments.model not in capsmodels.list_models():
        if arguments.input_shape or arguments.classes or arguments.option:
            raise UserError(
                f"{arguments.model}: a saved model is fixed. --input-shape, --classes and --option are for a name."
            )
        model = capsmodels.load_model(model_file(arguments.model))
    else:
        options = dict(arguments.option)
        capsmodels.resolve_options(arguments.model, **options)  # Refuses a key such as `num_classes` by name.
        model = capsmodels.create_model(arguments.model, arguments.input_shape, arguments.classes, **options)
    print(capsmodels.summary(model))


def doctor(arguments: argparse.Namespace) -> None:
    if arguments.address and arguments.plugin:
        raise UserError("--plugin is for this machine. With --address, the nodes get the files in plugins/.")
    if arguments.address:
        return in_the_pipeline(arguments)
    from capsmodels.checks.doctor import describe, examine

    if not arguments.plugin and Path("dvc.yaml").is_file() and any(Path("plugins").glob("[!_]*.py")):
        _from_the_pipeline("extensions").load_plugins()
    report = examine()
    print(json.dumps(report, indent=1) if arguments.json else describe(report))
    if not report["fit"]:
        sys.exit(FAILED)


def _import_plugin(path: Path) -> None:
    spec = importlib.util.spec_from_file_location(f"capsmodels_plugin_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise UserError(f"--plugin: {path} is not a Python file.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        from capsmodels.models.baselines import offer_plain_module  # It imports torch, as the file will have.

        offer_plain_module(path.stem, module)
    except Exception as error:
        raise UserError(f"{path}: {type(error).__name__}: {error}") from None


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
