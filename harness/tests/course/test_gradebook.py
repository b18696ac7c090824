"""The roster, the marker's overrides, lateness, and the files that go back to the LMS."""

import csv
import io
import json
import shutil
import zipfile
from pathlib import Path

import pytest

from course import downloads as d
from gemmladder.course.folder import GradeFolder
from gemmladder.errors import HarnessError
from support import ROOT

RELEASED = ROOT / "harness/tests/results/format1_course"
O1, O2 = (f"CPU O{n}: right, and uses its technique" for n in (1, 2))
REPORT = '[[manual]]\nname = "report"\npoints = 20\n'
LATE = """\
[late]
due = 2026-03-07T23:59:00
timezone = "America/Chicago"
percent_per_day = 10
most_days = 3
"""


def add_to_assignment(text):
    Path("a.toml").write_text(d.ASSIGNMENT + text)


def override(*lines):
    d.save({"grades/overrides.csv": "\n".join(["student,item,value,comment", *lines])})


def edit_table(student, **cells):
    rows = d.read_csv("grades/grades.csv")
    for row in rows:
        row |= cells if student in row.values() else {name: row.get(name, "") for name in cells}
    with Path("grades/grades.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def canvas():
    """Student 04 handed nothing in, and Student 09 has left the course."""
    files = {
        d.canvas_name(1, "mp1.zip"): d.zipped(d.work("s01", "passed", "passed")),
        d.canvas_name(2, "mp1.tgz", late=True): d.tarred(d.work("s02", "passed", "pending")),
        d.canvas_name(3, "mp1.rar"): "Rar!",
        d.canvas_name(9, "mp1.zip"): d.zipped(d.work("s09")),
    }
    d.save({"roster.csv": d.canvas_roster([1, 2, 3, 4])})
    return d.save(files, "class")


@pytest.fixture
def ann_and_bob():
    files = d.under("ann", d.work("ann", "passed", "pending") | {"report.pdf": "first"})
    return d.save(files | d.under("bob", d.work("bob", "failed", "pending")), "class")


def test_canvas_gets_its_own_columns_ids_and_file_names_back(grade_class, canvas):
    grade_class(canvas, roster="roster.csv")
    statuses = {"s01": "graded", "s02": "graded", "s03": "refused", "s04": "missing"}
    assert d.column("status") == statuses | {"09student_1009": "unmatched"}
    assert Path("grades/canvas.csv").read_text("utf-8-sig").splitlines() == [
        "Student,ID,SIS User ID,SIS Login ID,Section,MP1 (71)",
        "    Points Possible,,,,,100",
        '"01, Student",1001,05001,s01,Lab A,100',
        '"02, Student",1002,05002,s02,Lab A,60',
        '"04, Student",1004,05004,s04,Lab A,0',
    ]
    with zipfile.ZipFile("grades/feedback.zip") as bundle:
        assert len(bundle.namelist()) == 5
        inner = zipfile.ZipFile(io.BytesIO(bundle.read("01student_1001_9001_mp1.zip")))
        assert inner.read("feedback.txt").startswith(b"s01: 100 of 100")
        assert b"not a zip or a tar" in bundle.read("s03.txt")


def test_column_picks_canvass_assignment_and_scales_to_it(grade_class, canvas):
    with pytest.raises(HarnessError, match=r"MP0 \(70\), MP1 \(71\)"):
        grade_class(canvas, roster="roster.csv", column="MP2")
    override("*,lms-mark,replace,")
    result = grade_class(canvas, roster="roster.csv", column="mp0")
    assert d.column("MP0 (70)", "grades/canvas.csv")["02, Student"] == "6"
    assert "scaled from 100 to Canvas's 10" in result["warnings"][0]


def test_moodle_gets_its_worksheet_back_and_a_group_shares_its_work(grade_class):
    # The group's number is also Student 03's.
    files = d.under("Team A_203_assignsubmission_file", d.work("team", "passed", "passed"))
    d.save(
        {"roster.csv": d.moodle_roster([1, 2, 3], groups={1: "Team A", 2: "Team A"}, out_of="50")}
    )
    override("s01@example.edu,adjust,5,For the bug report")
    result = grade_class(d.save(files, "class"), roster="roster.csv")
    assert Path("grades/moodle.csv").read_text("utf-8-sig").splitlines() == [
        "Identifier,Full name,Email address,Grade,Maximum Grade,Last modified (grade)",
        "Participant 201,Student 01,s01@example.edu,50,50,-",
        "Participant 202,Student 02,s02@example.edu,50,50,-",
        "Participant 203,Student 03,s03@example.edu,0,50,-",
    ]
    assert "has 52.5, cut to" in result["warnings"][1]
    with zipfile.ZipFile("grades/feedback.zip") as bundle:
        assert bundle.namelist() == [
            "Team A_203_assignsubmission_file_/feedback.txt",
            "s01@example.edu.txt",
            "s02@example.edu.txt",
            "s03@example.edu.txt",
        ]
        text = bundle.read(bundle.namelist()[0])
    assert b"CPU O2" in text and b"bug report" not in text


@pytest.mark.parametrize(
    "roster",
    [
        "Name,NetID\nÉlève 01,e01\nStudent 02,007\n".encode(),
        "\ufeffsep=;\r\nName ; NetID;\r\n01, Élève;E01;\r\n;;\r\nStudent 02;7;\r\n".encode(),
        "CS 521\nSurname\tFirst name\tUsername\n01\tÉlève\te01\n02\tStudent\t007\n".encode(
            "utf-16"
        ),
    ],
    ids=["plain", "semicolons", "unicode text"],
)
def test_a_roster_works_as_a_spreadsheet_saves_it(grade_class, roster):
    files = {
        "E\u0301le\u0300ve_01.zip": d.zipped(d.work("e")),
        "007.zip": d.zipped(d.work("s", "failed")),
    }
    d.save({"roster.csv": roster})
    rows = grade_class(d.save(files, "class"), roster="roster.csv")["students"]
    assert [(row["status"], row["score"]) for row in rows] == [("graded", 60), ("graded", 0)]
    assert list(d.column("MP1", "grades/gradebook.csv").values()) == ["60", "0"]


@pytest.mark.parametrize(
    ("roster", "message"),
    [
        (b"Points,Colour\n1,red\n", "needs a header"),
        (b"Name,SID\n", "lists no students"),
        (b"Name,SID\nStudent 01,1.23457E+11\n", "line 2: a spreadsheet has rounded"),
        (b"Name,SID\nStudent 01,5\nStudent 02,5\n", "line 3: 5 is listed twice"),
        (b"Name,SID\n01, Student,5\n", "line 2: '5' is in no column"),
        (b'Name,SID\n"Student 01,5\nStudent 02,6\n', "not valid CSV"),
        ("Name\nÉlève 01\n".encode("cp1252"), "line 2: it is not UTF-8"),
    ],
)
def test_a_bad_roster_is_refused_before_any_grading(grade_class, ann_and_bob, roster, message):
    d.save({"roster.csv": roster})
    with pytest.raises(HarnessError, match=message):
        grade_class(ann_and_bob, roster="roster.csv")
    assert not list(Path("grades").glob("*.json"))


def test_a_doubtful_match_is_left_to_the_marker(grade_class):
    names = {"Student 01": 1, "mp1-ann-lee": 1, "lee": 1, "lee (1)": 2}
    files = {f"{name}.zip": d.zipped(d.work(name), day) for name, day in names.items()}
    roster = "Name,Username\nStudent 01,one\nStudent 01,two\nStudent 02,lee\nStudent 03,ann-lee\n"
    d.save({"roster.csv": roster})
    grade_class(d.save(files, "class"), roster="roster.csv")
    own = {"lee": "lee (1)", "ann-lee": "mp1-ann-lee"}
    assert d.column("submission") == own | {"one": "", "two": "", "Student 01": "Student 01"}
    assert "could belong to one or two" in d.column("notes")["Student 01"]
    assert "lee is also theirs" in d.column("notes")["lee"]
    override("one,submission,two,Partners", "two,submission,Student 01,", "lee,submission,lee,")
    grade_class()
    assert d.column("submission") == own | {"one": "Student 01", "two": "Student 01", "lee": "lee"}


@pytest.mark.parametrize(
    ("uploads", "marks"),
    [
        (["lee", "kim-lee"], ["60", "0", "0"]),
        (["kim-lee", "ann"], ["", "60", "60"]),
        (["lee", "mp1_lee_final (2)"], ["0", "0", "0"]),
        (["softmax-lee", "softmax-ann"], ["60", "0", "0"]),
        (["mary-ann", "lee"], ["0", "", ""]),
        (["ann_bob", "lee_ann"], ["", "60", "60"]),
        (["mp1-team-red", "lee"], ["0", "60", "60"]),
        (["leeal_7_1_mp1", "leeal_8_2_mp1"], None),  # two accounts in Canvas
    ],
)
def test_a_guess_at_whose_work_it_is_gives_no_mark(grade_class, uploads, marks):
    """The first upload earns 60, and the second, which is newer, earns 0 unless it is ann's."""
    first, second = uploads
    files = {f"{first}.zip": d.zipped(d.work(first))}
    files[f"{second}.zip"] = d.zipped(d.work(second, "passed" if second == "ann" else "failed"), 2)
    d.save({"roster.csv": "Name,Username,Team\nAl Lee,lee,\nAnn Wu,ann,Red\nBo Li,bob,Red\n"})
    grade_class(d.save(files, "class"), roster="roster.csv")
    if marks:
        assert list(d.column("MP1", "grades/gradebook.csv").values()) == marks
    else:
        assert not Path("grades/gradebook.csv").exists()


def test_the_marker_settles_a_guess_and_is_told_of_a_line_that_does_nothing(grade_class):
    d.save({"roster.csv": "Username\nlee\nann\n"})
    d.save(d.under("kim-lee", d.work("lee")) | d.under("ann", d.work("ann")), "class")
    override("kim-lee,submission,lee,")
    lee, _, stray = grade_class("class", roster="roster.csv")["students"]
    assert "kim-lee may be theirs" in lee["doubts"][0] and "no effect" in stray["doubts"][-1]
    for value, mark in (("kim-lee", "60"), ("none", "0")):
        override(f"lee,submission,{value},")
        assert grade_class()["students"][0]["doubts"] == []
        assert d.column("MP1", "grades/gradebook.csv")["lee"] == mark


def test_a_namesakes_work_does_not_displace_a_students_own(grade_class):
    metadata = d.gradescope_metadata({"submission_1": [1]})
    later = d.gradescope_metadata({"submission_2": [1]}, "2026-03-02 12:00:00 Z")[4:]
    metadata += later.replace("s01@", "other@").replace("05001", "07777")
    files = d.under("submission_1", d.work("own")) | d.under("submission_2", d.work("x", "failed"))
    d.save({"roster.csv": d.canvas_roster([1])})
    export = d.save(files | {"submission_metadata.yml": metadata}, "export")
    assert grade_class(export, roster="roster.csv")["students"][0]["score"] == 60


def test_an_email_address_is_matched_to_its_login_and_a_likeness_holds_a_zero_back(grade_class):
    metadata = d.gradescope_metadata({f"submission_{n}": [n] for n in (1, 2, 3)})
    metadata = metadata.replace("Student 01", "Bob").replace("Student 03", "C Rayner")
    files = {f"submission_{n}/o1_x.py": "# x: passed" for n in (1, 2, 3)}
    d.save({"roster.csv": "Name,Login\nRobert Lee,s01\nAl Wu,s02\nCy Rayner,cy\nDi Fox,di\n"})
    grade_class(
        d.save(files | {"submission_metadata.yml": metadata}, "export"), roster="roster.csv"
    )
    assert list(d.column("MP1", "grades/gradebook.csv").values()) == ["60", "60", "", "0"]


def test_a_later_gradescope_export_withdraws_work_with_other_partners(grade_class):
    d.save({"roster.csv": d.canvas_roster([1, 2, 3])})
    for partners, day, scores in (([1, 2], 5, [60, 60, 0]), ([1, 3], 4, [60, 0, 60])) * 2:
        metadata = d.gradescope_metadata({"submission_1": partners}, f"2026-03-0{day} 12:00:00 Z")
        files = d.under("submission_1", d.work("x")) | {"submission_metadata.yml": metadata}
        grade_class(d.save(files, "export"), roster="roster.csv")
        assert [row["score"] for row in grade_class()["students"]] == scores


def test_grading_one_again_keeps_the_class_its_roster_and_its_assignment(grade_class, canvas):
    grade_class(canvas, roster="roster.csv")
    before = d.column("score")
    again = d.save({d.canvas_name(3, "mp1.zip", upload=2): d.zipped(d.work("s03"))}, "again")
    grade_class(*again.iterdir(), out="grades", assignment=None)
    assert d.column("score") == before | {"s03": "60"}


def test_overrides_outlast_a_regrade_and_are_flagged_once_the_work_changes(
    grade_class, ann_and_bob
):
    add_to_assignment(REPORT)
    grade_class(ann_and_bob)
    assert d.column("pending") == {"ann": "60", "bob": "60"}
    lines = [
        'ann,report,"17,5",Clear charts',
        "Bob,cpu o2,10,",
        "*,CPU O2,40,",
        "ann,adjust,-2,No name",
    ]
    override(*lines)
    written = Path("grades/overrides.csv").read_bytes()
    rows = grade_class(ann_and_bob, fresh=True)["students"]
    assert [(row["score"], row["pending"], row["doubts"]) for row in rows] == [
        (115.5, 0, []),
        (10, 20, []),
    ]
    assert Path("grades/overrides.csv").read_bytes() == written
    assert "The marker gave 17.5. Clear charts" in Path("grades/ann.txt").read_text()

    d.save({"class/ann/report.pdf": "second"})
    for _ in range(2):
        ann, bob = grade_class(ann_and_bob)["students"]
        assert (ann["score"], len(ann["doubts"]), bob["doubts"]) == (115.5, 3, [])
    override(lines[0] + " (read again)", *lines[1:])
    assert not any("line 2" in doubt for doubt in grade_class()["students"][0]["doubts"])


def test_an_override_is_about_the_work_that_was_stored_when_it_was_written(
    grade_class, ann_and_bob
):
    grade_class(ann_and_bob)
    override("ann,CPU O2,5,")
    d.save(d.work("ann again", "passed", "passed"), "class/ann")
    assert "has changed since" in grade_class(ann_and_bob)["students"][0]["doubts"][0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cy,adjust,1,x", "no student or submission is called cy"),
        ("ann,CPU O9,1,", "There are CPU O1, CPU O2, adjust"),
        ("ann,CPU O2,41,", "earns 0 to 40"),
        ("ann,CPU O2,nan,", "expected points"),
        ("ann,adjust,1,", "needs a comment"),
        ("ann,due,2026-03-09,", r"needs a \[late\] table"),
    ],
)
def test_a_bad_override_names_its_line(grade_class, ann_and_bob, line, message):
    override(line)
    with pytest.raises(HarnessError, match=f"overrides.csv, line 2: .*{message}"):
        grade_class(ann_and_bob)


