"""The report's contents, numbered as the course numbers them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gemmladder.files import file_stem
from gemmladder.report import overview
from gemmladder.report.blocks import Block, Chart, Document, Grid, Heading, Note, Text
from gemmladder.report.brief_tables import brief_table
from gemmladder.report.charts import study_chart
from gemmladder.report.contents import Choice
from gemmladder.report.cover import cover_fields
from gemmladder.report.layer_tables import latency_table, summary_table
from gemmladder.report.listings import listings
from gemmladder.report.notes import Notes
from gemmladder.report.reasons import reasons
from gemmladder.report.roofline import (
    is_worth_drawing,
    roofline_chart,
    roofline_points,
    roofline_sentence,
)
from gemmladder.report.sentences import paragraphs
from gemmladder.report.tables import table_of, title
from gemmladder.report.timeline import timeline_chart
from gemmladder.report.view import View, operations, problem
from gemmladder.results.store import Store
from gemmladder.tracks import TRACKS

TITLE = "Fast matrix kernels"
NO_REFERENCES = "List them in report/notes/references.md."
NEEDS_GPU = "This needs a GPU: run `make report` on one, and add its results with --results."
SET_APART = (
    "These levels need an {chip}, so their times are modelled for one, as cuBLAS's are. "
    "`--gpu h100` puts the whole ladder on that card."
)


class Section(NamedTuple):
    heading: str
    name: str  # of its note, after the track's
    studies: tuple[str, ...] = ()


_LEVELS, _ROOFLINE = Section("The levels", "levels"), Section("Roofline", "roofline")
_ABLATION = Section("Ablation", "ablation", ("ablation",))
_SCALING = Section("Scaling", "scaling", ("scaling", "channels"))
_SWEEP = Section("Parameter sweep", "sweep", ("sweep", "tiles"))
_THREADS = Section("Threads", "threads", ("threads",))
_CUBLAS, _COUNTERS = (
    Section("Against cuBLAS", "cublas", ("cublas",)),
    Section("Counters", "counters"),
)
_STEPS = [Section("Implementation", "levels"), _ABLATION._replace(heading="Optimisation steps")]
_PROFILE, _MATMUL = (
    Section("Profile", "profile"),
    Section("The matmul ladder", "matmul", ("matmul",)),
)
PARTS = {
    "cpu": [_LEVELS, _ABLATION, _SCALING, _THREADS, _SWEEP, _ROOFLINE],
    "gpu": [_LEVELS, _ABLATION, _SCALING, _CUBLAS, _SWEEP, _COUNTERS, _ROOFLINE],
    "npu": [*_STEPS, _PROFILE, _SCALING, _SWEEP, _ROOFLINE, _MATMUL],
}
_AROUND_THE_PARTS = ("summary", "references", "method", "results", "code")
_COMMANDS = {"threads": "scaling", "cublas": "scaling", "scaling": "scaling", "matmul": "all"}


def _prefix(view: View, views: Sequence[View]) -> str:
    """Of its files and its notes. A track's further operations add their names."""
    if view.chip:
        return f"{view.track.name}_{view.chip.lower()}"
    if view.language:
        return f"{view.track.name}_{view.language.lower()}_{file_stem(view.operation)}"
    first = operations(
        [other for other in views if other.track == view.track and not other.language]
    )[0]
    return view.track.name + f"_{file_stem(view.operation)}" * (view.operation != first)


def study_blocks(
    views: Sequence[View], every: Sequence[View]
) -> Iterator[tuple[View, Chart, Grid]]:
    """Some of `every` stored study. One that ran on several machines gets numbered files."""
    stems: list[str] = []
    for view in views:
        stem = f"{_prefix(view, every)}_{view.plan.study}"
        stems.append(stem)
        stem += f"_{stems.count(stem)}" * (stems.count(stem) > 1)
        chart = Chart(stem, title(view), partial(study_chart, view), _credit(view, every))
        yield view, chart, Grid(stem, table_of(view))


def _credit(view: View, every: Sequence[View]) -> str:
    """The appendix has the machines, so a caption names one only to tell it from another."""
    alike = [one for one in every if (one.track, one.chip) == (view.track, view.chip)]
    alike = [one for one in alike if one.language == view.language]
    is_alone = all(one.conditions == view.conditions for one in alike)
    return view.whose if is_alone else f"{view.whose} {view.conditions}."


