"""A track's suite of shapes, and the timing of one kernel on one of them."""

import math
from importlib import util
from pathlib import Path
from typing import NamedTuple

from gemmladder.backends.cpu.backend import INSIDE
from gemmladder.backends.session import Point
from gemmladder.engine.engine import Engine
from gemmladder.engine.timing import Effort
from gemmladder.errors import HarnessError
from gemmladder.kernels.kernel import Kernel, code_at
from gemmladder.operations.gemm.shape import GemmShape
from gemmladder.results.outcomes import Measured, Peer, Speed
from gemmladder.results.records import Timing
from gemmladder.results.statistics import Ratio

ROUNDS = 7  # at least, for an interval
PRECISION = 0.01


class Suite(NamedTuple):
    families: dict[str, str]  # the shapes of each kind
    levels: slice  # those of the ladder's best levels that run, unless a file is named
    torch_peer: Path | None = None  # it takes turns too, where PyTorch is installed

    @property
    def kinds(self) -> dict[GemmShape, str]:
        """The kind of each shape."""
        return {
            GemmShape.parse(word): kind
            for kind, words in self.families.items()
            for word in words.split()
        }


_CPU_SHAPES = {
    "square": "32 64 100 128 256 512 1000 2048 4096 8192",
    "ragged": "97x101x103 107x95x99 255x257x259 1009x1013x997 2047x2053x2039 4093x4099x4091",
    "skinny": "8x4096x4096 16x4096x4096 32x4096x4096 4096x8x4096 4096x16x4096 4096x32x4096 "
    "4096x4096x8 4096x4096x16 4096x4096x32",
    # GPT-2 on 512 tokens: the projections, one head's attention, the MLP. Then Llama's MLP.
    "transformer": "512x2304x768 512x512x64 512x64x512 512x3072x768 512x768x3072 "
    "1x11008x4096 128x11008x4096",
}
_GPU_SHAPES = {
    "square": "125 512 1000 2048 4096 8192",
    "ragged": "3001x5003x4099",
    "skinny": "16x4096x4096 4096x16x4096 256x256x16384 8192x8192x256",
}
SUITES = {
    "cpu": Suite(_CPU_SHAPES, levels=slice(-1, None), torch_peer=INSIDE / "torch_peer.py"),
    "gpu": Suite(_GPU_SHAPES, levels=slice(None)),
}


def time_point(
    engine: Engine, suite: Suite, point: Point, budget: float
) -> tuple[Timing, Timing | None]:
    """Return the point's timing, and the same with PyTorch's turns in those rounds as its peer."""
    points = [point]
    if suite.torch_peer and util.find_spec("torch"):
        torch = Kernel(code_at(suite.torch_peer), point.kernel.operation, "gemm")
        points.append(point._replace(kernel=torch))
    own, *others = engine.time(points, Effort(budget, PRECISION, math.inf, ROUNDS))
    if not others or not isinstance(own.outcome, Measured):
        return own, None
    (of_torch,) = others
    if of_torch.failure:
        raise HarnessError(f"PyTorch could not be timed: {of_torch.failure.message}")
    assert isinstance(of_torch.outcome, Measured)
    peer = Peer(name="PyTorch", **of_torch.outcome.model_dump(include=set(Speed.model_fields)))
    ratio, interval = Ratio.of(peer.samples, own.outcome.samples)
    against_torch = {"peer": peer, "ratio": ratio, "ratio_interval": interval}
    outcome = own.outcome.model_copy(update=against_torch)
    return own, Timing.model_validate(dict(own) | {"outcome": outcome})
