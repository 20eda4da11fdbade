"""The kernels of `layers.first_block` for a CPU. Images are in float32.

The kernels see an image as rows [height, width × 3], and one with fewer channels gets blank ones. A run is the 9 values
of three pixels side by side. A patch is one vector: its top, middle and bottom runs, and then ones.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.layers.dispatch import LANES
from kshot_trainables.layers.kernels.compiling import Array, inlined, kernel, subroutine
from kshot_trainables.layers.kernels.layout import for_kernel, for_torch
from kshot_trainables.layers.kernels.matmul import ROWS, multiply
from kshot_trainables.layers.kernels.pooling import NO_CORNER
from kshot_trainables.layers.kernels.vectors import (
    Vector,
    add_to,
    element,
    exceeds,
    full,
    lane_numbers,
    load,
    prefetch,
    store,
    where,
)

_CHANNELS = 3
_RUN = 3 * _CHANNELS
_ONE = 3 * _RUN  # the first lane of a patch that holds a 1
_RUN_IN_WHOLE_BLOCKS = ROWS * math.ceil(_RUN / ROWS)


def _as_rows(images: Tensor) -> Tensor:
    """Filters [outputs, channels, 3, 3] are laid out in the same way."""
    missing = _CHANNELS - images.shape[1]
    if missing:
        images = F.pad(images, (0, 0, 0, 0, 0, missing))
    return for_kernel(images).flatten(2)


def _room_for_a_padded_image(images: Tensor) -> Tensor:
    """Zeros for one image and its border, with spare ones below and to the right for the reads that overshoot."""
    height, width = images.shape[2:]
    return images.new_zeros(height + 3, LANES * (2 + math.ceil(width * _CHANNELS / LANES)))


def _lanes_in_filter_order(channels: int) -> Tensor:
    """The lane of a patch for each value of a filter [channels, 3, 3], and then that of a 1."""
    lanes = torch.arange(_ONE).view(3, 3, _CHANNELS).permute(2, 0, 1)[:channels]
    return torch.cat([lanes.flatten(), torch.tensor([_ONE])])


@subroutine
def _pad(images: Array, image: int, padded: Array) -> None:
    _, height, length = images.shape
    for y in range(height):
        for i in range(0, length, LANES):
            prefetch(images, (image + 1, y, i))
        inside = padded[y + 1, _CHANNELS:]
        for i in range(length):
            inside[i] = images[image, y, i]


@inlined
def _patch(padded: Array, y: int, x: int) -> Vector:
    patch = full(1.0)
    for row in range(2, -1, -1):
        # The load starts early by as much as puts this row's run in its lanes.
        values = load(padded, (y + row, x * _CHANNELS - row * _RUN))
        patch = where(exceeds((row + 1) * _RUN, lane_numbers()), values, patch)
    return patch


@kernel
def _top_runs_times_patches(images: Array, padded: Array, patches: Array, sums: Array) -> None:
    """Each image has three sums: over the top runs in its first row, in its inner rows, and in its last row."""
    count, height, _ = images.shape
    for image in range(count):
        _pad(images, image, padded)
        for y in range(height):
            for x in range(len(patches)):
                store(patches, (x, 0), _patch(padded, y + 1, x))
            part = int(y > 0) + int(y == height - 1)
            multiply(patches.T[:_RUN], patches, sums[image, part], True)


def gram(images: Tensor) -> Tensor:
    """A patch's middle run is the top run of the patch below it, so only the top runs' products need computing."""
    count, channels, height, width = images.shape
    sums = images.new_zeros(count, 3, _RUN_IN_WHOLE_BLOCKS, LANES)
    _top_runs_times_patches(_as_rows(images), _room_for_a_padded_image(images), images.new_empty(width, LANES), sums)
    first, inner, last = sums.sum(0, dtype=torch.float64)[:, :_RUN]
    # No top run is in an image's last row, and no bottom run in its first.
    upper = first.new_zeros(_ONE + 1, _ONE + 1)
    for row, products in enumerate([first + inner, first + inner + last, inner + last]):
        start = row * _RUN
        upper[start : start + _RUN, start:_ONE] = products[:, : _ONE - start]
        upper[start : start + _RUN, _ONE] = products[:, _ONE]
    upper[_ONE, _ONE] = count * height * width
    lanes = _lanes_in_filter_order(channels)
    return (upper.triu() + upper.triu(1).T)[lanes][:, lanes]


@inlined
def _two_products(line: Array, x: int, filters: Array, start: int) -> tuple[Vector, Vector]:
    """The runs of a line under the left and the right half of window x, each times the run of filters at `start`."""
    left = right = full(0.0)
    for i in range(_RUN):
        weights = load(filters, (start + i * LANES,))
        left += element(line, (2 * x * _CHANNELS + i,)) * weights
        right += element(line, ((2 * x + 1) * _CHANNELS + i,)) * weights
    return left, right


@kernel
def _forward(
    images: Array,
    padded: Array,
    lines: Array,
    filters: Array,
    scales: Array,
    shifts: Array,
    maps: Array,
    corners: Array,
) -> None:
    """A window's two rows come from four products of runs and not six, by Winograd's F(2, 3) down the columns."""
    count, height, width, outputs = maps.shape
    for image in range(count):
        _pad(images, image, padded)
        for y in range(height):
            for i in range(0, padded.shape[1], LANES):
                second = load(padded, (2 * y + 1, i))
                third = load(padded, (2 * y + 2, i))
                store(lines, (0, i), load(padded, (2 * y, i)) - third)
                store(lines, (1, i), second + third)
                store(lines, (2, i), third - second)
                store(lines, (3, i), second - load(padded, (2 * y + 3, i)))
            for x in range(width):
                for c in range(0, outputs, LANES):
                    start = c * 4 * _RUN
                    left_0, right_0 = _two_products(lines[0], x, filters, start)
                    left_1, right_1 = _two_products(lines[1], x, filters, start + _RUN * LANES)
                    left_2, right_2 = _two_products(lines[2], x, filters, start + 2 * _RUN * LANES)
                    left_3, right_3 = _two_products(lines[3], x, filters, start + 3 * _RUN * LANES)
                    window = (
                        left_0 + left_1 + left_2,
                        right_0 + right_1 + right_2,
                        left_1 - left_2 - left_3,
                        right_1 - right_2 - right_3,
                    )
                    best = full(0.0)
                    winner = full(NO_CORNER)
                    for corner in range(4):
                        value = load(scales, (c,)) * window[corner] + load(shifts, (c,))
                        wins = exceeds(value, best)
                        best = where(wins, value, best)
                        winner = where(wins, corner, winner)
                    store(maps, (image, y, x, c), best)
                    store(corners, (image, y, x, c), winner)


def forward(images: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    count, _, height, width = images.shape
    maps = images.new_empty(count, height // 2, width // 2, len(weight), dtype=dtype)
    corners = torch.empty_like(maps, dtype=torch.uint8)
    top, middle, bottom = _as_rows(weight).unbind(1)
    runs = torch.cat([top, (top + middle + bottom) / 2, (top - middle + bottom) / 2, bottom], 1)
    filters = runs.unflatten(0, (-1, LANES)).mT.flatten()  # in the order in which the kernel reads them
    padded = _room_for_a_padded_image(images)
    _forward(_as_rows(images), padded, torch.empty_like(padded[:4]), filters, scale, shift, maps, corners)
    return for_torch(maps), corners


@inlined
def _weighted_patch(patches: Array, factors: Array, winners: Array, x: int, c: int) -> Vector:
    start = (x * (NO_CORNER + 1) + element(winners, (x, c))) * LANES
    return element(factors, (x, c)) * load(patches, (start,))


@kernel
def _backward(
    images: Array, padded: Array, gradient: Array, corners: Array, patches: Array, factors: Array, sums: Array
) -> None:
    """`patches` and `factors` are for a row of windows: the patch at each corner, and the gradient in float32."""
    count, height, width, outputs = gradient.shape
    for image in range(count):
        _pad(images, image, padded)
        for y in range(height):
            for x in range(width):
                for corner in range(4):
                    patch = _patch(padded, 2 * y + corner // 2, 2 * x + corner % 2)
                    store(patches, ((x * (NO_CORNER + 1) + corner) * LANES,), patch)
                for c in range(0, outputs, LANES):
                    prefetch(gradient, (image, y + 1, x, c))
                    prefetch(corners, (image, y + 1, x, c))
                    store(factors, (x, c), load(gradient, (image, y, x, c)))
            winners = corners[image, y]
            for c in range(0, outputs, 4):  # four sums at once, since each addition waits for the one before it
                first = second = third = fourth = full(0.0)
                for x in range(width):
                    first += _weighted_patch(patches, factors, winners, x, c)
                    second += _weighted_patch(patches, factors, winners, x, c + 1)
                    third += _weighted_patch(patches, factors, winners, x, c + 2)
                    fourth += _weighted_patch(patches, factors, winners, x, c + 3)
                add_to(sums, (image, c, 0), first)
                add_to(sums, (image, c + 1, 0), second)
                add_to(sums, (image, c + 2, 0), third)
                add_to(sums, (image, c + 3, 0), fourth)


def backward(images: Tensor, gradient: Tensor, corners: Tensor) -> Tensor:
    count, outputs, _, width = gradient.shape
    patches = images.new_zeros(width * (NO_CORNER + 1) * LANES)  # where no corner passed the ReLU, the patch is zeros
    factors = images.new_empty(width, outputs)
    sums = images.new_zeros(count, outputs, LANES)
    _backward(_as_rows(images), _room_for_a_padded_image(images), for_kernel(gradient), corners, patches, factors, sums)
    return sums.sum(0, dtype=torch.float64).float().T[_lanes_in_filter_order(images.shape[1])]
