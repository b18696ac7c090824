"""Vector registers as a Numba type, and the means to write new instructions on them.

Numba's own loops cannot keep a block of sums in registers. The body of an `@instruction` runs once,
at compile time, so its Python loops unroll into straight-line vector code for the host.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_jitable, register_model

FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
BYTES = 4  # of a float
LINE = 16  # floats in a cache line
MATRIX = types.float32[:, :]  # any slice of an operand: each of its rows is contiguous
PANELS = types.float32[:, :, :]
GEMM = types.void(*[types.float32[:, ::1]] * 3)

# Numba counts references to views with atomic instructions, which stall a hot loop. A function can
# do without them, unless it allocates an array or returns a view.
uncounted = register_jitable(_nrt=False, error_model="numpy")
counted = register_jitable(_nrt=True, error_model="numpy")


class Registers(types.Type):  # type: ignore[misc]
    """`rows` x `vectors` registers. If ragged, the last vector of a row stops at an edge."""

    def __init__(self, rows: int, vectors: int, lanes: int, is_ragged: bool = False) -> None:
        self.rows, self.vectors, self.lanes, self.is_ragged = rows, vectors, lanes, is_ragged
        self.vector = ir.VectorType(FLOAT, lanes)
        super().__init__(f"{'ragged' * is_ragged}{rows}x{vectors}x{lanes}")


@register_model(Registers)
class _RegistersModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Registers) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.vector, kind.rows * kind.vectors))


class Block(list[list[ir.Value]]):
    """The value of some registers, row by row."""

    kind: Registers


class Simd:
    """Emits vector code. A row past the end of a matrix stands for its last row."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def address(self, matrix: Any, i: Any, j: Any, down: int = 0) -> ir.Value:
        """Of `matrix[i + down, j]`."""
        builder, row = self.builder, _index(i)
        if down:
            row, last = builder.add(row, INT64(down)), builder.sub(matrix.rows, INT64(1))
            row = builder.select(builder.icmp_signed("<", row, last), row, last)
        start = builder.gep(matrix.data, [builder.mul(row, matrix.row_step)])
        return builder.gep(start, [builder.mul(_index(j), matrix.column_step)])

    def broadcast(self, kind: Registers, matrix: Any, i: Any, j: Any, down: int) -> ir.Value:
        return self.repeat(self.builder.load(self.address(matrix, i, j, down)), kind.lanes)

    def load(self, kind: Registers, matrix: Any, i: Any, j: Any, down: int = 0) -> list[ir.Value]:
        """A row of registers. Memory under a lane that is masked off is not touched."""
        name, zero = f"llvm.masked.load.v{kind.lanes}f32.p0", kind.vector(None)
        return [
            self.call(name, kind.vector, place, INT32(BYTES), mask, zero)
            if mask
            else self.builder.load(place, align=BYTES)
            for place, mask in self._places(kind, matrix, i, j, down)
        ]

    def store(self, kind: Registers, matrix: Any, i: Any, j: Any, rows: list[list[Any]]) -> None:
        name = f"llvm.masked.store.v{kind.lanes}f32.p0"
        for down, row in enumerate(rows):
            places = self._places(kind, matrix, i, j, down)
            for value, (place, mask) in zip(row, places, strict=True):
                if mask:
                    self.call(name, ir.VoidType(), value, place, INT32(BYTES), mask)
                else:
                    self.builder.store(value, place, align=BYTES)

    def stream(self, kind: Registers, matrix: Any, i: Any, j: Any, rows: list[list[Any]]) -> None:
        hint = self.builder.module.add_metadata([INT32(1)])
        for down, row in enumerate(rows):
            places = self._places(kind, matrix, i, j, down)
            for value, (place, _) in zip(row, places, strict=True):
                store = self.builder.store(value, place, align=BYTES * kind.lanes)
                store.set_metadata("nontemporal", hint)

    def fma(self, x: ir.Value, y: ir.Value, total: ir.Value) -> ir.Value:
        # One FMA wherever the CPU has them. `llvm.fma` would call libm where it has not.
        return self.call(f"llvm.fmuladd.v{x.type.count}f32", x.type, x, y, total)

    def repeat(self, value: ir.Value, lanes: int) -> ir.Value:
        first = self.builder.insert_element(ir.VectorType(value.type, lanes)(None), value, INT32(0))
        return self.pick([0] * lanes, first, first)

    def signs(self, kind: Registers, sign: ir.Value) -> ir.Value:
        """An integer, as a float in every lane."""
        return self.repeat(self.builder.sitofp(sign, FLOAT), kind.lanes)

    def pick(self, lanes: Any, x: ir.Value, y: ir.Value) -> ir.Value:
        """Those lanes of the two vectors, laid end to end."""
        return self.builder.shuffle_vector(x, y, ir.VectorType(INT32, len(lanes))([*lanes]))

    def prefetch(self, address: ir.Value, cache_level: int) -> None:
        pointer = self.builder.inttoptr(address, cgutils.voidptr_t)
        read, nearness, data = INT32(0), INT32(4 - cache_level), INT32(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, read, nearness, data)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def _places(self, kind: Registers, matrix: Any, i: Any, j: Any, down: int) -> list[Any]:
        """The address of each vector in a row, and its mask if it has one."""
        builder, mask = self.builder, None
        start = builder.bitcast(self.address(matrix, i, j, down), kind.vector.as_pointer())
        if kind.is_ragged:
            before_last = builder.add(_index(j), INT64((kind.vectors - 1) * kind.lanes))
            inside = builder.trunc(builder.sub(matrix.columns, before_last), INT32)
            lanes = ir.VectorType(INT32, kind.lanes)([*range(kind.lanes)])
            mask = builder.icmp_signed("<", lanes, self.repeat(inside, kind.lanes))
        masks = [None] * (kind.vectors - 1) + [mask]
        return [(builder.gep(start, [INT64(n)]), mask) for n, mask in enumerate(masks)]


class _Matrix:
    def __init__(self, context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.data, (self.rows, self.columns) = (
            array.data,
            cgutils.unpack_tuple(builder, array.shape),
        )
        strides = cgutils.unpack_tuple(builder, array.strides)
        steps = [builder.ashr(stride, INT64(2), flags=["exact"]) for stride in strides]
        steps[kind.layout != "F"] = INT64(1)  # known now, which saves a register
        self.row_step, self.column_step = steps


def instruction(returns: Callable[..., Any] = lambda *kinds: types.void) -> Callable[..., Any]:
    """Makes `emit(simd, ...)` callable from Numba. `returns` gives its type from its arguments'."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            pairs = zip(signature.args, values, strict=True)
            result = emit(Simd(builder), *(_unpacked(context, builder, *pair) for pair in pairs))
            if isinstance(result, list):
                return cgutils.pack_array(builder, [vector for row in result for vector in row])
            return result

        @wraps(emit)
        def typed(typing_context: Any, *kinds: Any) -> Any:
            return returns(*kinds)(*kinds), generate

        return intrinsic(typed)

    return decorate


def _unpacked(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> Any:
    if isinstance(kind, types.TypeRef):
        return kind.instance_type
    if isinstance(kind, types.Array):
        return _Matrix(context, builder, kind, value)
    if isinstance(kind, Registers):
        flat = cgutils.unpack_tuple(builder, value)
        block = Block(flat[n : n + kind.vectors] for n in range(0, len(flat), kind.vectors))
        block.kind = kind
        return block
    return value


def _index(value: int | ir.Value) -> ir.Value:
    return INT64(value) if isinstance(value, int) else value
