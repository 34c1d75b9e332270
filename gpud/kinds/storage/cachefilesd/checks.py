"""What `gpud doctor` looks for in the NFS cache."""

from __future__ import annotations

from collections.abc import Iterator

from gpud.core.context import Context
from gpud.core.faults import Check, Fault, snippet
from gpud.host.base import Host
from gpud.system import cachefilesd
from gpud.system.filesystems import NFS_TYPES, read_mounts


def fsc_without_cache(host: Host, context: Context) -> Iterator[Fault]:
    mounts = [each for each in context.read_once(read_mounts, host) if each.type in NFS_TYPES]
    cached = [each.path for each in mounts if each.option("fsc") is not None]
    if not cached or cachefilesd.cache_is_active(host):
        return
    config, switch = host.read_text(cachefilesd.CONFIG), host.read_text(cachefilesd.SWITCH)
    if config is None:
        cause = "cachefilesd is not installed"
    elif switch is not None and not cachefilesd.is_switched_on(switch):
        cause = f"{cachefilesd.SWITCH} lacks RUN=yes, so its unit starts nothing"
    elif not cachefilesd.is_accepted(config):
        cause = f"the kernel refuses {cachefilesd.CONFIG}"
    else:
        cause = "cachefilesd is not running"
    yield Fault(
        "fsc-without-cache",
        "every epoch reads its data from the server again",
        cause,
        (f"mounted with `fsc`: {', '.join(cached)}", "the kernel lists no active cache"),
        "install cachefilesd and start it" if config is None else "start cachefilesd",
        "" if config is None else snippet("cachefilesd", context),
    )


CHECKS: tuple[Check, ...] = (fsc_without_cache,)
