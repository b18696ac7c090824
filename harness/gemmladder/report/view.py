"""A study as the report sees it: each planned point, with its timing or why it has none."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from gemmladder.kernels.kernel import is_stale
from gemmladder.operations.conv2d.cases import ConvShape
from gemmladder.results.figures import Counters, Layer
from gemmladder.results.outcomes import (
    Counted,
    Estimated,
    EstimatedPeer,
    Extrapolated,
    Failure,
    Measured,
    NotWritten,
    Peer,
    Scheduled,
    Skipped,
    Timed,
)
from gemmladder.results.records import KernelInfo, Plan, Timing
from gemmladder.results.store import Store
from gemmladder.tracks import TRACKS, Track
from gemmladder.units import duration, plural

# How the built-in operations word a size, and an axis of sizes.
_WORDING = {
    "gemm": ("M = N = K = {size}", "M = N = K"),
    "conv2d": ("{size}×{size}", "image height and width"),
}


class Cell(NamedTuple):
    kernel: KernelInfo
    shape: dict[str, int]
    size: int
    threads: int
    dtype: str
    status: str  # the source of its figures, or why it has none, such as "failed" or "disturbed"
    timing: Timing | None  # only where there are figures to show
    note: str

    @property
    def counters(self) -> Counters | None:
        outcome = self.timing and self.timing.outcome
        return outcome.counters if isinstance(outcome, Counted | Estimated) else None

    @property
    def timed(self) -> Timed | None:
        return (
            outcome if isinstance(outcome := self.timing and self.timing.outcome, Timed) else None
        )

    @property
    def measured(self) -> Measured | None:
        return self.timed if isinstance(self.timed, Measured) else None

    @property
    def estimated(self) -> Estimated | None:
        return self.timed if isinstance(self.timed, Estimated) else None

    @property
    def rated(self) -> Measured | Estimated | None:
        """Its time, if that can have a peer's beside it."""
        return self.measured or self.estimated

    @property
    def ratio(self) -> float | None:
        return self.rated.ratio if self.rated else None

    @property
    def slow_peer(self) -> str | None:
        return self.timing.slow_peer if self.timing else None

    @property
    def layer(self) -> Layer | None:
        return self.timed.layer if isinstance(self.timed, Scheduled) else None

    @property
    def same_code_as(self) -> str | None:
        return self.measured.same_code_as if self.measured else None

    @property
    def does_fewer_flops(self) -> bool:
        """Than the direct method, whose flops its speed counts."""
        return self.kernel.declares.get("ERROR_BOUND") in ("strassen", "winograd", "winograd4")

    @property
    def gflops(self) -> float:
        return self.timed.gflops if self.timed else 0


