import pytest
import torch

import capsmodels
from capsmodels import create_model
from tests.support.models import EVERY_CAPSULE_MODEL, digits
from tests.support.tensors import assert_equals


@EVERY_CAPSULE_MODEL
def test_the_trace_is_what_the_model_computes_and_leaves_it_as_it_was(name):
    model, images = create_model(name, prune_threshold=0.4), digits()[0][:3]
    before = capsmodels.model_to_bytes(model)
    traces = capsmodels.inspect(model, images)
    assert model.training and capsmodels.model_to_bytes(model) == before
    assert torch.equal(traces["classes"].capsules[:, 0], model.eval().encode(images))
    mask = traces["pruning"].mask
    assert 0 < mask.sum() < mask.numel()
    assert torch.equal(traces["pruning"].capsules, traces["primary"].capsules * mask[..., None])


def test_traced_couplings_are_those_that_made_the_parents():
    model = create_model("capsnet", conv_channels=8, primary_types=2, iterations=4)
    traces = capsmodels.inspect(model, 20 * digits()[0][:2])
    classes, children = traces["classes"], traces["primary"].capsules.flatten(1, 2)
    sums = torch.einsum("bji,jied,bid->bje", classes.couplings[:, 0], model.encoder.classes.transforms(), children)
    assert_equals(capsmodels.ops.squash(sums), classes.capsules[:, 0], 1e-5)
    assert len(classes.couplings_by_iteration) == 4
    assert torch.equal(classes.couplings_by_iteration[-1], classes.couplings)


def test_fewer_capsules_are_kept_as_the_threshold_falls():
    shares = []
    for threshold in ("off", 0.9, 0.7, 0.5, 0.3):
        torch.manual_seed(0)
        model = create_model("orthcaps_s", prune_threshold=threshold)
        shares.append(capsmodels.diagnostics(model, digits()[0][:16])["capsules_kept"])
    assert shares[0] == 1 and shares == sorted(set(shares), reverse=True)


def test_diagnostics_leave_out_what_does_not_apply():
    images = torch.rand(2, 1, 28, 28)
    assert capsmodels.diagnostics(create_model("cnn"), images) == {}
    assert capsmodels.diagnostics(create_model("efficient_capsnet"), images) == {"zero_couplings": 0}


@EVERY_CAPSULE_MODEL
def test_uniform_couplings_hold_in_every_layer_and_only_within_the_block(name):
    model, images = create_model(name).double(), digits()[0][:4].double()
    own = model(images)
    with capsmodels.uniform_couplings(model):
        assert (model(images) - own).abs().max() > 1e-6
        traces = capsmodels.inspect(model, images).values()
    for couplings in [trace.couplings for trace in traces if trace.couplings is not None]:
        assert_equals(couplings, torch.full_like(couplings, 1 / couplings.shape[2]))
    assert torch.equal(model(images), own)


def test_the_summary_matches_a_count_by_hand():
    summary = capsmodels.summary(create_model("capsnet"))
    votes = 10 * 1152 * 16
    expected = {
        "stem": ((256, 20, 20), 256 * 82, 20 * 20 * 256 * 81),
        "primary": ((6, 6, 32, 8), 256 * (256 * 81 + 1), 6 * 6 * 256 * 256 * 81),
        "classes": ((10, 16), votes * 8, votes * (8 + 3 + 2)),
        "decoder": ((1, 28, 28), 1_411_344, 160 * 512 + 512 * 1024 + 1024 * 784),
    }
    assert {row.name: (row.output_shape, row.parameters, row.multiply_adds) for row in summary.layers} == expected
    assert summary.multiply_adds == sum(expected[name][2] for name in ("stem", "primary", "classes"))
    assert "8,215,568" in str(summary)


def test_every_declared_name_exists():
    for module in (capsmodels, capsmodels.ops, capsmodels.layers, capsmodels.routing):
        assert all(hasattr(module, name) for name in module.__all__)


