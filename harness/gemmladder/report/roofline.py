"""Each level of an ablation under the machine's two ceilings."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gemmladder.report import style
from gemmladder.report.view import Cell, View
from gemmladder.report.words import listed
from gemmladder.units import figure

SAME_ROOF = 1.5  # measured peaks that are closer than this are one peak, measured twice
DEPTH_DRAWN = 1000  # a slower level would squeeze all the others into the top of the chart


class RooflinePoint(NamedTuple):
    cell: Cell
    intensity: float
    gflops: float
    peak: float
    bandwidth: float

    @property
    def roof(self) -> float:
        return min(self.peak, self.intensity * self.bandwidth)


def roofline_points(view: View) -> list[RooflinePoint]:
    """At the largest size that has any, and on the NPU in float16. Each keeps its own peak."""
    points = [point for cell in view.cells if (point := _point(cell)) and point.intensity]
    largest = max((point.cell.size for point in points), default=0)
    points = [point for point in points if point.cell.size == largest]
    bandwidth = max((point.bandwidth for point in points), default=0)

    def peak_of(point: RooflinePoint) -> float:
        if not point.cell.measured:
            return point.peak
        return max(one.peak for one in points if one.peak < SAME_ROOF * point.peak)

    return [point._replace(peak=peak_of(point), bandwidth=bandwidth) for point in points]


def _point(cell: Cell) -> RooflinePoint | None:
    if (layer := cell.layer) and (cell.dtype == "float16" or cell.kernel.operation_hash):
        roof = layer.roofline
        gflops = layer.model_flops / layer.latency_us / 1e3
        return RooflinePoint(cell, roof.intensity, gflops, roof.peak_gflops, roof.bandwidth_gb_s)
    if cell.estimated:
        roof = cell.estimated.roofline
        return RooflinePoint(
            cell, roof.intensity, cell.gflops, roof.peak_gflops, roof.bandwidth_gb_s
        )
    if (timed := cell.measured) and timed.peak_gflops and timed.bandwidth_gb_s:
        return RooflinePoint(
            cell, timed.intensity, timed.gflops, timed.peak_gflops, timed.bandwidth_gb_s
        )
    return None


def is_worth_drawing(points: list[RooflinePoint]) -> bool:
    """A clock does not show a level's traffic, so measured levels would all stand in one column."""
    return any(not point.cell.measured for point in points)


def roofline_sentence(view: View) -> str:
    points = [point for point in roofline_points(view) if not view.original_of(point.cell)]
    if not is_worth_drawing(points):
        return _without_traffic(view, points)
    first = points[0].cell
    dtypes = list(dict.fromkeys(point.cell.dtype for point in points))
    sentences = []
    for peak in sorted({point.peak for point in points}):
        own = [point for point in points if point.peak == peak]
        best = max(own, key=lambda point: point.gflops)
        starved = [view.name(point.cell) for point in own if point.roof < peak]
        text = (
            f"The {figure(peak)} GFLOP/s peak takes at least {figure(peak / best.bandwidth)} flops "
            "for each byte of memory traffic"
        )
        if starved:
            text += f", and {listed(starved)} {'do' if starved[1:] else 'does'} fewer."
        else:
            text += "."
        name = view.name(best.cell)
        sentences += [text, f"{name} reaches {best.gflops / best.roof:.0%} of its roof."]
    sentences.append(
        f"These figures are {first.status}, at {view.size_text(first)} in {listed(dtypes)}."
    )
    return " ".join(sentences)


def _without_traffic(view: View, points: list[RooflinePoint]) -> str:
    best = max(points, key=lambda point: point.gflops)
    share = best.gflops / best.roof
    limit = "arithmetic" if best.roof == best.peak else "memory"
    verdict = f"reaches {share:.0%} of the {limit} ceiling ({best.cell.status})"
    if best.cell.does_fewer_flops:
        verdict += ", counting the flops of the direct method"
    elif share > 1 and limit == "memory":
        verdict += ", so some of its operands must come from a cache"
    ceilings = "nominal" if view.plan.environment.device else "measured"
    return (
        f"The {ceilings} ceilings are {figure(best.peak)} GFLOP/s and {figure(best.bandwidth)} "
        f"GB/s, which balance at {figure(best.peak / best.bandwidth)} flops a byte. At "
        f"{view.size_text(best.cell)}, a kernel that moved each operand once would do "
        f"{figure(best.intensity)}, so {limit} would be its limit. {view.name(best.cell)} "
        f"{verdict}. Each level's own traffic was not measured, so there is no chart."
    )


def roofline_chart(view: View) -> Figure:
    points = roofline_points(view)
    first = points[0].cell
    if first.layer:
        key = f"{first.status.title()} points in {first.dtype}, under documented ceilings."
        key += " Each kernel's own flops are counted."
    else:
        key = (
            f"Modelled points and DRAM traffic at {view.size_text(first)}, under nominal ceilings."
        )
    highest = max(point.gflops for point in points)
    if far_below := [point for point in points if point.gflops < highest / DEPTH_DRAWN]:
        key += f" Far below the chart: {listed([view.name(point.cell) for point in far_below])}."
        points = [point for point in points if point not in far_below]
    chart = style.blank_figure(f"{view.subject} roofline", style.footer(view, key), 7.2, 3.8)
    axes = chart.add_subplot()
    peaks = sorted({point.peak for point in points}, reverse=True)
    roofs = {}
    for peak in peaks:
        dtypes = dict.fromkeys(point.cell.dtype for point in points if point.peak == peak)
        roofs[peak] = f", {listed(list(dtypes))}" if peaks[1:] else ""
    draw_roofs(axes, roofs, points[0].bandwidth, [point.intensity for point in points])
    for point in points:
        kernel = point.cell.kernel
        axes.plot(
            point.intensity,
            point.gflops,
            linestyle="",
            color=style.colour(kernel),
            marker=style.marker(kernel),
            markersize=7,
            label=view.with_dtype(view.name(point.cell), point.cell),
        )
    finish_roofline(axes)
    return chart


def draw_roofs(
    axes: Axes, roofs: dict[float, str], bandwidth: float, intensities: list[float]
) -> None:
    """`roofs` has each peak, with what to add to its label."""
    places = [*intensities, *(peak / bandwidth for peak in roofs)]
    for number, (peak, about) in enumerate(roofs.items()):
        corners = np.array([min(places) / 3, peak / bandwidth, max(places) * 2])
        axes.plot(
            corners,
            np.minimum(peak, corners * bandwidth),
            color=style.INK,
            linestyle=("-", "--", ":")[number % 3],
            label=f"{figure(peak)} GFLOP/s{about}",
        )
    axes.set_title(f"The slope is {figure(bandwidth)} GB/s", loc="left", fontsize=9)


def finish_roofline(axes: Axes) -> None:
    axes.set(
        xscale="log", yscale="log", xlabel="flops for each byte of memory traffic", ylabel="GFLOP/s"
    )
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        style.plain_numbers(axis, dense=high < style.DENSE_RANGE * low)
    axes.grid()
    style.legend(axes)
