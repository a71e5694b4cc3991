"""Jobs in one of Ray's processes, where a setting's seeds train side by side. Or a trial with DDP in several."""

import gc
import hashlib
import os
import platform
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune

from capsmodels.errors import UserError
from capsmodels.kernels import compiler_works
from capsmodels.training.lanes import epoch_side_by_side
from capsmodels.training.recipe import Recipe
from capsmodels.training.step import tune_process
from capsmodels.training.trainer import best_row
from pipeline.cluster.jobs import Failure, Job, MeasurementJob, StoreError
from pipeline.cluster.placement import Placement
from pipeline.evaluation.measuring import measure
from pipeline.extensions import load_plugins
from pipeline.store.keys import Trial
from pipeline.tasks import TaskSettings
from pipeline.training.building import build_trainer
from pipeline.training.memory import hold_to_share

SECONDS_BETWEEN_REPORTS = 1.0
LONGEST_UNSAVED_SECONDS = 60.0  # on a GPU, unless one epoch takes longer


class RankLost(Exception):
    """A process of a DDP trial died, through no fault of the trial's."""


@dataclass(frozen=True)
class Assignment:
    """All that the driver hands to a worker."""

    jobs: list[Job]  # one, or several seeds of one setting
    placement: Placement
    data: ray.ObjectRef
    writer: Any
    project: Path
    starting_weights: dict[str, Path]  # on the driver's disk, by the setting that names them

    def __repr__(self) -> str:
        return self.jobs[0].key  # Tune makes its tags of this.

    def begin(self, device: torch.device | None = None) -> torch.device:
        """Make this process ready for the job. Returns its device."""
        device = device or torch.device("cuda")
        if not (self.placement.gpus and torch.cuda.is_available()):
            device = torch.device("cpu")
        tune_process(self.placement.cpus)
        load_plugins()
        with suppress(OSError):  # Where the project can be seen, a plugin finds its files as it does on the driver.
            os.chdir(self.project)
        gc.collect(1)  # The last job's model: a worker seldom collects by itself.
        hold_to_share(device, self.placement.gpus if self.placement.packed else None)
        return device


def measure_on_worker(job: MeasurementJob, assignment: Assignment) -> None:
    device, data, writer = assignment.begin(), ray.get(assignment.data), assignment.writer
    writer.advance.remote(job.key, 0)
    weights = ray.get(writer.read.remote(job.measurements[0].weights))
    for each in job.measurements:
        if not ray.get(writer.has_measurement.remote(each.trial_key, each.key)):  # An earlier worker may have made it.
            _received(writer.save_measurement.remote(each.trial_key, each.key, measure(each, weights, data, device)))


