"""The table of tracks. A track is a name for a folder, a default operation and a backend."""

import pkgutil
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gemmladder.backends.backend import Backend
from gemmladder.backends.cuda.options import CudaOptions
from gemmladder.backends.nki.options import NkiOptions
from gemmladder.errors import HarnessError
from gemmladder.kernels.kernel import CHOICES, Kernel, code_at, level_files, levels_in
from gemmladder.kernels.language import Language
from gemmladder.kernels.references import Source, operation_in, reference_beside
from gemmladder.operations.conv2d.operation import CONV2D
from gemmladder.operations.gemm.operation import GEMM
from gemmladder.operations.operation import Operation
from gemmladder.operations.terms import NO_TERMS, Terms
from gemmladder.worker.options import Options

COURSE_LEVEL = re.compile(r"gemm_[cg]pu_o[0-9]+")


@dataclass(frozen=True, kw_only=True)
class AllOptions(CudaOptions, NkiOptions):  # type: ignore[misc]
    """What a command is asked for, before it knows its track. A backend gets only its own."""


class Track(NamedTuple):
    name: str
    backend: str  # imported late, since each has heavy libraries of its own
    operation: Operation
    functions: tuple[str, ...]  # a file's kernel is the first of these that it defines
    library: str  # a kernel that imports it belongs here
    peer: str | None  # the vendor's library, as the report calls it
    conditions: str  # what a result depends on, from its environment
    harness: str  # the module behind its test_harness.py
    course_files: tuple[str, ...]  # where the courses keep its kernels
    options: type[Options] = Options  # the settings that it has
    has_threads: bool = False
    mixes_dtypes: bool = False  # whether one kernel takes several dtypes
    matmul_ladder: str | None = None  # a folder within its own that the report also shows
    other_ladders: tuple[str, ...] = ()  # folders within its own, for the report if they can run
    successor: str | None = None  # the library's current API, whose ladder is in `current/`

    def open(self, options: Options) -> Backend:
        return pkgutil.resolve_name(f"gemmladder.backends.{self.backend}")(self.options.of(options))

    def kernel(
        self, code: Language, function: str | None = None, reference: Source | None = None
    ) -> Kernel:
        """Return a kernel of `reference`, or of the one beside it, or else of the track's own."""
        reference = reference or self.reference_for(code, function)
        if reference is None:
            return self.usual_kernel(code, function)
        if (handles := code.constant("HANDLES")) not in (None, *CHOICES["HANDLES"]):
            choices = " or ".join(f'"{stage}"' for stage in CHOICES["HANDLES"])
            raise HarnessError(f"{code.path}: HANDLES must be {choices}, not {handles!r}")
        operation = operation_in(reference, self.mixes_dtypes)
        return Kernel(code, operation, function or code.function_for(operation.name))

    def reference_for(self, code: Language, function: str | None = None) -> Path | None:
        """Return the reference beside a kernel, if that is what the kernel computes.

        A function that is named for the track's own operation stays a kernel of that.
        """
        found = reference_beside(code.path) if code.path.is_absolute() else None
        if found is None:
            return None
        path, defined = found
        names = [function] if function else list(code.functions())
        usual = [name for name in names if name in self.functions or COURSE_LEVEL.fullmatch(name)]
        is_claimed = set(defined) & {*self.functions, *names}
        return path if is_claimed or not usual else None

    def usual_kernel(self, code: Language, function: str | None = None) -> Kernel:
        """Of the track's own operation, whatever lies beside it."""
        name = function or self._function_in(code) or self.functions[-1]
        return Kernel(code, self.operation, name)

    def _function_in(self, code: Language) -> str | None:
        defined = code.functions()
        return next((name for name in self.functions if name in defined), None)

    def kernels(
        self,
        code: Language,
        function: str | None = None,
        reference: Source | None = None,
        terms: Terms = NO_TERMS,
    ) -> list[Kernel]:
        """Return all the kernels that a file holds, or the one that is named."""
        return self.held_with(self.kernel(code, function, reference).under(terms), function)

    def held_with(self, kernel: Kernel, function: str | None = None) -> list[Kernel]:
        """Return the kernels of this one's operation in its file."""
        operation = kernel.operation
        if not (held := kernel.code.kernels(operation.example, function)):
            return [kernel]
        if self is not track_of(kernel.code):
            raise HarnessError("a C or C++ file is for the CPU track, and a .cu file for the GPU's")
        if not operation.is_built_in:  # its file may hold other operations too
            alike = [(code, name) for code, name in held if operation.name.lower() in name.lower()]
            if not (alike or function) and operation.name in kernel.code.functions():
                alike = kernel.code.kernels(operation.example, operation.name)
            held = alike or held
        return [Kernel(code, operation, name) for code, name in held]

    def course_file_in(self, folder: Path) -> Path | None:
        places = (
            place / name for place in (folder, folder / self.name) for name in self.course_files
        )
        return next(filter(Path.is_file, places), None)

    def ladder(
        self,
        folder: Path | None = None,
        api: str | None = None,
        flags: str | None = None,
        reference: Source | None = None,
        terms: Terms = NO_TERMS,
    ) -> list[Kernel]:
        """Its numbered files, or else the one file that a course's layout has."""
        is_bare = folder and not (levels_in(folder) or levels_in(folder / self.name))
        path = self.course_file_in(folder) if folder and is_bare else None
        paths = [path] if path else level_files(self.name, folder)
        if api == "current" and self.successor:
            paths = levels_in(paths[0].parent / api) or paths
        in_python = [one for one in paths if one.suffix == ".py"]
        given = (
            in_python if in_python != paths else []
        )  # an O0 below levels in C, which has no flags
        codes = (code_at(one, None if one in given else flags) for one in paths)
        return [kernel for code in codes for kernel in self.kernels(code, None, reference, terms)]

    def options_for(self, kernels: Sequence[Kernel], options: Options) -> Options:
        return self.options.of(options).suited_to(kernels)


