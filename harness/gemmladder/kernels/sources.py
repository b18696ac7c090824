"""A kernel's source files, read without running them."""

import ast
import hashlib
import os
import re
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

from gemmladder.worker.reads import headers

# With one of these in the code, there is no telling which sibling it loads.
DYNAMIC = {"__import__", "import_module", "spec_from_file_location", "run_path", "exec", "glob"}
_PARSING = threading.Lock()  # neither the warning filters nor Python 3.11's parser is thread-safe


def parse(path: Path) -> ast.Module:
    """The file's syntax tree. It is empty for a broken file, which the worker will report."""
    try:
        with _PARSING, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module(body=[], type_ignores=[])


def imported_modules(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    # Numba's CUDA target is as good as another library.
    return {name.partition(".")[0] for name in names} | (names & {"numba.cuda"})


def all_imports(kernel: Path) -> set[str]:
    """Those of the kernel, and of the siblings that it imports."""
    own = imported_modules(parse(kernel))
    return own.union(*(imported_modules(parse(kernel.with_name(f"{name}.py"))) for name in own))


def defined_names(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.Name(id=name, ctx=ast.Store()):
                names.add(name)
            case ast.ImportFrom(names=aliases):
                names |= {alias.asname or alias.name for alias in aliases}
    return names


def identifiers(tree: ast.AST) -> set[str]:
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.alias: "name"}
    return {getattr(node, fields[type(node)]) for node in ast.walk(tree) if type(node) in fields}


def identifiers_from(function: str, statements: list[ast.stmt]) -> set[str]:
    """Those that top-level statements mention, counting a function's only once it is named."""
    reached = {function}
    while due := [
        one for one in statements if not isinstance(one, ast.FunctionDef) or one.name in reached
    ]:
        reached.update(*map(identifiers, due))
        statements = [one for one in statements if one not in due]
    return reached


def source_files(kernel: Path, within: Path | None = None) -> list[Path]:
    """The kernel, and every file that it imports, includes or names, however indirectly.

    A file outside the folder `within` is left out, and is never opened.
    """
    found, pending = {kernel}, [kernel]
    while pending:
        for path in set(_used_by(pending.pop(), kernel.parent)) - found:
            if within is None or path.resolve().is_relative_to(within):
                found.add(path)
                pending.append(path)
    return sorted(found)


def _used_by(path: Path, folder: Path) -> Iterator[Path]:
    if path.suffix == ".py":
        yield from _siblings_used(parse(path), folder)
        yield from filter(Path.is_file, [path.with_suffix(".cu")])
    if path.is_file():
        yield from headers(path)


def source_hash(kernel: Path, within: Path | None = None) -> str:
    digest = hashlib.sha256()
    for path in source_files(kernel, within):
        try:
            content = path.read_bytes()
        except OSError:
            content = b""
        name = os.fsencode(os.path.relpath(path, kernel.parent))
        digest.update(name + hashlib.sha256(content).digest())
    return digest.hexdigest()


def _siblings_used(tree: ast.Module, folder: Path) -> Iterator[Path]:
    for module in imported_modules(tree):
        yield from (folder / module).rglob("*.py")
        yield from folder.glob(f"{module}.py")
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            try:
                if not node.value.startswith("/") and (folder / node.value).is_file():
                    yield folder / node.value
            except (OSError, ValueError):  # too long, or otherwise not a file name
                continue
    if DYNAMIC & identifiers(tree):
        yield from folder.glob("*.py")


def idea(kernel: Path) -> str:
    """The title and the first paragraph of its docstring, or of the comment atop its CUDA."""
    text = ast.get_docstring(parse(kernel)) or ""
    if (cuda := kernel.with_suffix(".cu")).is_file():
        comment = re.match(r"(//.*\n)*", cuda.read_text("utf-8-sig", "replace"))
        text = re.sub(r"(?m)^// ?", "", comment[0] if comment else "") or text
    opening = " ".join(" ".join(text.split("\n\n")[:2]).split()).replace("`", "")
    opening = re.sub(r"^O\d+: | The launcher .*", "", opening)[:600]
    first = opening[:1] if re.match(r"\w+[._]\w", opening) else opening[:1].upper()
    whole_sentences = re.match(r".*\.(?= |$)", opening)
    return first + (whole_sentences[0] if whole_sentences else opening)[1:]


def only_raises(tree: ast.Module, function: str) -> bool:
    """Is the function as a starter leaves it, with nothing but `raise NotImplementedError`?"""
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == function:
            body = node.body[ast.get_docstring(node) is not None :]
            return [ast.unparse(line).partition("(")[0] for line in body] == [
                "raise NotImplementedError"
            ]
    return False
