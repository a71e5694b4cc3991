"""Attention routing among the n capsules [..., n, d] of one place. Parent j's query comes from capsule j."""

from torch import Tensor

from capsmodels.reference.dynamic import agreement, cast_votes, squashed_sum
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
