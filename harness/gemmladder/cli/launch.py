"""Runs a command, and turns whatever goes wrong into a message and an exit status."""

import json
import signal
import sys
import traceback
from typing import NoReturn

import typer

from gemmladder.errors import HarnessError


def launch(app: typer.Typer, name: str) -> NoReturn:
    arguments, passed_on = _split_at_script(sys.argv[1:])
    arguments = _join_sizes(arguments)
    debug = "--debug" in arguments  # accepted anywhere on the line
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    signal.signal(signal.SIGINT, _interrupt)
    try:
        command = typer.main.get_command(app)
        rest = [argument for argument in arguments if argument != "--debug"]
        sys.exit(command.main(rest + passed_on, name, standalone_mode=False, obj=debug) or 0)
    except _Interrupted:
        _complain("interrupted", arguments, status=130)
    except Exception as error:
        if debug:
            traceback.print_exc()
        _complain(_explain(error, name), arguments, status=2)


class _Interrupted(BaseException):
    """Ctrl-C, in a form that Typer does not swallow."""


def _interrupt(*_: object) -> NoReturn:
    raise _Interrupted


def _explain(error: Exception, name: str) -> str:
    if isinstance(error, HarnessError):
        return str(error)
    if hasattr(error, "format_message"):  # a usage error, from whichever Click this Typer uses
        return f"{error.format_message()} See `{name} --help`."
    return f"{type(error).__name__}: {error}. --debug shows where"


def _complain(message: str, arguments: list[str], status: int) -> NoReturn:
    print(f"gemmladder: {message}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"status": "error", "error": message}))
    sys.exit(status)


def _split_at_script(arguments: list[str]) -> tuple[list[str], list[str]]:
    """What follows `emulate SCRIPT` is the script's own business."""
    words = [n for n, word in enumerate(arguments) if not word.startswith(("-", "trn"))]
    if len(words) > 1 and arguments[words[0]] == "emulate":
        return arguments[: words[1]], arguments[words[1] :]
    return arguments, []


def _join_sizes(arguments: list[str]) -> list[str]:
    """Let `--sizes 100 1000` mean `--sizes 100,1000`."""
    joined: list[str] = []
    for argument in arguments:
        if joined[-2:-1] == ["--sizes"] and argument.rstrip(",").isdigit():
            joined[-1] += f",{argument}"
        else:
            joined.append(argument)
    return joined
