"""One chart for each study."""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gemmladder.report import style
from gemmladder.report.counter_charts import counted_bars, counted_curves
from gemmladder.report.view import Cell, View, level_name
from gemmladder.results.outcomes import EstimatedPeer, Extrapolated, Speed, Timed
from gemmladder.units import duration, figure

LOG_RANGE = 100  # of speedups, beyond which a linear axis would hide the first steps

Reading = Callable[
    [Timed | Speed | EstimatedPeer, Timed], float
]  # of a speed, and the timing that it is in


def study_chart(view: View) -> Figure:
    draw = {"ablation": _ablation, "scaling": _scaling, "threads": _threads, "sweep": _sweep}
    draw |= {
        "matmul": _ablation,
        "channels": _scaling,
        "cublas": _against_peer,
        "tiles": _against_peer,
    }
    if view.is_counted:
        draw = {"ablation": counted_bars, "scaling": counted_curves, "sweep": counted_bars}
    return draw[view.plan.study](view)


def _key(view: View, extrapolated: str) -> str:
    if view.is_modelled:
        return "Modelled, not measured."
    what = "Measured medians" if view.peer else "Measured 99th percentiles"
    mixed = any(cell.status == "extrapolated" for cell in view.cells)
    return f"{what}, except {extrapolated}: extrapolated." if mixed else f"{what}."


