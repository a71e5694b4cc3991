import gc
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

import capsmodels
from capsmodels import UserError
from capsmodels.training.trainer import Trainer
from tests.support.bars import bar_splits
from tests.support.held import TINY_CNN, interrupt_after, quick_fit

TRAIN, VAL = bar_splits()


def test_it_keeps_the_best_epoch_and_stops_when_its_patience_ends():
    wrong = VAL[0], (VAL[1] + 1) % 3  # Learning makes these worse.
    result = quick_fit(TRAIN, wrong, epochs=30, patience=2, learning_rate=0.1)
    best = max(result.history, key=lambda row: (row["val_accuracy"], -row["val_loss"]))
    assert len(result.history) == best["epoch"] + 2 < 30 and result.best_epoch == best["epoch"]
    loss, _ = result.model(torch.from_numpy(wrong[0]) / 255, torch.from_numpy(wrong[1]))
    assert loss.item() == pytest.approx(best["val_loss"], rel=1e-5) != result.history[-1]["val_loss"]


def state_of_the_process():
    backends = torch.backends
    flags = backends.cudnn.benchmark, backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision
    generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
    keeps_denormals = bool(torch.tensor(1e-40) * 1)
    return (
        flags,
        generators,
        torch.initial_seed(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        gc.isenabled(),
        keeps_denormals,
    )


def test_nothing_about_the_process_is_left_changed(monkeypatch):
    with torch.no_grad():
        before = state_of_the_process()
        models = [quick_fit(TRAIN, seed=seed, tf32="all").model for seed in (0, 1)]
        capsmodels.evaluate(models[0], VAL)
        capsmodels.compare(dict(zip("ab", models, strict=True)), VAL)
        assert state_of_the_process() == before
        interrupt_after(monkeypatch, 1)
        with pytest.raises(KeyboardInterrupt):
            quick_fit(TRAIN)
        assert state_of_the_process() == before


def test_a_given_model_is_trained_in_place_and_its_loss_is_plain_afterwards():
    model = capsmodels.create_model("cnn", num_classes=3, **TINY_CNN)
    start, names = model.output.weight.clone(), np.array(["b", "a", "c"])[TRAIN[1]]
    result = quick_fit((TRAIN[0], names), model=model, label_smoothing=0.3, class_weights={"a": 5})
    assert result.model is model and not model.training and not model.output.weight.equal(start)
    assert model.class_names == ["a", "b", "c"]
    images, labels = torch.from_numpy(VAL[0]) / 255, torch.from_numpy(VAL[1])
    loss, scores = model.train()(images, labels)
    assert loss.item() == pytest.approx(torch.nn.functional.nll_loss(scores.log(), labels).item(), rel=1e-5)


def with_value(array, index, value, dtype=None):
    changed = array.astype(dtype or array.dtype)
    changed[index] = value
    return changed


MANY = bar_splits(600, 21)[0]
BAD_CALLS = {
    "label of image 5 is 3, which is out of range": {"val": (VAL[0], with_value(VAL[1], 5, 3))},
    "labels run from -1 to 2": {"train": (TRAIN[0], with_value(TRAIN[1], 5, -1))},
    "no image has the label 0": {"train": (TRAIN[0], TRAIN[1] + 1)},
    "from 0 to 99, and no image has the label 3": {"train": (TRAIN[0], with_value(TRAIN[1], 5, 99))},
    "train: the label of image 2 is 2, which is out": {
        "model": capsmodels.create_model("cnn", num_classes=2, **TINY_CNN)
    },
    "48 images and 47 labels": {"train": (TRAIN[0], TRAIN[1][1:])},
    "train: image 598 holds NaN": {"train": (with_value(MANY[0] / 255, (598, 0, 3, 3), np.nan), MANY[1])},
    "val: image 4 holds NaN": {"val": (with_value(VAL[0] / 255, 4, np.inf), VAL[1])},
    "image 598 is on another scale": {"train": (with_value(MANY[0] / 255, 598, MANY[0][598]), MANY[1])},
    "val: the model was trained on normalised": {
        "train": (TRAIN[0] / 128 - 1, TRAIN[1]),
        "val": (VAL[0] / 255, VAL[1]),
    },
    "val: its images are on another scale": {"train": (TRAIN[0] * 256.0, TRAIN[1]), "val": (VAL[0] * 16.0, VAL[1])},
    "label of image 1 is nan": {"train": (TRAIN[0], with_value(TRAIN[1], 1, np.nan, float))},
    "image 1 has no label": {"train": (TRAIN[0], with_value(TRAIN[1].astype(str), 1, None, object))},
    "train: it is empty": {"train": (TRAIN[0][:0], TRAIN[1][:0])},
    "val: it is empty": {"val": []},
    "of one class": {"train": (TRAIN[0], 0 * TRAIN[1])},
    "an image is 20×28, and the model takes 28×28": {"val": (VAL[0][:, :, :20], VAL[1])},
    "Pass its `dataset`": {"train": torch.utils.data.DataLoader([])},
    "a ndarray cannot be used": {"train": TRAIN[0]},
    "too few unrelated images": {"train": (TRAIN[0][:3], TRAIN[1][:3]), "val": None},
    "epoch: unknown key. Did you mean 'epochs'": {"epoch": 3},
    "augment.flp: unknown key": {"augment": {"flp": True}},
    "epochs: should be greater": {"epochs": 0},
    "dropout: it is an option of the model": {"dropout": 0.1},
    "no such option": {"options": {"chanels": [4]}},
    "no model 'orthcaps'": {"model": "orthcaps"},
    "Linear cannot take a batch": {"model": torch.nn.Linear(2, 2)},
    "device: ": {"device": "cuda:99"},
    "seed: ": {"seed": -1},
    "no backbone that learns": {"backbone_learning_rate": 0.1},
    "expected 3 weights": {"class_weights": np.ones(2)},
    "no class 'cat'": {"class_weights": {"cat": 2}},
    "init_from: cnn has no weights": {"init_from": "mnist"},
    "cannot be written": {"checkpoint": f"{__file__}/below-a-file"},
}


@pytest.mark.parametrize("words", BAD_CALLS)
def test_bad_input_is_refused_before_any_training(words, monkeypatch):
    monkeypatch.setattr(Trainer, "steps_of_epoch", lambda *_: pytest.fail("it began to train"))
    with pytest.raises(UserError, match=words):
        quick_fit(**{"train": TRAIN, "val": VAL} | BAD_CALLS[words])


def test_a_terminal_gets_a_bar_and_a_pipe_only_lines(capsys, monkeypatch):
    monkeypatch.setattr("capsmodels.common.progress.SECONDS_BETWEEN_BARS", 0)
    quick_fit(TRAIN, VAL, epochs=2)
    assert [line[:9] for line in capsys.readouterr().out.splitlines()] == ["epoch 1/2", "epoch 2/2"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    quick_fit(TRAIN, VAL)
    *bars, last = capsys.readouterr().out.split("\r")
    assert "######....." in bars[0] and "validation accuracy" in last


def test_the_plot_shows_the_history():
    result = quick_fit(TRAIN, VAL, epochs=2)
    curves = [list(line.get_ydata()) for axis in result.plot().axes for line in axis.lines[:2]]
    keys = ("train_loss", "val_loss", "train_accuracy", "val_accuracy")
    assert curves == [[row[key] for row in result.history] for key in keys]


def test_training_imports_only_what_it_uses():
    code = """
import sys, torch, capsmodels
train, val = ((torch.rand(8, 1, 8, 8), torch.arange(8) % 2) for _ in range(2))
capsmodels.fit("cnn", train, val, epochs=1, copies="ignore", options={"channels": [2]})
print("Loaded:", *{"ray", "mlflow", "dvc", "pipeline", "matplotlib", "sklearn", "scipy", "timm"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("Loaded:\n")
