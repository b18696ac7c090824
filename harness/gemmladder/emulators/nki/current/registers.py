"""Integers that are known only at run time."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..arithmetic import COMPARISONS
from ..dtypes import INT32
from ..expressions import Expr
from ..sites import not_emulated
from ..trace import Access, Source, Step
from .constants import NAMES
from .errors import fail
from .tracing import core, emit


def _no_arithmetic(name: str) -> Any:
    def refuse(self: Any, *others: Any) -> NoReturn:
        fail(
            f"{name!r} expected (int, int), but got a value that is known only at run time",
            "A register takes no arithmetic, and a scalar from nisa.scalar_load does. Either can "
            "go in nl.ds(i, n), t[i] or scalar_offset=i. Or use range(), which unrolls.",
        )

    return refuse


class VirtualRegister:
    """In the trace it is a tile of one element, which instructions use at no cost."""

    def __init__(self, dtype: np.dtype = INT32) -> None:
        self.buffer = core().private_buffer((1, 1), dtype, "sbuf")
        self.access = Access(self.buffer, (1,), 0, (Expr(),), (1, 1))

    __add__ = __radd__ = _no_arithmetic("add")
    __sub__ = __rsub__ = _no_arithmetic("sub")
    __mul__ = __rmul__ = _no_arithmetic("mul")
    __floordiv__ = __rfloordiv__ = _no_arithmetic("floordiv")
    __mod__ = __rmod__ = _no_arithmetic("mod")
    __lt__ = __le__ = __gt__ = __ge__ = _no_arithmetic("compare")
    __index__ = _no_arithmetic("index")

    def __eq__(self, other: object) -> bool:
        return _no_arithmetic("compare")(self) if isinstance(other, int) else self is other

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        fail(
            "Python's `if` and `while` cannot test a value that is known only at run time",
            "Use nl.if_else(condition, then_fn, else_fn), or nl.while_loop(init, body_fun).",
        )


def _operator(function: str, is_reversed: bool = False) -> Any:
    def apply(self: Any, other: Any) -> Any:
        if not isinstance(other, NkiScalar | int | np.integer):
            return NotImplemented
        return alu(function, other, self) if is_reversed else alu(function, self, other)

    return apply


class NkiScalar(VirtualRegister):
    """A register that takes arithmetic. Division rounds towards zero, and overflow wraps."""

    @property
    def dtype(self) -> str:
        return NAMES[self.buffer.dtype]

    @property
    def engine(self) -> NoReturn:
        not_emulated("NkiScalar.engine")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", is_reversed=True)
    __floordiv__ = _operator("divide")
    __rfloordiv__ = _operator("divide", is_reversed=True)
    __mod__ = _operator("fmod")
    __rmod__ = _operator("fmod", is_reversed=True)
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")
    __ne__ = _operator("not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> "NkiScalar":
        return alu("subtract", 0, self)


def alu(function: str, *operands: Any) -> NkiScalar:
    """`function` of two integers, at least one of them a scalar."""
    dtypes = {one.buffer.dtype for one in operands if isinstance(one, NkiScalar)}
    if len(dtypes) > 1:
        fail("two scalars must have the same width and signedness", "Load both from one dtype.")
    sources: list[Source] = [
        one.access if isinstance(one, NkiScalar) else float(one) for one in operands
    ]
    if function in COMPARISONS:
        result = NkiScalar()
        emit("register", "map", result.access, sources, [Step(function)], free=True)
    else:
        result = NkiScalar(dtypes.pop())
        emit("register", "map", result.access, sources, [Step(function)], free=True, integers=True)
    return result


class DynamicSlice(NamedTuple):
    start: Any
    size: int
