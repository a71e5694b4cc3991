"""What torch finds on each node of a cluster. Ray counts a Mac's graphics, and any NVIDIA card whatever its driver."""

import socket
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsmodels.checks import doctor
from pipeline.cluster.cards import examine_cards
from pipeline.cluster.connection import CONNECT_SECONDS, connected, survey
from pipeline.cluster.placement import Cluster
from pipeline.cluster.settings import ExecutionSettings
from pipeline.extensions import load_plugins

Node = dict[str, Any]  # as `ray.nodes` gives it

ANSWER_SECONDS, NOTICING_SECONDS = 180, 60


def survey_cards(settings: ExecutionSettings, notify: Callable[[str], None]) -> Cluster:
    """The cluster as `auto` sees it: a node's GPUs count only if torch can use them."""
    cluster, nodes = survey(settings), _living_nodes()
    if "auto" not in [settings.gpus_per_trial, *(variant.gpus for variant in settings.variants.values())]:
        return cluster
    with_gpus, sizes, avoided = [node for node in nodes if node["Resources"].get("GPU")], [], []
    for node, answer in zip(with_gpus, _ask_each(with_gpus, examine_cards), strict=True):
        if isinstance(answer, Exception):
            continue  # Silence says nothing against its cards.
        if isinstance(answer, str):
            notify(f"Not using the GPUs of {node['NodeManagerAddress']}: {answer} See `capsmodels doctor` there.")
            avoided.append(node["NodeID"])
        else:
            sizes.append(answer)
            if not answer:
                notify(f"A card of {node['NodeManagerAddress']} is in exclusive-process mode, so no jobs share a card.")
    resources = [node["Resources"] | ({"GPU": 0} if node["NodeID"] in avoided else {}) for node in nodes]
    return replace(cluster, nodes=resources, card_bytes=min(sizes, default=0), avoided_nodes=avoided)


def wait_for_lost_nodes() -> None:
    """Until Ray has given up on the nodes that no longer answer, so that no call to one is being retried as we leave.

    A driver that left within seconds of a node's death has been seen to exit with code 1 and no message.
    """
    deadline = time.monotonic() + NOTICING_SECONDS
    silent = {node["NodeID"] for node in _living_nodes() if time.monotonic() < deadline and not _answers(node)}
    while time.monotonic() < deadline and any(node["NodeID"] in silent for node in _living_nodes()):
        time.sleep(0.5)


def _answers(node: Node) -> bool:
    try:
        socket.create_connection((node["NodeManagerAddress"], node["NodeManagerPort"]), CONNECT_SECONDS).close()
    except OSError:
        return False
    return True


def examine_nodes(settings: ExecutionSettings) -> list[tuple[str, doctor.Report | Exception]]:
    """The doctor's report from every node, by its address."""
    with connected(settings):
        nodes = _living_nodes()
        return list(zip([node["NodeManagerAddress"] for node in nodes], _ask_each(nodes, doctor.examine), strict=True))


def _living_nodes() -> list[Node]:
    return [node for node in ray.nodes() if node["Alive"]]


def _ask_each(nodes: list[Node], question: Callable[[], Any]) -> list[Any]:
    """Each node's answer, or the error that came instead. The process that answers then ends, and frees its cards."""

    @ray.remote(num_cpus=0, max_calls=1, max_retries=0)
    def answer() -> Any:
        load_plugins()
        return question()

    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    asked, answers = [answer.options(scheduling_strategy=place).remote() for place in places], []
    if asked:
        ray.wait(asked, num_returns=len(asked), timeout=ANSWER_SECONDS, fetch_local=False)
    for each in asked:
        try:
            answers.append(ray.get(each, timeout=1))
        except ray.exceptions.RayError as error:
            answers.append(error)
    return answers
