"""Parameters, operations, latency for one image and throughput in batches."""

import torch
from pydantic import Field
from torch import Tensor

import capsmodels
from capsmodels.models.summarising import WHAT_IS_COUNTED
from pipeline.evaluation.question import DISTURBED, Answer, QuestionSettings
from pipeline.evaluation.subject import Subject
from pipeline.evaluation.timing import Disturbed, seconds_of

version = 2
ABOUT_OPTIONS = None  # any option can change the cost
TIMED = True  # so it runs when nothing else of ours does


class Settings(QuestionSettings):
    seconds: float = Field(
        0.05, ge=0, le=600, description="The least time for each of two timings. Each runs until its repeats agree."
    )


def pass_seconds(subject: Subject, images: Tensor, budget: float) -> float:
    return seconds_of(lambda: subject.model(images), torch.device(subject.device), budget)


def measure(subject: Subject, settings: Settings) -> Answer:
    images = next(subject.batches(subject.batch_size)).images
    summary = capsmodels.summary(subject.model)
    counts: dict[str, float] = {"multiply_adds": summary.multiply_adds, "other_operations": summary.other_operations}
    answer = Answer(counts, {"counted": WHAT_IS_COUNTED}, images=len(images))
    try:
        answer.metrics["latency_ms"] = 1000 * pass_seconds(subject, images[:1], settings.seconds)
        answer.metrics["images_per_second"] = len(images) / pass_seconds(subject, images, settings.seconds)
    except Disturbed as reason:
        answer.details[DISTURBED] = str(reason)
    return answer
