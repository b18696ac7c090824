"""The fields of title.md."""

import re
from collections import defaultdict

from gemmladder.report.words import listed

_LINE = re.compile(r"\W*(?P<key>\w[\w ()]*?)\W*?:\**[ \t]*(?P<value>.*?)\s*")
# What each field may be called, in lower case and without spaces.
_KEYS = {
    "title": "title",
    "author": r"(author|name)(s|\(s\)?)?",
    "id": r"(net|student)?id(s|\(s\)?)?",
    "date": "date",
    "sections": "sections",
    "without": "without",
}


def cover_fields(text: str, warnings: list[str]) -> dict[str, str]:
    """Partners may each have a line of their own. A line that is not used gets a warning."""
    values = defaultdict(list)
    for line in filter(str.strip, text.splitlines()):
        found = _LINE.fullmatch(line)
        key = found["key"].lower().replace(" ", "") if found else ""
        field = next((name for name, pattern in _KEYS.items() if re.fullmatch(pattern, key)), None)
        if not (found and field):
            warnings.append(
                f"title.md: the line {line.strip()!r} is left out. Each line must begin with "
                "Title:, Author:, ID:, Date:, Sections: or Without:"
            )
        elif found["value"]:
            values[field].append(found["value"])
    return {
        field: listed(given) if field in ("author", "id") else ", ".join(given)
        for field, given in values.items()
    }