@pytest.mark.parametrize("routing", capsmodels.list_routings())
@pytest.mark.parametrize(
    ("name", "options"),
    [("orthcaps_s", {"blocks": 1}), ("capsnet", {"conv_channels": 8, "primary_types": 2, "conv_capsule_types": [3]})],
)
def test_an_image_that_borrows_its_own_couplings_scores_as_ever_and_anothers_change_it(name, options, routing):
    model, images = create_model(name, routing=routing, **options).double(), digits()[0][:3].double()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    own, lent = model.eval()(images), capsmodels.inspect(model, images.roll(1, 0))
    with capsmodels.borrowed_couplings(model, images):
        assert_equals(model(images), own)
    with capsmodels.borrowed_couplings(model, images.roll(1, 0)):
        assert ((model(images) - own).abs().max() > 1e-12) == (routing != "uniform")
        assert_equals(capsmodels.inspect(model, images)["classes"].couplings, lent["classes"].couplings)
        with pytest.raises(capsmodels.UserError, match="one lender for each image"):
            model(images[:2])
    with capsmodels.uniform_couplings(model):
        assert_equals(capsmodels.inspect(model, images)["classes"].couplings.unique(), [0.1])
    assert torch.equal(model(images), own)


def test_averaged_votes_skip_the_class_layers_routing():
    model, images = create_model("capsnet", conv_channels=8, primary_types=2), digits()[0][:2]
    children = capsmodels.inspect(model, images)["primary"].capsules.flatten(1, 2)
    means = torch.einsum("jied,bid->bje", model.encoder.classes.transforms(), children) / children.shape[1]
    with capsmodels.averaged_votes(model):
        torch.testing.assert_close(model.encode(images), capsmodels.ops.squash(means), atol=0, rtol=1e-3)


@pytest.mark.parametrize("scope", ["position", "map"])
def test_random_pruning_removes_its_share_whatever_the_image_and_repeats_at_test_time(scope):
    layer, capsules = capsmodels.layers.RandomPruning(0.25, scope), torch.randn(64, 3, 3, 40, 2)
    kept = layer(capsules).any(-1)
    assert kept.float().mean() == pytest.approx(0.75, abs=0.03) and not torch.equal(kept[0], kept[1])
    assert (kept == kept[:, :1, :1]).all() == (scope == "map")
    kept = layer.eval()(capsules).any(-1)
    assert kept.float().mean() == pytest.approx(0.75, abs=0.03)
    assert torch.equal(kept[:1], layer(torch.randn(1, 3, 3, 40, 2)).any(-1))


def test_random_pruning_starts_from_the_weights_of_the_model_that_it_controls_for():
    pruned = create_model("orthcaps_s")
    torch.manual_seed(0)
    control = create_model("orthcaps_s", prune_threshold="off", prune_share=0.3)
    assert all(map(torch.equal, pruned.parameters(), control.parameters()))
    assert capsmodels.diagnostics(control, digits()[0][:2])["capsules_kept"] == pytest.approx(0.7, abs=0.01)


def test_it_prints_as_a_table_that_names_what_it_cannot_trace():
    model = capsmodels.create_model("orthcaps_s", routing="dynamic", decoder=True, prune_threshold=0.0)
    model.encoder.add_module("mine", torch.nn.Tanh())
    found = capsmodels.inspect(model, torch.rand(2, 1, 28, 28))
    lines = repr(found).splitlines()
    assert len(lines) == 6 and lines[-1] == "Not traced: stem, mine." and "<table>" in found._repr_html_()
    assert lines[2].endswith(f"{found['pruning'].mask.float().mean():.0%}") and lines[4].split()[-2] == "3"
    assert capsmodels.inspect(capsmodels.create_model("orthcaps_d"), torch.rand(1, 1, 28, 28)).untraced == ["stem"]


def test_its_plot_has_what_pruning_removed_and_the_couplings_of_each_round():
    model = capsmodels.create_model("orthcaps_s", routing="dynamic", prune_threshold=0.0)
    found = capsmodels.inspect(model, torch.rand(2, 1, 28, 28))
    pruning, *rounds = (axis.images[0].get_array() for axis in found.plot(image=1).axes if axis.images)
    assert (~pruning.mask == found["pruning"].mask[1].T.numpy()).all() and pruning.mask.any()
    for drawn, couplings in zip(rounds, found["classes"].couplings_by_iteration, strict=True):
        assert (drawn == couplings[1, 0].numpy()).all()
    with pytest.raises(capsmodels.UserError, match="from 0 to 1"):
        found.plot(image=2)
    with pytest.raises(capsmodels.UserError, match="nothing to plot"):
        capsmodels.inspect(capsmodels.create_model("cnn"), torch.rand(1, 1, 28, 28)).plot()
