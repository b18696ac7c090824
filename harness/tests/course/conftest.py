import json
import re
from pathlib import Path

import pytest

from course.downloads import ASSIGNMENT
from gemmladder.cli import grading
from gemmladder.course import graders
from gemmladder.course.assignment import awards
from gemmladder.course.grades import Grade, Item
from gemmladder.worker.confinement import Found


def mark_by_comment(job):
    """Stands in for running the kernels: `# ann: passed` in cpu/o1_x.py passes CPU O1."""
    files = {name: bytes.fromhex(content).decode() for name, content in job.files.items()}
    items = []
    for track, ladder in job.assignment.tracks.items():
        for level in ladder.levels:
            pattern = rf"({track}/)?o{level.level}_\w+\.py"
            text = next((files[name] for name in files if re.fullmatch(pattern, name)), "")
            said = re.search(r"# (.+): (passed|pending|failed)", text)
            line, status = said.groups() if said else ("Not written.", "failed")
            items += [Item.of(track, level.level, one, status, [line]) for one in awards(level)]
    return Grade.of(job.name, items)


@pytest.fixture
def grade_class(monkeypatch, capsys):
    """`gemmladder grade --json`, in this process and with no kernel run, so that it is quick."""
    monkeypatch.setattr(graders, "run_job", mark_by_comment)
    monkeypatch.setattr(grading, "hide_memory", lambda: None)
    monkeypatch.setattr(graders, "find_sandbox", lambda: Found("Landlock"))  # nothing is run
    Path("a.toml").write_text(ASSIGNMENT)
    rules = str(Path("a.toml").resolve())

    def run(*paths, assignment=rules, status=0, **flags):
        flags |= {name: Path(flags[name]) for name in ("out", "roster", "starter") if name in flags}
        command = grading.GradeCommand(
            paths=list(map(Path, paths)), assignment=assignment, json=True, **flags
        )
        assert command.run() == status
        printed = capsys.readouterr()
        return json.loads(printed.out) | {"printed": printed.err}

    return run
