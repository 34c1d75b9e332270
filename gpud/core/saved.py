"""The file of a saved plan: JSON that a reviewer can read, with a format number and a checksum."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from gpud import __version__

FORMAT = 1
_COMMANDS = {"node": "gpud", "fleet": "gpud fleet"}
_ENVELOPE = "format", "sort", "gpud", "checksum"


class SavedPlanError(Exception):
    """The file is no plan that this command can apply. Nothing was changed."""


def dump(sort: str, content: dict[str, Any]) -> bytes:
    stored = {"format": FORMAT, "sort": sort, "gpud": __version__, **content}
    return json.dumps({**stored, "checksum": _checksum(stored)}, indent=2).encode() + b"\n"


def parse(data: bytes, sort: str, path: str) -> dict[str, Any]:
    cure = f"make one with `{_COMMANDS[sort]} plan --out FILE`"
    try:
        stored = json.loads(data)
        if stored["format"] > FORMAT:
            raise SavedPlanError(
                f"{path} is a plan of format {stored['format']}, and this gpud reads up to "
                f"{FORMAT}; upgrade gpud, or {cure}"
            )
        command, checksum = _COMMANDS[stored["sort"]], stored.pop("checksum")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise SavedPlanError(f"{path} is no saved plan, or is cut short; {cure}") from error
    # Whoever strikes a step out of the file must not be led to think that it will not run.
    if checksum != _checksum(stored):
        raise SavedPlanError(f"{path} has been edited since it was saved; {cure}")
    if stored["sort"] != sort:
        raise SavedPlanError(f"{path} is a plan for `{command} apply --plan`; use that")
    return {key: value for key, value in stored.items() if key not in _ENVELOPE}


def _checksum(stored: dict[str, Any]) -> str:
    """Of the meaning, so that a ticket system may change line ends and indentation."""
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()
