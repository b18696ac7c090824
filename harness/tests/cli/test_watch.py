"""`check --watch`, driven as an editor would drive it."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from support import COMMAND, MATMUL, ROOT, WRONG, run_here, run_json, write_kernel

PATIENCE = 300  # seconds, which only a fault uses up

DOUBLE = """
    import numpy as np

    ONE_TILE = MANY_TILES = RAGGED = ["4x4"]
    PROFILE = "4x4"

    def scale(x):
        return {} * x
"""
AS_ON_A_MAC = (
    "from gemmladder.cli import main; from gemmladder.cli.watch import standby;"
    "standby.START_METHOD = 'spawn'; main()"
)


class Watch:
    def __init__(self, process):
        self.process = process
        self.lines = queue.Queue()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def until(self, start):
        seen = [""]
        while not seen[-1].startswith(start):
            seen.append(self.lines.get(timeout=PATIENCE))
            assert seen[-1] is not None, "".join(seen[:-1])
        return "".join(seen)

    def result(self):
        """What the next check to run to its end prints."""
        return self.until("Watching").rpartition(" changed.\n")[2]

    def end(self, number=signal.SIGINT):
        """Signal its group, as a terminal does. Return what it then prints, once all has ended."""
        family = psutil.Process(self.process.pid).children(recursive=True)
        os.killpg(self.process.pid, number)
        self.process.wait(PATIENCE)
        wait_for(lambda: not any(map(is_alive, family)))
        return "".join(iter(lambda: self.lines.get(timeout=PATIENCE), None))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def watching(*arguments, command=COMMAND):
    Path("temporary").mkdir(exist_ok=True)
    with subprocess.Popen(
        [*command, "check", *arguments, "--watch"],
        env=os.environ | {"TMPDIR": str(Path("temporary").resolve()), "PYTHONUNBUFFERED": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        watch = Watch(process)
        try:
            yield watch
        finally:
            process.kill()
            watch.reader.join(PATIENCE)


def save(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(dedent(text))


def test_each_way_of_saving_is_seen_and_no_fault_ends_it(kernel):
    path = kernel(WRONG)
    with watching("mine.py") as watch:
        assert "FAILED mine.py: c holds wrong values" in watch.result()

        kernel("def gemm(a, b, c): os.abort()", "mine.py.tmp").replace(path)
        assert "crashed with SIGABRT" in watch.result()

        path.rename("mine.py~")
        assert "cannot read mine.py" in watch.result()

        with path.open("w") as half_written:
            print("def gemm(a, b, c):\n    c[:] = (a @", file=half_written, flush=True)
            assert "SyntaxError" in watch.result()
            print("b)", file=half_written)
        assert "PASSED mine.py" in watch.result()

        assert watch.end() == ""
        assert watch.process.returncode == 130
    assert not list(Path("temporary").iterdir())


def test_it_follows_whatever_the_kernel_and_the_reference_read():
    save("reference.py", DOUBLE.format('int(open("data/" + "right").read())'))
    save("data/right", "2")
    save("data/mine", "3")
    save("mine.py", "from helper import gain\ndef scale(x): return gain * x")
    with watching("mine.py") as watch:
        assert "No module named 'helper'" in watch.result()

        save("helper.py", 'gain = int(open("data/" + "mine").read())')
        assert "FAILED" in watch.result()

        save("data/mine", "2")
        assert "PASSED" in watch.result()

        save("data/right", "3")
        assert "FAILED" in watch.result()

        save("reference.py", DOUBLE.format("__import__('os').abort()"))
        assert "the check ended with no verdict" in watch.result()

        # Nothing that one reference does to the harness is left for the next.
        save("reference.py", DOUBLE.format("2") + "    np.empty = None")
        assert "PASSED" not in watch.result()
        save("reference.py", DOUBLE.format("2"))
        assert "PASSED" in watch.result()


def test_a_save_ends_a_check_that_hangs_and_so_does_any_signal(kernel):
    hang = "open('began', 'w').close()\nwhile True: __import__('time').sleep(1)"
    save("parts/slow.py", hang)
    kernel("sys.path.append('parts')\nimport slow\n" + dedent(WRONG))
    with watching("mine.py", "--timeout", "1000") as watch:
        wait_for(Path("began").exists)
        save("parts/slow.py", "pass")
        assert "wrong values" in watch.result()

        Path("began").unlink()
        save("parts/slow.py", hang)
        wait_for(Path("began").exists)
        assert "Traceback" not in watch.end(signal.SIGKILL)


def test_what_a_check_writes_and_what_it_never_read_are_no_saves(kernel):
    kernel("open('log.py', 'a').write('#')\nopen('log.py').read()\n" + dedent(WRONG))
    with watching("mine.py") as watch:
        assert "wrong values" in watch.result()
        for name in ("notes.txt", ".mine.py.swp", ".#mine.py", "mine.py~"):
            save(name, "anything")
        Path("mine.py").touch()
        assert watch.until("FAILED").split()[1:3] == ["mine.py", "changed."]


def test_a_header_is_followed_from_a_check_that_could_not_compile():
    save("parts/sum.h", "#error not yet\n")
    save(
        "mine.c",
        """
        #include <sum.h>
        void gemm(const float *a, const float *b, float *c, int M, int N, int K) { c[0] = SUM; }
        """,
    )
    with watching("mine.c", "--flags", "-O1 -Iparts") as watch:
        assert "not yet" in watch.result()
        save("parts/sum.h", "#define SUM 7\n")
        assert "wrong values" in watch.result()


def test_a_header_that_nvrtc_finds_by_a_flag_is_followed_and_no_old_page_is_left():
    save("parts/outer.cuh", '#include "inner.cuh"\n')
    save("parts/inner.cuh", "#error not yet\n")
    save(
        "mine.py",
        """
        import cupy as cp
        SOURCE = '#include <outer.cuh>\\nextern "C" __global__ void f(float* c) { *c = SUM; }'
        def gemm(a, b, c):
            cp.RawKernel(SOURCE, "f", options=("-Iparts",))((1,), (1,), (c,))
        """,
    )
    with watching("mine.py", "--html", "page.html") as watch:
        assert "not yet" in watch.result()
        save("parts/inner.cuh", "#error still not\n")
        assert "still not" in watch.result()
        Path("mine.py").unlink()
        watch.result()
        assert "No verdict" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("gpu/o2_shared_tiles.cu", "total +=", "total -="),
        ("npu/o3_row_chunks.py", "nl.add(total", "nl.subtract(total"),
    ],
)
def test_a_watched_check_says_what_a_cold_one_does(file, right, wrong):
    source = ROOT / file
    launcher = source.with_suffix(".py")
    save(launcher.name, launcher.read_text())
    save(source.name, source.read_text().replace(right, "?"))
    with watching(launcher.name, "--seed", "5", "--json") as watch:
        watch.result()
        save(source.name, source.read_text().replace(right, wrong))
        printed = watch.result()
    warm, _ = json.JSONDecoder().raw_decode(printed, printed.index("\n{") + 1)
    cold, _ = run_json("check", launcher.name, "--seed", "5", status=1)
    assert warm["failure"]["kind"] == "wrong"
    assert (warm["failure"], warm["calls"]) == (cold["failure"], cold["calls"])


def test_it_works_where_a_check_cannot_be_forked():
    write_kernel(Path("real/mine.py"), WRONG)
    Path("link.py").symlink_to("real/mine.py")
    with watching("link.py", command=[sys.executable, "-c", AS_ON_A_MAC]) as watch:
        assert "FAILED" in watch.result()
        write_kernel(Path("real/mine.py"), MATMUL.replace("@ b", "@ b +"))
        assert "SyntaxError" in watch.result()
        assert watch.end(signal.SIGTERM) == ""


def test_a_mistyped_name_is_refused():
    done = run_here("check", "absent.py", "--watch")
    assert (done.returncode, "cannot read absent.py" in done.stderr) == (2, True)
