"""Each Triton kernel on odd shapes, against the plain reference in float64, in the interpreter or on a card."""

import importlib
import json
import os
import tempfile
import warnings
from functools import partial
from unittest import mock

import torch

import capsmodels
from capsmodels import ops
from capsmodels.checks import doctor
from capsmodels.common.devices import tensor_float32
from capsmodels.kernels import choice, gpu
from capsmodels.kernels.gpu import twin
from capsmodels.kernels.gpu.availability import is_interpreted

CACHES = tempfile.TemporaryDirectory()


def _routing(iterations, leaky=False):
    return lambda children, weights, bias=None: choice.vote_and_route(children, weights, iterations, leaky, bias)


def _over_children(alpha, slope):
    def run(children, *learned):
        made = gpu.AttentionOverChildren(alpha, slope)
        return (made.reference if children.dtype == torch.float64 else made.or_reference)(children, *learned)

    return run


def _over_votes(kernel):
    def run(poses, *others):
        offsets = torch.linspace(-1, 1, poses[0].numel()).view(poses.shape[1:]).to(others[0])
        made = getattr(importlib.import_module("capsmodels.kernels.gpu.em"), kernel)(offsets)
        return (made.reference if poses.dtype == torch.float64 else made.or_reference)(poses, *others)

    return run


# Where an axis is long, it spans several programs and leaves the last one partly empty.
CASES = {
    "squash": (ops.squash, (3, 91, 5)),
    "squash of one number": (ops.squash, (1,)),
    "entmax": (partial(ops.entmax, dim=1), (9, 11, 15)),
    "entmax, long rows": (ops.entmax, (3, 1001)),
    "pruning": (partial(ops.prune_mask, threshold=0.4), (3, 7, 7, 3)),
    "pruning, long capsules": (partial(ops.prune_mask, threshold=0.1), (3, 5, 21)),
    "householder": (ops.householder, (5, 7, 3, 5)),
    "householder, square": (ops.householder, (7, 7)),
    "residual sum": (choice.residual_sum, (7, 21, 3, 5), (7, 21, 3, 5), (3, 1)),
    "attention": (ops.attention_routing, (5, 7, 5, 3), (3, 3), (3, 3), (3, 3)),
    "attention, softmax": (partial(ops.attention_routing, alpha=1), (3, 7), (7, 7), (7, 7), (7, 7)),
    "dynamic": (_routing(3), (5, 9, 3), (3, 9, 5, 3)),
    "dynamic, leaky, with a bias": (_routing(4, leaky=True), (2, 3, 5), (5, 3, 3, 5), (5, 3)),
    "dynamic, one iteration and one image": (_routing(1), (1, 3, 1), (3, 3, 2, 1)),
    "dynamic, shared weights": (_routing(2), (15, 2, 9), (9, 1, 9, 9)),
    "dynamic, several tiles each way": (_routing(2), (67, 37, 7), (2, 37, 17, 7)),
    "dynamic, sums in parts": (_routing(2), (1, 133, 8), (2, 133, 3, 8)),
    "dynamic, gradients in parts": (_routing(1), (515, 3, 2), (2, 1, 3, 2)),
    "attention over children": (_over_children(1.5, 0.01), (19, 5, 3), (3, 7, 3), (3, 7), (3, 7, 7), (3, 7, 7)),
    "attention over children, softmax": (_over_children(1, 1.0), (3, 2, 17), (2, 3, 17), (2, 3), (2, 3, 3), (2, 3, 3)),
    "vote attention": (partial(choice.vote_and_attend, alpha=1.5), (3, 5, 3), (7, 5, 5, 3)),
    "vote attention, softmax": (partial(choice.vote_and_attend, alpha=1), (3, 3, 5), (3, 1, 3, 5)),
    "EM, E-step": (_over_votes("VoteQuadratic"), (3, 9, 16), (3, 9, 4, 4), (3, 3, 16), (3, 3, 32)),
    "EM, M-step": (_over_votes("VoteMoments"), (15, 1, 16), (17, 1, 4, 4), (15, 17, 16), (15, 1, 17)),
}
ORTHCAPS = {"stem_channels": [4], "stem_strides": [2], "primary_types": 3, "primary_dim": 5, "class_dim": 3}
CAPSNET = {"conv_channels": 4, "primary_types": 3, "primary_dim": 3, "class_dim": 5, "decoder": False}
MODELS = {
    "orthcaps_s": ((1, 5, 7), ORTHCAPS, {"Squash", "PruneMask", "Householder", "VoteAttention"}),
    "orthcaps_d": (
        (1, 5, 3),
        ORTHCAPS | {"blocks": 3},
        {"Squash", "PruneMask", "Householder", "AttentionRouting", "ResidualSum", "Entmax15"},
    ),
    "orthcaps_d authors": (
        (1, 9, 7),
        ORTHCAPS | {"preset": "authors", "blocks": 1, "dropout": 0, "primary_types": 2},
        {"PruneMask", "Householder", "AttentionOverChildren"},
    ),
    "orthcaps_s authors": (
        (1, 9, 7),
        ORTHCAPS | {"preset": "authors", "dropout": 0, "orthogonal": False},
        {"PruneMask", "AttentionOverChildren"},
    ),
    "capsnet": ((1, 17, 19), CAPSNET, {"Squash", "DynamicRouting"}),
    "matrix_capsnet": (
        (1, 11, 15),
        {"conv_channels": 3, "primary_types": 1, "conv_capsule_types": [3], "iterations": 2},
        {"VoteQuadratic", "VoteMoments"},
    ),
}


