"""Chooses, by device and shape, between each reference and its fast twins in C and in Triton."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad

from capsmodels.kernels import gpu, rows
from capsmodels.kernels.attention import FusedAttention
from capsmodels.kernels.compiler import LANES, STORED, compiler_works
from capsmodels.kernels.convolution import DirectConvolution, WinogradConvolution, fills_tiles, spreads_pixels
from capsmodels.kernels.convolution_pair import ConvolutionPair
from capsmodels.kernels.dynamic import FusedDynamicRouting, FusedVoteAttention
from capsmodels.kernels.em import FusedRound, fused_em
from capsmodels.kernels.feature_maps import FusedBatchNorm, RectifiedDepthwise
from capsmodels.kernels.gpu.availability import is_interpreted, why_no_triton
from capsmodels.kernels.gpu.launching import is_recording
from capsmodels.kernels.householder import FusedHouseholder, householder_by_halves, householder_by_solve
from capsmodels.kernels.mixing import mix_in_c, mix_in_torch
from capsmodels.kernels.panels import PANEL, PanelConvolution
from capsmodels.kernels.pointers import is_dense
from capsmodels.kernels.scaling import FlatSum, Masking, ResidualSum
from capsmodels.kernels.toom_cook import ToomCookConvolution, saves_work
from capsmodels.reference import attention, pruning
from capsmodels.reference.em import Gaussians, Mixture
from capsmodels.reference.entmax import entmax as reference_entmax
from capsmodels.reference.householder import householder as reference_householder
from capsmodels.reference.modes import is_eager, is_traced
from capsmodels.reference.precision import autocast_is_on
from capsmodels.reference.squash import squash as reference_squash

# The C kernels work on a few arrays of this many lanes, which have to stay in cache.
LARGEST_ROW = 4096
# The direct convolution packs its filters on one thread, which these repay.
FEWEST_IMAGES, LARGEST_FILTERS = 8, 2**18
LARGE_PRODUCT = 2**28  # multiply-adds
ONEDNN_BLOCK = 16  # channels

_references_forced = ContextVar("references_forced", default=False)


@contextmanager
def reference_paths() -> Iterator[None]:
    """Within the block only the plain references run. CAPSMODELS_REFERENCE=1 does the same for a whole process.

    Example:
        >>> with capsmodels.reference_paths():
        ...     scores = model(images)
    """
    token = _references_forced.set(True)
    try:
        yield
    finally:
        _references_forced.reset(token)


def squash(s: Tensor, dim: int) -> Tensor:
    if dim in (-1, s.ndim - 1) and _in_triton(s):
        return gpu.Squash().or_reference(_stacked(s, 1)).view(s.shape)
    if dim in (-1, s.ndim - 1) and _compiled(s) and s.shape[-1] <= LARGEST_ROW:
        return rows.Squash()(s)
    return reference_squash(s, dim)


def entmax(x: Tensor, alpha: float, dim: int) -> Tensor:
    if alpha == 1.5 and _in_triton(x):
        moved = x.movedim(dim, -1)
        return gpu.Entmax15().or_reference(_stacked(moved, 1)).view(moved.shape).movedim(-1, dim)
    if alpha == 1.5 and _compiled(x) and x.shape[dim] <= LARGEST_ROW:
        return rows.Entmax15()(x.movedim(dim, -1)).movedim(-1, dim)
    return reference_entmax(x, alpha, dim)


def prune_mask(capsules: Tensor, threshold: float) -> Tensor:
    if _in_triton(capsules):
        return gpu.PruneMask(threshold).or_reference(_stacked(capsules, 2)).view(capsules.shape[:-1])
    if _compiled(capsules) and capsules.shape[-2] * capsules.shape[-1] <= LARGEST_ROW:
        return rows.prune_mask(capsules, threshold)
    return pruning.prune_mask(capsules, threshold)


def masked(capsules: Tensor, kept: Tensor) -> Tensor:
    twin = Masking(kept)
    return twin(capsules) if _compiled(capsules, kept) and kept.dtype == torch.bool else twin.reference(capsules)


def residual_sum(shortcut: Tensor, change: Tensor, gain: Tensor) -> Tensor:
    is_stored = change.dtype in STORED and gain.dtype == torch.float32
    if is_stored and shortcut.shape == change.shape and _in_triton(change, gain, shortcut):
        return gpu.ResidualSum().or_reference(_stacked(change, 2), gain, _stacked(shortcut, 2)).view(change.shape)
    twin = ResidualSum()
    fits = _as_stored(change, gain) and _compiled(shortcut) and shortcut.shape == change.shape
    run = twin if fits else twin.reference
    # A gain for every channel broadcasts along whole rows, which is several times faster on a CPU.
    return run(change, gain.expand(change.shape[-2:]).contiguous(), shortcut)


def flat_sum(capsule_map: Tensor, weight: Tensor) -> Tensor:
    twin = FlatSum()
    return (twin if _as_stored(capsule_map, weight) else twin.reference)(capsule_map, weight)


def householder(vectors: Tensor) -> Tensor:
    if vectors.shape[-2] <= 2:
        return reference_householder(vectors)
    if is_traced():
        return householder_by_halves(vectors)
    if _in_triton(vectors):
        products = gpu.Householder().or_reference(_stacked(vectors, 2))
        return products.view(*vectors.shape[:-2], *products.shape[1:])
    if _compiled(vectors) and max(vectors.shape[-2:]) <= 32:
        return FusedHouseholder()(vectors)
    return reference_householder(vectors) if _references_only() else householder_by_solve(vectors)


def matrix_products(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, for stacks of matrices. On AMD's processors, oneDNN takes half of MKL's time for large ones."""
    is_large = left.shape[1] * left.shape[2] * right.shape[2] >= LARGE_PRODUCT
    fits = left.dtype == torch.float32 and not (left.requires_grad or right.requires_grad or autocast_is_on(left))
    if not (is_large and fits and _eager_on_cpu(left, right) and _multiplies(torch.float32)):
        return left @ right
    linear = torch.ops.mkldnn._linear_pointwise  # The public way there converts both ways, which undoes the gain.
    products = [linear(one, other.mT, None, "none", [], "") for one, other in zip(left, right, strict=True)]
    return products[0][None] if len(products) == 1 else torch.stack(products)


