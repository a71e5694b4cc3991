"""Trials, questions and `predict` away from the CPU: on the stand-in everywhere, and on a card where there is one."""

from pathlib import Path

import numpy as np
import pytest
import torch

import capsmodels
from capsmodels.training.recipe import Recipe
from pipeline.evaluation.measuring import Measurement, measure
from pipeline.evaluation.question import NotApplicable
from pipeline.evaluation.subject import Subject
from pipeline.extensions import QUESTIONS
from pipeline.tasks import TaskSettings, build_task
from pipeline.training.building import build_trainer
from tests.support.evaluating import TINY, blotches, tiny_study
from tests.support.pictures import picture, save
from tests.support.stand_in import WrongDevice, counted_waits, stand_in_gpu
from tests.support.trials import TINY_OPTIONS, bars

EVERY_AUGMENTATION = {"shift": 2, "flip": True, "rotate": 10, "scale": 0.1, "erase": 0.5, "crop": 24}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    if request.param == "cuda":
        yield torch.device("cuda")
    else:
        with stand_in_gpu() as device:
            yield device


def trainer_of(name, options, task, recipe, device):
    recipe = Recipe(**{"epochs": 2, "batch_size": 8, "precision": "float32", "augment": EVERY_AUGMENTATION} | recipe)
    options = TINY_OPTIONS.get(name, {}) | options
    return build_trainer(name, options, recipe, TaskSettings(name=task), 0, bars(16, 6), device)


@pytest.mark.parametrize(
    ("name", "options", "task", "recipe"),
    [
        *((name, {}, "plain", {}) for name in capsmodels.list_models()),
        *(("orthcaps_s", {"routing": routing}, "plain", {}) for routing in capsmodels.list_routings()),
        *(("capsnet", {}, task, {}) for task in ("placed", "overlapping", "coloured")),
        ("cnn", {"channels": [16, 16]}, "plain", {"optimiser": "muon", "balanced_sampling": True}),
    ],
    ids=str,
)
def test_a_trial_trains_resumes_and_saves_a_model_that_scores_the_same_on_the_cpu(device, name, options, task, recipe):
    first, second = (trainer_of(name, options, task, recipe, device) for _ in range(2))
    first.run_epoch()
    second.restore(first.checkpoint())
    second.run_epoch()
    assert second.finished and not next(second.model.parameters()).is_cpu
    saved = capsmodels.model_from_bytes(second.best_model())
    images = second.validation_source.fixed_batch(torch.arange(6, device=device)).images
    torch.testing.assert_close(second.model.eval()(images).cpu(), saved(images.cpu()), atol=0.01, rtol=0)


@pytest.mark.parametrize("question", QUESTIONS.names())
@pytest.mark.parametrize("task", ["plain", "placed", "overlapping", "coloured"])
def test_every_question_is_answered_with_values_on_the_cpu(device, task, question):
    data, study = blotches(["a", "b", "c"]), tiny_study(TINY, [0], task={"name": task})
    built = build_task(study.task, data)
    source = built.bind(torch.from_numpy(data.test.images), torch.from_numpy(data.test.labels))
    answered = 0
    for name, variant in TINY.items():
        model = capsmodels.create_model(name, built.input_shape, 3, **variant["options"])
        subject = Subject(model.to(device).eval().requires_grad_(False), source, source, device=device)
        try:
            with torch.no_grad():
                answer = QUESTIONS.get(question).measure(subject, getattr(study.evaluate, question))
        except NotApplicable:
            continue
        assert all(isinstance(array, np.ndarray) for array in answer.arrays.values())
        answered += 1
    if not answered:
        pytest.skip(f"{question} does not apply to the {task} task")


def test_predict_gives_the_labels_of_the_cpu(device, tmp_path):
    save(picture(0), tmp_path / "a.png")
    model = capsmodels.create_model("orthcaps_s", pretrained="mnist")
    (expected,), (found,) = capsmodels.predict(model, tmp_path), capsmodels.predict(model.to(device), tmp_path)
    assert found == (expected.file, expected.label, pytest.approx(expected.score, abs=0.01))


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(x.shape[-1]),
        lambda x: x + torch.randn(x.shape, device=x.device, generator=torch.Generator()),
        lambda x: x * torch.ones(x.shape[-1])[x.argmax(1)].to(x.device)[:, None],
        lambda x: x * np.asarray(x.detach()).max(),
    ],
    ids=["a stray tensor", "a CPU generator", "GPU indices into a CPU tensor", "NumPy"],
)
def test_a_planted_fault_that_a_cpu_lets_through_stops_the_trial(device, fault):
    def run_epoch(device):
        trainer = trainer_of("cnn", {}, "plain", {}, device)
        trainer.model.output.register_forward_hook(lambda layer, given, logits: fault(logits))
        trainer.run_epoch()

    run_epoch(torch.device("cpu"))
    with pytest.raises((RuntimeError, TypeError) if device.type == "cuda" else WrongDevice):
        run_epoch(device)


def test_the_default_questions_seldom_wait_for_the_card():
    data, study = blotches(["a", "b", "c"]), tiny_study(TINY, [0])
    model = capsmodels.create_model("orthcaps_s", data.train.images.shape[1:], 3, **TINY["orthcaps_s"]["options"])
    weights, unused = capsmodels.model_to_bytes(model), ("key", "trial", "name", Path(), False, False)
    with stand_in_gpu() as device, counted_waits() as waits:
        for name in set(QUESTIONS.names()) - {"cost"}:
            settings = QUESTIONS.get(name).Settings().model_dump()
            measure(Measurement(name, settings, study.task.model_dump(), 128, False, 0, *unused), weights, data, device)
    assert 20 < len(waits) < 200
