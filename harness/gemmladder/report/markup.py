"""The Markdown of a note, with its maths, images, footnotes and code. It never holds raw HTML."""

import base64
import hashlib
import html
import mimetypes
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

import pygments
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

MAX_IMAGE_BYTES = 2**24
IMAGE_TYPES = (".png", ".jpg", ".jpeg", ".gif", ".svg")
MATH_POINTS = 10.5
MAX_TEX_LENGTH = 5000
# TeX that latex2mathml does not know or would set wrongly, with what it sets rightly.
_RESPELLINGS = {
    r"\\(?:begin|end)\{equation\*?\}|\\label\{[^}]*\}|\\nonumber\b": "",
    r"\\not\s*=": r"\\ne ",
    r"\\not\s*<": r"\\nless ",
    r"\\not\s*>": r"\\ngtr ",
    r"\\not\s*\\in\b": r"\\notin ",
    r"\\b?mod\b": r"\\;\\text{mod}\\;",
    r"(?<=\d)%": r"\\%",  # a percentage, which would otherwise begin a comment
}


def _highlighted(code: str, language: str, attributes: str) -> str:
    try:
        lexer = get_lexer_by_name(language)
    except ClassNotFound:
        return ""  # it is then escaped as plain code
    return pygments.highlight(code, lexer, HtmlFormatter(nowrap=True, noclasses=True))


def _parser() -> MarkdownIt:
    # Imported late, since a borrowed GPU machine lacks them and draws only charts.
    from mdit_py_plugins.amsmath import amsmath_plugin
    from mdit_py_plugins.dollarmath import dollarmath_plugin
    from mdit_py_plugins.footnote import footnote_plugin

    parser = MarkdownIt("commonmark", {"html": False, "highlight": _highlighted}).enable("table")
    dollarmath_plugin(
        parser, allow_labels=False, allow_space=False, allow_digits=False, double_inline=True
    )
    return parser.use(amsmath_plugin).use(footnote_plugin)


_MATHS = ("math_inline", "math_inline_double", "math_block", "amsmath")


class Formula(NamedTuple):
    svg: str = ""
    depth: float = 0  # how many points of it lie below the line
    mistake: str = ""  # why there is no picture


@cache
def formula(tex: str, is_inline: bool) -> Formula:
    """latex2mathml reads the TeX, and ziamath sets it as outlines, which need no font."""
    from ziamath.config import config  # they load a font, which few reports need
    from ziamath.zmath import Latex

    if len(tex) > MAX_TEX_LENGTH:
        return Formula(mistake=f"it is over {MAX_TEX_LENGTH} characters long")
    config.svg2 = False  # which Typst does not draw
    try:
        typeset = Latex(_respelt(tex), size=MATH_POINTS, inline=is_inline)
        picture = typeset.svgxml()
    except Exception:  # the two raise many kinds, with nothing to tell an author
        return Formula(mistake="it is not valid TeX, or not of a kind that can be set")
    for element in typeset.mathml.iter():
        if command := re.search(r"\\[a-zA-Z]+", element.text or ""):
            return Formula(mistake=f"{command[0]} is unknown")
    _, top, width, height = map(float, picture.attrib["viewBox"].split())
    picture.attrib |= {"width": f"{width}pt", "height": f"{height}pt"}
    return Formula(ElementTree.tostring(picture, encoding="unicode"), top + height)


def _respelt(tex: str) -> str:
    for pattern, replacement in _RESPELLINGS.items():
        tex = re.sub(pattern, replacement, tex)
    tex = re.sub(r"\\text[a-z]*\{[^{}]*\}", lambda text: re.sub(r"\\([_%&#])", r"\1", text[0]), tex)
    return " ".join(tex.split())


def with_fences_closed(markdown: str) -> str:
    """An open one would turn all that follows the note into code."""
    *_, last = _parser().parse(f"{markdown}\n\nend")
    return f"{markdown.rstrip()}\n{last.markup}\n" if last.type == "fence" else markdown


def overfull_rows(markdown: str) -> Iterator[int]:
    """Yield the line of each row that has more cells than its table, which drops the last."""
    lines = markdown.split("\n")
    columns = 0
    for token in _parser().parse(markdown):
        if token.type == "table_open":
            columns = 0
        elif token.type == "tr_open" and token.map:
            cells = len(re.split(r"(?<!\\)\|", lines[token.map[0]].strip("> \t|")))
            columns = columns or cells
            if cells > columns:
                yield token.map[0] + 1


