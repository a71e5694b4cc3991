"""Train one model, an epoch at a time.

Each epoch seeds itself from the seed and its own number. A checkpoint therefore needs no random state, and a
resumed run repeats an undisturbed one bit for bit on the same kind of CPU or card.
"""

import io
import math
import time
from collections.abc import Callable, Generator, Iterator

import numpy as np
import torch

import capsmodels
from capsmodels.checks.card_check import check_card
from capsmodels.common.devices import cudnn_choosing, tensor_float32
from capsmodels.common.randomness import seed_everything
from capsmodels.data.appearance import appearance_of
from capsmodels.data.description import Description
from capsmodels.data.pixels import give_description
from capsmodels.errors import UserError
from capsmodels.metrics import auc, val_score
from capsmodels.models.losses import ClassLoss
from capsmodels.training.batch_norm import settle_batch_norms
from capsmodels.training.batches import Drawing, epoch_batches, steps_per_epoch
from capsmodels.training.costs import Costs
from capsmodels.training.cuda_graph import graphs_are_allowed
from capsmodels.training.graphed_step import GraphedStep
from capsmodels.training.images import LabelledImages, count_correct
from capsmodels.training.lanes import Lane, epoch_side_by_side
from capsmodels.training.ranks import Ranks
from capsmodels.training.recipe import Recipe
from capsmodels.training.recipe_checks import class_weights, refuse_unusable
from capsmodels.training.step import TrainingStep, resolve_precision

DESCRIBED_IMAGES = 4096  # Their brightness and contrast go into the model file, for `predict` to compare with.
DIAGNOSED_IMAGES = 32
SETTLING_IMAGES = 512


def best_row(history: list[dict[str, float]]) -> dict[str, float]:
    """The highest validation score, then the lowest validation loss, then the earliest."""
    return max(history, key=lambda row: (val_score(row), -row["val_loss"]))


@torch.no_grad()
@tensor_float32("none")
def validation_row(
    model: capsmodels.Model, source: LabelledImages, batch_size: int, ranks: Ranks, choose_by: str = "accuracy"
) -> dict[str, float]:
    """Scores in float32, as the saved model will give them."""
    model.eval()
    everything = torch.arange(len(source), device=source.labels.device)
    totals = torch.zeros(3, dtype=torch.float64, device=everything.device)
    all_scores = torch.zeros(len(source), model.num_classes, device=everything.device)
    for indices in ranks.share(everything).split(batch_size):
        if len(indices):
            batch = source.fixed_batch(indices)
            loss, scores = model.loss(*batch)
            totals[0] += loss.double() * len(indices)
            totals[1] += count_correct(scores, batch.labels)
            totals[2] += len(indices)
            all_scores[indices] = scores.float()
    summed_loss, correct, scored = ranks.total(totals).tolist()
    diagnostics = capsmodels.diagnostics(model, source.fixed_batch(everything[:DIAGNOSED_IMAGES]).images)
    row = {"val_loss": summed_loss / scored, "val_accuracy": correct / scored, **diagnostics}
    if choose_by != "accuracy":
        found, labels = ranks.total(all_scores).nan_to_num().cpu().numpy(), source.labels.cpu().numpy()
        recalls = [(found[labels == label].argmax(1) == label).mean() for label in np.unique(labels)]
        row[f"val_{choose_by}"] = auc(found, labels) if choose_by == "auc" else float(np.mean(recalls))
    return row


