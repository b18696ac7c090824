"""Every input is accounted for, however it was packed."""

import bz2
import errno
import random
import tempfile
from pathlib import Path

import pytest

from course import downloads as d
from gemmladder.course.grades import Receipt
from gemmladder.course.intake import contents, discovery, tree
from gemmladder.course.intake.exports import Submission, Upload
from gemmladder.course.receiving import read_work
from gemmladder.errors import HarnessError


def whose(grade):
    """Whose code each level was graded on."""
    return [item["feedback"][0] for item in grade["items"] if item["status"] == "passed"]


def packed(rng, who):
    """What one student uploads: two right levels, or else something that cannot be read."""
    files = d.work(who, "passed", "passed")
    if rng.random() < 0.2:
        unreadable = [("mp1.rar", b"Rar!\x1a\x07"), ("mp1.zip", d.zipped(files)[:40])]
        return dict([rng.choice([*unreadable, ("mp1.pdf", b"%PDF")])]), []
    track = rng.choice(["cpu/", "CPU/", "Cpu/", ""])
    files = {name.replace("cpu/", track): text for name, text in files.items()}
    files |= rng.choice([{}, {"grades.csv": ""}, {"__MACOSX/cpu/._o1_x.py": b"\0\5"}])
    for _ in range(rng.randint(1, 3)):
        files = (
            d.under(rng.choice(["mp1", "my wörk", "a/b"]), files) if rng.random() < 0.5 else files
        )
        suffix = rng.choice([".zip", ".ZIP", ".tar.gz", ".tgz", ".tar", ".tar.xz", ".tar.bz2"])
        kind = {".tgz": "gz", ".tar": ""}.get(suffix, suffix.rpartition(".")[2])
        files = {
            f"mp1{suffix}": d.zipped(files) if "zip" in kind.lower() else d.tarred(files, kind)
        }
    return files, [who, who]


def export(lms, uploads):
    files = {}
    for n, own in uploads.items():
        for name, content in own.items():
            place = {
                "canvas": d.canvas_name(n, name, late=n % 3 == 0),
                "moodle": f"{d.moodle_name(n)}/{name}",
                "old moodle": f"{d.moodle_name(n)}_{name}",
                "gradescope": f"assignment_7_export/submission_{n}/{name}",
                "classroom": f"mp1-submissions/mp1-s{n:02}/{name}",
                "files": name.replace("mp1", f"s{n:02}"),
            }
            files[place[lms]] = content
    if lms == "gradescope":
        metadata = d.gradescope_metadata({f"submission_{n}": [n] for n in uploads})
        files["assignment_7_export/submission_metadata.yml"] = metadata
    return files


@pytest.mark.parametrize(
    "lms", ["canvas", "moodle", "old moodle", "gradescope", "classroom", "files"]
)
def test_rows_equal_students_under_random_packagings(grade_class, lms):
    for seed in range(5):
        rng, home = random.Random(f"{lms} {seed}"), Path(str(seed))
        enrolled = range(1, rng.randint(4, 8))
        handed_in = sorted(rng.sample(enrolled, rng.randint(3, len(enrolled))))
        work = {n: packed(rng, f"s{n:02}") for n in handed_in}
        files = export(lms, {n: uploads for n, (uploads, _) in work.items()})
        roster = (d.moodle_roster if "moodle" in lms else d.canvas_roster)(enrolled)
        d.save({"download.zip": d.zipped(files), "roster.csv": roster}, home)
        download = rng.choice([d.save(files, home / "download"), home / "download.zip"])

        alone = grade_class(download, out=home / "alone")
        assert len(alone["students"]) == len(d.read_csv(home / "alone/grades.csv")) == len(work)
        result = grade_class(download, out=home / "out", roster=home / "roster.csv")
        grades = {grade["submission"]: grade for grade in result["grades"]}
        assert len(d.read_csv(home / "out/grades.csv")) == len(enrolled)
        for n, row in zip(enrolled, result["students"], strict=True):
            if n not in work:
                assert row["status"] == "missing"
                continue
            assert whose(grades[row["submission"]]) == work[n][1]
            assert (row["status"], row["score"]) == (
                ("graded", 100) if work[n][1] else ("refused", 0)
            )
            assert row["status"] == "graded" or row["notes"]


