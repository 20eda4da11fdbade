"""The kernels of `first_block` in Triton, which read patches straight from the images.

Zeros fill a patch to a row of 32. Each program sums its own tiles in a fixed order and writes its own result, so there
are no atomics, and a rerun has the same bits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

_ROW = 32
_PIXELS_IN_A_TILE = 64
_PROGRAMS = 1056


@triton.jit
def _patches(images, image, y, x, exists, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr):
    tap = tl.arange(0, 32)[None, :]
    row = y[:, None] + tap % 9 // 3 - 1
    column = x[:, None] + tap % 3 - 1
    inside = exists[:, None] & (tap < 9 * CHANNELS) & (row >= 0) & (row < HEIGHT) & (column >= 0) & (column < WIDTH)
    start = images + image[:, None].to(tl.int64) * (HEIGHT * WIDTH * CHANNELS)
    values = tl.load(start + (row * WIDTH + column) * CHANNELS + tap // 9, inside, 0.0)
    return tl.where(exists[:, None] & (tap == 9 * CHANNELS), 1.0, values).to(values.dtype)


@triton.jit
def _window(images, pooled, count, corner, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr):
    """The patches at one corner of each pooled pixel's window."""
    line = pooled // (WIDTH // 2)
    y = 2 * (line % (HEIGHT // 2)) + corner // 2
    x = 2 * (pooled % (WIDTH // 2)) + corner % 2
    return _patches(images, line // (HEIGHT // 2), y, x, pooled < count, HEIGHT, WIDTH, CHANNELS)


@triton.jit
def gram_kernel(
    images, sums, count, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr, TILE: tl.constexpr
):
    total = tl.zeros((32, 32), tl.float32)
    for start in range(tl.program_id(0) * TILE, count, tl.num_programs(0) * TILE):
        pixel = start + tl.arange(0, TILE)
        line = pixel // WIDTH
        patches = _patches(images, line // HEIGHT, line % HEIGHT, pixel % WIDTH, pixel < count, HEIGHT, WIDTH, CHANNELS)
        total += tl.dot(tl.trans(patches), patches, input_precision="ieee")
    tl.store(sums + (tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]) * 32 + tl.arange(0, 32)[None, :], total)


@triton.jit
def forward_kernel(
    images,
    filters,
    scales,
    shifts,
    maps,
    corners,
    count,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
    FILTERS: tl.constexpr,
):
    pooled = tl.program_id(0) * TILE + tl.arange(0, TILE)
    channel = tl.arange(0, FILTERS)[None, :]
    weights = tl.load(filters + tl.arange(0, 32)[:, None] * FILTERS + channel)
    scale = tl.load(scales + channel)
    shift = tl.load(shifts + channel)
    # Starting from zero is the ReLU. Where no corner passes it, none gets a gradient.
    best = tl.zeros((TILE, FILTERS), tl.float32)
    winner = tl.full((TILE, FILTERS), -1, tl.int32)
    for corner in tl.static_range(4):
        patches = _window(images, pooled, count, corner, HEIGHT, WIDTH, CHANNELS)
        value = scale * tl.dot(patches, weights, input_precision="ieee") + shift
        winner = tl.where(value > best, corner, winner)
        best = tl.maximum(best, value, propagate_nan=tl.PropagateNan.ALL)
    place = pooled[:, None].to(tl.int64) * FILTERS + channel
    exists = pooled[:, None] < count
    tl.store(maps + place, best.to(weights.dtype), exists)
    tl.store(corners + place, winner.to(tl.int8), exists)


@triton.jit
def backward_kernel(
    images,
    gradient,
    corners,
    sums,
    count,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
    FILTERS: tl.constexpr,
):
    total = tl.zeros((32, FILTERS), tl.float32)
    channel = tl.arange(0, FILTERS)[None, :]
    for start in range(tl.program_id(0) * TILE, count, tl.num_programs(0) * TILE):
        pooled = start + tl.arange(0, TILE)
        place = pooled[:, None].to(tl.int64) * FILTERS + channel
        exists = pooled[:, None] < count
        values = tl.load(gradient + place, exists, 0.0)
        winner = tl.load(corners + place, exists, -1)
        for corner in tl.static_range(4):
            patches = _window(images, pooled, count, corner, HEIGHT, WIDTH, CHANNELS)
            passed = tl.where(winner == corner, values, tl.zeros_like(values))
            total += tl.dot(tl.trans(patches), passed, input_precision="ieee")
    tl.store(sums + (tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]) * FILTERS + channel, total)


def _channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous()


def _sizes(images: Tensor) -> tuple[int, ...]:
    """The kernels' HEIGHT, WIDTH, CHANNELS and TILE."""
    return images.shape[2], images.shape[3], images.shape[1], _PIXELS_IN_A_TILE


def _partial_sums(images: Tensor, pixels: int, columns: int) -> Tensor:
    programs = min(_PROGRAMS, triton.cdiv(pixels, _PIXELS_IN_A_TILE))
    return images.new_empty(programs, _ROW, columns, dtype=torch.float32)


# Each is an operator, so that torch.compile calls it as it is.
@torch.library.custom_op("kshot::patch_gram", mutates_args=())
def _gram(images: Tensor) -> Tensor:
    pixels = images[:, 0].numel()
    sums = _partial_sums(images, pixels, _ROW)
    gram_kernel[(len(sums),)](_channels_last(images), sums, pixels, *_sizes(images))
    return sums.sum(0, dtype=torch.float64)


def _empty_outputs(images: Tensor, weight: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    maps = images.new_empty(len(images), images.shape[2] // 2, images.shape[3] // 2, len(weight)).permute(0, 3, 1, 2)
    return maps, torch.empty_like(maps, dtype=torch.int8)


@torch.library.custom_op("kshot::first_block", mutates_args=())
def _forward(images: Tensor, weight: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    maps, corners = _empty_outputs(images, weight)
    filters = F.pad(weight.flatten(1), (0, _ROW - weight[0].numel())).T.contiguous()
    pixels = maps[:, 0].numel()
    forward_kernel[(triton.cdiv(pixels, _PIXELS_IN_A_TILE),)](
        _channels_last(images), filters, scale, shift, maps, corners, pixels, *_sizes(images), len(weight)
    )
    return maps, corners


@torch.library.custom_op("kshot::first_block_backward", mutates_args=())
def _backward(images: Tensor, gradient: Tensor, corners: Tensor) -> Tensor:
    pixels = corners[:, 0].numel()
    filters = corners.shape[1]
    sums = _partial_sums(images, pixels, filters)
    backward_kernel[(len(sums),)](
        _channels_last(images),
        _channels_last(gradient),
        _channels_last(corners),
        sums,
        pixels,
        *_sizes(images),
        filters,
    )
    return sums.sum(0)


_gram.register_fake(lambda images: images.new_empty(_ROW, _ROW, dtype=torch.float64))
_forward.register_fake(_empty_outputs)
_backward.register_fake(lambda images, gradient, _: images.new_empty(_ROW, gradient.shape[1], dtype=torch.float32))


def gram(images: Tensor) -> Tensor:
    size = 9 * images.shape[1] + 1
    return _gram(images)[:size, :size]


def forward(images: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return _forward(images.to(dtype), weight.to(dtype), scale, shift)


def backward(images: Tensor, gradient: Tensor, corners: Tensor) -> Tensor:
    return _backward(images, gradient, corners)[: 9 * images.shape[1] + 1]
