"""Which is faster beyond noise: of two runs, or of several kernels in one run."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

from gemmladder.report.noise import Change, change, paired_change, run_the_same_code
from gemmladder.report.tables import Table, Value
from gemmladder.results.format1 import as_json
from gemmladder.results.outcomes import Counted, Measured, Passed, Skipped, Timed
from gemmladder.results.records import KernelRecord, Timing
from gemmladder.units import figure

COLUMNS = ["track", "kernel", "at", "old (ms)", "new (ms)", "speedup", "verdict", "source"]
_COUNTED = {"faster": "fewer instructions", "slower": "more instructions"}


def source_of(outcome: Timed | Counted) -> str:
    is_disturbed = isinstance(outcome, Measured) and outcome.disturbed
    return outcome.source + ", but disturbed" * bool(is_disturbed)


class Results(NamedTuple):
    """Of one command. Timings took turns, so that each round compares them."""

    records: list[KernelRecord]

    @property
    def timings(self) -> list[Timing]:
        return [record for record in self.records if isinstance(record, Timing)]

    def changes(self) -> Iterator[tuple[Timing, Timing, Change]]:
        """Each pair that passed, the slower first."""
        passed = [one for one in self.timings if isinstance(one.outcome, Passed)]
        compare = paired_change if passed and isinstance(passed[0].outcome, Measured) else change
        for one, other in combinations(passed, 2):
            slow, fast = (one, other) if compare(one, other).speedup >= 1 else (other, one)
            yield slow, fast, compare(slow, fast)

    def fastest(self) -> str | None:
        """The one that beats every other beyond noise. A count is no time."""
        changes = list(self.changes())
        for timing in (one for one in self.timings if isinstance(one.outcome, Timed)):
            own = [(fast, how) for slow, fast, how in changes if timing is slow or timing is fast]
            if own and all(fast is timing and how.verdict == "faster" for fast, how in own):
                return timing.kernel.title
        return None

    def sentences(self) -> Iterator[str]:
        """Of many kernels, only each and the next faster one."""
        changes = list(self.changes())
        for slow, fast, (speedup, verdict, interval) in changes:
            if speedup > min(how.speedup for one, _, how in changes if one is slow):
                continue
            one, other = fast.kernel.title, slow.kernel.title
            within = ", 95% interval {} to {}".format(*map(figure, interval)) if interval else ""
            assert isinstance(fast.outcome, Timed | Counted)
            gain = f"{figure(speedup)}×{within} ({source_of(fast.outcome)})"
            if isinstance(fast.outcome, Counted) or isinstance(slow.outcome, Counted):
                yield f"{other} runs {figure(speedup)}× the warp instructions of {one} (counted)."
            elif run_the_same_code(slow, fast):
                yield f"{one} and {other} run the same code at this shape."
            elif verdict == "faster":
                yield f"{one} is faster than {other}: {gain}."
            else:
                yield f"{one} and {other} cannot be told apart: {gain}."

    def as_json(self) -> dict[str, Any]:
        if len(self.records) == 1:
            return as_json(self.records[0])
        pairs = [
            {"kernel": fast.kernel.title, "over": slow.kernel.title, **how._asdict()}
            for slow, fast, how in self.changes()
        ]
        status = "failed" if any(record.failure for record in self.records) else "passed"
        document = {"status": status, "results": list(map(as_json, self.records))}
        return document | (
            {"comparisons": pairs, "fastest": self.fastest()} if self.timings else {}
        )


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
        (one.track, one.kernel.label, place(one)): one
        for one in ordered
        if not isinstance(one.outcome, Skipped)
    }


def _row(key: tuple[str, str, str], old: Timing | None, new: Timing | None) -> list[Value]:
    both = [one.outcome if one else None for one in (old, new)]
    times = [1e3 * one.seconds if isinstance(one, Timed) else None for one in both]
    sources = " and ".join({one.source: 0 for one in both if isinstance(one, Timed | Counted)})
    speedup, verdict = None, ""
    if old is None or new is None:
        verdict = "only in the old" if old else "only in the new"
    elif old.failure or new.failure:
        verdict = "now passes" if not new.failure else "still fails" if old.failure else "now fails"
    elif _hardware(old) != _hardware(new):
        verdict = "different machines"
    elif old.is_disturbed or new.is_disturbed:
        verdict = "disturbed"
    else:
        how = change(old, new)
        speedup, verdict = how.speedup, "unsure" if how.is_unsure else how.verdict
        verdict = _COUNTED.get(verdict, verdict) if isinstance(new.outcome, Counted) else verdict
    return [*key, *times, speedup, verdict, sources]


def _hardware(timing: Timing) -> object:
    """A count, or a model's time, is the same on any host."""
    environment = timing.environment
    host = (
        environment.machine
        if getattr(timing.outcome, "source", "") in ("measured", "extrapolated")
        else None
    )
    return host, environment.device, environment.libraries.get("timing model")
