"""How far a right kernel can be from a reference, found by experiments on the reference itself.

docs/methods/error-bounds.md gives the reasoning. The bound starts as a floor that costs nothing.
Each further experiment can only widen it, so they stop as soon as the kernel's errors lie within
half of it.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gemmladder.calls import Call, Scalar, Tensor
from gemmladder.errors import HarnessError
from gemmladder.operations.operation import Comparison
from gemmladder.operations.reference.arithmetic import Noise
from gemmladder.operations.reference.notation import written
from gemmladder.operations.reference.oracle import Oracle
from gemmladder.operations.rounding import SIGNIFICANT_BITS, SMALLEST_FLOAT16, SMALLEST_NORMAL

# Shares of an element, and of the outputs' scale, that a few elementary functions can lose.
FLOORS = {
    "float64": (2e-14, 2e-15),
    "float32": (1e-5, 1e-6),
    "float16": (1e-3, 1e-4),
    "tf32": (2e-3, 2e-4),
    "bfloat16": (1e-2, 1e-3),
    "float8_e4m3": (0.07, 0.002),
    "float8_e5m2": (0.13, 0.002),
}
BITS = SIGNIFICANT_BITS | {"float64": 53, "tf32": 10}  # the tensor cores truncate to TF32
LARGEST = {"float32": 3.4e38, "bfloat16": 3.4e38, "float16": 65520}
MARGIN = 4  # times the largest change that a nudge was seen to make
REPEATS = 12  # of each experiment
MOST_GROWTH = 16
TINY_CALL = 256  # elements
COARSE_NUDGE = 2.0**-3  # it shows through a rounding to 8 bits
TIE_ROUNDOFFS = 8  # two values that are this close may compare either way
CANCELLED_ROUNDOFFS = 2**14
UNIT_AXIS_ROUNDOFFS = 2**10
FEWEST_FOR_A_SCALE = 64  # elements
PROBES = 3  # for each input, of how many outputs an element reaches


@dataclass
class Problem:
    """One call of a reference, and what is known of how precisely a kernel may compute it."""

    oracle: Oracle
    call: Call
    tensors: Sequence[np.ndarray]
    ordinary: Callable[[np.random.Generator], Sequence[np.ndarray]]  # draws other inputs
    usual_outputs: Sequence[np.ndarray]  # of a call on ordinary values, at an ordinary shape
    inner_precision: str | None  # a narrow format that intermediate values may be rounded to
    unnudged: Collection[str]  # inputs whose floats stand for whole numbers
    is_extreme: bool  # the harness chose these values to be hard
    fan_ins: dict[Call, list[int]]  # kept between calls

    @property
    def precision(self) -> str:
        """The format that sums must be kept in."""
        floats = [tensor.dtype for tensor in self.call.tensors if tensor.is_float]
        return "float64" if set(floats) == {"float64"} else "float32"

    @property
    def roundoff(self) -> float:
        return 2.0 ** -BITS[self.precision]

    def compare(self, outputs: Sequence[np.ndarray]) -> list[Comparison]:
        expected = self.oracle.checked_outputs(self.call, self.tensors)
        comparisons = []
        for number, tensor in enumerate(self.call.outputs):
            is_discrete = not tensor.is_float or expected[number].dtype.kind != "f"
            compare = self._compare_exactly if is_discrete else self._compare_floats
            comparisons.append(compare(number, tensor, outputs[number], expected[number]))
        return comparisons

    def _compare_floats(
        self, number: int, tensor: Tensor, got: np.ndarray, expected: np.ndarray
    ) -> Comparison:
        expected = expected.astype(np.float64, copy=False)
        size = abs(expected)
        largest = LARGEST.get(tensor.dtype, math.inf)
        if not size.max() < largest:  # past its dtype's range, the right value is an infinity
            expected = np.where(size < largest, expected, np.copysign(np.inf, expected))
            size[size >= largest] = 0
        magnitude = size + self._scale(size, self.tensors)
        passed = None
        for bound in self._widening_bounds(number, tensor, expected, size):
            if passed and (bound > np.maximum(magnitude, 1)).any():
                return passed  # a bound that still meant something has held its errors
            comparison = Comparison(tensor.name, got, expected, bound, magnitude)
            error = comparison.error
            if (error <= bound).all() and (bound <= np.maximum(magnitude, 1)).all():
                passed = comparison
            if (error <= bound / 2).all() or not np.isfinite(error).all():
                break
        return self._as_far_as_known(number, comparison, magnitude)

    def _as_far_as_known(
        self, number: int, comparison: Comparison, magnitude: np.ndarray
    ) -> Comparison:
        """Where float32 cannot give the reference's answer at all, no kernel is judged by it."""
        unknown = comparison.bound > np.maximum(magnitude, 1)
        if not np.isfinite(comparison.error).all():
            own = self._rerun(self.tensors, self.precision)
            if own:
                unknown = np.isfinite(comparison.expected) & ~np.isfinite(own[number])
        if not unknown.any():
            return comparison
        is_lost = unknown.size >= FEWEST_FOR_A_SCALE and unknown.mean() > 0.5
        if not self.is_extreme and (is_lost or (unknown & comparison.wrong).any()):
            with self.oracle.definition.blamed(f" at {written(self.call)}"):
                raise HarnessError(
                    f"{comparison.name} is too ill-conditioned on these values for "
                    f"{self.precision} to compute. Give it inputs() or RANGES that suit it"
                )
        return comparison._replace(got=np.where(unknown, comparison.expected, comparison.got))

    def _widening_bounds(
        self, number: int, tensor: Tensor, expected: np.ndarray, size: np.ndarray
    ) -> Iterator[np.ndarray]:
        scale = self._scale(size, self.tensors)
        yield self._floor(tensor, size, scale)

        rng = np.random.default_rng(0)
        for _ in range(min(REPEATS, math.ceil(FEWEST_FOR_A_SCALE / size.size))):
            ordinary = self.ordinary(rng)
            output = self.oracle.outputs(self.call, ordinary)[number]
            scale = max(scale, self._scale(np.nan_to_num(abs(output), posinf=0), ordinary))
        usual = np.nan_to_num(abs(self.usual_outputs[number]), posinf=0)
        usual_scale = self._scale(usual, self.tensors)
        # On a tiny axis a formula may cancel wholly, where a kernel's roundings do not.
        terms = self._fan_in(number)
        cancelled = 0.0 if scale else CANCELLED_ROUNDOFFS * math.sqrt(terms) * usual_scale
        if sum(values.size for values in self.tensors) < TINY_CALL:
            scale = max(scale, usual_scale)
        summing = MARGIN * math.sqrt(terms) * (size + scale) + self._bias(terms) * size
        if any(size.value == 1 for size in self.call.sizes):
            cancelled += UNIT_AXIS_ROUNDOFFS * scale
        floor = self._floor(tensor, size, scale) + self.roundoff * (summing + cancelled)
        yield floor
        if self._is_exact:
            return

        experiments = self._experiments(number, expected, terms, rng)
        change = np.zeros(size.shape)
        for run, weight in experiments * REPEATS:
            if outputs := run():
                moved = weight * abs(outputs[number] - expected)
                change = np.maximum(change, np.nan_to_num(moved, nan=0, posinf=0))
                yield floor + MARGIN * self._shared(change, floor)

    def _shared(self, change: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """An ill-conditioned row may have one element that is steady by chance, in this formula.

        So an element takes its neighbours' changes too, and on extreme values everyone's.
        """
        excess = np.maximum(change - floor, 0)
        if self.is_extreme:
            return np.maximum(change, excess.max())
        return np.maximum(change, np.maximum(np.roll(excess, 1, -1), np.roll(excess, -1, -1)))

    def _experiments(
        self, number: int, expected: np.ndarray, terms: int, rng: np.random.Generator
    ) -> list[tuple[Callable[[], list[np.ndarray] | None], float]]:
        """Return each way to disturb the reference, with what the change it makes counts for.

        Inputs that move by a whole sum's error show what cancellation makes of that error. Inputs
        that move by one roundoff show the formula's own roundings. Noise in the intermediate values
        shows roundings that no input drives, as in a table of angles.
        """

        def nudging(step: float, precision: str) -> list[np.ndarray] | None:
            call = self._with_rounded_scalars(rng)
            return self._rerun(self._nudged(step, rng), precision, call=call)

        def noisy() -> list[np.ndarray] | None:
            return self._rerun(self.tensors, "float64", Noise(self.roundoff, rng))

        step = self.roundoff * (1 + math.sqrt(terms))
        if self.inner_precision:
            step += 2.0 ** -BITS[self.inner_precision] / 2
        # NumPy sums in pairs. A kernel's serial sum multiplies what the last two show.
        serial_growth = min(1 + math.sqrt(terms) / 2, MOST_GROWTH)
        experiments: list[tuple[Callable[[], list[np.ndarray] | None], float]] = [
            (partial(nudging, step, self.precision), 1.0),
            (partial(nudging, self.roundoff, self.precision), serial_growth),
            (noisy, serial_growth),
        ]
        nudged = nudging(step, "float64")
        if nudged and np.mean(nudged[number] == expected) > 0.5:
            # The reference rounds its inputs, so only a large nudge shows, and that is scaled down.
            experiments.append(
                (partial(nudging, COARSE_NUDGE, self.precision), step / COARSE_NUDGE)
            )
        return experiments

    @cached_property
    def _is_exact(self) -> bool:
        """Does the reference round nothing on these inputs? A tie is then a true one."""
        if self.inner_precision or any((values % 1).any() for values in self._floats(self.tensors)):
            return False
        noise = Noise(0, np.random.default_rng(0))
        return self._rerun(self.tensors, "float64", noise) is not None and noise.is_exact

    def _with_rounded_scalars(self, rng: np.random.Generator) -> Call:
        """A kernel in C holds 0.999 in a float, so that 1 - 0.999 loses three digits."""
        arguments = list(self.call.arguments)
        for number, argument in enumerate(arguments):
            if not (isinstance(argument, Scalar) and isinstance(argument.value, float)):
                continue
            if float(np.float32(argument.value)) != argument.value:
                share = self.roundoff * rng.uniform(-1, 1)
                arguments[number] = replace(argument, value=argument.value * (1 + share))
        return replace(self.call, arguments=tuple(arguments))

    def _compare_exactly(
        self, number: int, tensor: Tensor, got: np.ndarray, expected: np.ndarray
    ) -> Comparison:
        """An integer that comes from a near tie between floats may be either of the two."""
        is_right = got == expected
        rng = np.random.default_rng(0)
        for attempt in range(2 * REPEATS):
            if is_right.all() or self._is_exact:
                break
            step = TIE_ROUNDOFFS * self.roundoff if attempt else 0
            if attempt % 2:  # the floats may be the reference's own, as its weights for bytes are
                lean = {1: 1, 3: -1}.get(attempt, 0)  # among many ties, chance would miss some
                outputs = self._rerun(self.tensors, "float64", Noise(2 * self.roundoff, rng, lean))
            else:
                outputs = self._rerun(self._nudged(step, rng, keeps_ties=True), self.precision)
            if outputs:
                is_right |= got == outputs[number]
        accepted = np.where(is_right, got, expected.astype(got.dtype))
        return Comparison(
            tensor.name, got, accepted, np.broadcast_to(0.0, got.shape), is_discrete=True
        )

    def _floor(self, tensor: Tensor, size: np.ndarray, scale: float) -> np.ndarray:
        relative, absolute = max(
            FLOORS[one] for one in (self.precision, self.inner_precision) if one
        )
        underflow = 2 * SMALLEST_NORMAL if self.precision == "float32" else 0
        if tensor.dtype not in ("float32", "float64"):  # the result is rounded once more
            rounding = (
                2.0 ** -BITS[tensor.dtype] if tensor.dtype in BITS else FLOORS[tensor.dtype][0]
            )
            relative = max(relative, rounding + FLOORS["float32"][0])
            underflow = SMALLEST_FLOAT16 if tensor.dtype in BITS else FLOORS[tensor.dtype][1]
        return relative * size + (absolute * scale + underflow)

    def _scale(self, size: np.ndarray, tensors: Sequence[np.ndarray]) -> float:
        """Return the size of what may cancel inside a formula, as 1 does in `1 + tanh(x)`.

        It is no larger than the outputs. Nor is it larger than the inputs or 1, or a mask of -1e30
        would excuse any error beside it.
        """
        largest = max([1.0, *(float(abs(values).max()) for values in self._floats(tensors))])
        return min(float(size.max()), largest)

    def _floats(self, tensors: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [values for values in tensors if values.dtype.kind == "f"]

    def _bias(self, terms: int) -> float:
        """Return the roundoffs that a long serial sum loses all in one direction.

        Its roundings stop cancelling as the total's last place nears the spread of the terms.
        """
        closeness = 0.5
        for values in self._floats(self.tensors):
            spread = float(np.ptp(values))
            if values.size > 1:
                closeness = max(
                    closeness, float(abs(values).max()) / spread if spread else math.inf
                )
        return terms * min(1, math.sqrt(terms * self.roundoff * closeness) / 4)

    def _nudged(
        self, step: float, rng: np.random.Generator, keeps_ties: bool = False
    ) -> list[np.ndarray]:
        """Return the inputs with each float moved by about this share of itself."""
        shares = _shares_by_value if keeps_ties else _random_shares
        return [
            values * (1 + step * shares(values, rng))
            if tensor.is_float and tensor.name not in self.unnudged
            else values
            for tensor, values in zip(self.call.inputs, self.tensors, strict=True)
        ]

    def _rerun(
        self,
        tensors: Sequence[np.ndarray],
        precision: str,
        noise: Noise | None = None,
        call: Call | None = None,
    ) -> list[np.ndarray] | None:
        """The reference may refuse an experiment, which then shows nothing."""
        try:
            return self.oracle.outputs(call or self.call, tensors, precision, noise)
        except HarnessError:
            return None

    def _fan_in(self, number: int) -> int:
        if self.call not in self.fan_ins:
            self.fan_ins[self.call] = self._measure_fan_ins()
        return self.fan_ins[self.call][number]

    def _measure_fan_ins(self) -> list[int]:
        """Estimate how many input elements go into an element of each output.

        If each of an input's n elements reaches r of an output's m, then each of those has nr/m.
        """
        rng = np.random.default_rng(0)
        tensors = list(self.ordinary(rng))
        before = self.oracle.outputs(self.call, tensors)
        largest = max(values.size for values in tensors)
        fan_ins = [max(1, largest // output.size) for output in before]
        for index, (tensor, values) in enumerate(zip(self.call.inputs, tensors, strict=True)):
            if not tensor.is_float:
                continue
            for place in {0, *rng.integers(values.size, size=PROBES - 1)}:
                changed = values.astype(np.float64)
                changed.flat[place] *= 0.75
                after = self._rerun([*tensors[:index], changed, *tensors[index + 1 :]], "float64")
                for number, (old, new) in enumerate(zip(before, after or before, strict=True)):
                    reached = int(np.count_nonzero(new != old))
                    fan_ins[number] = max(fan_ins[number], reached * values.size // old.size)
        return fan_ins


def _random_shares(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each element's own share stands for its roundings, and a common one for a whole sum's."""
    return rng.uniform(-1.5, 1.5, values.shape) + rng.uniform(-0.75, 0.75)


def _shares_by_value(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Equal values move together, so an exact tie stays one and must be broken as it was."""
    key = rng.integers(2**63, dtype=np.uint64) | np.uint64(1)
    bits = values.view(f"u{values.itemsize}").astype(np.uint64)
    return ((bits * key) >> np.uint64(62)) / 1.5 - 1
