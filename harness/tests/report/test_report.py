"""The report, from results that are written here, so that what it must say is known."""

import base64
import csv
import html
import json
import re
from pathlib import Path

import pypdf
import pytest
from matplotlib.figure import Figure

from gemmladder.kernels.kernel import code_at
from gemmladder.report.reasons import reasons
from gemmladder.report.style import fonts_for
from gemmladder.report.view import View
from gemmladder.results.outcomes import Failed, Failure, Measured, Peer
from gemmladder.results.records import Environment, Machine, Plan, PlannedPoint, Timing
from gemmladder.results.store import Store
from gemmladder.tracks import CPU
from support import MATMUL, ROOT, run_json, write_kernel

AWKWARD = "<b>&amp; #1 $x$ a_b é Ωж"


def store(folder, studies, cpu="First CPU"):
    """`studies` gives each kernel's milliseconds by size. None is a failure."""
    machine = Machine(cpu=cpu, cores=1, memory_gib=1, system="Linux")
    about = {"track": "cpu", "environment": Environment(machine=machine, libraries={})}
    results = Store(Path(folder))
    for study, kernels in studies.items():
        points = []
        for name, times in kernels.items():
            path = Path(f"{name}.py")
            info = CPU.kernel(code_at(path if path.exists() else write_kernel(path, MATMUL))).info
            for size, ms in times.items():
                point = {"kernel": info, "shape": dict.fromkeys("mnk", size), "threads": 1}
                points.append(PlannedPoint(**point))
                results.add(Timing(**about, **point, seed=0, budget=1, outcome=outcome(size, ms)))
        results.add(Plan(**about, study=study, axis="m", points=points))


def outcome(size, ms):
    if ms is None:
        return Failed(failure=Failure(kind="wrong", message="c is wrong"))
    samples = [ms * (0.97 + 0.006 * n) / 1e3 for n in range(11)]
    speed = {"seconds": ms / 1e3, "quartiles": samples[2:9:6], "gflops": 2 * size**3 / ms / 1e6}
    peer = Peer(name="BLAS", **speed | {"seconds": 1e-3})
    ratio = {"ratio": 1 / ms, "ratio_interval": (0.97 / ms, 1.03 / ms)}
    return Measured(**speed, **ratio, samples=samples, peer=peer, intensity=size / 6)


def report(*flags, **options):
    _, text = run_json("report", *flags, **options)
    return text if options else Path("report/out/report.md").read_text(encoding="utf-8")


def test_the_words_follow_the_data():
    ablation = {"o0_a": 100, "o1_b": 10, "o2_c": 20, "o3_d": 20.2, "o4_e": None, "o5_f": 5}
    scaling = {"o1_b": {10: 1, 50: 4, 100: 10}, "o5_f": {10: 2, 50: 4.02, 100: 5}}
    store(
        "report/results",
        {"ablation": {k: {100: v} for k, v in ablation.items()}, "scaling": scaling},
    )
    text = report()
    for sentence in (
        "O5 f is the fastest among those timed: 5.00 ms, 20.0× the speed of O0 a (measured).",
        "The step from O0 a to O1 b is a clear gain: 10.0×.",
        "O2 c is slower than O1 b, taking 2.00× as long.",
        "The step from O2 c to O3 d makes no measurable difference.",
        "O4 e failed, so it has no time.",
        "On the CPU, O4 e failed.",
        "O2 c is slower than O1 b here. This report found no cause.",
        "O5 f overtakes O1 b between 10 and 100.",
        "There are no GPU results. `gemmladder all --track gpu`",
        "### 1.2 Ablation",
    ):
        assert sentence in text
    assert not re.search(r'(src|href)="(?!data:|#)', Path("report/out/report.html").read_text())
    for chart in re.findall(r"\]\((\w+)\.png\)", text):
        assert Path(f"report/out/{chart}.svg").is_file()


