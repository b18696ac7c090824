"""Grades one submission, level by level."""

import codecs
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from gemmladder.course.assignment import (
    AnyLevel,
    Assignment,
    Award,
    CpuLevel,
    GpuLevel,
    NpuLevel,
    awards,
)
from gemmladder.course.cores import claimed
from gemmladder.course.examiners import Examiner, Finding
from gemmladder.course.grades import Item, Status
from gemmladder.course.intake.time_limit import TooSlow, time_limit
from gemmladder.course.known_good import write_known_good
from gemmladder.course.loose_files import Arrivals
from gemmladder.course.native import submitted
from gemmladder.course.own_operation import opened
from gemmladder.course.reading import Reading, deadly_limit
from gemmladder.course.submissions import own_name
from gemmladder.course.trouble import (
    OurTrouble,
    may_be_ours,
    require_room,
    tells_of_a_full_disk,
    tells_of_a_missing_module,
)
from gemmladder.emulators.cuda.chips import DEFAULT_CARD
from gemmladder.errors import HarnessError, KernelFailed, NoKernel, Skip
from gemmladder.kernels.kernel import CHOICES, Kernel, code_at, level_of, levels_in
from gemmladder.kernels.language import Language
from gemmladder.kernels.python_file import PythonFile
from gemmladder.kernels.sources import source_files
from gemmladder.operations.operation import Operation
from gemmladder.operations.reference.operation import Reference
from gemmladder.results.outcomes import Failure
from gemmladder.tracks import NPU, TRACKS, AllOptions, track_of
from gemmladder.worker.confinement import Confinement

LEVEL_SUFFIXES = {"cpu": (".c", ".cc", ".cpp"), "gpu": (".cu",)}  # besides Python's
OUTPUT_LINES = 4
READING_SECONDS = 20  # of CPU time, to parse one level's source
# The CPU time that this process may spend on a level, mostly on right answers.
OWN_TIME_SHARES = 2
LEAST_OWN_SECONDS = 300
DEPENDS = "This depends on the level's own points, above."
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_RANK: dict[Status, int] = {"failed": 0, "pending": 1, "passed": 2}


class _BreaksARule(KernelFailed):
    """A fault that shows without running or building anything, and so is never the machine's."""

    def __init__(self, message: str) -> None:
        super().__init__(Failure(kind="error", message=message))


