"""The couplings' entropy, sparsity, variation and convergence, dead capsules, and accuracy without them."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

import capsmodels
from pipeline.evaluation.question import Answer, QuestionSettings
from pipeline.evaluation.subject import Subject, as_pixels

version = 2
ABOUT_OPTIONS = {"routing", "iterations", "alpha"}
PICTURED_PARENTS = 12
PICTURED_CHILDREN = 32


class Settings(QuestionSettings):
    images: int = Field(128, ge=2, description="Test images whose couplings are studied.")
    uniform_images: int = Field(
        256, ge=1, description="Test images that are classified with learned, uniform and borrowed couplings."
    )
    dead_below: float = Field(
        0.05, gt=0, lt=1, description="A capsule is dead if it never reaches this share of its layer's greatest length."
    )
    examples: int = Field(10, ge=1, le=32, description="Images whose couplings can be chosen in the report.")


def entropy(couplings: Tensor) -> Tensor:
    """Over the parents, as a share of the greatest possible: 1 is uniform, 0 is one parent for each child."""
    return torch.special.entr(couplings.clamp_min(0)).sum(2) / math.log(max(2, couplings.shape[2]))


class LayerStatistics:
    """Running sums for one layer, so that memory does not depend on the number of images."""

    def __init__(self) -> None:
        self.images = 0
        self.greatest = torch.zeros(())
        self.sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64))

    def add(self, capsules: Tensor, couplings: Tensor | None, by_iteration: tuple[Tensor, ...] = ()) -> None:
        count = len(capsules)
        self.images += count
        self.greatest = capsules.norm(dim=-1).amax(0).cpu().maximum(self.greatest)
        if couplings is None:
            return
        wide = couplings.double()
        terms = {
            "entropy": entropy(couplings).mean() * count,
            "zero_couplings": (couplings == 0).float().mean() * count,
            "first": wide.sum(0),
            "second": wide.square().sum(0),
        }
        if len(by_iteration) > 1:
            moves = [(after - before).abs().sum(2).mean() / 2 for before, after in pairwise(by_iteration)]
            terms["moved"] = torch.stack(moves) * count
        for key, term in terms.items():
            self.sums[key] = _padded_sum(self.sums[key], term.double().cpu())

    def result(self, dead_below: float) -> dict[str, float]:
        dead = self.greatest <= dead_below * self.greatest.max()
        result = {"dead": float(dead.float().mean())}
        if self.sums:
            mean = self.sums["first"] / self.images
            spread = (self.sums["second"] / self.images - mean.square()).clamp_min(0).sqrt()
            result |= {key: float(self.sums[key]) / self.images for key in ("entropy", "zero_couplings")}
            result["variation"] = float(spread.mean() / mean.mean())
        return result

    def moved_by_iteration(self) -> list[float]:
        """The share of each child's coupling that changed parent in the second, third, ... iteration."""
        return (self.sums["moved"] / self.images).tolist() if "moved" in self.sums else []


def _padded_sum(total: Tensor, term: Tensor) -> Tensor:
    """Routing with a tolerance takes more iterations in some batches; the others have stopped moving by then."""
    if total.ndim == term.ndim == 1:
        return torch.nn.utils.rnn.pad_sequence([total, term]).sum(1)
    return total + term


def _picture(subject: Subject, count: int, answer: Answer) -> None:
    """The same children for every image, so that switching images shows whether routing responds to them."""
    images, labels, _ = subject.examples(count)
    by_group = capsmodels.inspect(subject.model, images)["classes"].couplings
    assert by_group is not None
    couplings = by_group.transpose(1, 2).flatten(2).nan_to_num()
    varied = couplings.var(0, correction=0).sum(0).argsort(descending=True, stable=True)
    children = varied[:PICTURED_CHILDREN].sort().values
    scores = subject.model(images).nan_to_num()
    parents = scores.topk(min(PICTURED_PARENTS, scores.shape[1])).indices.sort().values
    shown = couplings[:, :, children].gather(1, parents[:, :, None].expand(-1, -1, len(children)))
    answer.arrays |= {"inputs": as_pixels(images), "couplings": shown.cpu().numpy()}
    answer.details["picture"] = {
        "labels": labels.view(len(images), -1).tolist(),
        "parents": parents.tolist(),
        "scores": scores.gather(1, parents).tolist(),
        "children": children.tolist(),
        "all_children": couplings.shape[2],
    }


