"""Runs one command, and turns every expected failure into a message and an exit status."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from gpud.cli import exits, terminal
from gpud.cli.exits import UsageError
from gpud.cli.invocation import Invocation
from gpud.cli.parser import build_parser
from gpud.config.problems import ConfigError
from gpud.core.addresses import SelectionError
from gpud.host.errors import HostError


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _collect_less()
    words = sys.argv[1:] if argv is None else argv
    as_json = "--json" in words
    try:
        status = _run(words)
        sys.stdout.flush()
    except (UsageError, SelectionError) as error:
        _complain([f"gpud: {error}"], [{"message": str(error)}], as_json)
        return exits.USAGE
    except ConfigError as error:
        problems = error.problems
        _complain([*map(str, problems)], [problem._asdict() for problem in problems], as_json)
        return exits.USAGE
    except HostError as error:
        text = f"gpud: {error.with_fix}"
        _complain([text], [{"message": error.reason, "fix": error.fix}], as_json)
        return exits.FAILED
    except KeyboardInterrupt:
        terminal.note("gpud: interrupted")
        return exits.INTERRUPTED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            terminal.note(f"gpud: {error}")
        # Otherwise Python complains again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exits.FAILED
    return status


def _collect_less() -> None:
    """Nearly every object comes from an import and lasts until exit, so a search is futile."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def _run(words: Sequence[str]) -> int:
    parser = build_parser()
    args = parser.parse_args(words)
    if "handler" not in args:
        parser.print_help(sys.stderr)
        return exits.USAGE
    module, _, function = args.handler.partition(":")
    command = getattr(import_module(f"gpud.cli.commands.{module}"), function)
    return int(command(Invocation(args)))


def _complain(lines: list[str], errors: list[dict[str, object]], as_json: bool) -> None:
    for line in lines:
        terminal.note(line)
    if as_json:
        terminal.print_json({"errors": errors})
