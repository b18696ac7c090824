"""All that the harness uses of the emulated device and of its front ends."""

import contextlib
from typing import Any

import numpy as np

from .chips import Architecture, Card
from .device.core import device
from .device.counters import Tally
from .device.coverage import Coverage
from .device.journal import Journal
from .device.memory import DeviceArray, Span
from .device.observers import Dispatch, Observer
from .device.replay import ASSEMBLIES, Replayer
from .device.undefined import require_defined
from .frontends import driver, numba, triton
from .frontends.common.host_clock import watch_python_clocks
from .frontends.cupy import stand_in
from .frontends.cupy.arrays import array_over
from .frontends.triton.allowance import allowance
from .frontends.triton.choice import choice
from .timing.meter import Meter, dry_run

__all__ = [
    "ASSEMBLIES", "Coverage", "DeviceArray", "Dispatch", "Journal", "Meter", "Observer", "Replayer",
    "Tally", "allowance", "choice", "choose", "cupy_array", "cupy_array_of", "device", "dry_run",
    "install", "require_defined", "warm_up", "watch_python_clocks",
]  # fmt: skip


def install() -> None:
    """Put every front end in place, in this process only."""
    stand_in.install()
    numba.install()
    triton.install()
    with contextlib.suppress(ImportError):  # as on macOS
        driver.install()
    device.attach(Meter())


def choose(architecture: Architecture, card: Card) -> None:
    """Choose the chip that is emulated, and the card whose modelled times its events give."""
    device.architecture = architecture
    device.attach(Meter(card))


def warm_up(arch: str = "") -> None:
    """Load what interprets that chip's code. The first time on a machine compiles it."""
    from .machine import launch  # loads Numba

    launch.warm_up()
    if arch == "sm_90":
        launch.warm_up_hopper()


def cupy_array(values: np.ndarray) -> DeviceArray:
    """Return a CuPy array of a contiguous array's own memory."""
    return array_over(Span(device.map(values), values))


def cupy_array_of(tensor: Any) -> DeviceArray:
    """Return a CuPy array of the memory of a PyTorch tensor that is on the device."""
    from .frontends.triton.tensors import plainly, span_of  # loads PyTorch

    with plainly():
        return array_over(span_of(tensor))
