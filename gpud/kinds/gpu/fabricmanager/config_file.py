"""Single keys of fabricmanager.cfg. The service edits the file too, so the rest is never ours."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.gpu.fabricmanager.spec import CONFIG_FILE
from gpud.system.writing import Replace

Keys = Sequence[tuple[str, str]]


def parse(text: str | None) -> dict[str, str]:
    """A key that stands twice with different values equals neither."""
    values = defaultdict(set)
    for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=(.*)", text or ""):
        values[key].add(value.strip())
    return {key: " and ".join(sorted(found)) for key, found in values.items()}


def with_keys(text: str, keys: Keys) -> str:
    lines = text.removesuffix("\n").split("\n") if text else []
    for key, value in keys:
        places = [number for number, line in enumerate(lines) if key in parse(line)]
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
