import os
import re
import subprocess
import sys

import pytest

import gemmladder
from gemmladder.kernels.sources import source_files
from support import ROOT, run_json

CPU = ROOT / "cpu"
LEVELS = sorted(CPU.glob("o[0-9]_*.py"))
TARGETS = {  # the triple, the CPU, its features and its widest FMA
    "AVX-512": ("x86_64-linux-gnu", "skylake-avx512", "+avx,+avx512f", r"vfmadd\d+ps.*%zmm"),
    "AVX2": ("x86_64-linux-gnu", "haswell", "+avx,+avx2,+fma", r"vfmadd\d+ps.*%ymm"),
    "NEON": ("aarch64-linux-gnu", "neoverse-n1", "+neon", r"fmla\s+v\d+\.4s"),
}


@pytest.mark.parametrize("level", LEVELS, ids=lambda path: path.stem)
def test_level_is_right(level):
    assert (result := gemmladder.check(level, timeout=200))
    assert ("ERROR_BOUND" in result.kernel.declares) == (level == LEVELS[7])


def test_editing_a_level_leaves_the_results_of_those_below_it():
    for number, level in enumerate(LEVELS):
        assert not set(source_files(level)) & set(LEVELS[number + 1 :])


# Strassen is made to start at 2 x 20, so that small shapes reach every path of O6 and O7.
FROM_MANY_THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numba
import numpy as np
from gemmladder.worker.loading import load_function
from tools.packed_bytes import packed_bytes

gemm = load_function(Path(sys.argv[1]), "gemm", {"SMALLEST_BLOCK": 20, "TALLEST": 32})

def is_exact(shape):
    (m, n, k), rng = shape, np.random.default_rng(shape)
    a, b = (rng.integers(-4, 5, size).astype("f4") for size in ((m, k), (k, n)))
    c = np.zeros((m, n), "f4")
    gemm(a, b, c)
    return (c == a.astype("f8") @ b).all()

shapes = [(41, 43, 47), (83, 81, 86), (161, 700, 95), (7, 9, 90001), (403, 1, 999), (39, 901, 777)]
shapes += [(rows, 2311, 131) for rows in (1, 3, 7, 9, 17, 32)] + [(1500, 11, 600), (20, 20001, 40)]
shapes += [(390, 5, 30001), (400, 37, 9)]
with ThreadPoolExecutor(4) as pool:
    assert all(pool.map(is_exact, shapes * 8))

for threads in (1, 2, 3):
    numba.set_num_threads(threads)
    assert all(map(is_exact, [(83, 81, 86), (41, 40, 2500), (161, 700, 95), (41, 8301, 1151)]))

# Each of the 49 products has one sum of a and one of b, of 128 x 128 floats.
for threads in (1, 2, 4):
    assert packed_bytes(gemm, 512, threads) == [49 * 2 * 128**2 * 4 // threads] * threads
"""


def test_the_top_levels_can_be_called_from_several_threads_and_make_each_sum_once():
    """On Numba's one pool that aborts if it is shared, and on x86 with other register blocks."""
    settings = {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "3"}
    settings["PYTHONPATH"] = str(ROOT)
    if os.uname().machine == "x86_64":
        settings |= {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    command = [sys.executable, "-B", "-c", FROM_MANY_THREADS, LEVELS[7]]
    subprocess.run(command, env=os.environ | settings, check=True)


STRASSEN = 'ERROR_BOUND = "strassen"\n'
PRODUCT_THEN = "def gemm(a, b, c):\n    c[:] = a @ b\n    {}\n"


def test_a_kernel_that_is_right_only_by_norms_must_declare_it(kernel):
    body = PRODUCT_THEN.format("c += 2e-7 * abs(a).max() * abs(b).max() * (c % 1 != 0)")
    run_json("check", kernel(body), status=1)
    result, _ = run_json("bench", kernel(STRASSEN + body), "--shape", 64, "--budget", 0.1)
    assert result["failure"] is None


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("c[:] = c.astype('f2')", "precision"), ("c[-1, -1] *= len(a) < 2000", "unwritten")],
)
def test_strassens_bound_still_catches_faults_where_it_runs(kernel, fault, kind):
    result, _ = run_json("check", kernel(STRASSEN + PRODUCT_THEN.format(fault)), status=1)
    assert result["failure"]["kind"] == kind


