"""Results as a person reads them. Under --json they move to stderr, and stdout gets JSON."""

import json
import linecache
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from gemmladder.files import shown_path, write_atomically
from gemmladder.report.comparison import Results, source_of
from gemmladder.report.counter_tables import bound_table, line_table
from gemmladder.report.layer_tables import latency_table, summary_table
from gemmladder.report.tables import Table, is_numeric, shown
from gemmladder.report.view import peer_label, shape_text
from gemmladder.results.figures import Counters, Layer
from gemmladder.results.outcomes import (
    Counted,
    Estimated,
    Extrapolated,
    Failure,
    Measured,
    Sampled,
    Scheduled,
    Skipped,
    Timed,
    Traced,
)
from gemmladder.results.records import Check, KernelInfo, KernelRecord, Profile, Timing
from gemmladder.units import between, duration, figure, plural

OUTPUT_LINES = 8
LOOP_LINES = 16
# What a pass does not cover, by the name under which a result stores it.
TERMS = {
    "TOLERANCE": "It was held to rtol {0[rtol]:g} and atol {0[atol]:g}, in place of our bound.",
    "MULTIPLE_OF": "It was given only sizes that are multiples of {}.",
    "SQUARE": "It was given only shapes whose sizes are all equal.",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _console(stderr: bool, file: IO[str] | None) -> Console:
    plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
    console = Console(stderr=stderr, file=file, record=bool(file), force_jupyter=False, **plain)
    if not console.is_terminal:
        console.width = 200
    return console


class Display:
    def __init__(
        self,
        as_json: bool,
        debug: bool = False,
        file: IO[str] | None = None,
        seed_is_a_flag: bool = False,
        tabulates_lines: bool = True,
    ) -> None:
        """With a `file` it prints nothing, and keeps what it was shown for `text` and `html`."""
        self.as_json, self.debug, self._draws = as_json, debug, not file
        self._tabulates_lines = tabulates_lines  # a page has their costs beside the source instead
        self._seed = "seed=" if file and not seed_is_a_flag else "--seed "
        self._out, self._err = _console(as_json, file), _console(True, file)

    def text(self) -> str:
        return "\n".join(line.rstrip() for line in self._out.export_text().strip().splitlines())

    def html(self) -> str:
        return self._out.export_html(inline_styles=True, code_format="{code}")

    def say(self, text: str, style: str | None = None, end: str = "\n") -> None:
        self._out.print(_printable(text), style=style, end=end, soft_wrap=True)

    def progress(self, text: str, end: str = "\n") -> None:
        self._err.print(_printable(text), style="dim", end=end, soft_wrap=True)

    def hint_at_wait(self, text: str, end: str = "\n") -> None:
        if self._err.is_terminal:
            self.progress(text, end)

    def warn(self, text: str) -> None:
        self._err.print(f"warning: {_printable(text)}", style="yellow", soft_wrap=True)

    def document(self, document: object) -> None:
        if self.as_json:
            print(json.dumps(document, indent=1))

    def fields(self, fields: dict[str, str]) -> None:
        width = max(map(len, fields))
        for name, value in fields.items():
            self.say(f"  {name:{width}}  {value}")

    def table(self, table: Table) -> None:
        self.say(f"\n{table.title}", "bold")
        drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
        for index, name in enumerate(table.columns):
            side = "right" if is_numeric(table, index) else "left"
            header = "\n".join(name.split(" ", 1))
            drawn.add_column(header, justify=side, overflow="fold")  # type: ignore[arg-type]
        for row in table.rows:
            drawn.add_row(*(_printable(shown(value)) for value in row))
        self._out.print(drawn)

    def record(self, record: KernelRecord) -> None:
        match record, record.outcome:
            case _ if record.failure:
                self.failure(record.kernel, record.failure, record.seed)
            case _, Skipped(reason=reason):
                self.say(f"{record.kernel.title}: {reason}", "dim")
            case Check() as check, _:
                self._check(check)
            case Timing() | Profile() as about, Counted(counters=counters):
                self._counters(about, counters)
            case Timing() as timing, Estimated() as estimated:
                self._estimate(timing, estimated)
            case Profile() as profile, Estimated() as estimated:
                self._estimate(profile, estimated)
                self.table(bound_table(estimated))
                self.say("")
                self._counters(profile, estimated.counters)
            case Timing() as timing, Scheduled() as scheduled:
                self._latency(timing, scheduled)
            case Timing() as timing, Measured() as measured:
                self._timing(timing, measured)
            case Profile() as profile, Sampled() as sampled:
                self._profile(profile, sampled)
            case _, Traced() as traced:
                self.say(f"{record.kernel.title}, on {' '.join(traced.inputs)}", "bold")
                self.layers(record.kernel, {record.dtype: traced})
        self.notes(record)

    def results(self, results: Results) -> None:
        for record in results.records:
            self.record(record)
        if sentences := "\n".join(results.sentences()):
            self.say(f"\n{sentences}", "bold")

    def layers(self, kernel: KernelInfo, profiles: Mapping[str, Traced]) -> None:
        """It also draws each one's timeline, beside its trace."""
        layers = {name: profile.layer for name, profile in profiles.items()}
        for table in (latency_table(layers), summary_table(layers)):
            self.table(table)
            self.say(table.caption, "dim")
        for name, layer in layers.items():
            files = profiles[name].files
            if layer.timeline and files and self._draws:
                files.insert(0, str(Path(files[0]).with_suffix(".png")))
                write_atomically(Path(files[0]), timeline_png(layer, f"{kernel.name}, {name}"))
            self.say(f"\nIn {name}" + " (modelled)" * bool(layer.findings), "bold")
            self.findings(layer.findings)
            viewer = "ui.perfetto.dev" if layer.timeline else "neuron-profile view"
            if files:
                self.say(f"Wrote {' and '.join(files)}, which {viewer} opens.", "dim")

    def notes(self, record: KernelRecord) -> None:
        for name, value in record.kernel.declares.items():
            if name in TERMS and not (record.failure or isinstance(record.outcome, Skipped)):
                self.say(f"  {TERMS[name].format(value)}", "yellow")
        if record.kernel.build and not isinstance(record.outcome, Skipped):
            self.say(f"  Built with {record.kernel.build}", "dim")
            if record.kernel.build_note:
                self.say(f"  {record.kernel.build_note}", "dim")
        for note in record.notes:
            self.say(f"  {note}", "yellow")

    def failure(self, kernel: KernelInfo, failure: Failure, seed: int) -> None:
        label = kernel.label.replace(kernel.name, kernel.title, 1)
        self.say(f"FAILED {label}: {failure.message}", "bold red")
        if failure.file and failure.line:
            self.say(f"  {shown_path(Path(failure.file))}, line {failure.line}:")
            self.say(f"      {linecache.getline(failure.file, failure.line).strip()[:200]}")
        for detail in failure.details:
            self.say(f"  {detail}")
        if failure.hint:
            self.say(f"  {failure.hint}", "cyan")
        if failure.output:
            self.say("  The last it printed:")
            for line in failure.output.splitlines()[-OUTPUT_LINES:]:
                self.say(f"    | {line[:200]}", "dim")
        if self.debug:
            self.say(failure.traceback)
        self.say(f"  Repeat this run with {self._seed}{seed}", "dim")

    def _check(self, check: Check) -> None:
        self.say(f"PASSED {check.kernel.title}", "bold green")
        if check.runs_on:
            self.say(f"  In {check.dtype.replace(',', ', ')}, on {check.runs_on}")
        self.say(f"  {check.calls} calls on {check.shapes} shapes, with {self._seed}{check.seed}")
        self.say(f"  The worst error was at most {check.worst_error:.0%} of its bound (measured).")
        for name, value in check.kernel.declares.items():
            if name not in TERMS:
                self.say(f"  It declares {name} = {value}")

    def _timing(self, timing: Timing, timed: Measured) -> None:
        device, peer = timing.environment.device, timed.peer
        speed = f"{figure(timed.gflops)} GFLOP/s"
        if timed.peak_gflops:
            peak = f"{'nominal' if device else 'measured'} FMA peak of {figure(timed.peak_gflops)}"
            speed += f", {timed.peak_share:.1%} of the {peak}"
        speed = _memory_speed(timed, "nominal" if device else "measured") or speed
        where = f"{shape_text(timing.shape)} on {device or plural(timing.threads, 'thread')}"
        self.say(f"{timing.kernel.title}, {where} ({source_of(timed)})", "bold")
        spread = " to ".join(map(duration, timed.quartiles))
        rounds = plural(len(timed.samples), "round")
        ratio = f"{figure(timed.ratio)}× its speed" if timed.ratio else str(timing.slow_peer)
        if timed.ratio_interval:
            ratio += ", 95% interval {} to {}".format(*map(figure, timed.ratio_interval))
        theirs = f"{duration(peer.seconds)}, {_peer_speed(timed, peer.gflops)}"
        own = f"{duration(timed.seconds)}, median of {rounds}; quartiles {spread}"
        if isinstance(timed, Extrapolated) and timed.interval:
            own = "about {}, from {} to {}".format(*map(duration, (timed.seconds, *timed.interval)))
        label = peer_label(timing.track, timing.kernel, timed) or ""
        if peer.name != label:
            theirs += f", {peer.name}"
        self.fields({"time": own, "speed": speed, label: theirs, "ratio": ratio})

    def _estimate(self, record: Timing | Profile, timed: Estimated) -> None:
        where = f"{shape_text(record.shape)} on the {timed.gpu}"
        self.say(f"{record.kernel.title}, {where} (modelled)", "bold")
        interval, roof = " to ".join(map(duration, timed.interval)), timed.roofline
        fields = {
            "time": f"{duration(timed.seconds)}, 90% interval {interval}",
            "speed": _memory_speed(timed, "nominal")
            or f"{figure(timed.gflops)} GFLOP/s, {timed.peak_share:.1%} of the nominal peak "
            f"of {figure(roof.peak_gflops)}",
        }
        if timed.peer and timed.ratio and timed.ratio_interval:
            low, high = map(figure, timed.ratio_interval)
            theirs = _peer_speed(timed, timed.peer.gflops)
            fields[timed.peer.name] = f"{duration(timed.peer.seconds)}, {theirs}"
            fields["ratio"] = f"{figure(timed.ratio)}× its speed, 90% interval {low} to {high}"
        fields["bound by"] = timed.bounds[0].name
        if isinstance(record, Profile):
            fields["roofline"] = (
                f"{figure(roof.intensity)} flops a byte of DRAM, under the {roof.bound} roof; "
                f"it reaches {roof.share:.1%} of {figure(roof.attainable_gflops)} GFLOP/s"
            )
        self.fields(fields)

    def _counters(self, record: Timing | Profile, counted: Counters) -> None:
        total, where = counted.total, f"{shape_text(counted.shape)} as {counted.arch}"
        self.say(f"{record.kernel.title}, {where} (counted)", "bold")
        fields = {
            "instructions": f"{total.instructions:,}, or {figure(counted.instructions_per_fma)} "
            f"for each {counted.unit}",
            "global memory": f"{total.global_load_sectors:,} sectors loaded and "
            f"{total.global_store_sectors:,} stored, {counted.coalescing:.0%} coalesced; "
            f"{figure(counted.intensity)} flops a byte",
            "shared memory": f"{total.wavefronts:,} wavefronts, {counted.bank_conflicts:,} of them "
            "from bank conflicts",
        }
        for one in counted.launches:
            fields[one.name] = (
                f"{one.registers} registers, {one.spill_bytes} bytes spilled, {one.shared_bytes:,} "
                f"bytes shared; occupancy {one.occupancy:.0%}, limited by {one.limited_by}"
            )
        self.fields(fields)
        if isinstance(record, Profile):
            if self._tabulates_lines:
                self.table(line_table(counted))
            self.say("")
            self.findings(record.findings)
            if record.timing and isinstance(record.timing.outcome, Measured):
                self._timing(record.timing, record.timing.outcome)

    def _latency(self, timing: Timing, timed: Scheduled) -> None:
        layer, where = timed.layer, f"{shape_text(timing.shape)} in {timing.dtype}"
        self.say(f"{timing.kernel.title}, {where} ({timed.source})", "bold")
        ends = f", and probably {between(*layer.interval_us)}" if layer.interval_us else ""
        work = "" if timing.kernel.operation_hash else " of direct convolution"
        self.fields(
            {
                "time": f"{duration(timed.seconds)} on {layer.chip}{ends}",
                "speed": _memory_speed(timed, "nominal")
                or f"{figure(timed.gflops)} GFLOP/s{work}, "
                f"{timed.peak_share:.1%} of the peak of {figure(layer.roofline.peak_gflops)}",
                "MFU": f"{layer.mfu:.1%}, and HFU {layer.hfu:.1%}",
            }
        )

    def _profile(self, record: Profile, profile: Sampled) -> None:
        self.say(f"{record.kernel.title}, {shape_text(record.shape)}", "bold")
        places = (f"{share:.0%} {place}" for place, share in profile.time_by_place.items())
        fields = {"time spent": f"{', '.join(places)} (measured by sampling one thread)"}
        if loop := profile.hot_loop:
            width = f"{loop.vector_bits} bits, {loop.lanes} lanes" if loop.vector_bits else "scalar"
            fields["vector width"] = f"{width}; this CPU has {profile.host_vector_bits} bits"
            fields["inner loop"] = (
                f"{loop.fmas} FMA, {loop.multiplies} multiply and {loop.adds} add in "
                f"{len(loop.instructions)} instructions (counted); {loop.share:.0%} of the time"
            )
        if record.timing and isinstance(timing := record.timing.outcome, Measured):
            fields[plural(record.timing.threads, "thread")] = (
                f"{duration(timing.seconds)}, {figure(timing.gflops)} GFLOP/s ({source_of(timing)})"
            )
        if record.is_disturbed:  # the load would have lowered each of these by its own amount
            fields["roofline"] = "left out, with the threads' speedup, since the machine was busy"
        elif profile.thread_speedup:
            fields["thread speedup"] = (
                f"{figure(profile.thread_speedup)}× over one thread (measured)"
            )
        if not record.is_disturbed:
            roof = profile.roofline
            fields["ceilings"] = (
                f"FMA peak {figure(roof.peak_gflops)} GFLOP/s, "
                f"memory {figure(roof.bandwidth_gb_s)} GB/s (measured)"
            )
            fields["roofline"] = (
                f"{figure(roof.intensity)} flops a byte (counted), so {roof.bound}-bound; "
                f"it reaches {roof.share:.1%} of {figure(roof.attainable_gflops)} GFLOP/s"
            )
        self.fields(fields)
        if loop:
            self.say("\nThe inner loop", "bold")
            for line in loop.instructions[:LOOP_LINES]:
                self.say(f"    {line}", "dim")
            if len(loop.instructions) > LOOP_LINES:
                self.say(f"    ... and {len(loop.instructions) - LOOP_LINES} more (--json has all)")
        self.say("")
        self.findings(record.findings)

    def findings(self, findings: list[str]) -> None:
        for finding in findings:
            self._out.print(f"- {_printable(finding)}", style="cyan")


def timeline_png(layer: Layer, title: str) -> bytes:
    from gemmladder.report import style  # Matplotlib takes a second to import
    from gemmladder.report.timeline import timeline_chart

    with style.drawn(lambda: timeline_chart(layer, f"Engine timeline: {title}")) as chart:
        return style.saved(chart, "png")


def _memory_speed(timed: Timed, source: str) -> str | None:
    if not (timed.gb_s and timed.bandwidth_share and timed.bandwidth_gb_s):
        return None
    share = (
        f"{timed.bandwidth_share:.1%} of the {source} bandwidth of {figure(timed.bandwidth_gb_s)}"
    )
    cached = ", so not all of it comes from memory" if timed.bandwidth_share > 1 else ""
    return f"{figure(timed.gb_s)} GB/s, {share}{cached}"


def _peer_speed(timed: Timed, gflops: float) -> str:
    if timed.gb_s and timed.intensity:
        return f"{figure(gflops / timed.intensity)} GB/s"
    return f"{figure(gflops)} GFLOP/s"


def _printable(text: str) -> str:
    """A kernel's output must not be able to move the cursor or clear the verdict."""
    return _CONTROL.sub("?", text)