class TrialRun:
    """A trial in a worker: it fetches its checkpoint, trains, and sends checkpoints to the store."""

    def __init__(self, trial: Trial, assignment: Assignment, device: torch.device) -> None:
        data, writer = ray.get(assignment.data), assignment.writer
        self.trial, self.key, self.writer, self.reported_at = trial, trial.key, writer, 0.0
        recipe, task = Recipe(**trial.recipe), TaskSettings(**trial.task)

        def notify(notice: str) -> None:
            writer.notify.remote(f"{trial.group}: {notice}")

        weights = {setting: ray.get(writer.read.remote(path)) for setting, path in assignment.starting_weights.items()}
        self.trainer = build_trainer(
            trial.model, trial.options, recipe, task, trial.seed, data, device, notify, weights
        )
        ranks, node = self.trainer.ranks, ray.util.get_node_ip_address()
        self.hardware, self.leads = describe_hardware(device, ranks.count), ranks.index == 0
        if self.hardware["reserved_gpus"] and device.type != "cuda":
            writer.notify.remote(f"Ray reserves GPUs on {node}, but torch finds none there. Its trials use the CPU.")
        place = f"{node} (process {os.getpid()}, rank {ranks.index}, {self.hardware['device']})"
        self.finished, checkpoint = _received(writer.start.remote(self.key, place))
        if checkpoint:
            self.trainer.restore(checkpoint)
        self.sending: ray.ObjectRef | None = None
        self.sent_at, self.sent_epochs = time.monotonic(), len(self.trainer.history)

    def save_epoch(self, started: float) -> None:
        """The next epoch trains while this one's checkpoint is on its way. A finished trial is on the driver's disk."""
        self.finished, now = self.trainer.finished, time.monotonic()
        if self.finished:
            self._finish()
        elif self.leads and checkpoint_is_due(self.trainer.device, now - self.sent_at, now - started):
            self.send_checkpoint()

    def send_checkpoint(self) -> None:
        if self.sent_epochs < len(self.trainer.history):
            if self.sending:
                _received(self.sending)  # A slow store holds the trial back, so checkpoints cannot pile up.
            self.sending = self.writer.save_checkpoint.remote(self.key, self.trainer.checkpoint(), self.trainer.history)
            self.sent_at, self.sent_epochs = time.monotonic(), len(self.trainer.history)

    def let_checkpoint_arrive(self) -> None:
        """Once the driver hears that a trial has ended, it unlocks the trial's folder."""
        if self.sending:
            ray.wait([self.sending])

    def _finish(self) -> None:
        trainer = self.trainer
        weights = trainer.best_model()
        if trainer.ranks.count > 1 and len(set(trainer.ranks.gather(_digest_of_tensors(weights)))) > 1:
            raise UserError("its workers ended with different weights. Train this variant with one worker.")
        if self.leads:
            best, spent = best_row(trainer.history), trainer.costs.spent
            summary = {
                "best_epoch": best["epoch"],
                "best_val_accuracy": best["val_accuracy"],
                "parameters": sum(parameter.numel() for parameter in trainer.model.parameters()),
                **trainer.costs.summary(),
            }
            result = {"history": trainer.history, "summary": summary, "spent": dict(spent), "hardware": self.hardware}
            _received(self.writer.finish.remote(self.key, weights, result | {"precision": trainer.step.precision}))

    def report_progress(self, epochs_done: float) -> None:
        if self.leads and time.monotonic() - self.reported_at > SECONDS_BETWEEN_REPORTS:
            self.reported_at = time.monotonic()
            self.writer.advance.remote(self.key, epochs_done)
            if self.sending and ray.wait([self.sending], timeout=0)[0]:
                _received(self.sending)  # So that a full disk does not show only at the end of a long epoch.


def _digest_of_tensors(model_file: bytes) -> bytes:
    """Without the file's header, whose probe each kind of processor rounds in its own way."""
    return hashlib.sha256(model_file[8 + int.from_bytes(model_file[:8], "little") :]).digest()


def checkpoint_is_due(device: torch.device, unsaved_seconds: float, epoch_seconds: float) -> bool:
    """On a GPU an epoch can take less time than its checkpoint, so one is sent only if another epoch is too long."""
    return device.type == "cpu" or unsaved_seconds + epoch_seconds > LONGEST_UNSAVED_SECONDS


def _received(reply: ray.ObjectRef) -> Any:
    try:
        return ray.get(reply)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, OSError):
            raise StoreError(error.cause.strerror) from None
        raise


