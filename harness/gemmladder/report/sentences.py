"""What a study's results show, in words. They say what happened, and `reasons.py` says why."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from operator import attrgetter
from typing import NamedTuple

from gemmladder.report.caveats import caveats
from gemmladder.report.counter_tables import MEASURES
from gemmladder.report.noise import LEAST_MEASURED, Change, change, is_small
from gemmladder.report.view import Cell, View, shape_text
from gemmladder.report.words import listed, times
from gemmladder.units import duration, figure, plural

_BREAK = "\f"  # between paragraphs
_speed = attrgetter("gflops")


class Step(NamedTuple):
    """From one level to a later one, under the same conditions."""

    old: Cell
    new: Cell

    @property
    def change(self) -> Change:
        assert self.old.timing and self.new.timing
        return change(self.old.timing, self.new.timing)


def paragraphs(view: View) -> list[str]:
    readers = {
        "scaling": _scaling,
        "channels": _scaling,
        "threads": _threads,
        "sweep": _sweep,
        "cublas": _against_peer,
        "tiles": _against_peer,
    }
    read = _counted if view.is_counted else readers.get(view.plan.study, _ablation)
    text = " ".join([*read(view), _BREAK, *caveats(view)])
    return [part.strip() for part in text.split(_BREAK) if part.strip()]


def rivals(best: Cell, cells: Sequence[Cell]) -> list[Cell]:
    """Return those that it does not clearly beat, with itself."""
    return [cell for cell in cells if Step(cell, best).change.verdict != "faster"]


def steps_among(cells: Sequence[Cell]) -> list[Step]:
    """A level that goes back to an earlier dtype is a step from the last level in that."""
    steps = []
    for place, cell in enumerate(cells[1:], start=1):
        alike = [one for one in cells[:place] if one.dtype == cell.dtype] or cells[:place]
        steps.append(Step(alike[-1], cell))
    return steps


def _has_gaps(cells: Sequence[Cell]) -> bool:
    """Whether something that has been written has no time, and so might be the fastest."""
    return any(not cell.timed and cell.status != "not written" for cell in cells)


def _source(view: View, *cells: Cell) -> str:
    if any(cell.status == "extrapolated" for cell in cells):
        return "extrapolated"
    return "modelled" if view.is_modelled else "measured"


def _ablation(view: View) -> Iterator[str]:
    for cells in view.panels.values():
        timed = [cell for cell in cells if cell.timed and not view.original_of(cell)]
        if len(timed) < 2:
            continue
        where = f"At {view.size_text(timed[0])}"
        if view.track.mixes_dtypes:
            where += f" in {timed[0].dtype}"
        yield f"{_BREAK}{where}, {_leaders(view, timed, _has_gaps(cells))}"
        steps = steps_among(timed)
        yield from _largest_gains(view, steps, _has_gaps(cells))
        yield from _other_steps(view, steps)


def _leaders(view: View, timed: list[Cell], has_gaps: bool) -> str:
    """Levels that cannot be told apart lead together."""
    lowest = timed[0]
    best = max(timed, key=_speed)
    assert best.timed
    tied = rivals(best, timed)
    time = duration(best.timed.seconds)
    gain = f"{times(Step(lowest, best).change.speedup)} the speed of {view.name(lowest)}"
    if lowest in tied:
        figures = f"{time} ({best.status})"
    elif _source(view, lowest, best) == best.status:
        figures = f"{time}, {gain} ({best.status})"
    else:
        figures = f"{time} ({best.status}), about {gain} (extrapolated)"
    among = " among those timed" if has_gaps else ""
    if len(tied) == 1:
        return f"{view.name(best)} is the fastest{among}: {figures}."
    if view.is_modelled:
        doubt = "too close for the model"
    elif any(Step(cell, best).change.is_unsure for cell in tied):
        doubt = "too unsteady"
    else:
        doubt = "too close"
    names = listed(map(view.name, tied))
    return f"{names} lead{among}, {doubt} to rank. Their best time is {figures}."


def _from_to(view: View, step: Step) -> str:
    return f"from {view.name(step.old)} to {view.name(step.new)}"


def _speedup(view: View, step: Step, factor: float | None = None) -> str:
    about = "about " if _source(view, *step) == "extrapolated" else ""
    return about + times(factor or step.change.speedup)


def _largest_gains(view: View, steps: list[Step], has_gaps: bool) -> Iterator[str]:
    gains = [step for step in steps if step.change.verdict == "faster"]
    if not gains or len(steps) == 1:  # a lone step's gain is the leader's
        return
    best = max(gains, key=lambda step: step.change.speedup)
    most = best.change.speedup
    largest = [step for step in gains if is_small(most / step.change.speedup)]
    if has_gaps or any(step.change.speedup > most for step in steps):  # another may be larger
        yield f"The step {_from_to(view, best)} is a clear gain: {_speedup(view, best)}."
    elif largest[1:]:
        each = (f"{_from_to(view, step)} ({_speedup(view, step)})" for step in largest)
        yield f"The largest steps are {listed(each)}."
    else:
        yield f"The step {_from_to(view, best)} gains most: {_speedup(view, best)}."


def _other_steps(view: View, steps: list[Step]) -> Iterator[str]:
    level = []
    unsure = []
    for step in steps:
        speedup, verdict, _ = step.change
        if verdict == "slower":
            longer = f"taking {_speedup(view, step, 1 / speedup)} as long"
            yield f"{view.name(step.new)} is slower than {view.name(step.old)}, {longer}."
        elif verdict != "faster" and max(speedup, 1 / speedup) <= LEAST_MEASURED:
            level.append(_from_to(view, step))
        elif verdict != "faster":
            unsure.append(f"{_from_to(view, step)} ({_speedup(view, step)})")
    difference = "no clear difference" if view.is_modelled else "no measurable difference"
    if level[1:]:
        yield f"The steps {listed(level)} make {difference}."
    elif level:
        yield f"The step {level[0]} makes {difference}."
    doubt = "inside the model's error" if view.is_modelled else "too unsteady to rely on"
    if unsure[1:]:
        yield f"The steps {listed(unsure)} are {doubt}."
    elif unsure:
        yield f"The step {unsure[0]} is {doubt}."


def _scaling(view: View) -> Iterator[str]:
    curves = [[cell for cell in cells if cell.timed] for cells in view.by_kernel.values()]
    curves = list(filter(None, curves))
    if not curves:
        return
    for cells in curves:
        yield _curve(view, cells)
    crossings = [text for pair in combinations(curves, 2) for text in _crossings(view, *pair)]
    if view.peer:
        crossings += [text for cells in curves for text in _crossings_with_peer(view, cells)]
    yield from crossings
    if not crossings and curves[1:] and view.sizes[1:] and not _has_gaps(view.cells):
        yield "No two curves clearly cross."
    source = _source(view)
    if any(cell.status == "extrapolated" for cells in curves for cell in (cells[0], cells[-1])):
        source += ", or extrapolated where they are marked ≈"
    yield f"These figures are {source}."


def _curve(view: View, cells: list[Cell]) -> str:
    def marked(cell: Cell, text: str) -> str:
        return f"≈{text}" if cell.status == "extrapolated" else text

    first = cells[0]
    last = cells[-1]
    start = f"{first.size} channels" if view.plan.study == "channels" else f"size {first.size}"
    speed = marked(first, figure(view.rate(first.timed)))
    text = f"{view.name(first)} does {speed} {view.rate_unit} at {start}"
    if last is not first:
        text += f" and {marked(last, figure(view.rate(last.timed)))} at {last.size}"
    if last.ratio:
        text += f", where it has {marked(last, times(last.ratio))} the speed of {view.peer}"
    return f"{text}."


def _crossings(view: View, first: list[Cell], second: list[Cell]) -> Iterator[str]:
    steps = [Step(a, b) for a in first for b in second if a.size == b.size]
    verdicts = [(step.new.size, step.change.verdict) for step in steps]
    leads = [(size, verdict) for size, verdict in verdicts if verdict in ("faster", "slower")]
    yield from _overtakes(leads, view.name(second[0]), view.name(first[0]))


def _crossings_with_peer(view: View, cells: list[Cell]) -> Iterator[str]:
    intervals = [
        (cell.size, cell.rated.ratio_interval)
        for cell in cells
        if cell.rated and cell.ratio and max(cell.ratio, 1 / cell.ratio) > LEAST_MEASURED
    ]
    leads = [
        (size, "faster" if ends[0] > 1 else "slower")
        for size, ends in intervals
        if ends and not ends[0] <= 1 <= ends[1]
    ]
    yield from _overtakes(leads, view.name(cells[0]), str(view.peer))


def _overtakes(leads: Sequence[tuple[int, str]], one: str, other: str) -> Iterator[str]:
    for (before, was), (after, now) in pairwise(leads):
        if was != now:
            winner, loser = (one, other) if now == "faster" else (other, one)
            yield f"{winner} overtakes {loser} between {before} and {after}."


def _threads(view: View) -> Iterator[str]:
    for cells in view.by_kernel.values():
        timed = [cell for cell in cells if cell.timed and not view.original_of(cell)]
        if len(timed) > 1:
            fewest = timed[0]
            most = timed[-1]
            gain = times(most.gflops / fewest.gflops)
            yield (
                f"On {plural(most.threads, 'thread')} {view.name(most)} has {gain} its speed on "
                f"{plural(fewest.threads, 'thread')} ({_source(view, fewest, most)})."
            )


def _against_peer(view: View) -> Iterator[str]:
    if view.plan.study != "cublas" or not any(cell.ratio for cell in view.cells):
        return
    yield f"Each level's speed is given as a share of {view.peer}'s, and both are {_source(view)}."
    for cells in view.by_kernel.values():
        if shares := [_share(cell) for cell in cells if cell.ratio]:
            yield f"In {cells[0].dtype}, {view.name(cells[0])} has {listed(shares)}."
            yield from _errors(view, cells[-1])


def _share(cell: Cell) -> str:
    assert cell.ratio
    percent = f"{cell.ratio:.0%}" if cell.ratio >= 0.1 else f"{figure(100 * cell.ratio)}%"
    source = " (extrapolated)" if cell.status == "extrapolated" else ""
    return f"{percent} at {cell.size}{source}"


def _errors(view: View, cell: Cell) -> Iterator[str]:
    """Give the error of a level that has a bound of its own, beside its peer's."""
    rated = cell.rated
    if not (rated and rated.peer and "ERROR_BOUND" in cell.kernel.declares):
        return
    if rated.error_ulps is None or rated.peer.error_ulps is None:
        return
    own = figure(rated.error_ulps)
    of_peer = figure(rated.peer.error_ulps)
    if cell.estimated:
        yield (
            f"In the emulator at {shape_text(cell.estimated.counters.shape)}, its error is {own} "
            f"ulps, beside {of_peer} for {view.peer} (modelled as float32 FMAs in order)."
        )
    else:
        yield f"At {cell.size} its error is {own} ulps, beside {of_peer} for {view.peer}."


