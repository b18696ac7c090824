"""What is computed: its cases, its right answer, and the shapes at which it is timed."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from gemmladder.calls import Call
from gemmladder.errors import HarnessError
from gemmladder.operations.cases import Case, Inputs, Shape, Stage, Values
from gemmladder.operations.numbers import Numbers
from gemmladder.operations.regions import describe_region, describe_run
from gemmladder.operations.terms import NO_TERMS, Terms, Tolerance
from gemmladder.results.outcomes import Failure, FailureKind
from gemmladder.results.records import StudyName
from gemmladder.worker.options import Options

ROUNDING = 2.0**-6  # of a magnitude: even bfloat16 stays below it, and a lost term seldom does
# What runs a kernel, which decides how large a shape can be. A tracer needs only the shapes.
Pace = Literal["host", "device", "interpreter", "tracer"]


class Scope(NamedTuple):
    """What the cases of a check depend on."""

    function: str  # the kernel's name
    pace: Pace
    dtypes: Sequence[str]
    declares: Mapping[str, Any]
    takes: Callable[[str], bool]  # has the kernel an optional argument of this name?
    numbers: Callable[[], Numbers]  # in its source
    options: Options


class Comparison(NamedTuple):
    """An output, or a part of it, beside the right one."""

    name: str
    got: np.ndarray
    expected: np.ndarray
    bound: np.ndarray
    magnitude: np.ndarray | None = None  # of the terms of each sum
    tight_bound: np.ndarray | None = None  # a kernel that misses only this passes with a note
    part: tuple[int, ...] = ()  # its index in the whole
    is_discrete: bool = False  # it holds whole numbers, which must match under any tolerance

    @property
    def error(self) -> np.ndarray:
        if self.got.dtype.kind != "f":  # a difference of integers could wrap around
            return (self.got != self.expected).astype(np.float32)
        with np.errstate(invalid="ignore"):
            difference = self.got - self.expected
            if np.isnan(difference).any():  # an infinity is right where it is expected
                difference[self.got == self.expected] = 0
        return np.abs(difference, out=difference)

    @property
    def is_close(self) -> bool:
        """Is every error one that rounding to a narrower format could make?"""
        return self.magnitude is not None and bool((self.error <= ROUNDING * self.magnitude).all())

    @property
    def wrong(self) -> np.ndarray:
        return ~(self.error <= self.bound)  # written so that NaN is wrong


class Trial(NamedTuple):
    """One judged call."""

    inputs: Inputs
    outputs: Sequence[np.ndarray]
    failure: Failure | None = None
    mismatch: Comparison | None = None  # of the output whose values are wrong
    worst_error: float = 0  # as a share of the bound that it met
    needs_loose_bound: bool = False

    @property
    def wrong_share(self) -> float:
        return float(self.mismatch.wrong.mean()) if self.mismatch else 0

    @property
    def answer(self) -> bytes:
        return b"".join(output.tobytes() for output in self.outputs)


class Extra(NamedTuple):
    """A case beyond what the operation requires. A failure in it is only noted."""

    case: Case
    title: str
    is_always_tried: bool  # and not only when it would reach code that has not run


class Peer(NamedTuple):
    """What a kernel is timed beside."""

    source: Path | Callable[..., object]  # a kernel file, or a function
    function: str
    name: str


class Reading(NamedTuple):
    """Another convention under which a failed kernel is right."""

    detail: str
    hint: str | None = None  # in place of advice that would mislead


Probe = Callable[[Any, Values, int], Trial]  # calls a kernel at a shape, on some threads


class Operation(ABC):
    name: str
    digest = ""  # of the files that define it, if they are the user's
    unit = "element"  # of its work
    axis: str  # the size that a study varies
    peer: Peer | None = None  # or else the vendor's library
    knows_outputs = True  # their shapes, without computing them
    implies_narrow_cases = False  # whether it has `witnesses`
    takes_calls = False  # whether it has `parse_call`
    error_bounds: Collection[str] = ()  # the looser ones that a kernel can declare
    own_tolerance: Tolerance | None = None  # a course's, in place of its bound
    profile_notes: Sequence[str] = ()
    terms = NO_TERMS

    @property
    def is_built_in(self) -> bool:
        """Whether it is a track's own, under any terms, and does not come from a reference."""
        return not self.digest

    @cached_property
    def selects(self) -> bool:
        """Whether it picks among values, as a maximum does."""
        return False

    @property
    def tolerance(self) -> Tolerance | None:
        return self.terms.tolerance or self.own_tolerance

    @property
    def declared(self) -> dict[str, Any]:
        """Its terms, as a result stores them beside what the kernel declares."""
        fields = {
            "ERROR_BOUND": self.terms.error_bound,
            "TOLERANCE": self.tolerance and self.tolerance.model_dump(),
            "MULTIPLE_OF": "x".join(map(str, self.terms.multiples)),
            "SQUARE": self.terms.square,
        }
        return {name: value for name, value in fields.items() if value}

    def under(self, terms: Terms) -> "Operation":
        """Return the operation for kernels that are held to these terms."""
        return self if terms == self.terms else _under(self, terms)

    @abstractmethod
    def stages(self, scope: Scope, rng: np.random.Generator) -> list[Stage]:
        """The whole check."""

    @abstractmethod
    def quick(self, scope: Scope, shape: Any, dtype: str) -> list[Case]:
        """Enough to keep a broken kernel from being timed at `shape`."""

    @abstractmethod
    def compare(
        self, inputs: Inputs, outputs: Sequence[np.ndarray], bound: str | None
    ) -> Iterator[Comparison]:
        """Set each output beside the right one. `bound` names a looser one that is declared."""

    @abstractmethod
    def typical(self, shape: Any, rng: np.random.Generator, *stack: int) -> Inputs:
        """The values that it is timed on."""

    @abstractmethod
    def at_size(self, size: int) -> Shape: ...

    @abstractmethod
    def usual_sizes(self, purpose: str, pace: Pace) -> Sequence[int]:
        """For a study of that name, for "bench", for "harness", or those that "full" adds."""

    def parse(self, text: str) -> Shape:
        raise HarnessError("--shape is for a GEMM: give an NKI kernel's shapes with --input")

    def parse_call(self, text: str) -> Shape:
        """Read a whole call, as `--input` writes it."""
        raise NotImplementedError

    def small_shape(self) -> Shape:
        """Return a shape that costs little, and whose axes differ if they can."""
        return self.usual_shape({}, "interpreter")

    def resized(self, shape: Any, sizes: Mapping[str, int]) -> Shape:
        """Return the shape with these axes changed, or the nearest that the operation has."""
        raise HarnessError(
            f"{self.name} chooses its own shapes: it takes no --multiple-of or --square"
        )

    def admitted(self, shape: Shape) -> Shape:
        """Return the nearest shape that the terms allow."""
        if not self.terms.limits_shapes:
            return shape
        sizes = self.terms.admitted(shape.sizes)
        admitted = self.resized(shape, sizes)
        if self.terms.admitted(admitted.sizes) != admitted.sizes:
            raise HarnessError(
                f"{self.name} has no shape near {sizes} that --multiple-of or --square allows"
            )
        return admitted

    def usual_shape(self, declares: Mapping[str, Any], pace: Pace) -> Shape:
        return self.at_size(self.usual_sizes("bench", pace)[0])

    def example(self, dtype: str) -> Call:
        """Return a call by which a file's kernels are told from its helpers."""
        return self.admitted(self.small_shape()).call(dtype)

    def dtypes(self, options: Options, study: str | None = None) -> Sequence[str]:
        """For a check or a study, on hardware that takes several."""
        return ["float32"]

    def further_scaling(self) -> Iterator[tuple[StudyName, str, list[Shape]]]:
        """Studies along other axes: each one's name, axis and shapes."""
        yield from ()

    def require_suited(self, declares: Mapping[str, Any], shape: Any) -> None:  # noqa: B027
        """Raise `Skip` for a shape that a kernel has declared that it cannot take."""

    def pinned(self, shape: Any, dtype: str) -> tuple[Shape, str]:
        """The shape to time in `dtype`, and the dtype of its result."""
        return shape, dtype

    def work(self, shape: Any) -> int:
        return shape.flops

    def effort(self, shape: Any) -> int:
        """Return about how many steps a plain loop takes, by which to keep a call affordable."""
        return self.work(shape)

    def product(self, shape: Any) -> tuple[int, int, int] | None:
        """Return M, N and K if the call is one matrix product, which a vendor's GEMM would do."""
        return None

    def cases_at(self, shape: Any, dtype: str) -> list[Case]:
        return [Case(shape, values, dtype) for values in (self.typical, *self.warm_ups())]

    def warm_ups(self) -> Sequence[Values]:
        """For the untimed calls at a shape, in which faults show that typical values hide."""
        return [self.typical]

    def further_cases(self, scope: Scope) -> Iterable[Case]:
        """To try, cheapest first, while some of a kernel's code has not run."""
        return []

    def extras(self, scope: Scope) -> list[Extra]:
        return []

    def witnesses(self, case: Case, passed: Collection[Case]) -> list[Case]:
        """Return the passed cases that tried their roundings as hard as a 16-bit `case` would.

        There are none until a case in float32 has ruled out every other kind of fault.
        """
        return []

    def thin_cases(self) -> list[Case]:
        """Small enough for Python's interpreter, which replays parallel loops."""
        return []

    def smaller(self, shape: Any) -> Shape | None:
        """One from which its time can be forecast."""
        return None

    def slices(self, shape: Any, share: float) -> Sequence[Shape]:
        """For each operand, a shape that keeps it whole and has about this `share` of the work."""
        return []

    def screen(
        self, stack: Inputs, outputs: Sequence[np.ndarray], bound: str | None, rng: Any
    ) -> bool:
        """True if a test that is cheaper than `compare` finds a timing's outputs right."""
        return False

    def error_ulps(self, inputs: Inputs, outputs: Sequence[np.ndarray]) -> float | None:
        return None

    def require_sound(self, inputs: Inputs) -> None:  # noqa: B027
        """Before a kernel is blamed on these inputs, raise `HarnessError` if none could pass."""

    def notes(self) -> list[str]:
        """Say what a pass does not cover."""
        return []

    def classify(
        self, inputs: Inputs, comparison: Comparison
    ) -> tuple[FailureKind, str, str | None]:
        """The kind of fault, a message and a hint."""
        name = comparison.name
        got = comparison.got[comparison.wrong]
        if not np.isfinite(got).all():
            hint = "Look for a read outside an input, an unset buffer or overflow."
            return "not-finite", f"{name} holds NaN or infinity", inputs.hint or hint
        if got.any() and comparison.is_close:
            message = f"{name} is close, but off by more than {inputs.dtype} precision explains"
            hint = "Keep every value and partial sum in float32 or wider."
            if inputs.dtype == "float64":
                hint = "Keep every value, constant and partial sum in float64."
            return "precision", message, inputs.hint or hint
        return "wrong", f"{name} holds wrong values", inputs.hint or None

    def describe(self, inputs: Inputs, comparison: Comparison) -> str:
        """Where the wrong elements lie."""
        wrong = np.asarray(comparison.wrong)
        if wrong.ndim < 2:
            run = describe_run(np.flatnonzero(wrong), wrong.size, "element")
            return f"Wrong: {run or 'every element'}"
        planes = wrong.reshape(-1, *wrong.shape[-2:])
        region = describe_region(np.asarray(planes.any(axis=0)))
        if wrong.ndim == 2:
            return f"Wrong: {region}"
        count = planes.any(axis=(1, 2)).sum()
        some = f", in {count} of their {len(planes)} planes" if count < len(planes) else ""
        return f"Wrong in the last two axes{some}: {region}"

    def locate(self, failure: Failure, shape: Shape, dtype: str, values: str = "") -> Failure:
        """Says in the failure at which call it happened."""
        failure.shape = shape.sizes
        failure.details.insert(0, f"At {shape.text(dtype)}{f', with {values}' * bool(values)}.")
        return failure

    def investigate(self, probe: Probe, case: Case, threads: int, failure: Failure) -> Failure:
        """Experiments that say more about a wrong answer."""
        return failure

    def other_reading(
        self, probe: Probe, numbers: Numbers, failed: Mapping[str, int]
    ) -> Reading | None:
        """Look for another convention, or narrower terms, under which a kernel is right.

        It has `failed` at these sizes. A call that crashes it gives a failed trial here.
        """
        return None


@cache
def _under(operation: Operation, terms: Terms) -> Operation:
    """Kernels under equal terms get one operation, so that they can share a peer."""
    if terms.error_bound not in (None, *operation.error_bounds):
        choices = " or ".join(operation.error_bounds)
        raise HarnessError(f"for {operation.name}, --error-bound must be {choices}")
    if terms.tolerance and terms.error_bound:
        raise HarnessError("a tolerance replaces the bound, so give it or --error-bound, not both")
    if terms.tolerance and not any(one.is_float for one in operation.example("float32").outputs):
        raise HarnessError(f"{operation.name} gives only integers, to which no tolerance applies")
    held = copy.copy(operation)
    held.terms = terms
    if terms.limits_shapes:
        axes = list(operation.small_shape().sizes)
        if len(terms.multiples) not in (0, 1, len(axes)):
            raise HarnessError(f"--multiple-of takes one number, or one each for {', '.join(axes)}")
        held.admitted(operation.small_shape())
    return held
