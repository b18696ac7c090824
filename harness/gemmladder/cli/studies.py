"""`ablation`, `scaling`, `sweep`, `all` and `report`."""

import re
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
from gemmladder.runner.kernels import Kernel, built_in_ladders
from gemmladder.runner.timing import require_memory
from gemmladder.studies import conv_plans, plans
from gemmladder.studies.run import StudyRun
from gemmladder.tracks import kernel_for, ladder_for, open_track, require_track, track_of, tracks_in

MAX_SIZES = 32
MAX_IMAGE = 514  # the courses promise at most 512 outputs in a row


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
        ladders = self._ladders()
        studies = {track: self._studies(name, track, ladders) for track in ladders}
        if not any(studies.values()):
            example = 'SWEEP = {"TILE": [32, 64, 128]}'
            raise HarnessError(f"there is nothing to sweep: add a line such as {example}")
        results, out = Path(self.results), Path(self.out)
        make_folder(results)
        make_folder(out)
        store = _open_store(results, self.display)
        budget = self.budget or (defaults.FULL_BUDGET if self.full else defaults.STUDY_BUDGET)
        done = []
        for track_name, planned in studies.items():
            with open_track(track_name, self.options) as track:
                progress = StudyProgress(self.display, track_name)
                done += StudyRun(track, store, budget, self.fresh, progress).run(planned)
        views = _publish(done, store, out, self.display)
        return int(any(cell.status == "failed" for view in views for cell in view.cells))

    def _ladders(self) -> dict[str, list[Kernel]]:
        if self.track:
            require_track(self.track)
        if self.file and self.kernels:
            raise HarnessError("give a kernel file or --kernels, not both")
        if self.file:
            track = self.track or track_of(Kernel.at(Path(self.file)).path)
            return {track: [kernel_for(track, Path(self.file))]}
        folder = Path(self.kernels) if self.kernels else built_in_ladders()
        tracks = [self.track] if self.track else tracks_in(folder)
        return {track: ladder_for(track, folder) for track in tracks}

    def _studies(
        self, name: str, track: str, ladders: dict[str, list[Kernel]]
    ) -> list[plans.Study]:
        sizes, ladder = self._chosen_sizes(), ladders[track]
        if track == "npu":
            images = sizes if len(ladders) == 1 else []  # beside other tracks, they are matrices'
            if not all(3 <= size <= MAX_IMAGE for size in images):
                raise HarnessError(f"on the NPU, --sizes takes image sizes from 3 to {MAX_IMAGE}")
            studies = conv_plans.studies(name, ladder, images)
        else:
            require_memory(Shape.cube(max(sizes, default=1)))
            studies = plans.studies(name, ladder, sizes, self.thread_count, self.full)
        return [study for study in studies if study.points]

    def _chosen_sizes(self) -> list[int]:
        if self.sizes is None:
            return []
        words = re.findall(r"[^,\s]+", self.sizes)
        if not words or not all(re.fullmatch("0*[1-9][0-9]{0,17}", word) for word in words):
            raise HarnessError(f"--sizes takes whole numbers such as 100,1000, not {self.sizes!r}")
        if len(words) > MAX_SIZES:
            raise HarnessError(f"--sizes takes at most {MAX_SIZES} sizes")
        return sorted(set(map(int, words)))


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
