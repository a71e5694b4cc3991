"""Have the measurements made that the store lacks, and gather the answers."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import capsmodels
from capsmodels.data.pixels import give_description
from capsmodels.data.seen_images import with_seen_images
from capsmodels.data.splitting.assignment import SPLITS
from capsmodels.errors import UserError, suggest
from pipeline import paths
from pipeline.cluster.cards import why_cards_are_unusable
from pipeline.cluster.driver import Driver, open_driver
from pipeline.cluster.running import make_measurements
from pipeline.data.prepared import PreparedData, load_prepared
from pipeline.evaluation.exports import export_results
from pipeline.evaluation.folds import pool_folds
from pipeline.evaluation.measuring import Measurement, unpack
from pipeline.evaluation.question import DISTURBED, Answer
from pipeline.evaluation.questions.accuracy import positive_label
from pipeline.evaluation.results import EvaluatedStudy, Images, write_evaluations
from pipeline.evaluation.settings import MEASURES, EvaluateSettings
from pipeline.records import TrialRecord, read_records, weights_path
from pipeline.settings.datasets import naming
from pipeline.study.measurements import MeasurementPlan, applies, still_to_make
from pipeline.study.settings import Study
from pipeline.tasks import build_task
from pipeline.tracking.tracker import log_evaluation

Answering = Callable[[list[Measurement]], list[Answer]]


def run_evaluation(study: Study) -> None:
    parts = {part.dataset: part for part in study.parts()}
    data = checked_data(list(parts.values()))
    with open_driver("evaluate", [], data, {}, study.execution, study.name) as driver:
        found = evaluate(list(parts.values()), data, paths.TRAINED, paths.ABLATIONS, partial(_answers, study, driver))
    for evaluation in found:
        for warning in evaluation.data["warnings"][
            len(data[evaluation.dataset].warnings) :
        ]:  # `prepare` gave the rest.
            print(warning)
    metrics = {key: own for evaluation in found for key, own in tracked_metrics(evaluation).items()}
    run_ids = log_evaluation(driver.store, study.execution.experiment, metrics, study.name)
    for trial in (trial for evaluation in found for trial in evaluation.trials):
        trial.run_id = run_ids.get(trial.record.key)
    found = list(map(pool_folds, found))  # Only now: in MLflow each fold is a run with its own figures.
    write_evaluations(paths.EVALUATION, found)
    export_results(
        found, paths.TRAINED, paths.RESULTS, lambda label, model: with_study_facts(parts[label], data[label], model)
    )


def checked_data(parts: list[Study]) -> dict[str, PreparedData]:
    """What `prepare` has left for each data set, by label."""
    data = {part.dataset: load_prepared(paths.PREPARED / part.dataset) for part in parts}
    for part in parts:
        with naming(part.dataset):
            check_against_data(part.evaluate, data[part.dataset])
    return data


def data_settings(parts: list[Study]) -> dict[str, dict[str, Any]]:
    return {part.dataset: part.data.model_dump(mode="json") for part in parts}


def with_study_facts(study: Study, data: PreparedData, content: bytes) -> bytes:
    """A trial's model file, with what is in no trial's key and so may be newer than it.

    That is the positive class, how the data was stored, and the names of its groups.
    """
    model, own = capsmodels.model_from_bytes(content), data.fold(data.fold_numbers[0])
    give_description(model, data.description)
    model.metadata |= with_seen_images(model.metadata, own.train.marks, own.val.marks)
    if (positive := study.evaluate.accuracy.positive_class) is not None:  # type: ignore[attr-defined]
        model.metadata["positive_class"] = positive
    return capsmodels.model_to_bytes(model)


def evaluate(
    parts: list[Study], data: dict[str, PreparedData], trained: Path, ablated: Path, answer: Answering
) -> list[EvaluatedStudy]:
    """The measurements of all the data sets are asked for together, so that they share one queue."""

    def exported(stage: str) -> list[tuple[TrialRecord, Path]]:
        folder = paths.exported(stage, trained, ablated)
        return [(record, weights_path(folder, record.key)) for record in read_records(folder)]

    device = torch.cuda.get_device_name() if _own_device(parts[0].evaluate).type == "cuda" else "CPU"
    plans = {part.dataset: MeasurementPlan(part, exported, data[part.dataset]) for part in parts}
    jobs = [job for plan in plans.values() for job in plan.measurements(device)]
    for job, found in zip(jobs, answer(jobs), strict=True):
        for trial in plans[job.dataset].work[job.trial_key].trials:
            trial.answers[job.question] = found
    return [_gathered(plan, device) for plan in plans.values()]


def _gathered(plan: MeasurementPlan, device: str) -> EvaluatedStudy:
    study, data = plan.study, plan.data
    task, warnings = build_task(study.task, data), [*data.warnings, *_disturbed_timings(plan)]
    return EvaluatedStudy(
        settings=evaluated_settings(study),
        data={key: getattr(data, key) for key in ("name", "hash", "class_names", "imbalanced")}
        | {
            "warnings": warnings,
            "input_shape": list(task.input_shape),
            "sizes": {split: data.size(split) for split in SPLITS},
        },
        device=device,
        questions=plan.questions,
        variants=plan.variants,
        ablations=plan.ablations,
        images=_test_images(data),
        dataset=study.dataset,
    )


def _disturbed_timings(plan: MeasurementPlan) -> list[str]:
    reasons = {
        trial.record.name: answer.details[DISTURBED]
        for trial in (item.trials[0] for item in plan.work.values())
        for answer in trial.answers.values()
        if DISTURBED in answer.details
    }
    if not reasons:
        return []
    name, reason = next(iter(reasons.items()))
    warning = (
        f"Timings of {len(reasons)} trial(s) were disturbed, and are left out of the means. For {name}, {reason}. To "
        "try those again when the machine is quieter, run `dvc repro --force --downstream evaluate`."
    )
    return [warning]


def evaluated_settings(study: Study) -> dict[str, Any]:
    return study.model_dump(mode="json", exclude={"execution", "datasets"})


def _test_images(data: PreparedData) -> Images:
    details = data.test.details
    groups = None if details.groups is None else details.groups.tolist()
    return Images(details.files, groups, data.test_folds.tolist() if data.folds else None, details.columns)


def check_against_data(settings: EvaluateSettings, data: PreparedData) -> None:
    """Before any training, so that a slip in a name does not show only after it."""
    for column in settings.by:
        if column not in data.columns:
            remedy = (
                suggest(column, data.columns) if data.columns else "Columns come from a table, with data.name: csv."
            )
            raise UserError(f"{paths.PARAMS}: evaluate.by: the data has no column {column!r}. {remedy}")
    if unfit := [name for name in settings.only or () if not applies(name, data)]:
        raise UserError(f"{paths.PARAMS}: evaluate.only: {unfit[0]} is for pictures, and these are none. Remove it.")
    for name, planned in settings.comparisons.items():
        if not applies(MEASURES[planned.measure], data):
            cause = f"{planned.measure} is for pictures, and these arrays are none"
            raise UserError(f"{paths.PARAMS}: evaluate.comparisons.{name}: {cause}. Choose another measure.")
    positive_label(settings.accuracy.positive_class, data.class_names)  # type: ignore[attr-defined]


def tracked_metrics(evaluation: EvaluatedStudy) -> dict[str, dict[str, float]]:
    """By trial key, under the names that they have in MLflow: `test_accuracy`, `affine/rotation_accuracy`."""
    return {
        trial.record.key: {
            (f"test_{metric}" if question == "accuracy" else f"{question}/{metric}"): value
            for question, answer in trial.answers.items()
            for metric, value in answer.metrics.items()
            if math.isfinite(value)
        }
        for trial in evaluation.trials
    }


def _own_device(settings: EvaluateSettings) -> torch.device:
    if settings.device == "cuda" and (reason := why_cards_are_unusable()):
        raise UserError(f"evaluate.device: 'cuda' was asked for, but {reason} Or use 'auto' or 'cpu'.")
    return torch.device("cpu" if settings.device == "cpu" or why_cards_are_unusable() else "cuda")


def _answers(study: Study, driver: Driver, jobs: list[Measurement]) -> list[Answer]:
    missing = still_to_make(jobs, driver)
    made = len(jobs) - len(missing)
    driver.progress.notify(f"evaluate: {len(jobs)} measurements, {made} already made, {len(missing)} to make.")
    if study.evaluate.device == "auto" and torch.cuda.is_available() and (reason := why_cards_are_unusable()):
        driver.progress.notify(f"Not measuring on this machine's GPUs: {reason}")
    make_measurements(driver, missing, study.evaluate.device, _own_device(study.evaluate))
    return [unpack(driver.answer(job)) for job in jobs]
