"""A SIMD vector of LANES floats for numba, which LLVM maps to the CPU's vector registers.

Numba auto-vectorizes loops but keeps their accumulators in memory. With this type the distance
kernels keep them in registers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from kgdb.kernels import allocation_free_helper

LANES = 16
# Loops prefetch memory this many iterations before they read it.
PREFETCH_DISTANCE = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


@allocation_free_helper
def get_prefetch_index(iteration: int, count: int) -> int:
    """Return the iteration to prefetch for. The cast is needed as `prange` indices are unsigned."""
    return min(int(np.int64(iteration)) + PREFETCH_DISTANCE, count - 1)


def _register_vector_type() -> Any:
    """Create and register the numba type of a vector of `LANES` float32 values."""
    vector_type = type("Lanes", (types.Type,), {"__module__": __name__})
    register_model(vector_type)(
        lambda manager, lanes: models.PrimitiveModel(manager, lanes, _VECTOR)
    )
    return vector_type


Lanes = _register_vector_type()
_LANES = Lanes("Lanes")


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    """Emit LLVM IR for a vector pointer to the flat element `offset` of `array`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _emit_shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    """Emit LLVM IR for a vector whose lane i is lane `order[i]` of `vector`."""
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, LANES), order))


def _emit_intrinsic_call(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit a call of the LLVM vector intrinsic `name` on `vectors`."""
    function_type = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.v{LANES}f32"
    )
    return builder.call(function, vectors)


def _load(_: Any, array: Any, offset: Any) -> Any:
    """Define the intrinsic that loads a vector at the flat `offset`, without bounds checks."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, array, *values), align=4)

    return _LANES(array, types.intp), emit


def _store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Define the intrinsic that stores `vector` at the flat `offset`, without bounds checks."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, vector), emit


def _broadcast(_: Any, value: Any) -> Any:
    """Define the intrinsic that copies the scalar `value` to all lanes."""

    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], _INDEX(0))
        return _emit_shuffle(builder, first, [0] * LANES)

    return _LANES(types.float32), emit


def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Define the intrinsic that prefetches the cache line at the flat `offset` for writing."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(
            _emit_address(context, builder, array, *values), cgutils.voidptr_t
        )
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # Arguments: prefetch for writing, into every cache level, as data.
        builder.call(function, [address, _INDEX(1), _INDEX(3), _INDEX(1)])

    return types.void(array, types.intp), emit


def _define_unary_intrinsic(build: Callable[[Any, Any], Any]) -> Any:
    """Return a numba intrinsic of one vector, whose IR `build(builder, a)` emits."""
    return intrinsic(lambda _, a: (_LANES(a), lambda _c, builder, _s, v: build(builder, *v)))


def _define_binary_intrinsic(build: Callable[[Any, Any, Any], Any]) -> Any:
    """Return a numba intrinsic of two vectors, whose IR `build(builder, a, b)` emits."""
    return intrinsic(lambda _, a, b: (_LANES(a, b), lambda _c, builder, _s, v: build(builder, *v)))


def _emit_multiply_by_sign(builder: Any, weight: Any, sign_source: Any) -> Any:
    """Emit LLVM IR for `weight * sign(sign_source)` in each lane, where sign(0) is 0."""
    zero = _VECTOR(None)
    negative = builder.select(
        builder.fcmp_ordered("<", sign_source, zero), builder.fneg(weight), zero
    )
    return builder.select(builder.fcmp_ordered(">", sign_source, zero), weight, negative)


def _emit_relu(builder: Any, vector: Any) -> Any:
    zero = _VECTOR(None)
    return builder.select(builder.fcmp_ordered("<", vector, zero), zero, vector)


# Offsets are in floats from the start of a contiguous array.
load = intrinsic(_load)
store = intrinsic(_store)
prefetch = intrinsic(_prefetch)
broadcast = intrinsic(_broadcast)
add = _define_binary_intrinsic(lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
subtract = _define_binary_intrinsic(lambda builder, a, b: builder.fsub(a, b))
multiply = _define_binary_intrinsic(lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
divide = _define_binary_intrinsic(lambda builder, a, b: builder.fdiv(a, b))
multiply_by_sign = _define_binary_intrinsic(_emit_multiply_by_sign)
absolute = _define_unary_intrinsic(lambda builder, a: _emit_intrinsic_call(builder, "fabs", a))
relu = _define_unary_intrinsic(_emit_relu)
sqrt = _define_unary_intrinsic(lambda builder, a: _emit_intrinsic_call(builder, "sqrt", a))
swap_adjacent_lanes = _define_unary_intrinsic(
    lambda builder, a: _emit_shuffle(builder, a, [i ^ 1 for i in range(LANES)])
)
