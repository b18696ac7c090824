"""The GPU track through its commands. Its device route meets the emulator, with a fake clock."""

import csv
import math
import os
import shutil
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import gemmladder
from gemmladder.backends.backend import Ceilings
from gemmladder.backends.cuda import hardware, profiler
from gemmladder.backends.cuda.protocol import Device
from gemmladder.backends.cuda.sessions import EmulatedSession
from gemmladder.backends.cuda.stopwatch import HOLD, Stopwatch
from gemmladder.backends.session import Turn
from gemmladder.emulators.cuda.ptx.compiler import compile_source, missing_compiler
from gemmladder.emulators.cuda.timing import published
from gemmladder.engine.engine import Engine
from gemmladder.engine.rounds import Rounds, caveats, summarise
from gemmladder.kernels.kernel import code_at
from gemmladder.kernels.sources import source_files
from gemmladder.operations.gemm.inputs import positive, signed
from gemmladder.operations.gemm.reference import compare
from gemmladder.operations.gemm.shape import GemmShape
from gemmladder.results.format1 import as_json, from_json
from gemmladder.results.records import Timing
from gemmladder.tracks import track_named
from gemmladder.worker.options import Options
from support import ROOT, line_of, run_json

pytestmark = pytest.mark.skipif(bool(missing_compiler()), reason="NVRTC is not here")


def copied(level, old="", new="", folder="."):
    Path(folder).mkdir(exist_ok=True)
    (launcher,) = (ROOT / "gpu").glob(f"{level}_*.py")
    for path in source_files(launcher):
        shutil.copy(path, folder)
    source = next(Path(folder).glob(f"{level}_*.cu"))
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    return source.with_suffix(".py")


@contextmanager
def loaded(path):
    track = track_named("gpu")
    with Engine(track, Options(emulate=True)) as engine:
        yield engine.session(EmulatedSession, track.kernel(code_at(path)))


def test_a_race_is_named_in_the_cuda_source():
    path = copied("o2", "__syncthreads();  // no", "// no", folder="é x")
    failure = gemmladder.check(path).failure
    assert (failure["kind"], Path(failure["file"]).name) == ("race", "o2_shared_tiles.cu")
    assert failure["line"] == line_of(path.with_suffix(".cu"), "a_tile[y][x] =")


def test_a_fault_that_only_turing_compiles_is_found():
    path = copied("o6", "= held[n];", "= Vector{};")
    assert "failed as sm_75" in str(gemmladder.check(path))


def test_a_fault_in_the_large_tile_alone_is_found():
    path = copied("o5", "warp % 2 * (TILE / 2)", "warp % 2 * 32")
    assert gemmladder.check(path).failure["shape"]["m"] > 1000


def test_source_in_a_string_is_blamed_on_its_python_line(kernel):
    path = kernel('''
        import cupy
        k = cupy.RawKernel(r"""
        extern "C" __global__ void k(float* c) {
            c[threadIdx.x] = 0;
        }""", "k")
        def gemm(a, b, c):
            k((1,), (32,), (c,))
    ''')
    failure = gemmladder.check(path).failure
    assert (failure["kind"], failure["line"]) == ("out-of-bounds", line_of(path, "threadIdx"))
    assert "`c`" in failure["message"]


def test_slips_are_noted_and_a_stream_of_its_own_is_no_race(kernel):
    path = kernel('''
        import cupy
        k = cupy.RawKernel(r"""
        extern "C" __global__ void k(float* a, float* b, float* c, int n, int k) {
            if (threadIdx.x) return;
            __syncthreads();
            const int at = blockIdx.x;
            for (int i = 0; i < k; ++i) c[at] += a[at / n * k + i] * b[i * n + at % n];
        }""", "k")
        stream = cupy.cuda.Stream(non_blocking=True)
        def gemm(a, b, c):
            with a.device:
                k((c.size,), (2,), (a, b, c, b.shape[1], len(b)), stream=stream)
    ''')
    with loaded(path) as session:
        assert not session.attempt(signed(GemmShape(3, 4, 5), np.random.default_rng(0))).failure
        (warning,) = session.observed().warnings
    assert f"line {line_of(path, '__syncthreads')}: some threads exit" in warning


