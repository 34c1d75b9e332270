"""A running cachefilesd, as a `[cachefilesd]` table."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from gpud.core.kind import Context
from gpud.host.base import Host
from gpud.kinds.cachefilesd import config_file
from gpud.kinds.cachefilesd.cache import cache_is_active
from gpud.kinds.cachefilesd.spec import CacheEntry, cache_entry
from gpud.kinds.drafts import Draft, Omission


def export(host: Host, context: Context, declared: Collection[str]) -> Iterator[Draft | Omission]:
    if cache_entry(context) or not cache_is_active(host):
        return
    settings = config_file.parse(host.read_text(config_file.PATH) or "")
    keys = {key: value for key, value in settings.items() if key in CacheEntry.model_fields}
    yield Draft(CacheEntry, keys, "The cache of mounts with `fsc`", (CacheEntry.section,))
