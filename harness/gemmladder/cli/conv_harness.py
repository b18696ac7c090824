"""`npu/test_harness.py`: the courses' flags, stages and printed lines."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from gemmladder import defaults
from gemmladder.cli import flags
from gemmladder.cli.command import Command
from gemmladder.cli.conv_timing import Performance
from gemmladder.cli.launch import launch
from gemmladder.cli.patterns import run_patterns
from gemmladder.engine.engine import Engine
from gemmladder.errors import HarnessError
from gemmladder.kernels.kernel import Kernel, built_in_ladders, code_at
from gemmladder.report.display import Display
from gemmladder.results.format1 import as_json
from gemmladder.results.outcomes import Failure
from gemmladder.results.records import KernelInfo
from gemmladder.tracks import Track

COURSE_SEED = 42
_SMILES = {"smaller images": "😎", "larger images": "😇"}


class _CourseLines:
    """A line for each stage, and after it any fault that has not been seen before."""

    def __init__(self, display: Display, kernel: KernelInfo, seed: int) -> None:
        self.display, self.kernel, self.seed = display, kernel, seed
        self.explained: set[tuple[str, int | None]] = set()

    def begin(self, stage: str) -> None:
        self.display.say(f"Running correctness test for conv2d kernel with {stage}...", end="")

    def end(self, stage: str, failure: Failure | None) -> None:
        self.display.say("Failed 😢" if failure else f"Passed {_SMILES.get(stage, '😍')}")
        if failure and (failure.kind, failure.line) not in self.explained:
            self.explained.add((failure.kind, failure.line))
            self.display.failure(self.kernel, failure, self.seed)


def _choose(track: Track, path: Path | None, folder: Path, api: str | None) -> Kernel:
    """Failing the courses' own files, the top level that keeps to the usual error bound."""
    if path := path or next(filter(Path.is_file, map(Path, track.course_files)), None):
        kernel = track.kernel(code_at(path))
        if not kernel.operation.is_built_in:
            raise HarnessError(f"{path} is judged by the reference.py beside it: add --patterns")
        return kernel
    levels = reversed(track.ladder(folder, api))
    return max(levels, key=lambda one: (not one.is_unwritten, not one.error_bound))


def _patterns_folder(folder: Path) -> Path:
    """A starter has none of its own, and gets those in the package."""
    own = folder / "patterns"
    return own if own.is_dir() else built_in_ladders() / "npu/patterns"


def main(track: Track, folder: Path) -> NoReturn:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)

    @app.command(
        help="Check and time conv_npu.py or conv2d.py in the current folder, or else our O5."
    )
    def run(
        context: typer.Context,
        kernel: Annotated[
            Path | None, typer.Option(metavar="FILE", help="This file instead.")
        ] = None,
        patterns: Annotated[
            bool,
            typer.Option(
                "--patterns", help="Check and profile npu/patterns, or --kernel's file or folder."
            ),
        ] = False,
        test_maxpool: Annotated[bool, typer.Option("--test_maxpool", help="Pool 2 too.")] = False,
        only_perf: Annotated[
            bool, typer.Option("--only-perf", help="Check one small image only.")
        ] = False,
        profile: Annotated[
            str | None,
            typer.Option(metavar="[NAME]", help="Explain the times, in files of that name."),
        ] = None,
        simulate: flags.Simulate = False,
        emulate: flags.Emulate = False,
        torch: flags.Torch = False,
        assignment: flags.OwnAssignment = None,
        chip: flags.Chip = None,
        api: flags.Api = None,
        disable_dge: flags.DisableDge = False,
        full: flags.FullBatch = False,
        bfloat16: flags.Bfloat16 = False,
        ragged: flags.Ragged = False,
        results: flags.Results = defaults.RESULTS,
        fresh: flags.Fresh = False,
        seed: flags.Seed = COURSE_SEED,
        timeout: flags.Timeout = defaults.TIMEOUT,
        memory: flags.Memory = defaults.MEMORY_GIB,
        json: flags.Json = False,
    ) -> int:
        beside = folder.parent / "assignment.toml"  # as in a starter
        assignment = assignment or (str(beside) if beside.is_file() else None)
        command = Command.of(
            context, maxpool=test_maxpool or (None if patterns else False), assignment=assignment
        )
        if patterns:
            if test_maxpool or only_perf or full or profile is not None:
                raise HarnessError(
                    "--test_maxpool, --only-perf, --full and --profile are for conv2d, and do not "
                    "go with --patterns. `gemmladder profile` explains one pattern's time"
                )
            return run_patterns(command, track, kernel or _patterns_folder(folder), results, fresh)
        chosen, display = _choose(track, kernel, folder, command.options.api), command.display
        document: dict[str, object] = {}
        with Engine(track, track.options_for([chosen], command.options)) as engine:
            display.progress(f"{chosen.info.path}, on {engine.backend.runs_on}")
            if not only_perf:
                lines = _CourseLines(display, chosen.info, command.options.used_seed)
                check = engine.check(chosen, progress=lines)
                (display.notes if lines.explained else display.record)(check)
                document = as_json(check)
            performance = Performance(engine, chosen, display, profile, command.rules)
            if not document.get("failure"):
                performance.run(test_maxpool)
        if performance.failure:
            document |= {"status": "failed", "failure": performance.failure.model_dump(mode="json")}
        display.document({**document, "performance": performance.results})
        return int(bool(document.get("failure")) or performance.has_failed)

    launch(app, "test_harness.py")