def test_edits_to_the_table_become_overrides_and_other_edits_are_kept(grade_class, ann_and_bob):
    override("bob,adjust,-1,Late report")
    grade_class(ann_and_bob)
    edit_table("ann", **{O2: "12,5", "notes": "ask her about O2", "seen by": "TA 1"})
    edited = Path("grades/grades.csv").read_bytes()
    Path("grades/bob.txt").write_text("Come and see me.")
    grade_class(ann_and_bob, fresh=True)
    edit_table("bob", score="33")
    for _ in range(2):
        grade_class(ann_and_bob)
        assert d.column("score") == {"ann": "72.5", "bob": "33"}
        assert d.column("notes")["ann"] == "ask her about O2 seen by: TA 1"
    assert len(d.read_csv("grades/overrides.csv")) == 5
    assert "ask her" not in Path("grades/ann.txt").read_text()
    assert Path("grades/edited/grades-1.csv").read_bytes() == edited
    assert Path("grades/edited/bob-1.txt").read_text() == "Come and see me."


def test_the_first_releases_grades_and_a_markers_edit_to_them_stay(grade_class, ann_and_bob):
    stored = json.loads((RELEASED / "grades/ann.json").read_text())
    d.save({"grades/grades.csv": "submission,score,max_score,pending,status\nann,9,100,0,graded\n"})
    shutil.copy(RELEASED / "grades/ann.json", "grades")
    grade_class("class/bob", out="grades", assignment=str(RELEASED / "assignment.toml"))
    ann, bob = d.read_csv("grades/grades.csv")
    assert (ann["score"], bob["submission"]) == ("9", "bob")
    assert all(float(ann[item["name"]]) == item["score"] for item in stored["items"])
    assert json.loads(Path("grades/ann.json").read_text()) == stored


