"""The limit on what a submission keeps on the disk that it shares with its classmates."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 2**29  # Triton's cache for a large sweep is the most that honest work needs
MAX_FILES = 10_000
TOO_MUCH = f"it wrote over {MAX_BYTES // 2**20} MiB, or over {MAX_FILES:,} files"


def is_overfull(scratch: Path, pid: int) -> bool:
    """A folder that cannot be listed may hide anything, so it counts as too much."""
    total = 0
    try:
        for count, size in enumerate(_sizes(scratch, pid), start=1):
            total += size
            if total > MAX_BYTES or count > MAX_FILES:
                return True
    except OSError:
        return True
    return False


def _sizes(scratch: Path, pid: int) -> Iterator[int]:
    folders = [str(scratch)]
    while folders:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield entry.stat(follow_symlinks=False).st_size
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    yield from _nameless_sizes(scratch, pid)


def _nameless_sizes(scratch: Path, pid: int) -> Iterator[int]:
    """A temporary file is deleted at once, and takes room for as long as it is open."""
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                facts = descriptor.stat()
                if not facts.st_nlink and descriptor.readlink().is_relative_to(scratch):
                    yield facts.st_size