def vote_and_route(
    children: Tensor, weights: Tensor, iterations: int, leaky: bool, bias: Tensor | None = None
) -> Tensor:
    inputs = children, weights, *([] if bias is None else [bias])
    if _in_triton(*inputs):
        return gpu.DynamicRouting(iterations, leaky).or_reference(*inputs)
    return _route(FusedDynamicRouting(iterations, leaky), *inputs)


def vote_and_attend(children: Tensor, weights: Tensor, alpha: float) -> Tensor:
    if alpha in (1, 1.5) and _in_triton(children, weights):
        return gpu.VoteAttention(alpha).or_reference(children, weights)
    twin = FusedVoteAttention(alpha)
    return _route(twin, children, weights) if alpha in (1, 1.5) else twin.reference(children, weights)


def attention_over_children(
    children: Tensor, weights: Tensor, alpha: float, slope: float
) -> Callable[..., Tensor] | None:
    """A kernel for `attend_over_children`, or None where the layer should cast its votes and route them."""
    return (
        gpu.AttentionOverChildren(alpha, slope).or_reference
        if alpha in (1, 1.5) and _in_triton(children, weights)
        else None
    )


def matrix_em(
    capsules: Tensor, weights: Tensor, offsets: Tensor | None, mixture: Mixture, iterations: int
) -> Gaussians | None:
    """The parents that EM fits to a map of matrix capsules, or None where the layer should cast and route its votes."""
    inputs = capsules, weights, *([] if offsets is None else [offsets])
    if not ((in_triton := _in_triton(*inputs)) or _compiled(*inputs)):
        return None
    assert mixture.windows is not None
    form = mixture.windows.kernel_size, mixture.windows.stride, None if offsets is None else offsets.float()
    run = gpu.EMRound(*form) if in_triton else FusedRound(*form)
    return fused_em(run, capsules.float(), weights.float(), mixture, iterations)


def attention_routing(capsules: Tensor, w_query: Tensor, w_key: Tensor, w_value: Tensor, alpha: float) -> Tensor:
    if alpha in (1, 1.5) and _in_triton(capsules, w_query, w_key, w_value):
        routed = gpu.AttentionRouting(alpha).or_reference(_stacked(capsules, 2), w_query, w_key, w_value)
        return routed.view(capsules.shape)
    if alpha in (1, 1.5) and _compiled(capsules, w_query, w_key, w_value) and max(capsules.shape[-2:]) <= 64:
        return FusedAttention(alpha)(capsules, w_query, w_key, w_value)
    return attention.attention_routing(capsules, w_query, w_key, w_value, alpha)


