"""Checks, times and explains matrix kernels. docs/reference.md lists what is public."""

from pathlib import Path
from typing import NoReturn

__all__ = ["__version__", "run_harness"]
__version__ = "0.1.0"


def run_harness(track: str, folder: str | Path) -> NoReturn:
    """Be a track's `test_harness.py`: read the command line, run the ladder in `folder`, exit."""
    from gemmladder.cli import conv_harness, gemm_harness

    if track == "npu":
        conv_harness.main(Path(folder))
    gemm_harness.main(track, Path(folder))
