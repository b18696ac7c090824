"""A folder of records, one JSON file each. Files are only ever added, and the newest counts."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from gemmladder.files import file_stem, write_atomically
from gemmladder.results.records import FORMAT_VERSION, Check, Plan, Timing

Stored = Check | Timing | Plan
_STORED: TypeAdapter[Stored] = TypeAdapter(Annotated[Stored, Field(discriminator="record")])


class Store:
    def __init__(self, folder: Path, *others: Path) -> None:
        """It writes only to the first. In place of a folder it can read one file."""
        self.folder = folder
        self.checks: dict[str, Check] = {}
        self.timings: dict[str, Timing] = {}
        self.plans: dict[str, Plan] = {}
        self.warnings: list[str] = []
        records = []
        places = (
            [place] if place.is_file() else place.rglob("[!.]*.json") for place in (folder, *others)
        )
        for path in sorted(path for paths in places for path in paths):
            try:
                records.append(_read(path))
            except (OSError, ValueError, RecursionError) as error:
                self.warnings.append(f"{path} {_complaint(error)}. It is left in place, unused.")
        for record in sorted(records, key=lambda record: record.created):
            self._index(record)

    def add(self, record: Stored) -> None:
        subject = record.study if isinstance(record, Plan) else record.kernel.name
        name = f"{record.record}-{file_stem(subject)}-{record.created:%Y%m%dT%H%M%S.%f}.json"
        content = record.model_dump_json(indent=1).encode()
        write_atomically(self.folder / record.track / name, content)
        self._index(record)

    def _index(self, record: Stored) -> None:
        if isinstance(record, Check):
            self.checks[record.key] = record
        elif isinstance(record, Timing):
            self.timings[record.key] = record
        else:
            self.plans[record.key] = record


class _NewerFormat(ValueError):
    pass


def _read(path: Path) -> Stored:
    document = json.loads(path.read_bytes())
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError("it has no format version")
    if version > FORMAT_VERSION:
        raise _NewerFormat(f"has format version {version}, so it needs a newer gemmladder")
    return _STORED.validate_python(document)


def _complaint(error: Exception) -> str:
    if isinstance(error, _NewerFormat):
        return str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"is damaged ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    return f"is damaged ({error})"