class JobActor(tune.Trainable):
    """Trains one epoch of its seeds a step, or makes a job's measurements in one, and is then reused for the next.

    A step's result lists the jobs that have `ended`, each with its failure if it has one, since an error would only
    recur. A job whose actor dies is tried again.
    """

    device_is_broken = False

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        placement = config["assignment"].placement
        labels = placement.node_labels() if placement.workers == 1 else {}
        return tune.PlacementGroupFactory(
            [placement.actor_resources()], bundle_label_selector=[labels] if labels else None
        )

    def setup(self, config: dict[str, Any]) -> None:
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.assignment: Assignment = new_config["assignment"]
        self.runs: list[TrialRun] | None = None
        return True

    def step(self) -> dict[str, Any]:
        if self.device_is_broken:
            os._exit(1)  # A CUDA error outlasts its job. Tune gives the next one a new process.
        assignment, job = self.assignment, self.assignment.jobs[0]
        self.ended: dict[str, Failure | None] = {}
        if isinstance(job, Trial) and assignment.placement.workers == 1:
            self._train_one_epoch()
        else:
            with self._failing(job):
                if isinstance(job, Trial):
                    self.ended[job.key] = train_data_parallel(job, assignment, self.logdir)
                else:
                    measure_on_worker(job, assignment)
                    self.ended[job.key] = None
        scores = self.runs[0].trainer.history[-1] if self.runs else {}
        return {"done": not self.runs, "ended": list(self.ended.items()), **scores}

    def save_last_epoch(self) -> None:
        """The driver calls this when a search stops the trial."""
        for run in self.runs or []:
            run.send_checkpoint()
            run.let_checkpoint_arrive()

    def _train_one_epoch(self) -> None:
        if self.runs is None:
            self._begin_runs()
        assert self.runs is not None
        started, runs = time.monotonic(), {run.trainer: run for run in self.runs if not run.finished}
        try:
            errors = epoch_side_by_side(list(runs), lambda trainer, done: runs[trainer].report_progress(done))
        except Exception as error:  # Of the card or the store, and so of them all.
            errors = dict.fromkeys(runs, error)
        for trainer, run in runs.items():
            with self._failing(run.trial, run):
                if trainer in errors:
                    raise errors.pop(trainer)
                run.save_epoch(started)
        self.ended |= {run.key: None for run in self.runs if run.finished and run.key not in self.ended}
        self.runs = [run for run in self.runs if run.key not in self.ended]

    def _begin_runs(self) -> None:
        self.runs, device = [], None
        for trial in self.assignment.jobs:
            assert isinstance(trial, Trial)
            with self._failing(trial):
                device = device or self.assignment.begin()
                self.runs.append(TrialRun(trial, self.assignment, device))

    @contextmanager
    def _failing(self, job: Job, run: TrialRun | None = None) -> Iterator[None]:
        """An error in the block ends that job alone."""
        try:
            yield
        except (RankLost, ray.exceptions.RayActorError, ray.exceptions.ObjectLostError):
            raise
        except Exception as error:
            if run:
                run.let_checkpoint_arrive()
            self.ended[job.key] = failure = Failure.of(error, job)
            self.device_is_broken = self.device_is_broken or failure.card_is_broken


def train_data_parallel(trial: Trial, assignment: Assignment, scratch: str) -> Failure | None:
    """One trial on several workers, with DDP through Ray Train, which takes seconds to import."""
    from ray.train import ControllerError, RunConfig, ScalingConfig, WorkerGroupError
    from ray.train.torch import TorchConfig, TorchTrainer, get_device

    def train_one_rank() -> None:
        run = TrialRun(trial, assignment, assignment.begin(get_device() if torch.cuda.is_available() else None))
        try:
            while not run.finished:
                started = time.monotonic()
                run.trainer.run_epoch(run.report_progress)
                run.save_epoch(started)
        finally:
            run.let_checkpoint_arrive()

    placement = assignment.placement
    trainer = TorchTrainer(
        train_one_rank,
        scaling_config=ScalingConfig(  # type: ignore[call-arg]  # mypy sees the first version of Ray Train
            num_workers=placement.workers,
            use_gpu=placement.gpus > 0,
            resources_per_worker=placement.worker_resources(),
            label_selector=placement.node_labels() or None,
        ),
        torch_config=TorchConfig(backend="nccl" if placement.gpus else "gloo"),
        # Ray Train would resume a run whose name it has seen. Ours resume from the trial store.
        run_config=RunConfig(name=uuid.uuid4().hex, storage_path=scratch),
    )
    try:
        trainer.fit()
    except ControllerError as error:
        raise RankLost(str(error)) from None
    except WorkerGroupError as error:
        # Ray Train would count losses over the whole run, and retry errors that can only recur. So Tune retries.
        for cause in error.worker_failures.values():
            if not _is_a_lost_rank(cause):
                return Failure.of(cause, trial)
        raise RankLost(str(error)) from None
    return None


def _is_a_lost_rank(error: BaseException) -> bool:
    """Ray reports a rank that died, and the others see only a closed connection."""
    from_ray = type(error).__module__.startswith("ray.") or isinstance(error, torch.distributed.DistError)
    return from_ray or (isinstance(error, RuntimeError) and "gloo/transport" in str(error))


def describe_hardware(device: torch.device, workers: int) -> dict[str, Any]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "cpu": torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
        "threads": torch.get_num_threads(),
        "workers": workers,
        "reserved_gpus": [str(gpu) for gpu in ray.get_gpu_ids()],
        "c_kernels": device.type == "cpu" and compiler_works(),
        "host": platform.node(),
        "node": ray.util.get_node_ip_address(),
        "torch": str(torch.__version__),
    }
