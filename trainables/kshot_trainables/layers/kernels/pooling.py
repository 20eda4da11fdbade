"""relu(pool(scale × maps + shift)), its gradient, and the moments from which BatchNorm takes the scale and the shift.

The pool's windows have a `size` of 2, or of 1 for no pool. The backward pass finds each window's maximum again, so
nothing but the maps is kept for it. Kernels give a sum for each image, and torch adds those in float64.
"""

import torch
from torch import Tensor

from kshot_trainables.layers.dispatch import LANES
from kshot_trainables.layers.kernels.compiling import Array, inlined, kernel
from kshot_trainables.layers.kernels.layout import for_kernel, for_torch
from kshot_trainables.layers.kernels.vectors import Vector, add_to, equals, exceeds, full, load, prefetch, store, where

NO_CORNER = 4  # a window's corners are numbered from 0, in reading order


@inlined
def _pool_and_relu(
    maps: Array, size: int, image: int, y: int, x: int, c: int, scale: Vector, shift: Vector
) -> tuple[Vector, Vector, Vector]:
    """A pixel of the output, the corner of its window that it is from, and the maps' value there."""
    best = source = full(0.0)  # starting from zero is the ReLU
    winner = full(NO_CORNER)
    for down in range(size):
        for right in range(size):
            prefetch(maps, (image, size * y + down + 2, size * x + right, c))
            value = load(maps, (image, size * y + down, size * x + right, c))
            normalised = scale * value + shift
            wins = exceeds(normalised, best)  # so of equal values the first wins, as in torch
            best = where(wins, normalised, best)
            winner = where(wins, size * down + right, winner)
            source = where(wins, value, source)
    return best, winner, source


@kernel
def _moments(maps: Array, means: Array, variances: Array) -> None:
    """The variance is taken about the image's mean, so it loses no digits if that mean is large."""
    images, height, width, channels = maps.shape
    for image in range(images):
        for y in range(height):
            for c in range(0, channels, LANES):
                total = full(0.0)
                for x in range(width):
                    total += load(maps, (image, y, x, c))
                add_to(means, (image, c), total * (1 / (height * width)))
        for y in range(height):
            for c in range(0, channels, LANES):
                mean = load(means, (image, c))
                total = full(0.0)
                for x in range(width):
                    centred = load(maps, (image, y, x, c)) - mean
                    total += centred * centred
                add_to(variances, (image, c), total * (1 / (height * width)))


def moments(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of each channel."""
    means, variances = maps.new_zeros(2, *maps.shape[:2], dtype=torch.float32)
    _moments(for_kernel(maps), means, variances)
    variance_of_means, mean = torch.var_mean(means.double(), 0, correction=0)
    return mean.float(), (variances.double().mean(0) + variance_of_means).float()


@kernel
def _forward(maps: Array, size: int, scales: Array, shifts: Array, pooled: Array) -> None:
    images, height, width, channels = pooled.shape
    for image in range(images):
        for y in range(height):
            for x in range(width):
                for c in range(0, channels, LANES):
                    best, _, _ = _pool_and_relu(maps, size, image, y, x, c, load(scales, (c,)), load(shifts, (c,)))
                    store(pooled, (image, y, x, c), best)


def forward(maps: Tensor, size: int, scale: Tensor, shift: Tensor) -> Tensor:
    images, channels, height, width = maps.shape
    pooled = maps.new_empty(images, height // size, width // size, channels)
    _forward(for_kernel(maps), size, scale, shift, pooled)
    return for_torch(pooled)


@kernel
def _gradient_sums(
    maps: Array, gradient: Array, size: int, scales: Array, shifts: Array, means: Array, sums: Array
) -> None:
    images, height, width, channels = gradient.shape
    for image in range(images):
        for y in range(height):
            for c in range(0, channels, LANES):
                scale = load(scales, (c,))
                shift = load(shifts, (c,))
                total = weighted_total = full(0.0)
                for x in range(width):
                    _, winner, source = _pool_and_relu(maps, size, image, y, x, c, scale, shift)
                    passed = where(equals(winner, NO_CORNER), 0.0, load(gradient, (image, y, x, c)))
                    total += passed
                    weighted_total += passed * (source - load(means, (c,)))
                add_to(sums, (image, 0, c), total)
                add_to(sums, (image, 1, c), weighted_total)


def gradient_sums(maps: Tensor, gradient: Tensor, size: int, scale: Tensor, shift: Tensor, mean: Tensor) -> Tensor:
    """[2, channels]: the sum of the gradient that passes the ReLU, and of that times its winning value less `mean`."""
    sums = scale.new_zeros(len(maps), 2, len(scale))
    _gradient_sums(for_kernel(maps), for_kernel(gradient), size, scale, shift, mean, sums)
    return sums.sum(0, dtype=torch.float64).float()


@kernel
def _backward(
    maps: Array, gradient: Array, size: int, scales: Array, shifts: Array, slopes: Array, offsets: Array, result: Array
) -> None:
    images, height, width, channels = maps.shape
    _, pooled_height, pooled_width, _ = gradient.shape
    for image in range(images):
        for y in range(pooled_height):
            for x in range(pooled_width):
                for c in range(0, channels, LANES):
                    scale = load(scales, (c,))
                    _, winner, _ = _pool_and_relu(maps, size, image, y, x, c, scale, load(shifts, (c,)))
                    through_pool = scale * load(gradient, (image, y, x, c))
                    for down in range(size):
                        for right in range(size):
                            index = (image, size * y + down, size * x + right, c)
                            value = load(slopes, (c,)) * load(maps, index) + load(offsets, (c,))
                            store(result, index, value + where(equals(winner, size * down + right), through_pool, 0.0))
        # An odd last row or column is in no window.
        for y in range(height):
            first_outside = size * pooled_width if y < size * pooled_height else 0
            for x in range(first_outside, width):
                for c in range(0, channels, LANES):
                    index = (image, y, x, c)
                    store(result, index, load(slopes, (c,)) * load(maps, index) + load(offsets, (c,)))


def backward(
    maps: Tensor, gradient: Tensor, size: int, scale: Tensor, shift: Tensor, slope: Tensor, offset: Tensor
) -> Tensor:
    """The gradient of `forward` for the maps, plus offset + slope × maps."""
    maps = for_kernel(maps)
    result = torch.empty_like(maps)
    _backward(maps, for_kernel(gradient), size, scale, shift, slope, offset, result)
    return for_torch(result)
