"""3 × 3 convolutions by minimal filtering, with a quarter or a fifth of the multiplications (Lavin and Gray 2016).

A tile of m × m outputs is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ d B)]A, for a filter w and the window d of side m + 2 under the tile.
Summed over channels, the product in brackets is one matrix product for each of the (m + 2)² places. bf16 has too few
digits for that, so the products are in float32, and even so they take less time than a direct convolution in bf16.

A band is one row of an image's tiles. It is transformed down its columns into a `strip` [m + 2, width, channels], and
then along the strip's rows into `places` [m + 2, m + 2, tiles, channels]. A chunk of bands is done at a time.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

from kshot_trainables.layers.dispatch import LANES
from kshot_trainables.layers.kernels.compiling import Array, kernel, subroutine
from kshot_trainables.layers.kernels.layout import for_kernel, for_torch
from kshot_trainables.layers.kernels.matmul import ROWS, matmul, multiply
from kshot_trainables.layers.kernels.toom_cook import filter_transform, times_a, times_a_transposed, times_b_transposed
from kshot_trainables.layers.kernels.vectors import prefetch

_TILES_IN_A_CHUNK = 48  # enough to repay reading the filters, and few enough to stay in the cache


@subroutine
def _prefetch_band_below(maps: Array, image: int, top: int, x: int, side: int) -> None:
    """A CPU does not foresee reads that go down columns. Below an image's last band comes the next image's first."""
    below = min(top + side, maps.shape[1])
    for y in range(below, below + side):
        for c in range(0, maps.shape[3], LANES):
            prefetch(maps, (image, y, x, c))


@subroutine
def _transform_windows(maps: Array, bands: Array, across: int, padding: int, strip: Array, places: Array) -> None:
    """Bᵀ d B. `bands` holds the image and the top row of each band, and a band is `across` tiles wide."""
    side = len(strip) - 2
    for band in range(len(bands)):
        image, top = bands[band, 0], bands[band, 1]
        for x in range(maps.shape[2]):
            _prefetch_band_below(maps, image, top + 2 - padding, x, side)
            times_b_transposed(maps[image, :, x], top - padding, strip[:, x])
        for y in range(side + 2):
            for tile in range(across):
                times_b_transposed(strip[y], tile * side - padding, places[y, :, band * across + tile])


@subroutine
def _transform_tiles(maps: Array, bands: Array, across: int, strip: Array, places: Array) -> None:
    """A t Aᵀ, for each tile t of the maps."""
    side = len(strip) - 2
    for band in range(len(bands)):
        image, top = bands[band, 0], bands[band, 1]
        for x in range(maps.shape[2]):
            _prefetch_band_below(maps, image, top, x, side)
            times_a(maps[image, :, x], top, strip[:, x])
        for y in range(side + 2):
            for tile in range(across):
                times_a(strip[y], tile * side, places[y, :, band * across + tile])


@subroutine
def _transform_back(places: Array, bands: Array, across: int, strip: Array, maps: Array) -> None:
    """Aᵀ p A, written to the maps."""
    side = len(strip) - 2
    for band in range(len(bands)):
        image, top = bands[band, 0], bands[band, 1]
        for y in range(side + 2):
            for tile in range(across):
                times_a_transposed(places[y, :, band * across + tile], strip[y], tile * side)
        for x in range(maps.shape[2]):
            _prefetch_band_below(maps, image, top, x, side)
            times_a_transposed(strip[:, x], maps[image, :, x], top)


@kernel
def _correlate_bands(
    maps: Array,
    filters: Array,
    padding: int,
    result: Array,
    along: Array,
    gradient: Array,
    all_bands: Array,
    across: int,
    input_strip: Array,
    output_strip: Array,
    windows: Array,
    products: Array,
) -> None:
    """The loop of `_correlate`, with transformed `filters` and `gradient`. The last four arrays are room to work in."""
    size = len(filters)
    bands_in_a_chunk = (windows.shape[2] - 1) // across
    for start in range(0, len(all_bands), bands_in_a_chunk):
        bands = all_bands[start : start + bands_in_a_chunk]
        tiles = len(bands) * across
        _transform_windows(maps, bands, across, padding, input_strip, windows)
        for y in range(size):
            for x in range(size):
                multiply(windows[y, x, :tiles], filters[y, x], products[y, x], False)
        _transform_back(products, bands, across, output_strip, result)
        if len(along):
            _transform_tiles(along, bands, across, output_strip, products)
            for y in range(size):
                for x in range(size):
                    multiply(windows[y, x, :tiles].T, products[y, x, :tiles], gradient[y, x], True)


@lru_cache
def _bands(images: int, height: int, side: int) -> Tensor:
    """The image and the top row of each band, [bands, 2]."""
    return torch.cartesian_prod(torch.arange(images, device="cpu"), torch.arange(0, height, side, device="cpu"))


def _correlate(maps: Tensor, filters: Tensor, padding: int, side: int, along: Tensor) -> tuple[Tensor, Tensor]:
    """Cross-correlate the maps with `filters` [3, 3, in, out], in tiles of `side`.

    It also returns the gradient of sum(result × along) for the transformed filters, unless `along` is empty.
    """
    images, height, width, inputs = maps.shape
    outputs = filters.shape[3]
    size = side + 2
    result = maps.new_empty(images, height + 2 * padding - 2, width + 2 * padding - 2, outputs)
    transformed_filters = matmul(filter_transform(side), filters.reshape(9, -1)).view(size, size, inputs, outputs)
    gradient = torch.zeros_like(transformed_filters if len(along) else transformed_filters[:0])

    all_bands = _bands(images, result.shape[1], side)
    across = math.ceil(result.shape[2] / side)
    bands_in_a_chunk = ROWS * math.ceil(max(_TILES_IN_A_CHUNK, inputs // 2) / (ROWS * across))
    # With one tile more, places are not a power of two apart, which would put them all in one set of the cache.
    windows = filters.new_empty(size, size, bands_in_a_chunk * across + 1, inputs)
    products = filters.new_empty(size, size, bands_in_a_chunk * across + 1, outputs)
    input_strip = filters.new_empty(size, width, inputs)
    output_strip = filters.new_empty(size, result.shape[2], outputs)
    room = (input_strip, output_strip, windows, products)
    _correlate_bands(maps, transformed_filters, padding, result, along, gradient, all_bands, across, *room)
    return result, gradient


def forward(maps: Tensor, weight: Tensor, padding: int, side: int) -> Tensor:
    """`F.conv2d(maps, weight, padding=padding)`, in the type of the maps."""
    maps = for_kernel(maps)
    result, _ = _correlate(maps, weight.permute(2, 3, 1, 0), padding, side, along=maps[:0])
    return for_torch(result)


def backward(maps: Tensor, weight: Tensor, gradient: Tensor, padding: int, side: int) -> tuple[Tensor, Tensor]:
    """The maps' gradient is a convolution with the flipped filters, and its windows give the filters' too."""
    flipped = weight.permute(2, 3, 0, 1).flip(0, 1)
    maps_gradient, transformed = _correlate(for_kernel(gradient), flipped, 2 - padding, side, along=for_kernel(maps))
    flipped_gradient = matmul(filter_transform(side).T, transformed.view((side + 2) ** 2, -1)).view(flipped.shape)
    return for_torch(maps_gradient), flipped_gradient.flip(0, 1).permute(2, 3, 0, 1)
