import json
import signal
from collections import Counter

import pytest

from pipeline.records import read_records
from tests.support.puppets import (
    EPOCHS,
    TRAIN,
    VALIDATION_IMAGES,
    assert_one_whole_run_a_trial,
    hold_in_epoch,
    outcome,
    puppet_params,
    strings,
    wait_until_held,
)
from tests.support.ray_cluster import ADDRESS, HEAD, WORKER, RayCluster

pytestmark = pytest.mark.slow

# MLflow's thread can start a collection between any two lines. Here one starts at every line of Ray's shutdown.
LEAVE_AMID_COLLECTIONS = """
import gc, sys
from pipeline.cluster.settings import ExecutionSettings, set_ray_switches
set_ray_switches(settings := ExecutionSettings())
import ray
from pipeline.cluster.connection import connected

def collect_one(frame, event, argument):
    if frame.f_code.co_name == "shutdown" and frame.f_globals["__name__"] == "ray._private.worker":
        cycles.pop()
        gc.collect()
        return collect_one

with connected(settings):
    cycles = [[ray.put(number)] for number in range(100)]
    for cycle in cycles:
        cycle.append(cycle)
    sys.settrace(collect_one)
sys.settrace(None)
print(100 - len(cycles), gc.get_freeze_count())
"""


@pytest.fixture
def cluster(project):
    cluster = RayCluster(project)
    yield cluster
    cluster.close()


def nodes_holding(project):
    return sorted(path.read_text() for path in strings(project).glob("held-*"))


def test_losing_a_node_that_cannot_see_the_project_changes_nothing(project, cluster, expected):
    cluster.start_head("--num-cpus=1", "--include-dashboard=false")
    worker = cluster.start_worker("--num-cpus=1")
    for token in ("", "wrong"):
        assert "its token is missing or wrong" in project.run(*TRAIN, succeeds=False, RAY_AUTH_TOKEN=token)

    hold_in_epoch(project, 3)
    command = project.start(*TRAIN)
    command.wait_for(lambda: nodes_holding(project) == [HEAD, WORKER], "a trial runs on each node")
    worker.signal_group(signal.SIGKILL)
    hold_in_epoch(project, None)

    assert "lost its worker" in command.finish()
    assert outcome(project) == expected
    assert_one_whole_run_a_trial(project)
    logs = "".join(project.store[key].log.read_text() for key in project.store)
    assert f"started on {WORKER}" in logs and f"resumed on {HEAD}" in logs
    token = cluster.token.encode()
    assert [path for path in project.root.rglob("*") if path.is_file() and token in path.read_bytes()] == []


@pytest.mark.parametrize("embedded", [True, False])
def test_a_garbage_collection_while_leaving_ray_does_not_end_the_command(project, cluster, embedded):
    if not embedded:
        cluster.start_head("--num-cpus=1", "--include-dashboard=false")
    collections, frozen = map(int, project.run("python", "-c", LEAVE_AMID_COLLECTIONS).splitlines()[-1].split())
    assert collections > 10 and frozen == 0


def test_a_submitted_job_waits_for_a_gpu_node_and_packs_two_trials_on_its_card(project, cluster):
    cluster.start_head("--num-cpus=2")
    project.write_params(puppet_params(execution={"gpus_per_trial": 0.5, "autoscaling": True}))
    hold_in_epoch(project, 2)
    submit = ("ray", "job", "submit", "--address=http://127.0.0.1:8265", "--")
    command = project.start(*submit, "env", f"--chdir={project.root}", "dvc", "repro", "train", PYTHONUNBUFFERED="1")
    command.wait_for(lambda: "Waiting for the autoscaler" in command.output, "it says what it waits for")
    cluster.start_worker("--num-cpus=2", "--num-gpus=1")
    wait_until_held(project, command, 2)
    hold_in_epoch(project, None)
    command.finish()

    places = [(r.hardware["node"], r.hardware["reserved_gpus"]) for r in read_records(project.root / "outputs/train")]
    assert places == [(WORKER, ["0"])] * 2


def test_two_workers_on_two_nodes_train_one_trial(project, cluster):
    cluster.start_head("--num-cpus=1", "--include-dashboard=false")
    cluster.start_worker("--num-cpus=1")
    project.write_params(puppet_params(seeds=1, execution={"variants": {"puppet": {"workers": 2}}}))
    project.run(*TRAIN)  # It fails unless both ranks end with the same weights.

    (record,) = read_records(project.root / "outputs/train")
    assert record.hardware["workers"] == 2
    by_rank = [path.read_text().split() for path in strings(project).glob("scored-*")]
    assert sorted(map(len, by_rank)) == [EPOCHS * (VALIDATION_IMAGES // 2), EPOCHS * (VALIDATION_IMAGES // 2 + 1)]
    assert list(Counter(by_rank[0] + by_rank[1]).values()) == [EPOCHS] * VALIDATION_IMAGES
    assert_one_whole_run_a_trial(project)


def test_doctor_checks_every_node_and_trials_avoid_one_whose_card_torch_cannot_use(project, cluster):
    cluster.start_head("--num-cpus=1", "--num-gpus=1", "--include-dashboard=false")
    project.environment["PUPPET_CARD"] = "1"
    cluster.start_worker("--num-cpus=1", "--num-gpus=1")
    assert f"Not using the GPUs of {HEAD}" in project.run(*TRAIN)
    assert [record.hardware["node"] for record in read_records(project.root / "outputs/train")] == [WORKER] * 2

    (project.root / "plugins/puppet.py").unlink()
    output = project.run("python", "-m", "capsmodels", "doctor", f"--address={ADDRESS}", "--json")
    report = json.loads(output[output.index('{\n "format_version"') :])
    assert report["fit"] and sorted(node["node"] for node in report["nodes"]) == [HEAD, WORKER]
