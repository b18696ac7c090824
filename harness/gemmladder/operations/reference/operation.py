"""An operation whose right answers come from a reference function."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gemmladder.calls import FLOATS, NARROW_FLOATS, Call, Tensor, dtype_named
from gemmladder.errors import HarnessError, Skip
from gemmladder.operations.cases import Case, Inputs, Shape, Stage, Values, sizes_in, unchanged
from gemmladder.operations.numbers import Numbers
from gemmladder.operations.operation import (
    Comparison,
    Operation,
    Pace,
    Probe,
    Reading,
    Scope,
    Trial,
)
from gemmladder.operations.reference import values
from gemmladder.operations.reference.bounds import Problem
from gemmladder.operations.reference.cases import (
    MOST_EFFORT,
    STAGES,
    Cases,
    ChosenCases,
    ListedCases,
)
from gemmladder.operations.reference.definition import Definition
from gemmladder.operations.reference.layout import Layout, places
from gemmladder.operations.reference.oracle import Oracle, inferred_dtype
from gemmladder.operations.reference.shapes import CallShape
from gemmladder.operations.reference.template import read_calls
from gemmladder.operations.restricting import (
    USUAL_TILE,
    admitted_cases,
    admitted_stages,
    whole_tiles,
)
from gemmladder.operations.rounding import SIGNIFICANT_BITS
from gemmladder.operations.shrinking import Shrinker
from gemmladder.results.outcomes import Failure
from gemmladder.units import plural
from gemmladder.worker.options import Options

MOST_INTERPRETED = 2**17  # elements
SMALLEST_TIMED = 2**14
# Without a PROFILE, the axes double until the next call would pass one of these limits.
PROFILED_ELEMENTS = 2**22
PROFILED_EFFORT = 2**30
PROFILED_SECONDS = 0.1  # of the reference's CPU time
LONG_AXIS = 1024
_FULLY_TRIED = ("bool", "uint8")


@dataclass(frozen=True)
class Data:
    """Draws inputs from the range of one `number`, or else of the first kind that suits."""

    reference: "Reference" = field(compare=False)
    dtype: str
    number: int = 0
    kinds: tuple[values.Kind, ...] = ()
    extreme: values.Extreme | None = None

    def __call__(self, shape: CallShape, rng: np.random.Generator) -> Inputs:
        reference = self.reference
        given = shape.given(self.dtype)
        for kind in self.kinds:
            tensors, description = reference.sampler.draw(given, kind, self.number, rng)
            if reference.stays_finite(shape.call(self.dtype), tensors):
                return Inputs(shape, tensors, description, dtype=self.dtype, hint=kind.hint)
        tensors, description = reference.sampler.draw(given, reference.ordinary, self.number, rng)
        if self.extreme:
            tensors = [self.extreme.arranged(tensor) for tensor in tensors]
            description += f", with {self.extreme}"
        return Inputs(shape, tensors, description, dtype=self.dtype)


class Reference(Operation):
    takes_calls = True
    error_bounds = ("tf32",)

    def __init__(self, source: Path | Callable[..., Any], digest: str, mixes_dtypes: bool) -> None:
        """With `mixes_dtypes`, as on Trainium, a result is in the inputs' 16-bit dtype.

        Otherwise it is float32, and a 16-bit dtype in a listed call yields to the kernel's own.
        """
        self.definition = definition = Definition(source)
        self.name = definition.name
        self.peer = definition.peer
        self.digest = digest
        self.mixes_dtypes = mixes_dtypes
        self.knows_outputs = definition.result_specs is not None
        self.own_tolerance = definition.declared.TOLERANCE
        self.oracle = Oracle(definition)
        self.in_place: set[str] = set()
        self._results: dict[tuple[Any, ...], list[tuple[tuple[int, ...], np.dtype]]] = {}
        self._refusals: dict[CallShape, str | None] = {}
        self._fan_ins: dict[Call, list[int]] = {}
        with definition.blamed():
            self.layout, self._example, self._lists = read_calls(definition)
            self.sampler = values.Sampler(definition, self._example.tensors)
            self.axis = next(iter(self._growing_axes or self.layout.axes))
        self._probe()

    def _probe(self) -> None:
        """Learn what the reference does not say: the values it takes, and those it changes."""
        call = self.small_shape().given("float32")
        rng = np.random.default_rng(0)
        for kind in (values.SIGNED, values.POSITIVE):
            self.ordinary = kind
            tensors, _ = self.sampler.draw(call, kind, 0, rng)
            answer = self.oracle.answer(call, tensors, "float64")
            everything = [*answer.results, *answer.arguments.values()]
            if not any(np.isnan(array).any() for array in everything):
                break
        self._has_infinities = any(np.isinf(array).any() for array in everything)
        self.in_place = self.oracle.changed_arguments(call, tensors) | self._changed_at_extremes(
            rng
        )
        if not (self.in_place or answer.results):
            with self.definition.blamed():
                raise HarnessError("it must return its result, or change an argument in place")
        given = self.small_shape().given("float32")
        self.oracle.returns_in_place = self.oracle.answer(given, tensors, "float64").in_place
        # This also holds it to its annotations, for which no kernel must be blamed.
        whole = self.small_shape().call("float32")
        self._usual_outputs = self.oracle.checked_outputs(whole, tensors)
        self.oracle.require_repeatable(whole, tensors)

    def _changed_at_extremes(self, rng: np.random.Generator) -> set[str]:
        """A reference that clips an argument may leave ordinary values as they are."""
        call = self.small_shape().given("float32")
        draws = [(kinds[0], 0) for kinds in self.sampler.stresses(call)]
        draws += [(self.ordinary, number) for number in range(1, self.sampler.most_ranges)]
        changed = set()
        for kind, number in draws:
            with suppress(HarnessError):
                tensors, _ = self.sampler.draw(call, kind, number, rng)
                changed |= self.oracle.changed_arguments(call, tensors)
        return changed

    # Shapes

    def shape(self, call: Call) -> CallShape:
        def settled(argument: Any) -> Any:
            if not isinstance(argument, Tensor):
                return argument
            is_annotated = argument.name in self.definition.specs
            yields = argument.dtype in NARROW_FLOATS and not (self.mixes_dtypes or is_annotated)
            role = "inout" if argument.name in self.in_place else "in"
            return replace(argument, dtype="" if yields else argument.dtype, role=role)  # type: ignore[arg-type]

        return CallShape(replace(call, arguments=tuple(map(settled, call.arguments))), self)

    def small_shape(self) -> CallShape:
        return self.shape(self._example)

    def resized(self, shape: CallShape, sizes: Mapping[str, int]) -> CallShape:
        with self.definition.blamed():
            feasible = self.layout.feasible(shape.arguments, shape.sizes | dict(sizes))
            call = self.layout.resized(shape.arguments, feasible)
        return self.shape(values.with_made_scalars(self.definition, call))

    def parse_call(self, text: str) -> CallShape:
        return self.shape(self.layout.sized(self.definition.parse(text)))

    def parse(self, text: str) -> Shape:
        wanted = sizes_in(text)
        axes = self.layout.axes
        if len(wanted) not in (1, len(axes)) or min(wanted) < 1:
            example = "x".join(map(str, self.profiled.sizes.values()))
            raise HarnessError(
                f"{text!r} is not a shape of {self.name}: write one such as {example}, for "
                f"{', '.join(axes)}"
            )
        if len(wanted) < len(axes):
            return self._scaled(wanted[0])
        base = self.profiled if self._lists else self.small_shape()
        shape = self.resized(base, dict(zip(axes, wanted, strict=True)))
        if list(shape.sizes.values()) != wanted:
            raise HarnessError(f"{self.name} cannot take {text}: the nearest shape is {shape}")
        return shape

    @cached_property
    def profiled(self) -> CallShape:
        declared = self.definition.declared.PROFILE
        if isinstance(declared, str):
            return self.parse_call(declared)
        side = 16
        shape = self.resized(
            self.small_shape(), dict.fromkeys(self.layout.axes, 1) | (declared or {})
        )
        while free := [axis for axis in self.layout.axes if axis not in (declared or {})]:
            larger = self.resized(shape, dict.fromkeys(free, side))
            is_too_large = (
                larger.elements > PROFILED_ELEMENTS or self.effort(larger) > PROFILED_EFFORT
            )
            if larger == shape or (is_too_large and side > 16):
                break
            shape = larger
            side *= 2
            start = time.thread_time()
            self.try_out(shape)
            if time.thread_time() - start > PROFILED_SECONDS:
                break
        return shape

    @property
    def _growing_axes(self) -> list[str]:
        return [axis for axis in self.layout.axes if axis not in self.layout.allowed]

    def _scaled(self, size: int) -> CallShape:
        """Return PROFILE, scaled until its first axis has this size. Limited axes stay."""
        usual = self.profiled.sizes
        scale = size / usual[self.axis]
        axes = [axis for axis in self._growing_axes or [self.axis] if axis in usual]
        return self.resized(self.profiled, {axis: round(usual[axis] * scale) for axis in axes})

    def at_size(self, size: int) -> Shape:
        return self.admitted(self._scaled(size))

    def usual_sizes(self, purpose: str, pace: Pace) -> Sequence[int]:
        size = self.profiled.sizes[self.axis]
        while pace == "interpreter" and size > 1 and self._is_too_large_to_interpret(size):
            size //= 2
        if purpose == "scaling":
            return sorted({max(1, size >> halvings) for halvings in range(4)})
        return [] if purpose in ("cublas", "full") else [size]

    def _is_too_large_to_interpret(self, size: int) -> bool:
        shape = self._scaled(size)
        return shape.elements > MOST_INTERPRETED or self.effort(shape) > 128 * MOST_INTERPRETED

    def usual_shape(self, declares: Mapping[str, Any], pace: Pace) -> Shape:
        if declares.get("HANDLES") == STAGES[0] and self._lists and self._lists[0]:
            return self.admitted(self.shape(self._lists[0][0]))
        return super().usual_shape(declares, pace)

    def require_suited(self, declares: Mapping[str, Any], shape: CallShape) -> None:
        handles = declares.get("HANDLES", STAGES[-1])
        if handles == STAGES[-1] or not self._lists:
            return
        known = list(self._lists[0])
        if handles == STAGES[1]:
            known += [*self._lists[1], self.profiled.arguments]
        if places(shape.arguments) not in map(places, known):
            raise Skip(f'It declares HANDLES = "{handles}", which may not cover {shape}')

    def smaller(self, shape: CallShape) -> Shape | None:
        halves = {axis: (size + 1) // 2 for axis, size in shape.sizes.items()}
        halved = self.admitted(self.resized(shape, halves))
        return halved if shape.elements > max(SMALLEST_TIMED, self.work(halved)) else None

    def pinned(self, shape: CallShape, dtype: str) -> tuple[Shape, str]:
        return shape.pinned(dtype)

    def dtypes(self, options: Options, study: str | None = None) -> Sequence[str]:
        return ["float32"] if study else list(SIGNIFICANT_BITS)

    def work(self, shape: Any) -> int:
        return shape.elements

    def effort(self, shape: Any) -> int:
        """Without `flops`, named axes are taken to be a nest of loops."""
        if self.definition.declared.flops:
            return max(shape.elements, shape.flops // 2)
        return (
            shape.elements if self._lists else max(shape.elements, math.prod(shape.sizes.values()))
        )

    def flops_of(self, shape: CallShape) -> int:
        count = self.definition.declared.flops
        if count is None:
            return shape.elements
        call = shape.given("float32")
        with self.definition.blamed(f", in flops() at {shape.text('float32')}"):
            return max(1, int(self.definition.count(count, call)))

    def results_of(self, shape: CallShape, dtype: str) -> list[Tensor]:
        given = shape.given(dtype)
        float_dtype = "float32"
        if any(tensor.dtype == "float64" for tensor in given.inputs):
            float_dtype = "float64"
        elif self.mixes_dtypes and dtype in FLOATS:
            float_dtype = dtype
        if self.knows_outputs:
            return self.oracle.annotated_results(given, float_dtype)
        found = self.try_out(shape)
        names = self.definition.result_names(len(found))
        return [
            Tensor(name, dims, inferred_dtype(kind, given, float_dtype), "out")
            for name, (dims, kind) in zip(names, found, strict=True)
        ]

    def try_out(self, shape: CallShape) -> list[tuple[tuple[int, ...], np.dtype]]:
        """Return each result's shape and dtype. The reference runs once for each shape."""
        call = shape.given("float32")
        key = (*places(call).items(), *map(str, call.scalars))
        if key not in self._results:
            tensors, _ = self.sampler.draw(call, self.ordinary, 0, np.random.default_rng(0))
            results = self.oracle.answer(call, tensors, "float64").results
            self._results[key] = [(result.shape, result.dtype) for result in results]
        return self._results[key]

    # Cases

    @cached_property
    def _cases(self) -> Cases:
        if not self._lists:
            return ChosenCases(self)
        return ListedCases(self, [list(map(self.shape, calls)) for calls in self._lists])

    def stages(self, scope: Scope, rng: np.random.Generator) -> list[Stage]:
        if "HANDLES" in scope.declares and not self._lists:
            raise HarnessError(
                f"HANDLES needs lists of calls, and {self.definition.title} has none: "
                "--multiple-of and SIZES limit the sizes that the harness chooses"
            )
        return admitted_stages(self, self._cases.stages(scope, rng))

    def quick(self, scope: Scope, shape: Any, dtype: str) -> list[Case]:
        return admitted_cases(self, self._cases.quick(scope))

    def further_cases(self, scope: Scope) -> Iterator[Case]:
        cases: list[Any] = admitted_cases(self, self._cases.further(scope))
        return (case for case in cases if not self.refusal(case.shape))

    def thin_cases(self) -> list[Case]:
        shapes = self._cases.small_shapes()
        return admitted_cases(self, (self.typical_case(shape, "float32") for shape in shapes))

    def typical_case(self, shape: CallShape, dtype: str) -> Case:
        _, dtype = shape.pinned(dtype)
        return Case(shape, Data(self, dtype), dtype)

    def cases_at(self, shape: Any, dtype: str) -> list[Case]:
        """Each range in turn. Where a kernel takes several dtypes, float32 tries all but one."""
        cases = [self.typical_case(shape, dtype)]
        dtype = cases[0].dtype
        if self.mixes_dtypes and dtype in NARROW_FLOATS:
            return cases
        for number in range(1, self.sampler.most_ranges):
            if self.sampler.can_draw(shape.given(dtype), number):
                cases.append(Case(shape, Data(self, dtype, number), dtype))
        if any(tensor.is_float for tensor in self.sampler.left_open(shape.given(dtype))):
            cases.append(Case(shape, Data(self, dtype, kinds=values.NEGATIVE), dtype))
        return cases

    def stress_cases(self, shape: CallShape, dtype: str) -> list[Case]:
        """Return cases whose values expose instability."""
        _, dtype = shape.pinned(dtype)
        stresses = self.sampler.stresses(shape.given(dtype))
        return [Case(shape, Data(self, dtype, kinds=kinds), dtype) for kinds in stresses]

    def selection_cases(self, shapes: Sequence[CallShape], dtype: str) -> list[Case]:
        """If the operation selects, as a maximum does, put the extremes where they may be lost."""
        if not self.selects:
            return []
        cases = []
        for axis in (-1, 0):
            lengths = {
                shape: max(one.array_shape[axis] for one in shape.arguments.tensors)
                for shape in shapes
            }
            shape = max(shapes, key=lengths.__getitem__)
            _, own = shape.pinned(dtype)
            if axis == -1 or any(len(tensor.shape) > 1 for tensor in shape.arguments.tensors):
                data = (Data(self, own, extreme=one) for one in values.extremes(axis))
                cases += [Case(shape, one, own) for one in data]
        return cases

    @cached_property
    def selects(self) -> bool:
        """Is an output often left as it was when a middling element of an input changes?"""
        if self.definition.declared.inputs:  # its values have structure, and cannot be rearranged
            return False
        call = self.small_shape().call("float32")
        tensors = list(Data(self, "float32")(self.small_shape(), np.random.default_rng(0)).tensors)
        largest = max(range(len(tensors)), key=lambda index: tensors[index].size)
        order = np.argsort(tensors[largest], axis=None)
        third, two_thirds = order[len(order) // 3], order[2 * len(order) // 3]
        with suppress(HarnessError):
            before = self.oracle.outputs(call, tensors)
            tensors[largest].flat[third] = tensors[largest].flat[two_thirds]
            return any(map(np.array_equal, before, self.oracle.outputs(call, tensors)))
        return False

    def repeated(self, case: Case) -> Case:
        """Add calls on the same arrays, for a kernel that keeps an answer or a packed operand."""
        assert isinstance(case.shape, CallShape)
        if self.definition.declared.inputs:  # moving values about would break their structure
            return case._replace(variations=(unchanged, lambda last, rng: case.inputs(rng)))
        tensors = range(len(case.shape.arguments.tensors))
        return case._replace(variations=(unchanged, *map(values.moved, tensors)))

    def typical(self, shape: Any, rng: np.random.Generator, *stack: int) -> Inputs:
        draws = [Data(self, "float32")(shape, rng) for _ in range(math.prod(stack))]
        if not stack:
            return draws[0]
        layers = zip(*(draw.tensors for draw in draws), strict=True)
        return draws[0]._replace(tensors=list(map(np.stack, layers)))

    def stays_finite(self, call: Call, tensors: Sequence[np.ndarray]) -> bool:
        """A kernel need not survive values on which the reference, in its precision, does not."""
        is_double = all(one.dtype == "float64" for one in call.tensors if one.is_float)
        try:
            outputs = self.oracle.outputs(call, tensors, "float64" if is_double else "float32")
            self.oracle.require_held(call, outputs)
        except HarnessError:
            return False
        for tensor, output in zip(call.outputs, outputs, strict=True):
            with np.errstate(over="ignore"):
                held = output.astype(dtype_named(tensor.dtype))
            if np.isnan(held).any() or (np.isinf(held).any() and not self._has_infinities):
                return False
        return True

    # Judging

    def compare(
        self, inputs: Inputs, outputs: Sequence[np.ndarray], bound: str | None
    ) -> Iterator[Comparison]:
        call = inputs.shape.call(inputs.dtype)
        given = inputs.shape.given(inputs.dtype)
        problem = Problem(
            oracle=self.oracle,
            call=call,
            tensors=inputs.tensors,
            ordinary=lambda rng: self.sampler.draw(given, self.ordinary, 0, rng)[0],
            usual_outputs=self._usual_outputs,
            inner_precision=self._inner_precision(call, bound),
            unnudged=self.sampler.holding_whole_numbers(given, inputs.tensors),
            is_extreme=bool(inputs.hint),
            fan_ins=self._fan_ins,
        )
        yield from problem.compare(outputs)

    def require_sound(self, inputs: Inputs) -> None:
        call = inputs.shape.call(inputs.dtype)
        self.oracle.checked_outputs(call, inputs.tensors)
        self.oracle.require_unchanged(call, inputs.tensors)

    def refusal(self, shape: CallShape) -> str | None:
        """Say why the reference has no answer at a shape, if it has none."""
        if shape not in self._refusals:
            self._refusals[shape] = None
            try:
                inputs = Data(self, "float32")(shape, np.random.default_rng(0))
                self.oracle.checked_outputs(shape.call("float32"), inputs.tensors)
            except HarnessError as error:
                self._refusals[shape] = str(error)
        return self._refusals[shape]

    def notes(self) -> list[str]:
        notes = []
        left = self.sampler.left_open(self.small_shape().given("float32"))
        if names := [
            one.name for one in left if not one.is_float and one.dtype not in _FULLY_TRIED
        ]:
            notes.append(f"The integers in {', '.join(names)} were small: RANGES can widen them.")
        if refusals := [reason for reason in self._refusals.values() if reason]:
            count = plural(len(refusals), "shape")
            notes.append(
                f"The reference has no answer at {count}, which were left out. {refusals[0]}."
            )
        return notes

    def other_reading(
        self, probe: Probe, numbers: Numbers, failed: Mapping[str, int]
    ) -> Reading | None:
        """Is it right when every size is a whole number of tiles, and nothing else was tried?"""

        def works(tile: int) -> bool:
            shapes = [
                self.resized(self.small_shape(), dict.fromkeys(axes, tile) | {axis: 3 * tile})
                for axis in axes
            ]
            return all(
                self.effort(shape) <= MOST_EFFORT and not self.refusal(shape) and works_at(shape)
                for shape in shapes
            )

        def works_at(shape: CallShape) -> bool:
            """With each kind of values, since a fault of values can hide in a long row."""
            cases = self.cases_at(shape, "float32")
            return not any(probe(shape, case.values, 1).failure for case in cases)

        axes = self.layout.axes
        tile = max([USUAL_TILE, *numbers.every.intersection(2**power for power in range(11))])
        if self._lists or self.layout.allowed or not works(tile):
            return None
        while tile > 1 and works(tile // 2):
            tile //= 2
        return whole_tiles(tile, failed)

    def _inner_precision(self, call: Call, bound: str | None) -> str | None:
        """A sum has no intermediate values but its products, which stay in float32."""
        declared = self.definition.declared.ERROR_BOUND
        dtypes = {tensor.dtype for tensor in call.tensors} if declared != "sum" else set()
        if dtypes & {"bfloat16", "float8_e4m3", "float8_e5m2"}:
            return "bfloat16"
        if "tf32" in (bound, declared):
            return "tf32"
        return "float16" if "float16" in dtypes else None

    def locate(self, failure: Failure, shape: Shape, dtype: str, values: str = "") -> Failure:
        if self._lists or failure.kind == "compile":
            return super().locate(failure, shape, dtype, values)
        failure.shape = shape.sizes
        named = ", ".join(f"{axis}={size}" for axis, size in shape.sizes.items())
        where = f"Smallest shape seen to fail: {named}"
        if dtype != "float32":
            where += f", in {dtype}"
        if values:
            where += f", with {values}"
        failure.details.insert(0, f"{where}.")
        if max(shape.sizes.values()) > LONG_AXIS:
            failure.details.append("SIZES in the reference can limit an axis, if that is meant.")
        return failure

    def investigate(self, probe: Probe, case: Case, threads: int, failure: Failure) -> Failure:
        if not self._cases.can_shrink:
            return failure

        def where_defined(shape: CallShape, values: Values, threads: int) -> Trial:
            if self.refusal(shape):
                return Trial(Inputs(shape, [], ""), [])
            return probe(shape, values, threads)

        ragged = self._cases.ragged_shape() if isinstance(self._cases, ChosenCases) else None
        return Shrinker(self, where_defined, case, threads, failure).explain(to_map=ragged)


class MatmulPattern(Reference):
    """The report's matmul ladder, whose inputs are (K, M) and (K, N)."""

    def __init__(self, source: Path, digest: str, mixes_dtypes: bool) -> None:
        super().__init__(source, digest, mixes_dtypes)
        if [len(tensor.shape) for tensor in self._example.tensors] != [2, 2]:
            raise HarnessError(f"{source}: its calls must be of two matrices")
        a, b = (tensor.name for tensor in self._example.tensors)
        self.layout = Layout({a: ("k", "m"), b: ("k", "n")}, ["m", "n", "k"])
        self.axis = "m"
        self._example = self.layout.sized(self._example)
        self._lists = [list(map(self.layout.sized, calls)) for calls in self._lists]

    def flops_of(self, shape: CallShape) -> int:
        return 2 * math.prod(shape.sizes.values())
