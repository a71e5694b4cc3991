import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import capsmodels
from capsmodels import UserError, layers
from capsmodels.routing.matrices import formed_at_once, householder_matrices
from tests.support import equations
from tests.support.tensors import assert_equals


def test_one_active_position_gives_exactly_32_primary_capsules():
    primary = layers.PrimaryCapsules(4, 32, 8, kernel_size=1, stride=1)
    nn.init.zeros_(primary.conv.bias)
    features = torch.zeros(1, 4, 6, 6)
    features[0, :, 2, 3] = 1
    active = primary(features).any(-1)
    assert active.sum() == 32 and active[0, 2, 3].all()


def test_a_primary_capsule_is_consecutive_channels_of_one_position():
    primary, features = layers.PrimaryCapsules(2, 3, 4, 3, 2).double(), torch.randn(1, 2, 5, 7, dtype=torch.float64)
    maps = F.conv2d(features, primary.conv.weight, primary.conv.bias, stride=2)
    assert_equals(primary(features)[0, 1, 2, 1], equations.squash(maps[0, 4:8, 1, 2].tolist()))


def routed_by_hand(children, weights):
    votes = [[equations.times(w, u) for w, u in zip(itertools.cycle(row), children)] for row in weights.tolist()]
    return equations.dynamic_routing(votes, 3)


@pytest.mark.parametrize("shared", [False, True])
def test_class_capsules_route_the_votes_of_their_matrices(each_path, shared):
    layer, children = layers.ClassCapsules(6, 8, 3, 16, shared_weights=shared), torch.randn(2, 6, 8)
    assert layer.transforms.weight.shape == (3, 1 if shared else 6, 16, 8)
    assert_equals(layer(children), [routed_by_hand(each, layer.transforms.weight) for each in children.tolist()], 1e-5)


def test_conv_capsules_route_each_window_alone():
    layer, capsules = layers.ConvCapsules(2, 3, 4, 5, 3, 2, 1).double(), torch.randn(1, 5, 6, 2, 3).double()
    output, padded = layer(capsules), F.pad(capsules, (0, 0, 0, 0, 1, 1, 1, 1))
    assert output.shape == (1, 3, 3, 4, 5)
    assert sum(each.numel() for each in layer.parameters()) == (3 * 5) * (2 * 4) * (3 * 3)
    for row, column in itertools.product(range(3), repeat=2):
        window = padded[0, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3].reshape(-1, 3)
        assert_equals(output[0, row, column], routed_by_hand(window.tolist(), layer.transforms.weight))


def test_simplified_attention_uses_one_orthogonal_matrix_as_query_key_and_value():
    layer = layers.SeparableCapsules(3, 4, routing="simplified_attention").double()
    layer.gather = nn.Identity()
    capsules = torch.randn(1, 2, 2, 3, 4, dtype=torch.float64)
    w = equations.householder(layer.mix.transform.vectors.tolist())
    assert_equals(layer(capsules)[0, 1, 0], equations.attention_among(capsules[0, 1, 0].tolist(), w, w, w, 1.5))


def test_pruning_zeroes_in_place_in_both_modes_and_passes_gradient_only_to_the_kept():
    for layer in (layers.CapsulePruning().train(), layers.CapsulePruning().eval()):
        capsules = torch.tensor([[[1, 0.1], [2, 0], [0, 1]]], requires_grad=True)
        pruned = layer(capsules)
        pruned.sum().backward()
        assert pruned.tolist() == [[[0, 0], [2, 0], [0, 1]]]
        assert capsules.grad.tolist() == [[[0, 0], [1, 1], [1, 1]]]


def test_pruning_whole_maps_removes_a_type_everywhere_or_nowhere():
    capsules = torch.randn(1, 6, 6, 3, 4)
    capsules[..., 0, :] = 0.5 * capsules[..., 2, :]
    pruned = layers.CapsulePruning(scope="map")(capsules)
    assert not pruned[..., 0, :].any() and torch.equal(pruned[..., 1:, :], capsules[..., 1:, :])


