"""Finds directly allocated tiles that share an address while both are still needed."""

from typing import NamedTuple

from ..diagnostics import OverlappingAllocation, Site
from .trace import Buffer


class _Block(NamedTuple):
    buffer: Buffer
    number: int

    def __str__(self) -> str:
        several = len(self.buffer.placement or ()) > 1
        return f"block {self.number} of {self.buffer}" if several else str(self.buffer)

    @property
    def extent(self) -> tuple[range, range]:
        """Its partitions, and its bytes in each."""
        assert self.buffer.placement
        partition, byte = self.buffer.placement[self.number]
        partitions = range(partition, partition + self.buffer.partitions)
        return partitions, range(byte, byte + self.buffer.partition_bytes)

    def overlaps(self, other: "_Block") -> bool:
        pairs = zip(self.extent, other.extent, strict=True)
        return self.buffer.space == other.buffer.space and all(
            x.start < y.stop and y.start < x.stop for x, y in pairs
        )


class Occupancy:
    def __init__(self) -> None:
        self._resident: set[_Block] = set()
        self._evicted: dict[_Block, tuple[_Block, Site]] = {}

    def on_allocate(self, buffer: Buffer) -> None:
        self._resident = {block for block in self._resident if block.buffer is not buffer}
        self._evicted = {old: by for old, by in self._evicted.items() if old.buffer is not buffer}

    def on_write(self, buffer: Buffer, offset: int, site: Site) -> bool:
        """Had the block's earlier contents been lost?"""
        block = _Block(buffer, offset // buffer.block_size)
        if block not in self._resident:
            for victim in [other for other in self._resident if other.overlaps(block)]:
                self._resident.remove(victim)
                self._evicted[victim] = block, site
            self._resident.add(block)
        return self._evicted.pop(block, None) is not None

    def on_read(self, buffer: Buffer, offset: int, site: Site) -> None:
        block = _Block(buffer, offset // buffer.block_size)
        if block in self._evicted:
            other, written = self._evicted[block]
            mine, theirs = block.extent[1], other.extent[1]
            raise OverlappingAllocation(
                f"overlapping allocations: {block} (bytes {mine.start} to {mine.stop - 1} of "
                f"{buffer.space.upper()}) is read after line {written.line} overwrote it with "
                f"{other} (bytes {theirs.start} to {theirs.stop - 1})",
                "The compiler does not check this. Move one, or allocate more physical tiles.",
                site,
            )
