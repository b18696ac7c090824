"""`make bench-class`: grades a made-up class here, and on a Dask cluster that loses a worker."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from distributed import LocalCluster

from course import students as s
from support import COMMAND

SPEED = 'speed = [{ over = "o0", at_least = 2, size = 500, points = 1 }]'
LEVELS = [("cpu", 1, "row_order", SPEED), ("gpu", 1, "many_threads"), ("npu", 1, "psum")]
# Each student's track, work and deserved score.
WORK = [
    ("cpu", s.ours("cpu/o1_reordered.py"), 2),
    ("cpu", s.K_I_J, 2),
    ("cpu", s.ours("cpu/o2_tiled.py"), 2),
    ("gpu", s.UNCOALESCED, 1),
    ("gpu", s.PADDED_TILES, 1),
    ("npu", s.CONV_IN_PSUM, 1),
    ("npu", s.ours("npu/o5_fused.py"), 1),
    *(("cpu", source, 0) for source in (s.ours("cpu/o0_naive.py"), s.RENAMED_O0, s.NO_LAST_TERM)),
    *(("cpu", source, 0) for source in (s.HANGS, s.HIDDEN_BLAS, s.BLAS_IN_NUMBA, s.EINSUM)),
    *(("cpu", source, 0) for source in (s.OUR_LADDER, s.FORGES_ITS_GRADE, s.FORKS, "def (")),
    ("cpu", "x = [bytearray(b'x' * 10**8) for _ in range(99)]", 0),
    ("cpu", "while True: print('x' * 999)", 0),
    ("cpu", "import ctypes; ctypes.string_at(0)", 0),
    *(("gpu", source, 0) for source in (s.CUBLAS, s.ON_THE_HOST)),
    ("gpu", s.UNCOALESCED.replace("i < M && ", ""), 0),
    *(("npu", source, 0) for source in (s.CONV_IN_NUMPY, s.CONV_ON_THE_HOST)),
    ("npu", s.ours("npu/o0_rows.py"), 0),
]
PACKINGS = ("{track}/", "mp1-main/{track}/", "", "my work\\{track}\\")


def make_class(folder):
    folder.mkdir()
    for number, (track, source, _) in enumerate(WORK):
        name = PACKINGS[number % 4].format(track=track) + "o1_mine.py"
        if number % 2 == 0:
            s.write(folder / f"{number:02}", {name: source})
            continue
        with zipfile.ZipFile(folder / f"{number:02}.zip", "w") as archive:
            archive.writestr(name, source)
            archive.writestr(f"__MACOSX/{track}/._o1_mine.py", b"\0\5")
    with zipfile.ZipFile(folder / "27.zip", "w") as archive:
        archive.writestr("../cpu/o1_mine.py", s.K_I_J)
    with zipfile.ZipFile(folder / "28.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("cpu/o1_mine.py", b" " * 2**29)
    (folder / "29.zip").write_text("not a zip")
    return [score for _, _, score in WORK] + [0] * 3


def grade(out, *flags, midway=lambda: None):
    start = time.monotonic()
    command = [*COMMAND, "grade", "class", "--assignment", "a.toml", "--out", out, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if line.startswith("[15/"):
                midway()
    print(f"{out}: {time.monotonic() - start:.0f} s (measured)")
    return Path(out, "grades.csv").read_text("utf-8-sig")


def main():
    deserved = make_class(Path("class"))
    Path("a.toml").write_text(s.assignment(*LEVELS, call_seconds=15))
    local = grade("local", "--jobs", "2")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:

        def lose_a_worker():
            os.kill(cluster.workers[0].pid, signal.SIGKILL)

        remote = grade("cluster", "--scheduler", cluster.scheduler_address, midway=lose_a_worker)
    scores = [float(row.split(",")[1]) for row in local.splitlines()[1:]]
    print(f"As deserved: {scores == deserved}. The same on the cluster: {remote == local}.")
    return scores == deserved and remote == local


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(not main())