def test_lateness_is_counted_on_the_courses_clock(grade_class):
    times = {
        1: "Saturday, 7 March 2026, 11:59 PM",
        2: "Sunday, 8 March 2026, 12:00 AM",
        3: "2026-03-08 05:59:30 UTC",  # 23:59 in Chicago
        4: "2026-03-09 05:30 UTC",  # 00:30 on the 9th, as the clocks have gone forward
        5: "Thursday, 12 March 2026, 9:00 AM",
        6: "Thursday, 12 March 2026, 9:00 AM",
    }
    files = {f"{d.moodle_name(n)}/o1_x.py": "# x: passed" for n in times}
    d.save({"roster.csv": d.moodle_roster(times, times)})
    grade_class(d.save(files, "class"), roster="roster.csv")
    add_to_assignment(LATE)
    override("s06,due,2026-03-11,Extension")
    result = grade_class("class")
    assert result["printed"].count("(stored)") == 6
    assert [(row["days_late"], row["score"]) for row in result["students"]] == [
        *[(0, 60), (1, 54), (0, 60), (2, 48), (5, 0), (1, 54)]
    ]
    override("s06,due,03/04/2026,")
    with pytest.raises(HarnessError, match=r"line 2: .* day or its month first"):
        grade_class()


def test_canvass_late_mark_asks_for_a_time(grade_class, canvas):
    add_to_assignment(LATE)
    on_time, late, *_ = grade_class(canvas, roster="roster.csv")["students"]
    assert on_time["doubts"] == [] and "not how late" in late["doubts"][0]
    override("1002,submitted,2026-03-09 10:00,")
    late = grade_class()["students"][1]
    assert (late["score"], late["doubts"]) == (48, [])