def test_odd_files_in_a_class_get_a_row_each_and_hide_nobody(grade_class):
    files = {f"{name}.zip": d.zipped(d.work(name)) for name in ("ann", "bob")}
    files |= {"ann.pdf": "%PDF", "conv_npu.py": "", "dan.rar": "Rar", "list.csv": "", "gus.pdf": ""}
    files |= {f"eve_123_o{n}_x.py": "# eve: passed" for n in (1, 2)}
    files |= (
        d.under("fay", d.work("fay") | {"grades.csv": ""}) | d.work("nobody") | {"hal/a.txt": ""}
    )
    result = grade_class(d.save(files, "class"), out="class/grades")
    assert {row["student"]: (row["status"], row["score"]) for row in result["students"]} == {
        **dict.fromkeys(["ann", "bob", "cpu", "fay"], ("graded", 60)),
        **dict.fromkeys(["dan", "gus", "hal"], ("refused", 0)),
        "conv_npu": ("graded", 0),
        "eve_123": ("graded", 100),
    }
    assert result["warnings"] == ["list.csv is no submission, and was passed over."]
    again = grade_class("class", out="elsewhere")
    assert len(again["students"]) == 9 and "grades is no submission" in again["warnings"][0]


@pytest.mark.parametrize(
    "extra",
    [
        {
            "Makefile": "",
            "submission.zip": d.zipped(d.work("old")),
            "v1.zip": d.zipped(d.work("old")),
        },
        d.under("backup", d.work("old")),
        {"plot_100_1000_time.png": "", "report/notes/a.md": "", "figures/a.png": ""},
    ],
    ids=["archives", "backup", "plots"],
)
def test_one_students_repository_is_not_a_class(grade_class, extra):
    result = grade_class(d.save(d.work("new") | extra, "mine"))
    assert (result["submission"], whose(result)) == ("mine", ["new"])
    assert not Path("grades").exists()


def test_the_latest_upload_counts_and_the_others_are_named(grade_class):
    old, new = d.zipped(d.work("old")), d.zipped(d.work("new"), day=2)
    files = {
        d.canvas_name(1, "mp1.zip", upload=1): old,
        d.canvas_name(1, "mp1-1.zip", upload=2, late=True): new,
        d.canvas_name(2, "final.zip", upload=4): d.zipped(d.work("new")),
        d.canvas_name(2, "draft.zip", upload=3): d.zipped(d.work("old"), day=9),
        d.canvas_name(3, "o1_x-1.py", upload=6): "# new: passed",
        d.canvas_name(3, "o1_x.py", upload=5): "# old: passed",
        f"{d.moodle_name(4)}/v1.zip": old,
        f"{d.moodle_name(4)}/v2.zip": new,
    }
    grades = grade_class(d.save(files, "class"))["grades"]
    assert [whose(grade) for grade in grades] == [["new"]] * 4
    for grade, name in zip(grades, ["mp1.zip", "draft.zip", "o1_x.py", "v1.zip"], strict=True):
        assert name in grade["notes"][0]


def test_uploads_that_add_to_each_other_are_one_submission(grade_class):
    Path("a.toml").write_text(d.ASSIGNMENT.replace("cpu", "gpu", 1).replace("row_order", "sweep"))
    files = {
        d.canvas_name(1, "GPU.zip", upload=1): d.zipped({"o1_x.py": "# gpu: passed"}),
        d.canvas_name(1, "rest.zip", upload=2): d.zipped({"mp1/cpu/o2_x.py": "# cpu: passed"}),
        d.canvas_name(1, "report.pdf", upload=3): "%PDF",
    }
    (grade,) = grade_class(d.save(files, "class"))["grades"]
    assert (whose(grade), grade["notes"]) == (["cpu", "gpu"], [])


