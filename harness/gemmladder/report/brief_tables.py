"""A study as the short table in the report's body. The appendix has every column."""

from gemmladder.report.tables import Table, Value, title
from gemmladder.report.view import Cell, View
from gemmladder.units import figure

BEST_CANDIDATES = 5


def brief_table(view: View) -> Table:
    by_size = view.plan.study in ("scaling", "channels", "threads")
    columns, rows, about = _by_size(view) if by_size else _by_kernel(view)
    source = "Modelled" if view.is_modelled else "Measured"
    caption = f"{source} times in milliseconds{about}."
    if any(cell.status == "extrapolated" for cell in view.cells):
        caption += " ≈ marks what is extrapolated."
    kept = [n for n in range(len(columns)) if any(row[n] is not None for row in rows)]
    rows = [[row[n] for n in kept] for row in rows]
    return Table(title(view), caption, [columns[n] for n in kept], rows)


def _figure(value: float | None, source: str) -> Value:
    return f"≈ {figure(value)}" if value and source == "extrapolated" else value


def _time(cell: Cell | None) -> Value:
    if cell and cell.timed:
        return _figure(1e3 * cell.timed.seconds, cell.status)
    return cell.status if cell else None


def _by_size(view: View) -> tuple[list[str], list[list[Value]], str]:
    """A row for each size or count of threads, and a column for each kernel and the peer."""
    along = "threads" if view.plan.study == "threads" else "size"
    rows: list[list[Value]] = []
    for place in sorted({getattr(cell, along) for cell in view.cells}):
        here = {cell.kernel.name: cell for cell in view.cells if getattr(cell, along) == place}
        peers = view.peer_speeds(list(here.values()))
        peer = 1e3 * sorted(one.seconds for one in peers)[len(peers) // 2] if peers else None
        rows.append([place, *(_time(here.get(name)) for name in view.by_kernel), peer])
    first = "channels" if view.plan.study == "channels" else along
    names = [view.with_dtype(view.name(cell), cell) for cell, *_ in view.by_kernel.values()]
    about = f", at {view.size_text(view.cells[0])}" * (along == "threads")
    return [first, *names, view.drawn_peer], rows, about


def _by_kernel(view: View) -> tuple[list[str], list[list[Value]], str]:
    """A row for each kernel, and a few columns for each size or dtype."""
    study, columns, about = view.plan.study, ["level"], ""
    rows: dict[str, list[Value]] = {}
    kernels = {cell.kernel.label: cell for cell in view.cells}
    if study == "sweep":
        size = max(cell.size for cell in view.passed)
        ranked = sorted((c for c in view.passed if c.size == size), key=lambda cell: -cell.gflops)
        leaders = {cell.kernel.label: cell for cell in ranked[:BEST_CANDIDATES]}
        if len(leaders) < len(kernels):
            about = f", of the best {len(leaders)} at size {size}"
        kernels = leaders
    for label, cell in kernels.items():
        settings = ", ".join(f"{name}={value}" for name, value in cell.kernel.parameters.items())
        rows[label] = [", ".join(filter(None, [view.with_dtype(view.name(cell), cell), settings]))]
    for panel in view.panels.values():
        where = _where(view, panel[0])
        columns += [f"{name}{where}" for name in ("time", "speedup", f"ratio to {view.peer}")]
        here = {cell.kernel.label: cell for cell in panel}
        for label, row in rows.items():
            row += _figures(view, here[label]) if label in here else [None] * 3
    return columns, list(rows.values()), about


def _figures(view: View, cell: Cell) -> list[Value]:
    speedup = view.speedup(cell) if view.plan.study in ("ablation", "matmul") else None
    return [_time(cell), _figure(*speedup) if speedup else None, _figure(cell.ratio, cell.status)]


def _where(view: View, cell: Cell) -> str:
    """What sets its panel apart from the others."""
    has_dtypes = view.track.mixes_dtypes and len({one.dtype for one in view.cells}) > 1
    return f" at {cell.size}" * (len(view.sizes) > 1) + f" in {cell.dtype}" * has_dtypes
