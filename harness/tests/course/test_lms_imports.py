"""An import keeps what the LMS knows, and feedback reaches its student in a file that opens."""

import io
import tarfile
import zipfile
from datetime import datetime, timezone
from pathlib import Path

import pytest
from dateutil import parser

from course import downloads as d
from course.test_gradebook import LATE, add_to_assignment, override
from gemmladder.course.assignment_file import load_assignment
from gemmladder.course.grades import Grade
from gemmladder.course.gradescope import results_of
from gemmladder.errors import HarnessError


def canvas_export(marks):
    roster = d.canvas_roster(marks)
    for n, mark in marks.items():
        roster = roster.replace(f"s{n:02},Lab A,9.00,,", f"s{n:02},Lab A,9.00,{mark},")
    d.save({"roster.csv": roster})


def imported(marks):
    """Canvas posts every cell of the file, blank or not."""
    rows = d.read_csv("grades/canvas.csv")[1:]
    return marks | {int(row["ID"]) - 1000: list(row.values())[-1] for row in rows}


def feedback():
    with zipfile.ZipFile("grades/feedback.zip") as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


def test_canvas_keeps_its_excused_and_hand_entered_marks_but_not_our_own(grade_class):
    files = {d.canvas_name(n, "o1_x.py"): "# x: passed" for n in (1, 2, 3)}
    d.save(files | {d.canvas_name(4, "mp1.rar"): "Rar!"}, "class")
    marks = {1: "", 2: "EX", 3: "75.00", 4: "90.00", 5: "80.00", 6: "EX", 7: ""}
    canvas_export(marks)
    rows = grade_class("class", roster="roster.csv")["students"]
    marks = imported(marks)
    assert marks == {1: "60", 2: "EX", 3: "75.00", 4: "90.00", 5: "80.00", 6: "EX", 7: "0"}
    assert [row["student"] for row in rows if row["doubts"]] == ["s03", "s05"]

    canvas_export(marks)
    override("s01,CPU O2,5,", "s03,lms-mark,replace,", "s05,lms-mark,keep,", "s07,score,1,")
    rows = grade_class(roster="roster.csv")["students"]
    assert imported(marks) == marks | {1: "65", 3: "60", 7: "1"}
    assert not any(row["doubts"] for row in rows)


@pytest.mark.parametrize(("choice", "by_hand"), [("replace", "60"), ("keep", "75.00")])
def test_a_choice_for_everyone_settles_only_hand_entered_marks(grade_class, choice, by_hand):
    d.save({d.canvas_name(n, "o1_x.py"): "# x: passed" for n in (1, 2, 3, 4)}, "class")
    marks = {1: "", 2: "EX", 3: "75.00", 4: "", 5: "EX"}
    canvas_export(marks)
    override("s04,lms-mark,keep,", f"*,lms-mark,{choice},")
    rows = grade_class("class", roster="roster.csv")["students"]
    assert imported(marks) == marks | {1: "60", 3: by_hand}
    assert not any(row["doubts"] for row in rows)


def test_a_mark_typed_into_canvas_is_kept_even_if_we_once_gave_the_same(grade_class):
    d.save({d.canvas_name(n, "o1_x.py"): "# x: failed" for n in (1, 2, 3)}, "class")
    canvas_export({1: "", 2: "", 3: ""})
    grade_class("class", roster="roster.csv")
    override("s01,CPU O2,9,", "s02,score,12,", "s03,CPU O2,5,")
    grade_class()
    canvas_export({1: "0", 2: "0", 3: "0"})  # only the first file was imported
    grade_class(roster="roster.csv")
    assert imported({}) == {1: "9", 2: "12", 3: "5"}
    canvas_export({1: "0", 2: "17", 3: "5"})  # then the second, and two marks were typed over it
    grade_class(roster="roster.csv")
    assert imported({}) == {3: "5"}


def with_teams(*cells):
    lines = d.canvas_roster(range(1, len(cells) + 1)).splitlines()
    column = ["Team", "", "", *cells]
    d.save({"roster.csv": "\n".join(map(",".join, zip(lines, column, strict=True)))})


def test_teams_outlast_a_new_export_from_canvas(grade_class):
    with_teams("Red", "Red")
    grade_class(d.save({d.canvas_name(1, "o1_x.py"): "# x: passed"}, "class"), roster="roster.csv")
    canvas_export({1: "60", 2: "60", 3: ""})
    assert "has no Team" in grade_class(roster="roster.csv")["warnings"][0]
    grade_class()
    assert imported({}) == {1: "60", 2: "60", 3: "0"}
    with_teams("", "")
    grade_class(roster="roster.csv")
    assert imported({}) == {1: "60", 2: "0"}


