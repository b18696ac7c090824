"""Compiles CUDA source with NVRTC, which needs no GPU, as CuPy would."""

import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..diagnostics import KernelError, Site
from .origins import UNSAVED

PROGRAM = "gemmladder_source.cu"
MAX_ERRORS = 4


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    spill_bytes: int  # stored and loaded, by one thread


class Compiled(NamedTuple):
    ptx: str
    names: dict[str, str]  # each name expression's mangled name
    resources: dict[str, Resources]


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


@cache
def header_folders() -> list[str]:
    """Those of NVIDIA's wheels, or else of an installed toolkit."""
    wheels = [folder for path in sys.path for folder in Path(path).glob("nvidia/*/include")]
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "include")
    complete = any((folder / "crt/mma.h").exists() for folder in wheels)
    folders = wheels if complete else [toolkit, *wheels]
    return [str(path) for folder in folders for path in (folder, folder / "cccl") if path.is_dir()]


def compile_source(
    code: str, options: Sequence[str], expressions: Sequence[str], arch: str, sites: dict[int, Site]
) -> Compiled:
    from cuda.bindings import nvrtc

    # `sm_XX` runs the assembler too, which refuses what the chip lacks and counts the registers.
    flags = [option for option in options if not re.match("-+(arch|gpu-arch)", option)]
    for default in ("--std=c++17", "-ftz=true", "-lineinfo"):
        key = re.split("=", default.lstrip("-"))[0]
        flags += [default] * (not any(flag.lstrip("-").startswith(key) for flag in flags))
    flags += [f"-arch={arch}", "--ptxas-options=-v", *(f"-I{path}" for path in header_folders())]
    flags += ["--no-cache"] * (version() >= (12, 9))  # a cached program has no log

    _, program = nvrtc.nvrtcCreateProgram(code.encode(), PROGRAM.encode(), 0, [], [])
    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), list(map(os.fsencode, flags)))
        log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise _explain(log, arch, sites)
        names = {e: nvrtc.nvrtcGetLoweredName(program, e.encode())[1].decode() for e in expressions}
        ptx = _text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return Compiled(ptx, names, _resources(log))


def _text(program: Any, get_size: Any, get_text: Any) -> str:
    buffer = bytes(bytearray(get_size(program)[1]))
    get_text(program, buffer)
    return buffer.rstrip(b"\0").decode(errors="replace")


def _resources(log: str) -> dict[str, Resources]:
    def total(pattern: str, text: str) -> int:
        return sum(map(int, re.findall(pattern, text)))

    parts = re.split(r"Compiling entry function '([^']+)'", log)
    patterns = (r"Used (\d+) registers", r"(\d+) bytes smem", r"(\d+) bytes spill")
    return {
        name: Resources(*(total(pattern, text) for pattern in patterns))
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def _explain(log: str, arch: str, sites: dict[int, Site]) -> KernelError:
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
    fix = "NVRTC has no host headers, such as <cstdio>." * ("cannot open source file" in log)
    return KernelError(f"it does not compile for {arch}: " + "\n".join(messages), fix, site)
