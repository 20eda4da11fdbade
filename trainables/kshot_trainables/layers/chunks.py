"""Working through a batch of maps [images, channels, height, width] a few images at a time."""

import torch
from torch import Tensor

_VALUES_IN_A_CHUNK = 2**20  # which stay in a CPU's cache from one operation to the next


def slices(maps: Tensor, channels: int) -> list[slice]:
    """For maps of this size that have `channels`."""
    size = max(1, _VALUES_IN_A_CHUNK // (channels * maps.shape[2] * maps.shape[3]))
    return [slice(start, start + size) for start in range(0, len(maps), size)]


def pixels(maps: Tensor) -> Tensor:
    """[pixels, channels]"""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


def exact(maps: Tensor) -> torch.dtype:
    """The type in which to sum them."""
    return torch.promote_types(maps.dtype, torch.float32)