class Marker:
    def __init__(
        self,
        assignment: Assignment,
        confinement: Confinement,
        cores: int,
        unreadable: Sequence[str] = (),
        order: Mapping[str, int] | None = None,
    ) -> None:
        """It takes `cores` for a check. An `unreadable` level has already ended one process."""
        self.unreadable = unreadable
        self.assignment, self.root, self.cores = assignment, confinement.folder, cores
        self._arrivals = Arrivals(self.root, order or {})
        self._own: dict[str, Reference] = {}  # the staff's operations, by track
        self._operations: dict[str, Operation] = {
            name: track.operation for name, track in TRACKS.items()
        }
        self._is_native = False  # whether the level in hand is in C++ or CUDA
        self.options = AllOptions(
            timeout=assignment.limits.call_seconds,
            memory=assignment.limits.memory_gib,
            arch=assignment.gpu.arch if assignment.gpu else None,
            gpu=(assignment.gpu.gpu or DEFAULT_CARD) if assignment.gpu else None,
            confinement=confinement,
        )

    def items(self, earlier: Sequence[Item] = ()) -> Iterator[Item]:
        """Of the `earlier` items, those that ask for no retry stand. It can raise `OurTrouble`."""
        with ExitStack() as cleanup:
            for track, own in self.assignment.own_operations.items():
                operation = opened(own.given, TRACKS[track].mixes_dtypes)
                self._own[track] = cleanup.enter_context(operation)
            for track, ladder in self.assignment.tracks.items():
                chosen = self._own.get(track) or TRACKS[track].operation
                self._operations[track] = chosen.under(ladder.terms)
                for level in ladder.levels:
                    before = [
                        one for one in earlier if (one.track, one.level) == (track, level.level)
                    ]
                    if before and not any(item.retry for item in before):
                        yield from before
                    else:
                        yield from self._mark(track, level, before)

    def _mark(self, track: str, level: AnyLevel, before: Sequence[Item]) -> Iterator[Item]:
        with ExitStack() as cleanup:
            findings: list[Finding] = []
            with self._faults_noted(track, level, findings):
                with claimed(self.cores):
                    kernel = self._read_kernel(track, level, findings)
                    examiner = cleanup.enter_context(closing(self._examiner(level, kernel)))
                    findings.append(examiner.verify())
                findings += examiner.evidence(level.shows)
            own = self._item(track, level, level, findings)
            yield own
            for number, award in enumerate(awards(level)[1:], start=1):
                if own.status != "passed":
                    findings = [Finding(own.status, DEPENDS, None, own.retry, own.is_unjudged)]
                elif before and not before[number].retry:
                    yield before[number]
                    continue
                else:
                    findings = []
                    with self._faults_noted(track, level, findings):
                        findings.append(examiner.award(award))
                yield self._item(track, level, award, findings)

    def _item(self, track: str, level: AnyLevel, award: Award, findings: list[Finding]) -> Item:
        status = min((finding.status for finding in findings), key=_RANK.__getitem__)
        lines = [line for one in findings for line in self._shortened(one.text).splitlines()]
        decisive = next(one.text for one in findings if one.status == status)
        reason = "" if status == "passed" else self._shortened(decisive).partition("\n")[0]
        item = Item.of(track, level.level, award, status, lines, findings[-1].value, reason)
        item.retry = status == "pending" and any(one.retry for one in findings)
        item.is_unjudged = item.retry and any(one.is_unjudged for one in findings)
        return item

    @contextmanager
    def _faults_noted(self, track: str, level: AnyLevel, findings: list[Finding]) -> Iterator[None]:
        """Turn whatever goes wrong into a finding, once it is known whose fault it is."""
        seconds = OWN_TIME_SHARES * self.assignment.limits.level_seconds
        try:
            with time_limit(max(seconds, LEAST_OWN_SECONDS)):
                yield
        except _BreaksARule as broken:
            findings.append(self._explained(broken.failure))
        except TooSlow as error:
            findings.append(Finding("pending", f"Staff must look, since {error}."))
        except HarnessError as error:
            require_room()
            text = f"It cannot be judged here: {str(error)[:600]}."
            is_unjudged = not isinstance(error, Skip)  # which `bench` goes on without, too
            findings.append(Finding("pending", text, retry=True, is_unjudged=is_unjudged))
        except KernelFailed as failed:
            if may_be_ours(failed.failure):
                self._rule_out_our_trouble(track, level)
            finding = self._explained(failed.failure)
            if tells_of_a_full_disk(failed.failure):
                finding = Finding.unjudged(f"A disk was full.\n{finding.text}")
            elif tells_of_a_missing_module(failed.failure):
                finding = Finding.unjudged(f"It cannot be judged here. {finding.text}")
            findings.append(finding)

    def _rule_out_our_trouble(self, track: str, level: AnyLevel) -> None:
        """A right kernel in the same language must run, here and now, under the same limits."""
        require_room()
        assert self.options.confinement
        with claimed(self.cores), tempfile.TemporaryDirectory(prefix="gemmladder-") as name:
            folder = Path(name).resolve()
            path = write_known_good(folder, track, self._is_native)
            confinement = replace(self.options.confinement, folder=folder)
            marker = Marker(self.assignment, confinement, self.cores)
            try:
                if self._is_native:
                    (kernel,) = marker._kernels_in(track, path)
                else:
                    kernel = marker._kernel_at(track, path)
                with closing(marker._examiner(level, kernel)) as examiner:
                    examiner.call_once()
            except (KernelFailed, HarnessError) as error:
                details = error.failure.details[:3] if isinstance(error, KernelFailed) else []
                why = " ".join([f"{error}.", *details])[:600]
                raise OurTrouble(f"a kernel that is known to be right fails too: {why}") from error

    def _read_kernel(self, track: str, level: AnyLevel, findings: list[Finding]) -> Kernel:
        """Its source is parsed in this process, which no worker's limits cover."""
        self._is_native = False
        seconds = min(self.assignment.limits.level_seconds, READING_SECONDS)
        name = f"{track} {level.level}"
        if name in self.unreadable:
            raise _BreaksARule(f"reading its source took over {seconds:g} s")
        with deadly_limit(seconds, Reading(name, str(self.root))):
            self._arrivals.gather(track)
            kernel = self._kernel(track, level, findings)
            # The check parses these again, where there is no such limit.
            kernel.code.numbers()
            kernel.code.identifiers()
        return kernel

    def _kernel(self, track: str, level: AnyLevel, findings: list[Finding]) -> Kernel:
        found = [self._kernel_at(track, path) for path in self._files(track, level)]
        in_python = next((kernel for kernel in found if not kernel.is_unwritten), None)
        found = [*self._native_kernels(track, level, in_python), *found]
        allowed = frozenset({"float32", *level.allow})
        written = [kernel for kernel in found if not kernel.is_unwritten]
        if not written:
            missing = f"there is no {self.assignment.place_of(track, level)}"
            for path in self._native_files(track, level)[:1]:
                missing += f", and {path} has no function for this level"
            raise _BreaksARule(f"{_title(found[0])} is not written yet" if found else missing)
        kernel = min(written, key=lambda one: not _declared(one) <= allowed)
        self._is_native = kernel.code.family != "python"
        findings.append(Finding("passed", f"Graded {_title(kernel)}."))
        for claim in sorted(_declared(kernel) - allowed):
            text = f"It declares {claim}, which the assignment does not allow, so that is ignored."
            findings.append(Finding("passed", text))
        if "gemmladder" in kernel.code.imports():
            raise _BreaksARule("it imports gemmladder, which a kernel may not")
        return replace(kernel, allowed=allowed)

    def _kernel_at(self, track: str, path: Path) -> Kernel:
        """Of the assignment's operation: a reference.py in a submission must never be run."""
        code = self._code_at(path)
        operation = self._operations[track]
        function = (
            operation.name if track in self._own else TRACKS[track].usual_kernel(code).function
        )
        return Kernel(code, operation, function)

    def _native_kernels(self, track: str, level: AnyLevel, rival: Kernel | None) -> list[Kernel]:
        """gemm_cpu_o2 in the course's one file, or else what o2_*.cpp holds. Likewise in CUDA.

        A `rival` in Python gives way only to a later upload that is not one of its own parts.
        """
        number_of = self._arrivals.number
        paths = sorted(self._native_files(track, level), key=number_of, reverse=True)
        if rival:
            paths = [path for path in paths if number_of(path) > number_of(rival.path)]
            parts = source_files(rival.path, self.root) if paths else []
            paths = [path for path in paths if path not in parts]
        found: list[Kernel] = []
        for path in paths:
            if path.is_file() and path.read_bytes().startswith(_UTF_16_MARKS):
                raise _BreaksARule(f"{path} is in UTF-16, and a compiler needs UTF-8")
            self._is_native = True
            for kernel in self._kernels_in(track, path):
                number = level_of(path.stem) if kernel.info.level is None else kernel.info.level
                if number == level.level:
                    found.append(kernel)
            if not all(kernel.is_unwritten for kernel in found):
                break
        return found

    def _kernels_in(self, track: str, path: Path) -> list[Kernel]:
        """Those of a C++ or CUDA file. `Track.kernels` would run a reference.py beside it."""
        self._code_at(path)
        operation = self._operations[track]
        whole_file = Kernel(submitted(path, self.options), operation, operation.name)
        try:
            return TRACKS[track].held_with(whole_file)
        except NoKernel as error:
            raise KernelFailed(Failure(kind="error", message=str(error))) from error

    def _code_at(self, path: Path) -> Language:
        try:
            code = code_at(path)
        except HarnessError as error:  # it is too large, or a folder
            raise _BreaksARule(str(error)) from error
        if isinstance(code, PythonFile):  # the files that it names are read outside the sandbox
            return replace(code, within=self.root.resolve())
        return code

    def _native_files(self, track: str, level: AnyLevel) -> list[Path]:
        """A file beside a launcher of its name is a part of that."""
        whole = Path(TRACKS[track].course_files[0])
        if whole.suffix == ".py":
            return []
        folder = self.root / track if self._arrivals.has_tracks else self.root
        return [
            path
            for path in sorted(folder.glob("*.c*"))
            if path.suffix in LEVEL_SUFFIXES[track]
            if level_of(path.stem) == level.level or own_name(path) == whole.name
            if not self._has_a_launcher(path)
        ]

    def _has_a_launcher(self, path: Path) -> bool:
        """A .cpp that came after the Python file of its name is that level written again."""
        launcher = path.with_suffix(".py")
        is_later = self._arrivals.number(path) > self._arrivals.number(launcher)
        return launcher.exists() and not (is_later and path.suffix != ".cu")

    def _files(self, track: str, level: AnyLevel) -> list[Path]:
        """Those that may be this level, the likeliest first."""
        is_loose = not self._arrivals.has_tracks
        paths = levels_in(self.root if is_loose else self.root / track)
        numbered = {
            path: level_of(path.stem) or 0
            for path in paths
            if path.suffix == ".py"
            if not is_loose or track_of(PythonFile(path)) is TRACKS[track]
        }
        if isinstance(level, NpuLevel) and level == self.assignment.tracks[track].levels[-1]:
            folders = (self.root / "npu", self.root / "part2", self.root)
            courses = [
                path
                for folder in folders
                for name in NPU.course_files
                for path in sorted(folder.glob("conv*.py"))
                if own_name(path) == name
            ]
            courses.sort(key=self._arrivals.number, reverse=True)
            higher = [path for path in reversed(paths) if numbered.get(path, 0) >= level.level]
            higher.sort(
                key=lambda path: (numbered[path], self._arrivals.number(path)), reverse=True
            )
            return [*filter(Path.is_file, courses), *higher]
        own = (path for path, number in numbered.items() if number == level.level)
        return sorted(own, key=lambda path: (-self._arrivals.number(path), path.stem != level.stem))

    def _examiner(self, level: AnyLevel, kernel: Kernel) -> Examiner:
        options = replace(self.options, seed=secrets.randbits(128))
        if isinstance(level, CpuLevel):
            from gemmladder.course.examiners.cpu import CpuExaminer

            most_threads = max((rule.threads for rule in level.speed), default=1)
            reference = self._own["cpu"].definition.path if "cpu" in self._own else None
            given = reference.parent if reference else None
            return CpuExaminer(kernel, options, most_threads, given)
        if isinstance(level, GpuLevel):
            from gemmladder.course.examiners.gpu import GpuExaminer

            return GpuExaminer(kernel, options)
        from gemmladder.course.examiners.npu import NpuExaminer

        assert self.assignment.npu
        return NpuExaminer(kernel, options, self.assignment.npu)

    def _explained(self, failure: Failure) -> Finding:
        lines = [failure.message[:1].upper() + failure.message[1:300] + ".", *self._place(failure)]
        lines += [*failure.details[:14], *filter(None, [failure.hint])]
        lines += [f"It printed: {line}" for line in failure.output.splitlines()[-OUTPUT_LINES:]]
        return Finding("failed", "\n".join(line[:300] for line in lines))

    def _place(self, failure: Failure) -> Iterator[str]:
        """The worker names the file, so only the submission's own are quoted."""
        for path in self.root.rglob("*"):
            if str(path) == failure.file and path.is_file() and (failure.line or 0) > 0:
                lines = path.read_text("utf-8-sig", "replace").split("\n")[: failure.line]
                yield f"{path}, line {failure.line}: {lines[-1].strip()}"

    def _shortened(self, text: str) -> str:
        return text.replace(f"{self.root}/", "")


def _title(kernel: Kernel) -> str:
    if (build := kernel.code.build()) and kernel.code.family != "python":
        return f"the function {kernel.function} in {kernel.path} ({build})"
    return str(kernel.path)


def _declared(kernel: Kernel) -> set[str]:
    return {value for name, value in kernel.info.declares.items() if name in CHOICES}
