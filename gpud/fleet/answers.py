"""What came back from a node, and what it means."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from gpud import __version__
from gpud.core.addresses import short_name
from gpud.host.base import Completed

NO_GPUD, OTHER_VERSION = 96, 97
"""Exit statuses of the shell lines that look for gpud on a node."""
_SSH_FAILED = 255
_TRY_SSH = "check that `ssh NODE true` works without a prompt"

Cause = Literal["unreachable", "no-gpud", "other-version", "other-name", "no-answer", "error"]


@dataclass(frozen=True)
class Trouble:
    cause: Cause
    reason: str
    fix: str


@dataclass(frozen=True)
class Answer:
    result: dict[str, Any] = field(default_factory=dict)
    """What the command printed with --json."""
    status: int | None = None
    trouble: Trouble | None = None


Answers = dict[str, Answer]
Listener = Callable[[str, dict[str, Any]], None]
"""Is given a node's name and each event that its gpud logs."""


def unreachable(reason: str, fix: str = _TRY_SSH) -> Answer:
    return Answer(trouble=Trouble("unreachable", reason, fix))


def interpret(node: str, ran: Completed) -> Answer:
    result = _printed_object(ran.stdout)
    if result is None:
        return Answer(trouble=_silence(ran))
    if errors := result.get("errors"):
        place = "{file}:{line}: ".format_map(errors[0]) if errors[0].get("line") else ""
        trouble = Trouble("error", place + errors[0]["message"], errors[0].get("fix", ""))
        return Answer(trouble=trouble)
    if result.get("node") != short_name(node):
        # It would get another node's entries, or none.
        reason = f"it calls itself {result.get('node')}"
        fix = "name nodes by their host names, and give ssh the address with HostName"
        return Answer(trouble=Trouble("other-name", reason, fix))
    return Answer(result, ran.status)


def _printed_object(stdout: str) -> dict[str, Any] | None:
    """A login script may print before gpud does."""
    text = f"\n{stdout}"
    with suppress(ValueError):
        found = json.JSONDecoder().raw_decode(text, text.rindex("\n{\n") + 1)[0]
        return dict(found) if "format" in found else None
    return None


def _silence(ran: Completed) -> Trouble:
    if ran.status == NO_GPUD:
        return Trouble("no-gpud", "gpud is not installed", "install it, or name it with --program")
    if ran.status == OTHER_VERSION:
        said = ran.stdout.strip().rpartition("\n")[2][:200]
        reason = f'its gpud says "{said}", and this one is gpud {__version__}'
        return Trouble("other-version", reason, "install this version, or name it with --program")
    if ran.status == _SSH_FAILED:
        return Trouble("unreachable", ran.complaint, _TRY_SSH)
    if "sudo:" in ran.stderr:
        fix = "let this user run gpud through sudo without a password, or log in as root"
        return Trouble("no-answer", ran.complaint, fix)
    return Trouble("no-answer", ran.complaint, "run gpud on the node to see why")
