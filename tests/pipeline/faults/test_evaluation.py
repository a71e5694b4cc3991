import re
import signal

import pytest

from pipeline.evaluation.questions import built_in_questions
from pipeline.evaluation.results import read_evaluation
from tests.support.project import PATIENCE, wait_until
from tests.support.puppets import TRAIN, puppet_params, strings

pytestmark = pytest.mark.slow

TRAIN_ALL = ("python", "-m", "stages.train_all")
EVALUATE = ("python", "-m", "stages.evaluate")
STALLING_QUESTION = """
import os, time
from pathlib import Path
from pipeline.evaluation.question import Answer, QuestionSettings as Settings

def measure(subject, settings):
    strings = Path(os.environ["PUPPET_STRINGS"])
    while subject.seed >= 3 and (strings / "stall").exists():
        (strings / f"stalled-{subject.seed}").touch()
        time.sleep(0.05)
    with (strings / "answered").open("a") as file:
        print(subject.seed, file=file)
    return Answer({"seed": subject.seed, "on_ray": "RAY_JOB_ID" in os.environ})
"""


def write_study(project, question=STALLING_QUESTION):
    (project.root / "plugins/stalling.py").write_text(question)
    off = {name: {"enabled": False} for name in built_in_questions().keys() - {"accuracy", "cost"}}
    params = puppet_params(seeds=5, evaluate=off)
    params["train"]["recipe"]["epochs"] = 1
    project.write_params(params)


def starts_of_ray(project):
    logs = project.root.glob(".trials/logs/*.log")
    return {log.stem: count for log in logs if (count := log.read_text().count("Started a local Ray instance"))}


def test_the_ray_that_trained_the_study_measures_it(project):
    write_study(project)
    assert "Evaluated 5/5" in project.run(*TRAIN_ALL)
    project.run(*TRAIN)
    assert "15 measurements, 10 already made, 5 to make" in project.run(*EVALUATE)
    assert starts_of_ray(project) == {"train_all": 1}
    (group,) = read_evaluation(project.root / "outputs/evaluation").variants
    assert group.values("stalling", "seed") == [0, 1, 2, 3, 4]
    assert group.values("stalling", "on_ray") == [1] * 5


def test_a_faulty_question_fails_the_evaluation_and_not_the_training(project):
    write_study(project, STALLING_QUESTION.replace('"seed": subject.seed', '"seed": 1 / 0'))
    assert "A measurement failed" in project.run(*TRAIN_ALL)
    assert "5 already finished" in project.run(*TRAIN)
    command = project.start(*EVALUATE)  # A fault in code is the one kind that shows a traceback.
    assert command.process.wait(PATIENCE) == 1
    assert "ZeroDivisionError" in command.output and "This happened in evaluate.stalling" in command.output


def test_ctrl_c_while_the_trained_study_is_measured_ends_the_stage_and_its_ray(project):
    write_study(project)
    (strings(project) / "stall").touch()
    command = project.start(*TRAIN_ALL)
    command.wait_for(lambda: list(strings(project).glob("stalled-*")), "a measurement stalls")
    command.signal_group(signal.SIGINT)
    output = command.finish(succeeds=False)
    assert "Interrupted." in output and "A measurement failed" not in output
    wait_until(lambda: not project.processes(), "Ray's processes end", patience=120)
    assert "5 already finished" in project.run(*TRAIN)


def test_a_killed_evaluation_keeps_its_answers_and_goes_on(project):
    write_study(project)
    project.run(*TRAIN)
    (strings(project) / "stall").touch()
    command = project.start(*EVALUATE)
    command.wait_for(lambda: len(list(strings(project).glob("stalled-*"))) == 2, "two measurements stall")
    command.wait_for(lambda: "Evaluated 3/5" in command.output, "the others are saved")
    assert "Timed" not in command.output
    command.signal_group(signal.SIGKILL)
    wait_until(lambda: not project.processes(), "Ray's processes end", patience=120)
    (strings(project) / "stall").unlink()

    assert re.search(r"15 measurements, [678] already made", project.run(*EVALUATE))
    assert sorted((strings(project) / "answered").read_text().split()) == list("01234")
    (group,) = read_evaluation(project.root / "outputs/evaluation").variants
    assert group.values("stalling", "seed") == [0, 1, 2, 3, 4]
    assert group.values("stalling", "on_ray")[:3] == [1, 1, 1]
