"""Whole commands that take turns of a few seconds, so that a machine whose speed drifts slows each alike.

One that waits is stopped, with all that it has started. Its sleeps run on meanwhile, at most one a turn.
"""

import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import psutil

# In a shared process group, one side's exits would make the kernel hang up on the side that is stopped.
start_command = partial(subprocess.Popen, start_new_session=True)


@dataclass
class Side:
    start: Callable[[], subprocess.Popen]  # by way of `start_command`
    turn_seconds: float | None = 2  # Longer for a slower side, so that both end at about the same time.
    turns: list[tuple[float, float]] = field(default_factory=list)  # in seconds since 1970

    def seconds(self, since: float = 0, until: float = float("inf")) -> float:
        """For how long it ran."""
        return sum(max(0, min(end, until) - max(start, since)) for start, end in self.turns)


def run_in_turns(sides: Sequence[Side]) -> None:
    commands: dict[int, subprocess.Popen] = {}
    stopped: dict[int, list[psutil.Process]] = {number: [] for number in range(len(sides))}
    try:
        while stopped:
            for number, side in [(number, sides[number]) for number in stopped]:
                started = time.time()
                if number not in commands:
                    commands[number] = side.start()
                _signal(stopped[number], psutil.Process.resume)
                try:
                    if code := commands[number].wait(side.turn_seconds):
                        raise subprocess.CalledProcessError(code, commands[number].args)
                    del stopped[number]
                except subprocess.TimeoutExpired:
                    stopped[number] = _stop(psutil.Process(commands[number].pid))
                side.turns.append((started, time.time()))
    finally:
        for command in (each for each in commands.values() if each.poll() is None):
            _signal(_stop(psutil.Process(command.pid)), psutil.Process.kill)


def run_alone(start: Callable[[], subprocess.Popen]) -> float:
    """In one unbroken turn. Returns its seconds."""
    run_in_turns([side := Side(start, turn_seconds=None)])
    return side.seconds()


def _stop(root: psutil.Process) -> list[psutil.Process]:
    stopped: list[psutil.Process] = []
    # Again, in case one of them has just started another.
    while running := [each for each in (root, *root.children(recursive=True)) if each not in stopped]:
        _signal(running, psutil.Process.suspend)
        stopped += running
    return stopped


def _signal(processes: list[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            send(process)
