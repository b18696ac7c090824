"""Checks, and times or counts, every level: `python gpu/test_harness.py [M N K]`."""

import os
import shlex
import sys
from pathlib import Path

folder = Path(__file__).resolve().parent
try:
    from gemmladder import run_harness
except ImportError:
    venv = folder.parent / ".venv"
    python = venv / "bin" / "python"
    if python.exists() and Path(sys.prefix).resolve() != venv.resolve():
        os.execv(python, [str(python), *sys.argv])
    sys.stderr.write("gemmladder is not installed. Run: make -C " + shlex.quote(str(folder.parent)))
    sys.stderr.write(" setup\n")
    sys.exit(2)

if __name__ == "__main__":
    run_harness("gpu", folder)
