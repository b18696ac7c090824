"""Integer expressions and conditions over loop variables and the axes of a tile."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from ..diagnostics import Site

Shape = tuple[int, ...]
Values = Mapping[Any, Any]  # an integer or an array for each Var and Axis


@dataclass(eq=False)
class Var:
    """The index of a loop. Only the iterations of a "sequential" one must run in order."""

    values: range
    kind: Literal["affine", "sequential", "grid", "cores"]
    site: Site


class Axis(NamedTuple):
    """The position along one axis of a tile."""

    number: int


_NON_AFFINE: dict[str, Callable[[Any, Any], Any]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "*": operator.mul,
    "min": np.minimum,
    "max": np.maximum,
}


@dataclass(frozen=True)
class Apply:
    op: str
    left: Expr
    right: Expr


Atom = Var | Axis | Apply
Terms = frozenset[tuple[Atom, int]]


@dataclass(frozen=True)
class Expr:
    """A constant, plus a multiple of each of some atoms."""

    constant: int = 0
    terms: Terms = frozenset()

    @staticmethod
    def of(atom: Atom) -> Expr:
        return Expr(0, frozenset([(atom, 1)]))

    @staticmethod
    def along(number: int, size: int) -> Expr:
        """An axis of one element is just 0, so only axes that matter ever appear."""
        return Expr.of(Axis(number)) if size != 1 else Expr()

    def __add__(self, other: Expr) -> Expr:
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + factor
        kept = frozenset(term for term in terms.items() if term[1])
        return Expr(self.constant + other.constant, kept)

    def __sub__(self, other: Expr) -> Expr:
        return self + other.scaled(-1)

    def scaled(self, by: int) -> Expr:
        terms = frozenset((atom, factor * by) for atom, factor in self.terms if by)
        return Expr(self.constant * by, terms)

    def apply(self, op: str, other: Expr) -> Expr:
        by = other.constant
        if not self.terms and not other.terms:
            return Expr(int(_NON_AFFINE[op](self.constant, by)))
        if op == "*" and not (self.terms and other.terms):
            return self.scaled(by) if self.terms else other.scaled(self.constant)
        if op in ("//", "%") and not other.terms and all(f % by == 0 for _, f in self.terms):
            terms = frozenset((atom, factor // by) for atom, factor in self.terms)
            return Expr(self.constant // by, terms) if op == "//" else Expr(self.constant % by)
        return Expr.of(Apply(op, self, other))

    def factor(self, atom: Atom) -> int:
        return dict(self.terms).get(atom, 0)

    @property
    def leaves(self) -> frozenset[Var | Axis]:
        return _leaves(self.terms)

    @property
    def axes(self) -> set[int]:
        return {leaf.number for leaf in self.leaves if isinstance(leaf, Axis)}

    @property
    def non_affine(self) -> list[Apply]:
        return [atom for atom, _ in self.terms if isinstance(atom, Apply)]

    def substitute(self, axes: Mapping[int, Expr]) -> Expr:
        """Replace each axis. One that `axes` omits becomes 0."""
        total = Expr(self.constant)
        for atom, factor in self.terms:
            if isinstance(atom, Apply):
                value = atom.left.substitute(axes).apply(atom.op, atom.right.substitute(axes))
            else:
                value = axes.get(atom.number, Expr()) if isinstance(atom, Axis) else Expr.of(atom)
            total += value.scaled(factor)
        return total

    def evaluate(self, values: Values) -> Any:
        total = self.constant
        for atom, factor in self.terms:
            if isinstance(atom, Apply):
                value = _NON_AFFINE[atom.op](
                    atom.left.evaluate(values), atom.right.evaluate(values)
                )
            else:
                value = values[atom]
            total = total + factor * value
        return total

    def interval(self, shape: Shape) -> tuple[int, int]:
        """Bounds on the value, over every iteration and all of a tile. Exact if it is affine."""
        low = high = self.constant
        for atom, factor in self.terms:
            ends = [factor * end for end in _ends(atom, shape)]
            low, high = low + min(ends), high + max(ends)
        return low, high


@lru_cache(maxsize=4096)
def _leaves(terms: Terms) -> frozenset[Var | Axis]:
    return _union(
        atom.left.leaves | atom.right.leaves if isinstance(atom, Apply) else [atom]
        for atom, _ in terms
    )


def _ends(atom: Atom, shape: Shape) -> Iterable[int]:
    if isinstance(atom, Axis):
        return 0, shape[atom.number] - 1
    if isinstance(atom, Var):
        return atom.values[0], atom.values[-1]
    left, right = atom.left.interval(shape), atom.right.interval(shape)
    if atom.op == "%":
        return min(0, right[0] + 1), max(0, right[1] - 1)
    return [int(_NON_AFFINE[atom.op](x, y)) for x in left for y in right]


def _union(sets: Iterable[Iterable[Var | Axis]]) -> frozenset[Var | Axis]:
    return frozenset().union(*sets)


@dataclass(frozen=True)
class Condition:
    """`>=` and `==` compare one expression with 0. The others join conditions."""

    op: Literal[">=", "==", "and", "or", "not"]
    parts: tuple[Any, ...]

    @staticmethod
    def all_of(conditions: Iterable[Condition | None]) -> Condition | None:
        parts = tuple(part for one in conditions if one for part in one.conjuncts)
        return Condition("and", parts) if parts else None

    @property
    def conjuncts(self) -> tuple[Condition, ...]:
        return self.parts if self.op == "and" else (self,)

    @cached_property
    def leaves(self) -> frozenset[Var | Axis]:
        return _union(part.leaves for part in self.parts)

    @property
    def axes(self) -> set[int]:
        return set().union(*(part.axes for part in self.parts))

    @property
    def non_affine(self) -> list[Apply]:
        return [atom for part in self.parts for atom in part.non_affine]

    def substitute(self, axes: Mapping[int, Expr]) -> Condition:
        return Condition(self.op, tuple(part.substitute(axes) for part in self.parts))

    def evaluate(self, values: Values) -> Any:
        parts = [part.evaluate(values) for part in self.parts]
        if self.op in ("and", "or"):
            return reduce(operator.and_ if self.op == "and" else operator.or_, parts)
        return parts[0] >= 0 if self.op == ">=" else parts[0] == 0


def axis_values(shape: Shape) -> dict[Axis, np.ndarray]:
    """Each axis as an array of positions, which broadcast to `shape`."""
    return {Axis(number): grid for number, grid in enumerate(np.indices(shape, sparse=True))}
