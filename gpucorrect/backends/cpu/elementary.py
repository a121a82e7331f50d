"""Functions without branches or calls, so that the loops around them vectorise. The C library's do not."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, int32, types, uint32, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from gpucorrect.backends.cpu.threads import kernel, step

LN2_HIGH, LN2_LOW = np.float32(0.693359375), np.float32(-2.12194440e-4)
EXACT_MEAN, EXACT_TERMS = 5, 14
ONE_BITS, ROOT_HALF_BITS = 0x3F800000, 0x3F3504F3


@kernel(fastmath={"contract"})
def expm1(x: Any) -> Any:
    """For float32 from 0 to 88: a power of two times a Taylor series."""
    power = np.floor(x * float32(1 / np.log(2)) + float32(0.5))
    rest = x - power * LN2_HIGH - power * LN2_LOW
    series = float32(1 / 120) + rest * (float32(1 / 720) + rest * float32(1 / 5040))
    series = float32(1 / 2) + rest * (float32(1 / 6) + rest * (float32(1 / 24) + rest * series))
    doubled = np.int32((int32(power) + 127) << 23).view(np.float32)
    return doubled * (rest + rest * rest * series) + (doubled - float32(1))


@kernel(fastmath={"contract"})
def log1p(x: Any) -> Any:
    """For float32 of 0 or more: the exponent, plus the series of 2 artanh for the mantissa."""
    whole = np.float32(x + float32(1))
    bits = int32(whole.view(np.int32) + (ONE_BITS - ROOT_HALF_BITS))
    power = float32(int32((bits >> 23) - 127))
    mantissa = np.int32((bits & 0x7FFFFF) + ROOT_HALF_BITS).view(np.float32)
    rest = x if power == 0 else mantissa - float32(1)  # adding 1 has rounded a small x
    s = rest / (rest + float32(2))
    square = s * s
    series = float32(2 / 3) + square * (float32(2 / 5) + square * (float32(2 / 7) + square * float32(2 / 9)))
    return power * LN2_HIGH + (power * LN2_LOW + s * (float32(2) + square * series))


@kernel(fastmath={"contract"}, inline="always")
def count_quantile(mean: Any, chance: Any, level: Any) -> Any:
    """Of a binomial count with this `chance`, which is at most a half; at 0, of a Poisson count.

    Exact for small means, and from a logistic curve of the same variance for large ones.
    """
    one = float32(1)
    odds, small = chance / (one - chance), min(mean, float32(EXACT_MEAN))
    term = one / (one + expm1(small * (log1p(odds) / chance if chance > 0 else one)))
    below, growth, count = term, small * (one + odds), float32(0)
    for k in range(EXACT_TERMS):
        count += one if level >= below else float32(0)
        term *= max(growth - odds * float32(k), float32(0)) * float32(1 / (k + 1))
        below += term
    deviation = log1p(abs(level + level - one) / max(min(level, one - level), float32(1e-6)))
    deviation *= float32(np.sqrt(3) / np.pi) * np.sqrt(mean * (one - chance))
    smooth = np.floor(mean + (deviation if level > 0.5 else -deviation) + float32(0.5))
    return count if mean <= EXACT_MEAN else max(smooth, float32(0))


@step()
def scramble(bits: Any) -> Any:
    """32 bits that look random, one to one."""
    bits = uint32(uint32(bits ^ (uint32(bits) >> uint32(16))) * uint32(0x85EBCA6B))
    bits = uint32(uint32(bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35))
    return uint32(bits ^ (bits >> uint32(16)))


@step()
def count_bits(word: Any) -> Any:
    """The compiler turns this into one instruction."""
    word = word - ((word >> uint64(1)) & uint64(0x5555555555555555))
    word = (word & uint64(0x3333333333333333)) + ((word >> uint64(2)) & uint64(0x3333333333333333))
    word = (word + (word >> uint64(4))) & uint64(0x0F0F0F0F0F0F0F0F)
    return (word * uint64(0x0101010101010101)) >> uint64(56)


def _prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start loading `array[at]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address, number = builder.bitcast(builder.gep(values, [arguments[1]]), cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(2), number(1)])

    return types.void(array, at), generate


prefetch: Any = intrinsic(_prefetch)