def test_two_runs_do_not_share_a_folder(grade_class, ann_and_bob):
    with GradeFolder(Path("grades")).locked(), pytest.raises(HarnessError, match="another"):
        grade_class(ann_and_bob)


def test_a_folder_belongs_to_one_assignment(grade_class, ann_and_bob):
    grade_class(ann_and_bob)
    table = Path("grades/grades.csv").read_bytes()
    shutil.copytree("class", "next")
    d.save({"copy.toml": d.ASSIGNMENT, "a.toml": d.ASSIGNMENT.replace("MP1", "MP2")})
    for paths, rules in ((["next"], "a.toml"), ([], "a.toml"), (["next"], "copy.toml")):
        with pytest.raises(HarnessError, match="its own --out"):
            grade_class(*paths, assignment=rules)
    assert Path("grades/grades.csv").read_bytes() == table
    grade_class(same_assignment=True)
    assert grade_class()["grades"] == []


def test_only_a_change_of_the_rules_regrades_stored_work(grade_class, ann_and_bob):
    grade_class(ann_and_bob)
    Path("a.toml").write_text(d.ASSIGNMENT.replace('"t"', '"Reworded."') + REPORT)
    assert grade_class()["grades"] == []
    shutil.rmtree("class")
    Path("a.toml").write_text(d.ASSIGNMENT.replace("60", "50"))
    assert [row["score"] for row in grade_class()["students"]] == [50, 0]


