"""`suite` claims nothing against a slow peer, or from a disturbed run."""

from gemmladder.backends.backend import Ceilings
from gemmladder.backends.cpu.backend import CpuBackend
from support import MATMUL, run_json


def test_the_suite_gives_no_ratio_to_a_peer_far_below_the_peak(kernel, monkeypatch):
    monkeypatch.setattr(CpuBackend, "ceilings", lambda *_: Ceilings(10**6, 10))
    monkeypatch.setattr(CpuBackend, "library_share", lambda _: 0.9)
    monkeypatch.setattr("gemmladder.engine.rounds.disturbance", lambda *_: None)
    flags = ("--shape", 8, "--shape", 500, "--threads", 1, "--budget", 0.01)
    document, text = run_json("suite", kernel(MATMUL), *flags)
    small, ample = document["points"]
    assert small["blas"] and not small["slow_peer"]
    assert ample["blas"] is ample["torch"] is None
    assert "reached only 0%" in ample["slow_peer"]
    assert "At 500x500x500 on 1 thread, " in " ".join(text.split())


def test_the_suite_times_a_disturbed_shape_again_and_else_gives_no_ratio(kernel, monkeypatch):
    flags = ("--shape", 8, "--threads", 1, "--budget", 0.01)
    monkeypatch.setattr("gemmladder.engine.rounds.disturbance", lambda *_: "busy")
    document, text = run_json("suite", kernel(MATMUL), *flags)
    (point,) = document["points"]
    assert point["disturbed"] and point["blas"] is point["torch"] is None
    assert "geometric mean" not in text

    causes = ["busy"]
    monkeypatch.setattr(
        "gemmladder.engine.rounds.disturbance", lambda *_: causes.pop() if causes else None
    )
    document, _ = run_json("suite", kernel(MATMUL), *flags)
    assert document["points"][0]["blas"]
