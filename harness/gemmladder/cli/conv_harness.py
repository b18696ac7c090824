"""`npu/test_harness.py`: the courses' flags, stages and printed lines."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from gemmladder import defaults
from gemmladder.cli import flags
from gemmladder.cli.launch import launch
from gemmladder.errors import HarnessError

if TYPE_CHECKING:
    from gemmladder.cli.display import Display
    from gemmladder.results.records import Failure, KernelInfo

COURSE_FILES = ("conv_npu.py", "conv2d.py")
COURSE_SEED = 42
NO_TIMING = "this version has no timing model for the NPU, so nothing was timed"
_SMILES = {"smaller images": "😎", "larger images": "😇"}


class _CourseLines:
    """A line for each stage, and after it any fault that has not been seen before."""

    def __init__(self, display: "Display", kernel: "KernelInfo", seed: int) -> None:
        self.display, self.kernel, self.seed = display, kernel, seed
        self.explained: set[tuple[str, int | None]] = set()

    def begin(self, stage: str) -> None:
        self.display.say(f"Running correctness test for conv2d kernel with {stage}...", end="")

    def end(self, stage: str, failure: "Failure | None") -> None:
        self.display.say("Failed 😢" if failure else f"Passed {_SMILES.get(stage, '😍')}")
        if failure and (failure.kind, failure.line) not in self.explained:
            self.explained.add((failure.kind, failure.line))
            self.display.failure(self.kernel, failure, self.seed)


def main(folder: Path) -> NoReturn:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)

    @app.command(help="Check conv_npu.py or conv2d.py in the current folder, or else our O5.")
    def run(
        context: typer.Context,
        kernel: Annotated[
            Path | None, typer.Option(metavar="FILE", help="This file instead.")
        ] = None,
        test_maxpool: Annotated[bool, typer.Option("--test_maxpool", help="Pool 2 too.")] = False,
        only_perf: Annotated[bool, typer.Option("--only-perf", help="Skip the checks.")] = False,
        profile: Annotated[str | None, typer.Option(metavar="NAME", hidden=True)] = None,
        simulate: flags.Simulate = False,
        emulate: flags.Emulate = False,
        torch: flags.Torch = False,
        chip: flags.Chip = "trn1",
        full: flags.FullBatch = False,
        bfloat16: flags.Bfloat16 = False,
        ragged: flags.Ragged = False,
        seed: flags.Seed = COURSE_SEED,
        timeout: flags.Timeout = defaults.TIMEOUT,
        memory: flags.Memory = defaults.MEMORY_GIB,
        json: flags.Json = False,
    ) -> int:
        from gemmladder.cli.command import Command
        from gemmladder.runner.kernels import ladder
        from gemmladder.runner.options import NpuOptions
        from gemmladder.tracks import kernel_for
        from gemmladder.tracks.npu.track import NpuTrack

        if only_perf or profile:
            raise HarnessError(NO_TIMING)
        npu = NpuOptions(chip, emulate, simulate, torch, full, bfloat16, ragged, test_maxpool)
        command = Command(
            seed=seed, timeout=timeout, memory=memory, json=json, debug=context.obj, npu=npu
        )
        path = kernel or next(filter(Path.is_file, map(Path, COURSE_FILES)), None)
        chosen = kernel_for("npu", path or ladder("npu", folder)[-1].path)
        track, display = NpuTrack(command.options), command.display
        display.progress(f"{chosen.info.path}, on {track.runs_on}")
        lines = _CourseLines(display, chosen.info, command.options.seed)
        check = track.check(chosen, lines)
        (display.notes if lines.explained else display.record)(check)
        display.document(check.model_dump(mode="json"))
        return 1 if check.failure else 0

    launch(app, "test_harness.py")
