"""The directions in which features vary most, from a table that is read in batches."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import OfEachRow, Rows
from kshot_trainables.core.optimisation import Diverged

_ROWS_IN_A_BATCH = 1024
_ROWS_FOR_THE_SUBSPACE = 10_000
_MOST_FEATURES_SOLVED_EXACTLY = 2048  # the time for that grows with their cube
_SPARE_AXES = 64
_ITERATIONS = 2


def principal_axes(rows: Rows, centred: OfEachRow, count: int) -> tuple[Tensor, Tensor]:
    """The largest variances, smallest first, and their axes [D, count], in float64.

    For very many features, the axes are sought in a subspace that holds nearly all of their variance.

    Args:
        rows: The features.
        centred: Turns a batch of them into float32 vectors, whose mean over all rows is 0.
        count: How many axes to find.
    """
    batches = map(centred, rows.batches(_ROWS_IN_A_BATCH))
    if rows.values.shape[1] <= max(_MOST_FEATURES_SOLVED_EXACTLY, 2 * (count + _SPARE_AXES)):
        variances, axes = torch.linalg.eigh(_covariance(batches))
        return variances[-count:], axes[:, -count:]
    every = math.ceil(len(rows.values) / max(_ROWS_FOR_THE_SUBSPACE, 8 * count))
    sample = centred(rows.take(torch.arange(0, len(rows.values), every)))
    basis = _leading_subspace(sample, count + _SPARE_AXES)
    variances, axes = torch.linalg.eigh(_covariance(batch @ basis for batch in batches))
    return variances[-count:], basis.double() @ axes[:, -count:]


def _covariance(batches: Iterator[Tensor]) -> Tensor:
    total = torch.zeros((), dtype=torch.float64)
    rows = 0
    for batch in batches:
        total = total + (batch.T @ batch).double()
        rows += len(batch)
    if not total.isfinite().all():
        raise Diverged("the features were not finite; try a lower lr")
    return total / rows


def _leading_subspace(sample: Tensor, size: int) -> Tensor:
    """An orthonormal basis [D, size], by power iterations from a random one (Halko et al. 2011)."""
    features = sample.shape[1]
    basis = randomness.normal(randomness.draws(0, 0, features * size, sample.device)).view(features, size)
    for _ in range(_ITERATIONS):
        basis = torch.linalg.qr(sample.T @ (sample @ basis)).Q
    return basis
