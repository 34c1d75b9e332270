"""`[cachefilesd]`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from gpud.core.context import Context
from gpud.core.spec import Entry, Finding, Keyword, shown
from gpud.system.cachefilesd import config_file
from gpud.system.paths import absolute_path
from gpud.system.systemd.dropins import UNIT_FOLDER

UNIT = "cachefilesd.service"
DROP_IN = f"{UNIT_FOLDER}/{UNIT}.d/80-gpud-cache.conf"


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


class CacheEntry(Entry):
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
        if disorder := config_file.disorder(self.settings):
            yield Finding(disorder[0], f"{disorder[1]}: each is how much must stay free")

    def running_units(self) -> list[str]:
        return [UNIT] if self.state == "running" else []

    def claims(self) -> list[str]:
        return [UNIT, DROP_IN, config_file.PATH, config_file.SWITCH]


def cache_entry(context: Context) -> CacheEntry | None:
    return context.desired.one(CacheEntry)
