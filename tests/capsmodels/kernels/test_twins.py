"""Every fast path against its reference in float64: outputs, every gradient, and second derivatives."""

import pytest
import torch

from capsmodels import kernels, ops, reference_paths
from capsmodels.kernels.attention import FusedAttention
from capsmodels.kernels.convolution import DirectConvolution, WinogradConvolution
from capsmodels.kernels.convolution_pair import ConvolutionPair
from capsmodels.kernels.dynamic import FusedDynamicRouting, FusedVoteAttention
from capsmodels.kernels.feature_maps import FusedBatchNorm, RectifiedDepthwise
from capsmodels.kernels.householder import FusedHouseholder, householder_by_halves, householder_by_solve
from capsmodels.kernels.mixing import mix_in_c, mix_in_torch
from capsmodels.kernels.panels import PanelConvolution
from capsmodels.kernels.rows import Entmax15, Squash
from capsmodels.kernels.scaling import FlatSum, Masking, ResidualSum
from capsmodels.kernels.toom_cook import ToomCookConvolution
from capsmodels.reference.householder import householder

needs_compiler = pytest.mark.skipif(not kernels.compiler_works(), reason="no C compiler with OpenMP")


def case(twin, *shapes, scale=1.0):
    marks = [] if getattr(getattr(twin, "second", twin), "mix", None) is mix_in_torch else [needs_compiler]
    return pytest.param(twin, shapes, scale, id=f"{type(twin).__name__}{list(shapes)}", marks=marks)


ON_MAPS = [
    case(FusedBatchNorm(1e-5, False), (7, 56, 9, 5), (56,), (56,)),
    case(FusedBatchNorm(1e-5, True), (3, 5, 3, 4), (5,), (5,)),
    case(RectifiedDepthwise(1), (3, 32, 7, 5), (32, 1, 3, 3)),
    case(RectifiedDepthwise(2), (2, 16, 4, 7), (16, 1, 3, 3)),
    case(Masking(torch.arange(105).view(7, 3, 5) % 4 > 0), (7, 3, 5, 8)),
    case(ResidualSum(), (3, 4, 2, 5, 8), (5, 8), (3, 4, 2, 5, 8)),
    case(FlatSum(), (3, 4, 2, 5, 8), (4, 2, 5, 8)),
    case(Squash(), (37, 19)),
    case(FusedAttention(1.5), (3, 7, 5, 16, 8), *[(8, 8)] * 3, scale=0.7),
]
TWINS = pytest.mark.parametrize(
    ("twin", "shapes", "scale"),
    [
        *ON_MAPS,
        *(case(twin, shape) for twin in (Squash(), Entmax15()) for shape in [(1, 1), (3, 7, 19), (700, 16), (2, 1152)]),
        case(Entmax15(), (9, 300), scale=0.01),
        case(Entmax15(), (9, 10), scale=10),
        case(FusedAttention(1.5), (1, 16, 8), *[(8, 8)] * 3, scale=0.7),
        case(FusedAttention(1.5), (11, 3, 5), *[(5, 5)] * 3),
        case(FusedAttention(1), (11, 3, 5), *[(5, 5)] * 3),
        case(FusedDynamicRouting(3, False), (1, 1152, 8), (10, 1152, 16, 8), scale=0.3),
        case(FusedDynamicRouting(1, False), (19, 5, 8), (3, 5, 16, 8), scale=0.5),
        case(FusedDynamicRouting(5, False), (17, 7, 11), (3, 7, 5, 11), scale=0.5),
        case(FusedDynamicRouting(2, True), (8, 7, 11), (1, 7, 5, 11), scale=0.5),
        case(FusedDynamicRouting(3, False), (9, 7, 11), (4, 7, 5, 11), (4, 5), scale=0.5),
        case(FusedDynamicRouting(3, True), (9, 7, 11), (4, 7, 5, 11), scale=0.5),
        case(FusedVoteAttention(1.5), (19, 16, 8), (10, 16, 16, 8), scale=0.4),
        case(FusedVoteAttention(1), (9, 7, 11), (4, 7, 5, 11), scale=0.5),
        case(FusedHouseholder(), (10, 7, 8, 16)),
        case(FusedHouseholder(), (9, 3)),
        case(DirectConvolution(2, (2, 2)), (3, 1, 11, 14), (32, 1, 5, 5), scale=0.5),
        case(DirectConvolution(2, (1, 1)), (5, 48, 7, 6), (56, 48, 3, 3), (56,), scale=0.3),
        case(DirectConvolution(1, (0, 0)), (3, 5, 13, 12), (83, 5, 1, 1), (83,)),
        case(DirectConvolution(3, (3, 0)), (1, 7, 4, 9), (3, 7, 2, 4)),
        case(WinogradConvolution(), (5, 32, 14, 9), (56, 32, 3, 3), (56,), scale=0.3),
        case(WinogradConvolution(), (3, 21, 1, 6), (83, 21, 3, 3)),
        case(
            ConvolutionPair(PanelConvolution(), direct=True),
            (9, 2, 11, 14),
            (32, 2, 3, 3),
            (32,),
            (32, 32, 9, 9),
            scale=0.3,
        ),
        *(
            case(ConvolutionPair(ToomCookConvolution(mix_in_torch)), images, (5, images[1], 3, 3), (5,), (4, 5, 9, 9))
            for images in [(1, 1, 11, 11), (19, 2, 25, 14)]
        ),
        *(
            case(ToomCookConvolution(mix), images, (filters, images[1], 9, 9))
            for mix in (mix_in_c, mix_in_torch)
            for images, filters in [((1, 3, 9, 9), 2), ((11, 71, 20, 20), 5), ((3, 5, 24, 47), 6)]
        ),
        case(PanelConvolution(), (1, 32, 9, 9), (32, 32, 9, 9)),
        case(PanelConvolution(), (11, 64, 20, 20), (96, 64, 9, 9), scale=0.3),
        case(PanelConvolution(), (3, 64, 24, 47), (32, 64, 9, 9), scale=0.3),
    ],
)


