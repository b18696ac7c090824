"""GEMM as the engine sees it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gemmladder.operations.cases import Case, Inputs, Shape, Stage, Values
from gemmladder.operations.gemm import cases, inputs, reference
from gemmladder.operations.gemm.clues import GemmShrinker
from gemmladder.operations.gemm.conventions import other_reading
from gemmladder.operations.gemm.shape import GemmShape
from gemmladder.operations.numbers import Numbers
from gemmladder.operations.operation import Comparison, Operation, Pace, Probe, Reading, Scope
from gemmladder.operations.regions import describe_region
from gemmladder.operations.restricting import admitted_cases, admitted_stages
from gemmladder.results.outcomes import Failure, FailureKind
from gemmladder.worker import host

SMALLEST_TIMED = GemmShape.cube(64).flops
_TIMED = {"bench": [1000], "harness": [512], "ablation": [100, 1000], "sweep": [1000]}
_COUNTED = {"bench": [256], "harness": [128], "ablation": [128], "sweep": [128]}
SIZES = {
    "host": _TIMED | {"scaling": [100, 300, 1000, 2000], "full": [5000, 10000]},
    "device": _TIMED | {"scaling": [100, 1000, 5000, 10000], "cublas": [125, 1000, 4096]},
    "interpreter": _COUNTED | {"scaling": [64, 128, 256]},
}


class Gemm(Operation):
    name = "gemm"
    unit = "FMA"
    axis = "m"
    error_bounds = ("strassen", "tf32", "split")

    def stages(self, scope: Scope, rng: np.random.Generator) -> list[Stage]:
        dtype, is_host = scope.dtypes[0], scope.pace == "host"
        if is_host:
            usual = cases.host_stages(rng, scope.declares.get("ERROR_BOUND") == "strassen")
        else:
            usual = cases.gpu_stages(rng, dtype, scope.pace == "device")
        if scope.declares.get("ERROR_BOUND") == "split" and dtype == "float32":
            usual.insert(1, Stage(cases.LONG_SUMS + cases.SPIKED + cases.SKINNY))
        if "ARCH" in scope.declares and scope.pace == "interpreter":
            shapes = cases.SLICED, cases.SECOND_TILES
            usual.append(Stage([Case(shape, inputs.integers, dtype) for shape in shapes]))
        stages = [usual[0], *cases.own_stages(scope.numbers(), dtype), *usual[1:]]
        return admitted_stages(
            self, [one._replace(cases=self._tolerable(one.cases)) for one in stages]
        )

    def quick(self, scope: Scope, shape: GemmShape | None, dtype: str) -> list[Case]:
        chosen = cases.quick_cases() if scope.pace == "host" else cases.spot_check(dtype)
        if shape and scope.pace == "interpreter":  # a modelled call is never run to be verified
            chosen += cases.along_each_axis(shape, dtype)
        return admitted_cases(self, self._tolerable(chosen))

    def _tolerable(self, chosen: list[Case]) -> list[Case]:
        """A course's tolerance has an absolute part, which is meant for values near 1."""
        return [case for case in chosen if not (self.tolerance and case.values in cases.WIDE)]

    def compare(
        self, inputs: Inputs, outputs: Sequence[np.ndarray], bound: str | None
    ) -> Iterator[Comparison]:
        yield reference.compare(inputs, outputs[0], reference.Declared.on(inputs, bound))

    def typical(self, shape: Any, rng: np.random.Generator, *stack: int) -> Inputs:
        return inputs.signed(shape, rng, *stack)

    def at_size(self, size: int) -> Shape:
        return self.admitted(GemmShape.cube(size))

    def usual_sizes(self, purpose: str, pace: Pace) -> Sequence[int]:
        sizes = SIZES[pace].get(purpose, [])
        if pace == "host" and purpose in ("ablation", "scaling"):
            return [*sizes, _past_the_caches()]
        return sizes

    def small_shape(self) -> Shape:
        return GemmShape(2, 3, 5)

    def resized(self, shape: GemmShape, sizes: Mapping[str, int]) -> Shape:
        return shape._replace(**sizes)

    def parse(self, text: str) -> Shape:
        return GemmShape.parse(text)

    def work(self, shape: Any) -> int:
        return shape.flops // 2

    def product(self, shape: GemmShape) -> tuple[int, int, int]:
        return shape

    def warm_ups(self) -> Sequence[Values]:
        return inputs.integers, inputs.sparse

    def further_cases(self, scope: Scope) -> list[Case]:
        return admitted_cases(self, cases.crossings(scope.numbers(), scope.dtypes[0]))

    def thin_cases(self) -> list[Case]:
        return admitted_cases(self, cases.THIN)

    def smaller(self, shape: GemmShape) -> Shape | None:
        halved = self.admitted(GemmShape(*((size + 1) // 2 for size in shape)))
        return halved if shape.flops > max(SMALLEST_TIMED, halved.flops) else None

    def slices(self, shape: GemmShape, share: float) -> Sequence[Shape]:
        def cut(size: int) -> int:
            length = max(1, round(share * size))
            return length // 32 * 32 or length  # in whole tiles, as most of a large shape is

        cuts = (shape._replace(**{axis: cut(size)}) for axis, size in shape.sizes.items())
        return [one for one in map(self.admitted, cuts) if one.flops <= 2 * share * shape.flops]

    def screen(
        self, stack: Inputs, outputs: Sequence[np.ndarray], bound: str | None, rng: Any
    ) -> bool:
        return reference.looks_right(stack, outputs[0], rng, reference.Declared.on(stack, bound))

    def error_ulps(self, inputs: Inputs, outputs: Sequence[np.ndarray]) -> float | None:
        return reference.error_ulps(inputs, outputs[0])

    def classify(
        self, inputs: Inputs, comparison: Comparison
    ) -> tuple[FailureKind, str, str | None]:
        kind, message, hint = super().classify(inputs._replace(dtype="float32"), comparison)
        if kind == "not-finite":
            hint = (
                "Look for a read outside a or b (NaN surrounds them), an unset buffer or overflow."
            )
        return kind, message, hint

    def describe(self, inputs: Inputs, comparison: Comparison) -> str:
        region = describe_region(comparison.wrong)
        return f"Wrong at {inputs.shape}, with {inputs.description}: {region}"

    def locate(self, failure: Failure, shape: Shape, dtype: str, values: str = "") -> Failure:
        failure.shape = shape.sizes
        if failure.kind != "compile":
            failure.details.insert(0, f"Smallest shape seen to fail: {shape} (MxNxK)")
        return failure

    def investigate(self, probe: Probe, case: Case, threads: int, failure: Failure) -> Failure:
        return GemmShrinker(self, probe, case, threads, failure).explain()

    def other_reading(
        self, probe: Probe, numbers: Numbers, failed: Mapping[str, int]
    ) -> Reading | None:
        return other_reading(probe, numbers, failed)


def _past_the_caches() -> int:
    """A size at which `b` outgrows the last cache, since only there can tiling show its worth."""
    cache = host.last_cache_bytes() or 0
    return 3000 if cache < 4 * 3000**2 else 4000


GEMM = Gemm()
