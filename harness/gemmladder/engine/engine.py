"""Joins a kernel's operation and language to a backend, and makes the records.

No method raises for a bad kernel: the record that it returns says what went wrong.
"""

import copy
import secrets
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from gemmladder.backends.backend import Ceilings
from gemmladder.backends.profiler import Explanation
from gemmladder.backends.session import Point, Session
from gemmladder.engine.checking import Checker, Progress
from gemmladder.engine.rounds import caveats, summarise
from gemmladder.engine.timing import Effort, Side, TooSlow, Trusted, measure, require_memory
from gemmladder.errors import KernelFailed, Skip
from gemmladder.kernels.kernel import Kernel, code_at
from gemmladder.kernels.language import Language
from gemmladder.kernels.python_function import PythonFunction
from gemmladder.kernels.references import Source
from gemmladder.operations.cases import Shape
from gemmladder.results.outcomes import Extrapolated, Failed, Failure, Outcome, Passed, Skipped
from gemmladder.results.records import Check, Profile, Timing
from gemmladder.tracks import Track
from gemmladder.worker import host
from gemmladder.worker.options import Options

S = TypeVar("S", bound=Session)
CHECK_THREADS = 4  # at least, so that a laptop finds the faults that a larger machine would


class Engine:
    def __init__(
        self,
        track: Track,
        options: Options,
        stricter: Mapping[type[Session], type[Session]] | None = None,
        shares_workers: bool = False,
    ) -> None:
        """`stricter` sessions replace the backend's own. Quick kernels may share their workers."""
        self.track = track
        self.backend = track.open(options)
        self.options = self.backend.options
        self.environment = self.backend.environment
        self.environment.settings = self.options.changed()
        self._stricter, self._shares_workers = stricter or {}, shares_workers
        self._sessions: list[Session] = []
        self._peer: Session | None = None
        self.kept: list[Kernel] = []  # these stay loaded while others are worked on

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for session in filter(None, [*self._sessions, self._peer]):
            session.close()
        self.backend.close()

    @contextmanager
    def branch(self) -> Iterator["Engine"]:
        """For another thread to work in. The kept kernels that it loads pass to this one."""
        branch = copy.copy(self)
        branch._sessions, branch._shares_workers = [], False
        try:
            yield branch
        finally:
            branch._keep_only([])
            self._sessions += branch._sessions

    def point(
        self, kernel: Kernel, shape: Shape, threads: int = 1, dtype: str | None = None
    ) -> Point:
        shape, dtype = kernel.operation.pinned(shape, dtype or self.backend.dtypes(kernel)[0])
        return Point(kernel, shape, threads if self.track.has_threads else 1, dtype)

    def about(self, kernel: Kernel, outcome: Outcome) -> dict[str, Any]:
        """The fields that every record about a kernel has."""
        fields = {"track": self.track.name, "environment": self.environment, "outcome": outcome}
        return fields | {"kernel": kernel.info, "seed": self.options.used_seed}

    def check(
        self,
        kernel: Kernel,
        extra: Sequence[Shape] = (),
        progress: Progress | None = None,
        threads: int | None = None,
    ) -> Check:
        most = max(CHECK_THREADS, threads or host.cores()) if self.track.has_threads else 1
        counts = [min(count, most) for count in (most, 3, 2, 1, most)]
        self._keep_only([])
        checkers, failure = [], None
        for kind in self.backend.checkers(kernel):
            if failure is None:
                checkers.append(checker := Checker(self.session(kind, kernel, most), counts))
                failure = checker.verdict(extra, progress)
        not_tried = [note for one in checkers for note in one.session.not_tried if not failure]
        return Check(
            **self.about(kernel, Failed(failure=failure) if failure else Passed()),
            dtype=",".join(checker.dtypes or self.backend.dtypes(kernel)),
            calls=sum(one.session.calls for one in checkers),
            shapes=len({shape for one in checkers for shape in one.shapes}),
            worst_error=max(one.worst_error for one in checkers),
            notes=[*{note: None for one in checkers for note in one.session.notes}, *not_tried],
            not_tried=not_tried,
            files_read={name: sha for one in checkers for name, sha in one.session.files().items()},
            runs_on=self.backend.runs_on,
            stages={name: passed for name, passed in checker.stages.items() if name},
        )

    def check_at(self, point: Point) -> Failure | None:
        """Judge one call at the point's own shape, which a modelled time never runs."""
        cases = point.kernel.operation.cases_at(point.shape, point.dtype)[:1]
        for kind in self.backend.checkers(point.kernel):
            checker = Checker(self.session(kind, point.kernel, point.threads), [point.threads])
            if failure := checker.failure_of(partial(checker.run_new, cases)):
                return failure
        return None

    def warm_up(self, point: Point) -> None:
        """Compile it now. Any fault is left for its timing to find again and to report."""
        with suppress(Skip):
            session = self._explainer(point)
            if self._check_quickly(session, point):
                session.close()

    def time(
        self, points: Sequence[Point], effort: Effort, peer_file: Path | None = None
    ) -> list[Timing]:
        """Several kernels at one shape take turns with each other. It can raise `Skip`.

        They are timed beside the operation's peer, or else beside the kernel in `peer_file`.
        """
        self._keep_only([point.kernel for point in points])
        found: dict[int, Explanation] = {}
        sides: dict[int, Side] = {}
        asides: dict[int, list[str]] = {}
        for number, point in enumerate(points):
            session = self._explainer(point)
            if failure := self._check_quickly(session, point):
                found[number] = self._failed(session, failure)
                continue
            try:
                if self.backend.timer:
                    asides[number] = session.profiler.beside_measured(point)
                    session = self.session(self.backend.timer, point.kernel)
                    side = Side(session, point.threads, point.dtype)
                    side.prepare(point.shape, effort.longest_call)
                    sides[number] = side
                else:
                    found[number] = session.profiler.estimate(point)
            except KernelFailed as failed:
                found[number] = self._failed(session, session.explained(failed.failure))
            except TooSlow as error:
                if len(points) == 1:
                    raise
                found[number] = Explanation(Skipped(reason=f"{error}."))
        while sides:
            try:
                measured = self._measure(points[min(sides)], [*sides.values()], effort, peer_file)
                found |= zip(sides, measured, strict=True)
                break
            except KernelFailed as failed:
                number = next(n for n, side in sides.items() if side.has_failed)
                session = sides.pop(number).session
                found[number] = self._failed(session, session.explained(failed.failure))
        return [
            Timing(
                **self.about(point.kernel, found[number].outcome),
                **point.fields,
                budget=effort.budget,
                notes=[*found[number].notes, *asides.get(number, ())],
                files_read=self._files_read(point.kernel),
            )
            for number, point in enumerate(points)
        ]

    def profile(self, point: Point, effort: Effort, stem: Path | None = None) -> Profile:
        """Any files that it writes are named after `stem`."""
        self._keep_only([point.kernel])
        effort = effort._replace(budget=effort.budget / (1 + self.track.has_threads))
        self._explainer(point).profiler.prepare()
        timing = self.time([point], effort)[0] if self.backend.timer else None
        found = Explanation(timing.outcome if timing else Passed())
        if not (timing and timing.failure):
            found = self._explain(point, timing, effort, stem)
        return Profile(
            **self.about(point.kernel, found.outcome),
            dtype=point.dtype,
            shape=point.shape.sizes,
            timing=None if isinstance(found.outcome, Failed) else timing,
            findings=list(found.findings),
            notes=[*found.notes, *(timing.notes if timing else ())],
        )

    def session(self, kind: type[S], kernel: Kernel, threads: int | None = None) -> S:
        """It stays loaded for the kernel's next point, unless it needs more `threads`."""
        if obstacle := self.backend.obstacle(kernel):
            raise Skip(obstacle)
        chosen: Any = self._stricter.get(kind, kind)
        spare = None
        for session in [one for one in self._sessions if type(one) is chosen]:
            is_its_own = session.kernel == kernel and not session.is_spare
            if is_its_own and session.threads >= (threads or 1) and not session.worker.closed:
                return session  # type: ignore[return-value]
            if is_its_own or session.is_spare:
                self._sessions.remove(session)
                # One that has printed is not handed on, or its words would be the next kernel's.
                if session.is_spare and not (session.worker.closed or session.worker.printed):
                    spare = session.worker
                else:
                    session.close()
        self._sessions.append(chosen(kernel, self.backend, self.options, threads or 1, spare))
        return self._sessions[-1]  # type: ignore[return-value]

    def peer(self, kernel: Kernel, threads: int, file: Path | None = None) -> Session:
        """What `kernel` is timed beside, or else the same function in `file`."""
        assert self.backend.timer
        source, function, _ = kernel.operation.peer or self.backend.library
        operation = kernel.operation
        if kernel.error_bound == "tf32" and not operation.tolerance:  # the library may use it too
            operation = operation.under(replace(operation.terms, error_bound="tf32"))
        peer = Kernel(_code_of(file or source), operation, function)
        last = self._peer
        if not last or last.worker.closed or (last.kernel, last.threads) != (peer, threads):
            if last:
                last.close()
            last = self._peer = self.backend.timer(
                peer, self.backend, self.options.trusting, threads
            )
        return last

    def _files_read(self, kernel: Kernel) -> dict[str, str]:
        own = (session for session in self._sessions if session.kernel == kernel)
        return {name: digest for session in own for name, digest in session.files().items()}

    def _keep_only(self, kernels: Sequence[Kernel]) -> None:
        """A checker that neither times nor explains goes too, since it may hold the device."""
        kinds = (self.backend.explainer, self.backend.timer)
        lasting = [self._stricter.get(kind, kind) for kind in kinds if kind]
        for session in [*self._sessions]:
            if session.kernel not in [*kernels, *self.kept] or type(session) not in lasting:
                session.is_spare = self._shares_workers and type(session) in lasting
                if not session.is_spare:
                    self._sessions.remove(session)
                    session.close()

    def _explainer(self, point: Point) -> Session:
        if self.backend.holds_operands:
            require_memory(point.shape)
        threads = host.cores() if self.track.has_threads else 1
        return self.session(self.backend.explainer, point.kernel, threads)

    def _check_quickly(self, session: Session, point: Point) -> Failure | None:
        checker = Checker(session, [point.threads])

        def run() -> None:
            checker.run_new(session.operation.quick(session.scope, point.shape, point.dtype))

        return checker.failure_of(run)

    def _explain(
        self, point: Point, timing: Timing | None, effort: Effort, stem: Path | None
    ) -> Explanation:
        session, speedup = self._explainer(point), None
        if failure := self._check_quickly(session, point):
            return self._failed(session, failure)
        if self.backend.timer is self.backend.explainer:
            if timing and isinstance(timing.outcome, Extrapolated):
                part = "x".join(map(str, timing.outcome.extrapolated_from.values()))
                point = point._replace(shape=point.kernel.operation.parse(part))
            session.timeout *= point.threads  # it now runs on one
        try:
            if point.threads > 1:
                alone, together = Side(session, 1), Side(session, point.threads)
                (rounds,) = measure(alone, [together], point.shape, effort)
                speedup = statistics.median(rounds.ratios)
            return session.profiler.explain(
                point, timing.outcome if timing else None, speedup, stem
            )
        except KernelFailed as failed:
            return self._failed(session, session.explained(failed.failure))

    def _measure(
        self, point: Point, sides: list[Side], effort: Effort, peer_file: Path | None
    ) -> list[Explanation]:
        kernel, shape, threads, dtype = point
        peer = Trusted(self.peer(kernel, threads, peer_file), threads, dtype)

        def probe() -> None:
            if effort.finds_ceilings:
                self.backend.probe(threads)

        probe()
        results = measure(peer, sides, shape, effort, probe)
        for side in (peer, *sides):
            side.session.worker.mailbox.clear()
        name = peer_file.stem if peer_file else (kernel.operation.peer or self.backend.library)[2]
        ceilings = self.backend.ceilings(threads, dtype) if effort.finds_ceilings else Ceilings()
        is_library = not (peer_file or kernel.operation.peer)
        library_share = self.backend.library_share() if is_library else None
        usual_gflops = self.backend.usual_library_gflops(point) if is_library else None
        run = secrets.token_hex(4)
        found = []
        for side, rounds in zip(sides, results, strict=True):
            figures = summarise(rounds, shape, side.slice, threads, name, ceilings, run)
            figures.same_code_as = side.fallback
            figures.peer.best_share = library_share
            figures.peer.usual_gflops = usual_gflops
            if effort.samples_code and not (side.slice or side.session.kernel.parameters):
                profiler = side.session.profiler
                figures.sampling = profiler.brief_sampling(point, figures, effort.budget / 10)
            notes = [*caveats(rounds, threads, peer.session.disagreement)]
            if is_library and self.backend.library_caveat:
                notes.append(self.backend.library_caveat)
            if side.slice:
                notes.append(f"Extrapolated from {side.slice}: one call would overrun the budget.")
            found.append(Explanation(figures, notes=notes))
            if figures.disturbed and effort.finds_ceilings:
                self.backend.forget_ceilings()
        return found

    def _failed(self, session: Session, failure: Failure) -> Explanation:
        session.close()
        return Explanation(Failed(failure=failure))


@lru_cache
def _code_of(source: Source) -> Language:
    return code_at(source) if isinstance(source, Path) else PythonFunction(source)
