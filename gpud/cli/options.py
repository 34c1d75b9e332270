"""What commands are declared with, and the options that a node's and a fleet's commands share."""

from __future__ import annotations

import argparse
import textwrap
from typing import Any, NoReturn

from gpud.cli.exits import UsageError
from gpud.core.steps import CONSENTS

EXIT_STATUS = """\
exit status:
  0  done
  1  a step or a probe failed
  2  bad usage or a bad file; nothing was changed
  3  not in sync: `plan --check` found work, something is blocked after `apply`,
     or the plan that was approved has gone stale"""

CONSENTS_HELP = "consents:\n" + "\n".join(
    textwrap.fill(what, 78, initial_indent=f"  {name:<12}", subsequent_indent=" " * 14)
    for name, what in CONSENTS.items()
)
PLAN_EPILOG = f"{CONSENTS_HELP}\n\n{EXIT_STATUS}"

FILE = {"bash": "_shtab_compgen_files", "zsh": "_files"}
FOLDER = {"bash": "_shtab_compgen_dirs", "zsh": "_files -/"}


# A command's parser fills a namespace of its own, which then overwrites its parent's. So each
# parser lists what it was given under a name of its own, which begins with this.
GIVEN = "given to "


class _SingleValue(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, value)
        if option_string:
            given = vars(namespace).setdefault(GIVEN + parser.prog, [])
            given.append((self.option_strings[-1], value))


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )
        self.register("action", None, _SingleValue)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


class Commands:
    def __init__(self, parent: Parser, shared: Parser, group: str = "") -> None:
        self._shared = shared
        self._group = group
        self._subparsers = parent.add_subparsers(
            title="commands", metavar="COMMAND", required=bool(group)
        )

    def add(self, name: str, summary: str, epilog: str | None = None) -> Parser:
        """`main.py` finds the command's function by its words, such as "show gpus"."""
        description = f"{summary[0].upper()}{summary[1:]}."
        parser: Parser = self._subparsers.add_parser(
            name, help=summary, description=description, epilog=epilog, parents=[self._shared]
        )
        parser.set_defaults(command=f"{self._group} {name}".strip())
        return parser

    def group(self, name: str, summary: str) -> Commands:
        return Commands(self.add(name, summary), self._shared, name)


def add_saved_plans(plan: Parser, apply: Parser) -> None:
    out = plan.add_argument("--out", metavar="FILE", help="save the plan, with its consents")
    saved = apply.add_argument(
        "--plan", metavar="FILE", help="apply exactly this saved plan, without asking"
    )
    vars(out)["complete"] = vars(saved)["complete"] = FILE


def add_rollback(parser: Parser) -> None:
    parser.add_argument("revision", metavar="REV", nargs="?", help="default: the previous one")
    add_yes(parser)
    parser.add_argument("--dry-run", action="store_true", help="show the plan; change nothing")
    add_allow(parser)


def add_switch(parser: Parser) -> None:
    add = parser.add_argument
    add("layout", metavar="LAYOUT", nargs="?", help="without it or --auto, list the layouts")
    add("--for", dest="duration", metavar="T", help="only for this long, like 4h")
    add("--auto", action="store_true", help="go back to the schedule or the default")
    add_yes(parser)
    add("--dry-run", action="store_true", help="show the plan; change nothing")
    add_allow(parser)


def add_reason(parser: Parser) -> None:
    parser.add_argument("--reason", metavar="R", default="", help="why; shown by `gpud history`")


def add_allow(parser: Parser) -> None:
    text = "give a consent, see below; repeatable"
    parser.add_argument("--allow", metavar="CONSENT", action="append", default=[], help=text)


def add_choices(parser: Parser) -> None:
    for option, metavar, text in (
        ("--only", "SEL", "only this kind or resource, like mig or 'mig[0]'"),
        ("--skip", "SEL", "leave this kind or resource out"),
    ):
        parser.add_argument(
            option, metavar=metavar, action="append", default=[], help=f"{text}; repeatable"
        )
    add_allow(parser)


def add_yes(parser: Parser) -> None:
    parser.add_argument(
        "-y", "--yes", action="store_true", help="do not ask; required without a terminal"
    )


def add_history(history: Parser) -> None:
    history.add_argument("--since", metavar="T", help='like 2h, 2026-03-01 or "2026-03-01 14:00"')
    history.add_argument("--steps", action="store_true", help="list each step")
    history.add_argument(
        "--only", metavar="SEL", action="append", default=[], help="only this kind or resource"
    )
    history.add_argument(
        "-n",
        "--last",
        type=int,
        default=50,
        metavar="N",
        help="only the last N; 0 for all (default: 50)",
    )


def add_pause(pause: Parser) -> None:
    pause.add_argument(
        "--for", dest="duration", metavar="T", help="like 30m or 2h; default: until `gpud resume`"
    )
    pause.add_argument("--reason", metavar="R", default="", help="shown by `gpud status`")
