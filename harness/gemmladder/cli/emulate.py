"""`emulate`: any script, with the stand-ins in place."""

import runpy
import sys
import traceback
from pathlib import Path

from gemmladder.emulators.cuda import stand_in as cuda_stand_in
from gemmladder.emulators.cuda.devices import ARCHITECTURES, DEFAULT_ARCH
from gemmladder.emulators.cuda.session import session as cuda_session
from gemmladder.emulators.diagnostics import KernelError, NotEmulated
from gemmladder.emulators.nki import stand_in
from gemmladder.emulators.nki.chips import CHIPS
from gemmladder.emulators.nki.session import session
from gemmladder.errors import HarnessError

_OURS = (str(Path(__file__).parents[1]), "<frozen runpy>", runpy.__file__)


def emulate(script: Path, arguments: list[str], arch: str | None, chip: str, debug: bool) -> int:
    if not script.is_file():
        raise HarnessError(f"cannot read {script}: it is not a file")
    stand_in.install()
    session.chip = CHIPS[chip]
    cuda_stand_in.install()
    cuda_session.architecture = ARCHITECTURES[arch or DEFAULT_ARCH]
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except NotEmulated as gap:
        raise HarnessError(str(gap)) from gap
    except Exception as error:
        if debug:
            traceback.print_exc()
        elif isinstance(error, KernelError):
            print(f"error: {error}", file=sys.stderr)
        else:
            report = traceback.TracebackException.from_exception(error)
            report.stack[:] = [
                frame for frame in report.stack if not frame.filename.startswith(_OURS)
            ]
            print(*report.format(), sep="", end="", file=sys.stderr)
        return 1
    return 0
