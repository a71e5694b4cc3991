"""Every C kernel against its reference, on random input, under AddressSanitizer.

    python -m tools.fuzzing --seconds 600 --seed 1

It varies shapes, strides, empty batches, NaN and infinity, the kind of gradient and the number of threads, all on small
stacks. A failure prints its case; `--first CASE --cases 1` repeats it alone.
"""

import argparse
import ctypes
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from capsmodels.kernels import choice, compiler
from capsmodels.kernels.mixing import mix_in_c, mix_in_torch
from tests.support import kernel_cases
from tests.support.kernel_cases import READ_BFLOAT16, READ_FLOAT32, Draw, whole_numbers

STACK_KB = 256
CASES_A_BUILD = 3000  # Some kernels are compiled for each size of capsule, so those sizes change only this often.


def sanitiser_environment(cache):
    """The variables under which Python builds and runs the kernels with the sanitiser, or None if it is missing."""
    cc = os.environ.get("CC") or "cc"
    # The C++ library too, or the sanitiser cannot follow torch's exceptions.
    found = [subprocess.getoutput(f"{cc} -print-file-name={name}") for name in ("libasan.so", "libstdc++.so.6")]
    if not all(Path(each).is_absolute() for each in found):
        return None
    return os.environ | {
        "CC": f"{cc} -fsanitize=address -g1",
        "LD_PRELOAD": " ".join(found),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python never frees everything.
        "OMP_STACKSIZE": f"{STACK_KB}K",
        "XDG_CACHE_HOME": str(cache),
    }


def check_with_gradients(make, draw, sizes):
    fast, reference, inputs = make(draw, sizes)
    inputs = [draw.laid_out(each) for each in inputs]
    clean = torch.ones(len(inputs[0]), dtype=torch.bool)
    target = draw.randrange(len(inputs) + 1) if inputs[0].numel() and draw.random() < 0.25 else None
    if target is not None and target < len(inputs):
        inputs[target], image = draw.poisoned(inputs[target])
        clean[image if target == 0 else slice(None)] = False
    inputs = [each.detach().requires_grad_(draw.random() < 0.8) for each in inputs]
    outputs = fast(*inputs), reference(*(each.double() for each in inputs))
    assert_close(*(output[clean] for output in outputs))
    if not outputs[1].isfinite().all():
        assert not outputs[0].isfinite().all(), "a NaN or an infinity was hidden"
    if not (wanted := [each for each in inputs if each.requires_grad]):
        return
    grad = draw.gradient(outputs[0].shape)
    if target == len(inputs):
        grad, image = draw.poisoned(grad)
        clean[image] = False
    ours, theirs = (torch.autograd.grad(output, wanted, grad.to(output.dtype)) for output in outputs)
    for each, *grads in zip(wanted, ours, theirs, strict=True):
        if each is inputs[0]:  # One image's NaN must not reach another's gradient.
            assert_close(*(found[clean] for found in grads))
        elif clean.all():
            assert_close(*grads)


def check_bfloat16(draw, sizes):
    """Against the same kernel in float32, which the other checks hold to its reference."""
    fast, _, inputs = draw.choice(READ_BFLOAT16)(draw, sizes)
    first = inputs[0].bfloat16()
    if not first.numel():  # No kernel runs, and the references take one type only.
        return
    if draw.random() < 0.25:
        first, _ = draw.poisoned(first)
    narrow = draw.laid_out(first).bfloat16().resolve_neg().detach().requires_grad_()
    wide = narrow.detach().float().requires_grad_()
    outputs = [fast(each, *inputs[1:]) for each in (narrow, wide)]
    grad = torch.randn(outputs[0].shape).bfloat16()
    grads = [torch.autograd.grad(y, x, grad.to(y.dtype))[0] for y, x in zip(outputs, (narrow, wide), strict=True)]
    for ours, theirs in (outputs, grads):
        torch.testing.assert_close(ours.float(), theirs, rtol=2**-8, atol=1e-4, equal_nan=True)


def check_bfloat16_convolution(draw, sizes):
    """On whole numbers, whose sums are exact, so that only the results are rounded."""
    fast, reference, inputs = kernel_cases.direct_convolution(draw, sizes, torch.bfloat16)
    inputs = [whole_numbers(*each.shape) for each in inputs]
    inputs = [
        draw.laid_out(each).resolve_neg().detach() for each in (inputs[0].to(draw.choice(compiler.STORED)), *inputs[1:])
    ]
    inputs = [each.requires_grad_() for each in inputs]
    outputs = fast(*inputs), reference(*(each.double() for each in inputs))
    grad = whole_numbers(*outputs[0].shape)
    found = ([output, *torch.autograd.grad(output, inputs, grad.to(output.dtype))] for output in outputs)
    for ours, theirs in zip(*found, strict=True):
        assert torch.equal(ours, theirs.to(ours.dtype))


