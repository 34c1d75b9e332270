"""What the kernel says of the cache. A mount's `fsc` and an active unit prove nothing."""

from __future__ import annotations

import re

from gpud.host.base import Host

_CACHES = "/proc/fs/fscache/caches"
_STATS = "/proc/fs/fscache/stats"
_COUNTERS = {
    "reads": r"^IO\s*:.*?\brd=(\d+)|^Retrvls: n=\d+ ok=(\d+)",
    "writes": r"^IO\s*:.*?\bwr=(\d+)|^Stores\s*: n=\d+ ok=(\d+)",
}


def daemon_runs(host: Host) -> bool:
    return bool(host.processes_named(["cachefilesd"]))


def cache_is_active(host: Host) -> bool:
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
