"""How each LMS says whose a file is."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from gemmladder.course.grades import Author, Receipt
from gemmladder.course.intake.tree import File, Folder, Node, Refused, reading
from gemmladder.errors import HarnessError

GRADESCOPE_METADATA = "submission_metadata.yml"
MAX_METADATA_BYTES = 2**28

_ID = "[1-9][0-9]{0,17}"
# doejane_LATE_1234_98765_mp1.zip holds the user's id and then the file's.
_CANVAS = re.compile(
    rf"(?:(?P<name>[^ .-]*?)_)??(?P<late>(?:LATE|late)_)?(?P<user>{_ID}|anon_[A-Za-z0-9]{{5}})_"
    rf"(?:(?P<number>{_ID})_(?P<file>.+)|(?P<entry>(?:text|link)\.html))"
)
# Canvas leaves the number at the end of a name, so Team_3 gives team_3_1234_98765_mp1.zip.
_CANVAS_AFTER_A_NUMBER = re.compile(_CANVAS.pattern.replace("[^ .-]*?)_)??", r"[^ .-]*?_\d+)_)", 1))
# Jane Doe_1234_assignsubmission_file is a folder, or the start of each file's name.
_MOODLE = re.compile(
    rf"(?P<name>.+?)(?:_(?P<user>{_ID}))?_assignsubmission_(?P<kind>[a-z]+)(?:_(?P<file>.*))?"
)
# Canvas shows feedback under the name of an upload, so that decides its format. The best is first.
_FEEDBACK_FORMATS = ("zip", "py|cpp|cu|txt|md", "tar|tgz|gz|bz2|xz", "pdf")


@dataclass(frozen=True)
class Upload:
    node: Node  # under the name that its student gave it
    number: int = 0  # rises with time, where the LMS counts uploads


@dataclass
class Submission:
    name: str
    receipt: Receipt
    uploads: list[Upload] = field(default_factory=list)
    folder: str = ""  # that it was found in, which tells two of one name apart
    listed_as: str = ""  # its folder in Gradescope's export
    given: Path | None = None  # the argument that led to it, unless it is only stored
    is_alone: bool = False  # the run was given nothing else


@dataclass(frozen=True)
class Known:
    """What the roster and the stored grades say, and a submission therefore cannot change."""

    is_student: Callable[[str], bool] = lambda name: False
    canvas_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the user's id
    is_for_a_class: bool = False  # so a folder that holds one known student is a class of one


def named_by_lms(node: Node, known: Known) -> Submission | None:
    """The LMS writes the start of a name and the student the rest, so the shorter start counts."""
    moodle = _MOODLE.fullmatch(node.name)
    canvas = _canvas_reading(node.name, known) if isinstance(node, File) else None
    if moodle and not (canvas and 0 <= canvas.start("file") <= moodle.end("name")):
        return _from_moodle(node, moodle)
    return _from_canvas(node, canvas) if canvas else None


def _canvas_reading(name: str, known: Known) -> re.Match[str] | None:
    first = _CANVAS.fullmatch(name)
    if not first or first["name"] in known.canvas_names.get(first["user"], ()):
        return first
    second = _CANVAS_AFTER_A_NUMBER.fullmatch(name)
    return second if second and second["user"] in known.canvas_names else first


def _from_canvas(node: Node, found: re.Match[str]) -> Submission:
    name, user = found["name"] or "", found["user"]
    author = Author(name=name, canvas_id=user if user.isdigit() else "")
    receipt = Receipt(lms="canvas", authors=[author], is_late=bool(found["late"]), upload=node.name)
    upload = Upload(replace(node, name=found["file"] or found["entry"]), int(found["number"] or 0))
    receipt.upload_number = upload.number
    return Submission(f"{name}_{user}".lstrip("_"), receipt, [upload])


def _from_moodle(node: Node, found: re.Match[str]) -> Submission:
    author = Author(name=found["name"], moodle_id=found["user"] or "")
    own_name = found["kind"] if isinstance(node, Folder) else found["file"] or node.name
    return Submission(
        "_".join(filter(None, [found["name"], found["user"]])),
        Receipt(lms="moodle", authors=[author]),
        [Upload(replace(node, name=own_name))],
    )


def feedback_rank(upload: str) -> int:
    """How well feedback can come back under that name. Lower is better."""
    suffix = upload.rpartition(".")[2].lower()
    fitting = [rank for rank, one in enumerate(_FEEDBACK_FORMATS) if re.fullmatch(one, suffix)]
    return min(fitting, default=len(_FEEDBACK_FORMATS))


def from_gradescope(metadata: File, siblings: list[Node]) -> tuple[list[Submission], list[Node]]:
    """The submissions that the export lists, and the siblings that it does not."""
    unlisted = {node.name: node for node in siblings if node.name != metadata.name}
    submissions = []
    for folder, record in _read_metadata(metadata).items():
        try:
            authors = [_gradescope_author(person) for person in record[":submitters"]]
            receipt = Receipt(
                lms="gradescope", authors=authors, submitted=record.get(":created_at", "")
            )
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise HarnessError(f"{metadata.name} does not say whose {folder} is") from error
        # The folder's number changes with each resubmission, so it cannot name a grade.
        name = "+".join(sorted(author.label for author in authors)) or folder
        submission = Submission(name, receipt, listed_as=folder)
        if node := unlisted.pop(folder, None):
            number = int(re.sub(r"\D", "", folder) or 0)
            submission.uploads.append(Upload(replace(node, name="submission"), number))
        submissions.append(submission)
    return submissions, list(unlisted.values())


def _gradescope_author(person: dict[str, str]) -> Author:
    ids = [person[key] for key in (":email", ":sid") if person.get(key)]
    return Author(name=person.get(":name", ""), ids=ids)


def _read_metadata(metadata: File) -> dict[str, Any]:
    """The base loader builds no objects, and leaves an id such as 0123 as it is written."""
    if metadata.size > MAX_METADATA_BYTES:
        raise HarnessError(f"{metadata.name} is over the limit of 256 MiB")
    try:
        with reading(metadata.name), metadata.open() as stream:
            document = yaml.load(stream, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (Refused, yaml.YAMLError) as error:
        raise HarnessError(f"{metadata.name} is not as Gradescope wrote it: {error}") from error
    if not isinstance(document, dict):
        raise HarnessError(f"{metadata.name} lists no submissions")
    return document
