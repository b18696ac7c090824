"""Two runs side by side: which kernels got faster or slower beyond noise."""

from collections.abc import Iterable

from gemmladder.report.noise import change
from gemmladder.report.tables import Table, Value
from gemmladder.results.records import Timing

COLUMNS = ["track", "kernel", "at", "old (ms)", "new (ms)", "speedup", "verdict", "source"]
_COUNTED = {"faster": "fewer instructions", "slower": "more instructions"}


def comparison(old: Iterable[Timing], new: Iterable[Timing]) -> Table:
    before, after = _latest(old), _latest(new)
    if len(before) == len(after) == 1 and next(iter(before))[2:] == next(iter(after))[2:]:
        before = dict(zip(after, before.values(), strict=True))  # two files, whatever their names
    rows = [_row(key, before.get(key), after.get(key)) for key in sorted({*before, *after})]
    caption = "A counted speedup is that of warp instructions, not of time."
    return Table("Old against new", caption * any("counted" in row for row in rows), COLUMNS, rows)


def _latest(timings: Iterable[Timing]) -> dict[tuple[str, str, str], Timing]:
    def place(timing: Timing) -> str:
        threads = f", {timing.threads} threads" * (timing.threads > 1)
        return f"{'x'.join(map(str, timing.shape.values()))}, {timing.dtype}{threads}"

    ordered = sorted(timings, key=lambda timing: timing.created)
    return {
        (one.track, one.kernel.label, place(one)): one for one in ordered if one.status != "skipped"
    }


def _row(key: tuple[str, str, str], old: Timing | None, new: Timing | None) -> list[Value]:
    times = [1e3 * one.seconds if one and one.seconds else None for one in (old, new)]
    sources = " and ".join(dict.fromkeys(one.source for one in (old, new) if one and one.source))
    speedup, verdict = None, ""
    if old is None or new is None:
        verdict = "only in the old" if old else "only in the new"
    elif old.failure or new.failure:
        verdict = "now passes" if not new.failure else "still fails" if old.failure else "now fails"
    elif _hardware(old) != _hardware(new):
        verdict = "different machines"
    else:
        speedup, verdict = change(old, new)
        verdict = _COUNTED.get(verdict, verdict) if new.counters else verdict
    return [*key, *times, speedup, verdict, sources]


def _hardware(timing: Timing) -> object:
    """A count, or a model's time, is the same on any host."""
    environment = timing.environment
    host = environment.machine if timing.source in ("measured", "extrapolated") else None
    return host, environment.device, environment.libraries.get("timing model")