def assert_matches(actual, expected, tolerance=2e-5):
    """Equal to within `tolerance` of the largest expected value, or of 1."""
    for ours, theirs in zip(actual, expected, strict=True):
        limit = tolerance * max(1, theirs.abs().max().item())
        torch.testing.assert_close(ours.double(), theirs.double(), atol=limit, rtol=0)


def random_like(shape, contiguous):
    if contiguous:
        return torch.randn(shape)
    return torch.randn(*reversed(shape), 2)[..., 1].permute(*reversed(range(len(shape))))


@TWINS
@pytest.mark.parametrize("contiguous", [True, False])
def test_outputs_and_gradients(twin, shapes, scale, contiguous):
    inputs = [random_like(shape, contiguous).mul_(scale).requires_grad_() for shape in shapes]
    fast, plain = twin(*inputs), twin.reference(*(each.double() for each in inputs))
    grad = random_like(fast.shape, contiguous)
    expected = torch.autograd.grad(plain, inputs, grad.double())
    assert_matches([fast], [plain])
    for retain_graph in (True, False):  # A retained graph must give the same again.
        assert_matches(torch.autograd.grad(fast, inputs, grad, retain_graph=retain_graph), expected)


@TWINS
def test_each_gradient_alone(twin, shapes, scale):
    values = [scale * torch.randn(shape) for shape in shapes]
    for wanted in range(len(values)):
        inputs = [each.clone().requires_grad_(number == wanted) for number, each in enumerate(values)]
        outputs = twin(*inputs), twin.reference(*(each.double() for each in inputs))
        # Within one radian: the sine of a large output would magnify its rounding. The gradients keep their size.
        radius = max(1, outputs[1].abs().max().item())
        losses = (radius * (output / radius).sin().sum() for output in outputs)
        assert_matches(*(torch.autograd.grad(loss, inputs[wanted]) for loss in losses), 1e-4)


