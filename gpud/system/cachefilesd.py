"""The NFS cache: `[cachefilesd]`, its two files, and what the kernel says of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from gpud.core.context import Context
from gpud.core.spec import Finding, Keyword, shown
from gpud.host.base import Host
from gpud.system.packages.spec import ToolUser
from gpud.system.paths import absolute_path
from gpud.system.systemd.dropins import UNIT_FOLDER

UNIT = "cachefilesd.service"
DROP_IN = f"{UNIT_FOLDER}/{UNIT}.d/80-gpud-cache.conf"
CONFIG = "/etc/cachefilesd.conf"
SWITCH = "/etc/default/cachefilesd"
DEFAULT_TAG = "CacheFiles"

_LEVELS = "stop", "cull", "run"
BUILT_IN = {
    f"{unit}{level}": f"{percent}%"
    for unit in "bf"
    for level, percent in zip(_LEVELS, (1, 5, 7), strict=True)
}
_CACHES = "/proc/fs/fscache/caches"
_STATS = "/proc/fs/fscache/stats"
_COUNTERS = {
    "reads": r"^IO\s*:.*?\brd=(\d+)|^Retrvls: n=\d+ ok=(\d+)",
    "writes": r"^IO\s*:.*?\bwr=(\d+)|^Stores\s*: n=\d+ ok=(\d+)",
}


def _percent(value: object) -> int:
    found = re.fullmatch(r"\s*(\d{1,2})(\.0+)?\s*%?\s*", str(value), re.ASCII)
    if not found:
        raise ValueError(f'{shown(value)} is not a whole percentage below 100, like 25 or "25%"')
    return int(found[1])


def _folder(value: object) -> str:
    path = absolute_path(value)
    if path == "/" or path != path.strip():
        raise ValueError(f'{shown(value)} cannot hold the cache; write it like "/raid/cache"')
    return path


def _tag(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w.-]{1,64}", value.strip(), re.ASCII):
        raise ValueError(f"{shown(value)} is not a name of letters, digits, `.`, `_` and `-`")
    return value.strip()


_Percent = Annotated[
    int, BeforeValidator(_percent), WithJsonSchema({"type": ["integer", "string"]})
]


class CacheEntry(ToolUser):
    """cachefilesd, set up and caching. Keys that are left out stay as its file has them."""

    section = "cachefilesd"
    single = True

    dir: Annotated[str, BeforeValidator(_folder)] | None = None
    tag: Annotated[str, BeforeValidator(_tag)] | None = None
    brun: _Percent | None = Field(
        default=None, description="Culling ends with this much space free"
    )
    bcull: _Percent | None = Field(default=None, description="Culling begins below this")
    bstop: _Percent | None = Field(default=None, description="Caching stops below this")
    frun: _Percent | None = Field(default=None, description="Like brun, for inodes")
    fcull: _Percent | None = None
    fstop: _Percent | None = None
    state: Annotated[Literal["running", "absent"], Keyword] = Field(
        default="running", description='"absent" stops and disables it; the cached data stays'
    )

    @property
    def settings(self) -> dict[str, str]:
        """As its file spells them."""
        given = self.model_dump(exclude={"state"}, exclude_none=True)
        return {
            key: f"{value}%" if isinstance(value, int) else value for key, value in given.items()
        }

    def findings(self) -> Iterator[Finding]:
        if fault := disorder(self.settings):
            yield Finding(fault[0], f"{fault[1]}: each is how much must stay free")

    def running_units(self) -> list[str]:
        return [UNIT] if self.state == "running" else []

    def tool(self) -> tuple[str, str] | None:
        return (self.section, "cachefilesd") if self.state == "running" else None

    def claims(self) -> list[str]:
        return [UNIT, DROP_IN, CONFIG, SWITCH]


def cache_entry(context: Context) -> CacheEntry | None:
    return context.desired.one(CacheEntry)


def parse(text: str) -> dict[str, str]:
    return dict(filter(None, map(_directive, text.split("\n"))))


def disorder(settings: Mapping[str, str]) -> tuple[str, str] | None:
    """A threshold that is out of order among those given, and the rule that it breaks."""
    for unit in "bf":
        given = [f"{unit}{level}" for level in _LEVELS if f"{unit}{level}" in settings]
        for low, high in combinations(given, 2):
            if _number(settings[low]) >= _number(settings[high]):
                return low, f"{low} {settings[low]} must be below {high} {settings[high]}"
    return None


def is_accepted(text: str) -> bool:
    """The kernel checks each threshold against those in force so far."""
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


def merged(text: str, wanted: Mapping[str, str | None]) -> dict[str, str]:
    """None removes a setting."""
    return {key: value for key, value in {**parse(text), **wanted}.items() if value is not None}


def with_settings(text: str, wanted: Mapping[str, str | None]) -> str:
    """Other lines stay. The thresholds go together, where the first of them stood."""
    settings = merged(text, wanted)
    block = []
    for unit in "bf":
        rising = _number((BUILT_IN | settings)[f"{unit}cull"]) > _number(BUILT_IN["bcull"])
        keys = [f"{unit}{level}" for level in (reversed(_LEVELS) if rising else _LEVELS)]
        block += [f"{key} {_number(settings[key])}%" for key in keys if key in settings]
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


def _number(value: str) -> int:
    digits = re.match(r"\d{1,3}", value)
    return int(digits[0]) if digits else 0


def daemon_runs(host: Host) -> bool:
    return bool(host.processes_named(["cachefilesd"]))


def cache_is_active(host: Host) -> bool:
    """A mount's `fsc` and an active unit prove nothing."""
    table = host.read_text(_CACHES)
    if table is None:
        # Before Linux 5.17 there is no table. The daemon exits if the kernel refuses its cache.
        return host.stat("/dev/cachefiles") is not None and daemon_runs(host)
    return any(row.split()[5:6] == ["A"] for row in table.split("\n"))


def read_counters(host: Host) -> dict[str, int]:
    """Since the boot, for all mounts together. Empty if the kernel keeps none."""
    text = host.read_text(_STATS) or ""
    found = {name: re.search(pattern, text, re.MULTILINE) for name, pattern in _COUNTERS.items()}
    return {name: int(each[1] or each[2]) for name, each in found.items() if each}
