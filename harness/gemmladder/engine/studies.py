"""The one study runner. It stores each result as it comes, and reuses those already there."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Protocol

from gemmladder.backends.session import Point
from gemmladder.engine import scheduling
from gemmladder.engine.engine import Engine
from gemmladder.engine.plans import (
    Planner,
    Study,
    candidates,
    is_built_in,
    matmul_study,
    other_ladders,
)
from gemmladder.engine.scheduling import by_kernel, groups, room_for_workers, side_by_side
from gemmladder.engine.timing import Effort, require_memory
from gemmladder.errors import HarnessError, Skip, Unavailable
from gemmladder.kernels.kernel import Kernel
from gemmladder.results.outcomes import Extrapolated, NotWritten, Outcome, Passed, Skipped
from gemmladder.results.records import Check, Plan, PlannedPoint, Timing, result_key
from gemmladder.results.statistics import FEWEST_FOR_INTERVAL
from gemmladder.results.store import Store
from gemmladder.tracks import Track
from gemmladder.worker.options import Options
from gemmladder.worker.reads import are_unchanged

PRECISION = 0.04
MOST_BUDGETS = 4  # that the kernels which take turns can pool
PATIENCE = 12  # budgets that they may take to reach an interval
RETRIES = 2
EDITED = "The kernel was edited during the run. Run again to measure it."
STILL_BUSY = (
    "some times were disturbed, so the report leaves them out. Close other programs, or give "
    "fewer --threads, and run this again: it measures only what is missing"
)


class Progress(Protocol):
    def planned(self, points: int) -> None: ...

    def measuring(self, group: Sequence[Point], track: Track, is_retry: bool) -> None: ...

    def done(self, record: Check | Timing, stored: bool) -> None: ...

    def warn(self, text: str) -> None: ...


@dataclass
class StudyRun:
    store: Store
    budget: float
    fresh: bool
    progress: Progress
    _checks: dict[str, Check] = field(default_factory=dict)

    def of_ladders(
        self,
        name: str,
        ladders: Mapping[Track, list[Kernel]],
        asked: Options,
        sizes: Sequence[int],
        assigned: Mapping[str, Mapping[str, Sequence[int] | None]],
        threads: int,
        full: bool,
        with_patterns: bool,
    ) -> list[Plan]:
        """The study of that name, or "all", on each track. `sizes` are the first operation's."""
        first_track, (first, *_) = next(iter(ladders.items()))
        for shape in map(first.operation.at_size, sizes):
            if not first_track.mixes_dtypes:
                require_memory(shape)
        if name == "sweep" and not any(map(candidates, ladders.values())):
            example = 'SWEEP = {"TILE": [32, 64, 128]}'
            raise HarnessError(f"there is nothing to sweep: add a line such as {example}")
        with ExitStack() as stack:
            work: list[tuple[Engine, Study]] = []
            for track, ladder in ladders.items():
                options = track.options_for(ladder, asked)
                try:
                    engine = stack.enter_context(Engine(track, options))
                    # Beside a device's times, the emulator's counts explain them.
                    counting = None
                    if engine.backend.timer not in (None, engine.backend.explainer):
                        counting = Engine(track, replace(options, emulate=True))
                        stack.enter_context(counting)
                except Unavailable as error:
                    if len(ladders) == 1:
                        raise
                    self.progress.warn(f"skipped: {error}")
                    continue
                # Levels that need another chip are modelled on that, in a study of their own.
                apart = [kernel for kernel in ladder if _is_set_apart(engine, kernel, asked)]
                rest = [kernel for kernel in ladder if kernel not in apart]
                if apart and name != "sweep":
                    on_their_chip = replace(track.options_for(apart, asked), emulate=True)
                    other = stack.enter_context(Engine(track, on_their_chip))
                    planner = Planner(other, apart, sizes)
                    work.append((other, planner.grid("cublas", apart, planner.sizes("cublas"))))
                for operation in dict.fromkeys(kernel.operation for kernel in rest):
                    own = [kernel for kernel in rest if kernel.operation is operation]
                    chosen = sizes if operation.name == first.operation.name else ()
                    planner = Planner(engine, own, chosen, assigned.get(track.name), threads, full)
                    work += [(engine, study) for study in planner.studies(name)]
                    if counting and name in ("ablation", "all"):
                        work += [(counting, s) for s in Planner(counting, own).studies("ablation")]
                folder = track.matmul_ladder and ladder[0].path.parent / track.matmul_ladder
                if with_patterns and folder and folder.is_dir():
                    work.append((engine, matmul_study(engine, folder)))
                if with_patterns:
                    others = other_ladders(engine, ladder[0].path.parent)
                    work += [(engine, study) for study in others]
            return self._run(work)

    def run(self, engine: Engine, studies: Iterable[Study]) -> list[Plan]:
        return self._run([(engine, study) for study in studies])

    def timing(self, engine: Engine, point: Point) -> Timing:
        """Of one point alone."""
        if timing := self._stored(engine, point):
            self.progress.done(timing, stored=True)
            return timing
        return self._time(engine, [point])[0]

    def check(self, engine: Engine, kernel: Kernel) -> Check:
        key = result_key(engine.track.name, engine.environment, kernel.info)
        if key not in self._checks:
            check = None if self.fresh else self.store.checks.get(key)
            if check is None or not self._still_stands(check):
                check = engine.check(kernel)
                check.listing = kernel.code.listing(kernel.function)
                if not kernel.was_edited():
                    self.store.add(check)
                self.progress.done(check, stored=False)
            self._checks[key] = check
        return self._checks[key]

    def _run(self, work: Sequence[tuple[Engine, Study]]) -> list[Plan]:
        """First all that load cannot distort, on every core. Then the timings, with none beside."""
        work = [(engine, study) for engine, study in work if study.points]
        plans = [self._store_plan(engine, study) for engine, study in work]
        planned = {_key(e, point): (e, point) for e, study in work for point in study.points}
        self.progress.planned(len(planned))
        left: dict[Engine, list[Point]] = {}
        for engine, point in planned.values():
            if timing := self._stored(engine, point):
                self.progress.done(timing, stored=True)
            else:
                left.setdefault(engine, []).append(point)
        jobs = []
        for engine, points in left.items():
            kernels = by_kernel(points)
            if engine.backend.timer:
                engine.kept = [own[0].kernel for own in kernels[: room_for_workers()]]
            if not _needs_device(engine):
                # A ladder's top levels take longest to compile, so they should not be left to last.
                ordered = kernels[::-1] if engine.backend.timer else kernels
                jobs += [partial(self._prepare, engine, own) for own in ordered]
        side_by_side(jobs)
        for engine, points in left.items():
            if engine.backend.timer:
                self._measure(engine, groups(points))
            elif _needs_device(engine):
                for point in chain(*by_kernel(points)):
                    self._time(engine, [point])
        return plans

    def _prepare(self, engine: Engine, points: list[Point]) -> None:
        """For one kernel: its check, and its modelled times or else its compilation."""
        kernel = points[0].kernel
        with engine.branch() as own:
            if not engine.backend.timer:
                for point in points:
                    self._time(own, [point])
            elif not self._obstacle(own, points[0]) and kernel in engine.kept:
                own.warm_up(points[0])

    def _measure(self, engine: Engine, groups: list[list[Point]]) -> None:
        """A disturbed group goes to the back of the queue, to be tried again if that can help."""
        queue, is_spoilt = deque((group, RETRIES) for group in groups), False
        while queue:
            group, retries = queue.popleft()
            if retries < RETRIES and not scheduling.falls_quiet(group[0].threads):
                is_spoilt = True
                break
            self.progress.measuring(group, engine.track, is_retry=retries < RETRIES)
            if any(map(_is_disturbed, self._time(engine, group))):
                if retries:
                    queue.append((group, retries - 1))
                else:
                    is_spoilt = True
            wanted = [point.kernel for points, _ in queue for point in points]
            engine.kept = [kernel for kernel in engine.kept if kernel in wanted]
        if is_spoilt:
            self.progress.warn(STILL_BUSY)

    def _store_plan(self, engine: Engine, study: Study) -> Plan:
        points = [PlannedPoint(kernel=point.kernel.info, **point.fields) for point in study.points]
        track, environment = engine.track.name, engine.environment
        kernels = [own[0].kernel for own in by_kernel(study.points)]
        plan = Plan(
            track=track,
            environment=environment,
            study=study.name,
            axis=study.axis,
            points=points,
            built_in=sorted({one.info.name for one in kernels if is_built_in(one, track)}),
        )
        last = self.store.plans.get(plan.key)
        if last is None or last.model_copy(update={"created": plan.created}) != plan:
            self.store.add(plan)
        return plan

    def _stored(self, engine: Engine, point: Point) -> Timing | None:
        timing = None if self.fresh else self.store.timings.get(_key(engine, point))
        return timing if timing and self._still_stands(timing) else None

    def _still_stands(self, record: Check | Timing) -> bool:
        if isinstance(record.outcome, NotWritten):
            return True
        if not (record.files_read and are_unchanged(record.files_read)):
            return False
        if record.failure:
            return not record.failure.may_pass_on_retry
        if _is_disturbed(record):
            return False
        if isinstance(record, Timing) and isinstance(record.outcome, Extrapolated):
            return record.budget >= self.budget and record.outcome.interval is not None
        return isinstance(record.outcome, Passed)

    def _obstacle(self, engine: Engine, point: Point) -> Timing | None:
        """The record of why it is not to be timed."""
        kernel = point.kernel
        if kernel.is_unwritten:
            return self._untimed(engine, point, NotWritten())
        if obstacle := engine.backend.obstacle(kernel):
            return self._untimed(engine, point, Skipped(reason=f"{obstacle}."))
        check = None if kernel.parameters else self.check(engine, kernel)  # a sweep's is quick
        try:
            kernel.operation.require_suited(kernel.info.declares, point.shape)
        except Skip as error:
            return self._untimed(engine, point, Skipped(reason=f"{error}."))
        if check and check.failure:
            cause = check.model_dump(include={"seed", "files_read"})
            return self._untimed(engine, point, check.outcome).model_copy(update=cause)
        return None

    def _time(self, engine: Engine, points: Sequence[Point]) -> list[Timing]:
        """They take turns, and each result is stored."""
        obstacles = [self._obstacle(engine, point) for point in points]
        able = [point for point, one in zip(points, obstacles, strict=True) if not one]
        try:
            timed = engine.time(able, self._effort(len(able))) if able else []
        except Skip as error:
            timed = [self._untimed(engine, one, Skipped(reason=f"{error}.")) for one in able]
        timings = []
        for point, obstacle in zip(points, obstacles, strict=True):
            timing = obstacle or timed.pop(0)
            if point.kernel.was_edited():
                timing = self._untimed(engine, point, Skipped(reason=EDITED))
            timing.budget = self.budget
            self.store.add(timing)
            self.progress.done(timing, stored=False)
            timings.append(timing)
        return timings

    def _effort(self, kernels: int) -> Effort:
        budget = self.budget
        return Effort(
            budget=budget * min(kernels, MOST_BUDGETS),
            precision=PRECISION,
            longest_call=2 * budget,
            least_rounds=FEWEST_FOR_INTERVAL,
            patience=PATIENCE * budget,
            straggler_budget=budget / 2,
            samples_code=True,
        )

    def _untimed(self, engine: Engine, point: Point, outcome: Outcome) -> Timing:
        return Timing(**engine.about(point.kernel, outcome), **point.fields, budget=self.budget)


def _is_set_apart(engine: Engine, kernel: Kernel, asked: Options) -> bool:
    """Whether it cannot run here, but could be modelled on a chip that nobody has ruled out."""
    track = engine.track
    has_own_chip = track.options_for([kernel], asked) != engine.options
    return has_own_chip and kernel.operation.is_built_in and bool(engine.backend.obstacle(kernel))


def _needs_device(engine: Engine) -> bool:
    return (engine.backend.timer or engine.backend.explainer).pace == "device"


def _is_disturbed(record: Check | Timing) -> bool:
    return isinstance(record, Timing) and record.is_disturbed


def _key(engine: Engine, point: Point) -> str:
    return result_key(
        engine.track.name, engine.environment, point.kernel.info, *point.fields.values()
    )
