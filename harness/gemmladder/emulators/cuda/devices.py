"""The limits of each architecture, from NVIDIA's programming guide, and occupancy under them."""

from typing import NamedTuple

WARP = 32
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * 1024
SCHEDULERS, REGISTERS_EACH, REGISTER_UNIT = 4, 16384, 256


class Architecture(NamedTuple):
    name: str
    card: str  # whose number of multiprocessors the stand-in reports
    multiprocessors: int
    warps: int  # this and the rest are for one multiprocessor
    blocks: int
    shared_bytes: int

    @property
    def number(self) -> int:
        return int(self.name.removeprefix("sm_"))

    @property
    def reserved_bytes(self) -> int:
        return 1024 if self.number >= 80 else 0

    @property
    def block_shared_bytes(self) -> int:
        return self.shared_bytes - self.reserved_bytes

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
        """How many blocks each resource has room for."""
        warps = _rounded_up(threads, WARP) // WARP
        per_warp = _rounded_up(max(registers, 1) * WARP, REGISTER_UNIT)
        shared = _rounded_up(shared_bytes + self.reserved_bytes, 128 if self.number >= 80 else 256)
        return {
            "warps": self.warps // warps,
            "blocks": self.blocks,
            "registers": SCHEDULERS * (REGISTERS_EACH // per_warp) // warps,
            "shared memory": self.shared_bytes // max(shared, 1),
        }


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


ARCHITECTURES = {
    one.name: one
    for one in (
        Architecture("sm_75", "T4", 40, 32, 16, 64 * 1024),
        Architecture("sm_80", "A100", 108, 64, 32, 164 * 1024),
        Architecture("sm_86", "A10", 72, 48, 16, 100 * 1024),
        Architecture("sm_89", "L4", 58, 48, 24, 100 * 1024),
        Architecture("sm_90", "H100", 132, 64, 32, 228 * 1024),
    )
}
DEFAULT_ARCH = "sm_80"  # the first with cp.async, so that a missing wait shows
OLDEST_ARCH = "sm_75"
