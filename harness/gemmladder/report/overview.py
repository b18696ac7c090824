"""What spans the studies: the summary, the machines, the checks and the method."""

from collections.abc import Iterable, Iterator, Sequence

from gemmladder.report.sentences import Step, rivals
from gemmladder.report.tables import Table, Value
from gemmladder.report.view import Cell, View, level_name
from gemmladder.report.words import listed
from gemmladder.results.records import result_key
from gemmladder.results.store import Store
from gemmladder.tracks import TRACKS
from gemmladder.units import duration, figure

TIE = 0.005  # within which the higher level counts as the best


def fastest(cells: Sequence[Cell]) -> Cell | None:
    """At the largest size, in float32 if any is. Counted cells compete on instructions."""

    def speed(cell: Cell) -> float:
        if cell.counters and not cell.timed:
            return 1 / max(cell.counters.total.warp_instructions, 1)
        return cell.gflops

    passed = [cell for cell in cells if cell.timing]
    dtypes = [cell.dtype for cell in cells]
    usual = ["float32"] if "float32" in dtypes else dtypes[:1]
    passed = [cell for cell in passed if cell.dtype in usual] or passed
    passed = [cell for cell in passed if cell.size == max(other.size for other in passed)]
    level = [cell for cell in passed if speed(cell) >= (1 - TIE) * max(map(speed, passed))]
    return max(level, key=lambda cell: cell.kernel.level or 0, default=None)


def _contests(views: Sequence[View]) -> Iterator[list[View]]:
    """For each operation on each machine, the studies from which its best level is taken."""
    for track in TRACKS:
        own = [view for view in views if view.plan.track == track]
        own.sort(key=lambda view: bool(view.chip))  # levels that are set apart come last
        own = [view for view in own if view.plan.study not in ("sweep", "threads")]
        own = [view for view in own if not view.is_counted] or own
        for place in dict.fromkeys((view.subject, view.conditions) for view in own):
            alike = [view for view in own if (view.subject, view.conditions) == place]
            ablations = [view for view in alike if view.plan.study == "ablation"]
            yield (alike[0].track.mixes_dtypes and ablations) or alike


def _winner(contest: Sequence[View]) -> tuple[Cell, View] | None:
    """The fastest at the largest size from which no faster level is missing."""
    every = [cell for view in contest for cell in view.cells]
    able = [cell for view in contest for cell in view.cells if _can_headline(view, cell)]
    leaders = []
    while leader := fastest(able):
        leaders.append(leader)
        able = [cell for cell in able if cell.size < leader.size and cell.dtype == leader.dtype]
    sure = (leader for leader in leaders if not _is_outrun(leader, every))
    best = next(sure, leaders[0] if leaders else None)
    return next(((cell, view) for view in contest for cell in view.cells if cell is best), None)


def _is_outrun(leader: Cell, cells: Sequence[Cell]) -> bool:
    """Whether a level with no time at its size beat it at the largest size that has both."""
    timed = [cell for cell in cells if cell.timing and cell.dtype == leader.dtype]
    own = {cell.size: cell for cell in timed if cell.kernel.name == leader.kernel.name}
    present = {cell.kernel.name for cell in timed if cell.size == leader.size}
    absent = {
        cell.kernel.name: cell
        for cell in sorted(timed, key=lambda cell: cell.size)
        if cell.kernel.name not in present and cell.size in own
    }
    return any(Step(own[cell.size], cell).change.verdict == "faster" for cell in absent.values())


def _untimed(contest: Sequence[View]) -> list[str]:
    """The levels that might be the best, but have no time at any size."""
    cells = [(view.name(cell), cell) for view in contest for cell in view.cells]
    timed = {name for name, cell in cells if cell.timing}
    lost = (name for name, cell in cells if cell.status in ("disturbed", "not run", "skipped"))
    return [name for name in dict.fromkeys(lost) if name not in timed]


def summary(views: Sequence[View], tracks: Iterable[str] = TRACKS) -> Table:
    rows: list[list[Value]] = []
    for track in tracks:
        own, before = [one for one in _contests(views) if one[0].plan.track == track], len(rows)
        for contest in own:
            statuses = {cell.status for view in contest for cell in view.cells}
            if winner := _winner(contest):
                rows.append(_summary_row(*winner, is_of_all=not _untimed(contest)))
            elif reasons := sorted(statuses & {"disturbed", "extrapolated", "not run", "skipped"}):
                text = f"every timing was {listed(reasons, 'or')}"
                rows.append([contest[0].subject, text, *[None] * 5])
        if len(rows) == before:
            rows.append(
                [track.upper(), "no level has passed" if own else "no results", *[None] * 5]
            )
    columns = ["track", "best level", "at", "result", "against its peer", "against its limit"]
    return Table("Each track's best level", "", [*columns, "source"], rows)


