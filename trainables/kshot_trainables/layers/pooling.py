"""A 2 × 2 max-pool whose backward pass needs a byte or two for each output, and not its whole input."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.layers import chunks


def room_for(maps: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    """For the maxima of maps of this size, and for where each lies in its map."""
    images, _, height, width = maps.shape
    shape, index = (images, channels, height // 2, width // 2), torch.int16 if height * width < 2**15 else torch.int32
    maxima = torch.empty(shape, dtype=maps.dtype, device=maps.device, memory_format=torch.channels_last)
    return maxima, torch.empty_like(maxima, dtype=index)


def without_places(maps: Tensor) -> Tensor:
    """Where no gradient is needed, in half the time of torch's, which always finds the places too."""
    rows = torch.maximum(maps[:, :, 0:-1:2], maps[:, :, 1::2])
    return torch.maximum(rows[..., 0:-1:2], rows[..., 1::2])


def unpool(gradient: Tensor, places: Tensor, like: Tensor) -> Tensor:
    backward = torch.ops.aten.max_pool2d_with_indices_backward
    return backward(gradient, like, [2, 2], [2, 2], [0, 0], [1, 1], False, places.long())


class PoolAndMoments(torch.autograd.Function):
    """Each window's maximum, and each channel's mean and variance, in one trip through memory each way."""

    @staticmethod
    def forward(context: Any, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (maxima, places), exact = room_for(maps, maps.shape[1]), chunks.exact(maps)
        # Squares about a value near the mean lose no digits when the mean's square is taken from them.
        near, sums = maps[0].mean((1, 2), dtype=exact), maps.new_zeros(2, maps.shape[1], dtype=torch.float64)
        for chunk in chunks.slices(maps, maps.shape[1]):
            maxima[chunk], places[chunk] = F.max_pool2d(maps[chunk], 2, return_indices=True)
            centred = chunks.pixels(maps[chunk]) - near
            sums[0] += centred.sum(0)
            sums[1] += centred.square_().sum(0)
        offset, square = sums / maps[:, 0].numel()
        mean = (near + offset).to(exact)
        context.save_for_backward(maps, places, mean)
        return maxima, mean, (square - offset.square()).to(exact)

    @staticmethod
    def backward(context: Any, of_maxima: Tensor, of_mean: Tensor, of_variance: Tensor) -> Tensor:
        maps, places, mean = context.saved_tensors
        count, gradient = maps[:, 0].numel(), torch.empty_like(maps)
        slope = (2 * of_variance / count)[:, None, None]
        offset = (of_mean / count)[:, None, None] - slope * mean[:, None, None]
        if torch.is_grad_enabled():  # for a second derivative
            return (unpool(of_maxima, places, maps) + offset + slope * maps).to(maps.dtype)
        for chunk in chunks.slices(maps, maps.shape[1]):
            sparse = unpool(of_maxima[chunk], places[chunk], maps[chunk])
            torch.add(sparse, torch.addcmul(offset, slope, maps[chunk]), out=gradient[chunk])
        return gradient
