"""What a study's figures leave out, or would mislead without."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gemmladder.report.view import Cell, View
from gemmladder.report.words import listed

MOST_REASONS = 2  # for skipping. The appendix has them all
# What is said of one level that has no time, and of several.
_ABSENCES = {
    "failed": ("failed, so it has no time", "failed, so they have no times"),
    "not written": ("is not written yet", "are not written yet"),
    "skipped": ("was skipped", "were skipped"),
    "not run": ("has not been run", "have not been run"),
}


def caveats(view: View) -> Iterator[str]:
    yield from _shared_code(view)
    yield from _other_dtypes(view)
    yield from _absences(view)
    yield from _reasons_for_skipping(view)
    yield from _disturbance(view)
    yield from _slow_peer(view)
    if view.stale:
        names = listed(sorted(view.stale))
        yield f"The results of {names} are stale, since the code has been edited."


def _shared_code(view: View) -> Iterator[str]:
    for cells in view.by_kernel.values():
        originals = {cell.size: other for cell in cells if (other := view.original_of(cell))}
        if originals:
            yield (
                f"At {listed(originals)}, {view.name(cells[0])} runs the code of "
                f"{view.name(originals[min(originals)])}, so the two are not ranked."
            )


def _other_dtypes(view: View) -> Iterator[str]:
    usual = view.cells[0].dtype
    others = [cell for cell in view.passed if cell.dtype != usual]
    if not others or view.track.mixes_dtypes or view.plan.study not in ("ablation", "scaling"):
        return
    for dtype in dict.fromkeys(cell.dtype for cell in others):
        names = listed(view.name(cell) for cell in others if cell.dtype == dtype)
        yield f"The operands of {names} are {dtype}, not {usual}."
    if not view.is_counted and any(cell.ratio for cell in others):
        yield f"Each ratio is to {view.peer} in the level's own dtype."


def _absences(view: View) -> Iterator[str]:
    """Say which levels have no time, and where, if that is not everywhere."""
    by_level = defaultdict(list)
    for cell in view.cells:
        by_level[view.name(cell, with_parameters=True)].append(cell)
    for status, (of_one, of_several) in _ABSENCES.items():
        names_by_place = defaultdict(list)
        for name, cells in by_level.items():
            absent = [cell for cell in cells if cell.status == status]
            if absent:
                names_by_place[_where(view, absent) if absent != cells else ""].append(name)
        for place, names in names_by_place.items():
            yield f"{listed(names)} {of_several if names[1:] else of_one}{place}."


def _where(view: View, cells: Sequence[Cell]) -> str:
    if view.plan.study == "threads":
        counts = [cell.threads for cell in cells]
        return f" on {listed(counts)} {'thread' if counts == [1] else 'threads'}"
    if view.sizes[1:]:
        return f" at {listed(cell.size for cell in cells)}"
    return f" in {listed(cell.dtype for cell in cells)}" if view.track.mixes_dtypes else ""


def _reasons_for_skipping(view: View) -> Iterator[str]:
    """A reason that begins with its kernel's name is said once for all that share it."""
    reasons = defaultdict(list)
    for cell in view.cells:
        if cell.status == "skipped":
            reasons[cell.note.removeprefix(f"{cell.kernel.name} ")].append(cell)
    for reason, cells in list(reasons.items())[:MOST_REASONS]:
        names = list(dict.fromkeys(map(view.name, cells)))
        if reason == cells[0].note:
            yield reason
        elif names[1:] and len(reasons) == 1:
            yield f"Each {reason}"
        else:
            yield f"{names[0]} {reason}"


def _disturbance(view: View) -> Iterator[str]:
    disturbed = [cell for cell in view.cells if cell.status == "disturbed"]
    if not disturbed:
        return
    if not view.passed:
        lost = "no time here can be trusted, and none is shown"
    elif disturbed[1:]:
        lost = f"{len(disturbed)} times{_where(view, disturbed)} cannot be trusted and are left out"
    else:
        lost = f"a time{_where(view, disturbed)} cannot be trusted and is left out"
    yield f"The machine was busy, so {lost}. Run the study again when it is quiet."


def _slow_peer(view: View) -> Iterator[str]:
    """Where some ratios are fair, the sentence names the place that it is about."""
    unfair = [cell for cell in view.cells if cell.slow_peer]
    if not unfair:
        return
    if not any(cell.ratio for cell in view.cells):
        yield f"{unfair[0].slow_peer}"
        return
    for place, reason in {_where(view, [cell]): cell.slow_peer for cell in unfair}.items():
        yield f"{place.strip().capitalize() or 'In some rounds'}, {reason}"
