"""The published measurements, and the traces of their kernels, which are not kept here."""

import ast
import contextlib
import csv
import io
import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gemmladder.emulators.nki import stand_in
from gemmladder.emulators.nki.chips import CHIPS
from gemmladder.emulators.nki.session import session
from gemmladder.emulators.nki.trace import Program

TABLE = Path(__file__).with_name("measurements.csv")


class MissingSource(Exception):
    pass


class Case(NamedTuple):
    """A row of the table. docs/methods/npu-timing.md explains its columns."""

    id: str
    chip: str
    repository: str
    commit: str
    path: str
    function: str
    arguments: str
    dtype: str
    settings: str
    measured_us: str
    confidence: str
    published_in: str

    @property
    def kernel(self) -> str:
        """One kernel counts as one source, at any sizes, settings or steps of a search."""
        return f"{self.repository}:{self.path}:{self.function.partition('@')[0]}"


def weights_of(kernels: Sequence[str]) -> np.ndarray:
    counts = Counter(kernels)
    return np.array([1 / counts[kernel] for kernel in kernels])


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """The least value that has that share of the weight at or below it."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order]) >= share * weights.sum() - 1e-9
    return float(values[order][reached.argmax()])


def read_cases(table: Path = TABLE) -> list[Case]:
    with table.open(encoding="utf-8", newline="") as file:
        return [Case(**row) for row in csv.DictReader(file)]


def source_of(case: Case, sources: Path) -> str:
    """`function@L12` is in the string that starts on line 12, and takes `_imports` from a file."""
    source, (_, _, line) = _read(case, case.path, sources), case.function.partition("@L")
    if not line:
        return source
    strings = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    quoted = next(
        str(node.value)
        for node in strings
        if node.lineno == int(line) and "def " in str(node.value)
    )
    return f"{_read(case, json.loads(case.settings)['_imports'], sources)}\n{quoted}"


def _read(case: Case, path: str, sources: Path) -> str:
    """From a git clone at `sources/OWNER/NAME`, or a plain folder that holds the right version."""
    folder = sources / case.repository
    command = ["git", f"--git-dir={folder / '.git'}", "show", f"{case.commit}:{path}"]
    if (folder / ".git").exists():
        shown = subprocess.run(command, capture_output=True, text=True)
        if shown.returncode == 0:
            return shown.stdout
    elif (folder / path).is_file():
        return (folder / path).read_text(encoding="utf-8")
    raise MissingSource(f"{folder} does not hold {path} at {case.commit}")


def trace(case: Case, source: str) -> list[Program]:
    stand_in.install()
    settings = json.loads(case.settings)
    flags, cores = settings.pop("_flags", ""), settings.pop("_cores", None)
    source = source.replace(*settings.pop("_replace", ("", "")))
    settings.pop("_imports", None)
    constants = {name: settings.pop(name) for name in list(settings) if name.isupper()}
    arguments = [_argument(one, case.dtype) for one in json.loads(case.arguments)]
    programs: list[Program] = []
    with session.only_tracing(CHIPS[case.chip], programs), tempfile.TemporaryDirectory() as folder:
        kernel = _load(Path(folder, Path(case.path).name), source, case.function, constants)
        with contextlib.redirect_stdout(io.StringIO()):
            (kernel[cores] if cores else kernel)(*arguments, **settings)
    for program in programs:
        program.prebuilt_descriptors = "--disable-dge" in flags
        program.may_split |= "--lnc=2" in flags
    return programs


def _argument(given: Any, dtype: str) -> Any:
    """A list is a tensor's shape, and `{"float32": shape}` is a tensor of another dtype."""
    if isinstance(given, dict):
        ((dtype, given),) = given.items()
    return np.zeros(given, dtype) if isinstance(given, list) else given


def _load(path: Path, source: str, function: str, constants: dict[str, Any]) -> Any:
    """Only its definitions are run, with those constants in place of its own."""
    lines, tree = source.splitlines(), ast.parse(source)
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if name in constants:
                lines[node.lineno - 1] = f"{' ' * node.col_offset}{name} = {constants[name]!r}"
    path.write_text("\n".join(lines), encoding="utf-8")
    names: dict[str, Any] = {"__name__": path.stem, "__file__": str(path)}
    for statement in ast.parse("\n".join(lines)).body:
        if not isinstance(statement, ast.Expr | ast.For | ast.While | ast.With):
            # A file may import its own project, or PyTorch, for the sake of its tests.
            with contextlib.suppress(ImportError, NameError):
                exec(compile(ast.Module([statement], []), path, "exec"), names)
    return names[function.partition("@")[0]]