def test_a_table_without_stamps_undoes_no_regrade(grade_class, ann_and_bob):
    grade_class(ann_and_bob)
    old = [row | {"stamp": ""} for row in d.read_csv("grades/grades.csv")]
    grade_class(d.save(d.work("bob", "passed", "pending"), "late/bob"), out="grades")
    old[1] |= {O2: "7", "score": "7"}
    with Path("grades/grades.csv").open("w", newline="") as file:
        csv.writer(file).writerows([old[0], *(row.values() for row in old)])
    assert [row["score"] for row in grade_class()["students"]] == [60, 67]


def test_a_regrade_counts_over_gradescopes_export_and_is_as_late(grade_class):
    add_to_assignment(LATE)
    metadata = d.gradescope_metadata({"submission_1": [1]}, "2026-03-08 12:00:00 -0500")
    files = d.under("submission_1", d.work("old", "failed")) | {"submission_metadata.yml": metadata}
    d.save({"roster.csv": d.canvas_roster([1])})
    grade_class(d.save(files, "export"), roster="roster.csv")
    grade_class(d.save(d.work("new"), "late/s01"), out="grades")
    assert grade_class("export")["students"][0]["score"] == 54


@pytest.mark.parametrize(
    ("heading", "cell", "score"),
    [
        *[("Team", cell, "0") for cell in ("N/A", "none", "--", "0", "No team", "Thu 2pm", "Lab4")],
        *[("Group", cell, "0") for cell in ("Default group", "Section B")],
        ("Group", "B", ""),
        *[("Team", cell, "0") for cell in ("Tuesday lab", "not in a team yet", "No partner")],
        *[("Team", cell, "") for cell in ("Lab Rats", "No Cache Misses", "no team for this one")],
        ("Team", "Team Lab Rats", "60"),
        *[("Group", "Team 2", "60"), ("Team", "B", "60"), ("Team name", "Nobody Knows", "60")],
    ],
)
def test_only_a_plain_team_shares_its_work(grade_class, ann_and_bob, heading, cell, score):
    d.save({"roster.csv": f"Username,{heading}\nann,{cell}\nbob,\ncy,{cell}\n"})
    cy = grade_class(ann_and_bob, roster="roster.csv")["students"][2]
    assert (d.column("MP1", "grades/gradebook.csv")["cy"], bool(cy["doubts"])) == (score, not score)
    override("cy,submission,none,")
    grade_class()
    assert d.column("MP1", "grades/gradebook.csv")["cy"] == "0"


