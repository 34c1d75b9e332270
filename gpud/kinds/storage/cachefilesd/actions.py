"""Starting the cache."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.steps import RefusedError
from gpud.host.base import Host
from gpud.system import cachefilesd
from gpud.system.cachefilesd import UNIT
from gpud.system.systemd import actions

_LOOKS = 20


@dataclass(frozen=True)
class StartCache:
    """Debian's script can look for the pid file too early, and fail with the daemon running."""

    verb: str = "start"

    def run(self, host: Host) -> None:
        try:
            actions.Start(UNIT, self.verb).run(host)
        except RefusedError:
            if not _becomes_active(host):
                raise
            # This time it finds the daemon, and the unit takes it over.
            actions.Start(UNIT).run(host)
        if not _becomes_active(host):
            raise RefusedError("it started, but no cache is active", f"see `journalctl -u {UNIT}`")


def _becomes_active(host: Host) -> bool:
    for _ in range(_LOOKS):
        if cachefilesd.cache_is_active(host):
            return True
        host.sleep(0.25)
    return False
