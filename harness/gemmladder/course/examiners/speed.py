"""Holds a measured ratio against a threshold, and decides only what the run can bear."""

from pathlib import Path

from gemmladder.backends.session import Point
from gemmladder.course.examiners import Finding, passing
from gemmladder.engine.engine import Engine
from gemmladder.engine.rounds import SLICE_ERROR, exceeds_threads
from gemmladder.engine.timing import Effort
from gemmladder.errors import Skip
from gemmladder.results.outcomes import Measured
from gemmladder.units import figure, plural

# The median of three rounds is not swayed by a suspension in one of them.
USUAL = Effort(budget=2, precision=0.05, longest_call=3, least_rounds=3, finds_ceilings=False)
CLOSE_CALL = USUAL._replace(budget=8, precision=0.01)
# A run's own interval leaves out what differs between runs, such as where its arrays lie.
BETWEEN_RUNS = 1.05
DISTURBED = "Other programs disturbed its timing, so it is timed again on the next run."


def measured_award(
    engine: Engine, point: Point, at_least: float, advice: str, peer_file: Path | None = None
) -> Finding:
    timed = _measure(engine, point, USUAL, peer_file)
    if timed.disturbed:  # most disturbances are brief
        timed = _measure(engine, point, USUAL, peer_file)
    low, high = _interval(timed)
    if not timed.disturbed and low < at_least <= high:
        timed = _measure(engine, point, CLOSE_CALL, peer_file)
        low, high = _interval(timed)
    if timed.disturbed:
        return Finding("pending", DISTURBED, retry=True)
    if engine.track.has_threads and exceeds_threads(timed.cores_used or 0, point.threads):
        return Finding("failed", f"It used more than its {plural(point.threads, 'thread')}.")
    assert timed.ratio
    seen = f"It reached {figure(timed.ratio)}× at {point.shape} ({timed.source}, in the same run)."
    if low < at_least <= high:
        doubt = f"Another run could give {figure(low)} to {figure(high)}: too close to call."
        return Finding("pending", f"{seen} {doubt}", timed.ratio)
    return Finding.of(low >= at_least, seen, advice, timed.ratio)


def _measure(engine: Engine, point: Point, effort: Effort, peer_file: Path | None) -> Measured:
    (timing,) = engine.time([point], effort, peer_file)
    timed = passing(timing).outcome
    if timing.slow_peer:
        raise Skip(timing.slow_peer.rstrip("."))
    assert isinstance(timed, Measured)
    return timed


def _interval(timed: Measured) -> tuple[float, float]:
    """Too few rounds for an interval, or a slice of the shape, leave a wide one."""
    assert timed.ratio
    low, high = timed.ratio_interval or (timed.ratio / SLICE_ERROR, timed.ratio * SLICE_ERROR)
    return low / BETWEEN_RUNS, high * BETWEEN_RUNS
