"""Distances and directions that keep their precision wherever the features lie, and whatever their unit."""

import torch
from torch import Tensor

# Stands in for zero under a root or in a divisor. A floor such as 1e-8 would swallow features that are merely small.
TINY = torch.finfo(torch.float32).tiny
SHORTEST = TINY**0.5  # the same for a length


def squared_distances(query: Tensor, centres: Tensor, weights: Tensor | None = None) -> Tensor:
    """[..., Q, D] and [..., N, D] -> [..., Q, N], with each centre's own `weights` on the dimensions if given.

    It is expanded as |q|² + |c|² - 2 q·c, so that no [Q, N, D] difference is ever stored. Far from the origin those
    terms are huge and their sum is all rounding, so the origin is first moved to one of the centres. It is never moved
    to a query, which would make one query's result depend on another. Rounding can still leave a result just below 0.
    """
    origin = centres[..., :1, :].detach()
    query = query - origin
    centres = centres - origin
    if weights is None:
        lengths = torch.linalg.vector_norm(query, dim=-1, keepdim=True)  # with no second copy of the queries
        return lengths.square() + centres.square().sum(-1)[..., None, :] - 2 * (query @ centres.mT)
    weighted = weights * centres
    return query.square() @ weights.mT + (weighted * centres).sum(-1)[..., None, :] - 2 * (query @ weighted.mT)


def squared_distances_of_directions(query: Tensor, centres: Tensor) -> Tensor:
    """As `squared_distances`, for queries of length 1. It reads them only once."""
    return 1 + centres.square().sum(-1)[..., None, :] - 2 * (centres @ query.mT).mT


def root(squared: Tensor) -> Tensor:
    """The square root, with a finite gradient at 0."""
    return squared.clamp(min=TINY).sqrt()


def directions(vectors: Tensor, *, in_place: bool = False) -> Tensor:
    """[..., D], each scaled to length 1. A vector of zeros stays as it is."""
    lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return torch.div(vectors, lengths.where(lengths > 0, 1), out=vectors if in_place else None)
