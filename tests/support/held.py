"""Small data as a program holds it, and quick calls of `fit`."""

import torch

import capsmodels
from capsmodels.training.progress import Progress

TINY_CNN = {"channels": [4], "dense": [8]}


def quick_fit(train, val=None, model="cnn", **changes):
    options = {"options": TINY_CNN} if model == "cnn" else {}
    return capsmodels.fit(
        model, train, val, **options | {"epochs": 1, "batch_size": 16, "precision": "float32"} | changes
    )


def reloaded(model):
    return capsmodels.model_from_bytes(capsmodels.model_to_bytes(model))


def scores_of(model, images, **arguments):
    return capsmodels.predict_scores(model, images, warn=lambda _: None, **arguments).scores


def direct_scores(model, images):
    """With nothing between the values and the model."""
    return model(torch.as_tensor(images, dtype=torch.float32)).detach().numpy()


class Wrapper(torch.utils.data.Dataset):
    """As people write one: it has no attribute but the data set that it wraps."""

    def __init__(self, inner, change=lambda image, label: (image, label)):
        self.inner, self.change = inner, change

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.change(*self.inner[index])


def same_weights(first, second):
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)


def interrupt_after(monkeypatch, epoch):
    def ended(self, row, whose):
        if row["epoch"] == epoch:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "epoch_ended", ended)
