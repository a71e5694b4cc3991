"""A run's terminal: our own progress on it, everything else in a log, and Ctrl-C."""

import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from types import FrameType
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Task, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars
from rich.text import Text

from pipeline.cluster.jobs import Job
from pipeline.console import plain_console
from pipeline.store.keys import Trial

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def noise_to(log: Path) -> Iterator[Console]:
    """Works on file descriptors, because much of Ray's noise comes from C++ and from other processes."""
    log.parent.mkdir(parents=True, exist_ok=True)
    _flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("ab") as file:
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
    try:
        yield plain_console(originals[1])
    finally:
        _flush()
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # The log's disk may be full.
            stream.flush()


class Interruption:
    """Ctrl-C and SIGTERM end a run the same way: once, and with time to tidy up."""

    def __init__(self) -> None:
        self.happened = False
        # `nohup` ignores SIGHUP on purpose.
        self.signals = [number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN]

    @contextmanager
    def handled(self) -> Iterator[None]:
        before = {number: signal.getsignal(number) for number in self.signals}
        self.listen()
        try:
            yield
        except Exception:
            self.check()  # Libraries wrap the interrupt in errors of their own.
            raise
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def listen(self) -> None:
        """Also called after Ray starts, which takes SIGTERM for itself."""
        for number in self.signals:
            signal.signal(number, self._interrupt)

    def check(self) -> None:
        """Raise again, in case a library swallowed the interrupt."""
        if self.happened:
            raise KeyboardInterrupt from None

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if not self.happened:
            self.happened = True
            raise KeyboardInterrupt


def stage_time_left(whole: Task) -> timedelta | None:
    """At its pace since its first job began. Jobs that start together end together, so the latest pace says nothing."""
    if not (whole.completed and whole.total and whole.fields["began"]):
        return None
    return timedelta(seconds=round((time.monotonic() - whole.fields["began"]) * (whole.total / whole.completed - 1)))


class _TimeLeft(TimeRemainingColumn):
    def render(self, task: Task) -> Text:
        if "began" not in task.fields:
            return super().render(task)
        return Text(str(stage_time_left(task) or ""), style="progress.remaining")


class Progress:
    """A bar for each running job on a terminal, and plain lines when piped."""

    def __init__(self, console: Console, stage: str) -> None:
        self.console, self.stage, self.ended, self.notices = console, stage, 0, set[str]()
        name, status = (TextColumn(f"{{task.{part}}}", markup=False) for part in ("description", "fields[status]"))
        live: dict[str, Any] = dict.fromkeys(("auto_refresh", "redirect_stdout", "redirect_stderr"), False)
        columns = name, BarColumn(16), status, _TimeLeft()
        self.bars = Bars(*columns, console=console, transient=True, speed_estimate_period=math.inf, **live)
        self.whole, self.running = self.bars.add_task(stage, status="", began=None), dict[str, TaskID]()

    def count_to(self, total: int) -> None:
        self.ended = 0
        self.bars.reset(self.whole, total=total, status="", began=None)

    def showing(self, total: int) -> AbstractContextManager[Any]:
        self.count_to(total)
        return self.bars if self.console.is_terminal else nullcontext()

    def notify(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.add(notice)
            self.console.print(notice)

    def advance(self, job: Job, epochs_done: float, **status: Any) -> None:
        if job.key not in self.running:
            epochs = job.recipe["epochs"] if isinstance(job, Trial) else None
            self.running[job.key] = self.bars.add_task(job.name, total=epochs, completed=int(epochs_done), status="")
        self.bars.update(self.running[job.key], completed=epochs_done, **status)
        self._count()

    def _count(self) -> None:
        done = self.ended + sum(bar.percentage / 100 for bar in self.bars.tasks[1:])
        self.bars.update(self.whole, completed=done, began=self.bars.tasks[0].fields["began"] or time.monotonic())

    def epoch_ended(self, trial: Trial, scores: dict[str, float]) -> None:
        status = f"epoch {scores['epoch']}/{trial.recipe['epochs']}, validation accuracy {scores['val_accuracy']:.2%}"
        self.advance(trial, scores["epoch"], status=status)
        if not self.console.is_terminal:
            self.console.print(f"{trial.name}: {status}")

    def drop(self, job: Job, message: str) -> None:
        if job.key in self.running:
            self.bars.remove_task(self.running.pop(job.key))
        self.console.print(f"{job.name}: {message}")

    def end(self, job: Job, outcome: str) -> None:
        self.ended, whole = self.ended + 1, self.bars.tasks[0]
        if job.key in self.running:
            self.bars.remove_task(self.running.pop(job.key))
        self._count()
        left = f", about {remaining} left" if (remaining := stage_time_left(whole)) else ""
        self.console.print(f"{job.name}: {outcome} ({self.ended} of {whole.total} jobs ended{left})")