def device():
    return torch.device("cpu" if is_interpreted() else "cuda")


def used():
    return {each.kernel.partition("(")[0] for each in twin.VERDICTS.values() if each.unused_because is None}


def trust(kernel, inputs):
    return twin.Verdict(repr(kernel), "", "")


def start(judge=twin.judge):
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=CACHES.name)  # A pass that was remembered would hide a fault.
    twin.VERDICTS.clear()
    twin.judge = judge
    torch.manual_seed(0)


def differentiate(function, inputs, grad=None):
    leaves = [each.detach().requires_grad_() for each in inputs]
    output = function(*leaves)
    if not output.requires_grad:
        return [output]
    return [output.detach(), *torch.autograd.grad(output, leaves, grad(output))]


def compare_kernel(name, dtype):
    start(trust)
    function, *shapes = CASES[name]
    # Every input is transposed in memory. Only the capsules are in `dtype`, as under autocast.
    inputs = [torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))) for shape in shapes]
    capsules = 1 if function is choice.residual_sum else 0
    inputs[capsules] = inputs[capsules].to(dtype)

    def grad(output):
        return torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(dtype).to(output)

    found = differentiate(function, [each.to(device()) for each in inputs], grad)
    assert len(used()) == 1, twin.VERDICTS
    with capsmodels.reference_paths():
        exact = differentiate(function, [each.double() for each in inputs], grad)
    share = 2e-5 if dtype == torch.float32 else 2**-7  # The interpreter truncates to bfloat16's 8 bits.
    for ours, right in zip(found, exact, strict=True):
        right = right.double()
        torch.testing.assert_close(ours.cpu().double(), right, rtol=0, atol=share * right.abs().max().item())
    assert found[0].dtype != torch.bool or 0 < found[0].sum() < found[0].numel()


def check_extremes():
    start(trust)
    x = torch.tensor([[0, 0, 0], [1e4, -1e4, 0], [-torch.inf, 1, 1], [-torch.inf] * 3, [torch.nan, 1, 2]])
    capsules = torch.stack([torch.zeros(3, 3), torch.ones(3, 3), 1e3 * torch.eye(3), x[[0, 1, 4]]])
    weights = torch.randn(3, 3, 3, 3)
    for function, *inputs in (
        (ops.entmax, x),
        (ops.squash, x[[0, 1, 4]]),
        (ops.householder, x[[0, 1, 0]]),
        (partial(ops.prune_mask, threshold=0.7), capsules[:3]),
        (ops.attention_routing, capsules, *weights[0]),
        (_routing(3), capsules, weights),
    ):
        with capsmodels.reference_paths():
            exact = function(*(each.double() for each in inputs))
        found = function(*(each.to(device()) for each in inputs)).cpu()
        torch.testing.assert_close(found, exact.to(found.dtype), equal_nan=True)
    assert len(used()) == 6