def nested(depth):
    return d.zipped({"in.zip": nested(depth - 1)} if depth else d.work("deep"))


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("zip", lambda: d.zipped(d.work("x") | {"../out.py": ""}), "leads outside"),
        ("tgz", lambda: d.tarred({"../cpu/o1_x.py": ""}), "leads outside"),
        (
            "tgz",
            lambda: d.tarred(d.work("x") | {"a.txt": random.randbytes(9999)})[:-2000],
            "cannot be read",
        ),
        ("zip", lambda: d.zipped({"cpu/o1_x.py": b" " * 2**25}), "16 MiB"),
        ("zip", lambda: nested(6), "archives deep"),
        (
            "zip",
            lambda: d.zipped(d.under("a", d.work("a")) | d.under("b", d.work("b"))),
            "several sets",
        ),
        ("7z", lambda: b"7z\xbc\xaf", "not a zip or a tar"),
    ],
    ids=["escape", "tar escape", "torn", "huge", "deep", "two sets", "7z"],
)
def test_what_cannot_be_read_says_why_and_costs_nobody_else(grade_class, name, content, reason):
    files = {f"ann.{name}": content(), "bob.zip": d.zipped(d.work("bob"))}
    ann, bob = grade_class(d.save(files, "class"))["grades"]
    assert (ann["status"], bob["score"]) == ("refused", 60)
    assert reason in ann["notes"][0]


def test_a_link_to_a_classmate_is_named_and_not_followed(grade_class):
    d.save(d.under("ann", d.work("ann")) | d.under("cy", d.work("cy")), "class")
    Path("class/bob").symlink_to("ann")
    grade_class("class")
    assert d.column("score") == {"ann": "60", "bob": "0", "cy": "60"}
    assert "bob is a link" in d.column("notes")["bob"]


def test_a_dated_upload_in_each_folder_is_no_canvas_export(grade_class):
    files = {f"{name}/mp1_2026_12_final.zip": d.zipped(d.work(name)) for name in ("ann", "bob")}
    grades = grade_class(d.save(files, "class"))["grades"]
    assert {one["submission"]: whose(one) for one in grades} == {"ann": ["ann"], "bob": ["bob"]}


def test_a_torn_download_does_not_give_the_class_zeros(grade_class):
    whole = d.zipped({d.canvas_name(1, "o1_x.py"): "# s01: passed"})
    d.save({"submissions.zip": whole[:-30], "roster.csv": d.canvas_roster([1])})
    result = grade_class("submissions.zip", roster="roster.csv")
    assert "submissions.zip cannot be read" in result["printed"]
    assert not Path("grades/canvas.csv").exists()


def test_two_of_one_name_stay_two(grade_class):
    d.save({f"{lab}/ann.zip": d.zipped(d.work(lab)) for lab in ("lab1", "lab2")})
    grades = grade_class("lab1/ann.zip", "lab2/ann.zip")["grades"]
    assert {one["submission"]: whose(one) for one in grades} == {
        "lab1_ann": ["lab1"],
        "lab2_ann": ["lab2"],
    }


def test_a_gradescope_resubmission_replaces_its_grade_and_partners_share_it(grade_class):
    for folder, status in (("submission_1", "failed"), ("submission_2", "passed")):
        files = d.under(folder, d.work("both", status))
        files["submission_metadata.yml"] = d.gradescope_metadata(
            {folder: [1, 2], "submission_0": [3]}
        )
        grade_class(d.save(files, f"export of {folder}"))
    assert d.column("score") == {
        "s01@example.edu": "60",
        "s02@example.edu": "60",
        "s03@example.edu": "0",
    }
    assert "none of its files" in d.column("notes")["s03@example.edu"]


def test_damaged_gradescope_metadata_stops_the_run(grade_class):
    d.save(
        {"submission_metadata.yml": "submission_1: [", **d.under("submission_1", d.work("x"))},
        "class",
    )
    with pytest.raises(HarnessError, match="not as Gradescope wrote it"):
        grade_class("class")


FORGERIES = {
    "gradescope": d.under("submission_1", d.work("bob", "failed"))
    | {"submission_metadata.yml": d.gradescope_metadata({"submission_1": [1]})},
    "canvas": {d.canvas_name(n, "o1_x.py", upload=99): "# bob: failed" for n in (1, 3)},
    "class": d.under("s01", d.work("bob", "failed")) | d.under("s03", d.work("bob", "failed")),
    "empty": d.work("bob") | {"submission_metadata.yml": ""},
}


