import copy
import itertools
import json
import os
import subprocess
import sys

import pytest
import torch

import capsmodels
from capsmodels import kernels, ops
from capsmodels.kernels.choice import matrix_products
from capsmodels.layers import ClassCapsules, SeparableCapsules
from capsmodels.layers.convolution import conv_stack
from tests.support.tensors import assert_equals

needs_compiler = pytest.mark.skipif(not kernels.compiler_works(), reason="no C compiler with OpenMP")
AVX2 = bool(torch.cpu.get_capabilities().get("avx2"))
STEM = {"FusedBatchNorm", *["DirectConvolution"] * AVX2}
WINOGRAD = {"WinogradConvolution"} if AVX2 else set()
ORTHCAPS = STEM | {"Squash", "Masking", "FlatSum", "FusedHouseholder"}
PROBE = """
import json, torch, capsmodels
v = capsmodels.ops.squash(torch.tensor([3.0, 4.0], requires_grad=True))
print(json.dumps({"fast": "Twin" in v.grad_fn.name(), "length": v.norm().item()}))
"""


def twins_behind(output):
    found, waiting, seen = set(), [output.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            found |= {type(node.twin).__name__} if hasattr(node, "twin") else set()
            waiting += [parent for parent, _ in node.next_functions]
    return found


def run_python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@needs_compiler
@pytest.mark.parametrize(
    ("name", "batch", "twins"),
    [
        ("capsnet", 1, {"Squash"}),
        ("capsnet", 24, {"Squash", "FusedDynamicRouting", "ConvolutionPair"}),
        ("orthcaps_s", 9, ORTHCAPS | WINOGRAD | {"FusedVoteAttention"}),
        ("orthcaps_d", 9, ORTHCAPS | {"Entmax15", "FusedAttention", "RectifiedDepthwise", "ResidualSum"}),
        ("efficient_capsnet", 9, STEM | {"FlatSum"}),
        ("cnn", 9, STEM | WINOGRAD),
    ],
)
def test_whole_models_take_the_fast_paths_and_agree_with_the_references(name, batch, twins):
    model, images, labels = capsmodels.create_model(name), torch.rand(batch, 1, 28, 28), torch.arange(batch) % 10
    with torch.no_grad():
        # Rounding would flip a few of a million ReLUs, and the jump in the gradient would hide a real error. So each
        # channel is moved well to one side of zero.
        for before, after in itertools.pairwise(model.modules()):
            if isinstance(after, torch.nn.ReLU) and name != "capsnet":
                before.bias.copy_(8.0 - 16 * (torch.arange(len(before.bias)) % 3 == 0))
    fast, _ = model.loss(images, labels)
    with capsmodels.reference_paths():
        plain, _ = model.loss(images, labels)
    assert twins_behind(fast) == twins and twins_behind(plain) == set()
    assert_equals(fast, plain, 1e-5)
    parameters = list(model.parameters())
    grads = [torch.cat([each.flatten() for each in torch.autograd.grad(x, parameters)]) for x in (fast, plain)]
    assert (grads[0] - grads[1]).norm() < 1e-4 * grads[1].norm()


@pytest.mark.parametrize("name", ["orthcaps_s", "orthcaps_d", "cnn"])
def test_one_images_gradient_in_eval_mode_is_that_of_the_references_in_a_batch(name):
    """Torch's batch norm runs here, on our channels-last maps, and a batch of one leaves their layout ambiguous."""
    options = {} if name == "cnn" else {"blocks": 1, "prune_threshold": "off"}
    model, images = capsmodels.create_model(name, (1, 8, 8), **options), torch.rand(9, 1, 8, 8)
    torch.optim.swa_utils.update_bn([images], model)  # Or the signal fades to nothing.
    model.eval()
    alone, both = images[:1].clone().requires_grad_(), images.double().requires_grad_()
    model(alone)[0, 3].backward()
    model.double()(both)[0, 3].backward()
    assert (alone.grad - both.grad[:1]).norm() < 1e-4 * both.grad.norm()


def test_capsnets_fused_convolutions_give_way_to_hooks_and_replaced_layers():
    model = copy.deepcopy(capsmodels.create_model("capsnet", conv_channels=64, primary_types=8))
    images, seen = torch.rand(16, 1, 28, 28), []
    fused = model(images)
    assert "ConvolutionPair" in twins_behind(fused)
    with model.encoder.stem[1].register_forward_hook(lambda *call: seen.append(call)):
        hooked = model(images)
    alone = "PanelConvolution" if kernels.compiler_works() else "ToomCookConvolution"
    assert len(seen) == 1 and alone in twins_behind(hooked)
    assert_equals(hooked, fused, 1e-6)
    model.encoder.stem[1] = torch.nn.Tanh()
    assert (model(images) - fused).abs().max() > 1e-4


@needs_compiler
@pytest.mark.parametrize("momentum", [0.1, None])
def test_fused_batch_norm_keeps_the_running_statistics_that_torch_does(momentum):
    ours = conv_stack(3, [5, 6], [2, 1])
    ours[1].momentum = momentum
    theirs = copy.deepcopy(ours)
    batches = 3 + 2 * torch.randn(3, 4, 3, 7, 9)
    sum(ours(batch).sum() for batch in batches).backward()
    with capsmodels.reference_paths():
        for batch in batches:
            theirs(batch)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(ours.eval()(batches[0]), torch.nn.Sequential(*theirs).eval()(batches[0]))


@pytest.mark.parametrize("index", range(4))
def test_every_module_of_a_fused_stack_is_seen_by_its_hook(index):
    gather, maps, seen = SeparableCapsules(2, 8).gather, torch.randn(3, 16, 5, 5), []
    with gather[index].register_forward_hook(lambda *call: seen.append(call[2].clone())):
        hooked = gather(maps)
    with capsmodels.reference_paths():
        assert_equals(torch.stack(seen), gather[: index + 1](maps)[None], 1e-5)
    assert_equals(hooked, gather(maps), 1e-5)


@needs_compiler
@pytest.mark.parametrize("matrix_units", [False, True])
@pytest.mark.parametrize("channels", [64, 72])
def test_under_autocast_matrix_units_replace_all_but_the_panel_convolution(monkeypatch, matrix_units, channels):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": matrix_units})
    model = capsmodels.create_model("capsnet", conv_channels=channels, primary_types=8)
    images = torch.rand(16, 1, 28, 28)
    with torch.autocast("cpu", torch.bfloat16):
        scores = model(images)
    assert ("ConvolutionPair" in twins_behind(scores)) == (channels == 64 or not matrix_units)
    assert_equals(scores.float(), model(images), 1e-2)


@needs_compiler
@pytest.mark.parametrize(
    ("features", "ours"), [({"avx512_bf16": True}, True), ({"avx512_bf16": True, "amx_bf16": True}, False), ({}, False)]
)
def test_under_autocast_our_convolution_runs_only_where_vectors_multiply_bfloat16_best(monkeypatch, features, ours):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    stack, images = conv_stack(3, [16], [2]), torch.rand(9, 3, 8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        maps = stack(images)
    assert ("DirectConvolution" in twins_behind(maps)) == (ours and kernels.compiler.LANES == 16)
    assert maps.dtype == torch.bfloat16
    assert_equals(maps.float(), stack(images), 5e-2)


@pytest.mark.parametrize("routing", ["simplified_attention", "dynamic"])
def test_a_fused_routing_is_seen_by_its_hook(routing):
    layer, children, seen = ClassCapsules(5, 8, 3, routing=routing), torch.randn(9, 5, 8), []
    with layer.routing.register_forward_hook(lambda *call: seen.append(call[2])):
        layer(children)
    assert_equals(torch.stack(seen), layer(children)[None], 1e-5)


@pytest.mark.parametrize("environment", [{"CC": "no-such-compiler"}, {"CAPSMODELS_REFERENCE": "1"}])
def test_the_references_run_without_a_compiler_or_on_request(environment):
    assert run_python(PROBE, **environment) == {"fast": False, "length": pytest.approx(25 / 26)}


@needs_compiler
def test_an_unusable_cache_costs_only_a_compilation(tmp_path):
    (tmp_path / "a file").touch()
    assert run_python(PROBE, XDG_CACHE_HOME=str(tmp_path / "a file")) == {
        "fast": True,
        "length": pytest.approx(25 / 26),
    }


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.parametrize("learns", [False, True])
def test_large_matrix_products_and_their_gradients_are_torchs(stack, learns):
    torch.manual_seed(0)
    square, wide = torch.randn(stack, 257, 257, requires_grad=learns), torch.randn(stack, 257, 4099) / 64
    for left, right in ((square, wide), (wide, wide.mT)):
        product = matrix_products(left, right)
        torch.testing.assert_close(product, (left.double() @ right.double()).float())
    if learns:
        (found,) = torch.autograd.grad(matrix_products(square, wide).sum(), square)
        torch.testing.assert_close(found, wide.sum(2)[:, None].expand_as(square))


def test_functional_transforms_see_through():
    x = torch.randn(5)
    expected = torch.autograd.functional.jacobian(ops.entmax, x.double())
    assert_equals(torch.func.jacrev(ops.entmax)(x), expected, 1e-6)
    assert_equals(torch.func.jacfwd(ops.entmax)(x), expected, 1e-6)
    assert_equals(torch.autograd.functional.jacobian(ops.entmax, x, vectorize=True), expected, 1e-6)


def test_using_the_library_changes_no_global_state_and_loads_no_pipeline():
    code = """
import json, os, sys, torch
def state():
    return [torch.get_num_threads(), str(torch.get_default_dtype()), torch.get_float32_matmul_precision(),
            torch.get_rng_state().tolist(), dict(os.environ), (torch.tensor(1e-39) * 1).item()]
before = state()
from capsmodels import create_model, list_models, load_model, ops
list_models(), ops.squash(torch.ones(3))
print(json.dumps([state() == before, sorted({"ray", "mlflow", "dvc", "pydantic", "torchvision"} & set(sys.modules))]))
"""
    assert run_python(code) == [True, []]
