"""An NVIDIA GPU. The emulator goes first even beside one, which hides races and small overruns."""

from collections.abc import Sequence
from pathlib import Path

from gemmladder.backends.backend import Backend, Ceilings
from gemmladder.backends.cuda import hardware, modelling, triton
from gemmladder.backends.cuda.options import CudaOptions
from gemmladder.backends.cuda.sessions import DeviceSession, EmulatedSession, start_emulator
from gemmladder.backends.session import Point
from gemmladder.emulators.cuda.chips import CARDS, DEFAULT_ARCH
from gemmladder.emulators.cuda.ptx import compiler
from gemmladder.emulators.cuda.timing.sass import disassembler
from gemmladder.kernels import triton_versions
from gemmladder.kernels.kernel import Kernel
from gemmladder.operations.operation import Pace
from gemmladder.worker import host
from gemmladder.worker.process import Worker

SETTLED_SECONDS = 1e-4  # a shorter call's time is mostly launches and cold caches
LEAST_SHARE = 0.3  # of the float32 peak: cuBLAS's on an L4, the lowest of any card's published


class CudaBackend(Backend):
    options: CudaOptions
    explainer = EmulatedSession

    def __init__(self, options: CudaOptions) -> None:
        super().__init__(options)
        hardware.require_compiler()
        self.device = device = None if options.emulate else hardware.find_device()
        usual_arch = device.architecture if device else DEFAULT_ARCH
        self.arch = options.arch or (CARDS[options.gpu].arch if options.gpu else usual_arch)
        self.card = modelling.card_for(options, device.name if device else None)
        self.why_unmodelled = "the model does not know this GPU, and --gpu names one that it does"
        if not disassembler():
            self.card, self.why_unmodelled = None, "pip install nvidia-cuda-nvdisasm gives it one"
        self.holds_operands = bool(device or not self.card)
        libraries = {"cupy": device.cupy, "blas": device.cublas} if device else {}
        nvrtc = "{}.{}".format(*compiler.version())
        self.environment = host.environment("numpy", nvrtc=nvrtc, **libraries)
        self.environment.device = device.name if device else f"{self.arch}, emulated"
        self.runs_on = f"the emulator, as {self.arch}"
        if self.card and not device:
            self.environment.device = f"{self.card.title}, modelled"
            self.environment.libraries["timing model"] = modelling.version()
        if device:
            self.runs_on += f", and on {device.name}"
            self.timer = DeviceSession
            self.library = Path(__file__).with_name("cublas.py"), "gemm", device.cublas

    @property
    def pace(self) -> Pace:
        return "device" if self.card else super().pace

    @property
    def profile_pace(self) -> Pace:
        return "device" if self.card else super().profile_pace

    def describe(self) -> dict[str, str]:
        start_emulator(worker := Worker(EmulatedSession.service, {}), self.arch)
        worker.close()
        nvrtc = self.environment.libraries["nvrtc"]
        found = {"runs on": str(self.runs_on), "compiler": f"NVRTC {nvrtc}"}
        missing = triton_versions.why_unavailable()
        found["Triton"] = f"needs {missing}" if missing else triton_versions.versions()["triton"]
        if self.device:
            return found | {"peer": f"{self.device.cublas}, through CuPy {self.device.cupy}"}
        found["times"] = f"modelled, for the {self.card.title}" if self.card else "none"
        return found | {"to measure": f"an NVIDIA GPU, or Colab, and {hardware.INSTALL}"}

    def obstacle(self, kernel: Kernel) -> str | None:
        """Code for sm_90a runs on that chip alone, and on no later one."""
        if triton.is_triton(kernel) and (obstacle := triton.obstacle(kernel, self.arch)):
            return obstacle
        if "ARCH" not in kernel.info.declares:
            return None
        needs = f"{kernel.info.name} needs an H100 (sm_90a)"
        if self.device and self.device.capability != 90:
            return f"{needs}, not the {self.device.name}: --emulate --gpu h100 models one"
        if self.device and compiler.version() < (12, 9):  # which refuse it beside CuPy's own -arch
            return f"{kernel.info.name} needs NVRTC 12.9 or newer, for CuPy to compile for sm_90a"
        if self.card and self.card.arch != "sm_90":
            return f"{needs}, not the {self.card.title}: --gpu h100 models one"
        return None if self.arch == "sm_90" else f"{needs}, not {self.arch}: pass --arch sm_90"

    def dtypes(self, kernel: Kernel, study: str | None = None) -> Sequence[str]:
        return [kernel.info.declares.get("DTYPE", "float32")]

    def usual_library_gflops(self, point: Point) -> float | None:
        assert self.device
        card = modelling.card_named(self.device.name)  # --gpu may name another
        if card and (peer := modelling.cublas_at(point, card)):
            gflops = peer.gflops
        else:
            gflops = LEAST_SHARE * self.device.peak_gflops
        return gflops if 0 < gflops * 1e9 * SETTLED_SECONDS < point.shape.flops else None

    def ceilings(self, threads: int, dtype: str) -> Ceilings:
        assert self.device
        peak = self.device.peak_gflops if dtype == "float32" else None
        return Ceilings(peak or None, self.device.bandwidth_gb_s or None)
