import copy
import io
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import capsmodels
from capsmodels import UserError, create_model, ops
from capsmodels.common.shipped import shipped_weights
from tests.support.models import EVERY_MODEL, TINY_OPTIONS, digits
from tests.support.tensors import assert_equals

STORED = Path(__file__).parents[2] / "fixtures/saved-models"
UNNORMALISED = STORED / "cnn-residual-v1.safetensors"  # An older file's range follows from its normalisation.
NORMALISED = sorted(set(STORED.glob("*")) - {UNNORMALISED})
FAR = {
    "to 255": (lambda x: 255 * x, r"from 0 to 1, but these images run from 0 to 255\. Use images / 255"),
    "standardised": (lambda x: (x - 0.1307) / 0.3081, r"from -0\.424 to 2\.82\. .*leave out transforms\.Normalize"),
    "from -1": (lambda x: 2 * x - 1, r"leave out transforms\.Normalize"),
    "one image of the batch": (lambda x: torch.cat([x[1:], 2 * x[:1] - 1]), "from -1 to 1"),
}
NEAR = {
    "ringing": lambda x: 1.2 * x - 0.1,
    "an attack that does not clip": lambda x: x + 0.3 * torch.randn_like(x).sign(),
    "noise": lambda x: x + 0.2 * torch.randn_like(x),
    "no image": lambda x: x[:0],
}


@pytest.fixture
def images():
    return digits()[0][:8].clone()


@pytest.fixture
def mnist():
    return create_model("orthcaps_s", pretrained="mnist")


def tiny(name="cnn"):
    return create_model(name, **TINY_OPTIONS.get(name, {}))


def stepped(model, images):
    """With a loss and an update of the user's own."""
    ops.margin_loss(model(images), torch.arange(len(images))).backward()
    for parameter in (each for each in model.parameters() if each.grad is not None):
        parameter.data -= 0.1 * parameter.grad
    return model.eval()


def through_a_checkpoint(model):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    restored = tiny().eval()
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    return restored


COPIES = [
    lambda model: model,
    copy.deepcopy,
    through_a_checkpoint,
    lambda model: capsmodels.model_from_bytes(capsmodels.model_to_bytes(model)),
]


@pytest.mark.parametrize("case", FAR)
def test_input_far_outside_the_range_of_training_is_refused_with_the_remedy(case, mnist, images):
    change, message = FAR[case]
    for call in (mnist, mnist.logits, mnist.encode, lambda x: mnist(x, torch.arange(8))):
        with pytest.raises(UserError, match=message):
            call(change(images))


@pytest.mark.parametrize("case", NEAR)
def test_a_small_overshoot_passes_unchanged(case, images):
    model, near = stepped(tiny(), images), NEAR[case](images)
    scores = model(near)
    model.input_range = None
    assert torch.equal(scores, model(near))


@pytest.mark.parametrize("path", [*shipped_weights().values(), *NORMALISED], ids=lambda path: path.stem)
def test_shipped_and_older_files_know_their_range(path):
    model = capsmodels.load_model(path)
    with pytest.raises(UserError, match="images / 255"):
        model(255 * torch.rand(1, *model.input_shape))


def test_an_older_file_that_says_nothing_of_its_input_takes_any(images):
    assert capsmodels.load_model(UNNORMALISED).input_range is None
    model = stepped(tiny(), 255 * images)
    content = capsmodels.model_to_bytes(model).replace(b"input_range", b"never_heard")
    assert torch.equal(capsmodels.model_from_bytes(content)(255 * images), model(255 * images))


@EVERY_MODEL
def test_a_model_takes_any_range_until_a_step_has_trained_it(name, images):
    model = tiny(name)
    model(images)
    assert model.eval()(100 * torch.randn_like(images)).isfinite().all()
    with pytest.raises(UserError, match="images / 255"):
        stepped(model.train(), images)(255 * images)


