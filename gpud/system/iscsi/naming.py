"""The names by which an export refers to the logins."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import count

from gpud.core.context import Context
from gpud.host.base import Host
from gpud.system.iscsi.sessions import read_sessions
from gpud.system.iscsi.spec import IscsiEntry, Login


def entry_names(host: Host, context: Context) -> dict[Login, str]:
    """For each session's key: the name of its entry in the file, or else of its draft."""
    entries = context.desired.of(IscsiEntry)
    named = {login.key: entry.name for entry in entries for login in entry.logins}
    logins = sorted({each.login.key for each in context.read_once(read_sessions, host)})
    fresh: dict[tuple[str, str], str] = {}
    for login in logins:
        if login not in named:
            group = login.target, login.interface
            taken = {*named.values(), *fresh.values()}
            named[login] = fresh.setdefault(group, _free_name(login.target, taken))
    return {login: named[login] for login in logins}


def _free_name(target: str, taken: Collection[str]) -> str:
    words = re.findall(r"\w[\w-]*", target, re.ASCII)
    stem = next((word[:50] for word in reversed(words) if not word.isdecimal()), "target")
    numbered = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(name for name in numbered if name not in taken)