def outline(
    views: Sequence[View], store: Store, notes: Notes, cover: dict[str, str | None]
) -> Document:
    """`cover` holds those of title.md's fields that flags give."""
    fields = cover_fields(notes.take("title"), notes.warnings)
    fields |= {key: value for key, value in cover.items() if value}
    choice = Choice.of(fields.get("sections", ""), fields.get("without", ""), _section_names(views))
    studies = list(study_blocks(views, views))
    summary = overview.summary(views)
    opening = _summary(views, notes, choice)
    parts = list(_parts(studies, notes, choice))
    method = _note(notes, "method", "")
    references = notes.take("references")
    blocks: list[Block] = [*opening, *parts]
    if rest := notes.rest():
        blocks += [Heading(1, "Further notes"), *(Note(text, name) for name, text in rest.items())]
    if choice.has("references"):
        blocks += [Heading(1, "References")]
        blocks += [Note(references, "") if references else Text(NO_REFERENCES, is_aside=True)]
    blocks += _appendices(studies, store, method, choice)
    byline = ", ".join(filter(None, [fields.get("author"), fields.get("id")]))
    are_all_ours = all(len(view.built_in) == len(view.by_kernel) for view in views)
    if byline and are_all_ours and any(view.solutions for view in views):
        byline = f"gemmladder's built-in kernels, run by {byline}"
    exports = [Grid("summary", summary), *(grid for _, _, grid in studies)]
    newest = max(record.created for record in (*store.plans.values(), *store.timings.values()))
    local = newest.astimezone()
    date = fields.get("date") or f"{local.day} {local:%B %Y}"
    return Document(fields.get("title") or TITLE, byline, date, blocks, notes.images, exports)


def _section_names(views: Sequence[View]) -> list[str]:
    tracks = {name: name for name in PARTS} | {_prefix(one, views): one.track.name for one in views}
    sections = [section.name for own in PARTS.values() for section in own]
    both = [f"{prefix}_{one.name}" for prefix, track in tracks.items() for one in PARTS[track]]
    return list(dict.fromkeys([*tracks, *sections, *_AROUND_THE_PARTS, *both]))


def _summary(views: Sequence[View], notes: Notes, choice: Choice) -> list[Block]:
    """Whose kernels they are is said even without a summary."""
    authorship = list(map(Text, overview.authorship(views)))
    note = _note(notes, "summary", "")
    if not choice.has("summary"):
        return [*authorship]
    tracks = [track for track in PARTS if _has_track(choice, track)]
    shown = [view for view in views if view.track.name in tracks]
    table = Grid("", overview.headlines(overview.summary(shown, tracks)))
    return [Heading(1, "Summary"), *authorship, table, *map(Text, overview.remarks(shown)), *note]


def _has_track(choice: Choice, track: str) -> bool:
    """With no track's section chosen, what spans the tracks has all that are not ruled out."""
    chosen = [
        name
        for name, sections in PARTS.items()
        if any(choice.has(name, one.name, f"{name}_{one.name}") for one in sections)
    ]
    return track in (chosen or PARTS) and track not in choice.without


def _appendices(
    studies: list[tuple[View, Chart, Grid]], store: Store, method: list[Block], choice: Choice
) -> Iterator[Block]:
    """The code of gemmladder's own kernels is public, and so is listed only if it is asked for."""
    studies = [study for study in studies if _has_track(choice, study[0].track.name)]
    views = [view for view, _, _ in studies]
    tables = [
        Grid("machines", overview.machines(views)),
        Grid("checks", overview.checks(views, store)),
    ]
    appendices: dict[tuple[str, str], list[Block]] = {
        ("method", "method"): [*map(Text, overview.method(views)), *method, *tables],
        ("results", "every result"): list(_full_tables(studies)),
        ("code", "the code"): list(listings(views, store, choice.asks_for("code"))),
    }
    letters = iter("ABC")
    for (name, heading), blocks in appendices.items():
        if blocks and choice.has(name):
            yield Heading(1, f"Appendix {next(letters)}: {heading}")
            yield from blocks


def _parts(
    studies: list[tuple[View, Chart, Grid]], notes: Notes, choice: Choice
) -> Iterator[Block]:
    """A section keeps its number, whichever others are left out."""
    views = [view for view, _, _ in studies]
    parts: dict[str, tuple[str, list[tuple[View, Chart, Grid]]]] = {
        name: (name, []) for name in PARTS
    }
    for study in studies:
        parts.setdefault(_prefix(study[0], views), (study[0].track.name, []))[1].append(study)
    for number, (prefix, (track, own)) in enumerate(parts.items(), start=1):
        operation = own[0][0].operation if own else TRACKS[track].operation.name
        name = "GEMM" if operation == "gemm" else operation
        chip = own[0][0].chip if own else ""
        sections = [one for one in PARTS[track] if one is not _CUBLAS or operation == "gemm"]
        if chip:
            sections = [_LEVELS, _CUBLAS]
        if language := own and own[0][0].language:
            studied = {view.plan.study for view, _, _ in own}
            sections = [one for one in sections if not one.studies or studied & {*one.studies}]
            name += f" in {language}"
        wanted = [
            one for one in sections if choice.has(track, prefix, one.name, f"{prefix}_{one.name}")
        ]
        if wanted:
            yield Heading(1, f"Part {number}: {name} on the {chip or track.upper()}")
        if wanted and chip:
            yield Text(SET_APART.format(chip=chip))
        if wanted and not own:
            command = f"`gemmladder all --track {track}`"
            yield Text(f"There are no {track.upper()} results. {command} gets them.")
        elif wanted and (text := problem([view for view, _, _ in own])):
            yield Text(text)
        for place, section in enumerate(sections, start=1):
            if section not in wanted:
                notes.take(f"{prefix}_{section.name}")
            elif own:
                content = [*_section(prefix, section, own)]
                if content or section is not _MATMUL:
                    yield Heading(2, f"{number}.{place} {section.heading}")
                    yield from content or [Text(_missing(track, section, own), is_aside=True)]
                yield from _note(notes, f"{prefix}_{section.name}")