@dataclass(frozen=True)
class View:
    plan: Plan
    cells: list[Cell]
    stale: set[str]  # the kernels that have been edited since
    chip: str = ""  # that its levels need, if they were set apart from the rest of their ladder
    language: str = ""  # of its ladder, if its track also has one in another

    @property
    def is_memory_bound(self) -> bool:
        """Its speeds are then in GB/s. A product's stay in GFLOP/s, even at a size that small."""
        timings = [cell.timed for cell in self.cells if cell.timed and cell.kernel.operation_hash]
        return bool(timings) and all(timed.gb_s for timed in timings)

    @property
    def rate_unit(self) -> str:
        return "GB/s" if self.is_memory_bound else "GFLOP/s"

    def rate(self, timed: Timed | None, gflops: float | None = None) -> float:
        """Return a timing's speed in the view's unit, or else that of its peer's `gflops`."""
        if timed is None:
            return 0
        per_unit = timed.intensity if self.is_memory_bound and timed.intensity else 1
        return (gflops or timed.gflops) / per_unit

    @classmethod
    def of(cls, plan: Plan, store: Store) -> "View":
        timings = [store.timings.get(plan.key_of(point)) for point in plan.points]
        # A kernel that failed anywhere, in any study, has no speed worth showing.
        failed = [
            timing
            for timing in store.timings.values()
            if timing.failure
            and timing.environment == plan.environment
            and not timing.failure.may_pass_on_retry
        ]
        kernels = {point.kernel.name: point.kernel for point in plan.points}
        stale = {name for name, one in kernels.items() if is_stale(one, plan.track)}
        cells = []
        for point, timing in zip(plan.points, timings, strict=True):
            place = (point.kernel, point.shape, point.shape[plan.axis], point.threads, point.dtype)
            if failure := (timing and timing.failure) or _failure_of(point.kernel, timing, failed):
                cells.append(Cell(*place, "failed", None, failure.message))
            elif timing is None:
                cells.append(Cell(*place, "not run", None, "run the study again to resume it"))
            elif isinstance(timing.outcome, NotWritten) and point.kernel.name in stale:
                cells.append(Cell(*place, "not run", None, "it was not written at the time"))
            elif isinstance(timing.outcome, NotWritten):
                cells.append(Cell(*place, "not written", None, ""))
            elif isinstance(timing.outcome, Skipped):
                cells.append(Cell(*place, "skipped", None, timing.outcome.reason))
            elif timing.is_disturbed:
                cells.append(Cell(*place, "disturbed", None, "the machine was busy"))
            elif isinstance(outcome := timing.outcome, Timed | Counted):
                cells.append(Cell(*place, outcome.source, timing, _caveat(outcome, plan.axis)))
        has_other_ladder = any(
            other.track == plan.track and not other.is_triton for other in store.plans.values()
        )
        language = "Triton" if plan.is_triton and has_other_ladder else ""
        return cls(plan, cells, stale, "H100" if _is_set_apart(plan, store) else "", language)

    @property
    def track(self) -> Track:
        return TRACKS[self.plan.track]

    @property
    def operation(self) -> str:
        """Whose part of the report it is in. The matmul ladder goes with its track's own."""
        return self.track.operation.name if self.plan.study == "matmul" else self.plan.operation

    @property
    def subject(self) -> str:
        is_usual = self.operation == self.track.operation.name
        ladder = f"{self.track.name.upper()} {self.language}".strip()
        return self.chip or (ladder if is_usual else f"{ladder} {self.operation}")

    @property
    def unit(self) -> str:
        """Of the work that its counts are divided by."""
        return next((cell.counters.unit for cell in self.cells if cell.counters), "FMA")

    def name(self, cell: Cell, with_parameters: bool = False) -> str:
        return level_name(cell.kernel, with_parameters) + " (stale)" * (
            cell.kernel.name in self.stale
        )

    @property
    def sizes(self) -> list[int]:
        return sorted({cell.size for cell in self.cells})

    @property
    def passed(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.timing]

    @property
    def by_kernel(self) -> dict[str, list[Cell]]:
        names = dict.fromkeys(cell.kernel.name for cell in self.cells)
        return {name: [cell for cell in self.cells if cell.kernel.name == name] for name in names}

    def speedup(self, cell: Cell, base: Cell | None = None) -> tuple[float, str] | None:
        """Over the first comparable point, with its source: the lowest level, or one thread."""
        base = base or self.baseline(cell)
        if not (base.timed and cell.timed):
            return None
        source = "extrapolated" if "extrapolated" in (base.status, cell.status) else cell.status
        return base.timed.seconds / cell.timed.seconds, source

    def baseline(self, cell: Cell) -> Cell:
        if self.plan.study == "threads":
            return self.by_kernel[cell.kernel.name][0]
        return self.panels[self.panel(cell)][0]

    def panel(self, cell: Cell) -> str:
        """The conditions that the levels of an ablation share."""
        return self._with_conditions(self.size_text(cell), cell)

    def size_text(self, cell: Cell) -> str:
        if self._wording:
            return self._wording[0].format(size=cell.size)
        if len(cell.shape) > 1:
            return "×".join(map(str, cell.shape.values()))
        name, _, axis = self.plan.axis.rpartition("_")  # such as x_0, where axes have no names
        is_numbered = name and axis.isdigit()
        return f"{f'{name}.shape[{axis}]' if is_numbered else self.plan.axis} = {cell.size}"

    @property
    def _wording(self) -> tuple[str, str] | None:
        return None if self.cells[0].kernel.operation_hash else _WORDING.get(self.plan.operation)

    def _with_conditions(self, text: str, cell: Cell) -> str:
        if self.track.mixes_dtypes:
            return f"{cell.dtype}, {text}"
        threads = "up to " * (cell.threads > 1) + plural(cell.threads, "thread")
        return text + f", {threads}" * self.track.has_threads

    @property
    def panels(self) -> dict[str, list[Cell]]:
        groups: dict[str, list[Cell]] = {}
        for cell in sorted(self.cells, key=lambda cell: cell.size):
            groups.setdefault(self.panel(cell), []).append(cell)
        return groups

    @property
    def size_label(self) -> str:
        name, _, axis = self.plan.axis.rpartition("_")
        what = self._wording[1] if self._wording else f"axis {axis} of {name}, the others in step"
        if self.track.mixes_dtypes:
            return (
                f"{'channels' if self.plan.study == 'channels' else what}, in {self.cells[0].dtype}"
            )
        return self._with_conditions(what, self.cells[0])

    @property
    def peer(self) -> str | None:
        measured = next((cell.measured for cell in self.cells if cell.measured), None)
        return peer_label(self.plan.track, self.cells[0].kernel, measured)

    @property
    def built_in(self) -> list[str]:
        """Its kernels that are gemmladder's own. The first release's plans did not say."""
        return [
            name
            for name, (cell, *_) in self.by_kernel.items()
            if name in self.plan.built_in or "gemmladder/ladders/" in cell.kernel.path
        ]

    @property
    def whose(self) -> str:
        if len(self.built_in) == len(self.by_kernel):
            if not self.solutions:
                return "The kernel is the given baseline."
            return "The kernels are gemmladder's built-in ones."
        own = next(cell for cell in self.cells if cell.kernel.name not in self.built_in)
        path = PurePath(own.kernel.path)
        place = f"{path.parent.name}/" if path.is_absolute() else f"{path.parent}/"
        text = f"The kernels are from {'the working folder' if place == './' else place}"
        ours = [level_name(self.by_kernel[name][0].kernel) for name in self.solutions]
        return f"{text}, except for gemmladder's own {', '.join(ours)}." if ours else f"{text}."

    @property
    def solutions(self) -> list[str]:
        """Its built-in kernels but O0, which the starter hands to everyone as the baseline."""
        return [name for name in self.built_in if self.by_kernel[name][0].kernel.level != 0]

    def peer_speeds(self, cells: Sequence[Cell]) -> list[Peer | EstimatedPeer]:
        """Beside cells at one point, in the first one's dtype."""
        alike = (cell.rated for cell in cells if cell.ratio and cell.dtype == cells[0].dtype)
        return [one.peer for one in alike if one and one.peer]

    def original_of(self, cell: Cell) -> Cell | None:
        """The level whose code it runs at this point, if that has a time here."""
        alike = (one for one in self.panels[self.panel(cell)] if one.timed)
        return next((one for one in alike if one.kernel.name == cell.same_code_as), None)

    def legend(self, cells: list[Cell]) -> str:
        """One kernel's name, with the reason for any gap in its curve."""
        gaps = dict.fromkeys(cell.status for cell in cells if not cell.timing)
        return self.with_dtype(self.name(cells[0]), cells[0]) + "".join(f" ({w})" for w in gaps)

    def with_dtype(self, name: str, cell: Cell) -> str:
        is_odd = not self.track.mixes_dtypes and cell.dtype != "float32"
        return name + f" ({cell.dtype})" * is_odd

    @property
    def drawn_peer(self) -> str:
        """Where levels differ in dtype, a curve or a column has the peer in the first one's."""
        is_mixed = len({cell.dtype for cell in self.cells}) > 1
        return f"{self.peer}" + f" ({self.cells[0].dtype})" * is_mixed

    @property
    def is_counted(self) -> bool:
        libraries = self.plan.environment.libraries
        return libraries.keys() & {"nvrtc", "cupy", "timing model"} == {"nvrtc"}

    @property
    def counts(self) -> "View | None":
        """The counters beside its modelled times, as a study of their own."""
        largest = [cell for cell in self.cells if cell.size == self.sizes[-1]]
        cells = [
            cell._replace(shape=shape, size=shape[self.plan.axis], status="counted")
            for cell in largest
            if cell.estimated and (shape := cell.estimated.counters.shape)
        ]
        plan = self.plan.model_copy(deep=True)
        plan.environment.libraries.pop("timing model", None)
        plan.environment.device = "Emulated"
        return View(plan, cells, self.stale, language=self.language) if cells else None

    @property
    def is_modelled(self) -> bool:
        return "timing model" in self.plan.environment.libraries

    @property
    def conditions(self) -> str:
        environment = self.plan.environment
        known = defaultdict(str, environment.libraries, machine=str(environment.machine))
        known["device"] = environment.device or ""
        if build := self.cells[0].kernel.build:  # in place of Numba or NVRTC
            where = environment.device or environment.machine
            compiler = build if self.plan.is_triton else build.split()[0]
            return f"{where}; {compiler}; {known['blas']}".rstrip("; ")
        return self.track.conditions.format_map(known).rstrip("; ")


