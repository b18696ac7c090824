"""The author's own words: Markdown files that the report reads, and never writes."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from gemmladder.errors import HarnessError
from gemmladder.files import read_text
from gemmladder.report.view import Cell, View
from gemmladder.results.records import Timing
from gemmladder.tracks import AVAILABLE
from gemmladder.units import duration, figure

NO_RESULT = "(no result)"
_CODE_OR_COMMENT = r"^ {0,3}(```|~~~).*?^ {0,3}\1|(`+)[^`\n].*?\2|(?P<comment><!--.*?-->)"
_TOKEN = re.compile(
    rf"{_CODE_OR_COMMENT}|\{{\{{(?P<placeholder>[^\n]*?)\}}\}}", re.DOTALL | re.MULTILINE
)
_PLACEHOLDER = re.compile(r"(\w+)\.([^.@]+)\.(\w+)(?:@(\w+))?")
_ONLY_WITH = re.compile(r"<!--\s*only with (.*?)-->", re.DOTALL)

Reading = Callable[[Timing], object]


def _number(read: Reading, unit: str = "", scale: float = 1) -> Reading:
    return lambda timing: (value := read(timing)) is not None and f"{figure(scale * value)}{unit}"  # type: ignore[operator]


FIGURES: dict[str, Reading] = {
    "time": lambda t: t.seconds and duration(t.seconds),
    "gflops": _number(lambda t: t.gflops, " GFLOP/s"),
    "ratio": _number(lambda t: t.ratio, "×"),
    "peak_share": _number(lambda t: t.peak_share, "%", 100),
    "mfu": _number(lambda t: t.layer and t.layer.mfu, "%", 100),
    "hfu": _number(lambda t: t.layer and t.layer.hfu, "%", 100),
    "hbm_read": _number(lambda t: t.layer and t.layer.hbm_read_bytes, " MB", 1e-6),
    "instructions_per_fma": _number(lambda t: t.counters and t.counters.instructions_per_fma),
    "intensity": _number(lambda t: t.counters and t.counters.intensity),
    "coalescing": _number(lambda t: t.counters and t.counters.coalescing, "%", 100),
}
_RELATIVE = ("speedup", "step")  # over the lowest level, and over the one before


class Notes:
    def __init__(self, folder: Path, views: Sequence[View]) -> None:
        self.views = sorted(views, key=lambda view: view.plan.study != "ablation")
        self.warnings: list[str] = []
        names = {cell.kernel.name for view in views for cell in view.cells}
        self._texts = {}
        for path in sorted(folder.glob("[!.]*.[mM][dD]")):
            text = read_text(path)
            wanted = _ONLY_WITH.search(text)
            if not wanted or names >= set(re.findall(r"[^\s,]+", wanted[1])):
                self._texts[path.stem.lower()] = self._filled(text, path).strip()

    def take(self, name: str) -> str:
        return self._texts.pop(name, "")

    def rest(self) -> dict[str, str]:
        """Those that no section has taken."""
        return {name: text for name, text in self._texts.items() if text}

    def _filled(self, text: str, path: Path) -> str:
        def replace(found: re.Match[str]) -> str:
            if found["placeholder"] is None:
                return "" if found["comment"] else found[0]
            line = text.count("\n", 0, found.start()) + 1
            place = f"{path}, line {line}"
            try:
                value = self._value(found["placeholder"].strip())
            except LookupError as error:
                raise HarnessError(f"{place}: unknown placeholder {found[0]}: {error}") from None
            if value is None:
                self.warnings.append(f"{place}: {found[0]} has no result yet")
            return value or NO_RESULT

        return _TOKEN.sub(replace, text)

    def _value(self, placeholder: str) -> str | None:
        parts = _PLACEHOLDER.fullmatch(placeholder)
        if not parts or parts[1] not in AVAILABLE:
            raise LookupError("write track.level.figure, as in {{cpu.o3.speedup@1000}}")
        track, level, name, at = parts.groups()
        if name not in (*FIGURES, *_RELATIVE):
            raise LookupError(f"the figures are {', '.join([*FIGURES, *_RELATIVE])}")
        if at and not re.fullmatch(r"\d+|b?float\d+", at):
            raise LookupError("after @ comes a size or a dtype")
        views = [view for view in self.views if view.plan.track == track]
        found = [
            (view, cell)
            for view in views
            for cell in sorted(view.cells, key=lambda cell: -cell.size)
            if level.lower() in _names(view, cell) and not cell.kernel.parameters
        ]
        if not found and any(view.plan.study == "ablation" for view in views):
            raise LookupError(f"the {track} results have no level {level}")
        values = (
            _read_out(view, cell, name)
            for view, cell in found
            if at in (None, str(cell.size), cell.dtype)
        )
        return next(filter(None, values), None)


def _names(view: View, cell: Cell) -> list[str]:
    """On the NPU a bare number is the convolution's level, so a matmul's needs its full name."""
    return [cell.kernel.name.lower(), *[f"o{cell.kernel.level}"] * (view.plan.study != "matmul")]


def _read_out(view: View, cell: Cell, name: str) -> str | None:
    """With its source, unless it is measured."""
    source, value = cell.status, None
    if name in FIGURES:
        value = cell.timing and FIGURES[name](cell.timing)
        source = "counted" if (name, source) == ("hbm_read", "modelled") else source
    elif view.plan.study in ("ablation", "matmul"):
        row = view.panels[view.panel(cell)]
        if speedup := view.speedup(
            cell, row[max(0, row.index(cell) - 1)] if name == "step" else None
        ):
            value, source = f"{figure(speedup[0])}×", speedup[1]
    labels = [source] * (source != "measured") + ["stale"] * (cell.kernel.name in view.stale)
    return f"{value}" + f" ({', '.join(labels)})" * bool(labels) if value else None
