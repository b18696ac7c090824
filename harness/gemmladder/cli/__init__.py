"""The command line. Commands import what they need only when they run, to keep `--help` quick."""

from typing import NoReturn


def main() -> NoReturn:
    from gemmladder.cli.app import app
    from gemmladder.cli.launch import launch

    launch(app, "gemmladder")
