import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch

import capsmodels
from benchmarks import against_commit, launches
from benchmarks.gpu import run_jobs
from benchmarks.gpu_jobs import SETTINGS
from capsmodels import ops


def test_an_earlier_library_is_timed_though_it_lacks_what_the_pipeline_imports(tmp_path):
    (tmp_path / "capsmodels").mkdir()
    (tmp_path / "capsmodels/__init__.py").write_text("AGE = 'earlier'")
    report = "__import__('capsmodels').AGE, __import__('torch').get_num_threads()"
    with against_commit._side(str(tmp_path)) as side:
        assert side.submit(eval, report).result() == ("earlier", 1)


@pytest.mark.parametrize(
    ("name", "most_launches", "most_megabytes"),
    [("orthcaps_d", 600, 650), ("orthcaps_s", 110, 120), ("capsnet", 130, 350)],
)
def test_a_card_is_asked_for_few_launches_and_little_memory_traffic(name, most_launches, most_megabytes):
    pytest.importorskip("triton")
    found, megabytes = launches.count(name)
    assert found <= most_launches and megabytes <= most_megabytes


def test_a_kernels_own_launches_and_outputs_are_counted_and_views_are_not():
    pytest.importorskip("triton")
    x = torch.empty(1000, 10, 25, device="meta")
    assert launches.count_work(lambda: (ops.squash(x)[0].mT, x + 1)) == (2, 2.0)


@pytest.mark.slow
def test_the_gpu_command_is_rehearsed_whole_with_the_library_alone(tmp_path):
    pytest.importorskip("triton")
    for name in ("pipeline", "ray", "mlflow", "dvc"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [sys.executable, "-m", "benchmarks", "gpu", "--rehearse"]
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    rows = json.loads((tmp_path / "gpu-benchmarks.json").read_text())["rows"]
    assert all(row["ours"] for row in rows), ran.stdout
    assert {setting.model for setting in SETTINGS.values()} == set(capsmodels.list_models())
    for name in SETTINGS:
        own = [row["unit"] for row in rows if row["work"].startswith(f"{name},")]
        assert sorted(own) == [
            "MB",
            "error",
            *["ms"] * (4 if name in ("`capsnet`", "`orthcaps_s`") else 3),
            "runs differ",
        ]
    assert len({row["work"].partition("(")[0] for row in rows if row["baseline"] == "Used"}) == 11


@pytest.mark.slow
def test_a_job_that_fails_or_hangs_is_a_row_and_the_next_still_runs():
    jobs = {"fails": partial(int, "x"), "works": partial(list, ["a row"])}
    failed, worked = run_jobs(jobs, 600, 600)
    assert failed.baseline.startswith("FAILED: ValueError") and worked == "a row"
    stopped, left_out = run_jobs({"hangs": signal.pause, "works": jobs["works"]}, 1, 600)
    assert (stopped.baseline[:7], left_out.baseline) == ("Stopped", "No time was left")
