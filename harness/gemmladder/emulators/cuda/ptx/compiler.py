"""Compiles CUDA source with NVRTC, which needs no GPU, as CuPy would."""

import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from ...diagnostics import KernelError, NotEmulated, Site
from ..cache import remembered
from ..origins import UNSAVED
from ..wheels import header_folders
from .compiler_options import HOST_HEADERS, NVCC, for_nvrtc, for_ptxas, has_host_headers
from .includes import open_own_headers

PROGRAM = "gemmladder_source.cu"
MAX_ERRORS = 4
BYTE_ORDER_MARK = "\ufeff"
_OWN_HEADER = r"include\b(?!\s*<\w[\w/]*(\.h|\.hpp|\.cuh)?>)"
_INCLUDES = r"(^|\s)-(I|-?(pre-)?include)"
# Headers that a machine with CuPy and a toolkit has, and NVIDIA's wheels here do not.
_OF_LIBRARIES = r'cannot open source file "(cupy/|curand|cublas|cufft|cusparse)[^"]*"'


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    spill_bytes: int  # stored and loaded, by one thread
    local_bytes: int = 0


class Compiled(NamedTuple):
    ptx: str
    names: dict[str, str]  # each name expression's mangled name
    resources: dict[str, Resources]
    cubin: bytes
    log: str
    assembler_options: tuple[str, ...] = ()  # with which ptxas makes that cubin of the PTX


def missing_compiler() -> str | None:
    """Why NVRTC cannot be used here, if it cannot."""
    try:
        version()
    except (ImportError, RuntimeError, OSError) as error:
        return "NVIDIA has no NVRTC for macOS" if sys.platform == "darwin" else str(error)
    return None


@cache
def version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    return tuple(nvrtc.nvrtcVersion()[1:])


def compile_source(
    code: str, options: Sequence[str], expressions: Sequence[str], arch: str, sites: dict[int, Site]
) -> Compiled:
    flags = [*for_nvrtc(options, arch), *(f"-I{path}" for path in header_folders())]
    flags += ["--no-cache"] * (version() >= (12, 9))  # a cached program has no log
    headers = HOST_HEADERS if has_host_headers(options) else {}

    def run() -> list[Any]:
        try:
            return _run_nvrtc(code, flags, expressions, headers)
        except _Refused as refusal:
            raise _explain(str(refusal), arch, sites, options) from None

    # The user's own headers can change while the source does not.
    has_own_headers = re.search(_OWN_HEADER, code) or re.search(_INCLUDES, " ".join(options))
    if has_own_headers:
        open_own_headers(code, options)
    key = [version(), code, flags, expressions, headers]
    ptx, names, cubin, log = run() if has_own_headers else remembered(key, run)
    return Compiled(ptx, names, resources_in(log), bytes.fromhex(cubin), log, for_ptxas(options))


class _Refused(Exception):
    """NVRTC's log."""


def _run_nvrtc(
    code: str, flags: list[str], expressions: Sequence[str], headers: dict[str, str]
) -> list[Any]:
    from cuda.bindings import nvrtc

    texts, titles = ([one.encode() for one in part] for part in (headers.values(), headers))
    source = code.removeprefix(BYTE_ORDER_MARK).encode()
    _, program = nvrtc.nvrtcCreateProgram(source, PROGRAM.encode(), len(headers), texts, titles)
    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), list(map(os.fsencode, flags)))
        log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise _Refused(log)
        names = {e: nvrtc.nvrtcGetLoweredName(program, e.encode())[1].decode() for e in expressions}
        ptx = _text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        cubin = bytes(bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        nvrtc.nvrtcGetCUBIN(program, cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return [ptx, names, cubin.hex(), log]


def _text(program: Any, get_size: Any, get_text: Any) -> str:
    buffer = bytes(bytearray(get_size(program)[1]))
    get_text(program, buffer)
    return buffer.rstrip(b"\0").decode(errors="replace")


def resources_in(log: str) -> dict[str, Resources]:
    def total(pattern: str, text: str) -> int:
        return sum(map(int, re.findall(pattern, text)))

    parts = re.split(r"Compiling entry function '([^']+)'", log)
    patterns = (
        r"Used (\d+) registers",
        r"(\d+) bytes smem",
        r"(\d+) bytes spill",
        r"(\d+) bytes stack frame",
    )
    return {
        name: Resources(*(total(pattern, text) for pattern in patterns))
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def _explain(
    log: str, arch: str, sites: dict[int, Site], options: Sequence[str]
) -> KernelError | NotEmulated:
    errors = [line.strip() for line in log.splitlines() if re.search(r"\b(error|fatal)\b", line)]
    site = Site(sites.get(1, Site(UNSAVED, 1)).file, 0)
    messages: list[str] = []
    for error in list(dict.fromkeys(errors))[:MAX_ERRORS] or [log.strip()]:
        if place := re.match(r"(.+)\((\d+)\): (?:catastrophic )?error: (.*)", error):
            number = int(place[2])
            here = sites.get(number, site) if place[1] == PROGRAM else Site(place[1], number)
            messages.append(f"{here}: {place[3]}" if messages else place[3])
            site = site if site.line else here
        elif "detected in the compilation" not in error:
            messages.append(re.sub(r"^ptxas .*?(error|fatal)\s*: ", "", error))
    said = "\n".join(messages)
    if has_host_headers(options):
        asked = "nvcc" if NVCC in options else "Jitify"
        return NotEmulated(f"{asked}, and NVRTC in its place does not compile this: {said}", site)
    if header := re.search(_OF_LIBRARIES, log):
        return NotEmulated(f"the header {header[0].split()[-1]}", site)
    fix = "NVRTC has no host headers, such as <cstdio>." * ("cannot open source file" in log)
    if re.search(r"'(wgmma|setmaxnreg).* not supported on", log):
        fix = (
            'This needs an H100. Set ARCH = "sm_90a" in the launcher, and pass "-arch=sm_90a" '
            "among the options."
        )
    if "unrecognized option" in log:
        fix = 'NVRTC always optimises. Drop this option, or pass backend="nvcc".'
    return KernelError(f"it does not compile for {arch}: {said}", fix, site)
