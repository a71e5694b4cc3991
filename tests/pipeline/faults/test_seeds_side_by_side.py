import os
import shutil
import signal

import pytest

from tests.support.project import wait_until
from tests.support.puppets import (
    EPOCHS,
    STEPS_AN_EPOCH,
    TRAIN,
    assert_one_whole_run_a_trial,
    hold_in_epoch,
    outcome,
    puppet_params,
    steps_taken,
    strings,
    wait_until_held,
)

pytestmark = pytest.mark.slow

TOGETHER = {"seeds_at_once": 4}


def held_worker(project, command, epochs):
    (worker,) = wait_until_held(project, command, 1)
    saved = [epochs] * 2
    command.wait_for(lambda: [len(project.store[key].history) for key in project.store] == saved, "both have saved")
    return worker


def test_a_killed_job_of_two_seeds_and_then_a_killed_run_resume_bit_for_bit(project, expected):
    project.write_params(puppet_params(execution=TOGETHER))
    hold_in_epoch(project, 2)
    command = project.start(*TRAIN)
    os.kill(held_worker(project, command, 1), signal.SIGKILL)
    hold_in_epoch(project, 3)
    held_worker(project, command, 2)
    assert command.output.count("lost its worker") == 2
    command.signal_group(signal.SIGKILL)
    wait_until(lambda: not project.processes(), "Ray's processes end", patience=120)
    hold_in_epoch(project, None)
    project.run(*TRAIN)

    assert outcome(project) == expected
    assert_one_whole_run_a_trial(project)
    assert len(list(strings(project).glob("trained-*"))) == 3, "one process for each attempt"
    # Each time, the first seed was in its second step of the epoch, and the other had taken one.
    assert steps_taken(project) == 2 * EPOCHS * STEPS_AN_EPOCH + 2 * 3


def test_seeds_that_fail_or_kill_the_process_spare_the_others_which_are_not_trained_again(project, expected):
    project.write_params(puppet_params(seeds=4, execution=TOGETHER | {"retries": 1}))
    (strings(project) / "seed-1-raises").touch()
    (strings(project) / "seed-3-dies").touch()
    output = project.run(*TRAIN, succeeds=False)
    assert "2 job(s) of train failed" in output
    assert "puppet seed=1: ZeroDivisionError" in output and "puppet seed=3: lost its worker" in output

    for fault in strings(project).glob("seed-*"):
        fault.unlink()
    before = steps_taken(project)
    assert "2 already finished, 2 to train" in project.run(*TRAIN)
    assert steps_taken(project) - before == 2 * EPOCHS * STEPS_AN_EPOCH
    assert outcome(project).items() >= expected.items()
    assert_one_whole_run_a_trial(project)


def test_a_stage_with_nothing_to_do_imports_no_torch_and_exports_the_same(project):
    params = puppet_params(seeds=1)
    params["train"]["variants"] = {"cnn": {"options": {"channels": [4]}}}
    project.write_params(params)
    project.run(*TRAIN)
    expected = outcome(project)
    shutil.rmtree(project.root / "outputs/train")
    output = project.run("python", "-X", "importtime", *TRAIN[1:])
    assert "1 already finished" in output and "torch" not in output
    assert outcome(project) == expected

    (key,) = project.store
    project.store[key].weights.write_bytes(b"damaged")
    shutil.rmtree(project.root / "outputs/train")
    assert "1 to train" in project.run(*TRAIN)
    assert outcome(project) == expected
