"""Kernels that take only whole tiles or squares, and GEMMs under other courses' conventions."""

import csv
from pathlib import Path

import numpy as np
import pytest

import gemmladder
from support import run_here, run_json

TILED = """
    def gemm(a, b, c):
        for i in range(0, len(a) // 16 * 16, 16):
            for k in range(0, len(b) // 16 * 16, 16):
                c[i : i + 16] += a[i : i + 16, k : k + 16] @ b[k : k + 16]
"""


def flat(index):
    """A kernel that knows its matrices only by their sizes, as one in C does."""

    def gemm(a, b, c, M, N, K):
        rows, columns, inner = index(M, N, K)
        c.ravel()[:] = np.resize(
            np.resize(a, (rows, inner)) @ np.resize(b, (inner, columns)), c.size
        )

    return gemm


def column_major(a, b, c):
    product = a.reshape(a.shape[::-1]).T @ b.reshape(b.shape[::-1]).T
    c[:] = product.T.reshape(c.shape)


def test_a_kernel_for_whole_tiles_is_told_the_flag_and_is_then_checked_and_timed(kernel):
    path = kernel(TILED)
    assert "--multiple-of 16 would serve" in run_here("bench", path).stdout
    checked, _ = run_json("check", path, "--multiple-of", "16x1x16")
    assert checked["kernel"]["declares"] == {"MULTIPLE_OF": "16x1x16"}
    timed, text = run_json("bench", path, "--multiple-of", 16, "--budget", 0.1)
    assert (timed["shape"], "multiples of 16" in text) == (dict.fromkeys("mnk", 1008), True)
    assert run_here("check", path, "--multiple-of", 8).returncode == 1
    refused = run_here("bench", path, "--multiple-of", 16, "--shape", 100)
    assert (refused.returncode, "112x112x112" in refused.stderr) == (2, True)


def test_a_fault_between_whole_tiles_still_fails_and_no_flag_is_offered(kernel):
    result = gemmladder.check(kernel(TILED.replace("] +=", "] =")), multiple_of=16)
    assert result.failure.shape == {"m": 16, "n": 16, "k": 32}
    assert "would serve" not in str(result)


def test_a_study_rounds_its_sizes_up(kernel):
    kernel(TILED, "o0_tiled.py")
    run_json("ablation", "--sizes", "20,30", "--multiple-of", 16, "--budget", 0.1)
    with Path("report/out/cpu_ablation.csv").open(encoding="utf-8") as file:
        assert [row["size"] for row in csv.DictReader(file)] == ["32"]


@pytest.mark.parametrize(
    ("kernel", "phrase"),
    [
        (flat(lambda m, n, k: (m, m, m)), "--square would serve"),
        (flat(lambda m, n, k: (m, k, n)), "right with N and K exchanged"),
        (column_major, "column-major"),
    ],
)
def test_another_convention_is_named(kernel, phrase):
    assert phrase in str(gemmladder.check(kernel))


def test_squares_and_multiples_hold_for_a_reference_too():
    def transpose(x, out):
        assert len(x) % 4 == 0
        out[:] = x.T.reshape(len(x), len(x))

    assert gemmladder.check(transpose, reference="transpose", square=True, multiple_of=4)
    assert not gemmladder.check(transpose, reference="transpose", multiple_of=4)
    in_eights = gemmladder.check(lambda x: x[: len(x) // 8 * 8].sum(), reference="sum")
    assert "--multiple-of 8 would serve" in str(in_eights)
    assert gemmladder.check(flat(lambda m, n, k: (m, m, m)), square=True)


def test_whole_tiles_are_not_offered_for_a_fault_that_lies_in_the_values(tmp_path):
    reference = tmp_path / "largest.py"
    reference.write_text(
        "import numpy as np\nfrom jaxtyping import Float32\n"
        'def largest(x: Float32[np.ndarray, "rows width"]):\n    return x.max(axis=1)\n'
    )

    def largest(x, out):
        out[:] = np.maximum(out, x.max(axis=1))

    from_zero = gemmladder.check(largest, reference=reference)
    assert not from_zero and "--multiple-of" not in str(from_zero)
    assert "must not start from zero" in str(from_zero)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"multiple_of": 0}, "from 1 to 4096"),
        ({"multiple_of": "8x8"}, "one each for m, n, k"),
        ({"error_bound": "winograd"}, "must be strassen or tf32 or split"),
        ({"rtol": -1}, "from 0 up"),
    ],
)
def test_terms_that_mean_nothing_are_refused(settings, phrase):
    with pytest.raises(gemmladder.HarnessError, match=phrase):
        gemmladder.check(lambda a, b: a @ b, **settings)