def headlines(summary: Table) -> Table:
    """The summary as the document shows it."""
    names = ["track", "best level", "at", "time and speed", "against", "share of peak", "source"]
    rows = [[None if value == "it has none" else value for value in row] for row in summary.rows]
    return summary._replace(columns=names, rows=rows)


def remarks(views: Sequence[View]) -> Iterator[str]:
    """What the summary's table would mislead without."""
    if text := " ".join(one for contest in _contests(views) for one in _remarks(contest)):
        yield text


def _remarks(contest: Sequence[View]) -> Iterator[str]:
    best, view = _winner(contest) or (None, contest[0])
    if any(cell.status == "disturbed" for one in contest for cell in one.cells):
        yield f"The machine was busy, so {view.subject} times that it disturbed are left out."
    failed = [one.name(cell) for one in contest for cell in one.cells if cell.status == "failed"]
    if failed:
        yield f"On the {view.subject}, {listed(failed)} failed."
    if not (best and best.timed):
        return
    if best.slow_peer:
        yield f"At {view.size_text(best)}, {best.slow_peer}"
    beside = [one for one in view.panels[view.panel(best)] if one.timed and one is not best]
    beside = [one for one in beside if _can_headline(view, one)]
    where, name = f"On the {view.subject},", view.name(best)
    if tied := rivals(best, [one for one in beside if one.dtype == best.dtype]):
        yield f"{where} {name} is not clearly faster than {listed(map(view.name, tied), 'or')}."
    other = max(beside, key=lambda one: one.gflops, default=None)
    if other and other.dtype != best.dtype and other.gflops > best.gflops:
        speed = f"{figure(other.gflops)} GFLOP/s ({other.status})"
        yield f"{where} {view.name(other)} reaches {speed}, but in {other.dtype}."
    is_past_peak = (best.timed.peak_share or 0) > 1
    if is_past_peak and best.kernel.declares.get("ERROR_BOUND") in ("split", "tf32"):
        yield f"{where} {name} passes the FMA units' peak, and declares a tensor-core error bound."
    elif best.does_fewer_flops:
        yield (
            f"{where} the speed of {name} counts the flops of the direct method. It does fewer, so "
            "it can pass the peak."
        )


def authorship(views: Sequence[View]) -> Iterator[str]:
    """Which of the kernels came with gemmladder."""
    subjects = dict.fromkeys(view.subject for view in views if view.solutions)
    if subjects and all(len(view.built_in) == len(view.by_kernel) for view in views):
        yield "Every kernel in this report is one of gemmladder's built-in solutions."
    elif subjects:
        yield (
            f"The {listed(list(subjects))} results include gemmladder's built-in solutions, which "
            "are not the author's work. Each chart says whose kernels it shows."
        )
    elif any(view.built_in for view in views):
        yield "O0 is the baseline that was handed out."


def _can_headline(view: View, cell: Cell) -> bool:
    return cell.status != "extrapolated" and not view.original_of(cell)


def _summary_row(cell: Cell, view: View, is_of_all: bool) -> list[Value]:
    result, peer, limit, measured = "", "needs a GPU", "needs a GPU", cell.measured
    if (counted := cell.counters) and not cell.timed:
        result = f"{figure(counted.instructions_per_fma)} instructions an {counted.unit}"
    elif timed := cell.timed:
        result = f"{duration(timed.seconds)}, {figure(view.rate(timed))} {view.rate_unit}"
        peer = f"{figure(cell.ratio)}× {view.peer}" if cell.ratio else "it has none"
        if cell.slow_peer:
            peer = f"no fair {view.peer}"
        peak = "direct peak" if cell.layer else "FMA peak"
        if cell.estimated and any(one.name == "tensor cores" for one in cell.estimated.bounds):
            peak = "tensor cores' peak"
        limit = f"{timed.peak_share:.0%} of the {peak}" if timed.peak_share else ""
        if view.is_memory_bound:
            limit = f"{timed.bandwidth_share:.0%} of the bandwidth"
    source = cell.status + ", noisy" * bool(measured and measured.noisy)
    name = view.name(cell) if is_of_all else f"{view.name(cell)}, of those timed"
    return [view.subject, name, view.panel(cell), result, peer, limit, source]


