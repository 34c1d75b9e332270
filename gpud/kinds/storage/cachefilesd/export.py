"""A running cachefilesd, as a `[cachefilesd]` table."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from gpud.core.context import Context
from gpud.core.drafts import Draft, Omission
from gpud.host.base import Host
from gpud.system import cachefilesd
from gpud.system.cachefilesd import CacheEntry


def export(host: Host, context: Context, declared: Collection[str]) -> Iterator[Draft | Omission]:
    if cachefilesd.cache_entry(context) or not cachefilesd.cache_is_active(host):
        return
    settings = cachefilesd.parse(host.read_text(cachefilesd.CONFIG) or "")
    keys = {key: value for key, value in settings.items() if key in CacheEntry.model_fields}
    yield Draft(CacheEntry, keys, "The cache of mounts with `fsc`", (CacheEntry.section,))