def _ablation(view: View) -> Figure:
    span = "the model's 90% interval" if view.is_modelled else "the quartiles"
    key = _key(view, "hatched bars") + f" Whiskers span {span}." * bool(view.peer)
    height = 1.1 + 0.3 * len(view.by_kernel)
    room = 1.9 if len(view.panels) > 2 else 1.65  # for the labels
    chart, panels = style.new_figure(view, len(view.panels), key, height)
    speedups = [speedup[0] for cell in view.cells if (speedup := view.speedup(cell))]
    spans_decades = max(speedups, default=1) > LOG_RANGE * min(speedups, default=1)
    for axes, (conditions, cells) in zip(panels, view.panels.items(), strict=True):
        is_log = spans_decades and bool(cells[0].timed)
        for row, cell in enumerate(cells):
            _ablation_bar(axes, row, view, cell, min(speedups) / 2 if is_log else 0)
        base = level_name(cells[0].kernel)
        axes.set_title(conditions)
        unit = "×, log scale" if is_log else "×"
        axes.set_xlabel(
            f"speedup over {base} ({unit})" if cells[0].timing else f"GFLOP/s ({base} has no time)"
        )
        is_first = axes.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        axes.set_yticks(range(len(cells)), [view.name(cell) * is_first for cell in cells])
        axes.set_ylim(len(cells) - 0.5, -0.5)
        if is_log:
            left = min(speedups) / 2
            axes.set_xscale("log")
            axes.set_xlim(left, left * (axes.dataLim.x1 / left) ** room)
            decades = range(math.ceil(math.log10(axes.dataLim.x1)) + 1)
            axes.set_xticks([10**power for power in decades[:: len(decades) // 3 + 1]])
            axes.tick_params(axis="x", which="minor", length=0)
        else:
            axes.set_xlim(0, room * max(axes.dataLim.x1, 1e-3) if view.passed else 1)
            axes.locator_params(axis="x", nbins=4)
        style.plain_numbers(axes.xaxis)
        axes.grid(axis="x")
    return chart


def _ablation_bar(axes: Axes, row: int, view: View, cell: Cell, left: float) -> None:
    if not (timing := cell.timed):
        style.label(
            axes, left, row, cell.status, style.ALARM if cell.status == "failed" else style.FAINT
        )
        return
    speedup = view.speedup(cell)
    value, source = speedup or (timing.gflops, cell.status)
    quartiles = cell.measured.quartiles if cell.measured else [timing.seconds] * 2
    quartiles = cell.estimated.interval if cell.estimated else quartiles
    high, low = (value * timing.seconds / seconds for seconds in quartiles)
    if isinstance(timing, Extrapolated) and timing.interval:
        high, low = (value * timing.seconds / seconds for seconds in timing.interval)
    hatch = "///" if source == "extrapolated" else None
    colour = style.colour(cell.kernel)
    axes.barh(row, value - left, 0.66, left, color=colour, hatch=hatch, edgecolor="white")
    axes.plot([low, high], [row, row], color=style.INK, linewidth=1)
    text = f"{figure(value)}{'×' if speedup else ''}  ({duration(timing.seconds)})"
    if original := view.original_of(cell):
        text = f"runs {level_name(original.kernel).split()[0]}'s code"
    style.label(axes, high, row, text, style.INK)


def _scaling(view: View) -> Figure:
    chart, (times, rates) = style.new_figure(view, 2, _key(view, "hollow points"), 3)
    _curves(times, view, "size", lambda speed, timed: 1e3 * speed.seconds)
    _curves(rates, view, "size", lambda speed, timed: view.rate(timed, speed.gflops))
    _peak(rates, view, "size")
    for cell in view.cells:
        if isinstance(cell.timed, Extrapolated) and cell.timed.interval:
            ends = [1e3 * seconds for seconds in cell.timed.interval]
            times.plot([cell.size] * 2, ends, color=style.colour(cell.kernel), linewidth=1)
    times.set_ylabel("time (ms)")
    if view.passed:
        times.set_yscale("log")
        low, high = times.get_ylim()
        style.plain_numbers(times.yaxis, dense=high < style.DENSE_RANGE * low)
    style.plain_numbers(rates.yaxis)
    rates.set_ylabel(view.rate_unit)
    rates.set_ylim(bottom=0)
    for axes in (times, rates):
        axes.set_xscale("log")
        axes.set_xlim(view.sizes[0] / 1.25, view.sizes[-1] * 1.25)
        style.plain_numbers(axes.xaxis)
        ticks = _spaced(view.sizes)
        axes.set_xticks(ticks, [f"{n // 1000}k" if n % 1000 == 0 else str(n) for n in ticks])
        axes.tick_params(axis="x", which="minor", length=0)
        axes.set_xlabel(view.size_label)
    style.legend(rates)
    return chart


def _against_peer(view: View) -> Figure:
    rows = max(map(len, view.panels.values()))
    key = f"{_key(view, 'hatched bars')} {view.peer} has the same precision."
    chart, panels = style.new_figure(view, len(view.panels), key, 1.1 + 0.36 * rows)
    before: list[str] = []
    for axes, (conditions, cells) in zip(panels, view.panels.items(), strict=True):
        shares = [100 * (cell.ratio or 0) for cell in cells]
        for row, (cell, share) in enumerate(zip(cells, shares, strict=True)):
            hatch = "///" if cell.status == "extrapolated" else None
            axes.barh(
                row, share, 0.66, color=style.colour(cell.kernel), hatch=hatch, edgecolor="white"
            )
            text, colour = cell.status, style.ALARM
            if cell.slow_peer:
                text = f"no fair {view.peer}"
            elif cell.timed:
                text, colour = f"{figure(share)}%  ({duration(cell.timed.seconds)})", style.INK
            style.label(axes, max(share, 100), row, text, colour)
        axes.axvline(100, color=style.INK, linestyle="--", linewidth=1)
        names = [view.name(cell, True) for cell in cells]
        is_first = axes.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        axes.set_yticks(range(len(cells)), [name * (is_first or names != before) for name in names])
        before = names
        axes.set(title=conditions, xlabel=f"share of {view.peer}'s speed (%)")
        axes.set(xlim=(0, 1.8 * max(100, *shares)), ylim=(len(cells) - 0.5, -0.5))
    return chart


def _threads(view: View) -> Figure:
    chart, (axes,) = style.new_figure(view, 1, _key(view, "hollow points"), 2.6)
    _curves(axes, view, "threads", lambda speed, timed: view.rate(timed, speed.gflops))
    _peak(axes, view, "threads")
    axes.set_xticks(_spaced(sorted({cell.threads for cell in view.cells}), linear=True))
    axes.set(xlabel="threads", ylabel=view.rate_unit, title=view.size_text(view.cells[0]))
    axes.set_ylim(bottom=0)
    style.legend(axes)
    return chart


def _spaced(ticks: Sequence[int], linear: bool = False) -> list[int]:
    """Those of the ticks whose labels have room."""
    places = np.array(ticks) if linear else np.log(ticks)
    gap, kept = (places[-1] - places[0]) / (20 if linear else 8), [0]
    for index, place in enumerate(places[1:], start=1):
        if place - places[kept[-1]] >= gap:
            kept.append(index)
    return [ticks[index] for index in kept]


def _curves(axes: Axes, view: View, along: str, read: Reading) -> None:
    """A line for each kernel, and one for the peer that was timed beside them."""
    for cells in view.by_kernel.values():
        kernel = cells[0].kernel
        points = [(getattr(c, along), read(c.timed, c.timed), c.status) for c in cells if c.timed]
        _line(axes, points, view.legend(cells), style.colour(kernel), style.marker(kernel))

    peer_points = []
    for x, every in _timings_by(view, along).items():
        dtype = every[0].dtype
        timings = [one.rated for one in every if one.rated and one.ratio and one.dtype == dtype]
        best = [timing for timing in timings if timing.source == "measured"] or timings
        if readings := [read(timing.peer, timing) for timing in best if timing.peer]:
            peer_points.append((x, statistics.median(readings), best[0].source))
    if peer_points:
        _line(axes, peer_points, view.drawn_peer, style.INK, "h", dashes="--")
    axes.grid()


def _line(
    axes: Axes, points: Sequence[tuple], label: str, colour: str, marker: str, dashes: str = "-"
) -> None:
    xs, ys = [point[0] for point in points], [point[1] for point in points]
    axes.plot(xs, ys, linestyle=dashes, color=colour, marker=marker, label=label, linewidth=1.4)
    for x, y, source in points:
        if source == "extrapolated":
            axes.plot(x, y, marker=marker, color=colour, markerfacecolor="white", markersize=7)


def _peak(axes: Axes, view: View, along: str) -> None:
    if view.is_memory_bound:
        by_place = _timings_by(view, along)
        limits = [
            max(cell.timed.bandwidth_gb_s or 0 for cell in cells if cell.timed)
            for cells in by_place.values()
        ]
        axes.plot(list(by_place), limits, ":_", color=style.FAINT, label="memory bandwidth")
        return
    if view.cells[0].kernel.operation_hash:  # it may be far below, and bound by something else
        return
    label = "peak" if view.is_modelled and view.peer else "FMA peak" if view.peer else "direct peak"
    dtypes = list(dict.fromkeys(cell.dtype for cell in view.passed))
    for dtype, dashes in zip(dtypes, itertools.cycle([":_", "-._"])):
        timings = _timings_by(view, along)
        if along == "size":  # the peak does not depend on it
            timings = dict.fromkeys(view.sizes, view.passed)
        peaks = [_highest_peak(cells, dtype) for cells in timings.values()]
        own_label = f"{label} ({dtype})" if dtypes[1:] else label
        axes.plot(list(timings), peaks, dashes, color=style.FAINT, label=own_label)


def _highest_peak(cells: list[Cell], dtype: str) -> float:
    own = [cell.timed for cell in cells if cell.timed and cell.dtype == dtype]
    return max((timed.peak_gflops or 0 for timed in own), default=math.nan)


def _timings_by(view: View, along: str) -> dict[int, list[Cell]]:
    groups: dict[int, list[Cell]] = {}
    for cell in sorted(view.cells, key=lambda cell: getattr(cell, along)):
        if cell.timing:
            groups.setdefault(getattr(cell, along), []).append(cell)
    return groups


def _sweep(view: View) -> Figure:
    groups = [
        [cell for cell in cells if cell.size == size]
        for cells in view.by_kernel.values()
        for size in view.sizes
    ]
    key = f"Times in ms. {_key(view, 'those marked *')} Darker is faster; the shortest is in bold."
    tallest = max(len({_coordinates(cell)[0] for cell in cells}) for cells in groups)
    chart, panels = style.new_figure(view, len(groups), key, max(2, 1 + 0.3 * tallest))
    for axes, cells in zip(panels, groups, strict=True):
        _heat_map(axes, cells, f"{view.name(cells[0])}, {view.panel(cells[0])}")
    return chart


def _coordinates(cell: Cell) -> tuple[str, str]:
    """The last parameter runs across, and all the others down."""
    *down, across = map(str, cell.kernel.parameters.values())
    return ", ".join(down), across


def _heat_map(axes: Axes, cells: list[Cell], title: str) -> None:
    coordinates = list(map(_coordinates, cells))
    rows, columns = (list(dict.fromkeys(axis)) for axis in zip(*coordinates, strict=True))
    rates = [cell.gflops for cell in cells]
    grid = np.full((len(rows), len(columns)), np.nan)
    for cell, (down, across), rate in zip(cells, coordinates, rates, strict=True):
        y, x = rows.index(down), columns.index(across)
        grid[y, x] = rate or np.nan
        text = figure(1e3 * cell.timed.seconds) if cell.timed else cell.status
        text += "*" * (cell.status == "extrapolated")
        colour = style.ALARM if not rate else "white" if rate > 0.6 * max(rates) else style.INK
        weight = "bold" if rate and rate == max(rates) else "normal"
        axes.text(x, y, text, ha="center", va="center", color=colour, fontweight=weight)
    axes.imshow(grid, cmap="Blues", vmin=0, vmax=max(rates) or 1, aspect="auto")
    *down_names, across_name = cells[0].kernel.parameters
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=across_name, ylabel=", ".join(down_names))
    axes.set_title(title)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
