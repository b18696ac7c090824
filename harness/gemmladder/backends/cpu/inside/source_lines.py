"""Finds the line of the kernel's source that each sampled address came from, with binutils."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Line = tuple[str, int]  # a file, and a line in it
Stacks = dict[int, list[Line]]  # by address: its line, and then those that it was inlined into


def in_shared_library(image: bytes, base: int, addresses: Iterable[int]) -> Stacks:
    """Look up addresses of a library that is loaded at `base`."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(image)
        return _looked_up(addresses, base, "--exe", file.name)


def in_numba_library(library: Any, addresses: Iterable[int]) -> Stacks:
    """Look up those of the addresses that are in one of Numba's libraries."""
    if not library._compiled_object:  # it was only linked into another
        return {}
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(library._compiled_object)
        functions = list(_functions(file.name))
        for name, kind, section, offset, _ in functions:
            # A weak symbol may resolve to another library's copy, so a strong one gives the base.
            if kind == "T" and (pointer := library.get_pointer_to_function(name)):
                base = pointer - offset
                size = max(end for _, _, own, _, end in functions if own == section)
                inside = [address for address in addresses if base <= address < base + size]
                return _looked_up(inside, base, "--exe", file.name, "--section", section)
    return {}


def _functions(file: str) -> Iterator[tuple[str, str, str, int, int]]:
    """Yield each function's name, kind of symbol and section, and where it starts and ends."""
    for row in _output("nm", "--defined-only", "--format=sysv", file):
        match [field.strip() for field in row.split("|")]:
            case name, start, kind, "FUNC", size, _, section if size:
                yield name, kind, section, int(start, 16), int(start, 16) + int(size, 16)


def _looked_up(addresses: Iterable[int], base: int, *flags: str) -> Stacks:
    offsets = "".join(f"{address - base:#x}\n" for address in addresses)
    stacks: Stacks = {}
    stack: list[Line] = []
    for row in _output("addr2line", "--addresses", "--inlines", *flags, given=offsets):
        file, colon, line = row.partition(" (discriminator")[0].rpartition(":")
        if not colon:
            stack = stacks[base + int(row, 16)] = []
        elif line.isdigit() and int(line):
            stack.append((file, int(line)))
    return stacks


def _output(*command: str, given: str = "") -> list[str]:
    done = subprocess.run(command, input=given.encode(), capture_output=True, check=False)
    return os.fsdecode(done.stdout).splitlines()
