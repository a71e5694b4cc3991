import io
import re
from types import SimpleNamespace

from rich.console import Console

from pipeline.cluster.terminal import Progress
from pipeline.redaction import redact
from tests.support.trials import a_trial, history_of

NAME = "[bold]θ=0.7[/x] :smile:"


def shown(is_terminal):
    screen, trial = io.StringIO(), a_trial(name=NAME)
    console = Console(file=screen, force_terminal=is_terminal, markup=False, emoji=False, highlight=False, width=120)
    progress = Progress(console, "train")
    with progress.showing(1):
        progress.advance(trial, 0)
        progress.advance(trial, 0.5)
        progress.advance(trial, 1)
        progress.epoch_ended(trial, history_of(1)[0])
        progress.bars.refresh()
        progress.end(trial, "finished")
    return screen.getvalue()


def test_a_terminal_gets_a_bar_with_the_time_left(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert all(part in shown(True) for part in ("━", NAME, "1/3", "25.00%", "0:00:0"))


def test_a_pipe_gets_plain_lines():
    assert shown(False).splitlines() == [
        f"{NAME}: epoch 1/3, validation accuracy 25.00%",
        f"{NAME}: finished (1 of 1 jobs ended)",
    ]


def test_secrets_are_hidden(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "abcdef12")
    text = "abcdef12 at https://me:p@ss@host/x?access_token=t0k&page=2"
    assert redact(text) == "*** at https://***@host/x?access_token=***&page=2"


def test_the_time_left_follows_the_whole_stage_and_not_jobs_that_end_together(monkeypatch):
    screen, clock = io.StringIO(), [100.0]
    monkeypatch.setattr("pipeline.cluster.terminal.time", SimpleNamespace(monotonic=lambda: clock[0]))
    progress, trials = Progress(Console(file=screen, width=120), "train"), [a_trial(seed=seed) for seed in range(2)]
    progress.count_to(60)
    for trial in trials:
        progress.advance(trial, 0)
    clock[0] += 10
    for trial in trials:
        progress.end(trial, "finished")
    assert re.findall("about (.*) left", screen.getvalue()) == ["0:09:50", "0:04:50"]
