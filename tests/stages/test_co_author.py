"""A co-author has pulled what DVC keeps, and lacks the raw files."""

import re
import shutil

import numpy as np
import pytest

from tests.support.project import Project, clean_environment, make_project
from tests.support.signals import bursts

pytestmark = pytest.mark.slow

PARAMS = {
    "data": {"name": "npz", "path": "../raw/signals.npz"},
    "task": {},
    "train": {"seeds": [0], "recipe": {"epochs": 1}, "variants": {"cnn": {"options": {"channels": [4]}}}},
    "ablations": {},
    "evaluate": {"only": ["accuracy"]},
}


def test_the_study_goes_on_or_the_command_that_works_is_given(tmp_path):
    (tmp_path / "raw").mkdir()
    np.savez(tmp_path / "raw/signals.npz", **dict(zip("xy", bursts(60), strict=True)))
    author = make_project(tmp_path / "author", PARAMS)
    author.run("dvc", "remote", "add", "--default", "shared", str(tmp_path / "remote"))
    author.run("dvc", "repro", "prepare")
    author.run("dvc", "push", "plan", "prepare")
    author.commit()
    shutil.rmtree(tmp_path / "raw")
    author.run("git", "clone", "--quiet", ".", "../other")
    other = Project(tmp_path / "other", clean_environment())
    try:
        other.run("dvc", "pull", "plan", "prepare")
        output = other.run("dvc", "repro")
        assert "goes on with outputs/prepared" in output and (other.root / "results/report.html").exists()

        other.write_params(PARAMS | {"data": PARAMS["data"] | {"val_fraction": 0.3}})
        assert "signals.npz" in other.run("dvc", "repro", succeeds=False)
        assert any((other.root / "outputs/prepared").iterdir())

        other.write_params(PARAMS)
        shutil.rmtree(other.root / "outputs/plan")
        (command,) = re.findall(r"as it is, run: (.*)", other.run("dvc", "repro", "--no-run-cache", succeeds=False))
        assert "goes on with outputs/prepared" in other.run("bash", "-c", command)
    finally:
        other.close()