def unpadded_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, groups: int) -> Tensor:
    if groups == 1 and (toom_cook := _toom_cook(x, x.shape[2:], weight, stride)):
        output = toom_cook(x, weight)
    elif groups == 1 and (direct := _direct(x, weight, bias, stride, (0, 0))) is not None:
        return direct
    elif fuses_maps(x, weight) and weight.shape == (groups, 1, *x.shape[2:]) and x.shape[1] == groups:
        # A depthwise filter as large as the map.
        output = FlatSum()(x.permute(0, 2, 3, 1)[..., None], weight.permute(2, 3, 0, 1))[..., None].to(x.dtype)
    else:
        x = x.contiguous() if x.is_cpu and overruns_onednn(weight, stride) else x
        return F.conv2d(x, weight, bias, stride, groups=groups)
    return output if bias is None else output + bias[:, None, None]


def overruns_onednn(weight: Tensor, stride: int) -> bool:
    """On a channels-last map, oneDNN's gradient of such a filter overruns its workspace: it crashes, or is wrong."""
    return stride > 1 and weight.shape[2:] == (1, 1) and weight.shape[1] < ONEDNN_BLOCK


def fused_convolutions(images: Tensor, first: nn.Conv2d, second: nn.Conv2d) -> Tensor | None:
    """second(relu(first(images))) for CapsNet's two convolutions, or None where they are better run one by one."""
    size = [side - kernel + 1 for side, kernel in zip(images.shape[2:], first.kernel_size, strict=True)]
    toom_cook = _toom_cook(images, size, second.weight, second.stride[0])
    if toom_cook is None or first.stride != (1, 1) or first.bias is None or second.bias is None:
        return None
    pair = ConvolutionPair(toom_cook, direct=_multiplies(torch.float32) and compiler_works())
    return pair(images, first.weight, first.bias, second.weight) + second.bias[:, None, None]


def fuses_maps(x: Tensor, *weights: Tensor) -> bool:
    return x.ndim == 4 and _as_stored(x, *weights)


