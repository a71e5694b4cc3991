"""Attention routing among the n capsules [..., n, d] of one place. Parent j's query comes from capsule j."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capsmodels.reference.dynamic import agreement, cast_votes, squashed_sum, weighted_sum
from capsmodels.reference.entmax import entmax
from capsmodels.reference.squash import squash


def attention_logits(capsules: Tensor, w_query: Tensor, w_key: Tensor) -> Tensor:
    """Q Kᵀ / √d, [..., parents, children]."""
    queries, keys = capsules @ w_query.mT, capsules @ w_key.mT
    return queries @ keys.mT / capsules.shape[-1] ** 0.5


def attention_routing(capsules: Tensor, w_query: Tensor, w_key: Tensor, w_value: Tensor, alpha: float) -> Tensor:
    couplings = entmax(attention_logits(capsules, w_query, w_key), alpha, dim=-2)
    return squash(couplings @ (capsules @ w_value.mT))


def vote_and_attend(children: Tensor, weights: Tensor, alpha: float) -> Tensor:
    """Where each parent has votes of its own, they are its keys and values, and their sum is its query."""
    votes = cast_votes(children, weights)
    return squashed_sum(votes, entmax(agreement(votes, votes.sum(2)) / votes.shape[-1] ** 0.5, alpha, dim=1))


def attend_over_children(
    children: Tensor, weights: Tensor, bias: Tensor, to_query: Tensor, to_parent: Tensor, alpha: float, slope: float
) -> Tensor:
    """Children [n, I, D] cast votes through weights [J, E, D], a bias [J, E] and a leaky ReLU, for parents [n, J, E].

    Every linear map that follows is folded into two a parent, [J, E, E]: one from the sum of its votes to its query,
    and one from their weighted mean to itself.
    """
    votes = F.leaky_relu(torch.einsum("nid,jed->njie", children, weights) + bias[:, None], slope)
    queries = torch.einsum("njd,jed->nje", votes.sum(2), to_query) / votes.shape[-1] ** 0.5
    mean = weighted_sum(votes, entmax(agreement(votes, queries), alpha, dim=-1))
    return squash(torch.einsum("njd,jed->nje", mean, to_parent))