def check_pruning(draw, sizes):
    dim, threshold = draw.size(9, 64), draw.uniform(-1, 1)
    # Whole numbers, so that equal lengths are equal in any precision.
    capsules = draw.laid_out(whole_numbers(draw.batch(), draw.size(20, min(300, choice.LARGEST_ROW // dim)), dim))
    if capsules.numel() and draw.random() < 0.25:
        capsules, _ = draw.poisoned(capsules)
    kept = choice.prune_mask(capsules.to(draw.choice(compiler.STORED)), threshold)
    fewest, most = (choice.prune_mask(capsules.double(), threshold + rounding) for rounding in (-1e-5, 1e-5))
    assert (fewest <= kept).all() and (kept <= most).all()


def check_mixing(draw, sizes):
    leading = [draw.randint(0, 3) for _ in range(draw.randint(0, 2))]
    outputs, inputs, length, add = draw.size(9, 300), draw.size(9, 1500), draw.size(140, 300), draw.random() < 0.5
    matrix = draw.laid_out(torch.randn(outputs, inputs) * (torch.rand(outputs, inputs) < 0.4)).resolve_neg()
    rows = torch.randn(inputs, *leading, length + draw.randint(0, 3)).movedim(0, -2)[..., -length:]
    ours = torch.randn(*leading, 2 * outputs, length + draw.randint(0, 3))
    theirs = ours.double()
    mix_in_c(matrix, rows, ours[..., 1::2, -length:], add)
    mix_in_torch(matrix.double(), rows.double(), theirs[..., 1::2, -length:], add)
    assert_close(ours, theirs)  # With what lies between the rows, which must be untouched.


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    if theirs.numel():
        error, size = (ours.double() - theirs).abs().max().item(), theirs.abs().max().item()
        assert error <= 1e-4 * max(1, size), f"an error of {error:.3g} in values of up to {size:.3g}"


def capsule_sizes(seed, number):
    draw = Draw(f"{seed} sizes {number // CASES_A_BUILD}")
    first, second, third, fourth = (draw.choice([draw.randint(1, 19), draw.randint(1, 19), 64]) for _ in range(4))
    return {"attention": (first, second, draw.choice([1, 1.5])), "dynamic": (third, fourth)}


def run_case(seed, number, most_threads):
    draw = Draw(f"{seed} {number}")
    torch.manual_seed(draw.getrandbits(32))
    torch.set_num_threads(1 + draw.getrandbits(8) % most_threads)
    checks = [check_pruning, check_mixing, check_bfloat16, check_bfloat16_convolution]
    kind = draw.choice([*READ_BFLOAT16, *READ_FLOAT32, *checks] * 2 + [kernel_cases.convolution, kernel_cases.panels])
    if kind in checks:
        kind(draw, capsule_sizes(seed, number))
    else:
        check_with_gradients(kind, draw, capsule_sizes(seed, number))


def fuzz(arguments):
    """Returns the number of cases, and how often each C function ran."""
    tensor = torch.empty(5)
    assert ctypes.CDLL(None).__asan_address_is_poisoned(ctypes.c_void_p(tensor.data_ptr() + tensor.nbytes))
    calls, run, deadline = Counter(), compiler.Library.run, time.monotonic() + arguments.seconds

    def counted(library, function, *given):
        path = Path(library._functions._name)
        name = f"{path.name.partition('-')[0]}.{function}"
        assert name in calls or b"__asan_report" in path.read_bytes()
        calls[name] += 1
        run(library, function, *given)

    compiler.Library.run = counted
    for done, number in enumerate(itertools.count(arguments.first)):
        if done == arguments.cases or time.monotonic() > deadline:
            return {"cases": done, "calls": calls}
        print(f"case {number}", end="\r", file=sys.stderr, flush=True)  # The sanitiser ends the process at once.
        try:
            run_case(arguments.seed, number, arguments.threads)
        except Exception as error:
            error.add_note(f"In case {number} of seed {arguments.seed}.")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--cases", type=int, help="stop after this many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--threads", type=int, default=3, help="at most")
    arguments = parser.parse_args()
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):
        with tempfile.TemporaryDirectory() as cache:
            if (environment := sanitiser_environment(cache)) is None:
                sys.exit("The C compiler has no AddressSanitizer. Install libasan.")
            sys.exit(subprocess.run([sys.executable, *sys.orig_argv[1:]], env=environment).returncode)
    threading.stack_size(STACK_KB * 1024)
    with ThreadPoolExecutor(1) as small_stack:
        print(json.dumps(small_stack.submit(fuzz, arguments).result()))


if __name__ == "__main__":
    main()
