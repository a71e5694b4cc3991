"""Accuracy under FGSM, PGD and the vote attack, against the largest change ε allowed to a pixel.

They are untargeted, climb the cross-entropy of the logits, and stay within [0, 1].
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

import capsmodels
from capsmodels.common.settings import OneOrMany
from pipeline.evaluation.question import Answer, QuestionSettings
from pipeline.evaluation.subject import Subject

version = 1
FOR_PICTURES = True
Logits = Callable[[Tensor], Tensor]


class Settings(QuestionSettings):
    images: int = Field(64, ge=1, description="Test images that are attacked.")
    epsilons: OneOrMany[Annotated[float, Field(ge=0, le=1)]] = Field(
        [0.025, 0.05, 0.1, 0.2], min_length=1, description="The values of ε, for pixels in [0, 1]."
    )
    steps: int = Field(7, ge=1, description="Steps of PGD, each of 2.5 ε / steps, from a random start.")
    votes: bool = Field(True, description="Whether capsule models also face the vote attack, which doubles the time.")


def ascent(logits: Logits, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The sign of the loss's gradient at each pixel, and which images are still classified rightly."""
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        output = logits(images)
        (gradient,) = torch.autograd.grad(F.cross_entropy(output, labels, reduction="sum"), images)
    return gradient.nan_to_num().sign(), output.argmax(1) == labels


def fgsm(images: Tensor, direction: Tensor, epsilon: float) -> Tensor:
    """One full step along `ascent`, which is the same for every ε."""
    return (images + epsilon * direction).clamp(0, 1)


def _worth_attacking(standing: Tensor) -> Tensor:
    """Positions. A card takes them all, since choosing would wait for it, and each new batch size is planned anew."""
    return standing.nonzero()[:, 0] if standing.is_cpu else torch.arange(len(standing), device=standing.device)


def pgd(logits: Logits, images: Tensor, labels: Tensor, epsilon: float, steps: int, start: Tensor) -> Tensor:
    """Steps of 2.5 ε / steps from `images + ε start`. An image stops as soon as it is misclassified."""
    lowest, highest = (images - epsilon).clamp_min(0), (images + epsilon).clamp_max(1)
    attacked = (images + epsilon * start).clamp(lowest, highest)
    active = torch.arange(len(images), device=images.device)
    for _ in range(steps):
        direction, right = ascent(logits, attacked[active], labels[active])
        before = attacked[active]
        moved = (before + 2.5 * epsilon / steps * direction).clamp(lowest[active], highest[active])
        attacked[active] = torch.where(right.view(-1, 1, 1, 1), moved, before)
        if not len(active := active[_worth_attacking(right)]):
            break
    return attacked


def vote_attack(
    model: capsmodels.CapsuleModel, images: Tensor, labels: Tensor, epsilon: float, steps: int, start: Tensor
) -> Tensor:
    """PGD on a copy that averages its votes in place of routing them (Gu, Wu and Tresp, 2021).

    Every step is taken, since fooling the copy does not yet mean fooling the model.
    """
    lowest, highest = (images - epsilon).clamp_min(0), (images + epsilon).clamp_max(1)
    attacked = (images + epsilon * start).clamp(lowest, highest)
    with capsmodels.averaged_votes(model):
        for _ in range(steps):
            direction, _ = ascent(model.logits, attacked, labels)
            attacked = (attacked + 2.5 * epsilon / steps * direction).clamp(lowest, highest)
    return attacked


def _survivors(
    subject: Subject, settings: Settings, epsilons: list[float], images: Tensor, labels: Tensor, start: Tensor
) -> dict[str, np.ndarray]:
    """By attack, [epsilons, images]: whether the image is still classified rightly."""
    logits = subject.model.logits
    direction, clean = ascent(logits, images, labels)
    stepped = [clean & (logits(fgsm(images, direction, epsilon)).argmax(1) == labels) for epsilon in epsilons[1:]]
    survivors = {"fgsm": [clean, *stepped]}
    attacks = {"pgd": partial(pgd, logits)}
    if settings.votes and isinstance(subject.model, capsmodels.CapsuleModel):
        attacks["vote"] = partial(vote_attack, subject.model)
    for name, attack in attacks.items():
        survivors[name] = [clean]
        for epsilon in epsilons[1:]:
            # An image that fell at a smaller ε has fallen at this one too, so only the rest are attacked.
            standing = survivors[name][-1].clone()
            if len(rest := _worth_attacking(standing)):
                attacked = attack(images[rest], labels[rest], epsilon, settings.steps, start[rest])
                standing[rest] &= logits(attacked).argmax(1) == labels[rest]
            survivors[name].append(standing)
    return {name: torch.stack(rows).cpu().numpy() for name, rows in survivors.items()}


def measure(subject: Subject, settings: Settings) -> Answer:
    subject.require_one_label()
    subject.require_method("logits")
    epsilons, generator, batches = sorted({0.0, *settings.epsilons}), torch.Generator().manual_seed(0), []
    for images, labels, _ in subject.batches(settings.images):
        start = (2 * torch.rand(images.shape, generator=generator) - 1).to(images.device)
        batches.append(_survivors(subject, settings, epsilons, images, labels, start))
    survivors = {name: np.concatenate([batch[name] for batch in batches], axis=1) for name in batches[0]}
    survivors["worst"] = np.all(list(survivors.values()), axis=0)

    answer = Answer(details={"epsilons": epsilons}, images=subject.sample_size(settings.images))
    for attack, right in survivors.items():
        outcomes = {f"{attack}_{epsilon:g}": row for epsilon, row in zip(epsilons, right, strict=True)}
        answer.details[attack] = right.mean(1).tolist()
        answer.metrics |= {name: float(row.mean()) for name, row in outcomes.items()}
        answer.keep(subject.rows(settings.images), **outcomes)
    return answer