@pytest.mark.parametrize("copied", COPIES)
@pytest.mark.parametrize("scale", ["to 255", "standardised"])
def test_the_range_is_that_of_the_users_own_loop_and_is_kept(copied, scale, images):
    scaled = FAR[scale][0](images)
    plain, model = stepped(tiny(), images), stepped(tiny(), scaled)
    assert_equals(copied(model)(scaled), model(scaled), 1e-6)
    assert copied(model).input_range == (min(0, scaled.min().item()), scaled.max().item())
    with pytest.raises(UserError, match="Scale them as in training"):
        copied(model)(10 * scaled)
    with pytest.raises(UserError, match="trained on values from 0 to 1,"):
        copied(plain)(scaled)


def test_it_is_refused_without_gradients_even_if_eval_was_forgotten(mnist, images):
    with torch.no_grad(), pytest.raises(UserError, match="images / 255"):
        mnist.train()(255 * images)


def test_a_model_to_fine_tune_has_the_range_of_its_weights_until_training_widens_it(images):
    model, scaled = create_model("orthcaps_s", pretrained="mnist", num_classes=12), 2 * images - 1
    with pytest.raises(UserError, match="Normalize"):
        model.eval()(scaled)
    assert stepped(model.train(), scaled).input_range == (-1, 1)


def test_a_running_average_of_the_buffers_still_takes_pixels(images):
    average, model = tiny().eval(), COPIES[-1](stepped(tiny(), images))
    for ours, theirs in zip(average.buffers(), model.buffers(), strict=True):
        ours.copy_(0.99 * ours + 0.01 * theirs)
    assert average(images).shape == (8, 10) and average.input_range == (0, 1)


def test_the_range_can_be_set(mnist, images):
    mnist.input_range = (-1, 1)
    assert mnist(2 * images - 1).shape == (8, 10)
    with pytest.raises(UserError, match=r"input_range: expected \(low, high\)"):
        mnist.input_range = (1, 0)


def test_a_compiled_model_learns_its_range_and_keeps_to_it(images):
    torch.compiler.reset()
    model = torch.compile(tiny(), fullgraph=True, backend="aot_eager")
    assert_equals(stepped(model, 2 * images - 1)(2 * images - 1), model._orig_mod(2 * images - 1), 1e-6)
    with pytest.raises(UserError, match="trained on values from -1 to 1,"):
        model(255 * images)


def test_a_training_step_reads_no_value(images, monkeypatch):
    model = stepped(tiny(), images).train()
    for reading in ("item", "tolist", "__bool__", "__float__", "cpu", "numpy"):
        monkeypatch.setattr(torch.Tensor, reading, None)
    model(3 * images, torch.arange(8))[0].backward()
    monkeypatch.undo()
    assert model.input_range == (0, 3)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
def test_traces_and_transforms_of_a_trained_model_give_its_scores(images):
    model = stepped(tiny(), images)
    expected, any_example = model(images), 100 * torch.randn_like(images)
    program = torch.export.export(model, (any_example,))
    assert "capsmodels" not in program.graph_module.code
    assert_equals(program.module()(images), expected, 1e-6)
    assert_equals(torch.jit.trace(model, any_example, check_trace=False)(images), expected, 1e-6)
    assert_equals(torch.vmap(model)(images[:, None])[:, 0], expected, 1e-6)
    (gradient,) = torch.autograd.grad(model(images.requires_grad_())[0, 0], images)
    assert_equals(torch.func.grad(lambda x: model(x)[0, 0])(images), gradient, 1e-6)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert model(torch.empty(2, 1, 28, 28)).shape == (2, 10)
    assert model.to("meta")(images.to("meta")).shape == (8, 10)


def test_weights_still_load_into_a_model_built_on_the_meta_device(images):
    trained = stepped(tiny(), images)
    plain = safetensors.torch.load(safetensors.torch.save(trained.state_dict()))
    for weights, known in [(trained.state_dict(), (0, 1)), (plain, None)]:
        with torch.device("meta"):
            model = tiny().eval()
        model.load_state_dict(weights, assign=True)
        assert torch.equal(model.cpu()(images), trained(images)) and model.input_range == known


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_trained_model_can_be_captured_in_a_cuda_graph(mnist, images):
    model, images, graph = mnist.cuda(), images.cuda(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = model(images)
        with torch.cuda.graph(graph):
            scores = model(images)
    graph.replay()
    torch.testing.assert_close(scores, expected)
