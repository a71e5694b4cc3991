import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import capsmodels
from capsmodels.errors import UserError
from capsmodels.training.recipe import Recipe
from capsmodels.training.trainer import best_row
from tests.support.bars import (
    assert_resuming_changes_nothing,
    bar_splits,
    bar_trainer,
    finish,
)
from tests.support.models import TINY_OPTIONS

TRAIN, VAL = bar_splits()


def trainer_of(name="orthcaps_s", seed=0, splits=None, options=None, **recipe):
    recipe = Recipe(**{"epochs": 3, "batch_size": 16, "precision": "float32"} | recipe)
    return bar_trainer(name, TINY_OPTIONS[name] | (options or {}), recipe, seed, splits)


@pytest.mark.parametrize(
    "settings",
    [
        *({"name": name} for name in TINY_OPTIONS),
        {"name": "cnn", "options": {"dropout": 0.5}, "schedule": "exponential", "balanced_sampling": True},
        {"name": "cnn", "options": {"channels": [16, 16]}, "optimiser": "muon"},
    ],
    ids=str,
)
def test_resuming_after_every_epoch_is_bit_identical(settings):
    assert_resuming_changes_nothing(lambda: trainer_of(**settings))


def test_seeds_differ():
    assert finish(trainer_of(seed=0))[0] != finish(trainer_of(seed=1))[0]


def test_the_saved_model_is_the_best_epochs_even_after_a_resume():
    # With wrong validation labels, more training does not mean a better score.
    images, labels = VAL[0], (VAL[1] + 1) % 3
    first, resumed = (
        trainer_of("cnn", splits=[TRAIN, (images, labels)], epochs=12, learning_rate=0.02) for _ in range(2)
    )
    for _ in range(11):
        first.run_epoch()
    resumed.restore(first.checkpoint())
    history, saved = finish(resumed)
    best, model = best_row(history), capsmodels.model_from_bytes(saved)
    loss, scores = model.loss(torch.tensor(images) / 255, torch.tensor(labels))

    assert best["epoch"] < 11
    assert loss.item() == pytest.approx(best["val_loss"], rel=1e-4)
    assert (scores.argmax(1).numpy() == labels).mean() == best["val_accuracy"]
    assert model.metadata["score"] == {"val_accuracy": best["val_accuracy"], "epoch": best["epoch"]}


def test_the_saved_model_knows_how_its_training_images_look():
    model = capsmodels.model_from_bytes(finish(trainer_of("cnn", epochs=1))[1])
    (low, high), brightness = model.metadata["appearance"]["brightness"], TRAIN[0].mean((1, 2, 3)) / 255
    assert low <= brightness.min() and brightness.max() <= high and high - low < 2 * np.ptp(brightness)


def test_it_learns_and_stops_at_the_matched_accuracy():
    history, _ = finish(trainer_of("cnn", epochs=40, learning_rate=0.02, stop_at_accuracy=0.9))
    assert len(history) < 40
    assert [row["val_accuracy"] >= 0.9 for row in history] == [False] * (len(history) - 1) + [True]


def test_each_epoch_logs_the_diagnostics():
    row = trainer_of().run_epoch()
    assert 0 < row["capsules_kept"] <= 1 and 0 <= row["zero_couplings"] < 1 and row["orthogonality_error"] < 1e-5


def test_a_diverging_trial_says_so():
    with pytest.raises(UserError, match=r"became (nan|inf) in epoch 1.*learning_rate"):
        trainer_of("cnn", learning_rate=1e30).run_epoch()


def test_only_tuning_a_process_changes_it():
    script = """
import torch
torch.set_num_threads(1)
from capsmodels.training import step, trainer
denormal = torch.tensor([1e-40])
assert (denormal * 1).item() > 0
step.tune_process(3)
assert (denormal * 1).item() == 0 and torch.get_num_threads() == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("choice", ["balanced_accuracy", "auc"])
def test_the_epoch_can_be_chosen_by_another_figure(choice):
    images, labels = (part[np.argsort(VAL[1])[5:]] for part in VAL)
    trainer = trainer_of("cnn", splits=[TRAIN, (images, labels)], choose_by=choice, learning_rate=1e-4)
    history, saved = finish(trainer)
    with torch.no_grad():
        scores = capsmodels.model_from_bytes(saved)(torch.from_numpy(images) / 255).double().numpy()
    expected = {
        "balanced_accuracy": balanced_accuracy_score(labels, scores.argmax(1)),
        "auc": roc_auc_score(np.eye(scores.shape[1])[labels], scores),
    }
    assert max(row[f"val_{choice}"] for row in history) == pytest.approx(expected[choice])
    rows = [
        {"val_accuracy": 0.9, f"val_{choice}": 0.5, "val_loss": 0},
        {"val_accuracy": 0.8, f"val_{choice}": 0.7, "val_loss": 1},
    ]
    assert best_row(rows) is rows[1]


def test_the_saved_model_refuses_pixels_up_to_255():
    model = capsmodels.model_from_bytes(finish(trainer_of("cnn", epochs=1))[1])
    with pytest.raises(UserError, match=r"trained on values from 0 to 1, .* Use images / 255"):
        model(torch.tensor(VAL[0]).float())
