"""3 × 3 convolutions by minimal filtering, with up to a fifth of the multiplications (Lavin and Gray 2016).

A tile of m × m outputs is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ d B)]A, for a filter w and the window d of side m + 2 under the tile.
Summed over channels, the product in brackets is one matrix product for each place in the window.

Maps are [images, height, width, channels], and windows and tiles are [places, tiles, channels].
"""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

# In this order they round least. More of them, for tiles above 6 × 6, would cost a digit of float32.
_POINTS = (0, 1, -1, 2, -1 / 2, -2, 1 / 2)
_TILES_IN_A_CHUNK = 96  # enough for a matrix product to run at speed, and few enough to stay in the cache
# What the transforms cost, in multiply-adds of a direct convolution:
_A_VALUE_IN_A_WINDOW, _A_VALUE_IN_A_FILTER, _A_PRODUCT, _A_CALL = 50, 60, 1.25, 2e7


class _Transforms(NamedTuple):
    window: Tensor  # Bᵀ
    filter: Tensor  # G ⊗ G
    tile: Tensor  # A


@cache
@torch.inference_mode(False)
def _transforms(side: int, dtype: torch.dtype) -> _Transforms:
    """Toom-Cook: evaluate polynomials at the points and at infinity, multiply, and interpolate."""
    points = torch.tensor(_POINTS[: side + 1], dtype=torch.float64)

    def values(terms: int) -> Tensor:
        return torch.cat([torch.vander(points, terms, increasing=True), torch.eye(terms, dtype=torch.float64)[-1:]])

    # With the denominators moved to the filter, Bᵀ is exact in float32.
    denominators = F.pad((points[:, None] - points).fill_diagonal_(1).prod(1), (0, 1), value=1)[:, None]
    window, filter = values(side + 2).inverse().T * denominators, values(3) / denominators
    matrices = window.round(decimals=10), filter.kron(filter), values(side)
    return _Transforms(*(matrix.to(dtype).contiguous() for matrix in matrices))


def _cut(maps: Tensor, side: int, padding: int, overlap: int) -> Tensor:
    """Squares of `side` + `overlap`, every `side` values, that cover the padded maps."""
    below, right = (padding + (overlap - 2 * padding - size) % side for size in maps.shape[1:3])
    if below or right:
        maps = F.pad(maps, (0, 0, padding, right, padding, below))
    squares = maps.unfold(1, side + overlap, side).unfold(2, side + overlap, side)
    return squares.permute(4, 5, 0, 1, 2, 3).reshape((side + overlap) ** 2, -1, maps.shape[3])


def _both_ways(matrix: Tensor, squares: Tensor) -> Tensor:
    """M X Mᵀ of each square."""
    new, old = matrix.shape
    rows = (matrix @ squares.reshape(old, -1)).view(new, old, -1)
    return torch.bmm(matrix.expand(new, -1, -1), rows).view(new * new, *squares.shape[1:])


