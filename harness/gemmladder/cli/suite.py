"""`suite`."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from gemmladder.backends.cuda.modelling import ON_ALIGNED_ROWS
from gemmladder.backends.session import Point
from gemmladder.cli.command import Command
from gemmladder.engine.engine import Engine
from gemmladder.engine.plans import Planner
from gemmladder.engine.requests import thread_count
from gemmladder.engine.suite import SUITES, Suite, time_point
from gemmladder.engine.timing import require_memory
from gemmladder.errors import HarnessError, Skip
from gemmladder.files import make_folder, write_atomically
from gemmladder.kernels.kernel import Kernel, code_at
from gemmladder.operations.gemm.shape import GemmShape
from gemmladder.report.tables import Table, Value, as_csv, as_markdown
from gemmladder.results.outcomes import Estimated, Measured
from gemmladder.results.records import Timing
from gemmladder.results.statistics import Ratio
from gemmladder.tracks import CPU, Track, track_named, track_of
from gemmladder.units import plural

SMALLEST_JUDGED = GemmShape.cube(64).flops
DISTURBED = "something else slowed this machine down, so no ratio is shown. Run it again."


class Row(NamedTuple):
    point: Point
    timed: Measured | Estimated
    blas: Ratio | None
    torch: Ratio | None
    slow_peers: list[str]  # why a ratio is missing
    is_disturbed: bool

    @staticmethod
    def of(point: Point, timing: Timing, against_torch: Timing | None) -> "Row":
        assert isinstance(timing.outcome, Measured | Estimated)
        reasons = [one.slow_peer for one in (timing, against_torch) if one and one.slow_peer]
        if timing.is_disturbed:
            return Row(point, timing.outcome, None, None, reasons, True)
        return Row(point, timing.outcome, _ratio(timing), _ratio(against_torch), reasons, False)

    @property
    def error_ulps(self) -> float | None:
        """A modelled time has run no call at its shape."""
        return self.timed.error_ulps if isinstance(self.timed, Measured) else None


@dataclass(kw_only=True)
class SuiteCommand(Command):
    file: Path | None
    shapes: list[str] | None
    budget: float
    out: Path

    def run(self) -> int:
        track, ladder = self._ladder()
        suite = SUITES[track.name]
        make_folder(Path(self.out))
        rows: list[Row] = []
        with Engine(track, track.options_for(ladder, self.options)) as engine:
            kernels = ladder if self.file else Planner(engine, ladder).best_levels()[suite.levels]
            for point in self._points(engine, suite, kernels):
                timing, against_torch = time_point(engine, suite, point, self.budget)
                if timing.is_disturbed:  # most disturbances are brief
                    timing, against_torch = time_point(engine, suite, point, self.budget)
                if failure := timing.failure:
                    self.display.failure(point.kernel.info, failure, self.options.used_seed)
                    self.display.document({"status": "failed", "failure": failure.model_dump()})
                    return 1
                if not isinstance(timing.outcome, Measured | Estimated):
                    raise HarnessError(f"{point.kernel.info.name}: {' '.join(timing.notes)}")
                rows.append(row := Row.of(point, timing, against_torch))
                where = f"{point.kernel.info.name} at {point.shape}"
                ratio = DISTURBED if row.is_disturbed else timing.slow_peer or _shown(row.blas)
                self.display.progress(f"{where}{_on_threads(track, point)}: {ratio}")
                self._save(track, table := _table(engine, suite, rows))
        if rows:
            self.display.table(table)
            self.display.say(table.caption)
        self.display.document({"status": "passed", "points": list(map(_as_json, rows))})
        return 0

    def _ladder(self) -> tuple[Track, list[Kernel]]:
        code = code_at(Path(self.file)) if self.file else None
        track = track_named(self.track) if self.track else track_of(code) if code else CPU
        if track.name not in SUITES:
            raise HarnessError(
                f"the suite is of GEMM shapes, for the {' and '.join(SUITES)} tracks"
            )
        if not code:
            return track, track.ladder()
        kernels = track.kernels(code)
        if not kernels[0].operation.is_built_in:
            raise HarnessError(f"the suite is of GEMM shapes, and {self.file} is not a GEMM")
        return track, [kernel for kernel in kernels if not kernel.is_unwritten] or kernels

    def _points(self, engine: Engine, suite: Suite, kernels: Sequence[Kernel]) -> list[Point]:
        shapes = list(map(GemmShape.parse, self.shapes)) if self.shapes else list(suite.kinds)
        if engine.backend.holds_operands:
            shapes = list(filter(self._fits, shapes))
        most = thread_count(self.threads)
        counts = [most] if self.threads or not engine.track.has_threads else sorted({1, most})
        places = itertools.product(kernels, counts, shapes)
        return [engine.point(kernel, shape, threads) for kernel, threads, shape in places]

    def _fits(self, shape: GemmShape) -> bool:
        try:
            require_memory(shape)
        except Skip as error:
            if self.shapes:
                raise
            self.display.warn(f"skipped: {error}")
            return False
        return True

    def _save(self, track: Track, table: Table) -> None:
        for suffix, write in (("md", as_markdown), ("csv", as_csv)):
            path = Path(self.out, f"{track.name}_suite.{suffix}")
            write_atomically(path, write(table).encode())


def _ratio(timing: Timing | None) -> Ratio | None:
    timed = timing and timing.outcome
    if isinstance(timed, Measured | Estimated) and timed.ratio:
        return Ratio(timed.ratio, timed.ratio_interval)
    return None


def _on_threads(track: Track, point: Point) -> str:
    return f" on {plural(point.threads, 'thread')}" if track.has_threads else ""


def _shown(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    if ratio.interval is None:
        return f"{ratio.median:.2f}"
    low, high = ratio.interval
    return f"{ratio.median:.2f} ({low:.2f}–{high:.2f})"


def _table(engine: Engine, suite: Suite, rows: Sequence[Row]) -> Table:
    names = list(dict.fromkeys(row.point.kernel.info.name for row in rows))
    kinds = {str(shape): kind for shape, kind in suite.kinds.items()}
    lines = []
    for row in rows:
        kernel, shape, threads, dtype = row.point
        line: dict[str, Value] = {"MxNxK": str(shape), "kind": kinds.get(str(shape), "")}
        if len(names) > 1:
            line["kernel"] = kernel.info.name
        line |= {"threads": threads} if engine.track.has_threads else {"dtype": dtype}
        line["GFLOP/s"] = row.timed.gflops
        line[f"over {engine.track.peer}"] = _shown(row.blas)
        if suite.torch_peer:
            line["over PyTorch"] = _shown(row.torch)
        if engine.backend.timer:
            line["error (ulps)"] = row.error_ulps
        lines.append(line)
    caption = " ".join(
        [_method(engine), *_summaries(engine.track, rows), *_caveats(engine.track, rows)]
    )
    values = [list(line.values()) for line in lines]
    subject = names[0] if len(names) == 1 else plural(len(names), "kernel")
    return Table(f"{subject} on the suite", caption, list(lines[0]), values)


def _method(engine: Engine) -> str:
    environment = engine.environment
    if not engine.backend.timer:
        return (
            f"On the {environment.device}, against a model of {engine.track.peer}. Ratios have the "
            "model's 90% intervals, and above 1 is faster."
        )
    return (
        f"Measured on {environment.device or environment.machine}, against "
        f"{environment.libraries['blas']}. Ratios are medians with 95% intervals, and above 1 is "
        "faster."
    )


def _summaries(track: Track, rows: Sequence[Row]) -> Iterator[str]:
    """Sum up each dtype on each count of threads, taking the best kernel at each shape."""
    for _, group in itertools.groupby(sorted(rows, key=_conditions), _conditions):
        rated = [(row.blas.median, row.point) for row in group if row.blas]
        rated.sort(key=itemgetter(0))
        best = list({point.shape: (ratio, point) for ratio, point in rated}.values())
        if not best:
            continue
        mean = statistics.geometric_mean(ratio for ratio, _ in best)
        judged = [(ratio, point) for ratio, point in best if point.shape.flops >= SMALLEST_JUDGED]
        lowest, worst = min(judged or best, key=itemgetter(0))
        chosen = ", with the best kernel at each shape," if len(best) < len(rated) else ""
        yield (
            f"In {worst.dtype}{_on_threads(track, worst)}{chosen} the geometric mean over "
            f"{track.peer} is {mean:.2f}, and the worst from 64³ up is {lowest:.2f}, "
            f"at {worst.shape}."
        )


def _caveats(track: Track, rows: Sequence[Row]) -> Iterator[str]:
    """Say why a peer has no ratio, and where the model's peer had an easier task."""
    places: dict[str, list[str]] = {}
    for row in rows:
        reasons = list(row.slow_peers)
        if row.is_disturbed:
            reasons.append(DISTURBED)
        if row.timed.peer and row.timed.peer.name == ON_ALIGNED_ROWS:
            reasons.append(f"the model is of {ON_ALIGNED_ROWS}, which these are not.")
        for reason in reasons:
            places.setdefault(reason, []).append(
                f"{row.point.shape}{_on_threads(track, row.point)}"
            )
    for reason, where in places.items():
        yield f"At {' and '.join(dict.fromkeys(where))}, {reason}"


def _conditions(row: Row) -> tuple[str, int]:
    return row.point.dtype, row.point.threads


def _as_json(row: Row) -> dict[str, object]:
    return {
        "kernel": row.point.kernel.info.name,
        **row.point.fields,
        "source": row.timed.source,
        "gflops": row.timed.gflops,
        "error_ulps": row.error_ulps,
        "blas": row.blas and row.blas._asdict(),
        "torch": row.torch and row.torch._asdict(),
        "slow_peer": " ".join(row.slow_peers) or None,
        "disturbed": row.is_disturbed,
    }
