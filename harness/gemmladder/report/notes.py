"""The author's own words: Markdown files that the report reads, and never writes."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from gemmladder.errors import HarnessError
from gemmladder.files import file_stem, read_text
from gemmladder.report import markup
from gemmladder.report.habits import CODE_OR_COMMENT, as_meant, is_in_maths
from gemmladder.report.noise import Change, change
from gemmladder.report.view import Cell, View, operations
from gemmladder.report.words import listed
from gemmladder.tracks import TRACKS
from gemmladder.units import duration, figure

NO_RESULT = "(no result)"
DISTURBED = "(disturbed)"
UNFAIR = "(no fair peer)"
# What stands for the figure of a level that has none, by its status.
_WHY_NONE = {
    "disturbed": DISTURBED,
    "failed": "(failed)",
    "not written": "(not written)",
    "not run": NO_RESULT,
}
BUILT_IN = "built-in"
_OTHER_PROSE = (".txt", ".markdown", ".rst", ".tex", ".rtf", ".doc", ".docx", ".odt")
_OVERFULL = r"this row has more cells than its table, so the last are lost. Write a plain | as \|"
_TOKEN = re.compile(
    rf"{CODE_OR_COMMENT}|\{{\{{(?P<placeholder>[^\n{{}}]*)\}}\}}", re.DOTALL | re.MULTILINE
)
_LINK = re.compile(
    rf"{CODE_OR_COMMENT}|(?P<footnote>\[\^(?=[^\s\]]+\]))"
    r"|(?P<before>\]\(\s*|\]:[ \t]*)(?P<target><[^>\n]*>|(?:[^\s()]|\([^\s()]*\))+)",
    re.DOTALL | re.MULTILINE,
)
# Markdown wants angle brackets around a name with spaces, which is how screenshots are named.
_SPACED_IMAGE = re.compile(
    rf"{CODE_OR_COMMENT}|(?P<before>!\[[^\]\n]*\]\()"
    r"(?P<name>[^<>\n\[\]\"]* [^<>\n\[\]\"]*?\.(?i:png|jpe?g|gif|svg))\)",
    re.DOTALL | re.MULTILINE,
)
_END_OF_A_PARAGRAPH = re.compile(r"[ \t]*(?:\n(?=\s*?(?:\n|[-*+] |\d+\. |[#|]|```|\$\$))|\s*\Z)")
_PLACEHOLDER = re.compile(r"(\w+)\.([^.@]+)\.(\w+)(?:@(\w+))?")
_ONLY_WITH = re.compile(r"<!--\s*only with (.*?)-->", re.DOTALL)

Reading = Callable[[Cell], object]


def _number(part: str, name: str, unit: str = "", scale: float = 1) -> Reading:
    def read(cell: Cell) -> str | None:
        value = getattr(getattr(cell, part), name, None)
        return None if value is None else f"{figure(scale * value)}{unit}"

    return read


FIGURES: dict[str, Reading] = {
    "time": lambda cell: cell.timed and duration(cell.timed.seconds),
    "gflops": _number("timed", "gflops", " GFLOP/s"),
    "ratio": _number("rated", "ratio", "×"),
    "peak_share": _number("timed", "peak_share", "%", 100),
    "mfu": _number("layer", "mfu", "%", 100),
    "hfu": _number("layer", "hfu", "%", 100),
    "hbm_read": _number("layer", "hbm_read_bytes", " MB", 1e-6),
    "instructions_per_fma": _number("counters", "instructions_per_fma"),
    "intensity": _number("counters", "intensity"),
    "coalescing": _number("counters", "coalescing", "%", 100),
}
_COUNTED = ("hbm_read", "instructions_per_fma", "intensity", "coalescing")
_RELATIVE = ("speedup", "step")  # over the lowest level, and over the one before


class Quoted(NamedTuple):
    """A figure in a note."""

    text: str
    source: str = "measured"

    @property
    def is_missing(self) -> bool:
        return self.text in (UNFAIR, *_WHY_NONE.values())


class Notes:
    def __init__(self, folder: Path, views: Sequence[View]) -> None:
        self.views = sorted(
            views, key=lambda view: (bool(view.language), view.plan.study != "ablation")
        )
        self.warnings: list[str] = []
        self.images: dict[str, bytes] = {}
        self._texts = {}
        for path in sorted(folder.glob("[!.]*.[mM][dD]")):
            text = self._applicable(read_text(path))
            if path.stem.lower() != "title":  # whose lines are plain text
                text = as_meant(text)
            if text.strip():
                text = self._linked(self._filled(text, path), path)
                self._texts[path.stem.lower()] = text.strip()
                for line in markup.overfull_rows(text):
                    self.warnings.append(f"{path}, line {line}: {_OVERFULL}")
        for path in sorted(folder.glob("[!.]*")):
            if path.suffix.lower() in _OTHER_PROSE:
                self.warnings.append(f"{path} is left out, since a note's name must end in .md")

    def take(self, name: str) -> str:
        return self._texts.pop(name, "")

    def rest(self) -> dict[str, str]:
        """Those that no section has taken."""
        return {name: text for name, text in self._texts.items() if text}

    def _applicable(self, text: str) -> str:
        """Each condition holds until the next. A part that is left out keeps its lines."""
        conditions = list(_ONLY_WITH.finditer(text))
        edges = [0, *(one.start() for one in conditions[1:]), len(text)]
        parts = [text[start:end] for start, end in pairwise(edges)]
        for number, condition in enumerate(conditions):
            wanted = set(re.findall(r"[^\s,]+", condition[1]))
            # Our own notes would be nonsense with gaps. An author's are shown, with a warning.
            if not self._has(wanted) or (BUILT_IN in wanted and self._has_gaps(parts[number])):
                parts[number] = "\n" * parts[number].count("\n")
        return "".join(parts)

    def _has_gaps(self, text: str) -> bool:
        for found in _TOKEN.finditer(text):
            if _is_meant_as_a_placeholder(found["placeholder"]):
                with suppress(LookupError):  # which is reported with its line, once it is filled
                    if self._value(found["placeholder"].strip()).is_missing:
                        return True
        return False

    def _has(self, wanted: set[str]) -> bool:
        """With the word "built-in", other people's kernels of the same names do not count."""
        shown = (
            cell.kernel.name
            for view in self.views
            for cell in view.passed
            if BUILT_IN not in wanted or cell.kernel.name in view.built_in
        )
        devices = ((view.plan.environment.device or "").split(",")[0] for view in self.views)
        return wanted <= {BUILT_IN, *devices, *shown}

    def _linked(self, text: str, path: Path) -> str:
        """With names for its images and its footnotes that are its own in the whole report."""
        text = _SPACED_IMAGE.sub(_in_angle_brackets, text)
        images = markup.images_of(text, path, self.warnings)
        self.images |= dict(images.values())

        def replace(found: re.Match[str]) -> str:
            if found["footnote"]:
                return f"[^{file_stem(path.stem)}-"
            target = unquote(found["target"] or "").strip("<>")
            return found["before"] + images[target][0] if target in images else found[0]

        return _LINK.sub(replace, text)

    def _filled(self, text: str, path: Path) -> str:
        """A paragraph names its figures' sources once, at its end. A table's cell has its own."""
        changes: list[tuple[int, int, str]] = []
        sources: dict[int, list[Quoted]] = defaultdict(list)  # by the paragraph's end
        for found in _TOKEN.finditer(text):
            if found["comment"]:  # it leaves its lines, so that an error can name the right one
                changes.append((*found.span(), "\n" * found[0].count("\n")))
            elif _is_meant_as_a_placeholder(found["placeholder"]):
                line = text.count("\n", 0, found.start()) + 1
                quoted = self._quoted(found["placeholder"].strip(), f"{path}, line {line}")
                shown = quoted.text
                if is_in_maths(text, found.start()):
                    shown = "\\text{" + shown.replace("%", "\\%") + "}"
                before = text[: found.start()].rpartition("\n")[2]
                if before.lstrip().startswith(("|", "#")):
                    shown += "" if quoted.source == "measured" else f" ({quoted.source})"
                elif end := _END_OF_A_PARAGRAPH.search(text, found.end()):
                    sources[end.start()].append(quoted)
                changes.append((*found.span(), shown))
        changes += [(end, end, _sources_of(quoted)) for end, quoted in sources.items()]
        for start, stop, new in sorted(changes, reverse=True):
            text = text[:start] + new + text[stop:]
        return text

    def _quoted(self, placeholder: str, place: str) -> Quoted:
        written = "{{" + placeholder + "}}"
        try:
            quoted = self._value(placeholder)
        except LookupError as error:
            raise HarnessError(f"{place}: unknown placeholder {written}: {error}") from None
        if quoted.is_missing:
            warning = f"{place}: {written} has no result yet, and reads {quoted.text}"
            if quoted.text == NO_RESULT and re.search(r"\.(speedup|step)@", placeholder):
                warning += ". A speedup or a step is taken only at the ablation's sizes"
            self.warnings.append(warning)
        return quoted

    def _value(self, placeholder: str) -> Quoted:
        parts = _PLACEHOLDER.fullmatch(placeholder)
        if not parts or parts[1] not in TRACKS:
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
            if level.lower() in _names(view, cell, operations(views)[0])
            and not cell.kernel.parameters
        ]
        if not found and any(view.plan.study == "ablation" for view in views):
            raise LookupError(f"the {track} results have no level {level}")
        names = dict.fromkeys(cell.kernel.name for view, cell in found if view is found[0][0])
        if len(names) > 1:
            warning = f"{track}.{level} could be {listed(names, 'or')}, and a note quotes the first"
            if warning not in self.warnings:
                self.warnings.append(warning)
        for view, cell in found:
            if at not in (None, str(cell.size), cell.dtype):
                continue
            if cell.status in _WHY_NONE:  # and another size's figure must not stand in for it
                return Quoted(_WHY_NONE[cell.status])
            if name == "ratio" and cell.slow_peer:
                return Quoted(UNFAIR)
            if value := _read_out(view, cell, name):
                return value
        return Quoted(NO_RESULT)


