"""A kernel's source, with each line's cost beside it."""

import linecache
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from gemmladder.report.view import shape_text
from gemmladder.results.figures import Counters, Layer
from gemmladder.results.outcomes import Counted, Estimated, Sampled, Traced
from gemmladder.results.records import KernelRecord, Profile
from gemmladder.units import figure

CONTEXT = 3  # lines around each one that has a cost, in a long file
SHORT_FILE = 120
MOST_FILES = 6
_NATIVE_SUFFIXES = (".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")


class Cost(NamedTuple):
    amount: float = 0
    text: str = ""
    wasted: float = 0  # the part of `amount` that the same work need not have cost


class Line(NamedTuple):
    number: int
    code: Markup
    costs: list[Cost]
    follows_a_gap: bool


class Listing(NamedTuple):
    file: str
    caption: str
    columns: list[str]
    most: list[float]  # in each column, of any line in any file
    lines: list[Line]


Costs = dict[tuple[str, int], list[Cost]]  # by file and line


def listings_of(record: KernelRecord) -> list[Listing]:
    """Return none for a real device, where nothing says what a line costs."""
    if not isinstance(record, Profile):
        return []
    if isinstance(record.outcome, Counted | Estimated):
        return _of_counters(record.outcome.counters)
    if isinstance(record.outcome, Sampled):
        return _of_samples(record.outcome)
    return _of_layer(record.outcome.layer) if isinstance(record.outcome, Traced) else []


def _of_samples(profile: Sampled) -> list[Listing]:
    if not profile.lines:
        return []
    costs = {
        (line.file, line.line): [Cost(line.samples, f"{line.samples / profile.samples:.1%}")]
        for line in profile.lines
    }
    covered = sum(line.samples for line in profile.lines) / profile.samples
    caption = (
        f"Measured from {profile.samples:,} samples of one thread, of which {covered:.0%} fell on "
        "these lines. A wait for memory is often charged to the line that runs next."
    )
    return _listings(costs, ["share of the time"], caption)


def _of_counters(counted: Counters) -> list[Listing]:
    def count(amount: int, wasted: int = 0) -> Cost:
        return Cost(amount, f"{amount:,}" if amount else "", wasted)

    costs = {
        (line.file, line.line): [
            count(line.warp_instructions),
            count(line.sectors, line.sectors - line.fewest_sectors),
            count(line.wavefronts, line.conflicts),
        ]
        for line in counted.lines
    }
    caption = (
        f"Counted in the compiler's PTX, at {shape_text(counted.shape)}. The orange part of a bar "
        "is what coalescing, or an end to bank conflicts, would save."
    )
    return _listings(costs, ["warp instructions", "global sectors", "shared wavefronts"], caption)


def _of_layer(layer: Layer) -> list[Listing]:
    engines = list(layer.utilisation)
    costs: Costs = defaultdict(lambda: [Cost()] * len(engines))
    for line in layer.lines:
        costs[line.file, line.line][engines.index(line.engine)] = Cost(
            line.busy_us, figure(line.busy_us)
        )
    caption = (
        f"Modelled time for which each line keeps each engine busy, in a run of "
        f"{figure(layer.latency_us)} µs. The engines work at the same time."
    )
    listings = _listings(costs, [f"{engine} (µs)" for engine in engines], caption)
    return [one._replace(most=[max(one.most)] * len(one.most)) for one in listings]


def _listings(costs: Costs, columns: list[str], caption: str) -> list[Listing]:
    """The costliest file comes first, and a column that no line has a cost in is left out."""
    kept = [n for n in range(len(columns)) if any(own[n].amount for own in costs.values())]
    most = [max(own[n].amount for own in costs.values()) for n in kept]
    by_file: dict[str, dict[int, list[Cost]]] = defaultdict(dict)
    for (file, number), own in costs.items():
        by_file[file][number] = [own[n] for n in kept]
    files = sorted(
        by_file, key=lambda file: -sum(c.amount for own in by_file[file].values() for c in own)
    )
    listings = []
    for file in files[:MOST_FILES]:
        if lines := _lines(file, by_file[file], len(kept)):
            titles = [columns[n] for n in kept]
            name = Path(file).name if Path(file).is_file() else "the cell"
            listings.append(Listing(name, caption, titles, most, lines))
    return listings


def _lines(file: str, costs: dict[int, list[Cost]], columns: int) -> list[Line]:
    linecache.checkcache(file)
    code = _highlighted(linecache.getlines(file), file)
    lines: list[Line] = []
    for number, text in enumerate(code, start=1):
        is_near = any(number + step in costs for step in range(-CONTEXT, CONTEXT + 1))
        if is_near or len(code) <= SHORT_FILE:
            follows_a_gap = number - 1 != (lines[-1].number if lines else 0)
            lines.append(Line(number, text, costs.get(number, [Cost()] * columns), follows_a_gap))
    return lines


def _highlighted(lines: Sequence[str], file: str) -> list[Markup]:
    """Pygments escapes the text, and closes its tags at the end of each line."""
    is_native = Path(file).suffix in _NATIVE_SUFFIXES  # CUDA's lexer also reads C and C++
    lexer = get_lexer_by_name("cuda" if is_native else "python", stripnl=False)
    html = pygments.highlight("".join(lines), lexer, HtmlFormatter(nowrap=True, noclasses=True))
    return list(map(Markup, html.split("\n")[: len(lines)]))
