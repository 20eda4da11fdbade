"""Vectors of 32 floats for Numba's kernels. LLVM splits each into whatever registers the CPU has.

Left to vectorise plain loops, it would keep sums in memory and not in registers. Vectors can be added, subtracted and
multiplied, with each other or with numbers. A product and a sum may be fused, but nothing is reordered, and NaN and
infinity keep their meaning.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature
from numba.extending import models, overload, register_model

from kshot_trainables.layers.dispatch import LANES
from kshot_trainables.layers.kernels.compiling import Array, inlined, intrinsic

Vector: TypeAlias = Any  # for annotations: a vector exists only in compiled code
Definition: TypeAlias = tuple[Signature, Callable[..., Any]]  # of an intrinsic

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALF_WORDS = ir.VectorType(ir.IntType(16), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)
_BF16_NAN = 0x7FC0
_BYTES_IN_A_CACHE_LINE = 64
FUSABLE = ("contract",)


class _VectorType(types.Type):
    def __init__(self, name: Any, llvm_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)  # type: ignore[no-untyped-call]


vector_type = _VectorType("Vector", FLOATS)
_mask_type = _VectorType("Mask", _BITS)


def repeated(builder: ir.IRBuilder, number: Any) -> ir.Value:
    """The instructions for a vector with one float in every lane."""
    first_lane = builder.insert_element(FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, _WORDS(None))


def _as_vectors(context: BaseContext, builder: ir.IRBuilder, kinds: Any, values: Any) -> list[ir.Value]:
    vectors = []
    for kind, value in zip(kinds, values, strict=True):
        if kind != vector_type:
            value = repeated(builder, context.cast(builder, value, kind, types.float32))
        vectors.append(value)
    return vectors


def _pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value], pointee: Any
) -> ir.Value:
    """The address of `array[index]`, for an intrinsic whose first arguments are those two."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], index_type, types.UniTuple(types.intp, array_type.ndim))
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, cgutils.unpack_tuple(builder, index))
    return builder.bitcast(pointer, pointee.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Definition:
    """The vector that starts at `array[index]` and runs along the last axis. uint16 stands for bf16."""

    def write(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        if array.dtype == types.float32:
            return builder.load(_pointer(context, builder, signature, arguments, FLOATS), align=4)
        upper_halves = builder.load(_pointer(context, builder, signature, arguments, _HALF_WORDS), align=2)
        return builder.bitcast(builder.shl(builder.zext(upper_halves, _WORDS), _WORDS(16)), FLOATS)

    assert array.dtype in (types.float32, types.uint16)
    return vector_type(array, index), write


@intrinsic
def element(_: Any, array: Any, index: Any) -> Definition:
    """`array[index]`, without the test for a negative index that would slow an inner loop."""

    def write(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(_pointer(context, builder, signature, arguments, context.get_data_type(array.dtype)))

    return array.dtype(array, index), write


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Definition:
    """Ask for the vector at `array[index]` to be brought into the cache. The index may be beyond the array."""

    def write(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        byte = ir.IntType(8)
        word = ir.IntType(32)
        start = _pointer(context, builder, signature, arguments, byte)
        function_type = ir.FunctionType(ir.VoidType(), [start.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for offset in range(0, LANES * array.dtype.bitwidth // 8, _BYTES_IN_A_CACHE_LINE):
            # The three numbers say: to be read, into the second level of the cache, as data.
            builder.call(function, [builder.gep(start, [word(offset)]), word(0), word(2), word(1)])

    return types.void(array, index), write


def _rounded_to_bf16(builder: ir.IRBuilder, vector: Any) -> ir.Value:
    """To the nearest, and from a tie to the even one, as torch rounds."""
    bits = builder.bitcast(vector, _WORDS)
    is_odd = builder.and_(builder.lshr(bits, _WORDS(16)), _WORDS(1))
    rounded = builder.lshr(builder.add(builder.add(bits, _WORDS(0x7FFF)), is_odd), _WORDS(16))
    is_nan = builder.fcmp_unordered("uno", vector, vector)
    return builder.trunc(builder.select(is_nan, _WORDS(_BF16_NAN), rounded), _HALF_WORDS)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Definition:
    """Write a vector where `load` would read it. An array of bytes takes small whole numbers."""

    def write(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        values = arguments[2]
        if array.dtype == types.uint16:
            values = _rounded_to_bf16(builder, values)
        elif array.dtype == types.uint8:
            values = builder.trunc(builder.fptosi(values, _WORDS), _BYTES)
        builder.store(values, _pointer(context, builder, signature, arguments, values.type), align=1)

    assert array.dtype in (types.float32, types.uint16, types.uint8)
    return types.void(array, index, vector), write


@inlined
def add_to(array: Array, index: tuple[int, ...], vector: Vector) -> None:
    """Add a vector to the one at `array[index]`."""
    store(array, index, load(array, index) + vector)


@intrinsic
def full(_: Any, number: Any) -> Definition:
    """A vector with this number in every lane."""

    def write(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return _as_vectors(context, builder, signature.args, arguments)[0]

    return vector_type(number), write


@intrinsic
def lane_numbers(_: Any) -> Definition:
    """The vector 0, 1, 2 and so on."""
    return vector_type(), lambda *_: FLOATS([float(lane) for lane in range(LANES)])


@intrinsic
def exceeds(_: Any, left: Any, right: Any) -> Definition:
    """A mask of the lanes where `left` is greater or is NaN. A maximum that is taken by it keeps a NaN."""

    def write(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        left, right = _as_vectors(context, builder, signature.args, arguments)
        return builder.or_(builder.fcmp_ordered(">", left, right), builder.fcmp_unordered("uno", left, left))

    return _mask_type(left, right), write


@intrinsic
def equals(_: Any, left: Any, right: Any) -> Definition:
    """A mask of the lanes where the two are equal."""

    def write(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.fcmp_ordered("==", *_as_vectors(context, builder, signature.args, arguments))

    return _mask_type(left, right), write


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Definition:
    """As NumPy's."""

    def write(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.select(arguments[0], *_as_vectors(context, builder, signature.args[1:], arguments[1:]))

    return vector_type(mask, chosen, otherwise), write


def _define_operator(operation: Any, instruction: Any) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Definition:
        def write(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            return instruction(builder, *_as_vectors(context, builder, signature.args, arguments), flags=FUSABLE)

        return vector_type(left, right), write

    @overload(operation, jit_options={"forceinline": True}, strict=False)
    def for_vectors(left: Any, right: Any) -> Any:
        if vector_type in (left, right):
            return lambda left, right: apply(left, right)
        return None


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.iadd, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