def test_coverage_names_what_has_yet_to_run(kernel):
    path = kernel('''
        import cupy
        module = cupy.RawModule(code=r"""
        extern "C" __global__ void usual(float* c, int m, int n) {
            c[0] = m == 3 ? c[0] : 7;
            if (m == 4 && n > 1) atomicAdd(c, 1);
            if (m == 5)
                atomicExch(c, 2);
        }
        extern "C" __global__ void spare(float* c, int m, int n) { c[0] = 3; }""")
        def gemm(a, b, c):
            m, n = c.shape
            if m == 6:
                n = 1
            module.get_function("spare" if m == 7 else "usual")((1,), (1,), (c, m, n))
            if m < 0:
                raise ValueError
    ''')
    left = [
        ("m == 3", "branch"), ("m == 4", "branch"), ("m == 5", "branch"), ("atomicExch", "line"),
        ("n = 1", "line"), ("void spare", "line"), ("m == 7", "branch"),
    ]  # fmt: skip
    with loaded(path) as session:
        for m, newly_run in zip(range(2, 8), (0, 1, 1, 2, 1, 2), strict=True):
            session.attempt(signed(GemmShape(m, 2, 1), np.random.default_rng(0)))
            del left[:newly_run]
            wanted = [(str(path.resolve()), line_of(path, text), what) for text, what in left]
            assert session.inspector.coverage() == sorted(wanted)


def test_float16_sums_may_truncate_but_not_be_kept_in_float16():
    inputs = positive(GemmShape(4, 8, 8192), np.random.default_rng(0)).rounded_to("float16")
    a, b = inputs.tensors
    a[:], b[:] = 2**-12, 1023 * 2**-22  # each product is just under the last bit that is kept
    a[:, 0] = b[0] = 1
    with loaded(ROOT / "gpu" / "o7_tensor_cores.py") as session:
        trial = session.attempt(inputs)
    assert not trial.failure
    assert (trial.outputs[0] == 1).all()
    assert compare(inputs._replace(dtype="float32"), trial.outputs[0]).wrong.all()
    inputs = signed(GemmShape(8, 8, 100), np.random.default_rng(0)).rounded_to("float16")
    assert compare(inputs, np.matmul(*inputs.tensors).astype("f2")).wrong.any()


def test_code_that_has_not_run_chooses_shapes_and_is_named(kernel):
    source = """
        import cupy
        def gemm(a, b, c):
            c[...] = a @ b
            if len(b) == len(a) == 77:
                c *= {}
            if len(a) == len(b) == b.shape[1] > 50_000:
                c *= 3
    """
    assert gemmladder.check(kernel(source.format(2))).failure.shape["m"] == 77
    path = kernel(source.format(1))
    assert f"these lines never ran: {line_of(path, '*= 3')}." in str(gemmladder.check(path))


def test_profile_counts_by_line_and_names_the_waste():
    path = copied("o1", "b[k * N + column]", "b[k * N + column] + 0 * a[column % M * K + k]")
    result, text = run_json("profile", path, "--shape", 64)
    line = max(result["counters"]["lines"], key=lambda line: line["global_load_sectors"])
    assert line["line"] == line_of(path.with_suffix(".cu"), "total +=")
    assert result["counters"]["total"]["global_store_sectors"] == 64 * 64 // 8
    assert "not coalesced" in text
    assert result["bounds"][0]["name"] in text


