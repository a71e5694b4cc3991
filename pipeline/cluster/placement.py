"""What each job reserves, judged from the cluster and not from the driver."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from capsmodels.errors import UserError
from capsmodels.training.lanes import MOST_SIDE_BY_SIDE
from pipeline.cluster.jobs import Job
from pipeline.cluster.settings import ExecutionSettings, Gpus, VariantExecution
from pipeline.store.keys import Trial
from pipeline.training.memory import PROCESS_BYTES

Resources = dict[str, float]

EVALUATION = "the evaluation"  # Measurements are placed as if they were a variant of this name.
AUTOSCALING_DEMAND = 32  # Trials that ask for room at once, which is what makes an autoscaler add nodes.
MOST_PROCESSES_A_CARD = 8  # They take turns on it, so more would only wait.
MEASUREMENT_BYTES = 4 * 2**30  # A first guess at the memory of a trial's measurements, with CUDA's own.


@dataclass(frozen=True)
class Placement:
    cpus: int  # for each worker
    gpus: float
    workers: int
    retries: int
    at_once: int  # how many such trials the cluster holds
    driver_node: str  # the name of the resource of which only that node has one
    avoided_nodes: list[str] = field(default_factory=list)
    packed: bool = False  # Its share of a card is our estimate: it is held to it, and given more if that is too little.
    seeds: int = 1  # that train side by side in it

    def node_labels(self) -> dict[str, str]:
        return {"ray.io/node-id": f"!in({','.join(self.avoided_nodes)})"} if self.gpus and self.avoided_nodes else {}

    def worker_resources(self) -> Resources:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def actor_resources(self) -> Resources:
        """The actor of a DDP trial only waits for its workers, and would starve them if it held a CPU.

        It takes a share of the driver's node instead, so that no more of them start than can train.
        """
        return self.worker_resources() if self.workers == 1 else {self.driver_node: round(0.9 / self.at_once, 4)}

    def __str__(self) -> str:
        each = " and ".join(f"{amount:g} {name}" for name, amount in self.worker_resources().items())
        return each if self.workers == 1 else f"{self.workers} workers of {each}"


@dataclass(frozen=True)
class Cluster:
    nodes: list[Resources]
    driver_node: str
    growth: list[Resources] | None = None  # the kinds of node that an autoscaler is known to add; None if fixed
    card_bytes: int = 0  # the memory of the smallest card, if it is known and jobs may share it
    avoided_nodes: list[str] = field(default_factory=list)  # Ray counts GPUs on these that torch cannot use.


def place(variant: str, settings: ExecutionSettings, cluster: Cluster, notify: Callable[[str], None]) -> Placement:
    nodes, growth = cluster.nodes, cluster.growth
    own = settings.variants.get(variant, VariantExecution())
    cpus = own.cpus or settings.cpus_per_trial
    gpus = _gpus_asked(variant, settings)
    if gpus == "auto":
        gpus = float(any(node.get("GPU") for node in nodes + (growth or [])))
    if own.workers > 1 and 0 < gpus < 1:
        raise UserError(
            f"execution.variants.{variant}: NCCL fails when workers share a card. Give this variant `gpus: 1`."
        )
    fitting = sum(_workers_on(node, cpus, gpus) for node in nodes) // own.workers
    at_once = settings.max_concurrent or max(fitting, 1 if growth is None else AUTOSCALING_DEMAND)
    placement = Placement(
        cpus, gpus, own.workers, settings.retries, at_once, cluster.driver_node, cluster.avoided_nodes
    )
    if not fitting:
        offered = ", ".join(sorted({f"{node.get('CPU', 0):g} CPU and {node.get('GPU', 0):g} GPU" for node in nodes}))
        shortage = f"A job of {variant} needs {placement}, and the cluster's {len(nodes)} node(s) have {offered}."
        if growth is None:
            raise UserError(
                f"{shortage} Lower execution.cpus_per_trial, gpus_per_trial or variants.{variant}. "
                "If the cluster adds nodes on demand, set execution.autoscaling to true."
            )
        notify(f"{shortage} Waiting for the autoscaler to add such a node.")
    return placement


def place_measurements(
    device: str, settings: ExecutionSettings, cluster: Cluster, notify: Callable[[str], None]
) -> Placement:
    gpus = {"cpu": 0, "cuda": settings.gpus_per_trial or 1}.get(device, settings.gpus_per_trial)
    return place(EVALUATION, settings.model_copy(update={"gpus_per_trial": gpus}), cluster, notify)


class Packer:
    """Places each job. Under `auto`, as many share a card as fit in it, once every card has a job."""

    def __init__(
        self,
        placements: dict[str, Placement],
        settings: ExecutionSettings,
        cluster: Cluster,
        jobs: int,
        estimate_bytes: Callable[[Trial], int | None],
    ) -> None:
        self.placements, self.cluster, self.estimate_bytes = placements, cluster, estimate_bytes
        self.settings, self.jobs, self.estimates = settings, jobs, dict[str, int | None]()
        self.most_sharers = dict.fromkeys(placements, 1)  # by variant
        self.sharers: dict[tuple[str, int], int] = {}  # by all that decides a job's memory, and its seeds
        gpu_nodes = [node for node in cluster.nodes if node.get("GPU")]
        self.cards = int(sum(node["GPU"] for node in gpu_nodes))
        for variant, placement in placements.items():
            may_share = cluster.card_bytes and placement.gpus and placement.workers == 1
            if may_share and _gpus_asked(variant, settings) == "auto":
                # Ray fills one card before it starts on the next, so a smaller share than this would leave some idle.
                slots = sum(_workers_on(node, placement.cpus, 0) for node in gpu_nodes)
                at_once = min(jobs, slots, settings.max_concurrent or slots)
                self.most_sharers[variant] = min(MOST_PROCESSES_A_CARD, max(1, math.ceil(at_once / self.cards)))

    @property
    def at_once(self) -> int:
        sharing = max(self.most_sharers.values()) * self.cards
        return max(sharing, *(placement.at_once for placement in self.placements.values()))

    def seeds_at_once(self, job: Job) -> int:
        """On a card, processes only take turns and the seeds of one process overlap. On a CPU, processes do better."""
        if not isinstance(job, Trial) or (placement := self.placements[job.variant]).workers > 1:
            return 1
        if self.settings.seeds_at_once != "auto":
            return self.settings.seeds_at_once
        if not placement.gpus:
            return 1
        places = max(1, self.cards if _gpus_asked(job.variant, self.settings) == "auto" else placement.at_once)
        most = min(MOST_SIDE_BY_SIDE, math.ceil(self.jobs / places))  # So that no card is left idle.
        room = self.cluster.card_bytes * placement.gpus or math.inf
        return max(seeds for seeds in range(1, most + 1) if seeds == 1 or (self._bytes(job, seeds) or 0) <= room)

    def place(self, job: Job, seeds: int = 1) -> Placement:
        variant = job.variant if isinstance(job, Trial) else EVALUATION
        placement, kind = replace(self.placements[variant], seeds=seeds), (_memory_kind(job), seeds)
        if self.most_sharers[variant] == 1:
            return placement
        if kind not in self.sharers:
            needed = self._bytes(job, seeds) if isinstance(job, Trial) else MEASUREMENT_BYTES
            fitting = self.cluster.card_bytes // (needed or self.cluster.card_bytes)
            processes = math.ceil(self.jobs / seeds / self.cards)
            self.sharers[kind] = max(1, min(fitting, processes, self.most_sharers[variant]))
        # Ray counts in ten-thousandths.
        return replace(placement, gpus=10_000 // self.sharers[kind] / 10_000, packed=self.sharers[kind] > 1)

    def enlarge(self, job: Job, outgrown: Placement) -> None:
        """From now on, jobs like this one get at least twice the share that it ran out of."""
        kind = _memory_kind(job), outgrown.seeds
        self.sharers[kind] = min(self.sharers[kind], round(1 / outgrown.gpus) // 2)

    def _bytes(self, trial: Trial, seeds: int) -> int | None:
        if (kind := _memory_kind(trial)) not in self.estimates:
            self.estimates[kind] = self.estimate_bytes(trial)
        alone = self.estimates[kind]
        return alone and alone + (seeds - 1) * max(0, alone - PROCESS_BYTES)


def _memory_kind(job: Job) -> str:
    if not isinstance(job, Trial):
        return EVALUATION
    return json.dumps([job.variant, job.model, job.options, job.task, job.recipe["batch_size"], job.dataset])


def _gpus_asked(variant: str, settings: ExecutionSettings) -> Gpus:
    own = settings.variants.get(variant, VariantExecution()).gpus
    return settings.gpus_per_trial if own is None else own


def _workers_on(node: Resources, cpus: int, gpus: float) -> int:
    by_cpus = int(node.get("CPU", 0) // cpus)
    return min(by_cpus, int(node.get("GPU", 0)) * int(1 / gpus + 1e-9)) if gpus else by_cpus
