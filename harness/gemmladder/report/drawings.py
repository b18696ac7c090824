"""Pictures of one kernel: where it is wrong, a warp's lanes over memory, and its roofline."""

from collections import defaultdict

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from gemmladder.report import style
from gemmladder.report.roofline import draw_roofs, finish_roofline
from gemmladder.results.figures import Roofline, WarpRequest, WrongPlaces

WORD = WarpRequest.WORD
WORDS_IN_A_SECTOR = 8
BANKS = 32
USED, WASTED, UNTOUCHED = "#0072B2", "#F3CF85", "#F4F4F4"
CONFLICTING = "#D55E00"
_STATE_COLOURS = ("#EEEEEE", "#56B4E9", "#D55E00", "#332288")


def wrong_places_chart(places: WrongPlaces) -> Figure:
    height, width = places.shape
    inches_high = float(np.clip(5 * height / width, 0.5, 5))
    inches_wide = float(np.clip(5 * width / height, 1, 5))
    chart = Figure(figsize=(inches_wide + 2.6, inches_high + 0.7), layout="constrained")
    axes = chart.add_subplot()
    axes.imshow(
        places.cells,
        cmap=ListedColormap(_STATE_COLOURS),
        vmin=0,
        vmax=len(_STATE_COLOURS) - 1,
        extent=(0, width, height, 0),
        aspect="auto",
        interpolation="none",
    )
    sides = (axes.yaxis, axes.xaxis)
    draws = (axes.axhline, axes.axvline)
    for axis, draw, size, tile in zip(sides, draws, places.shape, places.tile, strict=True):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
        if tile:
            edges = range(0, size + 1, tile)
            axis.set_ticks(edges[:: len(edges) // 12 + 1])
            for edge in edges[1:]:
                draw(edge, color=style.INK, linewidth=0.7)
    if height == 1:
        axes.set_yticks([])
    axes.set(ylabel=places.axes[0], xlabel=places.axes[1])
    states = np.unique(places.cells)
    keys = [Patch(color=_STATE_COLOURS[n], label=WrongPlaces.STATES[n]) for n in states]
    axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(1.01, 1))
    return chart


def lanes_chart(request: WarpRequest) -> Figure:
    """Memory as rows of 128 bytes. A column is then a bank, and 8 columns are a sector."""
    lanes_at = defaultdict(list)  # by word
    for lane, offset in enumerate(request.offsets):
        if offset is not None:
            for word in range(offset // WORD, (offset + request.size - 1) // WORD + 1):
                lanes_at[word].append(lane)
    rows = sorted({word // BANKS for word in lanes_at})
    colours = (
        _global_colours(set(lanes_at)) if request.is_global else _bank_colours(request, lanes_at)
    )
    chart = Figure(figsize=(8.6, 1.1 + 0.17 * len(rows)), layout="constrained")
    axes = chart.add_subplot()
    for y, row in enumerate(rows):
        for x in range(BANKS):
            word = row * BANKS + x
            colour = colours.get(word, UNTOUCHED)
            axes.add_patch(Rectangle((x, y), 1, 1, facecolor=colour, edgecolor="white"))
            if lanes := lanes_at.get(word):
                label = f"{lanes[0]}+" if lanes[1:] else f"{lanes[0]}"
                axes.text(x + 0.5, y + 0.55, label, ha="center", va="center", color="white", size=7)
    axes.set(xlim=(0, BANKS), ylim=(len(rows), 0), ylabel="byte" if rows[2:] else "")
    axes.set_yticks(np.arange(len(rows)) + 0.5, [f"{row * BANKS * WORD:,}" for row in rows], size=7)
    if request.is_global:
        for edge in range(0, BANKS + 1, WORDS_IN_A_SECTOR):
            axes.axvline(edge, color=style.INK, linewidth=0.8)
        middles = np.arange(4) * WORDS_IN_A_SECTOR + WORDS_IN_A_SECTOR / 2
        axes.set_xticks(middles, ["a sector of 32 bytes"] * 4)
    else:
        axes.set_xticks(np.arange(BANKS) + 0.5, map(str, range(BANKS)), size=7)
        axes.set_xlabel("bank")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    meanings = {USED: "asked for", WASTED: "moved, but not asked for", CONFLICTING: "in conflict"}
    keys = [
        Patch(color=one, label=text) for one, text in meanings.items() if one in colours.values()
    ]
    chart.legend(handles=keys, loc="outside upper right", ncols=len(keys))
    return chart


def _global_colours(words: set[int]) -> dict[int, str]:
    sectors = {word // WORDS_IN_A_SECTOR for word in words}
    moved = [one * WORDS_IN_A_SECTOR + n for one in sectors for n in range(WORDS_IN_A_SECTOR)]
    return {word: USED if word in words else WASTED for word in moved}


def _bank_colours(request: WarpRequest, lanes_at: dict[int, list[int]]) -> dict[int, str]:
    """Wide requests are served a part of the warp at a time, and only a part's lanes conflict."""
    words_in = defaultdict(set)
    for word, lanes in lanes_at.items():
        for lane in lanes:
            words_in[lane // request.lanes_together, word % BANKS].add(word)
    clashing = {word for words in words_in.values() if len(words) > 1 for word in words}
    return {word: CONFLICTING if word in clashing else USED for word in lanes_at}


def own_roofline_chart(roofline: Roofline, name: str) -> Figure:
    chart = Figure(figsize=(6.6, 2.9), layout="constrained")
    axes = chart.add_subplot()
    draw_roofs(axes, {roofline.peak_gflops: ""}, roofline.bandwidth_gb_s, [roofline.intensity])
    speeds = [roofline.share * roofline.attainable_gflops, roofline.attainable_gflops]
    axes.plot([roofline.intensity] * 2, speeds, ":", color=style.FAINT)
    axes.plot(roofline.intensity, speeds[0], "o", color=USED, markersize=7, label=name[:30])
    finish_roofline(axes)
    return chart