_TRACKS = (
    Track(
        "cpu", "cpu.backend:CpuBackend", GEMM, ("gemm",), "numba", "BLAS",
        "{machine}; Numba {numba}; {blas}", "gemm_harness", ("gemm_cpu.cpp",), has_threads=True,
    ),
    Track(
        "gpu", "cuda.backend:CudaBackend", GEMM, ("gemm",), "cupy", "cuBLAS",
        "{device}; NVRTC {nvrtc}; {blas}", "gemm_harness", ("gemm_gpu.cu",),
        options=CudaOptions, other_ladders=("triton", "triton/attention"),
    ),
    Track(
        "npu", "nki.backend:NkiBackend", CONV2D, ("fused_conv2d_maxpool", "conv2d"), "neuronxcc",
        None, "Trainium: {device}", "conv_harness", ("conv_npu.py", "conv2d.py"),
        options=NkiOptions, mixes_dtypes=True, matmul_ladder="patterns/matmul", successor="nki",
    ),
)  # fmt: skip
TRACKS = {track.name: track for track in _TRACKS}
CPU, GPU, NPU = _TRACKS


def track_named(name: str) -> Track:
    if name not in TRACKS:
        raise HarnessError(f"there is no {name} track: this version has {', '.join(TRACKS)}")
    return TRACKS[name]


def track_of(code: Language, has_reference: bool = False) -> Track:
    """The one that a kernel's language or imports point to, or failing that, its function."""
    imports, functions = code.imports(), code.functions()
    if code.family == "cuda" or "numba.cuda" in imports or "triton" in imports:
        return GPU
    by_imports = (track for track in (GPU, NPU) if {track.library, track.successor} & {*imports})
    is_convolution = code.family == "python" and any(name in functions for name in NPU.functions)
    if is_convolution and (has_reference or NPU.reference_for(code)):
        is_convolution = False  # the reference says what it is, whatever it is called
    return next(by_imports, NPU if is_convolution else CPU)


def tracks_in(folder: Path) -> list[Track]:
    """That of the folder's own levels, or else those that have a subfolder of levels."""
    if own := levels_in(folder):
        return [track_of(code_at(own[-1]))]
    return [
        track for track in _TRACKS if levels_in(folder / track.name) or track.course_file_in(folder)
    ] or [CPU]
