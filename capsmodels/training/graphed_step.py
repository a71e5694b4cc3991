"""A whole step as one CUDA graph: drawing the batch, both passes and the optimiser."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from capsmodels.common.randomness import CpuGenerators
from capsmodels.errors import first_line
from capsmodels.reference.precision import largest_relative_error
from capsmodels.training import cuda_graph
from capsmodels.training.batches import Drawing
from capsmodels.training.captured_update import moving_numbers, update
from capsmodels.training.cuda_graph import Unfit, host_state
from capsmodels.training.images import Batch
from capsmodels.training.step import TrainingStep

CHECKED_STEPS = 2
# Where cuDNN is tuned it sums gradients in an order that varies, and bfloat16 rounds the sums to 1 part in 256.
TOLERANCE = 0.02
ROUNDING = 1e-6  # of a weight, which late in a run moves by less
WITHOUT_GRAPH, DRAWN_OUTSIDE = "Training without a CUDA graph", "Drawing batches outside the CUDA graph"


class GraphedStep:
    """Stands in for `eager` and `draw`. Its first steps run both ways, and count as replays if the two agree.

    So a step is a replay whether or not the run was resumed just before it. Only a run's very first step is eager,
    since that one creates the optimiser's state.
    """

    def __init__(self, eager: TrainingStep, draw: Drawing, notify: Callable[[str], object]) -> None:
        self.eager, self.draw, self.notify = eager, draw, notify
        self.checks_left, self.is_refused = CHECKED_STEPS, False
        self.draws_inside: bool | None = None
        self.graph: Callable[[], Tensor] | None = None
        self.inputs: list[Any] = []  # The graph reads these: the images' indices, or else the parts of the batch.
        self.numbers = torch.empty(0)  # And these: mixup's share, and then the optimiser's.
        self.gradients: list[Tensor | None] = []

    @property
    def only_replays(self) -> bool:
        return bool(self.graph and self.draws_inside and not self.checks_left)

    def __call__(self, indices: Tensor, share: float) -> Tensor:
        """The step's summed loss and its number of hits, valid until the next step."""
        if self.is_refused or not self.eager.schedule.last_epoch:
            return self.eager(self.draw(indices, share))
        if self.draws_inside is None:
            self.draws_inside = self._can_draw_inside(indices, share)
        given: list[Any] = [indices] if self.draws_inside else list(self.draw(indices, share))
        if not self.inputs:
            self.inputs = [None if each is None else each.clone() for each in given]
            self.numbers = torch.zeros(len(self._numbers(share)), device=self.eager.device)
        if _shapes(given) != _shapes(self.inputs):
            return self.eager(self._batch(given, share))
        totals = self._on_probation(given, share) if self.checks_left else self._replay(given, share)
        self.eager.schedule.step()
        return totals

    def _can_draw_inside(self, indices: Tensor, share: float) -> bool:
        on_card, on_cpu = _Snapshot([], self._generators()), CpuGenerators.now()
        before = host_state([self.draw.source])
        try:
            self.draw(indices, share)  # What it caches may come from the CPU.
            with cuda_graph.refusing_to_wait("reading the images"):
                self.draw(indices, share)
            if host_state([self.draw.source]) != before:
                raise Unfit("the task or the data set counts or draws random numbers on the CPU")
        except Unfit as reason:
            self.notify(f"{DRAWN_OUTSIDE}: {reason}.")
            return False
        finally:
            on_card.restore()
            on_cpu.restore()
        return True

    def _on_probation(self, given: list[Any], share: float) -> Tensor:
        model = self.eager.model
        learned, before = _Snapshot(self._learned()), _Snapshot(model.buffers(), self._generators())
        on_host = host_state(model.modules(), model.buffers())
        totals = self.eager.differentiate(self._batch(given, share))
        gradients, after = self._take_gradients(), _Snapshot(model.buffers(), self._generators())
        try:
            if host_state(model.modules(), model.buffers()) != on_host:
                raise Unfit("the model counts or draws random numbers on the CPU, which a replay would not repeat")
            if self.graph is None:
                self._capture(given, share)
            learned.restore()
            before.restore()
            replayed = self._replay(given, share)
            for name, ours, theirs in (
                ("loss", [replayed[0]], [totals[0]]),
                ("gradients", self.gradients, gradients),
                ("buffers", before.tensors, after.values),
            ):
                if not _agree(ours, theirs):
                    raise Unfit(f"a replay and an eager step differ in their {name}")
            self._check_update(learned)
            self.checks_left -= 1
            return replayed
        except Exception as error:  # The eager pass has just worked, so training can go on with it.
            is_full, reason = isinstance(error, torch.OutOfMemoryError), first_line(error).rstrip(".")
        self.notify(f"{WITHOUT_GRAPH}: {'the card has no room for one' if is_full else reason}.")
        # A neighbour may be what fills the card, so the numbers then stay those of a graph.
        self.graph, self.gradients, self.checks_left, self.is_refused = None, [], 0, not is_full
        learned.restore()
        after.restore()
        self._give_gradients(gradients)
        if is_full:
            self._load(given, share)
            update(self.eager.optimiser, self.numbers[1:])
        else:
            self.eager.optimiser.step()
        self._take_gradients()
        return totals

    def _capture(self, given: list[Any], share: float) -> None:
        self._load(given, share)
        with cuda_graph.refusing_to_wait("the model"):
            self._whole_step()
        self.graph = cuda_graph.capture(self._whole_step, self.draw.generator)

    def _check_update(self, before: "_Snapshot") -> None:
        """From the replay's own gradients: Adam makes a full step of any difference in those that should be zero."""
        replayed = _Snapshot(before.tensors)
        before.restore()
        self._give_gradients([None if each is None else each.clone() for each in self.gradients])
        self.eager.optimiser.step()
        self._take_gradients()
        with torch.no_grad():
            errors = _norms(torch._foreach_sub(replayed.values, before.tensors))
            moves = _norms(torch._foreach_sub(before.values, before.tensors))
            if not (errors <= TOLERANCE * moves + ROUNDING * _norms(before.tensors)).all():
                raise Unfit("a replay and an eager step differ in what the optimiser does")
        replayed.restore()

    def _replay(self, given: list[Any], share: float) -> Tensor:
        self._load(given, share)
        return (self.graph or self._whole_step)()

    def _whole_step(self) -> Tensor:
        self.gradients = []
        totals = self.eager.differentiate(self._batch(self.inputs, self.numbers[0]))
        update(self.eager.optimiser, self.numbers[1:])
        self.gradients = self._take_gradients()
        return totals

    def _load(self, given: list[Any], share: float) -> None:
        for held, new in zip(self.inputs, given, strict=True):
            if held is not None:
                held.copy_(new)
        self.numbers.copy_(torch.tensor(self._numbers(share), dtype=torch.float32), non_blocking=True)

    def _numbers(self, share: float) -> list[float]:
        return [share, *moving_numbers(self.eager.optimiser, self.eager.schedule.last_epoch + 1)]

    def _batch(self, given: list[Any], share: float | Tensor) -> Batch:
        return self.draw(given[0], share) if self.draws_inside else Batch(*given)

    def _learned(self) -> list[Tensor]:
        weights = [each for each in self.eager.model.parameters() if each.requires_grad]
        moments = [each for state in self.eager.optimiser.state.values() for each in state.values()]
        return weights + [each for each in moments if each.device == self.eager.device]

    def _generators(self) -> list[torch.Generator]:
        device = self.eager.device
        return [self.draw.generator, *([torch.cuda.default_generators[device.index]] if device.type == "cuda" else [])]

    def _take_gradients(self) -> list[Tensor | None]:
        gradients = [each.grad for each in self.eager.model.parameters()]
        self.eager.model.zero_grad()
        return gradients

    def _give_gradients(self, gradients: Sequence[Tensor | None]) -> None:
        for parameter, gradient in zip(self.eager.model.parameters(), gradients, strict=True):
            parameter.grad = gradient


class _Snapshot:
    """It is restored in place, since a graph holds the tensors' addresses."""

    def __init__(self, tensors: Iterable[Tensor], generators: Sequence[torch.Generator] = ()) -> None:
        self.tensors, self.states = list(tensors), [(each, each.get_state()) for each in generators]
        self.values = [each.detach().clone() for each in self.tensors]

    @torch.no_grad()
    def restore(self) -> None:
        for generator, state in self.states:
            generator.set_state(state)
        for tensor, value in zip(self.tensors, self.values, strict=True):
            tensor.copy_(value)


def _shapes(tensors: list[Tensor | None]) -> list[torch.Size | None]:
    return [None if each is None else each.shape for each in tensors]


def _norms(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(list(tensors)))


def _agree(ours: list, theirs: list) -> bool:
    """Each tensor within the tolerance of its own size."""
    if _shapes(ours) != _shapes(theirs):
        return False
    found, exact = ([each for each in side if each is not None] for side in (ours, theirs))
    is_close = bool(found) and largest_relative_error(found, exact, TOLERANCE) <= TOLERANCE
    return is_close or all(map(torch.equal, found, exact))