def _settings(cell: Cell) -> str:
    return listed(f"{name}={value}" for name, value in cell.kernel.parameters.items())


def _sweep(view: View) -> Iterator[str]:
    for cells in view.by_kernel.values():
        for size in view.sizes:
            yield _BREAK
            yield from _best_choice(view, [cell for cell in cells if cell.size == size])


def _best_choice(view: View, choices: list[Cell]) -> Iterator[str]:
    timed = sorted((cell for cell in choices if cell.timed), key=_speed)
    if len(timed) < 2:
        return
    *others, best = timed
    worst = others[0]
    among = f" of the {len(timed)} choices that were timed" if _has_gaps(choices) else ""
    yield (
        f"At size {best.size}, the best time{among or ' of ' + view.name(best)} is with "
        f"{_settings(best)}. That has {times(best.gflops / worst.gflops)} the speed of the "
        f"slowest, {_settings(worst)} ({_source(view, worst, best)})."
    )
    tied = len(rivals(best, others))
    if not tied:
        yield "It is clearly ahead of the rest of them." if among else "It is clearly the best."
    elif tied == len(others):
        yield "It is not clearly ahead of any of the others."
    else:
        yield f"It is not clearly ahead of {tied} of the other {len(others)}."


def _counted(view: View) -> Iterator[str]:
    cells = [cell for cell in view.cells if cell.counters and cell.size == view.sizes[-1]]
    if len(cells) < 2:
        return
    for name, measure in list(MEASURES.items())[:3]:
        values = [measure(cell.counters) for cell in cells if cell.counters]
        if view.plan.study == "sweep":
            yield f"The candidates' {name} run from {figure(min(values))} to {figure(max(values))}."
        else:
            yield from _counted_steps(view, name, list(zip(cells, values, strict=True)))
    yield f"These are counts at {view.sizes[-1]}, and not times."


def _counted_steps(view: View, name: str, counts: list[tuple[Cell, float]]) -> Iterator[str]:
    falls = [(old / new, a, b) for (a, old), (b, new) in pairwise(counts) if old and new]
    if not falls:
        return
    most, before, after = max(falls, key=lambda fall: fall[0])
    if most > LEAST_MEASURED:
        yield f"From {view.name(before)} to {view.name(after)}, {name} fall most: by {times(most)}."
    for factor, before, after in falls:
        if 1 / factor > LEAST_MEASURED:
            yield f"{view.name(after)} has {times(1 / factor)} the {name} of {view.name(before)}."
