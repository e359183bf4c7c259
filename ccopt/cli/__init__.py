"""The command line. Each command imports what it needs only when it runs."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from ccopt.cli.dispatch import add_parser as add_dispatch
from ccopt.cli.flags import attach_values, in_flags
from ccopt.cli.radius import add_parser as add_radius
from ccopt.data.errors import CcoptError
from ccopt.reports.provenance import command_line, version

_BAD_INPUT, _INTERRUPTED, _CLOSED_PIPE = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console can show every name.
    parser = _parser()
    words = attach_values(sys.argv[1:] if argv is None else argv)
    args = parser.parse_args(words, argparse.Namespace(command=command_line(words)))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            code = int(args.run(args))
        sys.stdout.flush()
    except CcoptError as error:
        print(f"ccopt: error: {in_flags(str(error))}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("ccopt: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the exit flushes again.
        return _CLOSED_PIPE
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ccopt",
        description="Chance constraints under Wasserstein ambiguity.",
        epilog="Run 'ccopt COMMAND --help' for a command's arguments.",
    )
    parser.add_argument("--version", action="version", version=f"ccopt {version()}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    add_radius(subparsers)
    add_dispatch(subparsers)
    return parser


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"ccopt: warning: {in_flags(str(message))}", file=sys.stderr)
