"""Keeps MLflow in step with the store from a thread, so that training never waits for a server.

Two folders outlive a crash or an outage. `unsent` names the trials of which MLflow may not have the latest. `tracked`
holds the id of each run that is up to date, so that a stage with nothing to send need not import MLflow.
"""

import os
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from capsmodels.common.atomic import write_atomically
from pipeline import paths
from pipeline.redaction import redact
from pipeline.store.code import digest
from pipeline.store.folders import Notify, TrialStore

if TYPE_CHECKING:
    from pipeline.tracking.runs import Runs

SECONDS_BETWEEN_ROUNDS, SECONDS_BEFORE_RETRY, SECONDS_TO_TIDY_UP = 4, 5, 15


def log_evaluation(
    store: TrialStore, experiment: str, metrics: dict[str, dict[str, float]], study: str
) -> dict[str, str]:
    """Returns the run ids by trial key. A trial without a run is left out, as all are while the server is down."""
    with Tracker(store, experiment, [], print, study) as tracker:
        for key in (key for key in metrics if store[key].note("result")):
            if store[key].write_note("evaluation", metrics[key]) or not tracker.is_current(key):
                tracker.update(key)
    return {key: run_id for key in metrics if (run_id := tracker.run_id(key))}


class Tracker:
    def __init__(
        self, store: TrialStore, experiment: str, stages: Sequence[str], notify: Notify, study: str = ""
    ) -> None:
        self.study, self.reports = study, dict[str, Path]()  # by study; they are sent at the end
        self.store, self.experiment, self.stages, self.notify = store, experiment, stages, notify
        self.place = os.environ.get("MLFLOW_TRACKING_URI") or paths.mlflow_database()
        self.unsent = store.root / "unsent"
        self.tracked = store.root / "tracked" / digest([redact(str(self.place)), experiment])
        if self.place == paths.mlflow_database() and not paths.mlflow_database().exists():
            shutil.rmtree(self.tracked, ignore_errors=True)
        # An ordered set. A trial that is locked is the business of the run that trains it.
        self.pending = dict.fromkeys(
            path.name for path in sorted(self.unsent.glob("*")) if not store.is_locked(path.name)
        )
        self.running: set[str] = set()
        self.guard, self.closing = threading.Lock(), threading.Event()
        self.outcome = "FINISHED"
        self.runs: Runs | None = None
        self.thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        interrupted = error_type is not None and not issubclass(error_type, Exception)
        if error_type:
            self.outcome = "KILLED" if interrupted else "FAILED"
        with self.guard:
            self.pending |= dict.fromkeys(self.running)
            self.running.clear()
        self.closing.set()
        if ((self.pending or self.reports) and not interrupted) or (
            error_type is None and not all(map(self.run_id, self.stages))
        ):
            self._start()
        if self.thread.is_alive():
            self.thread.join(SECONDS_TO_TIDY_UP if interrupted else None)

    def check_destination(self) -> None:
        if (uri := os.environ.get("MLFLOW_TRACKING_URI")) and self.thread.ident is None:
            from pipeline.tracking.destination import check_destination

            def find_artifacts() -> str:
                runs = self._connect()
                return runs.client.get_experiment(runs.experiment_id).artifact_location

            check_destination(uri, self.experiment, find_artifacts, self.notify)

    def run_id(self, key_or_stage: str) -> str | None:
        """None unless MLflow is known to be up to date."""
        with suppress(FileNotFoundError):  # Another run of the same stage may remove the mark at any moment.
            return None if (self.unsent / key_or_stage).exists() else (self.tracked / key_or_stage).read_text()
        return None

    def trials_with_runs(self, keys: list[str]) -> set[str]:
        """Those that MLflow really has, whole. It is asked, since its database may have been deleted or replaced."""
        try:
            return {key for key in keys if not (self.unsent / key).exists() and self._connect().find(key)}
        except Exception as error:
            self._report_outage(error)
            return set()

    def is_current(self, key: str) -> bool:
        return bool(self.run_id(key)) and (not self.study or self.store[key].note("study") == {"name": self.study})

    def update(self, key: str, running: bool = False) -> None:
        """A trial that several studies share goes by the last that used it."""
        with self.guard:
            self.unsent.mkdir(parents=True, exist_ok=True)
            (self.unsent / key).touch()
            if self.study:
                self.store[key].write_note("study", {"name": self.study})
            self.pending[key] = None
            (self.running.add if running else self.running.discard)(key)
        if running:
            self._start()

    def _start(self) -> None:
        # Not before a trial runs: MLflow and Ray share libraries that two threads cannot safely import at once.
        if self.thread.ident is None:
            self.thread.start()

    def _follow(self) -> None:
        while True:
            is_last_round, pause = self.closing.is_set(), SECONDS_BETWEEN_ROUNDS
            try:
                runs = self._connect()
                self._send_pending(runs)
                if is_last_round:
                    self._set_stages(runs, self.outcome)
                    for study, report in self.reports.items():
                        with self.store.lock("mlflow"):
                            runs.log_report(study, report)
            except Exception as error:
                self._report_outage(error)
                pause = SECONDS_BEFORE_RETRY
            if is_last_round:
                return
            self.closing.wait(pause)

    def _connect(self) -> "Runs":
        if self.runs is None:
            from pipeline.tracking.runs import Runs

            # MLflow would let two runs of this project each create the same thing.
            with self.store.lock("mlflow"):
                runs = Runs(self.store, self.experiment, self.notify)
                with self.store.active_stages() as active:
                    runs.close_abandoned_stages(active)
            self._set_stages(runs, "RUNNING")
            self.runs = runs
        return self.runs

    def _set_stages(self, runs: "Runs", status: str) -> None:
        for stage in self.stages:
            (self.tracked / stage).unlink(missing_ok=True)
            with self.store.lock("mlflow"):
                run_id = runs.set_stage_status(stage, status)
            if status == "FINISHED":
                write_atomically(self.tracked / stage, run_id.encode())

    def _send_pending(self, runs: "Runs") -> None:
        while self.pending:
            with self.guard:
                key = next(iter(self.pending))
                del self.pending[key]
                running = key in self.running
            try:
                with self.store.lock("mlflow"):
                    run_id = runs.sync(key, running)
            except Exception as error:
                if runs.is_reachable():
                    self._report_outage(error)  # It stays unsent, and must not hold up the others.
                    continue
                with self.guard:
                    self.pending[key] = None
                raise
            with self.guard:
                if key not in self.pending and key not in self.running:
                    write_atomically(self.tracked / key, (run_id or "").encode())
                    (self.unsent / key).unlink(missing_ok=True)

    def _report_outage(self, error: Exception) -> None:
        known = {"too many 429": "it keeps answering 429, Too Many Requests", "Max retries exceeded": "no connection"}
        cause = next((known[sign] for sign in known if sign in str(error)), str(error).partition("\n")[0].rstrip("."))
        self.notify(
            f"MLflow at {redact(str(self.place))} cannot be written: {redact(cause)[:200]}. Nothing is lost: "
            "the next stage fills the runs in, and so does `capsmodels trials sync`."
        )