def machines(views: Sequence[View]) -> Table:
    rows: dict[tuple[Value, ...], None] = {}
    for view in views:
        environment = view.plan.environment
        libraries = ", ".join(
            f"{name} {version}" for name, version in environment.libraries.items()
        )
        rows[view.plan.track.upper(), str(environment.machine), environment.device, libraries] = (
            None
        )
    return Table("The machines", "", ["track", "host", "device", "software"], list(map(list, rows)))


def _levels(views: Sequence[View]) -> Iterator[tuple[View, Cell]]:
    seen = set()
    for view in views:
        for cell in view.cells if view.plan.study != "matmul" else ():
            key = view.subject, view.conditions, cell.kernel.name, cell.kernel.source_hash
            if not cell.kernel.parameters and key not in seen:
                seen.add(key)
                yield view, cell


def levels(views: Sequence[View]) -> Table:
    ideas = {view.name(cell): _idea(cell) for view, cell in _levels(views)}
    return Table("Each level's idea", "", ["level", "idea"], [list(pair) for pair in ideas.items()])


def _idea(cell: Cell) -> str:
    """A starter's docstring begins with the level's name, which the table already has."""
    if cell.status == "not written":
        return "Not written yet."
    title, _, rest = cell.kernel.idea.partition(". ")
    is_its_name = level_name(cell.kernel).endswith(f" {title.lower()}")
    return rest if rest and is_its_name else cell.kernel.idea


def checks(views: Sequence[View], store: Store) -> Table:
    rows: list[list[Value]] = []
    for view, cell in _levels(views):
        check = store.checks.get(result_key(view.plan.track, view.plan.environment, cell.kernel))
        name = [view.subject, view.name(cell)]
        if cell.status == "failed":
            rows.append([*name, "failed", None, None, None, cell.note])
        elif check:
            bound = cell.kernel.declares.get("ERROR_BOUND")
            note = " ".join([f"It declares the {bound} bound."] * bool(bound) + check.notes)
            rows.append(
                [
                    *name,
                    check.outcome.status,
                    check.calls,
                    check.shapes,
                    100 * check.worst_error,
                    note,
                ]
            )
    columns = ["track", "level", "verdict", "calls", "shapes", "worst error (% of bound)", "note"]
    caption = (
        "Measured against a float64 reference, on signed data. Integer cases must match exactly."
    )
    return Table("Checks", caption, columns, rows)


def method(views: Sequence[View]) -> Iterator[str]:
    yield (
        "Every figure has a source. Measured: by a clock, on the hardware named. Counted: exactly, "
        "by an emulator. Modelled: by a timing model. Extrapolated: scaled by flops from a "
        "measurement of a slice of the work, to within an interval. Times from different machines "
        "never share a ratio."
    )
    if any(cell.measured for view in views for cell in view.cells):
        yield (
            "A measured time is the median of rounds in which the levels and a peer (for GEMM, the "
            "vendor's library) take turns, after a warm-up, and its outputs are verified. A level "
            "is called faster than another if it is so by 5%, and the 95% interval of their ratio "
            "leaves out 1. A time that other programs disturbed is left out."
        )
    if any(cell.counters for view in views for cell in view.cells):
        yield (
            "GPU counts come from interpreting the compiler's own PTX. The assembler may "
            "still merge instructions, and the counts take no account of caches."
        )
    if any(cell.estimated for view in views for cell in view.cells):
        yield (
            "Modelled GPU times come from each kernel's machine code and its addresses at the "
            "real size, by a model that is fitted to other people's published times. An interval "
            "held 90% of the times that were left out of the fit. cuBLAS is modelled from its own "
            "published times. Values are checked at small sizes only."
        )
    intervals = {cell.layer.interval_us for view in views for cell in view.cells if cell.layer}
    if widths := sorted(high / low for low, high in filter(None, intervals) if low):
        yield (
            "NPU times come from scheduling the kernel's instructions onto a model of the "
            "chip, which is fitted to published measurements. Each has its own interval, whose "
            f"upper end is here {widths[0]:.1f} to {widths[-1]:.1f} times its lower. Values are "
            "checked on small images, and large ones are modelled from their shapes."
        )
