"""`ablation`, `scaling`, `sweep`, `all` and `report`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gemmladder import defaults
from gemmladder.cli.command import Command
from gemmladder.cli.display import Display
from gemmladder.cli.progress import StudyProgress
from gemmladder.errors import HarnessError
from gemmladder.files import make_folder
from gemmladder.problems.gemm.shape import Shape
from gemmladder.report.tables import table_of
from gemmladder.report.view import View
from gemmladder.results.records import Plan
from gemmladder.results.store import Store
from gemmladder.runner.kernels import Kernel, ladder
from gemmladder.runner.timing import require_memory
from gemmladder.studies import plans
from gemmladder.studies.run import StudyRun
from gemmladder.tracks import TIMED, open_track, require_track

MAX_SIZES = 32


@dataclass(kw_only=True)
class StudyCommand(Command):
    file: Path | None
    kernels: Path | None
    sizes: str | None
    full: bool
    budget: float | None
    fresh: bool
    results: Path
    out: Path

    def run(self, name: str) -> int:
        tracks = [self.track] if self.track else TIMED
        studies = {track: list(self._studies(name, track)) for track in tracks}
        results, out = Path(self.results), Path(self.out)
        make_folder(results)
        make_folder(out)
        store = _open_store(results, self.display)
        budget = self.budget or (defaults.FULL_BUDGET if self.full else defaults.STUDY_BUDGET)
        done = []
        for track_name, planned in studies.items():
            with open_track(track_name, self.options) as track:
                run = StudyRun(track, store, budget, self.fresh, StudyProgress(self.display))
                done += run.run(planned)
        views = _publish(done, store, out, self.display)
        return int(any(cell.status == "failed" for view in views for cell in view.cells))

    def _studies(self, name: str, track: str) -> Iterator[plans.Study]:
        require_track(track)
        if track not in TIMED:
            raise HarnessError(f"this version cannot time {track} kernels, so it has no such study")
        if self.file and self.kernels:
            raise HarnessError("give a kernel file or --kernels, not both")
        folder = Path(self.kernels) if self.kernels else None
        kernels = [Kernel.at(Path(self.file))] if self.file else ladder(track, folder)
        chosen, threads = self._chosen_sizes(), self.thread_count

        def sizes(default: Sequence[int], grows: bool) -> list[int]:
            return sorted({*(chosen or default), *(defaults.FULL_SIZES if grows else ())})

        if name in ("ablation", "all"):
            grows = self.full and name == "ablation"
            yield plans.ablation(kernels, sizes(defaults.ABLATION_SIZES, grows), threads)
        if name in ("scaling", "all"):
            scaling_sizes = sizes(defaults.SCALING_SIZES, self.full)
            yield plans.scaling(kernels, scaling_sizes, threads)
            yield plans.thread_scaling(kernels, scaling_sizes, threads)
        if name in ("sweep", "all"):
            grows = self.full and name == "sweep"
            sweep = plans.sweep(kernels, sizes(defaults.SWEEP_SIZES, grows), threads)
            if sweep.points:
                yield sweep
            elif name == "sweep":
                example = 'SWEEP = {"TILE": [32, 64, 128]}'
                raise HarnessError(f"there is nothing to sweep: add a line such as {example}")

    def _chosen_sizes(self) -> list[int]:
        if self.sizes is None:
            return []
        words = re.findall(r"[^,\s]+", self.sizes)
        if not words or not all(re.fullmatch("0*[1-9][0-9]{0,17}", word) for word in words):
            raise HarnessError(f"--sizes takes whole numbers such as 100,1000, not {self.sizes!r}")
        if len(words) > MAX_SIZES:
            raise HarnessError(f"--sizes takes at most {MAX_SIZES} sizes")
        require_memory(Shape.cube(max(map(int, words))))
        return list(map(int, words))


def redraw(results: Path, out: Path, json: bool) -> int:
    display = Display(json)
    store = _open_store(results, display)
    if not store.plans:
        raise HarnessError(f"{results} holds no studies: run `make report` or `gemmladder all`")
    _publish(list(store.plans.values()), store, out, display)
    return 0


def _open_store(folder: Path, display: Display) -> Store:
    store = Store(folder)
    for warning in store.warnings:
        display.warn(warning)
    return store


def _publish(done: list[Plan], store: Store, out: Path, display: Display) -> list[View]:
    from gemmladder.report.write import write_report

    views = [View.of(plan, store) for plan in done]
    for view in views:
        display.table(table_of(view))
    files = write_report(views, out)
    display.say(f"\nCharts and tables are in {out}, and the results in {store.folder}.")
    studies = [
        {
            "track": plan.track,
            "study": plan.study,
            "points": [
                timing.model_dump(mode="json")
                for point in plan.points
                if (timing := store.timings.get(plan.key_of(point)))
            ],
        }
        for plan in done
    ]
    display.document({"studies": studies, "files": list(map(str, files))})
    return views