def test_without_a_gpu_the_studies_are_modelled_and_an_edit_to_the_cuda_counts():
    for level in ("o1", "o2"):
        copied(level, folder="mine")
    flags = ("all", "--kernels", "mine", "--sizes", 2000, "--gpu", "a100")
    run_json(*flags)

    def table(name):
        with Path(f"report/out/gpu_{name}.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    for study in ("ablation", "scaling", "cublas"):
        first, second = table(study)
        assert first["source"] == second["source"] == "modelled"
        assert float(first["from (ms)"]) < float(first["time (ms)"]) < float(first["to (ms)"])
        assert float(first["ratio to cuBLAS"]) < float(second["ratio to cuBLAS"]) < 0.5
    assert "Modelled, not measured" in Path("report/out/gpu_ablation.svg").read_text()
    first, second = table("counters")
    assert (first["source"], "time (ms)" in first) == ("counted", False)
    assert float(second["global sectors"]) < float(first["global sectors"]) / 4
    copied("o2", "total = 0", "total = 1", folder="mine")
    assert run_json(*flags, status=1)[1].count("(stored)") == 1


def test_a_kernel_whose_grid_stops_short_of_the_shape_gets_no_modelled_time():
    Path("capped.cu").write_text(
        """
        __global__ void product(const float* a, const float* b, float* c, int M, int N, int K) {
            int column = blockIdx.x * 32 + threadIdx.x;
            if (column >= N) return;
            float sum = 0;
            for (int k = 0; k < K; k++) sum += a[blockIdx.y * K + k] * b[k * N + column];
            c[blockIdx.y * N + column] = sum;
        }
        void gemm(const float* a, const float* b, float* c, int M, int N, int K) {
            product<<<dim3(min((N + 31) / 32, 64), M), 32>>>(a, b, c, M, N, K);
        }
        """,
        encoding="utf-8",
    )
    assert gemmladder.bench("capped.cu", shape=2048)
    assert gemmladder.bench("capped.cu", shape=2049).failure.shape["n"] == 2049


def test_a_result_that_is_returned_in_too_narrow_a_dtype_is_named_as_the_cause(kernel):
    result = gemmladder.check(kernel("def gemm(a, b): return (a @ b).astype('float16')"))
    assert result.failure.hint == "It returned c in float16. Make that float32."


def test_bench_models_a_shape_that_is_too_large_to_run():
    result = gemmladder.bench(copied("o2"), shape=10_000, gpu="rtx4090")
    assert (result.source, result.gpu) == ("modelled", "RTX 4090")
    # An FMA takes a shared load and a quarter, and each of a warp's takes two cycles.
    floor = 1e12 / 32 * 1.25 * 2 / (128 * 2.52e9)
    assert floor < result.seconds < 2 * floor
    assert result.interval[0] < result.seconds < result.interval[1]
    assert result.ratio == pytest.approx(result.peer.seconds / result.seconds)
    assert result.bounds[0].name == "shared memory"
    with pytest.raises(gemmladder.HarnessError, match="--gpu must be t4, a10g"):
        gemmladder.bench(copied("o2"), gpu="v100")


def test_a_call_that_cannot_be_modelled_is_counted_and_says_why(kernel):
    result = gemmladder.bench(kernel("import cupy\ndef gemm(a, b, c): c[...] = a @ b"), shape=8)
    assert result and result.source == "counted"
    assert "leaves its product to CuPy" in result.notes[0]


FAKE_CUPY = """
import sys
from gemmladder.emulators.cuda import emulator
from gemmladder.emulators.cuda.frontends.cupy import runtime
if "gemmladder.backends.cuda.emulated" not in sys.modules:
    known = runtime.Device.attributes.fget
    more = {"L2CacheSize": 8, "ClockRate": 10**6}
    runtime.Device.attributes = property(lambda device: known(device) | more)
    emulator.install()
    cuda = sys.modules["cupy.cuda"]
    cuda.runtime.runtimeGetVersion = lambda: 12090
    is_peer = lambda: "cublas" in sys.modules
    cuda.get_elapsed_time = lambda start, end: 2.0 if is_peer() else 8.0

    import gc, types
    cupy, compile_kernel = sys.modules["cupy"], sys.modules["cupy"].RawKernel
    # The emulator has no clock to wait on, and has done each launch by the time that it returns.
    cupy.RawKernel = lambda code, name, **more: (
        (lambda *launch: None) if name == "hold" else compile_kernel(code, name, **more)
    )
    cuda.Event.done = False

    def matrix(pointer, dtype, rows, columns, pitch):  # column-major
        arrays = (one for one in gc.get_objects() if type(one) is cupy.ndarray)
        array = next(one for one in arrays if one.data.ptr == pointer)
        assert array.dtype == {0: "f4", 2: "f2"}[dtype]
        return array.reshape(columns, pitch)[:, :rows].T

    def gemm_ex(_, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, *rest):
        c, c_type, ldc, compute, algorithm = rest
        left, right = matrix(a, a_type, m, k, lda), matrix(b, b_type, k, n, ldb)
        matrix(c, c_type, m, n, ldc)[...] = left.astype("f4") @ right.astype("f4")

    names = "CUBLAS_OP_N CUBLAS_COMPUTE_32F CUBLAS_GEMM_DEFAULT".split()
    cuda.cublas = types.SimpleNamespace(gemmEx=gemm_ex, **dict.fromkeys(names))
    runtime.Device.cublas_handle = 0
"""
# The fake device's workers are forked from one process, which can load the interpreter for all.
PRELOAD = """
import sys
if "gemmladder.backends.cuda.on_device" in sys.orig_argv:
    from gemmladder.emulators.cuda import emulator
    emulator.warm_up()
"""
FAKE_NCU = """#!/bin/sh
echo '==PROF== Connected'
echo '"ID","Metric Name","Metric Value"'
echo '"0","smsp__sass_thread_inst_executed_op_ffma_pred_on.sum","2,036,736"'
"""


def test_gpu_validate_writes_one_archive(tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "cupy.py").write_text(FAKE_CUPY)
    (site / "sitecustomize.py").write_text(PRELOAD)
    for lacking in ("capstone", "copydetect", "mdit_py_plugins", "typst"):  # as PyTorch's image is
        (site / f"{lacking}.py").write_text("raise ModuleNotFoundError(__name__)")
    for name, script in (("nvidia-smi", "#!/bin/sh\necho GPU 0"), ("ncu", FAKE_NCU)):
        (site / name).write_text(script)
        (site / name).chmod(0o755)
    copied("o7", folder="mine")
    env = {
        "PYTHONPATH": os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "PATH": f"{site}:{os.environ['PATH']}",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",  # as in a notebook
    }
    document, _ = run_json(
        "gpu-validate", "--kernels", "mine", "--sizes", 24, "--out", "v", env=env
    )
    points = [point for study in document["studies"] for point in study["points"]]
    assert {p["source"] for p in points} == {"measured"}
    assert all([p["seconds"], p["ratio"]] == pytest.approx([0.008, 0.25]) for p in points)
    assert points[0]["environment"]["device"] == "emulated A100"
    assert "2,036,736" in Path("v/emulator_against_device.md").read_text()
    assert {"gpu_cublas.png", "times.csv"} <= set(zipfile.ZipFile("v.zip").namelist())
    rows = published.read(Path("v/times.csv"))
    assert {(row.gpu, row.work is None, row.ms) for row in rows} == {
        ("A100", True, 2),
        ("A100", False, 8),
    }
    assert "Modelled for the A100" in points[0]["notes"][-1]
    # The peer's c is right, and in float32: float16 would be thousands of roundoffs out.
    assert all(point["peer"]["error_ulps"] < 20 for point in points)


class FakeGpu:
    """Stands for CuPy. Its hold lasts a nanosecond a cycle, on a clock that the test moves."""

    def __init__(self):
        self.cuda, self.log, self.now, self.held_until = self, [], 0, 0
        self.attributes = {"L2CacheSize": 8, "MultiProcessorCount": 10}
        self.attributes["MaxThreadsPerMultiProcessor"] = 1536
        self.Device = self.Event = self.empty = lambda *arguments: self
        self.RawKernel = lambda *arguments: self.hold
        self.get_elapsed_time = lambda start, end: 0.01

    def __getattr__(self, name):
        return lambda *arguments: self.log.append(name)

    @property
    def done(self):
        return self.now > self.held_until

    def hold(self, grid, block, arguments):
        self.log.append(f"hold {grid[0] * block[0]} threads")
        self.held_until = self.now + arguments[0] * 1e-9

    def launch(self, seconds):
        self.log.append("launch")
        self.now += seconds


def test_the_stopwatch_holds_the_whole_gpu_for_as_long_as_the_launcher_needs():
    gpu = FakeGpu()
    stopwatch = Stopwatch(gpu)

    def is_hidden(seconds):
        return stopwatch.time(lambda: gpu.launch(seconds))[1].launcher is not None

    assert is_hidden(1e-4)
    assert gpu.log[:6] == [
        "fill",
        "synchronize",
        "hold 15360 threads",
        "record",
        "launch",
        "record",
    ]
    assert [is_hidden(8e-4) for _ in range(4)] == [False, False, True, True]
    assert not any(is_hidden(1) for _ in range(20))
    assert gpu.held_until - (gpu.now - 1) < 0.003
    assert compile_source(HOLD, (), (), "sm_75", {}).resources["hold"].registers <= 32


def test_a_launcher_that_outlasts_its_kernel_is_named():
    def said(own, of_peer):
        turns = ([Turn(10, 1e-4, 1e-4, 1e-4, launcher)] * 6 for launcher in (own, of_peer))
        return " ".join(caveats(Rounds(*turns), 1, ""))

    assert said(5e-6, 5e-6) == ""
    assert said(4e-5, 5e-6).startswith("Its launcher takes 40.0 µs on the host")
    assert said(5e-6, 4e-5).startswith("The peer's launcher takes 40.0 µs")
    assert "the host's time is included" in said(math.inf, 5e-6)


def test_work_left_on_another_stream_is_counted():
    def seconds(claimed, idle):
        return Rounds([Turn(1, claimed, idle, 2e-5)], [Turn(1, 1e-3, 1.01e-3, 2e-5)]).seconds

    assert seconds(2e-3, 2.02e-3) == [2e-3]
    assert seconds(1e-5, 2.01e-3) == pytest.approx([2e-3])


def test_a_hopper_level_gets_an_h100_and_is_skipped_on_another_card():
    for level in ("o1", "o9"):
        path = copied(level, folder="mine")
    result = gemmladder.bench(path, shape=4096)
    assert (result.source, result.gpu) == ("modelled", "H100")
    # 512 tiles take four turns on 132 multiprocessors, each of which does 2048 FMAs a cycle.
    floor = 4 * 128 * 256 * 4096 / 2048 / 1.98e9
    assert floor < result.seconds < 1.5 * floor
    with pytest.raises(gemmladder.HarnessError, match=r"needs an H100 \(sm_90a\), not the A100"):
        gemmladder.check(path, gpu="a100")
    Path("mine/o1_coalesced.py").write_text(
        "import cupy\ndef gemm(a, b, c): raise NotImplementedError"
    )
    document, _ = run_json("ablation", "--kernels", "mine", "--sizes", 100, "--gpu", "a10g")
    assert "not the A10G" in str(document["studies"][0]["points"][-1])


def test_the_report_gives_hopper_levels_a_part_of_their_own():
    for level in ("o1", "o11"):
        copied(level, folder="mine")
    document, _ = run_json("all", "--kernels", "mine", "--sizes", 4096, "--out", "out")
    points = [point for study in document["studies"] for point in study["points"]]
    cards = {(point["kernel"]["name"], point["gpu"]) for point in points}
    assert cards == {("o1_coalesced", "A10G"), ("o11_two_parts", "H100")}
    report = Path("out/report.md").read_text()
    assert "GEMM on the H100" in report and "kipped" not in report
    (split,) = (point for point in points if point["gpu"] == "H100")
    assert 0 < split["error_ulps"] < 4 and 0 < split["peer"]["error_ulps"] < 8
    assert "In the emulator at 128x128x128, its error is" in report
    assert Path("out/gpu_cublas.png").exists() and Path("out/gpu_h100_cublas.png").exists()


def test_a_call_too_long_to_count_is_still_modelled(monkeypatch):
    monkeypatch.setattr(profiler, "COUNTED_IN_A_TIMING", 4096**3)
    result = gemmladder.bench(copied("o1"), shape=4096)
    assert result.source == "modelled" and result.shape["m"] == 4096
    assert result.counters.shape["m"] <= 64


@pytest.mark.parametrize(
    ("name", "size", "ms", "is_fair"),
    [
        ("NVIDIA L4", 4096, 15, True),  # under a third of its peak, as published
        ("NVIDIA H100 80GB HBM3", 4096, 2.74, True),  # as published
        ("NVIDIA H100 80GB HBM3", 4096, 15, False),
        ("NVIDIA H100 80GB HBM3", 512, 0.1, True),  # too short to say
        ("NVIDIA B200", 4096, 3, True),
        ("NVIDIA B200", 4096, 30, False),
    ],
)
def test_a_cublas_far_below_its_usual_speed_gives_no_ratio(monkeypatch, name, size, ms, is_fair):
    device = Device(
        name=name, capability=90, cupy="", cublas="cuBLAS", peak_gflops=60_000, bandwidth_gb_s=1
    )
    monkeypatch.setattr(hardware, "find_device", lambda: device)
    track = track_named("gpu")
    with Engine(track, Options()) as engine:
        kernel = track.kernel(code_at(ROOT / "gpu/o1_coalesced.py"))
        point = engine.point(kernel, GemmShape.cube(size))
        turns = [Turn(1, ms / 1000, ms / 1000)] * 7
        timed = summarise(Rounds(turns, turns), point.shape, None, 1, "cuBLAS", Ceilings(), "")
        timed.peer.usual_gflops = engine.backend.usual_library_gflops(point)
        document = as_json(Timing(**engine.about(kernel, timed), **point.fields, budget=1))
    for one in document, as_json(from_json(document)):
        assert (one["ratio"], one["ratio_interval"]) == ((1, [1, 1]) if is_fair else (None, None))
        assert is_fair != ("of its usual speed" in str(one["slow_peer"]))


def test_the_suite_runs_on_the_gpu_track():
    """An H100's 132 multiprocessors would be left nearly idle by large tiles and an unsplit K."""
    shapes = "--shape", "256x256x16384", "--shape", 1000, "--shape", 127
    document, text = run_json("suite", ROOT / "gpu/o9_specialised.py", *shapes)
    assert "H100, modelled" in text and len(document["points"]) == 3
    assert "At 127x127x127, the model is of cuBLAS on aligned rows" in " ".join(text.split())
    for point in document["points"]:
        assert (point["source"], point["dtype"]) == ("modelled", "float16")
        low, high = point["blas"]["interval"]
        assert low < point["blas"]["median"] < high and point["blas"]["median"] > 0.9
    run_json("suite", ROOT / "gpu/softmax/o1_warp.py", status=2)
