from dataclasses import replace

import pytest

from capsmodels.errors import UserError
from pipeline.cluster.jobs import MeasurementJob
from pipeline.cluster.placement import EVALUATION, Cluster, Packer, place, place_measurements
from pipeline.cluster.settings import ExecutionSettings
from tests.support.trials import a_trial

HEAD, GPU_NODE = {"CPU": 4}, {"CPU": 16, "GPU": 2}


def placed(nodes, growth=None, notify=pytest.fail, **settings):
    return place("deep", ExecutionSettings(**settings), Cluster(nodes, "node:head", growth), notify)


@pytest.mark.parametrize(
    ("nodes", "settings", "resources", "at_once"),
    [
        ([HEAD], {}, {"CPU": 1}, 4),
        ([HEAD, GPU_NODE], {}, {"CPU": 1, "GPU": 1}, 2),
        ([HEAD, GPU_NODE], {"gpus_per_trial": 0.3}, {"CPU": 1, "GPU": 0.3}, 6),
        ([HEAD, GPU_NODE], {"gpus_per_trial": 0, "cpus_per_trial": 3}, {"CPU": 3}, 6),
        ([HEAD, GPU_NODE], {"variants": {"deep": {"gpus": 0, "cpus": 8}}}, {"CPU": 8}, 2),
        ([HEAD], {"variants": {"deep": {"workers": 2}}}, {"node:head": 0.45}, 2),
    ],
)
def test_what_a_trial_reserves(nodes, settings, resources, at_once):
    placement = placed(nodes, **settings)
    assert (placement.actor_resources(), placement.at_once) == (resources, at_once)


@pytest.mark.parametrize(
    ("nodes", "settings", "message"),
    [
        ([HEAD, HEAD], {"cpus_per_trial": 5}, "needs 5 CPU, and the cluster's 2 node.s. have 4 CPU and 0 GPU"),
        ([HEAD], {"gpus_per_trial": 1}, "needs 1 CPU and 1 GPU"),
        ([GPU_NODE], {"variants": {"deep": {"workers": 3}}}, "needs 3 workers of 1 CPU and 1 GPU"),
        ([GPU_NODE], {"gpus_per_trial": 0.5, "variants": {"deep": {"workers": 2}}}, "share a card"),
    ],
)
def test_what_no_node_can_hold_is_refused(nodes, settings, message):
    with pytest.raises(UserError, match=message):
        placed(nodes, **settings)


def test_an_autoscaling_cluster_waits_for_the_gpus_it_can_add():
    notices = []
    assert placed([HEAD], [GPU_NODE], notices.append).gpus == 1
    assert "needs 1 CPU and 1 GPU" in notices[0] and "Waiting for the autoscaler" in notices[0]


GIGABYTE = 10**9


def packer_of(nodes, trials, gigabytes, **settings):
    settings, cluster = ExecutionSettings(**settings), Cluster(nodes, "node:head", card_bytes=80 * GIGABYTE)
    placements = {"cnn": place("cnn", settings, cluster, pytest.fail)}
    return Packer(placements, settings, cluster, trials, lambda trial: gigabytes and gigabytes * GIGABYTE)


def sized(batch_size=64):
    return replace(a_trial(), recipe={"batch_size": batch_size})


@pytest.mark.parametrize(
    ("nodes", "trials", "gigabytes", "settings", "share"),
    [
        ([HEAD, GPU_NODE], 100, 2, {}, 0.125),
        ([GPU_NODE], 100, 25, {}, 0.3333),
        ([GPU_NODE], 100, 90, {}, 1),
        ([GPU_NODE], 100, None, {}, 1),
        # Every card gets a trial before any gets two.
        ([GPU_NODE], 2, 2, {}, 1),
        ([GPU_NODE], 4, 2, {}, 0.5),
        ([GPU_NODE], 100, 2, {"max_concurrent": 4}, 0.5),
        ([GPU_NODE], 100, 2, {"cpus_per_trial": 4}, 0.5),
        ([GPU_NODE], 100, 2, {"gpus_per_trial": 1}, 1),
        ([GPU_NODE], 100, 2, {"variants": {"cnn": {"workers": 2}}}, 1),
    ],
)
def test_auto_packs_a_card_by_memory_and_leaves_no_card_idle(nodes, trials, gigabytes, settings, share):
    placement = packer_of(nodes, trials, gigabytes, **settings).place(sized())
    assert (placement.gpus, placement.packed) == (share, share < 1)


def test_a_share_doubles_once_for_all_the_trials_that_ran_out_of_it_until_it_is_the_whole_card():
    packer, shares = packer_of([GPU_NODE], 100, 11), []
    while (placement := packer.place(sized())).packed:
        shares.append(placement.gpus)
        for _ in range(3):
            packer.enlarge(sized(), placement)
    assert (shares, placement.gpus) == ([0.1428, 0.3333], 1)
    assert packer.place(sized(batch_size=8)).gpus == 0.1428


@pytest.mark.parametrize(
    ("device", "card_bytes", "shares"),
    [
        ("auto", 80 * GIGABYTE, [0.125, 0.25]),
        ("cuda", 16 * GIGABYTE, [0.3333, 1]),
        ("auto", 0, [1]),
        ("cpu", 1e11, [0]),
    ],
)
def test_measurements_share_a_card_too_and_get_more_of_it_if_they_run_out(device, card_bytes, shares):
    settings, cluster = ExecutionSettings(), Cluster([GPU_NODE], "node:head", card_bytes=card_bytes)
    placements = {EVALUATION: place_measurements(device, settings, cluster, pytest.fail)}
    packer, job = Packer(placements, settings, cluster, 100, pytest.fail), MeasurementJob("key", "name", [])
    found = [first := packer.place(job)]
    if first.packed:
        packer.enlarge(job, first)
        found.append(packer.place(job))
    assert [placement.gpus for placement in found] == shares


@pytest.mark.parametrize(
    ("nodes", "trials", "gigabytes", "settings", "seeds"),
    [
        ([GPU_NODE], 100, 2, {}, 8),
        ([GPU_NODE], 100, 25, {}, 3),
        ([GPU_NODE], 100, 90, {}, 1),
        ([GPU_NODE], 5, 2, {}, 3),  # so that both cards have work
        ([GPU_NODE], 100, 2, {"variants": {"cnn": {"workers": 2}}, "seeds_at_once": 5}, 1),
        ([HEAD], 100, 2, {}, 1),
        ([HEAD], 100, 2, {"seeds_at_once": 5}, 5),
    ],
)
def test_as_many_seeds_share_a_process_as_fit_on_its_card(nodes, trials, gigabytes, settings, seeds):
    assert packer_of(nodes, trials, gigabytes, **settings).seeds_at_once(sized()) == seeds


def test_a_process_reserves_room_for_all_of_its_seeds():
    packer = packer_of([GPU_NODE], 100, 11)
    assert [packer.place(sized(), seeds).gpus for seeds in (1, 3, 5)] == [0.1428, 0.5, 1]
