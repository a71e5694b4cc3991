"""The lower bounds of `pyproject.toml` are true: the library and the smoke study run on exactly those versions."""

import json
import os
import subprocess

import pytest

from tests.support.project import make_project
from tools.floors import EXTRAS, FOLDER, ROOT, floors, python_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (FOLDER / "fetched").exists(), reason="needs the lowest versions: run `make floors`"),
]
LIBRARY_TESTS = [
    "data/images",
    "models/test_input_range.py",
    "models/test_wrappers.py",
    "models/test_backbone.py",
    "models/test_pytorch_conventions.py::test_exported_at_batch_2_it_matches_at_batches_1_and_5",
    "models/test_pytorch_conventions.py::test_a_pruned_model_is_exported_with_its_scores",
    "models/test_pytorch_conventions.py::test_a_decoder_compiles_under_bfloat16_autocast",
    "training/test_captured_update.py",
    "ops",
    "analysis/test_explaining.py",
    "training/test_checkpoint_file.py::test_an_interrupted_run_carries_on_to_the_same_weights",
    "analysis/test_prediction.py",
    "storage/test_pretrained.py",
    "storage/test_saving.py",
    "analysis/test_scoring.py",
]


@pytest.mark.parametrize("environment", EXTRAS)
def test_each_package_is_at_its_floor(environment):
    wanted = floors(environment)
    code = "import sys, importlib.metadata as found; print(*map(found.version, sys.argv[1:]))"
    versions = subprocess.check_output([python_of(environment), "-c", code, *wanted], text=True).split()
    assert {
        name: version for name, version in zip(wanted, versions, strict=True) if version not in wanted[name].specifier
    } == {}


def test_the_library():
    tests = [f"tests/capsmodels/{each}" for each in LIBRARY_TESTS]
    options = ["-q", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", "-k", "not orthcaps_d"]
    command = [python_of("library"), "-m", "pytest", *options, *tests]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


def test_the_smoke_study(tmp_path):
    project = make_project(tmp_path / "project")
    project.environment["PATH"] = os.pathsep.join([str(python_of("pipeline").parent), project.environment["PATH"]])
    try:
        project.run("python", "-m", "dvc", "repro")
    finally:
        project.close()
    metrics = json.loads((project.root / "results/metrics.json").read_text())
    assert metrics["capsnet"]["test_accuracy"]["mean"] > 0.5
    assert "Latency" in (project.root / "results/report.html").read_text(encoding="utf-8")