class Trainer:
    """Trains `model` on the device that it and the images are on."""

    # Raise it with any change to what is learned or to which epoch is kept. Every stored trial is then stale.
    version = 2

    def __init__(
        self,
        model: capsmodels.Model,
        train: LabelledImages,
        val: LabelledImages,
        recipe: Recipe,
        seed: int,
        notify: Callable[[str], object] = print,
        epoch_images: int | None = None,
        description: Description | None = None,
    ) -> None:
        """If `train` is the subset of `recipe.training_images`, `epoch_images` is the size of the whole split.

        The model works on pixels while it trains. `best_model` gives it the `description`, and so its data's scale.
        """
        self.epoch_images, self.description = epoch_images or len(train), description
        self.model, self.training_source, self.validation_source = model, train, val
        self.recipe, self.seed, self.ranks = recipe, seed, Ranks.of_this_process()
        self.device = device = model.input_mean.device
        self.model.metadata |= {"recipe": recipe.model_dump(), "seed": seed}
        refuse_unusable(recipe, model, train.fixed_batch(torch.arange(1, device=device)).labels.ndim > 1)
        if isinstance(model, ClassLoss):
            model.shape_loss(class_weights(recipe, model.class_names, train.labels), recipe.label_smoothing)
        if device.type != "cpu":
            check_card(model, notify)
        total_steps = recipe.epochs * steps_per_epoch(self.epoch_images, recipe.batch_size)
        precision = resolve_precision(recipe.precision, device)
        self.step = TrainingStep(self.model, recipe, total_steps, precision, self.ranks)
        self.draw, is_alone = Drawing(train, recipe.augment, model.num_classes, device), self.ranks.count == 1
        self.lane, self.costs = Lane(device, has_stream=is_alone), Costs(device, self.ranks.count)
        self.graphed = GraphedStep(self.step, self.draw, notify) if self.lane.stream and graphs_are_allowed() else None
        self.history: list[dict[str, float]] = []
        self.best_weights: dict[str, torch.Tensor] = {}

    @property
    def finished(self) -> bool:
        target = self.recipe.stop_at_accuracy
        reached = target is not None and any(row["val_accuracy"] >= target for row in self.history)
        waited = len(self.history) - best_row(self.history)["epoch"] if self.history else 0
        return reached or waited == self.recipe.patience or len(self.history) == self.recipe.epochs

    def run_epoch(self, on_step: Callable[[float], None] = lambda epochs_done: None) -> dict[str, float]:
        if errors := epoch_side_by_side([self], lambda _, epochs_done: on_step(epochs_done)):
            raise errors.pop(self)
        return self.history[-1]

    def steps_of_epoch(self) -> Iterator[float]:
        """Yields the epochs done after each step, so that other seeds can take a turn. Run it in its `lane`."""
        epoch = len(self.history) + 1
        row = yield from self._train(epoch)
        self.lane.take_cpu_generators()
        with self.costs.counted_as("validation_seconds"), cudnn_choosing(repeatably=True):
            self._validate(epoch, {"epoch": epoch} | row)

    def _validate(self, epoch: int, row: dict[str, float]) -> None:
        if not self.training_source.are_pictures and not self.training_source.scale.is_usual:
            self.model.input_range = None  # A measurement may lie far beyond all those of training.
        self._settle_batch_norms(epoch)
        self.ranks.agree_on_buffers(self.model)
        row |= validation_row(
            self.model, self.validation_source, self.recipe.batch_size, self.ranks, self.recipe.choose_by
        )
        for name in ("train_loss", "val_loss"):
            if not math.isfinite(row[name]):
                raise UserError(f"{name} became {row[name]} in epoch {epoch}. Try a lower recipe.learning_rate.")
        self.history.append(row)
        if best_row(self.history) is row:
            self.best_weights = self._weights()

    def checkpoint(self) -> bytes:
        is_best = best_row(self.history) is self.history[-1]
        state = {
            "weights": self.model.state_dict(),
            "best_weights": None if is_best else self.best_weights,
            "optimiser": self.step.optimiser.state_dict(),
            "schedule": self.step.schedule.state_dict(),
            "precision": self.step.precision,
            "history": self.history,
            "spent": dict(self.costs.spent),
        }
        buffer = io.BytesIO()
        torch.save(state, buffer)
        return buffer.getvalue()

    def restore(self, checkpoint: bytes) -> None:
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        self.model.load_state_dict(state["weights"])
        self.best_weights = state["best_weights"] or self._weights()
        self.step.optimiser.load_state_dict(state["optimiser"])
        for parameter, moments in self.step.optimiser.state.items():
            # A fused optimiser needs its moments laid out like the weights, and another device may have saved them.
            for name in moments.keys() & {"exp_avg", "exp_avg_sq", "momentum_buffer"}:
                moments[name] = torch.empty_like(parameter).copy_(moments[name])
        self.step.schedule.load_state_dict(state["schedule"])
        self.step.precision = state["precision"]  # A trial that moves to other hardware keeps one precision.
        self.history = state["history"]
        self.costs.spent.update(state["spent"])

    def best_model(self) -> bytes:
        """The saved model of the best epoch. This ends the training."""
        self.keep_best_epoch()
        if self.description:
            give_description(self.model, self.description)
        return capsmodels.model_to_bytes(self.model)

    def keep_best_epoch(self, steady: LabelledImages | None = None) -> None:
        """`steady` is the training images without their random transforms, if they have any."""
        self.lane.take_cpu_generators()
        self.model.load_state_dict(self.best_weights)
        best = best_row(self.history)
        self.model.metadata["score"] = {"val_accuracy": best["val_accuracy"], "epoch": best["epoch"]}
        images = len(source := steady or self.training_source)
        sample = torch.arange(0, images, images // DESCRIBED_IMAGES + 1, device=self.device).split(DIAGNOSED_IMAGES)
        self.model.metadata["appearance"] = appearance_of(source.fixed_batch(i).images for i in sample)

    def _train(self, epoch: int) -> Generator[float, None, dict[str, float]]:
        # Every rank draws the same batches and takes its share, so their number does not change what is seen.
        batch_seed, *rank_seeds = np.random.SeedSequence([self.seed, epoch]).generate_state(1 + self.ranks.count)
        self.lane.take_cpu_generators()
        seed_everything(int(rank_seeds[self.ranks.index]), self.device)
        generator, recipe = self.draw.generator.manual_seed(int(batch_seed)), self.recipe
        batches = epoch_batches(
            self.training_source.labels, recipe.batch_size, recipe.balanced_sampling, generator, self.epoch_images
        )
        totals = torch.zeros(2, dtype=torch.float64, device=self.device)
        mixing, alpha = np.random.default_rng(batch_seed), recipe.augment.mixup
        self.model.train()
        for number, indices in enumerate(batches):
            epochs_done = epoch - 1 + number / len(batches)
            with self.costs.counted_as("training_seconds"), self.costs.of_a_step():
                self.model.set_progress(epochs_done / recipe.epochs)
                totals += self._learn_from(indices, mixing.beta(alpha, alpha) if alpha else 1.0)
            yield epochs_done
        loss, correct = self.ranks.total(totals).tolist()
        self.costs.add_epoch(len(batches), batches.numel())
        return {"train_loss": loss / batches.numel(), "train_accuracy": correct / batches.numel()}

    def _learn_from(self, indices: torch.Tensor, mixup_share: float) -> torch.Tensor:
        if not (self.graphed and self.graphed.only_replays):
            self.lane.take_cpu_generators()
        if self.graphed:
            return self.graphed(indices, mixup_share)
        batch, started = self.draw(indices, mixup_share), time.perf_counter()
        totals = self.step(batch)
        self.costs.spent["step_seconds"] += time.perf_counter() - started
        return totals

    def _settle_batch_norms(self, epoch: int) -> None:
        source, size = self.training_source, self.recipe.batch_size
        order = torch.randperm(len(source), generator=torch.Generator().manual_seed(0))[:SETTLING_IMAGES].to(
            self.device
        )
        batches = order.tensor_split(max(1, len(order) // size))
        steps = epoch * steps_per_epoch(self.epoch_images, size)
        settle_batch_norms(self.model, steps, (source.fixed_batch(indices).images for indices in batches))

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}
