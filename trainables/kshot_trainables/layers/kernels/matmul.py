"""Matrix products for kernels. Theirs are so small that a library would spend much of its time repacking them."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.layers.dispatch import LANES
from kshot_trainables.layers.kernels.compiling import CPU_FEATURES, Array, inlined, intrinsic, kernel
from kshot_trainables.layers.kernels.vectors import (
    FLOATS,
    FUSABLE,
    Definition,
    add_to,
    prefetch,
    repeated,
    store,
    vector_type,
)

# The rows of the product that are summed at once. Their vectors fill half of the registers of AVX-512, AVX2 or NEON.
ROWS = 8 if "+avx512f" in CPU_FEATURES else 2


@intrinsic
def _block_of_product(_: Any, left: Any, right: Any, row: Any, column: Any) -> Definition:
    """`ROWS` vectors of left @ right, from this row and column on. Numba itself could not keep them in registers."""

    def write(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        left_array = context.make_array(left)(context, builder, arguments[0])
        right_array = context.make_array(right)(context, builder, arguments[1])
        first_row, first_column = arguments[2:]
        sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(ROWS)]
        with cgutils.for_range(builder, builder.extract_value(right_array.shape, 0)) as loop:
            address = cgutils.get_item_pointer(context, builder, right, right_array, [loop.index, first_column])
            vector = builder.load(builder.bitcast(address, FLOATS.as_pointer()), align=4)
            for offset, total in enumerate(sums):
                this_row = builder.add(first_row, first_row.type(offset))
                address = cgutils.get_item_pointer(context, builder, left, left_array, [this_row, loop.index])
                term = builder.fmul(repeated(builder, builder.load(address)), vector, flags=FUSABLE)
                builder.store(builder.fadd(builder.load(total), term, flags=FUSABLE), total)
        return context.make_tuple(builder, signature.return_type, [builder.load(total) for total in sums])

    return types.UniTuple(vector_type, ROWS)(left, right, types.intp, types.intp), write


@inlined
def _prefetch_next_columns(right: Array, product: Array, rows: int, row: int, column: int) -> None:
    """A CPU does not foresee reads down the columns of a wide matrix, so each block asks for its share of the next."""
    for inner in range(len(right) * row // rows, len(right) * (row + ROWS) // rows):
        prefetch(right, (inner, column + LANES))
    for offset in range(ROWS):
        prefetch(product, (row + offset, column + LANES))


@inlined
def multiply(left: Array, right: Array, product: Array, adds: bool) -> None:
    """Write left @ right to `product`, or add it if `adds`. All three are in float32.

    The columns of `right` must fill whole vectors. The rows of `left` are rounded up to a multiple of `ROWS`, so both
    it and `product` must have room for the extra ones.
    """
    is_wide = right.shape[1] > 2 * LANES
    for column in range(0, right.shape[1], LANES):
        for row in range(0, len(left), ROWS):
            if is_wide:
                _prefetch_next_columns(right, product, len(left), row, column)
            block = _block_of_product(left, right, row, column)
            for offset in range(ROWS):
                if adds:
                    add_to(product, (row + offset, column), block[offset])
                else:
                    store(product, (row + offset, column), block[offset])


@kernel
def _matmul(left: Array, right: Array, product: Array) -> None:
    multiply(left, right, product, False)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """left @ right in float32, for a `right` whose columns fill whole vectors."""
    in_whole_blocks = F.pad(left, (0, 0, 0, -len(left) % ROWS))
    product = right.new_empty(len(in_whole_blocks), right.shape[1])
    _matmul(in_whole_blocks.contiguous(), right.contiguous(), product)
    return product[: len(left)]
