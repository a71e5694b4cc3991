"""Triton chooses its interpreter as it is imported, so the cases run in a process of their own."""

import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from tests.support import triton_cases as cases

pytest.importorskip("triton")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(scope="module", params=["interpreter", pytest.param("cuda", marks=needs_cuda)])
def run(request):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1" if request.param == "interpreter" else "0")
            pool.submit(os.getpid).result()
        yield lambda *call: pool.submit(*call).result()


@pytest.mark.parametrize("name", cases.CASES)
def test_outputs_and_gradients_match_float64(run, name):
    run(cases.compare_kernel, name, torch.float32)


@pytest.mark.parametrize("name", [name for name in cases.CASES if "," not in name and "one" not in name])
def test_they_do_in_bfloat16_too(run, name):
    run(cases.compare_kernel, name, torch.bfloat16)


def test_zeros_ties_huge_values_and_nan_come_out_as_from_the_references(run):
    run(cases.check_extremes)


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_whole_model_takes_the_kernels_and_matches_float64(run, name):
    run(cases.compare_model, name)


@pytest.mark.parametrize(
    ("fault", "cause"), [("wrong", "off by 0.0"), ("NaN", "off by inf"), ("broken", "does not build (ZeroDivision")]
)
def test_a_faulty_kernel_is_named_once_and_training_goes_on_with_its_reference(run, fault, cause):
    (warning,), losses, used = run(cases.train_with_a_faulty_kernel, fault)
    assert "VoteAttention" in warning and cause in warning
    assert losses[1] < losses[0] and used == {"Squash", "PruneMask", "Householder"}


@pytest.mark.parametrize(
    ("width", "reason"), [(5, None), (10_000, "capsules of these sizes do not fit in a card's registers.")]
)
def test_a_kernel_runs_wherever_it_fits_and_one_verdict_serves_every_batch_size(run, width, reason):
    assert run(cases.verdict_on_squash, width) == (reason is None, reason, False)


def test_a_first_call_works_in_inference_mode_under_checkpointing_and_for_second_derivatives(run):
    run(cases.check_first_calls_in_other_modes)


def test_doctor_says_why_a_kernel_is_not_used_and_the_machine_is_still_fit(run):
    report, text = run(cases.doctor_on_a_wrong_kernel)
    assert report["fit"] and [each["problem"] for each in report["triton"]] == [None]
    assert all(each["is_fault"] != (each["kernel"] == "Squash()") for each in report["triton_kernels"])
    assert re.search(r"not DynamicRouting.* on float32 \[67, 3, 3\].*: its results are off by", text)
    assert "warning: These Triton kernels are faulty here" in text
