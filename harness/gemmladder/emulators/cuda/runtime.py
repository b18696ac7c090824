"""`cupy.cuda`: the emulated device. Every launch has ended by the time that it returns."""

from typing import Any

from ..diagnostics import NotEmulated
from . import devices
from .origins import caller
from .session import session

__all__ = [
    "Device", "Event", "Stream", "get_current_stream", "get_elapsed_time", "is_available",
]  # fmt: skip
RUNTIME = ["deviceSynchronize", "getDevice", "getDeviceCount", "getDeviceProperties"]


class _Finished:
    """A stream, an event or a device, none of which ever has work left."""

    done, ptr, id = True, 0, 0

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def __enter__(self) -> "_Finished":
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def record(self, *args: Any) -> "Event":
        return Event()

    synchronize = use = wait_event = __exit__


class Event(_Finished):
    pass


class Stream(_Finished):
    null = ptds = _Finished()


class Device(_Finished):
    @property
    def compute_capability(self) -> str:
        return str(session.architecture.number)

    @property
    def attributes(self) -> dict[str, int]:
        device = session.architecture
        return {
            "ComputeCapabilityMajor": device.number // 10,
            "ComputeCapabilityMinor": device.number % 10,
            "MultiProcessorCount": device.multiprocessors,
            "WarpSize": devices.WARP,
            "MaxThreadsPerBlock": devices.MAX_THREADS,
            "MaxThreadsPerMultiProcessor": device.warps * devices.WARP,
            "MaxRegistersPerBlock": devices.SCHEDULERS * devices.REGISTERS_EACH,
            "MaxSharedMemoryPerBlock": devices.DEFAULT_SHARED_BYTES,
            "MaxSharedMemoryPerBlockOptin": device.block_shared_bytes,
            "MaxSharedMemoryPerMultiprocessor": device.shared_bytes,
            **{f"MaxGridDim{a}": n for a, n in zip("XYZ", devices.MAX_GRID, strict=True)},
            **{f"MaxBlockDim{a}": n for a, n in zip("XYZ", devices.MAX_BLOCK, strict=True)},
        }


def getDeviceProperties(device: int) -> dict[str, Any]:
    found = {name[0].lower() + name[1:]: value for name, value in Device().attributes.items()}
    return found | {
        "name": f"emulated {session.architecture.card}".encode(),
        "major": found["computeCapabilityMajor"],
        "minor": found["computeCapabilityMinor"],
        "sharedMemPerBlock": found["maxSharedMemoryPerBlock"],
        "sharedMemPerBlockOptin": found["maxSharedMemoryPerBlockOptin"],
    }


def get_elapsed_time(start: Event, end: Event) -> float:
    raise NotEmulated("timing, which needs a GPU", caller())


def getDevice() -> int:
    return 0


def getDeviceCount() -> int:
    return 1


def is_available() -> bool:
    return True


get_current_stream, deviceSynchronize = Stream, Device().synchronize