@pytest.mark.parametrize("given", ["late/s01", "late/s02", "late"])
def test_a_regrade_of_shared_work_reaches_every_partner(grade_class, given):
    with_teams("Red", "Red", "")
    files = {d.canvas_name(n, "o1_x.py"): "# x: failed" for n in (1, 3)}
    grade_class(d.save(files, "class"), roster="roster.csv")
    override("team of s01,CPU O2,8,", "only s01,adjust,-1,SECRET")
    d.save(d.work("mended"), "late/s02" if given == "late" else given)
    grade_class(given, out="grades")
    grade_class("class")
    assert imported({}) == {1: "67", 2: "68", 3: "0"}
    assert [name for name, text in feedback().items() if b"SECRET" in text] == ["s01.txt"]


def test_an_older_download_undoes_no_later_upload(grade_class):
    d.save({d.canvas_name(1, "o1_x.py", upload=1): "# x: failed"}, "old")
    grade_class(d.save({d.canvas_name(1, "o1_x.py", upload=2): "# x: passed"}, "new"))
    assert grade_class("old")["students"][0]["score"] == 60
    assert grade_class("old", fresh=True)["students"][0]["score"] == 0


def test_another_column_or_a_new_download_under_other_rules_is_another_assignment(grade_class):
    d.save({"submissions.zip": d.zipped({d.canvas_name(1, "o1_x.py"): ""}), "b.toml": d.ASSIGNMENT})
    canvas_export({1: ""})
    grade_class("submissions.zip", roster="roster.csv")
    with pytest.raises(HarnessError, match=r"'MP1 \(71\)', not of 'MP0"):
        grade_class("submissions.zip", column="MP0")
    d.save({"submissions.zip": d.zipped({d.canvas_name(1, "o1_next.py"): ""})})
    with pytest.raises(HarnessError, match="its own --out"):
        grade_class("submissions.zip", assignment="b.toml")


def test_marks_are_kept_in_the_column_that_canvas_will_ask_about(grade_class):
    d.save({d.canvas_name(n, "o1_x.py"): "# x: passed" for n in (1, 2)}, "class")
    canvas_export({1: "", 2: "EX"})
    Path("roster.csv").write_text(Path("roster.csv").read_text().replace("MP1", "MP 1: GEMM"))
    grade_class("class", roster="roster.csv")
    assert imported({1: "", 2: "EX"}) == {1: "60", 2: "EX"}


def test_a_large_canvas_export_with_twin_columns_is_read(grade_class):
    titles = [f"Quiz {n} ({500 + n})" for n in range(59)] + ["Labs Final Score"] * 2
    lines = ["Student,ID,SIS Login ID,Section,MP1 (71)," + ",".join(titles)]
    marks = ",".join(["100.00"] * 60 + ["85.00"])
    lines += [f'"{n:02}, Student",{1000 + n},s{n:02},Lab A,,{marks}' for n in range(1, 3001)]
    d.save({"roster.csv": "\n".join(lines), f"class/{d.canvas_name(7, 'o1_x.py')}": "# x: passed"})
    grade_class("class", roster="roster.csv")
    assert Path("roster.csv").stat().st_size > 2**20
    assert imported({}) == dict.fromkeys(range(1, 3001), "0") | {7: "60"}


def test_canvas_feedback_comes_back_in_the_format_of_an_upload(grade_class):
    uuid = "7d3f0a52-19be-4c7a-8e04-5b6c7d8e9f01"
    files = {
        d.canvas_name(1, "mp1.zip", upload=1): d.zipped(d.work("a")),
        d.canvas_name(1, "report.pdf", upload=2): "%PDF",
        d.canvas_name(2, "mp1.tar.xz"): d.tarred(d.work("b"), "xz"),
        d.canvas_name(3, "#panic().pdf"): "%PDF",
        d.canvas_name(4, f"o1_x-{uuid}.py"): "# d: passed",
        d.canvas_name(5, "mp1.7z"): "7z",
        "pair_2_1006_9001_mp1.zip": d.zipped(d.work("f")),
    }
    d.save({"roster.csv": d.canvas_roster(range(1, 7))})
    grade_class(d.save(files, "class"), roster="roster.csv")
    d.save(d.work("a", "passed", "passed"), "late/s01")
    grade_class("late/s01", out="grades")
    assert list(d.column("score").values()) == ["100", "60", "0", "60", "0", "60"]
    sent = feedback()
    with zipfile.ZipFile(io.BytesIO(sent[d.canvas_name(1, "mp1.zip")])) as inner:
        assert inner.read("feedback.txt").startswith(b"s01: 100 of 100")
    with tarfile.open(fileobj=io.BytesIO(sent[d.canvas_name(2, "mp1.tar.xz")]), mode="r:xz") as tar:
        assert tar.extractfile("feedback.txt").read().startswith(b"s02: 60 of 100")
    assert sent[d.canvas_name(3, "#panic().pdf")].startswith(b"%PDF-1")
    assert any("cannot hand s05" in warning for warning in grade_class()["warnings"])