@pytest.mark.parametrize(("twin", "shapes", "scale"), ON_MAPS)
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_map_in_bfloat16_costs_only_the_rounding_of_the_results(twin, shapes, scale, create_graph):
    first, *others = (scale * torch.randn(shape) for shape in shapes)
    narrow, wide = (
        [each.requires_grad_() for each in (x, *others)] for x in (first.bfloat16(), first.bfloat16().float())
    )
    ours, theirs = twin(*narrow), twin.reference(*wide)
    with torch.autocast("cpu", torch.bfloat16):
        assert ours.dtype == twin.reference(*narrow).dtype
    grad = torch.randn_like(ours)
    found = ours, *torch.autograd.grad(ours, narrow, grad, create_graph=create_graph)
    for actual, expected in zip(found, (theirs, *torch.autograd.grad(theirs, wide, grad.float())), strict=True):
        half_a_step = torch.finfo(actual.dtype).eps / 2
        torch.testing.assert_close(actual.float(), expected, rtol=half_a_step, atol=2e-5 * expected.abs().max().item())


@needs_compiler
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("channels", "stride"), [(1, 2), (7, 1), (48, 2)])
def test_a_convolution_in_bfloat16_rounds_its_operands_and_results_and_nothing_between(stored, channels, stride):
    x, weight, bias = torch.randn(5, channels, 9, 6).to(stored), torch.randn(56, channels, 3, 3), torch.randn(56)
    weight = weight.bfloat16().float() if channels == 1 else weight  # An image's gradient has the filters unrounded.
    given = [each.requires_grad_() for each in (x, weight, bias)]
    rounded = [each.detach().double().requires_grad_() for each in (x.bfloat16(), weight.bfloat16(), bias)]
    ours = DirectConvolution(stride, (1, 1), torch.bfloat16)(*given)
    theirs, grad = torch.conv2d(*rounded, stride, 1), torch.randn_like(ours)
    assert ours.dtype == torch.bfloat16
    found = ours, *torch.autograd.grad(ours, given, grad)
    for actual, expected in zip(found, (theirs, *torch.autograd.grad(theirs, rounded, grad.double())), strict=True):
        half_a_step = torch.finfo(actual.dtype).eps / 2
        torch.testing.assert_close(actual.double(), expected, rtol=half_a_step, atol=2e-5 * expected.abs().max().item())


@TWINS
def test_second_derivatives(twin, shapes, scale):
    inputs = [(scale * torch.randn(shape)).requires_grad_() for shape in shapes]

    def curvature(output):
        # Weighted, since batch norm holds the plain sum of squares constant and leaves only rounding to compare.
        weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(0))
        slopes = torch.autograd.grad((weights * output.square()).sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), inputs)

    assert_matches(curvature(twin(*inputs)), curvature(twin.reference(*inputs)), 1e-4)


@needs_compiler
@pytest.mark.parametrize("create_graph", [False, True])
def test_one_matrix_as_query_key_and_value(create_graph):
    capsules, matrix, twin = torch.randn(5, 3, 5), torch.randn(5, 5, requires_grad=True), FusedAttention(1.5)
    outputs = (run(capsules, matrix, matrix, matrix) for run in (twin, twin.reference))
    assert_matches(*(torch.autograd.grad(output.sum(), matrix, create_graph=create_graph) for output in outputs))


@pytest.mark.parametrize("fast", [householder_by_solve, householder_by_halves])
@pytest.mark.parametrize("shape", [(1, 4), (7, 7), (3, 2, 8, 16), (64, 64), (9, 3)])
@pytest.mark.parametrize("contiguous", [True, False])
def test_householder_products(fast, shape, contiguous):
    vectors = random_like(shape, contiguous).requires_grad_()
    outputs = fast(vectors), householder(vectors.double())
    grad = torch.randn_like(outputs[0])
    assert_matches(*([output, *torch.autograd.grad((output * grad).sum(), vectors)] for output in outputs))


@needs_compiler
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 5, 3), (700, 16, 8)])
@pytest.mark.parametrize("contiguous", [True, False])
def test_pruning(shape, contiguous):
    capsules = random_like(shape, contiguous)
    with reference_paths():
        expected = ops.prune_mask(capsules, 0.4)
    assert torch.equal(ops.prune_mask(capsules, 0.4), expected)
