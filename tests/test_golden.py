"""Stored results are reused as long as the versions in their keys stand. So the numbers must stand as long."""

import json

import pytest
import torch

from capsmodels import kernels, layers, metrics
from capsmodels.kernels import scaling
from pipeline.store.edits import edited_files
from tools import golden

CASES, RECORDED = golden.cases(), json.loads(golden.RECORDED.read_text())


def have_moved(prefix):
    names = [name for name in CASES if name.startswith(prefix)]
    return any(golden.has_moved(golden.run(CASES[name]), RECORDED[name]["numbers"]) for name in names)


@pytest.mark.parametrize("name", CASES)
def test_the_numbers_move_only_with_a_version(name):
    recorded = RECORDED.get(name, {})
    assert recorded.get("code") == CASES[name].code, "Record the new version: python -m tools.golden"
    numbers = golden.run(CASES[name])
    assert not golden.has_moved(numbers, recorded["numbers"]), f"Raise one of {CASES[name].code}. Now: {numbers}"


def test_the_code_is_recorded():
    advice = "To release these edits, raise the version of whatever they can move. Then: python -m tools.golden"
    assert list(edited_files()) == [], advice


def test_a_change_to_the_validation_score_is_caught(monkeypatch):
    monkeypatch.setattr(metrics, "val_score", lambda row: row["val_accuracy"])
    assert have_moved("trainer auc")


@pytest.mark.skipif(not kernels.compiler_works(), reason="no C compiler with OpenMP")
@pytest.mark.parametrize("kernel", [scaling.Masking, scaling.ResidualSum, scaling.FlatSum])
def test_a_change_of_one_per_cent_to_a_kernel_is_caught(monkeypatch, kernel):
    def forward(*arguments, exact=kernel.forward):
        output, saved = exact(*arguments)
        return 1.01 * output, saved

    monkeypatch.setattr(kernel, "forward", forward)
    assert have_moved("model orthcaps_d") and have_moved("layer")


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("model orthcaps")])
def test_no_case_leaves_it_to_rounding_which_capsule_is_pruned(name):
    """Otherwise its numbers would hold on one processor only."""
    calls = []

    def keep(module, given, output):
        if isinstance(module, layers.CapsulePruning):
            calls.append((module, given[0].detach().double()))

    with torch.nn.modules.module.register_module_forward_hook(keep):
        golden.run(CASES[name])
    assert calls
    for prune, capsules in calls:
        nudged = torch.cat([capsules * (1 + 1e-6 * torch.randn_like(capsules)) for _ in range(16)])
        kept = prune.eval().mask(nudged).unflatten(0, (16, -1))
        assert (kept == kept[0]).all(), "Two capsules tie. Give this case another threshold."
