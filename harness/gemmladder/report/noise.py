"""Whether two timings differ by more than their noise."""

from typing import Literal, NamedTuple

from gemmladder.results.outcomes import Counted, Estimated, Extrapolated, Measured, Modelled, Timed
from gemmladder.results.records import Timing
from gemmladder.results.statistics import Ratio, median_interval

LEAST_MEASURED = 1.05  # two processes that run one kernel can differ by nearly this
LEAST_EXACT = 1.005
FEW_ROUNDS = 1.15  # what a time may be out by, where there were too few rounds for an interval


class Change(NamedTuple):
    speedup: float
    verdict: Literal["faster", "slower", "within noise", "unchanged"]
    interval: tuple[float, float] | None = None

    @property
    def is_unsure(self) -> bool:
        """The gap is too wide to be called noise, and too unsteady to be called a difference."""
        return self.verdict == "within noise" and not is_small(self.speedup)


def is_small(speedup: float) -> bool:
    return max(speedup, 1 / speedup) <= FEW_ROUNDS


def change(old: Timing, new: Timing) -> Change:
    """Drift must not pass for a change: the rounds must agree, or else the ratios to the peer."""
    before, after = old.outcome, new.outcome
    if isinstance(before, Counted) or isinstance(after, Counted):
        assert isinstance(before, Counted | Estimated) and isinstance(after, Counted | Estimated)
        counts = [max(one.counters.total.warp_instructions, 1) for one in (before, after)]
        return _exact(counts[0] / counts[1])
    assert isinstance(before, Timed) and isinstance(after, Timed)
    speedup = before.seconds / after.seconds
    if isinstance(after, Estimated):
        return _measured(speedup, max(speedup, 1 / speedup) >= after.tie)
    if isinstance(before, Modelled) and isinstance(after, Modelled):
        return _modelled(speedup, before.layer.interval_us, after.layer.interval_us)
    slow, fast = (before, after) if speedup > 1 else (after, before)
    is_clear = _times(fast)[1] < _times(slow)[0] and max(speedup, 1 / speedup) > LEAST_MEASURED
    if type(slow) is Measured and type(fast) is Measured:
        if slow.run and slow.run == fast.run:
            agreed = paired_change(old, new).verdict == _measured(speedup, True).verdict
            is_clear = agreed and max(speedup, 1 / speedup) > LEAST_MEASURED
        elif old.dtype == new.dtype:
            is_clear &= _ratios(fast)[0] > _ratios(slow)[1]
    return _measured(speedup, is_clear and not run_the_same_code(old, new))


def paired_change(old: Timing, new: Timing) -> Change:
    """Of two that took turns. With too few rounds for an interval, it takes a wide margin."""
    assert isinstance(old.outcome, Measured) and isinstance(new.outcome, Measured)
    speedup, interval = Ratio.of(old.outcome.samples, new.outcome.samples)
    low, high = interval or (speedup / FEW_ROUNDS**2, speedup * FEW_ROUNDS**2)
    is_clear = not low <= 1 <= high and max(speedup, 1 / speedup) > LEAST_MEASURED
    if Extrapolated in (type(old.outcome), type(new.outcome)):
        return change(old, new)
    is_clear &= not run_the_same_code(old, new)
    return _measured(speedup, is_clear)._replace(interval=interval)


def run_the_same_code(one: Timing, other: Timing) -> bool:
    return any(
        isinstance(a.outcome, Measured) and a.outcome.same_code_as == b.kernel.name
        for a, b in ((one, other), (other, one))
    )


def _ratios(timed: Measured) -> tuple[float, float]:
    """Even a slow peer shows the machine's drift."""
    ratio = timed.ratio or timed.peer.seconds / timed.seconds
    return timed.ratio_interval or (ratio / FEW_ROUNDS, ratio * FEW_ROUNDS)


def _measured(speedup: float, is_clear: bool) -> Change:
    return Change(
        speedup, "within noise" if not is_clear else "faster" if speedup > 1 else "slower"
    )


def _modelled(
    speedup: float, before: tuple[float, float] | None, after: tuple[float, float] | None
) -> Change:
    """The model tells two times apart only where their intervals do not overlap."""
    exact = _exact(speedup)
    if exact.verdict == "unchanged" or not (before and after):
        return exact
    return _measured(speedup, before[1] < after[0] or after[1] < before[0])


def _exact(speedup: float) -> Change:
    is_level = max(speedup, 1 / speedup) < LEAST_EXACT
    return Change(speedup, "unchanged" if is_level else "faster" if speedup > 1 else "slower")


def _times(timed: Timed) -> tuple[float, float]:
    if not isinstance(timed, Measured):  # a device's 99th percentile
        return timed.seconds / LEAST_MEASURED, timed.seconds
    if isinstance(timed, Extrapolated) and timed.interval:
        return timed.interval
    return median_interval(timed.samples) or (
        timed.seconds / FEW_ROUNDS,
        timed.seconds * FEW_ROUNDS,
    )
