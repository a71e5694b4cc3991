"""Triton's compiler needs no card, and its `cuobjdump` says what a kernel keeps outside the registers."""

import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import capsmodels
from capsmodels.kernels import gpu
from capsmodels.kernels.gpu.launching import recorded_launches
from capsmodels.layers import ResidualBlock
from tests.support.triton_cases import CASES

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.slow
SHARED_BYTES = {75: 64 * 1024, 80: 99 * 1024, 90: 227 * 1024}  # sm_86 runs the code of sm_80, and has the least.
MODELS = [(name, None) for name in ("capsnet", "orthcaps_s", "orthcaps_d", "matrix_capsnet")] + [
    ("orthcaps_d", "authors")
]


def default_launches(dtype):
    """`meta` has no autocast, so its types are made by hand: all in `dtype` but the sums along a block's shortcuts."""
    with recorded_launches() as launches:
        for name, preset in MODELS:
            model = capsmodels.create_model(name, preset=preset).to("meta", dtype)
            for block in (each for each in model.modules() if isinstance(each, ResidualBlock)):
                block.gains.data = block.gains.float()
                for layer in block.layers:
                    layer.register_forward_pre_hook(lambda _, given: given[0].to(dtype))
                block.register_forward_hook(lambda _, given, output: output.to(dtype))
            images = torch.empty(128, 1, 28, 28, device="meta", dtype=dtype)
            model(images, torch.empty(128, dtype=torch.long, device="meta"))[0].backward()
    return launches


def compiled(launches, architecture, monkeypatch):
    """Each different kernel, specialised as a launch on such a card would specialise it."""
    card = SimpleNamespace(
        get_current_device=lambda: architecture,
        get_current_stream=lambda device: None,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", architecture, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", card)
    return {
        each.kernel.warmup(*each.reads, *each.writes, *each.sizes, **each.constants, num_warps=each.warps, grid=(1,))
        for each in launches
    }


@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_every_kernel_compiles_and_spills_no_registers_at_the_default_shapes(architecture, tmp_path, monkeypatch):
    if architecture < 80:
        for module in ("votes", "shared_votes"):
            monkeypatch.setattr(f"capsmodels.kernels.gpu.{module}.products_on", lambda *_: "ieee")
    kernels = compiled(default_launches(torch.float32) + default_launches(torch.bfloat16), architecture, monkeypatch)
    for kernel in kernels:
        (binary := tmp_path / "kernel.cubin").write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary], text=True)
        assert re.findall(r"(?:STACK|LOCAL):(\d+)", usage) == ["0", "0"], (kernel.src.constants, usage)
        assert kernel.metadata.target.arch == architecture and kernel.metadata.shared <= SHARED_BYTES[architecture]
        assert not re.search(r"inputPrecision = tf32 .*xf32> \*", kernel.asm["ttir"]), "A product rounds to TF32."
        on_tensor_cores = bool(re.search(r"mma\S*\.(bf16|tf32)", kernel.asm["ptx"]))
        assert on_tensor_cores == ("PRODUCTS" in kernel.src.fn.arg_names and architecture >= 80)
    written = "".join(path.read_text() for path in Path(gpu.__file__).parent.glob("*.py"))
    assert {kernel.name for kernel in kernels} == set(re.findall(r"do_not_specialize.*\ndef (\w+)", written))


@pytest.mark.parametrize("name", [name for name in CASES if "softmax" in name or "leaky" in name or "one" in name])
def test_the_options_and_shapes_that_no_default_model_has_compile_too(name, monkeypatch):
    function, *shapes = CASES[name]
    with recorded_launches() as launches:
        function(*(torch.empty(shape, device="meta", requires_grad=True) for shape in shapes)).sum().backward()
    assert compiled(launches, 80, monkeypatch)


def test_the_largest_capsules_that_take_the_routing_kernel_fit_in_shared_memory(monkeypatch):
    inputs = (torch.empty(shape, device="meta", requires_grad=True) for shape in ((128, 100, 64), (10, 100, 64, 64)))
    with recorded_launches() as launches:
        gpu.DynamicRouting(2, False).or_reference(*inputs).sum().backward()
    assert max(kernel.metadata.shared for kernel in compiled(launches, 80, monkeypatch)) <= SHARED_BYTES[80]
