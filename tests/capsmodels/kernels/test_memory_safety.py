"""Nothing that a caller passes may end the interpreter. What once did runs in a process of its own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from capsmodels import kernels, ops, reference_paths
from capsmodels.kernels import compiler
from tests.support.tensors import assert_equals
from tools.fuzzing import sanitiser_environment

pytestmark = pytest.mark.skipif(not kernels.compiler_works(), reason="no C compiler with OpenMP")
SWITCHES = ("SOFTMAX", "ATTENDS", "SPARSE")
ROOT = Path(__file__).parents[3]


def run_alone(code):
    prelude = "import torch, capsmodels\nfrom capsmodels import ops\ntorch.manual_seed(0)\n"
    done = subprocess.run([sys.executable, "-c", prelude + code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_very_wide_image_gives_the_references_result():
    run_alone("""
model = capsmodels.create_model("capsnet", (1, 28, 1400), 2, conv_channels=64, primary_types=8, decoder=False)
images = torch.rand(2, 1, 28, 1400)
def scores_and_gradient():
    scores = model(images)
    return scores, torch.autograd.grad(scores.sum(), model.encoder.primary.conv.weight)[0]
fast = scores_and_gradient()
with capsmodels.reference_paths():
    for ours, theirs in zip(fast, scores_and_gradient()):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()
""")


def test_zeros_without_storage_as_a_gradient_or_an_input_give_zeros():
    run_alone("""
from capsmodels.kernels import choice
from capsmodels.kernels.mixing import mix_in_c
from capsmodels.kernels.toom_cook import ToomCookConvolution
for function, *shapes in [
    (ops.squash, (9, 8)),
    (ops.entmax, (9, 8)),
    (ops.attention_routing, (11, 3, 5), (5, 5), (5, 5), (5, 5)),
    (lambda *inputs: choice.vote_and_route(*inputs, 3, False), (9, 5, 8), (3, 5, 16, 8)),
    (ToomCookConvolution(mix_in_c), (1, 1, 9, 9), (1, 1, 9, 9)),
]:
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    function(*inputs).sgn().sum().backward()
    assert all(torch.equal(each.grad, torch.zeros_like(each)) for each in inputs)
x = torch.randn(9, 8, requires_grad=True)
[zeros] = torch.autograd.grad(x.sgn().sum(), x)
assert zeros._is_zerotensor() and torch.equal(torch.ones(9, 8) + ops.squash(zeros), torch.ones(9, 8))
""")


def test_the_largest_capsules_run_on_a_small_stack():
    run_alone("""
import threading
from concurrent.futures import ThreadPoolExecutor
from capsmodels.kernels import choice
def work():
    row = torch.randn(2, 4096, requires_grad=True)
    (ops.squash(row) + ops.entmax(row)).sum().backward()
    ops.prune_mask(row.view(2, 4096, 1), 0.5)
    children, weights = torch.randn(2, 2, 8, requires_grad=True), torch.randn(256, 2, 16, 8, requires_grad=True)
    choice.vote_and_route(children, weights, 3, False).sum().backward()
    capsules = torch.randn(2, 64, 8, requires_grad=True)
    ops.attention_routing(capsules, *torch.randn(3, 8, 8)).sum().backward()
    return all(each.grad.isfinite().all() for each in (row, children, weights, capsules))
threading.stack_size(128 * 1024)
assert ThreadPoolExecutor(1).submit(work).result()
""")


@pytest.mark.parametrize("source", sorted(compiler.SOURCES.glob("*.c")), ids=lambda path: path.name)
def test_the_compiler_finds_every_stack_frame_small_and_fixed(source, tmp_path):
    sizes = [f"-D{name}=64" for name in "NDE"] + [f"-DLANES={compiler.LANES}", *(f"-D{name}=0" for name in SWITCHES)]
    flags = ["-O1", "-march=native", "-fopenmp", "-fstack-usage"]
    subprocess.run(["cc", *flags, *sizes, "-c", source], cwd=tmp_path, check=True)
    frames = [line.split("\t") for line in (tmp_path / f"{source.stem}.su").read_text().splitlines()]
    assert frames and all(int(size) < 2048 * compiler.LANES and kind != "dynamic" for _, size, kind in frames), frames


def test_a_view_whose_sign_is_still_to_be_flipped_keeps_its_sign():
    minus_two = torch.tensor([1 + 2j]).conj().imag
    assert_equals(ops.squash(minus_two), [-0.8], 1e-6)
    x = torch.ones(1, requires_grad=True)
    assert_equals(torch.autograd.grad(ops.squash(x), x, minus_two)[0], [-1], 1e-6)


def test_a_routing_bias_whose_sign_is_still_to_be_flipped_keeps_its_sign():
    children, weights, bias = torch.randn(9, 5, 8), torch.randn(3, 5, 16, 8) / 8, torch.randn(3, 16)
    plain, flipped = (
        kernels.choice.vote_and_route(children, weights, 3, False, b) for b in (bias, torch._neg_view(-bias))
    )
    assert_equals(flipped, plain, 1e-5)


def test_children_of_the_wrong_size_are_not_read_past_their_end():
    children, weights = torch.randn(9, 5, 4), torch.randn(3, 5, 16, 8)
    with pytest.raises(RuntimeError, match=r"needs 360 values of torch.float32, but got torch.float32 \[9, 5, 4\]"):
        kernels.choice.vote_and_route(children, weights, 3, False)
    with reference_paths(), pytest.raises(RuntimeError):
        kernels.choice.vote_and_route(children, weights, 3, False)


def test_an_input_whose_storage_was_freed_before_the_backward_pass_is_refused():
    run_alone("""
x = torch.randn(9, 8, requires_grad=True)
output = ops.squash(x)
x.untyped_storage().resize_(0)
try:
    output.sum().backward()
except RuntimeError as error:
    assert "a storage that holds all its values" in str(error)
else:
    raise AssertionError
""")


def test_a_kernel_takes_no_unchecked_tensor():
    with pytest.raises(TypeError, match="not Tensor"):
        compiler.library("rows", BFLOAT16=0).run("squash_forward", torch.ones(1, 2), torch.ones(1, 2), 1, 2)


def test_a_kernel_without_memory_says_so():
    with pytest.raises(MemoryError, match="squash_forward"):
        compiler.library("rows", BFLOAT16=0).run("squash_forward", None, None, 1, 2**55)


@pytest.mark.slow
def test_a_short_run_of_the_fuzzer_reaches_every_kernel_and_reports_nothing(tmp_path):
    if (environment := sanitiser_environment(tmp_path)) is None:
        pytest.skip("the C compiler has no AddressSanitizer")
    command = [sys.executable, "-m", "tools.fuzzing", "--cases", "800"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, re.sub(r"(case \d+\n)+", r"\1", done.stderr)
    exported = {
        f"{source.stem}.{name}"
        for source in compiler.SOURCES.glob("*.c")
        for name in re.findall(r"^(?:int |FORWARD\(|BACKWARD\()(\w+)", source.read_text(), re.MULTILINE)
    }
    calls = json.loads(done.stdout)["calls"]
    assert set(calls) == exported and min(calls.values()) >= 20
