"""Compares the emulator with a device: its outputs, its counters and its times."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from gemmladder import __version__
from gemmladder.backends.cuda import nsight
from gemmladder.backends.cuda.profiler import Unmodelled
from gemmladder.backends.cuda.sessions import DeviceSession, EmulatedSession
from gemmladder.backends.session import Point
from gemmladder.emulators.cuda.timing.published import Row
from gemmladder.engine.engine import Engine
from gemmladder.errors import KernelFailed, Skip
from gemmladder.kernels.kernel import Kernel
from gemmladder.operations.gemm.shape import GemmShape
from gemmladder.report.tables import Table, Value
from gemmladder.results.outcomes import Measured
from gemmladder.results.records import result_key
from gemmladder.results.store import Store

SHAPE = GemmShape(136, 144, 104)  # ragged, but of whole vectors, so that no launcher pads it
COLUMNS = ["kernel", "figure", "emulator (counted)", "device (measured)", "note"]


def comparison(engine: Engine, ladder: list[Kernel]) -> Table:
    rows: list[list[Value]] = []
    for kernel in ladder:
        if not kernel.operation.is_built_in or engine.backend.obstacle(kernel):
            continue
        try:
            rows += _rows(engine, kernel)
        except KernelFailed as failed:
            rows.append([kernel.info.name, "failed", None, None, failed.failure.message])
    caption = f"One call at {SHAPE}, on {engine.backend.runs_on}."
    return Table("The emulator against the device", caption, COLUMNS, rows)


def calibration(engine: Engine, store: Store, points: Iterable[Point]) -> list[Row]:
    """The measured calls of one launch, and cuBLAS beside them, as `make gpu-refit` takes them."""
    rows: dict[object, Row] = {}
    for point in points:
        key = result_key(
            engine.track.name, engine.environment, point.kernel.info, *point.fields.values()
        )
        timed = store.timings[key].outcome if key in store.timings else None
        if type(timed) is not Measured or not isinstance(shape := point.shape, GemmShape):
            continue
        session = engine.session(EmulatedSession, point.kernel)
        try:
            with closing(session):
                session.load()
                launches = session.profiler.launches(point)
        except (Unmodelled, Skip, KernelFailed):
            continue
        assert session.backend.card
        info, gpu = point.kernel.info, session.backend.card.title
        where = f"gpu-validate on {engine.environment.device}", __version__, Path(info.path).name
        row = Row(*where, "cublas", gpu, point.dtype, *shape, 1e3 * timed.peer.seconds, None)
        rows[shape, point.dtype] = row
        if len(launches) == 1:
            rows[key] = row._replace(kernel=info.label, ms=1e3 * timed.seconds, work=launches[0])
    return list(rows.values())


def _rows(engine: Engine, kernel: Kernel) -> list[list[Value]]:
    name, rng = kernel.info.name, np.random.default_rng(engine.options.used_seed)
    (dtype,) = engine.backend.dtypes(kernel)
    inputs = kernel.operation.typical(SHAPE, rng).rounded_to(dtype)
    with closing(engine.session(EmulatedSession, kernel)) as emulated:
        ours, total = emulated.attempt(inputs), emulated.profiler.count(SHAPE, dtype).total
    with closing(engine.session(DeviceSession, kernel)) as device:
        theirs = device.attempt(inputs)
    if failure := ours.failure or theirs.failure:
        raise KernelFailed(failure)
    errors = [100 * trial.worst_error for trial in (ours, theirs)]
    same = (
        f"{np.mean(np.equal(ours.outputs, theirs.outputs)):.1%} of the outputs have the same bits"
    )
    rows: list[list[Value]] = [[name, "worst error (% of its bound)", *errors, same]]
    measured = nsight.hardware_counts(kernel, SHAPE, dtype)
    if isinstance(measured, str):
        return [*rows, [name, "counters", None, None, measured]]
    return rows + [[name, key, getattr(total, key), value, ""] for key, value in measured.items()]
