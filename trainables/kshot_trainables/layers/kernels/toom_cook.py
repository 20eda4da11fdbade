"""The transforms of Winograd's convolution along one axis, for tiles of side m = 4 or 6.

They are Toom-Cook's: evaluate two polynomials at some points and at infinity, multiply, and interpolate. A transformed
line has m + 2 places, one for each point. Bᵀ, A and Aᵀ are written out as formulas, in which each pair of points ±p
shares its even and its odd terms. They act on the first axis of an array [length, channels].
"""

from functools import cache

import torch
from torch import Tensor

from kshot_trainables.layers.dispatch import LANES
from kshot_trainables.layers.kernels.compiling import Array, inlined
from kshot_trainables.layers.kernels.vectors import Vector, full, load, store

_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2)  # a tile of side m uses the first m + 1


@cache
@torch.inference_mode(False)
def filter_transform(side: int) -> Tensor:
    """G on both axes, [(side + 2)², 9]. It has the denominators of the interpolation, so the formulas need none."""
    points = torch.tensor(_POINTS[: side + 1], dtype=torch.float64)
    denominators = (points[:, None] - points).fill_diagonal_(1).prod(1)
    at_points = torch.vander(points, 3, increasing=True) / denominators[:, None]
    at_infinity = points.new_tensor([[0, 0, 1]])
    g = torch.cat([at_points, at_infinity])
    return g.kron(g).float()


@inlined
def times_b_transposed(source: Array, first: int, target: Array) -> None:
    """Transform the m + 2 values of a window that starts at `first`."""
    for c in range(0, source.shape[1], LANES):
        d0 = _read(source, first + 0, c)
        d1 = _read(source, first + 1, c)
        d2 = _read(source, first + 2, c)
        d3 = _read(source, first + 3, c)
        d4 = _read(source, first + 4, c)
        d5 = _read(source, first + 5, c)
        if len(target) == 6:
            store(target, (0, c), d4 - 5.0 * d2 + 4.0 * d0)
            _store_pair(target, 1, c, d4 - 4.0 * d2, d3 - 4.0 * d1)
            _store_pair(target, 3, c, d4 - d2, 2.0 * (d3 - d1))
            store(target, (5, c), d5 - 5.0 * d3 + 4.0 * d1)
        else:
            d6 = _read(source, first + 6, c)
            d7 = _read(source, first + 7, c)
            store(target, (0, c), d6 - d0 + 5.25 * (d2 - d4))
            _store_pair(target, 1, c, d6 - 4.25 * d4 + d2, d5 - 4.25 * d3 + d1)
            _store_pair(target, 3, c, d6 - 1.25 * d4 + 0.25 * d2, 2.0 * d5 - 2.5 * d3 + 0.5 * d1)
            _store_pair(target, 5, c, d6 - 5.0 * d4 + 4.0 * d2, 0.5 * d5 - 2.5 * d3 + 2.0 * d1)
            store(target, (7, c), d7 - d1 + 5.25 * (d3 - d5))


@inlined
def times_a(source: Array, first: int, target: Array) -> None:
    """Transform the m values of a tile that starts at `first`."""
    for c in range(0, source.shape[1], LANES):
        y0 = _read(source, first + 0, c)
        y1 = _read(source, first + 1, c)
        y2 = _read(source, first + 2, c)
        y3 = _read(source, first + 3, c)
        store(target, (0, c), y0)
        if len(target) == 6:
            _store_pair(target, 1, c, y0 + y2, y1 + y3)
            _store_pair(target, 3, c, y0 + 4.0 * y2, 2.0 * y1 + 8.0 * y3)
            store(target, (5, c), y3)
        else:
            y4 = _read(source, first + 4, c)
            y5 = _read(source, first + 5, c)
            _store_pair(target, 1, c, y0 + y2 + y4, y1 + y3 + y5)
            _store_pair(target, 3, c, y0 + 4.0 * y2 + 16.0 * y4, 2.0 * y1 + 8.0 * y3 + 32.0 * y5)
            _store_pair(target, 5, c, y0 + 0.25 * y2 + 0.0625 * y4, 0.5 * y1 + 0.125 * y3 + 0.03125 * y5)
            store(target, (7, c), y5)


@inlined
def times_a_transposed(source: Array, target: Array, first: int) -> None:
    """Transform back, into the m values of a tile that starts at `first`."""
    for c in range(0, source.shape[1], LANES):
        at_zero = load(source, (0, c))
        at_infinity = load(source, (len(source) - 1, c))
        even_1, odd_1 = _load_pair(source, 1, c)
        even_2, odd_2 = _load_pair(source, 3, c)
        if len(source) == 6:
            _write(target, first + 0, c, even_1 + even_2 + at_zero)
            _write(target, first + 1, c, odd_1 + 2.0 * odd_2)
            _write(target, first + 2, c, even_1 + 4.0 * even_2)
            _write(target, first + 3, c, odd_1 + 8.0 * odd_2 + at_infinity)
        else:
            even_half, odd_half = _load_pair(source, 5, c)
            _write(target, first + 0, c, even_1 + even_2 + even_half + at_zero)
            _write(target, first + 1, c, odd_1 + 2.0 * odd_2 + 0.5 * odd_half)
            _write(target, first + 2, c, even_1 + 4.0 * even_2 + 0.25 * even_half)
            _write(target, first + 3, c, odd_1 + 8.0 * odd_2 + 0.125 * odd_half)
            _write(target, first + 4, c, even_1 + 16.0 * even_2 + 0.0625 * even_half)
            _write(target, first + 5, c, odd_1 + 32.0 * odd_2 + 0.03125 * odd_half + at_infinity)


@inlined
def _store_pair(target: Array, place: int, c: int, even: Vector, odd: Vector) -> None:
    store(target, (place, c), even + odd)
    store(target, (place + 1, c), even - odd)


@inlined
def _load_pair(source: Array, place: int, c: int) -> tuple[Vector, Vector]:
    at_plus = load(source, (place, c))
    at_minus = load(source, (place + 1, c))
    return at_plus + at_minus, at_plus - at_minus


@inlined
def _read(line: Array, position: int, c: int) -> Vector:
    """Beyond its ends, a line is padded with zeros."""
    return load(line, (position, c)) if 0 <= position < len(line) else full(0.0)


@inlined
def _write(line: Array, position: int, c: int, vector: Vector) -> None:
    """What hangs over the end of a line is dropped."""
    if position < len(line):
        store(line, (position, c), vector)