@pytest.mark.parametrize(
    ("lines", "scores"),
    [
        (["ann,CPU O2,5,"], [65, 65]),
        (["cy,CPU O2,5,"], [65, 65]),
        (["cy,CPU O2,3,", "ann,CPU O2,5,"], [65, 63]),
        (["only ann,CPU O2,5,"], [65, 60]),
        (["ann,adjust,-1,x"], [59, 60]),
        (["ann,score,3,"], [3, 60]),
        (["Team of ann,adjust,-1,x"], [59, 59]),
        (["1,score,3,"], [3, 3]),
        (["ann,adjust,-1,x", "cy,adjust,-1,x"], [59, 59]),
        (["cy,adjust,-1,x"], [60, 59]),
    ],
)
def test_an_override_reaches_a_partner_without_their_own(grade_class, ann_and_bob, lines, scores):
    d.save({"roster.csv": "Username,Team\nann,1\ncy,1\nbob,2\n"})
    override(*lines)
    ann, cy, _ = grade_class(ann_and_bob, roster="roster.csv")["students"]
    assert [ann["score"], cy["score"]] == scores
    assert any("differ" in note for note in ann["notes"]) == (scores[0] != scores[1])


def test_a_score_typed_into_one_row_changes_no_other(grade_class, ann_and_bob):
    d.save({"roster.csv": "Username,Team\nann,1\ncy,1\nbob,2\n"})
    grade_class(ann_and_bob, roster="roster.csv")
    table = Path("grades/grades.csv")
    table.write_bytes(table.read_bytes().replace(b"ann,ann,ann,60", b"ann,ann,ann,3"))
    assert [row["score"] for row in grade_class()["students"]] == [3, 60, 0]


def test_a_name_that_may_mean_the_student_or_the_team_awaits_the_marker(grade_class, ann_and_bob):
    d.save({"roster.csv": "Username,Team\nann,1\ncy,1\nbob,2\n"})
    override("ann,adjust,-1,x")
    (doubt,) = grade_class(ann_and_bob, roster="roster.csv")["students"][1]["doubts"]
    assert "`team of ann` or `only ann`" in doubt
    override("only ann,adjust,-1,x")
    assert [(row["score"], row["doubts"]) for row in grade_class()["students"][:2]] == [
        (59, []),
        (60, []),
    ]


def readable(name, content):
    """Each text in feedback.zip, by the name of the file that holds it."""
    if not name.endswith(".zip"):
        return content.decode()
    return zipfile.ZipFile(io.BytesIO(content)).read("feedback.txt").decode()


@pytest.mark.parametrize("item", ["adjust", "score", "CPU O2"])
@pytest.mark.parametrize("lms", ["canvas", "moodle", "none"])
def test_a_comment_under_a_students_name_is_read_by_nobody_else(grade_class, lms, item):
    lines = d.canvas_roster([1, 2]).splitlines()
    cells = ["Team", "", "", "Red", "Red"]
    with_teams = [f"{line},{cell}" for line, cell in zip(lines, cells, strict=True)]
    roster, upload = {
        "canvas": ("\n".join(with_teams), d.canvas_name(1, "mp1.zip")),
        "moodle": (
            d.moodle_roster([1, 2], groups={1: "Red", 2: "Red"}),
            "Red_7_assignsubmission_file/a.zip",
        ),
        "none": ("Username,Team\ns01,Red\ns02,Red\n", "s01.zip"),
    }[lms]
    d.save({"roster.csv": roster, f"class/{upload}": d.zipped(d.work("both"))})
    override(f"s01,{item},5,SECRET", "Red,CPU O1,7,For both")
    grade_class("class", roster="roster.csv")
    with zipfile.ZipFile("grades/feedback.zip") as bundle:
        texts = {name: readable(name, bundle.read(name)) for name in bundle.namelist()}
    (own,) = [name for name, text in texts.items() if "SECRET" in text]
    assert own in ("s01.txt", "s01@example.edu.txt")
    assert all("For both" in text for text in texts.values())


