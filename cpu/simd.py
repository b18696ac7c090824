"""Explicit vector instructions for Numba, emitted as LLVM IR and compiled for the host."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
LINE = 16  # floats in a cache line


class Vectors:
    """Emits vector instructions on float32 memory."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder = builder
        self.type = ir.VectorType(FLOAT, lanes)
        self.zero = ir.Constant(self.type, None)

    def at(self, pointer: ir.Value, offset: int | ir.Value) -> ir.Value:
        return self.builder.gep(pointer, [INT64(offset) if isinstance(offset, int) else offset])

    def load(self, pointer: ir.Value, mask: ir.Value | None = None) -> ir.Value:
        """Memory under a lane that is masked off is not touched."""
        address = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            return self.builder.load(address, align=4)
        name = f"llvm.masked.load.v{self.type.count}f32.p0"
        return self._call(name, self.type, address, INT32(4), mask, self.zero)

    def store(self, pointer: ir.Value, value: ir.Value, mask: ir.Value | None = None) -> None:
        address = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            self.builder.store(value, address, align=4)
        else:
            name = f"llvm.masked.store.v{self.type.count}f32.p0"
            self._call(name, ir.VoidType(), value, address, INT32(4), mask)

    def first_lanes(self, count: ir.Value) -> ir.Value:
        lanes = ir.Constant(ir.VectorType(INT32, self.type.count), list(range(self.type.count)))
        return self.builder.icmp_signed("<", lanes, self.repeat(self.builder.trunc(count, INT32)))

    def repeat(self, value: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.VectorType(value.type, self.type.count), None)
        first = self.builder.insert_element(empty, value, INT32(0))
        lane_zero = ir.Constant(ir.VectorType(INT32, self.type.count), None)
        return self.builder.shuffle_vector(first, first, lane_zero)

    def broadcast(self, pointer: ir.Value) -> ir.Value:
        return self.repeat(self.builder.load(pointer))

    def fma(self, x: ir.Value, y: ir.Value, total: ir.Value) -> ir.Value:
        # One FMA wherever the CPU has them. `llvm.fma` would call libm where it has not.
        return self._call(f"llvm.fmuladd.v{self.type.count}f32", self.type, x, y, total)

    def prefetch(self, pointer: ir.Value) -> None:
        address = self.builder.bitcast(pointer, cgutils.voidptr_t)
        read, keep, data = INT32(0), INT32(3), INT32(1)
        self._call("llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    def _call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, args)


@intrinsic
def prefetch(typing_context: Any, matrix: Any, i: Any, j: Any) -> tuple[Any, Callable[..., None]]:
    """Ask for the cache line of `matrix[i, j]`. An index past the end is harmless."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        array = context.make_array(matrix)(context, builder, args[0])
        element = cgutils.get_item_pointer(context, builder, matrix, array, args[1:])
        Vectors(builder, LINE).prefetch(element)

    return types.void(matrix, types.intp, types.intp), generate


@intrinsic(prefer_literal=True)
def copy_floats(
    typing_context: Any, source: Any, start: Any, target: Any, count: Any
) -> tuple[Any, Callable[..., None]]:
    """`target[:count] = source[start:][:count]` in vector moves, for a constant `count`.

    Written as a loop, this is copied a float at a time, in case the two overlap.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        simd = Vectors(builder, count.literal_value)
        row = context.make_array(source)(context, builder, args[0]).data
        floats = simd.load(simd.at(row, args[1]))
        simd.store(context.make_array(target)(context, builder, args[2]).data, floats)

    return types.void(source, types.intp, target, count), generate
