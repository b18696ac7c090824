"""Counts a GPU kernel's work in the emulator, and models its time."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gemmladder.backends.cuda import counting, modelling
from gemmladder.backends.cuda.protocol import EmulatorRequests
from gemmladder.backends.profiler import Explanation, Profiler
from gemmladder.backends.session import Point
from gemmladder.calls import Binding
from gemmladder.emulators.cuda.chips import ARCHITECTURES, Architecture
from gemmladder.emulators.cuda.timing.counts import Workload
from gemmladder.emulators.cuda.timing.estimates import estimate
from gemmladder.errors import KernelFailed, Skip
from gemmladder.operations.cases import Inputs, Shape
from gemmladder.results.figures import Counters, WarpRequest
from gemmladder.results.outcomes import Counted, Estimated, Outcome
from gemmladder.units import duration, gibibytes

if TYPE_CHECKING:
    from gemmladder.backends.cuda.sessions import EmulatedSession

FORECAST_ABOVE = 100  # times the work of the smallest shape
MOST_MODELLED_BYTES = 2**34  # the memory of the smallest card
# The work up to which the whole call is also run, and counted.
COUNTED_IN_A_TIMING = 256**3
COUNTED_IN_A_PROFILE = 512**3


class Unmodelled(Exception):
    """Why a call has no modelled time."""


class CudaProfiler(Profiler):
    session: "EmulatedSession"

    def estimate(self, point: Point) -> Explanation:
        return self._timed(point, self._counted_shape(point, COUNTED_IN_A_TIMING, "ablation"))

    def explain(
        self, point: Point, timed: Outcome | None, speedup: float | None, stem: Path | None
    ) -> Explanation:
        chip = self._profiled_chip(point)
        found = self._timed(point, self._counted_shape(point, COUNTED_IN_A_PROFILE, "bench"), chip)
        outcome = found.outcome
        assert isinstance(outcome, Counted | Estimated)
        if isinstance(outcome, Estimated):
            outcome.requests = self._costliest_requests(point)
        # A smaller shape's few blocks say nothing of the one that was asked for.
        is_whole = outcome.counters.shape == point.shape.sizes
        multiprocessors = chip.multiprocessors if is_whole else 0
        findings = [*modelling.findings(outcome)] if isinstance(outcome, Estimated) else []
        findings += counting.findings(outcome.counters, multiprocessors)
        return found._replace(findings=findings)

    def beside_measured(self, point: Point) -> list[str]:
        card = self.session.backend.card
        try:
            launches = self.launches(point)
        except (Unmodelled, Skip):
            return []
        assert card
        seconds, low, high = map(duration, estimate(launches, card))
        return [f"Modelled for the {card.title}: {seconds}, from {low} to {high}."]

    def launches(self, point: Point) -> list[Workload]:
        """Return what each launch of one call asks of the backend's card."""
        session = self.session
        card = session.backend.card
        shape = point.shape
        if not card:
            raise Unmodelled(session.backend.why_unmodelled)
        if shape.bytes > MOST_MODELLED_BYTES:
            raise Skip(f"{shape} does not fit in a GPU's memory: it takes {gibibytes(shape.bytes)}")
        inputs = Inputs(shape, [], dtype=point.dtype, description="no values")
        binding = session.binding(shape, point.dtype)
        try:
            metered = session.metered(inputs, binding, card)
        except KernelFailed as failed:
            if failed.failure.kind == "launch":
                if card.arch == session.arch:
                    raise
                self._require_launch_on_its_own_chip(inputs, binding)
            raise Unmodelled(f"as the {card.title}, {failed.failure.message}") from None
        if not metered.launches:
            raise Unmodelled(metered.gap or "it launches nothing")
        if any(min(work) < 0 or min(work.blocks, work.resident) < 1 for work in metered.launches):
            session.worker.reject()
        return metered.launches

    def _require_launch_on_its_own_chip(self, inputs: Inputs, binding: Binding) -> None:
        """A launch that only a smaller card refuses is no fault."""
        try:
            self.session.metered(inputs, binding, modelling.usual_card(self.session.arch))
        except KernelFailed as failed:
            if failed.failure.kind == "launch":
                raise

    def count(self, shape: Shape, dtype: str, chip: Architecture | None = None) -> Counters:
        return self._counted_call(shape, dtype, chip).counters

    def _counted_call(
        self, shape: Shape, dtype: str, chip: Architecture | None, may_shrink: bool = False
    ) -> modelling.CountedCall:
        """Run one call with the counters on. A large one waits for a forecast from a small one.

        If that is too long and it `may_shrink`, the small one's counts are returned.
        """
        session = self.session
        operation = session.operation
        rng = np.random.default_rng(session.options.used_seed)
        chip = chip or ARCHITECTURES[session.backend.arch]
        small = shape
        while smaller := operation.smaller(small):
            small = smaller
        for size in (small, shape) if shape.flops > FORECAST_ABOVE * small.flops else (shape,):
            session.use(chip.name, counts=True, multiprocessors=chip.multiprocessors)
            inputs = operation.typical(size, rng).rounded_to(dtype)
            trial = session.attempt(inputs)
            if trial.failure:
                raise KernelFailed(trial.failure)
            expected = session.worker.elapsed * shape.flops / size.flops
            if size != shape and expected > 2 * session.options.timeout:
                if may_shrink:
                    break
                raise Skip(
                    f"emulating {session.kernel.info.name} at {shape} would take about "
                    f"{expected:.0f} s: choose a smaller shape, or raise --timeout"
                )
            session.allow(4 * expected)
        tally = session.observed().tally or {}
        try:
            counted = counting.counters(tally, operation, size, session.arch)
        except (ValueError, LookupError, TypeError):
            session.worker.reject()
        session.use(session.backend.arch)
        return modelling.CountedCall(counted, inputs, operation.error_ulps(inputs, trial.outputs))

    def _costliest_requests(self, point: Point) -> list[WarpRequest]:
        session = self.session
        card = session.backend.card
        assert card
        inputs = Inputs(point.shape, [], dtype=point.dtype, description="no values")
        binding = session.binding(point.shape, point.dtype)
        return session.request_at(inputs, EmulatorRequests.costliest_requests, binding, card)

    def _profiled_chip(self, point: Point) -> Architecture:
        """Return the modelled card's, so that a profile's counts and times are of one card."""
        backend = self.session.backend
        own = ARCHITECTURES[backend.arch]
        if not backend.card or self.session.options.arch not in (None, backend.card.arch):
            return own
        try:
            self.launches(point)
        except Unmodelled:  # it may not even run there, and no card's time will be shown
            return own
        return backend.card.architecture

    def _counted_shape(self, point: Point, most_work: int, purpose: str) -> Shape:
        operation = self.session.operation
        if operation.effort(point.shape) <= most_work or not self.session.backend.card:
            return point.shape
        return operation.at_size(operation.usual_sizes(purpose, self.session.pace)[0])

    def _timed(self, point: Point, counted: Shape, chip: Architecture | None = None) -> Explanation:
        try:
            launches = self.launches(point)  # first, since it chooses what an autotuner counts
        except Unmodelled as reason:
            note = f"It has no modelled time: {str(reason).rstrip('.')}."
            counters = self.count(counted, point.dtype, chip)
            return Explanation(Counted(counters=counters), notes=[note])
        call = self._counted_call(counted, point.dtype, chip, may_shrink=True)
        card = self.session.backend.card
        assert card
        estimated = modelling.estimated(launches, card, point, call)
        return Explanation(estimated, notes=self.session.tuner.notes)
