"""BatchNorm's arithmetic, for layers that find a batch's mean and variance in their own way."""

from typing import Any

import torch
from torch import Tensor, nn


def is_standard(norm: nn.BatchNorm2d) -> bool:
    """Whether a BatchNorm has weights, and keeps moving averages of its statistics."""
    return norm.affine and norm.track_running_stats and norm.momentum is not None


@torch.no_grad()
def track(norm: Any, mean: Tensor, variance: Tensor, maps: Tensor) -> None:
    """Update the running statistics with the mean and variance over a batch that has the size of `maps`."""
    count = maps[:, 0].numel()
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
    norm.num_batches_tracked += 1


def scale_and_shift(weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """BatchNorm multiplies each channel by its scale, and then adds its shift."""
    scale = weight * (variance + eps).rsqrt()
    return scale, bias - mean * scale
