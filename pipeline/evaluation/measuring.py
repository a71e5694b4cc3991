"""A measurement: one question, put to one trial's weights on one test set."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import capsmodels
from capsmodels.common.devices import cudnn_choosing, tensor_float32
from capsmodels.routing.matrices import formed_at_once, householder_matrices
from pipeline.data.prepared import PreparedData
from pipeline.evaluation.question import DISTURBED, Answer, NotApplicable
from pipeline.evaluation.results import without_arrays
from pipeline.evaluation.subject import Subject
from pipeline.evaluation.timing import Disturbed
from pipeline.extensions import QUESTIONS
from pipeline.tasks import TaskSettings, build_task


@dataclass(frozen=True)
class Measurement:
    question: str
    settings: dict[str, Any]  # the question's
    task: dict[str, Any]
    batch_size: int
    featured: bool
    seed: int
    key: str
    trial_key: str
    trial_name: str
    weights: Path
    timed: bool
    reads_files: bool
    fold: int | None = None
    dataset: str = ""


def measure(job: Measurement, weights: bytes, data: PreparedData, device: torch.device) -> bytes:
    """The answer, as the store keeps it."""
    data = data.fold(job.fold)
    model = capsmodels.model_from_bytes(weights).to(device, non_blocking=True).requires_grad_(False)
    model.input_scale = None  # Every question works on pixels, whatever scale the data came on.
    model.checks_range = job.timed  # The check waits for the card, and prepared data cannot be on another scale.
    test, validation = map(build_task(TaskSettings(**job.task), data).bind_split, (data.test, data.val))
    subject = Subject(model, test, validation, job.batch_size, device, job.featured, job.seed)
    question = QUESTIONS.get(job.question)
    torch.manual_seed(0)  # An answer must not depend on what the process did before.
    # It saves a card's launches. A timing or a count of operations is of the model as a user would call it.
    orthogonal = [] if job.timed or device.type == "cpu" else householder_matrices(model)
    try:
        with (
            torch.no_grad(),
            tensor_float32("none"),
            cudnn_choosing(repeatably=not job.timed),
            formed_at_once(orthogonal),
        ):
            answer = question.measure(subject, question.Settings.model_validate(job.settings))
    except NotApplicable as reason:
        answer = Answer(not_applicable=str(reason))
    except Disturbed as reason:
        answer = Answer(details={DISTURBED: str(reason)})
    except Exception as error:
        error.add_note(f"(in evaluate.{job.question})")
        raise
    answer.metrics, answer.key = {name: float(value) for name, value in answer.metrics.items()}, job.key
    return pack(answer)


def pack(answer: Answer) -> bytes:
    for name, array in answer.arrays.items():
        if np.asarray(array).dtype.hasobject:
            raise TypeError(f"An answer's arrays must hold numbers or text, but {name!r} holds Python objects.")
    packed, numbers = io.BytesIO(), json.dumps(answer, default=without_arrays).encode()
    np.savez_compressed(packed, np.frombuffer(numbers, np.uint8), *answer.arrays.values())
    return packed.getvalue()


def unpack(packed: bytes) -> Answer:
    numbers, *arrays = np.load(io.BytesIO(packed)).values()
    fields = json.loads(numbers.tobytes())
    return Answer(**fields | {"arrays": dict(zip(fields["arrays"], arrays, strict=True))})
