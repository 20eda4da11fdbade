"""Sinkhorn's algorithm for E problems at once: soft assignments of Q queries that give each of N classes as many."""

import torch
from torch import Tensor

_TOLERANCE = 1e-6  # of a class's share, relative to its due
_ITERATIONS_BETWEEN_CHECKS = 10
_MOST_CHECKS = 100


def balancing_offsets(logits: Tensor, start: Tensor) -> Tensor:
    """[E, 1, N]: with these added to `logits` [E, Q, N], the softmax's probabilities sum to Q / N for each class.

    Offsets that nearly do so are a good `start`. Each episode stops on its own, so others cannot change its answer.
    """
    _, queries, way = logits.shape
    kernel = (logits + start).softmax(2, dtype=torch.float64)
    transposed = kernel.mT * (way / queries)
    factors = kernel.new_ones(len(kernel), way, 1)
    unsolved = torch.ones_like(factors[:, :1], dtype=torch.bool)
    for _ in range(_MOST_CHECKS):
        latest = factors
        for _ in range(_ITERATIONS_BETWEEN_CHECKS):
            previous = latest
            latest = transposed.bmm(kernel.bmm(latest).reciprocal()).reciprocal()
        factors = latest.where(unsolved, factors)
        unsolved = unsolved & ((previous / latest - 1).abs().amax(1, keepdim=True) > _TOLERANCE)
        if not unsolved.any():
            break
    offsets = start + factors.log().mT.to(logits.dtype)
    return offsets - offsets.mean(2, keepdim=True)
