"""A GEMM track's `test_harness.py`: checks and times each level, printing the course's lines."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from gemmladder import defaults
from gemmladder.cli import flags
from gemmladder.cli.command import Command
from gemmladder.cli.launch import launch
from gemmladder.engine.engine import Engine
from gemmladder.engine.requests import thread_count
from gemmladder.engine.timing import Effort, require_memory
from gemmladder.kernels.kernel import code_at
from gemmladder.results.format1 import as_json
from gemmladder.results.outcomes import Estimated, Measured, NotWritten
from gemmladder.results.records import KernelRecord
from gemmladder.tracks import Track
from gemmladder.units import figure

BUDGET = 1.0
PRECISION = 0.03
LABELS = {"cpu": "CPU,", "gpu": "GPU, "}  # spaced as the course prints them


def main(track: Track, folder: Path) -> NoReturn:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)

    @app.command(help="Check every level in this folder, and time those that pass.")
    def run(
        context: typer.Context,
        sizes: Annotated[
            list[str] | None, typer.Argument(metavar="[M N K]", help="[default: 512 each]")
        ] = None,
        kernel: Annotated[Path | None, typer.Option(metavar="FILE", help="Only this file.")] = None,
        threads: flags.Threads = None,
        budget: flags.Budget = BUDGET,
        emulate: flags.Emulate = False,
        arch: flags.Arch = None,
        gpu: flags.Gpu = None,
        seed: flags.Seed = None,
        timeout: flags.Timeout = defaults.TIMEOUT,
        memory: flags.Memory = defaults.MEMORY_GIB,
        json: flags.Json = False,
    ) -> int:
        command, count = Command.of(context), thread_count(threads)
        display, effort = (
            command.display,
            Effort(budget, PRECISION, max(budget, defaults.STUDY_BUDGET)),
        )
        records: list[KernelRecord] = []
        with Engine(track, command.options) as engine:
            for level in track.kernels(code_at(kernel)) if kernel else track.ladder(folder):
                operation = level.operation
                usual = operation.usual_sizes("harness", engine.backend.pace)[0]
                require_memory(shape := operation.parse("x".join(sizes or [str(usual)])))
                display.say(f"checking {level.info.name}")
                if level.is_unwritten:
                    display.say(f"  {NotWritten().reason}", "dim")
                    continue
                if obstacle := engine.backend.obstacle(level):
                    display.say(f"  Skipped: {obstacle}.", "dim")
                    continue
                records.append(engine.check(level))
                if not records[-1].failure:
                    records += engine.time([engine.point(level, shape, count)], effort)
                if isinstance(timed := records[-1].outcome, Measured | Estimated):
                    what = f"{operation.name.upper()} ({LABELS[track.name]}{level.info.name})"
                    label = " (modelled)" * isinstance(timed, Estimated)
                    display.say(f"Time taken for {what}: {1e3 * timed.seconds:.4f}ms{label}")
                    how = f"  {timed.source} at {shape}"
                    if timed.peer and timed.ratio:
                        peer = timed.peer.name if operation.peer else track.peer
                        how += f", {figure(timed.ratio)}× {peer}"
                    display.say(how, "dim")
                    display.notes(records[-1])
                else:
                    display.record(records[-1])
        display.document({"results": list(map(as_json, records))})
        return int(any(record.failure for record in records))

    launch(app, "test_harness.py")
