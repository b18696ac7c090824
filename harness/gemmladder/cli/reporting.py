"""`report` and `compare`, and the last step of every study."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gemmladder import defaults
from gemmladder.errors import HarnessError
from gemmladder.kernels.kernel import built_in_ladders
from gemmladder.report.display import Display
from gemmladder.report.tables import table_of
from gemmladder.report.view import View
from gemmladder.results.format1 import as_json
from gemmladder.results.records import Plan
from gemmladder.results.store import Store
from gemmladder.tracks import TRACKS


def open_store(folders: Sequence[Path], display: Display) -> Store:
    store = Store(*folders)
    for warning in store.warnings:
        display.warn(warning)
    return store


@dataclass
class Publisher:
    store: Store
    out: Path
    display: Display
    notes: Path | None = None
    cover: dict[str, str | None] = field(default_factory=dict)

    def publish(self, plans: Sequence[Plan], whole: bool) -> bool:
        """Some studies' charts, or the `whole` report. True if any kernel failed."""
        from gemmladder.report import outline, write

        views = self._views(plans)
        for view in views:
            self.display.table(table_of(view))
        if whole:
            files = self._document()
            self.display.say(
                f"\nThe report is {files[0]}, with a PDF, charts and tables beside it."
            )
        else:
            every = self._views(list(self.store.plans.values()))
            _, charts, grids = zip(*outline.study_blocks(views, every), strict=True)
            files = write.write_parts([*charts, *grids], self.out)
            self.display.say(
                f"\nCharts and tables are in {self.out}, and the results in {self.store.folder}."
            )
        studies = [
            {
                "track": plan.track,
                "study": plan.study,
                "operation": plan.operation,
                "points": [
                    as_json(timing)
                    for point in plan.points
                    if (timing := self.store.timings.get(plan.key_of(point)))
                ],
            }
            for plan in plans
        ]
        self.display.document({"studies": studies, "files": list(map(str, files))})
        return any(cell.status == "failed" for view in views for cell in view.cells)

    def _views(self, plans: Sequence[Plan]) -> list[View]:
        """Within a track, what ran on a device comes first."""
        views = [View.of(plan, self.store) for plan in plans if plan.track in TRACKS]
        return sorted(
            views, key=lambda v: ([*TRACKS].index(v.plan.track), v.is_counted or v.is_modelled)
        )

    def _document(self) -> list[Path]:
        from gemmladder.report import outline, write
        from gemmladder.report.notes import Notes
        from gemmladder.report.style import fonts_for

        views = self._views(list(self.store.plans.values()))
        if self.notes and not self.notes.is_dir():
            raise HarnessError(f"{self.notes} is not a folder")
        own = self.notes or defaults.NOTES
        notes = Notes(own if own.is_dir() else built_in_ladders() / defaults.NOTES, views)
        document = outline.outline(views, self.store, notes, self.cover)
        for warning in notes.warnings:
            self.display.warn(warning)
        files = write.write_document(document, self.out)
        if missing := fonts_for((self.out / "report.md").read_text(encoding="utf-8"))[1]:
            self.display.warn(
                f"no font here has {missing[:20]}, so the PDF and the charts show boxes there. "
                "Install one, such as Noto, and clear Matplotlib's cache"
            )
        return files


def redraw(
    results: list[Path], out: Path, notes: Path | None, cover: dict[str, str | None], json: bool
) -> int:
    display = Display(json)
    store = open_store(results, display)
    for folder in results:
        if not (store.plans and any(folder.rglob("*.json"))):
            raise HarnessError(f"{folder} holds no studies: run `make report` or `gemmladder all`")
    Publisher(store, out, display, notes, cover).publish(list(store.plans.values()), whole=True)
    return 0


def compare(old: Path, new: Path, json: bool) -> int:
    from gemmladder.report.comparison import comparison

    display, runs = Display(json), []
    for place in (old, new):
        runs.append(open_store([place], display).timings.values())
        if not runs[-1]:
            raise HarnessError(
                f"{place} holds no timings: give a folder of them, or what `bench --json` printed"
            )
    table = comparison(*runs)
    display.table(table)
    display.say(table.caption, "dim")
    names = ["track", "kernel", "at", "old_ms", "new_ms", "speedup", "verdict", "source"]
    display.document({"comparisons": [dict(zip(names, row, strict=True)) for row in table.rows]})
    return 0
