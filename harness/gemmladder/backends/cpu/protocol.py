"""What the harness can ask of a worker on the host's cores."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from gemmladder.calls import Binding
from gemmladder.emulators.cuda.cache import cache_home
from gemmladder.worker.protocol import Place, Requests, Seconds


class Samples(BaseModel):
    samples: list[tuple[int, int, str]]  # address, count and library
    pages: dict[int, Annotated[str, Field(pattern="^([0-9a-f]{2})*$")]]

    @property
    def count(self) -> int:
        return sum(count for _, count, _ in self.samples)

    def code(self, start: int, size: int) -> bytes:
        """Return as much of this range as the pages hold without a gap."""
        code = b""
        for address in sorted(self.pages):
            page = (
                bytes.fromhex(self.pages[address]) if start - 4096 < address < start + size else b""
            )
            if address <= start + len(code) < address + len(page):
                code += page[start + len(code) - address :]
        return code[:size]


class Replay(BaseModel):
    """A parallel loop. Without a collision or an error, the mailbox has both orders' outputs."""

    file: str
    line: int
    collision: str | None = None
    error: str | None = None


class CpuRequests(Requests):
    @abstractmethod
    def time(self, binding: Binding, calls: int, threads: int) -> list[Seconds]:
        """Time a call on each layer of the inputs in the mailbox, and stack the outputs there."""

    @abstractmethod
    def replay(self, binding: Binding) -> Replay | None:
        """Interpret the kernel's `prange` loops, forwards and then backwards."""

    @abstractmethod
    def fallback(self) -> tuple[str, int] | None:
        """Return the kernel's `FALLBACK`: a level, and the size below which it runs that."""

    @abstractmethod
    def sample(self, binding: Binding, seconds: float) -> Samples:
        """Sample the program counter while one thread repeats the call."""

    @abstractmethod
    def keep_numba_lines(self) -> None:
        """Have Numba keep the source line of each instruction, before the kernel is loaded."""

    @abstractmethod
    def lines_at(self, addresses: list[int]) -> dict[int, tuple[str, int]]:
        """Return the file and line of each address that is in the kernel's own compiled code."""

    @abstractmethod
    def become_scout(self) -> None:
        """Switch Numba off before the kernel is loaded, so that its lines can be traced."""

    @abstractmethod
    def follow(
        self, binding: Binding, has_values: bool, threads: int, skims: bool, seconds: float
    ) -> list[Place] | None:
        """Trace a call. Return what has still not run, or None if the call did not end."""

    @abstractmethod
    def look_ahead(self, binding: Binding, threads: int, seconds: float) -> list[Place]:
        """Return what would still not have run after this call, without counting the call."""


def probes_folder() -> Path:
    """Where Numba caches the probes."""
    return cache_home() / "cpu"


class ProbeRequests(ABC):
    @abstractmethod
    def peak_gflops(self, threads: int) -> float: ...

    @abstractmethod
    def bandwidth_gb_s(self, threads: int) -> float: ...

    @abstractmethod
    def blas_share(self) -> float:
        """Return BLAS's best speed on one thread, as a share of the peak."""

    @abstractmethod
    def vector_bits(self) -> int: ...

    @abstractmethod
    def threading_layer(self) -> str: ...
