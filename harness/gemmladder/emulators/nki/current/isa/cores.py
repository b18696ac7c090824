"""Where the two cores of a launch meet."""

from typing import Any

from ...sites import here, not_emulated
from .. import constants, operands
from ..allocation import ndarray
from ..constants import SHARED_HBM
from ..errors import fail
from ..interleaving import Meeting
from ..tensors import NkiTensor
from ..tracing import Handle, api, core, emit, generation, require_generation

__all__ = ["core_barrier", "get_nc_sub_version", "get_nc_version", "sendrecv", "sendrecv_compute"]


def get_nc_version() -> constants.nc_version:
    return constants.nc_version(generation())


def get_nc_sub_version() -> int:
    return 0


def _meet(meeting: Meeting) -> Handle:
    require_generation(3, meeting.call)
    one = core()
    if one.program.cores < 2:
        fail(f"{meeting.call} needs two cores", "Launch the kernel as kernel[2](...).")
    one.launch.cores_differ = True
    one.bodies[-1].append(meeting)
    return Handle()


@api
def core_barrier(
    data: NkiTensor, cores: Any, engine: Any = constants.engine.gpsimd, name: str | None = None
) -> Handle:
    if operands.tensor(data, "data", "core_barrier").buffer is not SHARED_HBM:
        fail(f"core_barrier data must be in shared_hbm, got {data.buffer.value}")
    if tuple(cores) != (0, 1):
        fail(f"core_barrier supports only cores=(0, 1), got {cores}")
    if core().program.cores < 2 and generation() >= 3:
        not_emulated("a core_barrier between two launches of one core each, in place of kernel[2]")
    return _meet(Meeting("core_barrier", here(), data.access, data.access))


def _exchange(call: str, src: Any, dst: Any, ranks: tuple[int, int], function: str = "") -> Handle:
    operands.tensor(src, "src", call)
    if (operands.tensor(dst, "dst", call).size, dst.dtype) != (src.size, src.dtype):
        fail(f"{call} needs src and dst of one shape and dtype, got {src} and {dst}")
    if not set(ranks) <= {0, 1}:
        fail(f"{call}: a rank must be 0 or 1, got {ranks}")
    if src.storage is dst.storage and src.on_chip:  # both send before either receives
        copy = ndarray(src.shape, src.dtype)
        emit(call, "map", copy.access, [src.access], free=True)
        src = copy
    return _meet(Meeting(call, here(), src.access, dst.access, *ranks, function))


@api
def sendrecv(
    src: NkiTensor,
    dst: NkiTensor,
    send_to_rank: int,
    recv_from_rank: int,
    pipe_id: int,
    dma_engine: Any = constants.dma_engine.dma,
    name: str | None = None,
) -> Handle:
    return _exchange("sendrecv", src, dst, (send_to_rank, recv_from_rank))


@api
def lnc_sendrecv(
    src: NkiTensor,
    dst: NkiTensor,
    send_to_rank: int,
    recv_from_rank: int,
    dma_engine: Any = constants.dma_engine.dma,
    name: str | None = None,
    priority: int | None = None,
) -> Handle:
    """`nki.lnc.sendrecv`, which has no `pipe_id`."""
    if priority is not None:
        require_generation(4, "sendrecv with a priority")
    return _exchange("sendrecv", src, dst, (send_to_rank, recv_from_rank))


@api
def sendrecv_compute(
    src: NkiTensor,
    dst: NkiTensor,
    send_to_rank: int,
    recv_from_rank: int,
    reduce_op: Any,
    name: str | None = None,
    priority: int | None = None,
) -> Handle:
    if priority is not None:
        require_generation(4, "sendrecv_compute with a priority")
    function = operands.function(reduce_op, ["add", "maximum", "minimum"], "sendrecv_compute")
    return _exchange("sendrecv_compute", src, dst, (send_to_rank, recv_from_rank), function)
