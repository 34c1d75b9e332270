"""Single keys of fabricmanager.cfg. The service edits the file too, so the rest is never ours."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.fabricmanager.spec import CONFIG_FILE
from gpud.kinds.writing import Replace

Keys = Sequence[tuple[str, str]]


def values_of(text: str | None, key: str) -> set[str]:
    return {
        value.strip() for value in re.findall(rf"^[ \t]*{key}[ \t]*=(.*)", text or "", re.MULTILINE)
    }


def value_of(text: str | None, key: str) -> str | None:
    """A key that stands twice with different values equals neither."""
    return " and ".join(sorted(found)) if (found := values_of(text, key)) else None


def with_keys(text: str, keys: Keys) -> str:
    lines = text.removesuffix("\n").split("\n") if text else []
    for key, value in keys:
        places = [number for number, line in enumerate(lines) if values_of(line, key)]
        lines = [line for number, line in enumerate(lines) if number not in places]
        lines.insert(places[0] if places else len(lines), f"{key}={value}")
    return "".join(f"{line}\n" for line in lines)


@dataclass(frozen=True)
class SetKeys:
    keys: Keys
    backup: str

    def run(self, host: Host) -> None:
        text = host.read_text(CONFIG_FILE)
        if text is None:
            raise HostError(f"{CONFIG_FILE} is missing", "reinstall the Fabric Manager package")
        Replace(CONFIG_FILE, with_keys(text, self.keys), self.backup).run(host)
