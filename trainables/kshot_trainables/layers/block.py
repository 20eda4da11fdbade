"""Convolution, BatchNorm, max-pool and ReLU, with BatchNorm reduced to a scale and a shift of the pooled values.

Each filter is turned to the sign of its scale. Then BatchNorm keeps the order of values, and the pool can go first. A
scale of exactly 0 ties every window, and gets another subgradient than from torch.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kshot_trainables.layers import first_block, first_block_chunks
from kshot_trainables.layers.pooling import PoolAndMoments, without_places
from kshot_trainables.layers.winograd import convolve

_CHANNELS_OF_AN_IMAGE = 3


def _affine(norm: Any, sign: Tensor, moments: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """For the turned filters, whose mean and variance over `count` values are the `moments` while training."""
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        mean, variance = moments[0] * sign, moments[1]
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
            norm.num_batches_tracked += 1
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale * sign, norm.bias - mean * scale


def _turned(conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
    sign = torch.ones_like(norm.weight).copysign(norm.weight.detach())
    return conv.weight * sign[:, None, None, None], sign


def _first(images: Tensor, conv: Any, norm: Any, kernels: ModuleType) -> Tensor:
    (weight, sign), device = _turned(conv, norm), images.device.type
    if torch.is_autocast_enabled(device):
        # The moments must be those of the rounded values. Their gradient is large and cancels, so it stays exact.
        images = images.to(torch.get_autocast_dtype(device))
        weight = weight + (weight.to(images.dtype) - weight).detach()
    with torch.autocast(device, enabled=False):
        moments = first_block.moments(weight, kernels.gram(images)) if norm.training else []
        scale, shift = _affine(norm, sign, moments, images[:, 0].numel())
        if kernels is first_block_chunks and not torch.is_grad_enabled():
            return kernels.forward(images, weight.to(images.dtype), scale, shift, learns=False)[0]
        return first_block.Block.apply(images, weight, scale, shift, kernels)


def _later(maps: Tensor, conv: Any, norm: Any) -> Tensor:
    (weight, sign), margin = _turned(conv, norm), conv.margin
    if not norm.training and margin and maps.shape[2] % 2 and maps.shape[3] % 2:
        maps, margin = F.pad(maps, (1, 0, 1, 0)), 0  # the pool drops the last row and column, so they are not computed
    convolved = convolve(maps, weight, margin)
    if norm.training:
        maxima, *moments = PoolAndMoments.apply(convolved)
    else:
        maxima, moments = F.max_pool2d(convolved, 2) if convolved.requires_grad else without_places(convolved), []
    scale, shift = _affine(norm, sign, moments, convolved[:, 0].numel())
    return torch.addcmul(shift[:, None, None], scale[:, None, None], maxima).to(maxima.dtype).relu_()


class PooledBlock(nn.Sequential):
    """Of a `Conv3x3` and the rest. It has the outputs, gradients and running statistics of `nn.Sequential.forward`."""

    triton = False  # whether a first block runs in Triton's kernels, and a later one as it is, for the compiler

    def forward(self, maps: Tensor) -> Tensor:
        conv: Any = self[0]
        first = maps.shape[1] <= _CHANNELS_OF_AN_IMAGE and conv.margin == 1 and not maps.requires_grad
        if first and self.triton and self.training:  # features must not depend on who embeds them
            from kshot_trainables.layers import first_block_triton

            return _first(maps, conv, self[1], first_block_triton)
        if self.triton or not maps.is_cpu:
            return super().forward(maps)  # type: ignore[no-untyped-call]
        return _first(maps, conv, self[1], first_block_chunks) if first else _later(maps, conv, self[1])