def test_text_stays_text_in_every_format():
    store("report/results", {"ablation": {f"={AWKWARD}": {8: 3}}})
    Path("report/notes").mkdir()
    note = (
        f"Mine: {AWKWARD.replace('amp;', '').replace('$x$', '$5 or $6')} #panic() "
        f"`{{{{x}}}}`\r\n\r\n- {{{{ cpu.={AWKWARD}.time }}}}\r\n"
    )
    Path("report/notes/cpu_ablation.md").write_bytes(note.encode("utf-8-sig"))
    Path("report/notes/title.md").write_bytes(
        f"Name: {AWKWARD}\r\nID:\r\nNetID: z_9".encode("utf-16")
    )
    markdown = report("--title", "#lorem(9) \\")
    page = Path("report/out/report.html").read_text(encoding="utf-8")
    pdf = " ".join(page.extract_text() for page in pypdf.PdfReader("report/out/report.pdf").pages)
    assert "<b>" not in page
    assert not re.search(r"(?<!\\)<b>", markdown)
    for text in (html.unescape(page), pdf):
        for typed in (
            f"{AWKWARD}, z_9",
            "#lorem(9) \\",
            "Mine: <b>& #1 $5 or $6 a_b é Ωж #panic()",
            "{{x}}",
            "3.00 ms",
        ):
            assert "".join(typed.split()) in "".join(text.split())
    with Path("report/out/cpu_ablation.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["kernel"] == f"'={AWKWARD}"
    latex = Path("report/out/cpu_ablation.tex").read_text(encoding="utf-8")
    assert r"=\textless{}b\textgreater{}\&amp; \#1 \$x\$ a\_b é Ωж &" in latex
    assert Path("report/notes/cpu_ablation.md").read_bytes() == note.encode("utf-8-sig")


@pytest.mark.parametrize("placeholder", ["cpu.o0.tiem", "cpu.o7.time", "speedup"])
def test_an_unknown_placeholder_names_its_file_and_line(placeholder):
    store("report/results", {"ablation": {"o0_a": {8: 1}}})
    Path("report/notes").mkdir()
    Path("report/notes/summary.md").write_text(
        f"<!-- two\nlines -->\nIt takes {{{{{placeholder}}}}}."
    )
    assert "summary.md, line 3: unknown placeholder" in report(status=2)


def write_note(text):
    store("report/results", {"ablation": {"o0_a": {8: 1}}})
    Path("report/notes/my shots").mkdir(parents=True)
    Figure(figsize=(2, 1)).savefig("report/notes/my shots/é (1).png")
    Path("report/notes/summary.md").write_text(text, encoding="utf-8")


def test_a_note_takes_maths_images_footnotes_and_code():
    write_note(
        "It does $2n^3$ flops[^1] in \U00013000.\n\n$$\\frac{a}{b}$$\n\n"
        "![A <shot>](<my shots/é (1).png>)\n\n"
        "```python\nfor x in y[^1]: pass\n```\n\n[^1]: Counting an FMA as two.\n"
    )
    _, printed = run_json("report")
    picture = Path("report/notes/my shots/é (1).png").read_bytes()
    page, markdown = (Path(f"report/out/report.{end}").read_text("utf-8") for end in ("html", "md"))
    assert base64.b64encode(picture).decode() in page
    assert ('alt="2n^3"' in page, 'class="equation"' in page, "footnote-item" in page) == (
        True,
    ) * 3
    assert re.search(r'<span style="[^"]+">for</span>', page)
    assert Path("report/out", re.search(r"\((images/.+)\)", markdown)[1]).read_bytes() == picture
    assert "y[^1]" in markdown and markdown.count("[^summary-1]") == 2
    first = pypdf.PdfReader("report/out/report.pdf").pages[0]
    assert "Counting an FMA as two" in first.extract_text()
    assert "/XObject" in first["/Resources"]
    assert ("no font here" in printed) == bool(fonts_for("\U00013000")[1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("![](absent.png)", "there is no image absent.png"), (r"$\nonsense$", "nonsense")],
)
def test_what_a_note_cannot_show_is_named_by_its_line(text, cause):
    write_note(f"<!-- two\nlines -->\n\nSee\n{text}")
    assert re.search(f"warning: .*summary.md, line 5: .*{cause}", run_json("report")[1])


def test_ordinary_tex_braces_and_screenshots_are_drawn():
    formulas = [
        r"$T \le \lceil M / 8 \rceil$ and $\mathcal O(\frac{{n}}{2})$",
        r"$$\begin{aligned} a &= b \\ c &= \begin{bmatrix} 1 \\ 3 \end{bmatrix} \end{aligned}$$",
        "\\begin{align*}\nx &= 1 \\\\\ny &= 2\n\\end{align*}",
    ]
    others = ["int eye[2][2] = {{1, 0}, {0, 1}};", "![mine](my shots/é (1).png)"]
    write_note("\n\n".join(formulas + others))
    assert "warning" not in run_json("report")[1]
    page = Path("report/out/report.html").read_text("utf-8")
    counts = [page.count(f'class="{kind}"') for kind in ("formula", "equation", "own")]
    assert counts == [2, 2, 1] and others[0] in page


def test_a_note_is_read_as_programmers_and_latex_users_mean_it():
    write_note(
        "I use a[i*K+k]*b[k*N+j], 2**10 + 3**2 and __shared__, which is **2**x as *fast*.\n\n"
        "So \\(2MNK\\), as in \\[1\\], and \\[ I = \\frac{a}{b} \\] and\n$$\nS = a\n+ b\n$$\n\n"
        "| a | t |\n|---|---|\n| $|x|$ | {{cpu.o0.time}} |\n| `a | b` | kept |\n| a | b | c |\n\n"
        "```c\nint unclosed;"
    )
    Path("report/notes/more.txt").write_text("words")
    _, printed = run_json("report")
    page = Path("report/out/report.html").read_text("utf-8")
    assert "a[i*K+k]*b[k*N+j], 2**10 + 3**2 and __shared__" in page
    assert "<strong>2</strong>x as <em>fast</em>" in page and "as in [1]" in page
    formulas = [" ".join(alt.split()) for alt in re.findall(r'pt" alt="([^"]*)"', page)]
    assert formulas == ["2MNK", r"I = \frac{a}{b}", "S = a {}+ b", "|x|"]
    assert "<td>1.00 ms</td>" in page and "<td>kept</td>" in page
    assert re.findall(r"line (\d+): this row has more cells", printed) == ["13"]
    assert "more.txt is left out" in printed
    assert Path("report/out/report.md").read_text("utf-8").count("```") == 2


def amend(files, folder="report/results", **fields):
    for path in Path(folder).rglob(files):
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_disturbed_time_is_never_shown_and_a_large_gap_is_never_noise():
    store("report/results", {"ablation": {"o0_a": {8: 24}, "o1_b": {8: 10}, "o2_c": {8: 7.77}}})
    amend("timing-o1*", samples=[0.001, 0.1] * 5)
    amend("timing-o2*", disturbed=True)
    Path("report/notes").mkdir()
    Path("report/notes/summary.md").write_text("It takes {{cpu.o2.time}}, {{cpu.o1.step}}.")
    text = report()
    assert "| CPU | O1 b, of those timed |" in text
    assert "The step from O0 a to O1 b (2.40×) is too unsteady to rely on." in text
    assert "It takes (disturbed), 2.40× (unsure)." in text
    assert "O0 a and O1 b lead among those timed, too unsteady to rank." in text
    assert "On the CPU, O1 b is not clearly faster than O0 a." in text
    assert "noise" not in text
    assert "7.77" not in text + Path("report/out/cpu_ablation.svg").read_text()


def test_a_level_is_not_called_best_at_a_size_where_a_faster_one_has_no_time():
    ablation = {"o0_a": {8: 9, 16: 90}, "o1_b": {8: 3, 16: 30}, "o2_c": {8: 1, 16: 10}}
    store("report/results", {"ablation": ablation, "scaling": {"o1_b": {8: 3, 64: 900}}})
    assert "| CPU | O2 c | M = N = K = 16," in report("--sections", "summary")
    for path in Path("report/results").rglob("timing-o2*"):
        if json.loads(path.read_text())["shape"]["m"] == 16:
            amend(path.name, disturbed=True)
    Path("report/notes").mkdir()
    Path("report/notes/summary.md").write_text(
        "<!-- only with built-in o2_c -->Ours takes {{cpu.o2.time}}.\n"
        "<!-- only with built-in o2_c -->At first it took {{cpu.o2.time@8}}."
    )
    amend("plan-*", built_in=["o2_c"])
    text = report("--sections", "summary,ablation")
    assert "| CPU | O2 c | M = N = K = 8," in text
    assert "a time at 16 cannot be trusted" in text
    assert "Ours takes" not in text and "At first it took 1.00 ms." in text


def sampled(share=0.9, **counts):
    loop = {"vector_bits": 512, "lanes": 16, "precision": "float32", "share": share}
    loop |= {"fmas": 0, "multiplies": 4, "adds": 4, "loads": 6, "stores": 1}
    loop |= {"gathers": 0, "spills": 0, "instructions": []} | counts
    places = {"compiled kernel": 1.0}
    return {"samples": 200, "host_vector_bits": 512, "hot_loop": loop, "time_by_place": places}


FUSED = {"fmas": 4, "multiplies": 0, "adds": 0}


@pytest.mark.parametrize(
    ("peak_share", "loop", "reason"),
    [
        (0.1, {"lanes": 1, "vector_bits": 0}, "has no SIMD, where O0's takes 16 values"),
        (0.1, {"share": 0.4}, "only about 40% of its time in its inner loop, where O0 spends 90%"),
        (0.1, {}, "the same work, on 16 values at a time: 6 loads and 1 store for 4 multipl"),
        (0.1, FUSED, "has 4 arithmetic instructions where O0's takes 8 .* about 20% of the time"),
        (0.45, FUSED, "found no cause"),  # then the arithmetic may well have been the limit
        (0.1, FUSED | {"loads": 2}, "found no cause"),  # it saves loads too
        (0.9, {}, "O0 already runs at 90% of the FMA peak"),
    ],
)
def test_the_reason_for_no_gain_is_read_from_the_two_inner_loops(peak_share, loop, reason):
    store("report/results", {"ablation": {"o0_a": {8: 10}, "o1_b": {8: 10}}})
    amend("timing-*", sampling=sampled(), peak_gflops=outcome(8, 10).gflops / peak_share)
    amend("timing-*", cores_used=1)
    amend("timing-o1*", sampling=sampled(**loop))
    results = Store(Path("report/results"))
    (view,) = (View.of(plan, results) for plan in results.plans.values())
    (paragraph,) = reasons(view, [view])
    assert re.match(f"O1 b is not clearly faster than O0 a here. .*{reason}", paragraph)


def test_levels_are_not_ranked_by_drift_or_against_their_own_code():
    times = {"o0_a": 40, "o1_b": 30, "o2_c": 10, "o3_d": 5}
    store("report/results", {"ablation": {name: {8: ms} for name, ms in times.items()}})
    amend(
        "timing-o1*", ratio=1 / 40, ratio_interval=[0.024, 0.026]
    )  # the peer sped up just as much
    amend("timing-o3*", same_code_as="o2_c")
    text = report()
    assert "to O1 b (1.33×) is too unsteady" in text
    assert "O2 c is the fastest" in text and "| CPU | O2 c |" in text
    assert "At 8, O3 d runs the code of O2 c, so the two are not ranked." in text


def test_our_kernels_and_our_notes_never_pass_for_the_authors():
    store("report/results", {"ablation": {"o0_a": {8: 2}, "o1_b": {8: 1}}})
    Path("report/notes").mkdir()
    Path("report/notes/summary.md").write_text(
        "<!-- only with built-in o0_a o1_b -->Our words.\n<!-- only with o0_a -->Any words."
    )
    amend("plan-*", built_in=["o0_a"])
    text = report("--author", "A. Student")
    assert "O0 is the baseline that was handed out." in text and "author's" not in text
    amend("plan-*", built_in=["o1_b"])
    text = report("--author", "A. Student")
    assert "which are not the author's work" in text and "Our words" not in text
    assert "Any words" in text
    amend("plan-*", built_in=["o0_a", "o1_b"])
    text = report("--author", "A. Student")
    assert "built-in kernels, run by A. Student" in text and "Our words" in text


@pytest.mark.parametrize(("size", "probed"), [(8, 0.48), (1000, 0.9)])
def test_nothing_is_compared_with_a_slow_blas(size, probed):
    store("report/results", {"ablation": {"o0_a": {size: 0.5}}, "scaling": {"o0_a": {size: 0.5}}})
    peer = outcome(size, 1).peer.model_dump() | {"best_share": probed}
    amend("timing-*", peer=peer, peak_gflops=peer["gflops"] / 0.48)
    text = report()
    assert "BLAS reached only 48% of this machine's peak" in text
    assert "2.00" not in text and "ratio to BLAS" not in text.partition("Appendix")[0]


def test_the_author_chooses_the_sections_and_the_date():
    store("report/results", {"ablation": {"o0_a": {8: 2}}, "scaling": {"o0_a": {8: 2}}})
    Path("report/notes").mkdir()
    Path("report/notes/title.md").write_text(
        "Name: Ann Lee\nNetID: al1\n**Authors:** Bo Chen\nStudent ID: bc2\nCourse: CS 1\n"
        "Date: Spring term\nWithout: gpu, npu, cpu_scaling"
    )
    Path("report/notes/cpu_scaling.md").write_text("About scaling.")
    assert "'Course: CS 1' is left out" in run_json("report")[1]
    text = Path("report/out/report.md").read_text(encoding="utf-8")
    assert "Ann Lee and Bo Chen, al1 and bc2" in text
    assert "Spring term" in text and "- [1.2 Ablation](#12-ablation)" in text
    assert not re.search("GPU|NPU|1.3 Scaling|About scaling", text)
    headings = re.findall(r"(?m)^###? (.*)", report("--sections", "ablation,results"))
    assert headings == ["Part 1: GEMM on the CPU", "1.2 Ablation", "Appendix A: every result"]
    assert "no section 'ablasion'" in report("--sections", "ablasion", status=2)


def test_a_paragraph_names_its_figures_source_once_and_a_convolution_is_stated():
    released = ROOT / "harness/tests/results/format1_course/results/npu"
    Path("notes").mkdir()
    quotes = "{{npu.o1.time}} and {{npu.o1.mfu}}\nwith {{npu.o1.hbm_read}}."
    Path("notes/summary.md").write_text(f"{quotes}\n\n| a |\n| - |\n| {{{{npu.o1.time}}}} |")
    text = report("--results", released, "--notes", "notes", "--sections", "summary,npu_levels")
    assert re.search(r"%\nwith (\S+ MB)\. \*\(\1 is counted, and the rest modelled\.\)\*", text)
    assert re.search(r"\| \S+ [mµ]s \(modelled\) \|", text)
    assert "a batch of 1, with 256 input and 256 output channels, 3×3 filters" in text


def test_machines_stay_apart_and_an_edit_makes_results_stale():
    store("one", {"ablation": {"o0_a": {8: 8}, "o1_b": {8: 4}}})
    store("two", {"ablation": {"o0_a": {8: 3}, "o1_b": {8: 1}}}, cpu="Second CPU")
    write_kernel(Path("o1_b.py"), MATMUL + "# edited")
    text = report("--results", "one", "--results", "two")
    assert re.findall(r"([\d.]+)× the speed of O0", text) == ["2.00", "3.00"]
    assert "O1 b (stale)" in Path("report/out/cpu_ablation_2.svg").read_text()
    assert "O0 a (stale)" not in text


def test_compare_says_what_changed_beyond_noise():
    old = {"o0_a": 10, "o1_b": 10, "o2_c": 10, "o3_d": 10, "o4_e": 10}
    new = {"o0_a": 5, "o1_b": 12, "o2_c": 10.2, "o3_d": None}
    for folder, times, cpu in (("old", old, "A"), ("new", new, "A"), ("other", old, "B")):
        store(folder, {"ablation": {name: {8: ms} for name, ms in times.items()}}, cpu)
    rows = run_json("compare", "old", "new")[0]["comparisons"]
    assert [row["verdict"] for row in rows] == [
        "faster",
        "slower",
        "within noise",
        "now fails",
        "only in the old",
    ]
    amend("timing-o0*", "new", ratio_interval=[0.05, 0.3])
    assert run_json("compare", "old", "new")[0]["comparisons"][0]["verdict"] == "unsure"
    rows = run_json("compare", "old", "other")[0]["comparisons"]
    assert {(row["verdict"], row["speedup"]) for row in rows} == {("different machines", None)}
