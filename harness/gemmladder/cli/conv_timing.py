"""The timed half of `npu/test_harness.py`: the courses' lines, and their limits."""

from dataclasses import dataclass, field
from pathlib import Path

from gemmladder import defaults
from gemmladder.backends.nki.options import NkiOptions
from gemmladder.course.assignment import Assignment
from gemmladder.course.assignment_file import load_assignment
from gemmladder.course.limits import verdict
from gemmladder.engine.engine import Engine
from gemmladder.engine.timing import Effort
from gemmladder.kernels.kernel import Kernel
from gemmladder.operations.conv2d.cases import COURSE_SHAPE
from gemmladder.report.display import Display
from gemmladder.results.figures import Layer
from gemmladder.results.outcomes import Failure, Traced
from gemmladder.units import between

COURSE_OF_CHIP = {"trn1": "cs521", "trn2": "cs149-2025"}


@dataclass
class Performance:
    """`name` is that of --profile, which may be empty, or None without that flag."""

    engine: Engine
    kernel: Kernel
    display: Display
    name: str | None
    rules: Assignment | None
    results: list[dict[str, object]] = field(default_factory=list)
    failure: Failure | None = None

    @property
    def has_failed(self) -> bool:
        return bool(self.failure) or any(one["verdict"] == "failed" for one in self.results)

    def run(self, maxpool: bool) -> None:
        profiles = {}
        has_bfloat16 = self.name is not None or NkiOptions.of(self.engine.options).bfloat16
        for pool in (1, 2) if maxpool else (1,):
            for dtype in ("float32", "float16", *["bfloat16"] * has_bfloat16):
                what = f"{'with' if pool > 1 else 'no'} maxpool, {dtype}" if maxpool else dtype
                self.display.say(f"\nComparing performance with reference kernel ({what})...")
                point = self.engine.point(self.kernel, COURSE_SHAPE._replace(pool=pool), 1, dtype)
                name = self.name or defaults.OUT / self.kernel.info.name
                stem = None if self.name is None else Path(f"{name}{'_pool' * (pool > 1)}_{dtype}")
                profile = self.engine.profile(point, Effort(0, 0, 0), stem)
                if not isinstance(profile.outcome, Traced):
                    self.failure = profile.failure
                    self.display.record(profile)
                    return
                profiles[dtype + " pooled" * (pool > 1)] = profile.outcome
                self._judge(profile.outcome.layer, dtype, pool)
        if self.name is not None:
            self.display.layers(self.kernel.info, profiles)

    def _judge(self, layer: Layer, dtype: str, pool: int) -> None:
        course = (self.rules or load_assignment(COURSE_OF_CHIP[layer.chip])).npu
        applies = course and course.chip == layer.chip
        say, limit = self.display.say, course.limit_us(dtype, pool) if course and applies else None
        say(f"Execution Time for student implementation: {layer.latency_us:.0f} μs", end="")
        say(f" ({layer.source})")
        outcome = verdict(layer.latency_us, limit, layer.interval_us) if limit else None
        if outcome == "passed":
            say(f"Performance test passed 😍 The limit is {limit} μs.")
        elif outcome == "failed":
            say(f"Performance requirement not met: need to be under {limit} μs")
            say("Performance test failed 😢")
        elif outcome and layer.interval_us:
            say(
                f"Too close to call 🧐 The limit of {limit} μs is within the model's interval of "
                f"{between(*layer.interval_us)}, so only a device can tell."
            )
        else:
            say("The course sets no limit for this dtype.")
        figures = layer.model_dump(mode="json", include=set(Layer.model_fields) - {"timeline"})
        self.results.append(
            {"dtype": dtype, "pool": pool, "limit_us": limit, "verdict": outcome, **figures}
        )