def operations(views: Sequence[View]) -> list[str]:
    """Of one track's views, with the track's own first."""
    ordered = sorted(views, key=lambda view: view.operation != view.track.operation.name)
    return list(dict.fromkeys(view.operation for view in ordered))


def problem(views: Sequence[View]) -> str:
    """What one operation's studies compute, where a size alone does not say."""
    ordered = sorted(views, key=lambda view: view.plan.study != "ablation")
    sizes = ordered[0].cells[0].shape
    if tuple(sizes) != ConvShape._fields:
        return ""
    conv = ConvShape(**sizes)
    pooling = f"{conv.pool}×{conv.pool} max-pool" if conv.pool > 1 else "no pooling"
    return (
        f"Unless a study varies them, the convolution takes a batch of {conv.batch}, with "
        f"{conv.in_channels} input and {conv.out_channels} output channels, "
        f"{conv.filter}×{conv.filter} filters and {pooling}."
    )


def peer_label(track: str, kernel: KernelInfo, measured: Measured | None) -> str | None:
    """The vendor's library, or the file that an operation of the user's is timed beside."""
    if (library := TRACKS[track].peer) and kernel.operation_hash:
        return measured.peer.name if measured else "reference.py"
    return library


def shape_text(sizes: dict[str, int]) -> str:
    is_conv = tuple(sizes) == ConvShape._fields
    return str(ConvShape(**sizes)) if is_conv else "x".join(map(str, sizes.values()))


