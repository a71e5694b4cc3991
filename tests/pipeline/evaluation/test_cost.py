"""The timings, on a machine whose clocks the test moves."""

import itertools
import time
from types import SimpleNamespace

import pytest
import torch

import capsmodels
from pipeline.evaluation.question import DISTURBED
from pipeline.evaluation.questions import cost
from pipeline.evaluation.timing import Disturbed
from tests.support.subjects import subject_of

IMAGES = torch.zeros(10, 1, 4, 4, dtype=torch.uint8)


@pytest.fixture
def machine(monkeypatch):
    """An image takes 3 ms of the processor, times the next of `slowing`. Then other programs have it for `waiting`."""
    machine = SimpleNamespace(running=0.0, waited=0.0, slowing=itertools.repeat(1), waiting=itertools.repeat(0))
    machine.threads = set()

    def model(images):
        machine.threads.add(torch.get_num_threads())
        machine.running += 0.003 * len(images) * next(machine.slowing)
        machine.waited += next(machine.waiting)
        return images

    machine.model = model
    monkeypatch.setattr(capsmodels, "summary", lambda _: SimpleNamespace(multiply_adds=1, other_operations=1))
    monkeypatch.setattr(time, "thread_time", lambda: machine.running)
    monkeypatch.setattr(time, "perf_counter", lambda: machine.running + machine.waited)
    return machine


def timings(machine):
    metrics = cost.measure(subject_of(machine.model, IMAGES, [0] * 10), cost.Settings(seconds=0)).metrics
    return metrics["latency_ms"], metrics["images_per_second"]


@pytest.mark.parametrize(
    ("slowing", "waiting"),
    [([1], [0.14]), ([3, 1, 2, 2.5], [0]), ([9, 5, 7, 3, 4, 1, 1, 1], [0.14, 0, 0.02])],
    ids=["put aside", "caches shared", "both"],
)
def test_outside_load_does_not_move_the_timings(machine, slowing, waiting):
    machine.slowing, machine.waiting = itertools.cycle(slowing), itertools.cycle(waiting)
    assert timings(machine) == pytest.approx((3, 1000 / 3))


def test_one_repeat_that_no_other_confirms_does_not_count(machine):
    machine.slowing = itertools.chain([1, 0.7], itertools.repeat(1))
    assert timings(machine) == pytest.approx((3, 1000 / 3))


def test_it_runs_on_one_thread_and_gives_the_others_back(machine):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        timings(machine)
        assert (machine.threads, torch.get_num_threads()) == ({1}, 3)
    finally:
        torch.set_num_threads(before)


def test_repeats_that_never_agree_leave_the_timing_out_and_the_counts_in(machine):
    machine.slowing = (1.2**step for step in itertools.count())
    answer = cost.measure(subject_of(machine.model, IMAGES, [0] * 10), cost.Settings(seconds=0))
    assert list(answer.metrics) == ["multiply_adds", "other_operations"] and "never agreed" in answer.details[DISTURBED]


@pytest.mark.parametrize(
    ("waiting", "answer", "expected"), [([0.14, 0.14, 0], 0, 0.003), ([0.14], 0, None), ([0], 0.002, None)]
)
def test_on_a_card_only_repeats_that_nothing_held_up_count(machine, monkeypatch, waiting, answer, expected):
    def trivial_kernel(*_, **__):
        machine.running += answer

    machine.waiting = itertools.cycle(waiting)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(query=lambda: True))
    monkeypatch.setattr(torch, "zeros", trivial_kernel)
    subject = subject_of(machine.model, IMAGES, [0] * 10, device="cuda")
    if expected is None:
        with pytest.raises(Disturbed, match="other programs kept the card"):
            cost.pass_seconds(subject, IMAGES[:1], 0)
    else:
        assert cost.pass_seconds(subject, IMAGES[:1], 0) == pytest.approx(expected)