def _tokens(markdown: str) -> Iterator[tuple[Token, int]]:
    """Each with the line on which its block starts."""
    line = 1
    for block in _parser().parse(markdown):
        line = block.map[0] + 1 if block.map else line
        offset = 0
        for token in [block, *(block.children or ())]:
            offset += token.type in ("softbreak", "hardbreak")
            yield token, line + offset


def images_of(markdown: str, note: Path, warnings: list[str]) -> dict[str, tuple[str, bytes]]:
    """Each target, with its name in the report and its content. It also tries every formula."""
    images = {}
    for token, line in _tokens(markdown):
        place = f"{note}, line {line}"
        if token.type in _MATHS:
            if mistake := formula(token.content, token.type == "math_inline").mistake:
                warnings.append(f"{place}: a formula is shown as it was typed, since {mistake}")
        elif token.type == "image":
            target = unquote(str(token.attrs["src"]))
            try:
                images[target] = _image(note.parent / target, target)
            except (ValueError, OSError) as error:
                warnings.append(f"{place}: {error}")
    return images


def _image(path: Path, target: str) -> tuple[str, bytes]:
    if not path.is_file():
        raise ValueError(f"there is no image {target}. Name a file, from the note's own folder")
    if path.suffix.lower() not in IMAGE_TYPES or path.stat().st_size > MAX_IMAGE_BYTES:
        raise ValueError(f"{target} must be under 16 MiB, and end in {', '.join(IMAGE_TYPES)}")
    content = path.read_bytes()
    return f"images/{hashlib.sha256(content).hexdigest()[:12]}{path.suffix.lower()}", content


def _data(content: bytes, name: str) -> str:
    return f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(content).decode()}"


def as_html(markdown: str, images: Mapping[str, bytes]) -> str:
    def maths(renderer: Any, tokens: list[Token], index: int, *rest: Any) -> str:
        token = tokens[index]
        svg, depth, mistake = formula(token.content, token.type == "math_inline")
        if mistake:
            return f"<code>{html.escape(token.content)}</code>"
        kind = "formula" if token.type == "math_inline" else "equation"
        place = f'class="{kind}" style="vertical-align: {-depth}pt"'
        return (
            f'<img {place} alt="{html.escape(token.content)}" src="{_data(svg.encode(), "a.svg")}">'
        )

    def image(renderer: Any, tokens: list[Token], index: int, *rest: Any) -> str:
        name, text = str(tokens[index].attrs["src"]), html.escape(tokens[index].content)
        if name not in images:
            return f"<em>[missing image: {html.escape(unquote(name))}]</em>"
        return f'<img class="own" alt="{text}" src="{_data(images[name], name)}">'

    parser = _parser()
    for kind, rule in (dict.fromkeys(_MATHS, maths) | {"image": image}).items():
        parser.add_render_rule(kind, rule)
    # Each note numbers its footnotes from 1, so their anchors need a prefix of its own.
    return parser.render(markdown, {"docId": hashlib.sha256(markdown.encode()).hexdigest()[:6]})


def as_tree(markdown: str, images: Mapping[str, bytes]) -> dict[str, Any]:
    """For the PDF's template. A footnote's text is the child of its mark."""
    root = SyntaxTreeNode(_parser().parse(markdown))
    footnotes = {node.meta["id"]: node for node in root.walk() if node.type == "footnote"}

    def tree(node: SyntaxTreeNode) -> dict[str, Any]:
        is_mark = node.type == "footnote_ref" and node.meta["id"] in footnotes
        children = footnotes.pop(node.meta["id"]).children if is_mark else node.children
        fields = {"type": node.type, "text": node.content, "language": node.info, **node.attrs}
        if node.type in _MATHS:
            is_inline = node.type == "math_inline"
            typeset = formula(node.content, is_inline)
            fields["type"] = "math_inline" if is_inline else "math_block"
            if not typeset.mistake:
                fields |= {"svg": typeset.svg, "depth": typeset.depth}
        elif node.type == "image":
            fields["src"] = unquote(str(node.attrs["src"]))
            fields["is_missing"] = fields["src"] not in images
        return fields | {"children": list(map(tree, children))}

    blocks = (node for node in root.children if node.type != "footnote_block")
    return {"type": "root", "children": list(map(tree, blocks))}
