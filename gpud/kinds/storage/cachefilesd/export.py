"""A running cachefilesd, as a `[cachefilesd]` table."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from gpud.core.context import Context
from gpud.core.drafts import Draft, Omission
from gpud.host.base import Host
from gpud.system.cachefilesd import config_file
from gpud.system.cachefilesd.cache import cache_is_active
from gpud.system.cachefilesd.spec import CacheEntry, cache_entry


def export(host: Host, context: Context, declared: Collection[str]) -> Iterator[Draft | Omission]:
    if cache_entry(context) or not cache_is_active(host):
        return
    settings = config_file.parse(host.read_text(config_file.PATH) or "")
    keys = {key: value for key, value in settings.items() if key in CacheEntry.model_fields}
    yield Draft(CacheEntry, keys, "The cache of mounts with `fsc`", (CacheEntry.section,))
