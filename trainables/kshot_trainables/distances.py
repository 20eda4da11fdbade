from torch import Tensor


def squared_distances(query: Tensor, centres: Tensor, weights: Tensor | None = None) -> Tensor:
    """[..., Q, D] and [..., N, D] -> [..., Q, N], with each centre's own `weights` on the dimensions if given.

    Expanded, so that no [Q, N, D] difference is ever stored. Rounding can leave a result just below 0.
    """
    if weights is None:
        return query.square().sum(-1)[..., None] + centres.square().sum(-1)[..., None, :] - 2 * query @ centres.mT
    weighted = weights * centres
    return query.square() @ weights.mT + (weighted * centres).sum(-1)[..., None, :] - 2 * query @ weighted.mT


def root(squared: Tensor) -> Tensor:
    """With a finite gradient at 0."""
    return squared.clamp(min=1e-8).sqrt()
