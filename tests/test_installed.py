"""The product outside the checkout: installed, laid out, run on a messy folder, used, and handed to a colleague."""

import csv
import itertools
import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.pictures import GREY_FORMS, save, scatter_litter

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
CLASSES = {0: "zéro", 1: "一 one", 7: "007"}
GIT = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")


class Environment:
    """A new virtual environment. It borrows this one's dependencies, but not its editable capsmodels."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        [packages] = folder.glob("lib/*/site-packages")
        # A folder named in a .pth file is not searched for more of them, so the checkout stays off the path.
        (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "DVC_"))}
        self.folder, self.variables = folder, inherited | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def run(self, *command, cwd=None):
        result = subprocess.run(
            command, cwd=cwd or self.folder, env=self.variables, capture_output=True, text=True, timeout=1800
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def install(self, requirement):
        options = (
            "--no-deps",
            "--no-index",
            "--no-build-isolation",
            "--ignore-installed",
            "--disable-pip-version-check",
        )
        self.run("python", "-m", "pip", "install", *options, requirement)
        assert self.run("python", "-c", "import capsmodels; print(capsmodels.__file__)").startswith(str(self.folder))

    def dvc(self, project, *arguments):
        return self.run("python", "-m", "dvc", *arguments, cwd=project)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, as a release is."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def write_messy_digits(root):
    digits, forms = load_source(DataSettings()), itertools.cycle(GREY_FORMS.values())
    for digit, name in CLASSES.items():
        for number, index in enumerate(np.flatnonzero(digits.labels == digit)[:80]):
            image = Image.fromarray(digits.images[index][0]).resize([(28, 28), (28, 28), (56, 44)][number % 3])
            stem = root / ("test" if number < 20 else "train") / name / f"scan {number}"
            next(forms)(image, stem) if number % 5 else save(image, stem.with_suffix(".JPG"))
    scatter_litter(root / "test")


def test_the_wheel_installs_only_the_library(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"capsmodels"}
    assert not any("__pycache__" in name or "evidence" in name for name in names)
    required = [line for line in metadata.splitlines() if line.startswith("Requires-Dist") and "extra" not in line]
    assert required and not any(tool in " ".join(required) for tool in ("ray", "mlflow", "dvc"))


def test_the_wheel_predicts_with_its_pretrained_weights(wheel, tmp_path):
    environment, digits = Environment(tmp_path / "env"), load_source(DataSettings())
    environment.install(wheel)
    Image.fromarray(digits.images[-1][0]).save(tmp_path / "digit.png")
    [row] = csv.DictReader(environment.run("capsmodels", "predict", "mnist", tmp_path / "digit.png").splitlines())
    assert row["label"] == str(digits.labels[-1])
    assert {"mnist", "fashion-mnist", "cifar10"} <= set(environment.run("capsmodels", "list").split())


def test_from_the_wheel_to_predictions_and_a_colleagues_report(wheel, tmp_path):
    environment, project, photos = Environment(tmp_path / "env"), tmp_path / "my study", tmp_path / "photos"
    environment.install(wheel)
    environment.run("capsmodels", "init", project)
    write_messy_digits(photos)
    smoke = (project / "studies/smoke.yaml").read_text()
    own = smoke.replace("name: mnist-5k", "name: folder").replace("path: data", f"path: {photos}")
    (project / "params.yaml").write_text(own)
    environment.dvc(project, "repro")
    assert re.findall(r"Running stage '(.*)'", environment.dvc(project, "repro")) == ["plan", "archive"]
    [installed] = environment.folder.glob("lib/*/site-packages/capsmodels/template/pipeline/report/__init__.py")
    installed.write_text('"""As after `pip install -U`."""\n')
    upgraded = environment.dvc(project, "repro")
    assert "Running stage 'report'" in upgraded and "to train" not in upgraded.replace(" 0 to train", "")
    assert "finished" in environment.run("capsmodels", "trials", "list", cwd=project)
    report = (project / "results/report.html").read_text()
    assert all(name in report for name in CLASSES.values())

    for variant, metrics in json.loads((project / "results/metrics.json").read_text()).items():
        output = environment.run(
            "capsmodels", "predict", project / f"results/models/{variant}.safetensors", photos / "test"
        )
        rows = list(csv.DictReader(output.splitlines()))
        accuracy = sum(Path(row["file"]).parent.name == row["label"] for row in rows) / len(rows)
        # The saved model is one of two seeds, whose accuracies lie at mean ± std / √2.
        mean, std = metrics["test_accuracy"]["mean"], metrics["test_accuracy"]["std"]
        assert (len(rows), metrics["test_accuracy"]["n"]) == (60, 2)
        assert abs(accuracy - mean) == pytest.approx(std / 2**0.5, abs=1e-4)

    environment.dvc(project, "remote", "add", "--default", "shared", str(tmp_path / "remote"))
    environment.dvc(project, "push")
    environment.run(*GIT, "add", ".", cwd=project)
    environment.run(*GIT, "commit", "-m", "Run the study", cwd=project)
    colleague = tmp_path / "colleague"
    environment.run("git", "clone", project, colleague)
    shutil.rmtree(photos)
    environment.dvc(colleague, "pull")
    (colleague / "results/report.html").unlink()
    environment.dvc(colleague, "repro", "--force", "--single-item", "report")
    assert all(name in (colleague / "results/report.html").read_text() for name in CLASSES.values())
    assert not (colleague / ".trials").exists()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs the git repository")
def test_a_git_url_installs_a_project_that_runs(tmp_path):
    environment = Environment(tmp_path / "env")
    [documented] = re.findall(r'pip install "(.* git\+file:.*)"', (ROOT / "docs/command-line.md").read_text("utf-8"))
    environment.install(documented.replace("/path/to/checkout", ROOT.as_uri().removeprefix("file://")))
    environment.run("capsmodels", "init", tmp_path / "project")
    assert "3,500" in environment.dvc(tmp_path / "project", "repro", "prepare")
