"""3 × 3 convolutions, which on a CPU run in the tiles of `kernels.winograd`."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kshot_trainables.layers import dispatch

_TILE_SIDES = (4, 6)
# Each call transforms the filters. That takes long if they outgrow the cache, and only a large batch then repays it.
_WEIGHTS_OF_A_SMALL_LAYER = 128 * 64 * 3 * 3
_PIXELS_THAT_REPAY_A_LARGE_LAYER = {torch.float32: 1000, torch.bfloat16: 3000}


class _Tiled(torch.autograd.Function):
    """`F.conv2d(maps, weight, padding=padding)`, in tiles of `side`."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, padding: int, side: int) -> Tensor:
        from kshot_trainables.layers.kernels import winograd

        context.save_for_backward(maps, weight)
        context.padding = padding
        context.side = side
        return winograd.forward(maps, weight, padding, side)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        from kshot_trainables.layers.kernels import winograd

        maps, weight = context.saved_tensors
        if not dispatch.kernels_can_run_backward(gradient):
            in_torch = partial(F.conv2d, padding=context.padding)
            return *dispatch.backward_in_torch(in_torch, (maps, weight), gradient), None, None
        return *winograd.backward(maps, weight, gradient, context.padding, context.side), None, None


def _tile_side(images: int, height: int, width: int, weight: Tensor) -> int | None:
    """The side of the tiles that cover these outputs with the fewest products, or None if torch would be faster.

    It follows from the shapes, never from a clock, so that a rerun rounds alike.
    """
    dtype = dispatch.maps_dtype()
    if dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported():
        return None  # Intel's AMX multiplies bf16 matrices many times faster than float32 ones
    is_large = weight.numel() > _WEIGHTS_OF_A_SMALL_LAYER
    if is_large and images * height * width < _PIXELS_THAT_REPAY_A_LARGE_LAYER[dtype]:
        return None
    products = {side: math.ceil(height / side) * math.ceil(width / side) * (side + 2) ** 2 for side in _TILE_SIDES}
    side = min(products, key=products.__getitem__)
    direct_products = 9 * height * width
    return side if 2 * products[side] < direct_products else None


def convolve(maps: Tensor, weight: Tensor, padding: int) -> Tensor:
    """`F.conv2d` with 3 × 3 filters, in tiles where the kernels can run and are faster."""
    outputs, inputs = weight.shape[:2]
    fills_vectors = inputs % dispatch.LANES == 0 and outputs % dispatch.LANES == 0
    if fills_vectors and dispatch.kernels_can_run(maps, weight) and maps.shape[1] == inputs:
        height, width = (max(0, size + 2 * padding - 2) for size in maps.shape[2:])
        side = _tile_side(len(maps), height, width, weight)
        if side is not None:
            return _Tiled.apply(maps.to(dispatch.maps_dtype()), weight, padding, side)
    return F.conv2d(maps, weight, padding=padding)


class Conv3x3(nn.Conv2d):
    """A 3 × 3 convolution without a bias, which runs by `convolve`."""

    def __init__(self, inputs: int, outputs: int, padding: int = 1) -> None:
        super().__init__(inputs, outputs, 3, padding=padding, bias=False)

    @property
    def margin(self) -> int:
        """The padding, as one number."""
        return int(self.padding[0])

    def forward(self, maps: Tensor) -> Tensor:
        return convolve(maps, self.weight, self.margin)


def tile_convolutions(network: nn.Module) -> None:
    """Turn each of a network's plain 3 × 3 convolutions into a `Conv3x3`, with the weights that it has."""
    for conv in network.modules():
        if type(conv) is not nn.Conv2d or conv.bias is not None or conv.padding_mode != "zeros":
            continue
        is_dense = conv.stride == (1, 1) and conv.dilation == (1, 1) and conv.groups == 1
        if is_dense and conv.kernel_size == (3, 3) and conv.padding == (1, 1):
            conv.__class__ = Conv3x3