def test_flat_capsules_are_a_depthwise_convolution_of_the_whole_map():
    layer, capsules = layers.FlatCapsules((2, 3), 4, 5), torch.randn(6, 2, 3, 4, 5)
    kernel = layer.weight.flatten(2).permute(2, 0, 1)[:, None]
    expected = layer.norm(F.conv2d(capsules.flatten(3).permute(0, 3, 1, 2), kernel, groups=20))
    assert_equals(layer(capsules), expected.view(6, 4, 5), 1e-5)


def test_a_block_with_no_gain_is_its_shortcut():
    block, capsules = layers.ResidualBlock(3, 5), torch.randn(2, 4, 4, 3, 5)
    assert not torch.equal(block(capsules), capsules)
    nn.init.zeros_(block.gains)
    assert torch.equal(block(capsules), capsules)


@pytest.mark.parametrize(("in_features", "out_features"), [(6, None), (4, 9)])
def test_householder_linear_keeps_lengths_and_angles(in_features, out_features):
    x = torch.randn(5, in_features)
    y = layers.HouseholderLinear(in_features, out_features)(x)
    assert y.shape == (5, out_features or in_features)
    assert_equals(y @ y.T, x @ x.T, 1e-5)


def test_a_narrowing_householder_linear_has_orthonormal_rows():
    weight = layers.HouseholderLinear(9, 4).weight
    assert_equals(weight @ weight.T, torch.eye(4), 1e-6)


def test_the_decoder_sees_only_the_labelled_capsule_or_else_the_longest():
    decoder, capsules = layers.Decoder(3, 4, (2, 5, 6)), torch.randn(1, 3, 4) * torch.tensor([[0.1], [5], [0.1]])
    for label, shown in ((torch.tensor([2]), 2), (None, 1)):
        alone = torch.zeros_like(capsules)
        alone[:, shown] = capsules[:, shown]
        assert torch.equal(decoder(capsules, label), decoder.layers(alone.flatten(1)).view(1, 2, 5, 6))


def test_layers_work_and_can_be_inspected_in_a_plain_network():
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3), layers.PrimaryCapsules(8, 4, 8, 3), layers.CapsulePruning(), layers.ClassCapsules(36, 8, 5)
    )
    traces = capsmodels.inspect(network, torch.rand(2, 3, 9, 9))
    assert list(traces) == ["1", "2", "3"] and traces["3"].couplings.shape == (2, 1, 5, 36)


@pytest.mark.parametrize(
    "layer",
    [
        layers.PrimaryCapsules(4, 2, 2),
        layers.ClassCapsules(6, 4, 3),
        layers.ConvCapsules(2, 4, 2, 4),
        layers.SeparableCapsules(2, 4),
        layers.FlatCapsules((2, 2), 2, 4),
        layers.HouseholderLinear(4),
        layers.Decoder(3, 4, (1, 2, 2)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_wrong_shape_is_refused_with_both_shapes(layer):
    with pytest.raises(UserError, match=rf"{type(layer).__name__} expects floats \[.*got torch.float32 \[2, 7, 5\]"):
        layer(torch.zeros(2, 7, 5))


def test_a_shortcut_pools_with_no_padding_of_its_own_which_cuda_differentiates_wrongly():
    block, maps = layers.ResidualBlock(2, 3, stride=2), torch.randn(2, 7, 4, 6).permute(0, 3, 1, 2)
    assert [each.padding for each in block.modules() if isinstance(each, nn.AvgPool2d)] == [0]
    assert block.shortcuts[0](maps).equal(F.avg_pool2d(maps, 3, 2, 1))


def test_matrices_that_are_formed_at_once_give_the_same_loss_and_gradients():
    model = capsmodels.create_model("orthcaps_d", blocks=2, stem_channels=[4, 4], primary_types=4).double().eval()
    batch, found = (torch.rand(3, 1, 28, 28).double(), torch.arange(3)), []
    for modules in ([], householder_matrices(model)):
        with formed_at_once(modules):
            loss = model(*batch)[0]
        found.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    torch.testing.assert_close(*found)
    assert len(modules) > 6 and all(module.formed is None for module in modules)
