"""Checks a conv2d kernel as the courses' harnesses do: `python npu/test_harness.py --help`."""

import os
import shlex
import sys
from pathlib import Path

folder = Path(__file__).resolve().parent
try:
    from gemmladder import run_harness
except ImportError:
    root, venv = shlex.quote(str(folder.parent)), folder.parent / ".venv"
    # .venv has no Neuron SDK, so going there would quietly swap the device for the emulator.
    on_device = any(Path("/dev").glob("neuron[0-9]*")) and "--emulate" not in sys.argv
    python = venv / "bin" / "python"
    if python.exists() and Path(sys.prefix).resolve() != venv.resolve() and not on_device:
        os.execv(python, [str(python), *sys.argv])
    command = (
        f"pip install {root} (in the SDK's environment)" if on_device else f"make -C {root} setup"
    )
    print("gemmladder is not installed. Run:", command, file=sys.stderr)
    sys.exit(2)

if __name__ == "__main__":
    run_harness("npu", folder)