@pytest.mark.parametrize("heading", ["Student Number", "Net ID", "Andrew ID", "Student #"])
def test_a_roster_has_its_own_ids_and_rows_that_are_no_students(grade_class, ann_and_bob, heading):
    lines = [f"Name,{heading},Phone number", "(text),(text),", "A,ann,1", "Mean,bob,2", "Total,2,"]
    d.save({"roster.csv": "\n".join(lines)})
    assert len(grade_class(ann_and_bob, roster="roster.csv")["warnings"]) == 2
    assert [list(row.values()) for row in d.read_csv("grades/gradebook.csv")] == [
        ["A", "ann", "60"],
        ["Mean", "bob", "0"],
    ]


def test_times_are_read_as_people_mean_them(grade_class):
    add_to_assignment(LATE)
    days_late = {
        "2026/03/07 11:30:00 PM UTC-6": 0,
        "2026/03/08 12:30:00 AM GMT-06:00": 1,
        "2026-03-08 11:00 (UTC+5:30)": 0,
        "2026-03-08 00:30 CST": 1,
        "3/19/2026": 12,
        "3/9/26 10:00": 2,  # in the order that the line above shows
    }
    roster = ["Username,Submitted", *(f"s{n},{time}" for n, time in enumerate(days_late))]
    d.save({f"class/s{n}/o1_x.py": "" for n in range(6)} | {"roster.csv": "\n".join(roster)})
    override("s0,due,2026-03-02,It was granted before the deadline moved")
    rows = grade_class("class", roster="roster.csv")["students"]
    assert [row["days_late"] for row in rows] == list(days_late.values())


def test_a_teams_extension_does_not_shorten_a_members(grade_class, ann_and_bob):
    add_to_assignment(LATE)
    d.save({"roster.csv": "Username,Team,Submitted\nann,Red,2026-03-11\ncy,Red,\n"})
    lines = "ann,due,2026-03-20,", "ann,due,2026-03-10,Corrected", "cy,due,2026-03-09,"
    override(*lines, "Red,due,2026-03-08,")
    rows = grade_class(ann_and_bob, roster="roster.csv")["students"]
    assert [row["days_late"] for row in rows[:2]] == [1, 1]


def test_what_is_typed_and_does_not_count_is_named(grade_class, ann_and_bob):
    add_to_assignment(LATE)
    grade_class(ann_and_bob)
    edit_table("ann", **{O2: "6", "late_penalty": "1"})
    assert "late_penalty changes nothing" in grade_class()["warnings"][0]
    override("bob,CPU O1,3,")  # from a copy that was opened before that run
    assert grade_class()["warnings"][0].endswith("add them again: ann,CPU O2,6")


def test_a_folder_of_regrades_stands_and_lost_sources_give_no_zero(grade_class, ann_and_bob):
    d.save(d.work("cy"), "class/cy")
    grade_class(ann_and_bob)
    grade_class(d.save(d.under("ann", d.work("a")) | d.under("bob", d.work("b")), "late"))
    assert [row["score"] for row in grade_class(ann_and_bob)["students"]] == [60, 60, 60]
    shutil.rmtree("grades/.gemmladder/sources")
    assert grade_class(ann_and_bob, status=2)["students"][1]["status"] == "error"


def test_a_regrade_stands_until_the_class_has_newer_work(grade_class, ann_and_bob):
    grade_class(ann_and_bob)
    grade_class(d.save(d.work("bob, mended"), "late/bob"), out="grades")
    result = grade_class(ann_and_bob, fresh=True)
    assert (result["students"][1]["score"], "keeps its regrade" in result["printed"]) == (60, True)
    d.save(d.work("bob, again", "failed"), "class/bob")
    assert grade_class(ann_and_bob)["students"][1]["score"] == 0