@pytest.mark.parametrize("kind", FORGERIES)
def test_no_submission_is_read_as_an_export(grade_class, kind):
    d.save(d.under("s01", d.work("ann")) | d.under("s02", FORGERIES[kind]), "class")
    d.save({"roster.csv": d.canvas_roster([1, 2, 3])})
    for paths in (["class"], ["class/s01", "class/s02"], ["class/s02"]):
        for out, flags in (("with", {"roster": "roster.csv"}), ("without", {})):
            grade_class(*paths, out=out, **flags)
            assert sorted(path.stem for path in Path(out).glob("*.json")) == ["s01", "s02"]
            assert d.column("score", f"{out}/grades.csv")["s01"] == "60"


def test_an_uploads_own_name_does_not_say_whose_it_is(grade_class):
    files = {d.canvas_name(2, f"{d.moodle_name(1)}_o1_x.py"): "", d.canvas_name(1, "o1_x.py"): ""}
    grades = grade_class(d.save(files, "class"))["grades"]
    assert [grade["submission"] for grade in grades] == ["01student_1001", "02student_1002"]


def test_the_exports_of_two_sections_are_both_read(grade_class):
    for lab, numbers in (("a", (1, 2)), ("b", (3, 4))):
        files = {d.canvas_name(n, "o1_x.py"): "# x: passed" for n in numbers}
        d.save({f"labs/{lab}.zip": d.zipped(files)})
    assert len(grade_class("labs")["grades"]) == 4
    assert len(grade_class("labs/a.zip", "labs/b.zip")["grades"]) == 4


def test_a_source_file_is_taken_or_named(grade_class):
    taken = {"cpu/tile.hh": '#include "sizes.def"', "cpu/sizes.def": "8", "cpu/.mine.h": ""}
    files = d.under("mp1", d.work("ann") | taken | {"cpu/fast.f90": "", "Makefile": ""})
    (note,) = grade_class(d.save(files | {"common.h": ""}, "ann"), out="grades")["notes"]
    assert note.endswith(": common.h, mp1/cpu/fast.f90.")
    page = next(Path("grades/work").glob("ann-*.html")).read_text()
    assert all(name in page for name in taken)


@pytest.mark.parametrize("pack", [d.zipped, d.tarred])
def test_an_environment_counts_towards_no_limit(grade_class, monkeypatch, pack):
    monkeypatch.setattr(tree, "ONE_SUBMISSION", tree.Limit(files=20, bytes=10_000))
    files = d.work("ann") | {"env/pyvenv.cfg": "", "env/bin/activate_this.py": ""}
    for folder in (".venv", "env"):
        files |= {f"{folder}/lib/site-packages/o{n}_x.py": random.randbytes(999) for n in range(30)}
    result = grade_class(d.save({"ann.zip": pack(files)}) / "ann.zip")
    assert (result["score"], result["notes"]) == (60, [])


def test_an_archive_that_is_slow_to_read_costs_only_itself(grade_class, monkeypatch):
    monkeypatch.setattr(contents, "READING_SECONDS", 0.2)
    monkeypatch.setattr(discovery, "LISTING_SECONDS", 0.2)
    endless = d.tarred(d.work("ann"), "bz2") + bz2.compress(bytes(2**22)) * 4000
    files = {"ann.tar.bz2": endless, "bob.zip": d.zipped(d.work("bob"))}
    ann, bob = grade_class(d.save(files, "class"))["grades"]
    assert (ann["status"], bob["score"]) == ("refused", 60)
    assert "took over" in ann["notes"][0]


def test_a_full_temporary_folder_is_no_refusal(monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    upload = Upload(tree.on_disk(d.save({"ann.tgz": d.tarred(d.work("ann"))}) / "ann.tgz"))
    work = read_work(Submission("ann", Receipt(), [upload]), None)
    assert (work.status, "temporary folder" in work.reason) == ("error", True)