def _full_tables(studies: list[tuple[View, Chart, Grid]]) -> Iterator[Block]:
    """The machines have a table of their own, so one is named only to tell it from another."""
    for view, _, (_, table) in studies:
        is_alone = [other.table.title for _, _, other in studies].count(table.title) == 1
        if not view.is_counted and any(cell.status != "not written" for cell in view.cells):
            yield Grid("", table._replace(caption="") if is_alone else table)


def _note(notes: Notes, name: str, label: str = "Insight") -> list[Block]:
    return [Note(text, label)] if (text := notes.take(name)) else []


def _missing(track: str, section: Section, studies: list[tuple[View, Chart, Grid]]) -> str:
    cells = [cell for view, _, _ in studies for cell in view.cells]
    if section.name == "roofline" and any(cell.status == "disturbed" for cell in cells):
        return "The times that it needs were disturbed."
    if studies[0][0].is_counted and section.name in ("cublas", "roofline"):
        return NEEDS_GPU
    if not section.studies and any(view.plan.study == "ablation" for view, _, _ in studies):
        if section.name == "roofline" and any(cell.timed for cell in cells):
            return "There is none, since no level that was timed does flops that the peak counts."
        return "No level of the ablation has the figures for this."
    if section.name == "sweep":
        return (
            f"No results. Once a kernel declares a SWEEP, `gemmladder sweep --track {track}` "
            f"gets them."
        )
    return (
        f"No results. `gemmladder {_COMMANDS.get(section.name, 'ablation')} --track {track}` "
        f"gets them."
    )


def _section(
    prefix: str, section: Section, studies: list[tuple[View, Chart, Grid]]
) -> Iterator[Block]:
    views = [view for view, _, _ in studies]
    ablations = [view for view in views if view.plan.study == "ablation"]
    is_timed = any(not view.is_counted for view in ablations)
    for view, chart, grid in studies:
        # Beside times, the counts have a section of their own. Alone, they leave it their table.
        is_counts = view.is_counted and view.plan.study == "ablation"
        in_section = view.plan.study in section.studies
        in_counters = section.name == "counters" and is_counts
        if in_counters if is_counts and is_timed else in_section:
            if view.passed:  # empty axes would say nothing
                yield chart
            yield from map(Text, paragraphs(view))
            if view.plan.study in ("ablation", "matmul") or view.chip:
                yield from map(Text, reasons(view, views))
        if (in_counters if is_counts else in_section) and view.passed:
            yield Grid("", grid.table if view.is_counted else brief_table(view))
    if section.name == "levels":
        yield Grid(f"{prefix}_levels", overview.levels(views))
    for number, view in enumerate(ablations, start=1):
        suffix = f"_{number}" * (number > 1)
        if section.name == "counters" and (counts := view.counts):
            stem, heading = f"{prefix}_counters{suffix}", f"{view.subject} counters"
            yield Chart(stem, heading, partial(study_chart, counts), _credit(view, views))
            yield from map(Text, paragraphs(counts))
            yield Grid(stem, table_of(counts)._replace(title=heading))
        if section.name == "profile":
            yield from _profile(view, prefix, suffix)
        if section.name == "roofline" and (points := roofline_points(view)):
            stem, heading = f"{prefix}_roofline{suffix}", f"{view.subject} roofline"
            if is_worth_drawing(points):
                yield Chart(stem, heading, partial(roofline_chart, view), _credit(view, views))
            yield Text(roofline_sentence(view))


def _profile(view: View, prefix: str, suffix: str) -> Iterator[Block]:
    """Of the fastest direct level, which is what a course's limits are for."""
    direct = [
        cell for cell in view.cells if cell.timing and "ERROR_BOUND" not in cell.kernel.declares
    ]
    best = overview.fastest(direct or view.cells)
    if best is None:
        return
    cells = [cell for cell in view.by_kernel[best.kernel.name] if cell.size == best.size]
    layers = {cell.dtype: cell.layer for cell in cells if cell.layer}
    size = view.size_text(best) + " images" * (not best.kernel.operation_hash)
    yield Text(f"This is the profile of {view.name(best)}, on {size}.")
    yield Grid(f"{prefix}_latency{suffix}", latency_table(layers))
    yield Grid(f"{prefix}_layer_summary{suffix}", summary_table(layers))
    dtype = "float16" if "float16" in layers else best.dtype
    if layers[dtype].timeline:
        heading = f"Engine timeline: {view.name(best)}, {dtype}"
        draw = partial(timeline_chart, layers[dtype], heading, view.whose)
        yield Chart(f"{prefix}_timeline{suffix}", heading, draw, view.whose)
        yield from map(Text, layers[dtype].findings)
