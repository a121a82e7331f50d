"""Vector operations that Numba's auto-vectoriser does not find. LLVM maps them to whatever the CPU has."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Callable[[Any], Any] = extending.intrinsic

LANES = 8

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, width: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), ir.VectorType(_FLOAT, width).as_pointer())


def _broadcast(builder: Any, value: Any, width: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(_FLOAT, width), None), value, _INT(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(_INT, width), None))


@intrinsic
def at_most_mask(_: Any, array: Any, at: Any, limit: Any) -> Any:
    """Bit i is set where `array.flat[at + i] <= limit`, for 64 values."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_address(context, builder, array, args[0], args[1], 64), align=4)
        return builder.bitcast(builder.fcmp_ordered("<=", values, _broadcast(builder, args[2], 64)), ir.IntType(64))

    return types.uint64(array, types.int64, types.float32), build


@intrinsic
def transpose_square(_: Any, source: Any, row: Any, column: Any, target: Any, target_row: Any) -> Any:
    """`target[target_row : target_row + 8, row : row + 8] = source[row : row + 8, column : column + 8].T`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def addresses(kind: Any, array: Any, top: Any, left: Any) -> list[Any]:
            width = builder.extract_value(context.make_array(kind)(context, builder, array).shape, 1)
            places = [builder.add(builder.mul(builder.add(top, top.type(i)), width), left) for i in range(LANES)]
            return [_address(context, builder, kind, array, at, LANES) for at in places]

        rows = [builder.load(at, align=4) for at in addresses(source, args[0], args[1], args[2])]
        for size in (1, 2, 4):  # swap the off-diagonal blocks of each square of twice this size
            for i in (i for i in range(LANES) if not i & size):
                upper = [j - size + LANES if j & size else j for j in range(LANES)]
                lower = [j + LANES if j & size else j + size for j in range(LANES)]
                rows[i], rows[i + size] = [
                    builder.shuffle_vector(rows[i], rows[i + size], ir.Constant(ir.VectorType(_INT, LANES), picks))
                    for picks in (upper, lower)
                ]
        for values, at in zip(rows, addresses(target, args[3], args[4], args[1]), strict=True):
            builder.store(values, at, align=4)

    return types.none(source, types.int64, types.int64, target, types.int64), build


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])
