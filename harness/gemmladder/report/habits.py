"""What programmers and LaTeX users type in a note, as the Markdown that they mean by it.

No line moves, so a warning can still name the right one.
"""

import re

from gemmladder.report import markup

CODE_OR_COMMENT = r"^ {0,3}(```|~~~).*?^ {0,3}\1|(`+)[^`\n].*?\2|(?P<comment><!--.*?-->)"
_MATHS = (
    r"(?P<maths>\$\$(?:(?!\n\s*\n).)+?\$\$"
    r"|(?<![\\\d])\$(?=\S)[^$\n]*[^$\s\\]\$(?!\d)"
    r"|\\begin\{(?P<environment>[a-z*]+)\}.*?\\end\{(?P=environment)\})"
)
_FLAGS = re.DOTALL | re.MULTILINE
_NOT_PROSE = re.compile(f"{CODE_OR_COMMENT}|{_MATHS}", _FLAGS)
_TEX_BRACKETS = re.compile(
    rf"{_NOT_PROSE.pattern}|(?<!\\)\\\((?P<inline>[^\n]+?)\\\)"
    r"|(?<!\\)\\\[(?P<display>(?:(?!\n\s*\n).)+?)\\\]",
    _FLAGS,
)
_MATHS_FENCE = re.compile(r"^```math[ \t]*$(.*?)^```[ \t]*$", _FLAGS)
_MARKS = re.compile(
    rf"{_NOT_PROSE.pattern}|(?P<blank>\n\s*\n)|(?P<stars>(?<!\\)\*+)"
    r"|(?P<keyword>\b__(?:global|device|host|shared|constant|restrict|launch_bounds)__)",
    _FLAGS,
)
_BETWEEN_OPERANDS = re.compile(r"(?<=[\w\])])\*+(?=[\w(\[])", re.ASCII)


def as_meant(text: str) -> str:
    text = markup.with_fences_closed(text)
    text = _MATHS_FENCE.sub(r"$$\1$$", text)
    text = _TEX_BRACKETS.sub(_in_dollars, text)
    text = _NOT_PROSE.sub(_kept_whole, text)
    return _without_accidental_emphasis(text)


def is_in_maths(text: str, place: int) -> bool:
    spans = (found.span() for found in _NOT_PROSE.finditer(text) if found["maths"])
    return any(start < place < end for start, end in spans)


def _in_dollars(found: re.Match[str]) -> str:
    """In Markdown, `\\[1\\]` is only a way to type brackets."""
    if found["inline"]:
        return f"${found['inline'].strip()}$"
    if found["display"] and re.search(r"[\\^_=]", found["display"]):
        return f"$${found['display']}$$"
    return found[0]


def _kept_whole(found: re.Match[str]) -> str:
    """Keep a formula's line from starting a list, and a `|` from ending a table's cell."""
    text = found[0]
    if found["maths"]:
        text = re.sub(r"(?m)^([ \t]*)(?=[-+*] |[-=]+[ \t]*$)", r"\1{}", text)
    before = found.string[: found.start()].rpartition("\n")[2]
    if not before.lstrip().startswith("|"):
        return text
    if found["maths"]:
        text = text.replace(r"\|", r"\Vert{}")
    return re.sub(r"(?<!\\)\|", r"\\|", text)


def _without_accidental_emphasis(text: str) -> str:
    """The stars of `a[i*K]*b` multiply, unless they end an emphasis that began at a word."""
    opened: list[str] = []

    def replace(found: re.Match[str]) -> str:
        if found["keyword"]:
            return found[0].replace("_", r"\_")
        if found["blank"]:
            opened.clear()
        if not found["stars"]:
            return found[0]
        before = text[found.start() - 1 : found.start()]
        after = text[found.end() : found.end() + 1]
        if found[0] in opened and before.strip():
            opened.remove(found[0])
        elif _BETWEEN_OPERANDS.match(text, found.start()):
            return found[0].replace("*", r"\*")
        elif after.strip():
            opened.append(found[0])
        return found[0]

    return _MARKS.sub(replace, text)