def moodle_imported(grades):
    """Moodle skips a row if its own grade is over a minute newer than the row's date."""
    for row in d.read_csv("grades/moodle.csv"):
        text = row["Last modified (grade)"]
        dated = 0 if text == "-" else parser.parse(text).timestamp()
        _, modified = grades.get(row["Identifier"], ("", 0))
        if modified <= dated + 60:
            grades[row["Identifier"]] = row["Grade"], datetime.now(timezone.utc).timestamp()
    return [grade for _, (grade, _) in sorted(grades.items())]


def test_a_second_moodle_import_works_and_spares_marks_entered_there(grade_class):
    d.save({f"{d.moodle_name(n)}/o1_x.py": "# x: passed" for n in (1, 2, 3)}, "class")
    roster = d.moodle_roster([1, 2, 3]).replace("s03@example.edu,Submitted,,,", "s03@x,Graded,,7,")
    d.save({"roster.csv": roster})
    grade_class("class", roster="roster.csv")
    grades = {"Participant 203": ("7", 0)}
    assert moodle_imported(grades) == ["60", "60", "7"]
    grades["Participant 202"] = "99", grades["Participant 202"][1]
    override("s01,CPU O2,5,")
    grade_class()
    assert moodle_imported(grades) == ["65", "99", "7"]


def test_moodles_extensions_count_and_its_drafts_are_flagged(grade_class):
    add_to_assignment(LATE)
    times = dict.fromkeys([1, 2, 3], "Tuesday, 10 March 2026, 9:00 AM")
    statuses = [
        "Submitted for grading - Extension granted until: Tuesday, 10 March 2026, 5:00 PM",
        "Submitted for grading - Extension granted until: Monday, 9 March 2026, 5:00 PM - Graded",
        "Draft (not submitted)",
    ]
    roster = d.moodle_roster(times, times)
    for status in statuses:
        roster = roster.replace(",Submitted,", f',"{status}",', 1)
    d.save({f"class/{d.moodle_name(n)}/o1_x.py": "# x: passed" for n in times})
    rows = grade_class("class", roster=d.save({"r.csv": roster}) / "r.csv")["students"]
    assert [(row["days_late"], len(row["doubts"])) for row in rows] == [(0, 0), (1, 0), (3, 1)]


def test_a_students_own_due_date_in_moodle_counts(grade_class):
    add_to_assignment(LATE)
    header, *lines = d.moodle_roster([1, 2], dict.fromkeys([1, 2], "2026-03-09 9:00")).splitlines()
    roster = f"{header},Due date\n{lines[0]},2026-03-10 9:00\n{lines[1]},-"
    d.save({f"class/{d.moodle_name(n)}/o1_x.py": "" for n in (1, 2)} | {"r.csv": roster})
    assert [row["days_late"] for row in grade_class("class", roster="r.csv")["students"]] == [0, 2]


def test_a_worksheet_that_is_newer_than_the_download_gives_no_mark(grade_class):
    add_to_assignment(LATE)
    d.save({f"class/{d.moodle_name(n)}/o1_x.py": "# x: passed" for n in (1, 3)})
    times = dict.fromkeys([1, 3], "2026-03-06 9:00")
    for later in ({}, dict.fromkeys([1, 2], "2026-03-08 9:00")):
        d.save({"roster.csv": d.moodle_roster([1, 2, 3], times | later)})
        grade_class("class", roster="roster.csv")
    assert d.column("Grade", "grades/moodle.csv") == {"Participant 203": "60"}
    d.save({f"class/{d.moodle_name(n)}/o1_x.py": "# again: passed" for n in (1, 2)})
    grade_class("class")
    assert list(d.column("Grade", "grades/moodle.csv").values()) == ["54", "54", "60"]


def test_a_moodle_group_is_known_by_its_letters_and_never_by_its_number(grade_class):
    folders = ["Amdahls Angels_203", "RD_7", "Gone_204"]
    d.save({f"class/{name}_assignsubmission_file/o1_x.py": "# x: passed" for name in folders})
    groups = {1: "Amdahl's Angels", 2: "R&D", 3: "Green", 4: "Blue"}
    d.save({"roster.csv": d.moodle_roster(groups, groups=groups)})
    grade_class("class", roster="roster.csv")
    assert list(d.column("Grade", "grades/moodle.csv").values()) == ["60", "60", "0", "0"]
    assert feedback()["Amdahls Angels_203_assignsubmission_file_/feedback.txt"].startswith(b"s01")


def test_a_moodle_scale_gets_no_numbers(grade_class):
    roster = d.moodle_roster([1], out_of="Fail").replace('"Maximum Grade"', "Scale")
    d.save({"roster.csv": roster, f"class/{d.moodle_name(1)}/o1_x.py": "# x: passed"})
    assert "on a scale" in grade_class("class", roster="roster.csv")["warnings"][0]
    assert d.read_csv("grades/moodle.csv") == []


def test_no_unjudged_test_looks_passed_on_gradescope():
    grade = Grade.ungraded("s", load_assignment("cs521"), "error", "Out of time.")
    assert {test["status"] for test in results_of(grade)["tests"]} == {"failed"}
