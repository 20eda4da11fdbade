"""Conv64's block, which chooses the fastest way to run."""

from typing import Any

import torch
from torch import Tensor, nn

from kshot_trainables.layers import batch_norm, dispatch
from kshot_trainables.layers.first_block import first_block
from kshot_trainables.layers.pooling import norm_pool_relu
from kshot_trainables.layers.winograd import Conv3x3

_CHANNELS_OF_AN_IMAGE = 3
_POOLED = (Conv3x3, nn.BatchNorm2d, nn.MaxPool2d, nn.ReLU)
_NOT_POOLED = (Conv3x3, nn.BatchNorm2d, nn.Identity, nn.ReLU)


class PooledBlock(nn.Sequential):
    """A `Conv3x3`, a BatchNorm, a 2 × 2 max-pool or an `Identity`, and a ReLU.

    It has the results, gradients and running statistics that `nn.Sequential` would give.
    """

    triton = False  # whether a first block runs in Triton's kernels, and a later one as it is, for the compiler

    def forward(self, maps: Tensor) -> Tensor:
        if not self._suits_the_kernels(maps):
            return super().forward(maps)  # type: ignore[no-untyped-call]
        conv: Any = self[0]
        norm: Any = self[1]
        is_pooled = isinstance(self[2], nn.MaxPool2d)
        takes_images = maps.shape[1] <= _CHANNELS_OF_AN_IMAGE and not maps.requires_grad
        is_first = takes_images and is_pooled and conv.margin == 1
        if is_first and self.triton and self.training:  # only then, so that features do not depend on the kernels
            return _first_block_in_triton(maps, conv.weight, norm)
        if self.triton or not dispatch.kernels_can_run(maps, conv.weight, norm.weight, norm.bias, norm.running_var):
            return super().forward(maps)  # type: ignore[no-untyped-call]
        if is_first:
            from kshot_trainables.layers.kernels import first_block as kernels

            return first_block(maps.float(), conv.weight, norm, kernels, dispatch.maps_dtype())
        return norm_pool_relu(conv(maps), norm, size=2 if is_pooled else 1)

    def _suits_the_kernels(self, maps: Tensor) -> bool:
        """False if someone has changed the layers, or if the maps do not fit them, which torch will then explain."""
        if tuple(type(layer) for layer in self) not in (_POOLED, _NOT_POOLED):
            return False
        conv: Any = self[0]
        norm: Any = self[1]
        pool: Any = self[2]
        if isinstance(pool, nn.MaxPool2d) and not _halves_each_side(pool):
            return False
        outputs, inputs = conv.weight.shape[:2]
        if not batch_norm.is_standard(norm) or len(norm.weight) != outputs or outputs % dispatch.LANES:
            return False
        smallest_side = 4 - 2 * conv.margin  # whose convolution fills one window
        return maps.dim() == 4 and maps.shape[1] == inputs and min(maps.shape[2:]) >= smallest_side


def _halves_each_side(pool: nn.MaxPool2d) -> bool:
    return pool.kernel_size == pool.stride == 2 and pool.padding == 0 and pool.dilation == 1 and not pool.ceil_mode


def _first_block_in_triton(images: Tensor, weight: Tensor, norm: nn.Module) -> Tensor:
    from kshot_trainables.layers import first_block_triton

    device = images.device.type
    if torch.is_autocast_enabled(device):
        # The moments must be those of the rounded values. Their gradient is large and cancels, so it stays exact.
        images = images.to(torch.get_autocast_dtype(device))
        weight = weight + (weight.to(images.dtype) - weight).detach()
    return first_block(images, weight, norm, first_block_triton, images.dtype)