def batch_norm(x: Tensor, norm: nn.BatchNorm2d, rectify: bool) -> Tensor | None:
    """norm(x), or relu(norm(x)), in training. None where torch's own is to run."""
    state = [each for each in (norm.weight, norm.bias, norm.running_mean, norm.running_var) if each is not None]
    if not (norm.training and norm.track_running_stats and norm.momentum is not None and len(state) == 4):
        return None
    if not (fuses_maps(x, *state) and x.shape[1] == norm.num_features < x.numel()):
        return None
    twin = FusedBatchNorm(norm.eps, rectify)
    output = twin(x, *state[:2])
    twin.update(norm, x.numel() // norm.num_features)
    return output


def rectified_depthwise(x: Tensor, conv: nn.Conv2d) -> Tensor | None:
    """conv(relu(x)) if that is a padded 3×3 filter for each channel, or else None."""
    form = conv.weight.shape[1:], conv.padding, conv.dilation, conv.padding_mode, conv.stride[0]
    if form != ((1, 3, 3), (1, 1), (1, 1), "zeros", conv.stride[1]) or conv.bias is not None:
        return None
    if not (fuses_maps(x, conv.weight) and x.shape[1] == conv.groups == conv.out_channels):
        return None
    return None if conv.groups % LANES else RectifiedDepthwise(conv.stride[0])(x, conv.weight)


def convolution(x: Tensor, conv: nn.Conv2d) -> Tensor | None:
    """conv(x) of a channels-last map, or None where torch's own is to run."""
    padding, (stride, across) = conv.padding, conv.stride
    form = conv.groups, conv.dilation, conv.padding_mode, across
    if isinstance(padding, str) or form != (1, (1, 1), "zeros", stride):
        return None
    if (direct := _direct(x, conv.weight, conv.bias, stride, (padding[0], padding[1]))) is not None:
        return direct
    if (conv.kernel_size, stride, padding) != ((1, 1), 1, (0, 0)):
        return None
    # As one matrix product, which spares oneDNN's reordering.
    return F.linear(x.permute(0, 2, 3, 1), conv.weight.flatten(1), conv.bias).permute(0, 3, 1, 2)


def _direct(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: tuple[int, int]) -> Tensor | None:
    """Forward it beats only a 1×1 filter's matrix product, so other filters get it where a faster gradient follows."""
    tensors = [weight] if bias is None else [weight, bias]
    if not (fuses_maps(x, *tensors) and x.shape[1] == weight.shape[1]):
        return None
    learns = weight.requires_grad or (x.requires_grad and spreads_pixels(weight))
    if not (weight.shape[2:] == (1, 1) or (learns and torch.is_grad_enabled())):
        return None
    precision = torch.get_autocast_dtype("cpu") if autocast_is_on(x) else torch.float32
    if x.dtype not in (torch.float32, precision) or not _multiplies(precision):
        return None
    if len(x) < FEWEST_IMAGES or weight.numel() > LARGEST_FILTERS:
        return None
    if (precision, weight.shape[2:], stride, padding) == (torch.float32, (3, 3), 1, (1, 1)) and fills_tiles(x, weight):
        return WinogradConvolution()(x, *tensors)
    return DirectConvolution(stride, padding, precision)(x, *tensors)


def _multiplies(precision: torch.dtype) -> bool:
    """True if the processor's vectors multiply these numbers, and it has no matrix units that do so faster."""
    features = torch.cpu.get_capabilities()
    if precision == torch.bfloat16:
        return LANES == 16 and bool(features.get("avx512_bf16")) and not features.get("amx_bf16")
    return precision == torch.float32 and bool(features.get("avx2"))


def _as_stored(x: Tensor, *weights: Tensor) -> bool:
    """True if a kernel can read `x`, and float32 weights, without converting them."""
    return _compiled(x, *weights) and x.dtype in STORED and all(each.dtype == torch.float32 for each in weights)


def _route(twin: FusedDynamicRouting, children: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    parents, _, dim, in_dim = weights.shape
    fits = parents * dim <= LARGEST_ROW and max(dim, in_dim) <= 64
    # One image would leave all but one of the kernel's lanes idle, and gain nothing.
    if _compiled(children, weights, *bias) and len(children) > 1 and fits:
        return twin(children, weights.expand(-1, children.shape[1], -1, -1), *bias)
    return twin.reference(children, weights, *bias)


def _toom_cook(x: Tensor, size: Sequence[int], weight: Tensor, stride: int) -> ToomCookConvolution | None:
    if not (weight.dtype == torch.float32 and _eager_on_cpu(x, weight) and saves_work(len(x), size, weight, stride)):
        return None
    # It stays in float32 under autocast, since half precision would magnify the transforms' rounding. That still beats
    # the direct convolution in bfloat16, though only the panels beat a processor's matrix units.
    if compiler_works() and not any(side % PANEL for side in weight.shape[:2]):
        return PanelConvolution()
    if autocast_is_on(x) and torch.cpu.get_capabilities().get("amx_bf16"):
        return None
    return ToomCookConvolution(mix_in_c if compiler_works() else mix_in_torch)


def _references_only() -> bool:
    return _references_forced.get() or os.environ.get("CAPSMODELS_REFERENCE", "0") not in ("", "0")


def _stacked(x: Tensor, axes: int) -> Tensor:
    """`x` with one axis before its last `axes`."""
    return x.reshape(-1, *x.shape[-axes:])


def _eager(*tensors: Tensor) -> bool:
    """True if these are plain tensors, and nothing in torch needs to see the operations done on them."""
    if not is_eager():
        return False
    if forward_ad._current_level >= 0 or (torch._C._len_torch_dispatch_stack() and not is_recording()):
        return False
    # Asked before the references run too, since the asking keeps torch itself away from a Triton that cannot build.
    if tensors[0].is_cuda and is_dense(tensors[0]) and why_no_triton(tensors[0].device):
        return False
    if _references_only():
        return False
    return all(is_dense(each) and each.dtype != torch.float64 and each.numel() > 0 for each in tensors)


def _eager_on_cpu(*tensors: Tensor) -> bool:
    return _eager(*tensors) and all(each.is_cpu for each in tensors)


def _in_triton(*tensors: Tensor) -> bool:
    first = tensors[0]
    if is_traced() or not (first.is_cuda or (first.is_cpu and is_interpreted()) or (first.is_meta and is_recording())):
        return False
    if not (_eager(*tensors) and all(each.device == first.device for each in tensors)):
        return False
    return not (first.is_cpu and why_no_triton(first.device))


def _compiled(*tensors: Tensor) -> bool:
    return _eager_on_cpu(*tensors) and compiler_works()
