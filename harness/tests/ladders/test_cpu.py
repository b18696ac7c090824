import os
import re
import subprocess
import sys

import pytest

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
    result, _ = run_json("check", level)
    assert result["status"] == "passed"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="these are x86 instruction sets")
@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", "+sse2"])
def test_o5_is_right_with_narrower_vectors(features):
    narrower = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    result, _ = run_json("check", CPU / "o5_packed.py", env=narrower)
    assert result["environment"]["variables"] == narrower


@pytest.mark.parametrize("target", TARGETS)
def test_microkernel_keeps_its_block_in_registers(target, monkeypatch):
    from llvmlite import binding, ir

    monkeypatch.syspath_prepend(CPU)
    import microkernel

    triple, cpu, features, fma = TARGETS[target]
    block = microkernel.register_block(triple, features)
    word, floats = ir.IntType(64), ir.FloatType().as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [word, floats, floats, floats, word])
    function = ir.Function(ir.Module(), signature, "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    microkernel.emit_microkernel(builder, block, *function.args)
    builder.ret_void()

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=3)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot compile for {triple}")
    module = binding.parse_assembly(str(function.module))
    if not hasattr(binding, "create_pass_builder"):
        pytest.skip("this llvmlite has only the old pass manager")
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)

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
