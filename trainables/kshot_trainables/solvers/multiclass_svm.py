"""The dual of Crammer and Singer's SVM for E problems at once, by a primal-dual interior-point method.

It minimises ½ Σ_c a_cᵀ · kernel · a_c − Σ targets · a over the coefficients a [S, N], where a ≤ C · targets and each
example's coefficients sum to 0. E episodes, S examples, N classes.
"""

import torch
from torch import Tensor

# The number is fixed, so that no result depends on other episodes and nothing is read back from a GPU.
_ITERATIONS = 16
_BARRIER_FACTOR = 0.1  # by which each iteration aims to close the gap between the primal and the dual problem
_SMALLEST_BARRIER = 1e-11
_SHARE_OF_THE_WAY_TO_A_BOUND = 0.99


class _NewtonSystem:
    """Classes are tied only by each example's sum. So N systems of size S take the place of one of size N × S."""

    def __init__(self, kernel: Tensor, curvature: Tensor) -> None:
        """`curvature` [E, S, N] is what the barrier adds to the diagonal of each class's copy of `kernel`."""
        self.inverses = torch.linalg.inv_ex(kernel[:, None] + curvature.mT.diag_embed()).inverse
        self.coupling = torch.linalg.inv_ex(self.inverses.sum(1)).inverse

    def step(self, gradient: Tensor) -> Tensor:
        """The Newton step [E, S, N] that leaves each example's sum as it is."""
        free = self.inverses @ gradient.mT[..., None]
        correction = self.inverses @ (self.coupling @ free.sum(1))[:, None]
        return (correction - free)[..., 0].mT


def fit(kernel: Tensor, targets: Tensor, c: Tensor) -> Tensor:
    """The coefficients [E, S, N]. Their gradient with respect to `kernel` is that of the exact minimum.

    Args:
        kernel: [E, S, S], positive definite.
        targets: [E, S, N], with one 1 in each row.
        c: [E, S, 1], each example's bound C.
    """
    dtype = kernel.dtype
    kernel = kernel.double()
    targets = targets.double()
    with torch.no_grad():
        coefficients, system = _minimise(kernel, targets, c.double())
    if kernel.requires_grad:
        # The conditions of the minimum keep holding as the kernel moves, so the minimum moves by a Newton step.
        coefficients = coefficients + system.step((kernel - kernel.detach()) @ coefficients)
    return coefficients.to(dtype)


def _minimise(kernel: Tensor, targets: Tensor, c: Tensor) -> tuple[Tensor, _NewtonSystem]:
    """It moves the slacks C · targets − a, which must stay positive, and their multipliers."""
    slacks = c.expand_as(targets) / targets.shape[2]
    multipliers = torch.ones_like(slacks)
    for _ in range(_ITERATIONS):
        barrier = (_BARRIER_FACTOR * (slacks * multipliers).mean((1, 2), keepdim=True)).clamp(min=_SMALLEST_BARRIER * c)
        curvature = multipliers / slacks
        system = _NewtonSystem(kernel, curvature)
        step = system.step(kernel @ (c * targets - slacks) - targets + barrier / slacks)
        for_the_multipliers = barrier / slacks - multipliers + curvature * step
        shrinking = torch.maximum(step / slacks, -for_the_multipliers / multipliers).amax((1, 2), keepdim=True)
        length = 1 / (shrinking / _SHARE_OF_THE_WAY_TO_A_BOUND).clamp(min=1)
        slacks = slacks - length * step
        multipliers = multipliers + length * for_the_multipliers
    return c * targets - slacks, system
