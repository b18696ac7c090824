"""Writes each study's chart and table."""

from collections.abc import Iterable
from pathlib import Path

from gemmladder.files import file_stem, write_atomically
from gemmladder.report import charts, tables
from gemmladder.report.view import View


def write_report(views: Iterable[View], folder: Path) -> list[Path]:
    written: list[Path] = []
    for view in views:
        stem = f"{file_stem(view.plan.track)}_{view.plan.study}"
        stem += "_counted" * (folder / f"{stem}.csv" in written)
        table = tables.table_of(view)
        contents = {
            **charts.render(view),
            "md": tables.as_markdown(table).encode(),
            "csv": tables.as_csv(table).encode(),
        }
        for extension, content in contents.items():
            path = folder / f"{stem}.{extension}"
            write_atomically(path, content)
            written.append(path)
    return written
