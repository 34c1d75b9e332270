"""Starting the cache."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.steps import RefusedError
from gpud.host.base import Host
from gpud.kinds.cachefilesd.cache import cache_is_active
from gpud.kinds.cachefilesd.spec import UNIT

_LOOKS = 20


@dataclass(frozen=True)
class AwaitCache:
    def run(self, host: Host) -> None:
        for _ in range(_LOOKS):
            if cache_is_active(host):
                return
            host.sleep(0.25)
        raise RefusedError("it started, but no cache is active", f"see `journalctl -u {UNIT}`")
