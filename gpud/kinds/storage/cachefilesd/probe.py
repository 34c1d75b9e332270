"""Reads cachefilesd's files, its unit, its folder and the kernel's cache."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.context import Context
from gpud.host.base import FileInfo, Host
from gpud.system import cachefilesd, fstab
from gpud.system.filesystems import Mounted, read_mounts
from gpud.system.systemd.probe import Configured, read_configured


@dataclass(frozen=True)
class Observed:
    found: Configured
    config: str
    switch: str | None
    drop_in: str | None
    folder: str | None
    """Without symlinks."""
    folder_info: FileInfo | None
    mounts: tuple[Mounted, ...]
    lines: tuple[fstab.Line, ...]
    active: bool
    daemon_runs: bool


def probe(host: Host, context: Context) -> Observed:
    entry = cachefilesd.cache_entry(context)
    config = host.read_text(cachefilesd.CONFIG) or ""
    named = (entry and entry.dir) or cachefilesd.parse(config).get("dir")

    def look() -> tuple[str | None, FileInfo | None]:
        real = host.resolve(named, trusted=True) if named else None
        return real, host.stat(real) if real else None

    active = cachefilesd.cache_is_active(host)
    return Observed(
        read_configured(host, [cachefilesd.UNIT])[cachefilesd.UNIT],
        config,
        host.read_text(cachefilesd.SWITCH),
        host.read_text(cachefilesd.DROP_IN),
        *host.isolated("the cache's folder", 10, look),
        context.read_once(read_mounts, host),
        fstab.read(host),
        active,
        active or cachefilesd.daemon_runs(host),
    )
