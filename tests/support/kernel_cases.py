"""Random input for the fuzzer. Each case gives a fast path, its reference and their inputs."""

import math
import random

import torch

from capsmodels import reference_paths
from capsmodels.kernels import choice, compiler
from capsmodels.kernels.convolution import DirectConvolution, WinogradConvolution
from capsmodels.kernels.convolution_pair import ConvolutionPair
from capsmodels.kernels.em import FusedRound
from capsmodels.kernels.feature_maps import FusedBatchNorm, RectifiedDepthwise
from capsmodels.kernels.mixing import mix_in_c
from capsmodels.kernels.panels import PANEL, PanelConvolution
from capsmodels.kernels.toom_cook import ToomCookConvolution


class Draw(random.Random):
    def size(self, usual, rare):
        """Mostly small, where the partly filled lanes are, and now and then at or near a limit."""
        return self.choice([rare, self.randint(1, rare)]) if self.random() < 0.06 else self.randint(1, usual)

    def batch(self, rare=70):
        return 0 if self.random() < 0.04 else self.size(19, rare)

    def laid_out(self, values):
        """The same values with other strides, or a part of them repeated with a stride of zero."""
        axis, kind = self.randrange(values.ndim), self.randrange(8)
        if kind == 0:
            order = self.sample(range(values.ndim), values.ndim)
            return values.permute(order).contiguous().permute(torch.tensor(order).argsort().tolist())
        if kind == 1:
            return torch.stack([values + math.nan, values], axis + 1).select(axis + 1, 1)
        if kind == 2:
            return torch.cat([torch.full((3,), math.nan), values.flatten()])[3:].view(values.shape)
        if kind == 3 and values.numel():
            # Equal terms add up where random ones cancel. A power of two near √n keeps sums their size, and exact.
            shrunk = values.narrow(axis, 0, 1) / 2 ** (values.shape[axis].bit_length() // 2)
            return shrunk.expand(values.shape)
        return torch._neg_view(-values) if kind == 4 and self.random() < 0.2 else values

    def gradient(self, shape):
        if self.random() < 0.04:
            return torch._efficientzerotensor(shape)
        return self.laid_out(torch.randn(shape))

    def poisoned(self, values):
        """With a NaN or an infinity, and the index of that along the first axis."""
        values, place = values.clone(), tuple(map(self.randrange, values.shape))
        values[place] = self.choice([math.nan, math.inf, -math.inf])
        return values, place[0]


def through_choice(function):
    def reference(*inputs):
        with reference_paths():
            return function(*inputs)

    return function, reference


def on_plain(twin):
    """For a twin that is called directly: `choice` would leave a view with a pending sign to the reference."""
    return lambda *inputs: twin(*(each.resolve_neg() for each in inputs))


def squash(draw, sizes):
    shape = draw.batch(), draw.randint(1, 3), draw.size(20, choice.LARGEST_ROW)
    return *through_choice(lambda s: choice.squash(s, -1)), [draw.choice([0, 1e-3, 1, 30]) * torch.randn(shape)]


def entmax(draw, sizes):
    shape, dim = (draw.batch(), draw.randint(1, 9), draw.size(20, choice.LARGEST_ROW)), draw.choice([1, 2, -1])
    return *through_choice(lambda x: choice.entmax(x, 1.5, dim)), [draw.choice([0, 0.01, 1, 10]) * torch.randn(shape)]


def attention(draw, sizes):
    count, dim, alpha = sizes["attention"]
    inputs = [torch.randn(draw.batch(), count, dim), *torch.randn(3, dim, dim) / dim**0.5]
    return *through_choice(lambda *inputs: choice.attention_routing(*inputs, alpha)), inputs


def dynamic(draw, sizes):
    (in_dim, dim), iterations, leaky = sizes["dynamic"], draw.randint(1, 4), draw.random() < 0.5
    count, parents = draw.randint(1, 9), draw.size(6, choice.LARGEST_ROW // dim)
    weights = torch.randn(parents, draw.choice([1, count]), dim, in_dim) / (dim * in_dim) ** 0.5
    inputs = [torch.randn(draw.batch(), count, in_dim), weights, *torch.randn(draw.randint(0, 1), parents, dim)]
    return *through_choice(lambda *inputs: choice.vote_and_route(*inputs[:2], iterations, leaky, *inputs[2:])), inputs


def vote_attention(draw, sizes):
    in_dim, dim = sizes["dynamic"]
    count, parents, alpha = draw.randint(1, 9), draw.size(6, choice.LARGEST_ROW // dim), sizes["attention"][2]
    weights = torch.randn(parents, draw.choice([1, count]), dim, in_dim) / (dim * in_dim) ** 0.5
    both = through_choice(lambda *inputs: choice.vote_and_attend(*inputs, alpha))
    return *both, [torch.randn(draw.batch(), count, in_dim), weights]


def householder(draw, sizes):
    vectors = torch.randn(draw.batch(90), 2 + draw.size(9, 30), min(32, sizes["dynamic"][0] + 1))
    return *through_choice(choice.householder), [vectors]


def direct_convolution(draw, sizes, precision=torch.float32):
    tall, wide, stride = draw.size(3, 9), draw.size(3, 9), draw.size(2, 4)
    padding, channels, filters = (draw.randint(0, 3), draw.randint(0, 1)), draw.size(19, 70), draw.size(19, 150)
    rows, columns = draw.sample([draw.randint(0, 6), draw.size(9, 200)], 2)
    images = torch.randn(draw.size(9, 70), channels, max(1, tall - 2 * padding[0] + rows), wide + columns)
    weight, twin = torch.randn(filters, channels, tall, wide), DirectConvolution(stride, padding, precision)
    return on_plain(twin), twin.reference, [images, weight, *torch.randn(draw.randint(0, 1), filters)]


def winograd(draw, sizes):
    channels, filters, twin = draw.size(40, 70), draw.size(40, 150), WinogradConvolution()
    images = torch.randn(draw.size(9, 70), channels, *draw.sample([draw.randint(1, 9), draw.size(9, 200)], 2))
    weight = torch.randn(filters, channels, 3, 3)
    return on_plain(twin), twin.reference, [images, weight, *torch.randn(draw.randint(0, 1), filters)]


def em(draw, sizes):
    kernel, stride, types, parents = draw.randint(1, 3), draw.randint(1, 3), draw.size(3, 20), draw.size(4, 20)
    batch, rows, columns, count = draw.batch() or 1, draw.randint(0, 3), draw.randint(0, 3), kernel**2 * types
    inputs = [torch.rand(batch, kernel + rows, kernel + columns, types, 17), torch.randn(parents, count, 4, 4) / 2]
    if draw.random() < 0.7:
        inputs.append(torch.rand(batch, (rows // stride + 1) * (columns // stride + 1), parents, 33))
    twin = FusedRound(kernel, stride, draw.choice([None, draw.laid_out(torch.rand(count, 16)).resolve_neg()]))

    def by_image(run):
        return lambda *given: run(*given[:2], *(each.flatten(0, 1) for each in given[2:])).unflatten(0, (batch, -1))

    return by_image(on_plain(twin)), by_image(twin.reference), inputs


def convolution(draw, sizes):
    height, width = draw.sample([draw.randint(9, 24), 8 + draw.size(30, 400)], 2)
    batch, channels, twin = draw.size(3, 11), draw.size(4, 70), ToomCookConvolution(mix_in_c)
    weight = torch.randn(draw.randint(1, 4), channels, 9, 9) / 9
    if draw.random() < 0.5:
        return on_plain(twin), twin.reference, [torch.randn(batch, channels, height, width), weight]
    # Sums that are exact and never zero, so that rounding flips no ReLU.
    images, first = (whole_numbers(*shape) for shape in [(batch, 2, height + 2, width + 2), (channels, 2, 3, 3)])
    pair = ConvolutionPair(twin, direct=draw.random() < 0.5)
    return on_plain(pair), pair.reference, [images, first, whole_numbers(channels) + 0.5, weight]


def panels(draw, sizes):
    height, width = draw.sample([draw.randint(9, 14), 8 + draw.size(14, 60)], 2)
    channels, filters = (PANEL * draw.size(1, 3) for _ in range(2))
    twin, images = PanelConvolution(), torch.randn(draw.size(3, 19), channels, height, width)
    return on_plain(twin), twin.reference, [images, torch.randn(filters, channels, 9, 9) / 50]


def batch_norm(draw, sizes):
    """Channels come first here, since they are what a NaN must not cross."""
    twin, channels = FusedBatchNorm(0.1, draw.random() < 0.5), draw.size(20, 300)
    x = 3 + torch.randn(channels, draw.size(5, 40), draw.randint(1, 6), draw.randint(2, 6))

    def away_from_the_kink(run):
        def by_channel(x, *affine):
            linear = FusedBatchNorm(0.1, False).reference(
                *(each.detach().double() for each in (x.transpose(0, 1), *affine))
            )
            return (on_plain(run)(x.transpose(0, 1), *affine) * ~(linear.abs() < 1e-4)).transpose(0, 1)

        return by_channel

    return away_from_the_kink(twin), away_from_the_kink(twin.reference), [x, *torch.randn(2, channels)]


def depthwise(draw, sizes):
    twin, channels = RectifiedDepthwise(draw.randint(1, 3)), compiler.LANES * draw.size(2, 9)
    height, width = draw.sample([draw.randint(1, 8), draw.size(8, 900)], 2)
    return (
        on_plain(twin),
        twin.reference,
        [torch.randn(draw.size(4, 19), channels, height, width), torch.randn(channels, 1, 3, 3)],
    )


def capsule_map(draw, sizes):
    return torch.randn(draw.batch(), draw.randint(1, 4), draw.size(4, 90), draw.size(5, 40), sizes["dynamic"][0])


def masking(draw, sizes):
    capsules = capsule_map(draw, sizes)
    kept = torch.rand(capsules.shape[draw.randint(0, 3) : -1]).lt(0.7).expand(capsules.shape[:-1])
    return *through_choice(lambda capsules: choice.masked(capsules, kept)), [capsules]


def residual(draw, sizes):
    change = capsule_map(draw, sizes)
    both = through_choice(lambda change, gain, kept: choice.residual_sum(kept, change, gain))
    return *both, [change, torch.randn(change.shape[-2], 1), torch.randn_like(change)]


def flat(draw, sizes):
    capsules = capsule_map(draw, sizes)
    return *through_choice(choice.flat_sum), [capsules, torch.randn(capsules.shape[1:])]


def whole_numbers(*shape):
    return torch.randint(-3, 4, shape).float()


READ_BFLOAT16 = [squash, attention, batch_norm, depthwise, masking, residual, flat]
READ_FLOAT32 = [entmax, dynamic, vote_attention, em, householder, direct_convolution, winograd]
