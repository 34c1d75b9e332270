"""The units that a package's scripts stop or restart, as far as their text tells."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from gpud.system.systemd import vital

_CONTROLS = re.compile(r"systemctl|invoke|systemd-update-helper|\bservice\s")
_RESTARTS = re.compile(r"restart|_dh_action")
_STOPS = re.compile(r"stop|remove-system-units|--now")
_WORD = re.compile(r"""(?<![^\s'"])[A-Za-z][\w.-]*(?:@[\w.-]+)?(?![^\s'";])""")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_GIVEN = re.compile(r"""\b(\w+)=("[^"\n]*"|'[^'\n]*'|[^\s;]*)|\bfor\s+(\w+)\s+in\s([^;\n]*)""")
_SORTS = ".service", ".socket", ".mount", ".automount", ".target"


def units_in(scripts: str, *, for_good: bool = False) -> list[str]:
    """Any word of such a line may be a unit, so most of these do not exist."""
    lines = [each for each in scripts.replace("\\\n", " ").splitlines() if each.strip()[:1] != "#"]
    values: dict[str, list[str]] = defaultdict(list)
    for name, value, looped, words in _GIVEN.findall("\n".join(lines)):
        values[name or looped].append(value or words)
    found: dict[str, None] = {}
    for line in filter(_CONTROLS.search, lines):
        restarts = _RESTARTS.search(line)
        for word in _words(line, values) if restarts or _STOPS.search(line) else ():
            name = word if word.endswith(_SORTS) else f"{word}.service"
            # The packages of D-Bus and the like stop them only when they are removed.
            if restarts or for_good or not vital.harm_of_stop(name):
                found[name] = None
    return [*found]


def _words(line: str, values: dict[str, list[str]]) -> Iterator[str]:
    """With those of each value that the scripts give one of its variables."""
    texts, seen = [line], set()
    for text in texts:
        yield from _WORD.findall(text)
        for name in _VARIABLE.findall(text):
            if name not in seen:
                seen.add(name)
                texts += values[name]
