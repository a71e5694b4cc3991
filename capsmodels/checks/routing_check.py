"""Tells the author of a routing what it gets wrong, before any training is spent on it."""

from typing import Any

import torch
from torch import Tensor

from capsmodels.errors import UserError
from capsmodels.kernels import reference_paths
from capsmodels.reference.dynamic import cast_votes
from capsmodels.routing.base import COUPLING_AXES, Children, Routing, RoutingChoice

# All differ, so that no axis can stand in for another, and none is a multiple of the number of children.
BATCH, PARENTS, CHILDREN, DIM, IN_DIM = 3, 5, 7, 4, 6
TOLERANCE: dict[str, Any] = {"rtol": 1e-3, "atol": 1e-4}


class Broken(Exception):
    """A property that the routing lacks, with the remedy."""


def check_routing(name: str, **options: Any) -> None:
    """Check a registered routing on random votes, and raise `UserError` with the first property that it breaks.

    The properties: couplings are [batch, parents, children] and parents [batch, parents, dim]. Couplings are not
    negative, and sum to what the class declares in `couplings_sum_to` and `couplings_sum_over`. At test time the
    images of a batch do not affect each other. The order of the children does not matter, unless the routing has
    weights for each child or sets `depends_on_child_order`. Gradients are finite, also where children are zero, and
    reach the children and every parameter.

    Args:
        name: The routing's registered name.
        **options: Its options, if they are not the defaults.

    Example:
        >>> capsmodels.check_routing("dynamic", iterations=2)
    """
    choice = RoutingChoice(name, **options)
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), reference_paths():
        torch.default_generator.manual_seed(0)
        try:
            routing = choice.build(PARENTS, CHILDREN, DIM, in_dim=IN_DIM).eval()
            for parameter in routing.parameters():  # One that starts at zero would hide what it does.
                parameter.detach().add_(0.1 * torch.randn_like(parameter))
            inputs = 0.3 * torch.randn(BATCH, CHILDREN, IN_DIM), 0.7 * torch.randn(PARENTS, CHILDREN, DIM, IN_DIM)
            for check in (_check_shapes, _check_sums, _check_images_apart, _check_order, _check_gradients):
                check(routing, *inputs)
        except Broken as fault:
            raise UserError(f"The routing {name!r} is wrong: {fault}") from None
        except Exception as error:
            votes = f"[batch {BATCH}, parents {PARENTS}, children {CHILDREN}, dim {DIM}]"
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"The routing {name!r} fails on votes of the shape {votes}. {cause}") from error


def _parents(routing: Routing, children: Tensor, weights: Tensor) -> Tensor:
    torch.default_generator.manual_seed(1)  # A routing that draws noise draws the same each time.
    return routing.route(children, weights)


def _couplings(routing: Routing, children: Tensor, weights: Tensor) -> Tensor:
    return routing.trace(cast_votes(children, weights), Children.of(children))[0].detach()


def _check_shapes(routing: Routing, children: Tensor, weights: Tensor) -> None:
    for what, last, size, result in (
        ("couplings", "children", CHILDREN, _couplings),
        ("parents", "dim", DIM, _parents),
    ):
        found, expected = result(routing, children, weights), [BATCH, PARENTS, size]
        if list(found.shape) != expected:
            raise Broken(f"its {what} have the shape {list(found.shape)}, not [batch, parents, {last}] = {expected}.")
        if not found.isfinite().all():
            raise Broken(f"its {what} are not finite. Look for a division by zero, or the logarithm of one.")


def _check_sums(routing: Routing, children: Tensor, weights: Tensor) -> None:
    couplings, total, over = (
        _couplings(routing, children, weights),
        routing.couplings_sum_to,
        routing.couplings_sum_over,
    )
    if total is None:
        return
    if over not in COUPLING_AXES:
        raise Broken(f"`couplings_sum_over` is {over!r}. Make it 'parents' or 'children'.")
    if not (sums := couplings.sum(COUPLING_AXES[over])).allclose(torch.full_like(sums, total), **TOLERANCE):
        raise Broken(
            f"its couplings sum to between {sums.min():.3g} and {sums.max():.3g} over the {over}, and not to "
            f"{total:g}. Normalise them along dim={COUPLING_AXES[over] % 3} of [batch, parents, children], or declare "
            "another sum in `couplings_sum_to` and `couplings_sum_over`."
        )
    if couplings.min() < 0:
        raise Broken("some of its couplings are negative. If that is meant, set `couplings_sum_to = None`.")


def _check_images_apart(routing: Routing, children: Tensor, weights: Tensor) -> None:
    alone = _parents(routing, children, weights)
    for image in range(BATCH):
        others = torch.randn_like(children)
        others[image] = children[image]
        if not _parents(routing, others, weights)[image].allclose(alone[image], **TOLERANCE):
            raise Broken("the images of a batch affect each other. Look for a sum, mean or maximum over dim=0.")


def _check_order(routing: Routing, children: Tensor, weights: Tensor) -> None:
    has_weights_by_child = any(each.numel() % CHILDREN == 0 for each in (*routing.parameters(), *routing.buffers()))
    if has_weights_by_child or routing.depends_on_child_order:
        return
    order = torch.arange(CHILDREN) * 3 % CHILDREN
    shuffled = _parents(routing, children[:, order.roll(1)], weights[:, order.roll(1)])
    if not shuffled.allclose(_parents(routing, children, weights), **TOLERANCE):
        raise Broken(
            "its result depends on the order of the children. Look for a reshape that should be a transpose, or "
            "set `depends_on_child_order = True`."
        )


def _check_gradients(routing: Routing, children: Tensor, weights: Tensor) -> None:
    pruned = children.clone()
    pruned[0], pruned[1, :2] = 0, 0
    learned = {f"its parameter `{key}`": each for key, each in routing.named_parameters() if each.requires_grad}
    for given, where in ((children, ""), (pruned, " where children are zero, as pruned ones are")):
        inputs = {"the children": given.clone().requires_grad_()} | learned
        parents = _parents(routing.train(), inputs["the children"], weights)
        gradients = [torch.zeros(())] * len(inputs)
        if parents.requires_grad:
            direction = torch.randn_like(parents)
            gradients = list(torch.autograd.grad(parents, list(inputs.values()), direction, materialize_grads=True))
        for name, gradient in zip(inputs, gradients, strict=True):
            if not gradient.isfinite().all():
                raise Broken(f"the gradient of {name} is not finite{where}. Add an epsilon under roots and divisions.")
            if not gradient.any():
                raise Broken(f"no gradient reaches {name}. Look for `detach`, `argmax`, or a parameter that is unused.")