def test_the_suite_gives_each_ratio_with_its_interval(kernel):
    flags = ("--shape", "8x9x10", "--shape", 64, "--threads", 1, "--budget", 0.05)
    result, text = run_json("suite", kernel("def gemm(a, b, c):\n    c[:] = a @ b"), *flags)
    for point in result["points"]:
        low, high = point["blas"]["interval"]
        assert low <= point["blas"]["median"] <= high
    assert len(result["points"]) == 2 and "geometric mean" in text
    run_json("suite", kernel("def gemm(a, b, c):\n    c[:] = 1"), *flags, status=1)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="these are x86 instruction sets")
@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", "+sse2"])
def test_o5_is_right_with_narrower_vectors(features):
    narrower = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    result, _ = run_json("check", CPU / "o5_packed.py", "--timeout", 200, env=narrower)
    assert result["environment"]["variables"].items() >= narrower.items()


@pytest.mark.parametrize("target", TARGETS)
def test_microkernel_keeps_its_block_in_registers(target, monkeypatch):
    from llvmlite import binding
    from numba import njit

    monkeypatch.syspath_prepend(CPU)
    from registers import add_outer_product, add_to, register_block, zeros

    triple, cpu, features, fma = TARGETS[target]
    block = register_block(triple, features)

    @njit("void(f4[:, :], f4[:, :], f4[:, :])", no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def microkernel(a, b, c):
        totals = zeros(block)
        for k in range(len(b)):
            totals = add_outer_product(totals, a, b, k)
        add_to(c, 0, 0, 1, totals)

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=3)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot compile for {triple}")
    module = binding.parse_assembly(microkernel.inspect_llvm(microkernel.signatures[0]))
    module.triple, module.data_layout = triple, str(machine.target_data)

    blocks = re.split(r"^\.LBB\w+:", machine.emit_assembly(module), flags=re.MULTILINE)
    loop = max(blocks, key=lambda text: len(re.findall(fma, text)))
    loop = re.split(r"\n\s+(?:j\w+|b\.\w+|cbn?z)\s", loop)[0]
    count = len(re.findall(fma, loop))
    assert count > 0
    assert count % (block.rows * block.vectors) == 0
    assert not re.search(r"%rsp|\[sp", loop)


def run_harness(python, *arguments, cwd):
    command = [*python, "test_harness.py", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def own_ladder(kernel, tmp_path):
    kernel("def gemm(a, b, c):\n    c[:] = a @ b", "cpu/o0_right.py")
    (tmp_path / "cpu/test_harness.py").write_bytes((CPU / "test_harness.py").read_bytes())
    return tmp_path / "cpu"


def test_harness_prints_the_course_lines_and_times_only_what_is_right(own_ladder, kernel):
    kernel("def gemm(a, b, c):\n    pass", "cpu/o1_wrong.py")
    done = run_harness([sys.executable], 30, 20, 10, "--budget", 0.1, cwd=own_ladder)
    assert done.returncode == 1
    assert re.findall(r"checking (\w+)", done.stdout) == ["o0_right", "o1_wrong"]
    assert re.findall(r"Time taken for GEMM \(CPU,(\w+)\): [\d.]+ms", done.stdout) == ["o0_right"]


def test_harness_finds_the_venv_or_says_how_to_make_it(own_ladder, tmp_path):
    bare = [sys._base_executable, "-S"]
    done = run_harness(bare, "--help", cwd=own_ladder)
    assert done.returncode == 2
    assert f"make -C {tmp_path} setup" in done.stderr

    (tmp_path / ".venv").symlink_to(sys.prefix)
    done = run_harness(bare, "--help", cwd=own_ladder)
    assert done.returncode == 0
    assert "[M N K]" in done.stdout
