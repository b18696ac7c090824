"""`npu/test_harness.py --patterns`: every pattern checked and profiled, in one table."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gemmladder.backends.nki.options import NkiOptions
from gemmladder.cli.command import Command
from gemmladder.cli.progress import StudyProgress
from gemmladder.cli.reporting import open_store
from gemmladder.engine.engine import Engine
from gemmladder.engine.studies import StudyRun
from gemmladder.errors import HarnessError, Unavailable
from gemmladder.kernels.kernel import Kernel, code_at
from gemmladder.kernels.patterns import find_patterns
from gemmladder.kernels.references import operation_in
from gemmladder.operations.rounding import SIGNIFICANT_BITS
from gemmladder.report.display import Display
from gemmladder.report.tables import Table, Value
from gemmladder.results.figures import Layer
from gemmladder.results.format1 import as_json
from gemmladder.results.outcomes import Scheduled
from gemmladder.results.records import Check
from gemmladder.tracks import Track
from gemmladder.units import figure, plural
from gemmladder.worker.options import Options

COLUMNS = [
    "kernel", "passes up to", "error (%)", "latency (µs)", "gain", "HBM (MB)", "busiest engine",
]  # fmt: skip


class Outcome(NamedTuple):
    pattern: str
    check: Check
    inputs: str  # of its profile
    layer: Layer | None
    gain: float | None  # over the kernel before it, where that had the same inputs
    caveat: str


def run_patterns(command: Command, track: Track, place: Path, results: Path, fresh: bool) -> int:
    found, display = find_patterns(place), command.display
    references = {folder: operation_in(folder / "reference.py", True) for folder in found}
    run = StudyRun(open_store([results], display), 0, fresh, StudyProgress(display, is_quiet=True))
    root, outcomes = place.resolve() if place.is_dir() else place.resolve().parent, list[Outcome]()
    left_out = []
    with ExitStack() as stack:
        engines: dict[Options, Engine] = {}
        for folder, operation in references.items():
            name = root.name if folder == root else str(folder.relative_to(root))
            kernels = [
                track.kernel(code_at(path), reference=operation.definition.path)
                for path in found[folder]
            ]
            chip = operation.definition.declared.CHIP
            options = track.options_for(
                kernels, replace(command.options, chip=command.options.chip or chip)
            )
            try:
                if chip not in (None, NkiOptions.of(options).used_chip):
                    raise Unavailable(f"it needs {chip}")
                if options not in engines:
                    engines[options] = stack.enter_context(
                        Engine(track, options, shares_workers=True)
                    )
            except Unavailable as error:
                left_out.append(f"{name} was left out: {error}")
                continue
            outcomes += _outcomes(
                run, engines[options], name, kernels, operation.definition.declared.CAVEAT
            )
    if not outcomes:
        raise HarnessError(left_out[0])
    _show(display, outcomes, "; or ".join(str(one.backend.runs_on) for one in engines.values()))
    for text in left_out:
        display.say(f"{text}.", "yellow")
    has_failed = any(outcome.check.failure for outcome in outcomes)
    kernels_run = list(map(_as_json, outcomes))
    display.document({"status": "failed" if has_failed else "passed", "kernels": kernels_run})
    return int(has_failed)


def _outcomes(
    run: StudyRun, engine: Engine, name: str, kernels: list[Kernel], caveat: str
) -> Iterator[Outcome]:
    before: Outcome | None = None
    for kernel in kernels:
        shape = kernel.operation.usual_shape(kernel.info.declares, engine.backend.pace)
        check, point = run.check(engine, kernel), engine.point(kernel, shape)
        timing, inputs = run.timing(engine, point), point.shape.text(point.dtype)
        if timing.failure:
            check = check.model_copy(update={"outcome": timing.outcome})
        layer = timing.outcome.layer if isinstance(timing.outcome, Scheduled) else None
        old = before.layer if before and before.inputs == inputs else None
        gain = old.latency_us / layer.latency_us if old and layer else None
        yield (before := Outcome(name, check, inputs, layer, gain, caveat))


def _show(display: Display, outcomes: list[Outcome], runs_on: str) -> None:
    caveats = {outcome.pattern: outcome.caveat for outcome in outcomes if outcome.caveat}
    marks = {name: f"[{number}]" for number, name in enumerate(caveats, start=1)}
    chips = {outcome.layer.chip for outcome in outcomes if outcome.layer}
    rows: list[list[Value]] = []
    for before, outcome in zip([None, *outcomes], outcomes, strict=False):
        if before is None or before.pattern != outcome.pattern:
            chip = f" ({outcome.layer.chip})" if outcome.layer and len(chips) > 1 else ""
            heading = f"{outcome.pattern}{chip} {marks.get(outcome.pattern, '')}".strip()
            rows.append([heading, *[None] * (len(COLUMNS) - 1)])
        rows.append(_row(outcome))
    display.table(Table("NKI patterns", "", COLUMNS, rows))
    display.say(_caption(outcomes, runs_on), "dim")
    for name, caveat in caveats.items():
        display.say(f"{marks[name]} {caveat}", "yellow")
    for check in (outcome.check for outcome in outcomes):
        if check.failure:
            display.record(check)
    for outcome in outcomes:
        if outcome.layer:  # the emulator's warnings
            display.notes(outcome.check)
    passed = sum(not outcome.check.failure for outcome in outcomes)
    seed = outcomes[0].check.seed
    display.say(f"{passed} of {plural(len(outcomes), 'kernel')} passed, with --seed {seed}", "bold")


def _row(outcome: Outcome) -> list[Value]:
    check, layer = outcome.check, outcome.layer
    name = f"  {check.kernel.name}"
    if check.failure:
        return [name, "FAILED", *[None] * 5]
    checked: list[Value] = [name, [*check.stages][-1], round(100 * check.worst_error)]
    if layer is None:
        return [*checked, None, None, None, "none: NumPy"]
    engine = max(layer.utilisation, key=layer.utilisation.__getitem__, default=None)
    return [
        *checked,
        layer.latency_us,
        outcome.gain and f"{figure(outcome.gain)}×",
        (layer.hbm_read_bytes + layer.hbm_write_bytes) / 1e6,
        engine and f"{engine} {layer.utilisation[engine]:.0%}",
    ]


def _caption(outcomes: list[Outcome], runs_on: str) -> str:
    text = (
        f"Checked in {', '.join(SIGNIFICANT_BITS)}, on {runs_on}. The error is the worst, "
        "as a share of its bound (measured)."
    )
    if layer := next((outcome.layer for outcome in outcomes if outcome.layer), None):
        is_modelled = layer.source == "modelled"
        traffic = "counted, as the kernel is written" if is_modelled else "measured"
        text += (
            f" Latency, engines and the gain over the row above are {layer.source}, on the "
            f"reference's PROFILE or on one tile. HBM traffic is {traffic}."
        )
        if is_modelled:
            text += " `--json` and `gemmladder profile` give the interval of each time."
    return text


def _as_json(outcome: Outcome) -> dict[str, object]:
    layer = outcome.layer
    return {
        **outcome._asdict(),
        "check": as_json(outcome.check),
        "layer": layer and layer.model_dump(mode="json", exclude={"timeline"}),
    }
