"""cachefilesd's two files. The kernel checks each threshold against those in force so far."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import combinations

PATH = "/etc/cachefilesd.conf"
SWITCH = "/etc/default/cachefilesd"
DEFAULT_TAG = "CacheFiles"

_LEVELS = "stop", "cull", "run"
BUILT_IN = {
    f"{unit}{level}": f"{percent}%"
    for unit in "bf"
    for level, percent in zip(_LEVELS, (1, 5, 7), strict=True)
}


def parse(text: str) -> dict[str, str]:
    return dict(filter(None, map(_directive, text.split("\n"))))


def disorder(settings: Mapping[str, str]) -> tuple[str, str] | None:
    """A threshold that is out of order among those given, and the rule that it breaks."""
    for unit in "bf":
        given = [f"{unit}{level}" for level in _LEVELS if f"{unit}{level}" in settings]
        for low, high in combinations(given, 2):
            if _percent(settings[low]) >= _percent(settings[high]):
                return low, f"{low} {settings[low]} must be below {high} {settings[high]}"
    return None


def is_accepted(text: str) -> bool:
    in_force, seen = dict(BUILT_IN), set()
    for row in text.split("\n"):
        key, value = _directive(row) or ("", "")
        if key in ("dir", "tag") and key in seen:
            return False
        seen.add(key)
        if key in BUILT_IN:
            in_force[key] = value
            if not re.fullmatch(rf"{key}[ \t]+\d\d?%", row) or disorder(in_force):
                return False
    return text.endswith("\n") and "dir" in seen


def with_settings(text: str, wanted: Mapping[str, str]) -> str:
    """Other lines stay. The thresholds go together, where the first of them stood."""
    settings = parse(text) | dict(wanted)
    block = []
    for unit in "bf":
        rising = _percent((BUILT_IN | settings)[f"{unit}cull"]) > _percent(BUILT_IN["bcull"])
        keys = [f"{unit}{level}" for level in (reversed(_LEVELS) if rising else _LEVELS)]
        block += [f"{key} {_percent(settings[key])}%" for key in keys if key in settings]
    pending = {key: [f"{key} {value}"] for key, value in settings.items() if key in ("dir", "tag")}
    pending["thresholds"] = block
    rows: list[str] = []
    for row in text.removesuffix("\n").split("\n") if text else ():
        key = (_directive(row) or ("",))[0]
        key = "thresholds" if key in BUILT_IN else key
        rows += pending.pop(key, []) if key in ("dir", "tag", "thresholds") else [row]
    return "".join(f"{row}\n" for rest in (rows, *pending.values()) for row in rest)


def is_switched_on(text: str) -> bool:
    values = re.findall(r"""^[ \t]*(?:export[ \t]+)?RUN=["']?(\w*)""", text, re.MULTILINE)
    return values[-1:] == ["yes"]


def switched_on(text: str) -> str:
    changed, count = re.subn(r"(?m)^[ \t]*#?(export[ \t]+)?RUN=.*", "RUN=yes", text)
    return changed if count else text + ("\n" if text[-1:] not in ("", "\n") else "") + "RUN=yes\n"


def _directive(row: str) -> tuple[str, str] | None:
    words = row.strip().split(None, 1)
    return (words[0], "".join(words[1:])) if words and words[0][0] != "#" else None


def _percent(value: str) -> int:
    digits = re.match(r"\d{1,3}", value)
    return int(digits[0]) if digits else 0
