import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import capsmodels
from capsmodels.checks import doctor
from capsmodels.kernels import compiler_works
from capsmodels.kernels.toom_cook import ToomCookConvolution


@pytest.fixture
def only(monkeypatch):
    monkeypatch.setattr(doctor, "TIMED_SECONDS", 0.001)
    return lambda name: monkeypatch.setattr(doctor, "_cases", lambda: [(name, {})])


def test_this_machine_is_fit_and_every_model_and_routing_is_tried():
    ran = subprocess.run([sys.executable, "-m", "capsmodels", "doctor", "--json"], capture_output=True, text=True)
    report = json.loads(ran.stdout)
    assert (report["problems"], report["fit"], ran.returncode) == ([], True, 0)
    assert report["versions"]["torch"] == torch.__version__
    assert len(report["cards"]) == torch.cuda.device_count()
    assert {step["model"] for step in report["steps"]} >= {"capsnet", "cnn", "orthcaps_d", "orthcaps_s routing=uniform"}
    assert all(0 < step["error"] < doctor.TOLERANCE and step["images_per_second"] > 0 for step in report["steps"])
    assert doctor.describe(report).endswith("This machine is fit to train on.")


@pytest.mark.skipif(not compiler_works(), reason="needs a C compiler")
def test_a_c_kernel_whose_gradient_is_one_per_cent_off_is_caught(tmp_path):
    shutil.copytree(Path(capsmodels.__file__).parent / "kernels/c", tmp_path / "c")
    header, right = tmp_path / "c/activations.h", "grad[d] = norm * shrink"
    assert right in header.read_text()
    header.write_text(header.read_text().replace(right, f"{right} * 1.01f"))
    program = (
        "import pathlib, capsmodels.checks.doctor, capsmodels.kernels.compiler, capsmodels.cli.main\n"
        "capsmodels.kernels.compiler.SOURCES = pathlib.Path('c').resolve()\n"
        "capsmodels.checks.doctor._cases = lambda: [('orthcaps_s', {})]\n"
        "capsmodels.cli.main.main()"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program, "doctor"]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert ran.returncode == 1 and not ran.stderr
    assert "problem: orthcaps_s on cpu: its loss or gradients are off by" in ran.stdout and "NOT fit" in ran.stdout


def test_the_checked_batch_is_large_enough_for_the_fast_convolution(only, monkeypatch):
    only("capsnet")
    monkeypatch.setattr(ToomCookConvolution, "__init__", lambda *_: 1 / 0)
    report = doctor.examine()
    assert report["problems"] == ["capsnet on cpu: ZeroDivisionError: division by zero."]
    assert report["steps"][0]["error"] is None


def test_a_step_that_gives_nan_fails_and_the_report_is_still_json(only, monkeypatch):
    only("orthcaps_s")
    squash = capsmodels.ops.squash
    monkeypatch.setattr(capsmodels.ops, "squash", lambda s: squash(s) * (1 if s.dtype == torch.float64 else torch.nan))
    report = doctor.examine()
    assert not report["fit"] and "FAILED" in doctor.describe(report)
    json.dumps(report, allow_nan=False)


def test_a_driver_that_torch_cannot_use_is_a_warning(only, monkeypatch):
    only("orthcaps_s")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(shutil, "which", lambda program: f"/usr/bin/{program}")
    report = doctor.examine()
    assert report["fit"] and "NVIDIA's driver is installed, but torch" in report["warnings"][-1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a card")
def test_a_card_that_torch_lists_and_cannot_use_makes_the_machine_unfit(only, monkeypatch):
    only("orthcaps_s")
    monkeypatch.setattr(doctor, "why_no_cuda", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    report = doctor.examine()
    assert [problem[:7] for problem in report["problems"]] == ["Card 0:"]
    assert [step["device"] for step in report["steps"]] == ["cpu"]
