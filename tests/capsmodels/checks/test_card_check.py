import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import capsmodels
from capsmodels import UserError
from capsmodels.checks import card_check, step_check
from capsmodels.checks.step_check import TOLERANCE, StepCheck
from capsmodels.common.devices import choose_device, moved_to
from capsmodels.kernels.gpu.passes import remembered_pass
from capsmodels.training.images import LabelledImages
from capsmodels.training.recipe import Recipe
from capsmodels.training.trainer import Trainer
from tests.support.stand_in import DEVICE, stand_in_gpu

SMALL = {"stem_channels": [4], "stem_strides": [4], "primary_types": 4}


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.setattr("capsmodels.kernels.gpu.passes.cache_folder", lambda: tmp_path)
    return lambda: [path for path in tmp_path.glob("checked-cards/*") if not path.suffix]


def check_card(model, notify):
    with stand_in_gpu() as device, moved_to(model, device):
        card_check.check_card(model, notify)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(self, x)


def model_with(function=lambda module, x: x, **options):
    model = capsmodels.create_model("orthcaps_s", (1, 12, 12), 3, **SMALL | options)
    model.encoder.stem.append(Applying(function))
    return model


def trainer_on(device, model):
    data = LabelledImages(torch.zeros(8, 1, 12, 12, dtype=torch.uint8).to(device), torch.arange(8, device=device) % 3)
    return Trainer(model.to(device), data, data, Recipe(precision="float32", batch_size=4), 0, pytest.fail)


def test_a_card_with_a_wrong_gradient_stops_the_training_every_time(records):
    def wrong_on_the_card(module, x):
        return x if x.is_cpu else 1.05 * x - 0.05 * x.detach()

    with stand_in_gpu() as device:
        for _ in range(2):
            with pytest.raises(UserError, match=r"xpu computes orthcaps_s wrongly: .* by 0.05 of their size"):
                trainer_on(device, model_with(wrong_on_the_card))
    assert not records()


def test_a_pass_is_remembered_for_that_model_alone_and_disturbs_nothing(records, monkeypatch):
    model = model_with()
    before, random = {name: each.clone() for name, each in model.state_dict().items()}, torch.get_rng_state()
    check_card(model, pytest.fail)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.get_rng_state().equal(random) and len(records()) == 1
    check_card(model_with(class_dim=4), pytest.fail)
    assert len(records()) == 2
    monkeypatch.setattr(step_check, "differentiate", lambda *_: pytest.fail("It was checked again."))
    check_card(model_with(), pytest.fail)


def test_workers_that_start_together_check_once_between_them(records):
    checks = []

    def work(_):
        with remembered_pass("cards", DEVICE, "a kernel") as known:
            if known.error is None:
                time.sleep(0.05)
                checks.append(None)
                known.error = 0.25
        return known.error

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0.25] * 4 and len(checks) == 1
    records()[0].write_text("damaged")
    assert work(0) == 0.25 and len(checks) == 2


def test_random_layers_do_not_fail_a_healthy_card(records):
    def noisy(module, x):
        return x + torch.randn_like(x) if module.training else x

    model = model_with(noisy, prune_threshold="off", prune_share=0.5)
    check_card(model, pytest.fail)
    in_eval = [type(each).__name__ for each in StepCheck(model).model.modules() if not each.training]
    assert len(records()) == 1 and in_eval == ["Applying", "RandomPruning"]


def test_a_model_that_magnifies_rounding_does_not_fail_a_healthy_card(records):
    model = model_with(lambda module, x: (x + 1e6) - 1e6)
    assert StepCheck(model).error(torch.device("cpu")) > TOLERANCE
    check_card(model, pytest.fail)
    assert len(records()) == 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda module, x: x + torch.randn_like(x), "draws random numbers even in eval mode"),
        (lambda module, x: x.float(), "RuntimeError"),
        (lambda module, x: x * torch.nan, "not finite"),
    ],
)
def test_a_model_that_cannot_be_checked_trains_with_a_notice(function, cause, records):
    notices = []
    check_card(model_with(function), notices.append)
    assert "without checking it" in notices[0] and cause in notices[0] and not records()


def test_a_router_that_starts_at_zero_is_checked_away_from_it():
    fresh = model_with(routing="self_routing")
    models = fresh, StepCheck(fresh).model
    filled = [all(each.any() for each in model.parameters() if each.ndim > 1) for model in models]
    assert filled == [False, True]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a card")
def test_a_card_that_torch_lists_and_cannot_use_is_refused_or_passed_over_with_a_warning(monkeypatch):
    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    with pytest.warns(UserWarning, match="Using the CPU, because torch cannot use cuda:0"):
        assert choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="device: torch cannot use cuda:0"):
        choose_device("cuda")


def test_only_training_steps_may_use_tf32():
    seen = set()

    def note(module, x):
        seen.add((torch.is_grad_enabled(), torch.backends.cudnn.conv.fp32_precision))
        return x

    data = torch.rand(8, 1, 12, 12), torch.arange(8) % 3
    model = model_with(note)
    seen.clear()
    capsmodels.fit(model, data, data, epochs=1, device="cpu", precision="float32", tf32="all", copies="ignore")
    capsmodels.evaluate(model, (torch.rand_like(data[0]), data[1]), device="cpu")
    capsmodels.predict(model, data[0])
    assert seen == {(True, "tf32"), (False, "ieee")}