def classmates(labels: np.ndarray) -> np.ndarray:
    """For each image, the position of another with the same labels [images, objects]. Its own if there is none."""
    classes = np.unique(np.sort(labels, axis=1), axis=0, return_inverse=True)[1].ravel()
    order, lenders = np.random.default_rng(0).permutation(len(classes)), np.empty(len(classes), dtype=np.int64)
    for members in (order[classes[order] == each] for each in np.unique(classes)):
        lenders[members] = np.roll(members, 1)
    return lenders


def _lenders(subject: Subject, count: int) -> tuple[Tensor, dict[str, Tensor]]:
    """The images to classify, and by outcome those whose couplings they borrow: of any class, and of their own."""
    labels = torch.cat([batch.labels for batch in replace(subject, device="cpu").batches(None)])
    rows, same_class, lenders = (
        subject.rows(count),
        torch.from_numpy(classmates(labels.view(len(labels), -1).numpy())),
        {},
    )
    if (has_classmate := same_class[rows] != rows).any():
        rows = rows[has_classmate]  # An image that lent to itself would hide a difference.
        lenders["same_class"] = same_class[rows]
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    return rows, {"borrowed": torch.empty_like(rows).index_put_((order,), rows[order.roll(1)])} | lenders


def _outcomes(subject: Subject, rows: Tensor, lenders: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """Right or wrong on the same images with their own couplings, uniform ones, and those of other images."""
    right = defaultdict(list)
    for part in torch.arange(len(rows)).split(subject.batch_size):
        images, labels, _ = subject.load(rows[part])
        right["learned"].append(subject.right(images, labels))
        with capsmodels.uniform_couplings(subject.model):
            right["uniform"].append(subject.right(images, labels))
        for name, others in lenders.items():
            with capsmodels.borrowed_couplings(subject.model, subject.load(others[part]).images):
                right[name].append(subject.right(images, labels))
    return {name: np.concatenate(parts) for name, parts in right.items()}


def measure(subject: Subject, settings: Settings) -> Answer:
    subject.require_capsules()
    statistics: dict[str, LayerStatistics] = defaultdict(LayerStatistics)
    for batch in subject.batches(settings.images):
        for name, trace in capsmodels.inspect(subject.model, batch.images).items():
            couplings, rounds = trace.couplings, trace.couplings_by_iteration
            if couplings is not None and trace.couplings_sum_over == "children":  # Entropy is over the axis that sums.
                couplings, rounds = couplings.mT, tuple(each.mT for each in rounds)
            statistics[name].add(trace.capsules, couplings, rounds)
    layers = {name: layer.result(settings.dead_below) for name, layer in statistics.items()}
    answer = Answer(details={"layers": layers}, images=subject.sample_size(settings.images))
    routed = [name for name, layer in layers.items() if "entropy" in layer]
    if not routed:
        return Answer(not_applicable="has no couplings")

    for key in ("entropy", "zero_couplings", "variation"):
        answer.metrics[key] = sum(layers[name][key] for name in routed) / len(routed)
    answer.metrics["dead"] = max(layer["dead"] for layer in layers.values())
    answer.details["moved_by_iteration"] = statistics[routed[-1]].moved_by_iteration()

    rows, lenders = _lenders(subject, settings.uniform_images)
    outcomes = _outcomes(subject, rows, lenders)
    answer.keep(rows, **outcomes)
    answer.details["uniform_images"] = len(rows)
    answer.metrics |= {f"{name}_accuracy": float(right.mean()) for name, right in outcomes.items()}
    if subject.featured and routed[-1] == "classes":
        _picture(subject, settings.examples, answer)
    return answer