def _lay(tiles: Tensor, maps: Tensor) -> None:
    side, (images, height, width, channels) = math.isqrt(len(tiles)), maps.shape
    grid = tiles.view(side, side, images, -(-height // side), -(-width // side), channels).permute(2, 3, 0, 4, 1, 5)
    if height % side or width % side:
        maps.copy_(grid.flatten(3, 4).flatten(1, 2)[:, :height, :width])
    else:
        maps.view(grid.shape).copy_(grid)


def _correlate(maps: Tensor, filters: Tensor, padding: int, side: int, along: Tensor | None = None) -> list[Tensor]:
    """With filters [3, 3, in, out]. Given `along`, also the filters' gradient of the result's product with it."""
    transforms, (images, height, width, _) = _transforms(side, maps.dtype), maps.shape
    spread = (transforms.filter @ filters.reshape(9, -1)).view(-1, *filters.shape[2:])
    result = maps.new_empty(images, height + 2 * padding - 2, width + 2 * padding - 2, filters.shape[3])
    gradient = None if along is None else torch.zeros_like(spread)
    size = math.ceil(max(_TILES_IN_A_CHUNK, 2 * filters.shape[2]) / _tiles(result.shape[1], result.shape[2], side))
    for start in range(0, images, size):
        chunk = slice(start, start + size)
        windows = _both_ways(transforms.window, _cut(maps[chunk], side, padding, 2))
        _lay(_both_ways(transforms.tile.T, torch.bmm(windows, spread)), result[chunk])
        if along is not None and gradient is not None:
            gradient.baddbmm_(windows.mT, _both_ways(transforms.tile, _cut(along[chunk], side, 0, 0)))
    return [result] if gradient is None else [result, (transforms.filter.T @ gradient.flatten(1)).view(filters.shape)]


def _tiles(height: int, width: int, side: int) -> int:
    return math.ceil(height / side) * math.ceil(width / side)


class Tiled(torch.autograd.Function):
    """`F.conv2d(maps, weight, padding=padding)`, in tiles of `side`."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, padding: int, side: int) -> Tensor:
        context.save_for_backward(maps, weight)
        context.padding, context.side = padding, side
        (result,) = _correlate(maps.permute(0, 2, 3, 1), weight.permute(2, 3, 1, 0), padding, side)
        return result.permute(0, 3, 1, 2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        """The maps' gradient is a convolution with the turned filters, and its windows give the filters' too."""
        maps, weight = context.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative
            of_maps = conv2d_input(maps.shape, weight, gradient, padding=context.padding)
            return of_maps, conv2d_weight(maps, weight.shape, gradient, padding=context.padding), None, None
        turned = weight.permute(2, 3, 0, 1).flip(0, 1)
        of_maps, of_turned = _correlate(
            gradient.permute(0, 2, 3, 1), turned, 2 - context.padding, context.side, maps.permute(0, 2, 3, 1)
        )
        return of_maps.permute(0, 3, 1, 2), of_turned.flip(0, 1).permute(2, 3, 0, 1), None, None


@cache
def _best_side(images: int, height: int, width: int, inputs: int, outputs: int) -> int | None:
    """From the shapes alone, never from a clock, so that a rerun rounds alike. None for the direct convolution."""
    pairs = inputs * outputs
    a_window = _A_PRODUCT * pairs + _A_VALUE_IN_A_WINDOW * (inputs + outputs) / 2
    costs: dict[int | None, float] = {None: 9 * images * height * width * pairs}
    for side in range(2, len(_POINTS)):
        a_place = images * _tiles(height, width, side) * a_window + _A_VALUE_IN_A_FILTER * pairs
        costs[side] = _A_CALL + (side + 2) ** 2 * a_place
    return min(costs, key=costs.__getitem__)


def convolve(maps: Tensor, weight: Tensor, padding: int) -> Tensor:
    """bf16 has too few digits for the transforms, and a GPU's library makes its own choice."""
    side = None
    if maps.is_cpu and not torch.is_autocast_enabled("cpu") and maps.dtype in (torch.float32, torch.float64):
        height, width = (size + 2 * padding - 2 for size in maps.shape[2:])
        side = _best_side(len(maps), height, width, weight.shape[1], len(weight))
    return Tiled.apply(maps, weight, padding, side) if side else F.conv2d(maps, weight, padding=padding)


class Conv3x3(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, padding: int = 1) -> None:
        super().__init__(inputs, outputs, 3, padding=padding, bias=False)

    @property
    def margin(self) -> int:
        return int(self.padding[0])

    def forward(self, maps: Tensor) -> Tensor:
        return convolve(maps, self.weight, self.margin)


def tile_convolutions(network: nn.Module) -> None:
    """Make each convolution that can be one a `Conv3x3`, with the weights that it has."""
    for conv in network.modules():
        if type(conv) is nn.Conv2d and conv.bias is None and conv.padding_mode == "zeros":
            shape = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
            conv.__class__ = Conv3x3 if shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) else nn.Conv2d
