"""Reads cachefilesd's files, its unit, its folder and the kernel's cache."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.context import Context
from gpud.host.base import FileInfo, Host
from gpud.system import fstab
from gpud.system.cachefilesd import config_file
from gpud.system.cachefilesd.cache import cache_is_active, daemon_runs
from gpud.system.cachefilesd.spec import DROP_IN, UNIT, cache_entry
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
    entry = cache_entry(context)
    config = host.read_text(config_file.PATH) or ""
    named = (entry and entry.dir) or config_file.parse(config).get("dir")

    def look() -> tuple[str | None, FileInfo | None]:
        real = host.resolve(named, trusted=True) if named else None
        return real, host.stat(real) if real else None

    active = cache_is_active(host)
    return Observed(
        read_configured(host, [UNIT])[UNIT],
        config,
        host.read_text(config_file.SWITCH),
        host.read_text(DROP_IN),
        *host.isolated("the cache's folder", 10, look),
        context.read_once(read_mounts, host),
        fstab.read(host),
        active,
        active or daemon_runs(host),
    )