def level_name(kernel: KernelInfo, with_parameters: bool = False) -> str:
    """`o2_tiled` as "O2 tiled"."""
    if with_parameters and kernel.parameters:
        return f"{level_name(kernel)} {'×'.join(map(str, kernel.parameters.values()))}"
    if kernel.level is None:
        return kernel.name
    if kernel.name.endswith(f"_o{kernel.level}"):
        return f"O{kernel.level}"
    return f"O{kernel.level} {kernel.name.partition('_')[2].replace('_', ' ')}"


def _is_set_apart(plan: Plan, store: Store) -> bool:
    """Whether only levels that need an H100 ran on its device, and others ran on another."""
    devices_of_the_rest = {
        other.environment.device
        for other in store.plans.values()
        if (other.track, other.operation) == (plan.track, plan.operation)
        and other.is_triton == plan.is_triton
        and any("ARCH" not in point.kernel.declares for point in other.points)
    }
    return bool(devices_of_the_rest) and plan.environment.device not in devices_of_the_rest


def _failure_of(kernel: KernelInfo, timing: Timing | None, failed: list[Timing]) -> Failure | None:
    """One from before an edit to a file that both read does not count."""
    read = timing.files_read if timing else {}
    for other in failed:
        is_current = all(read.get(name, sha) == sha for name, sha in other.files_read.items())
        if is_current and _identity(other.kernel) == _identity(kernel):
            return other.failure
    return None


def _identity(kernel: KernelInfo) -> tuple[str, ...]:
    return kernel.label, kernel.source_hash, kernel.operation_hash


def _caveat(outcome: Timed | Counted, axis: str) -> str:
    if isinstance(outcome, Extrapolated) and outcome.interval:
        low, high = map(duration, outcome.interval)
        return f"{low} to {high}, from the slice {shape_text(outcome.extrapolated_from)}"
    if isinstance(outcome, Extrapolated):
        return f"from size {outcome.extrapolated_from[axis]}"
    if isinstance(outcome, Measured) and outcome.same_code_as:
        return f"runs {outcome.same_code_as}"
    return "noisy" if isinstance(outcome, Measured) and outcome.noisy else ""
