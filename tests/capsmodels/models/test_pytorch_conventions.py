import copy
import pickle

import onnxruntime
import pytest
import torch
from torch.nn.utils import prune

import capsmodels
from tests.support.models import EVERY_MODEL, TINY_OPTIONS, digits
from tests.support.tensors import assert_equals

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def warmed(name, **options):
    """A model whose batch norms have seen digits, so that its scores are far from zero and depend on the image."""
    model = capsmodels.create_model(name, **options)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model(digits()[0][:16])
    return model.eval()


def finite_gradients(model):
    return all(each.grad.isfinite().all() for each in model.parameters())


@EVERY_MODEL
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_dtypes(name, dtype):
    model, images = warmed(name), digits()[0][:1]
    expected = model(images)
    scores = model.to("cpu", dtype)(images.to(dtype))
    assert scores.dtype == dtype
    assert_equals(scores.float(), expected, 1e-5 if dtype == torch.float64 else 0.05)


@EVERY_MODEL
def test_autocast(name):
    model, images, labels = warmed(name, input_shape=(1, 28, 28)), digits()[0][:1], digits()[1][:1]
    with torch.autocast("cpu", torch.bfloat16):
        loss, _ = model.loss(images, labels)
    loss.backward()
    assert finite_gradients(model)
    assert_equals(loss, model.loss(images, labels)[0], 0.05)


@EVERY_MODEL
def test_copies_are_equal_and_independent(name):
    model, images = warmed(name), digits()[0][:2]
    expected, restored = model(images), capsmodels.create_model(name).eval()
    restored.load_state_dict(model.state_dict())
    copies = [restored, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for parameter in model.parameters():
        parameter.data.zero_()
    assert all(torch.equal(each(images), expected) for each in copies)


@EVERY_MODEL
def test_compiles_as_one_graph(name):
    torch.compiler.reset()
    model, (images, labels) = capsmodels.create_model(name), (each[:4] for each in digits())
    loss, scores = torch.compile(model.loss, fullgraph=True, backend="eager")(images, labels)
    loss.backward()
    assert finite_gradients(model)
    assert_equals(scores, model(images), 1e-4)


@pytest.mark.slow
def test_the_default_compiler_gives_the_same_loss_and_gradients():
    model, (images, labels) = capsmodels.create_model("orthcaps_s"), (each[:4] for each in digits())
    losses = [run(images, labels)[0] for run in (torch.compile(model.loss, fullgraph=True), model.loss)]
    assert_equals(*losses, 1e-5)
    for compiled, eager in zip(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses), strict=True):
        assert_equals(compiled, eager, 1e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in capsmodels.list_models() if name not in ("orthcaps_d", "matrix_capsnet")),
        pytest.param("orthcaps_d", {"blocks": 3}, marks=pytest.mark.slow),
        pytest.param("matrix_capsnet", {}, marks=pytest.mark.slow),
        pytest.param("capsnet", {"conv_capsule_types": [4], "tolerance": 0.01, "leaky": True}, marks=pytest.mark.slow),
        pytest.param("orthcaps_s", {"alpha": 2, "prune_scope": "map", "blocks": 1}, marks=pytest.mark.slow),
        pytest.param("orthcaps_s", {"preset": "authors", "blocks": 1}, marks=pytest.mark.slow),
    ],
)
def test_exported_at_batch_2_it_matches_at_batches_1_and_5(name, options, tmp_path):
    model, images = warmed(name, **options), digits()[0]
    batch = torch.export.Dim("batch", min=1, max=1024)
    program = torch.export.export(model, (images[:2].clone(),), dynamic_shapes=({0: batch},)).module()
    capsmodels.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    for given in (images[2:3], images[3:8]):
        assert_equals(program(given), model(given), 1e-4)
        assert_equals(model(given), session.run(["scores"], {"images": given.numpy()})[0], 1e-4)


def test_a_pruned_model_is_exported_with_its_scores(tmp_path):
    model, images = warmed("cnn", channels=[4]), digits()[0][:2]
    prune.l1_unstructured(model.output, "weight", 0.5)
    capsmodels.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    assert_equals(model(images), session.run(["scores"], {"images": images.numpy()})[0], 1e-5)


@EVERY_MODEL
def test_repr_names_the_model_and_its_shapes(name):
    assert f"{name}: 3x32x40 -> 7 classes" in repr(capsmodels.create_model(name, (3, 32, 40), 7))


@needs_cuda
@EVERY_MODEL
def test_cuda_matches_the_cpu_and_a_step_never_waits_for_the_host(name):
    model, (images, labels) = warmed(name).double(), (each[:8] for each in digits())
    expected = model(images.double())
    images, labels = images.cuda(), labels.cuda()
    assert_equals(model.cuda()(images.double()).cpu(), expected, 1e-8)
    model.float().train()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            loss, _ = model.loss(images, labels)
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert finite_gradients(model)


@pytest.mark.parametrize("name", capsmodels.list_models())
def test_a_model_and_its_summary_print_in_any_encoding(name):
    model = capsmodels.create_model(name, **TINY_OPTIONS[name])
    assert f"{model}{capsmodels.summary(model)}".isascii()


@pytest.mark.slow
def test_a_decoder_compiles_under_bfloat16_autocast():
    decoder, capsules = capsmodels.layers.Decoder(3, 4, (1, 2, 2)), torch.rand(5, 3, 4).bfloat16()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        drawn = [run(capsules, torch.arange(5) % 3) for run in (torch.compile(decoder), decoder)]
    torch.testing.assert_close(*drawn, atol=0.02, rtol=0)
