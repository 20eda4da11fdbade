"""Ridge regression without an intercept, for many problems at once. It can be differentiated."""

import torch
from torch import Tensor


def fit(points: Tensor, targets: Tensor, penalty: Tensor) -> Tensor:
    """The weights [..., D, T] that minimise ‖points · weights − targets‖² + penalty · ‖weights‖².

    Args:
        points: [..., R, D]. A row of zeros has no effect.
        targets: [..., R, T].
        penalty: One positive number, or [..., 1, 1].
    """
    rows, features = points.shape[-2:]
    if rows <= features:  # the same answer from the smaller system
        return points.mT @ _solve(points @ points.mT, targets, penalty)
    return _solve(points.mT @ points, points.mT @ targets, penalty)


def _solve(products: Tensor, right_side: Tensor, penalty: Tensor) -> Tensor:
    """In float64, where a small penalty does not round away beside large products."""
    identity = torch.eye(products.shape[-1], dtype=torch.float64, device=products.device)
    # Unlike `solve`, this reads nothing back from a GPU.
    solution, _ = torch.linalg.solve_ex(products.double() + penalty * identity, right_side.double())
    return solution.to(right_side.dtype)