def small_model(name):
    shape, options, _ = MODELS[name]
    model = capsmodels.create_model(name.split()[0], shape, 3, **options)
    return model.to(device()), torch.rand(5, *shape).to(device()), (torch.arange(5) % 3).to(device())


def loss_and_gradients(model, images, labels):
    loss, scores = model(images, labels)
    return [loss, scores, *torch.autograd.grad(loss, list(model.parameters()))]


def assert_model_matches_float64(model, images, labels):
    with tensor_float32("none"):
        found = loss_and_gradients(model, images, labels)
    with capsmodels.reference_paths():
        exact = loss_and_gradients(model.double(), images.double(), labels)
    largest = max(each.abs().max().item() for each in exact[2:])
    for ours, right in zip(found, exact, strict=True):
        torch.testing.assert_close(ours.double(), right, rtol=0, atol=1e-4 * right.abs().max().item() + 1e-6 * largest)


def compare_model(name):
    start(trust)
    assert_model_matches_float64(*small_model(name))
    assert used() == MODELS[name][2]


def train_with_a_faulty_kernel(fault):
    """The warnings of a few steps, their losses, and the kernels that they used."""
    start()
    right = gpu.VoteAttention.backward
    faults = {
        "wrong": lambda *given: [each * 1.01 for each in right(*given)],
        "NaN": lambda *given: [each * torch.nan for each in right(*given)],
        "broken": lambda *given: 1 / 0,
    }
    with mock.patch.object(gpu.VoteAttention, "backward", faults[fault]):
        model, *batch = small_model("orthcaps_s")
        optimiser, losses = torch.optim.SGD(model.parameters(), 0.1), []
        with warnings.catch_warnings(record=True, action="always") as heard:
            for _ in range(2):
                optimiser.zero_grad()
                (loss := model(*batch)[0]).backward()
                optimiser.step()
                losses.append(loss.item())
        assert_model_matches_float64(model, *batch)
    return [str(each.message) for each in heard if each.category is UserWarning], losses, used()


def verdict_on_squash(width):
    start()
    for rows in (1, 3):
        x = torch.randn(rows, width, device=device(), requires_grad=True)
        ran = type(gpu.Squash().or_reference(x).grad_fn).__name__
    (verdict,) = twin.VERDICTS.values()
    return ran == "_TwinFunctionBackward", verdict.unused_because, verdict.is_fault


def check_first_calls_in_other_modes():
    x = torch.randn(3, 5, device=device(), requires_grad=True)
    start()
    state = torch.get_rng_state()
    with torch.inference_mode():
        ops.squash(x + 1)
    assert used() == {"Squash"} and torch.get_rng_state().equal(state)
    start()
    output = torch.utils.checkpoint.checkpoint(ops.squash, x, use_reentrant=False)
    (slope,) = torch.autograd.grad(output.sum(), x, create_graph=True)
    with capsmodels.reference_paths():
        (exact,) = torch.autograd.grad(ops.squash(x).sum(), x, create_graph=True)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (slope, exact)))
    assert used() == {"Squash"}


def doctor_on_a_wrong_kernel():
    start()
    doctor._cases, doctor._faulty_routings = lambda: [("capsnet", CAPSNET | {"input_shape": (1, 17, 17)})], list
    doctor.TIMED_BATCH, doctor.TIMED_SECONDS = 2, 1e-9
    with mock.patch.object(gpu.DynamicRouting, "_query_grad", lambda self, sums, grad: grad):
        report = doctor.examine()
    return json.loads(json.dumps(report)), doctor.describe(report)