def _is_meant_as_a_placeholder(text: str | None) -> bool:
    """Doubled braces are also C's and TeX's, so it must name a track or a figure."""
    words = re.split(r"[.@]", (text or "").strip().lower())
    return words[0] in TRACKS or not {*FIGURES, *_RELATIVE}.isdisjoint(words)


def _in_angle_brackets(found: re.Match[str]) -> str:
    return f"{found['before']}<{found['name'].strip()}>)" if found["name"] else found[0]


def _sources_of(figures: list[Quoted]) -> str:
    """The commonest source is named for all, and any other with its own figures."""
    by_source = defaultdict(list)
    for one in figures:
        if not one.is_missing:
            by_source[one.source].append(one.text.partition(" (")[0])
    if by_source.keys() <= {"measured"}:
        return ""
    usual, *others = sorted(by_source, key=lambda source: -len(by_source[source]))
    if not others:
        return f" *({'These figures are' if by_source[usual][1:] else 'This figure is'} {usual}.)*"
    named = [
        f"{listed(by_source[source])} {'are' if by_source[source][1:] else 'is'} {source}"
        for source in others
    ]
    return f" *({', '.join(named)}, and the rest {usual}.)*"


def _names(view: View, cell: Cell, first: str) -> list[str]:
    """A bare number is a level of the track's first operation. Others need their full names."""
    is_first = view.plan.operation == first
    return [cell.kernel.name.lower(), *[f"o{cell.kernel.level}"] * is_first]


def _doubt(how: Change, source: str) -> str:
    if source == "modelled":
        return "inside the model's error"
    return "unsure" if how.is_unsure else how.verdict


def _read_out(view: View, cell: Cell, name: str) -> Quoted | None:
    source = cell.status
    value = None
    doubts = ["stale"] if cell.kernel.name in view.stale else []
    if name in FIGURES:
        value = FIGURES[name](cell)
        source = "counted" if name in _COUNTED and source == "modelled" else source
    elif view.plan.study in ("ablation", "matmul"):
        row = view.panels[view.panel(cell)]
        base = row[max(0, row.index(cell) - 1) if name == "step" else 0]
        if base.status in _WHY_NONE:
            return Quoted(DISTURBED if base.status == "disturbed" else NO_RESULT)
        if speedup := view.speedup(cell, base):
            value, source = f"{figure(speedup[0])}×", speedup[1]
            assert base.timing and cell.timing
            how = change(base.timing, cell.timing)
            if view.original_of(cell) == base:
                doubts.insert(0, "the same code")
            elif how.verdict == "within noise" and base != cell:
                doubts.insert(0, _doubt(how, source))
    if not value:
        return None
    return Quoted(f"{value} ({', '.join(doubts)})" if doubts else f"{value}", source)
