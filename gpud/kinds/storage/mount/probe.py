"""Reads fstab, the mount table and each mount's health; and more only where a step is due."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gpud.core.addresses import address, name_of
from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.storage.mount import health, options, readiness
from gpud.kinds.storage.mount.luns import identify_lun
from gpud.kinds.storage.mount.sources import identify
from gpud.kinds.storage.mount.spec import LunSource, MountEntry
from gpud.kinds.storage.mount.state import MountRecord, MountState
from gpud.system import fstab
from gpud.system.cachefilesd.cache import cache_is_active
from gpud.system.cachefilesd.spec import cache_entry
from gpud.system.filesystems import Mounted, is_network, is_within, mounted_at, read_mounts
from gpud.system.rdma import Rdma, read_rdma
from gpud.system.systemd.probe import Unit, mount_unit, read_units, systemd_runs


@dataclass(frozen=True)
class Observed:
    states: Mapping[str, MountState | HostError]
    """By the path that the file gives."""
    obstacles: Mapping[str, Sequence[Blocker] | HostError] = field(default_factory=dict)
    units: Mapping[str, Unit] = field(default_factory=dict)
    rdma: Rdma | None = None
    systemd: bool = True
    cache_active: bool = True


def probe(host: Host, context: Context) -> Observed:
    if readiness.in_own_namespace(host):
        raise HostError(
            "gpud runs in a mount namespace of its own, so the node would not see its mounts",
            "run it outside containers, and in no unit with PrivateTmp= or ProtectSystem=",
        )
    entries = {entry.path: entry for entry in context.desired.of(MountEntry)}
    for path in {*map(name_of, context.ledger.resources_of("mount"))} - {*entries}:
        entries[path] = _as_last_written(path, context)
    states = _read_states(host, context, entries)
    declared = {entry.path for entry in context.desired.of(MountEntry)}
    acting = {
        path: state
        for path, state in states.items()
        if isinstance(state, MountState) and (path in declared or "prune" in context.allow)
    }
    mounting = {
        path: state for path, state in acting.items() if state.need in ("mount", "mount-anew")
    }
    checked = mounting | {path: state for path, state in acting.items() if state.needs_only_a_line}
    works = {
        f"what {path} needs": partial(readiness.obstacles, host, state)
        for path, state in checked.items()
    }
    answers = host.isolated_each(works, health.DEADLINE)
    systemd = systemd_runs(host)
    names = {path: mount_unit(state.path) for path, state in mounting.items() if systemd}
    names = {path: name for path, name in names.items() if name}
    units = read_units(host, sorted({*names.values()}))
    rdma = any(options.over_rdma(state.entry.options) for state in mounting.values())
    return Observed(
        states,
        obstacles={path: answers[f"what {path} needs"] for path in checked},
        units={path: units[name] for path, name in names.items()},
        rdma=read_rdma(host, "rpcrdma") if rdma else None,
        systemd=systemd,
        cache_active=not any(map(_is_cached, entries.values())) or cache_is_active(host),
    )


def _as_last_written(path: str, context: Context) -> MountEntry:
    """So that a prune unmounts only what that line describes."""
    lines = fstab.parse(context.ledger.record(MountRecord, address("mount", path)).line or "")
    known: dict[str, Any] = {}
    for line in lines:
        known = {"source": line.source, "type": line.type, "options": line.options}
    return MountEntry.model_construct(path=path, state="absent", **known)


def _read_states(
    host: Host, context: Context, entries: Mapping[str, MountEntry]
) -> dict[str, MountState | HostError]:
    mounts, lines = context.read_once(read_mounts, host), fstab.read(host)
    unsure = [path for path in entries if not mounted_at(mounts, path)]
    resolved = host.isolated_each(
        {path: partial(_resolve, host, path, mounts) for path in unsure}, health.DEADLINE
    )
    states: dict[str, MountState | HostError] = {}
    for path, entry in entries.items():
        real = resolved.get(path, path)
        try:
            if isinstance(real, HostError):
                raise real
            if real != path and (real in entries or [*resolved.values()].count(real) > 1):
                raise HostError(f"it leads to {real}, which another entry claims", "remove one")
            states[path] = _state(host, context, entry, real, mounts, lines)
        except HostError as error:
            states[path] = error
    watched = {
        path: state
        for path, state in states.items()
        if isinstance(state, MountState) and _can_fail(state)
    }
    troubles = health.read_health(host, [state.path for state in watched.values()])
    return states | {
        path: replace(state, trouble=troubles[state.path]) for path, state in watched.items()
    }


def _resolve(host: Host, path: str, mounts: Sequence[Mounted]) -> str:
    return host.resolve(path, trusted=True, untouched={mount.path for mount in mounts})


def _state(
    host: Host,
    context: Context,
    entry: MountEntry,
    path: str,
    mounts: tuple[Mounted, ...],
    lines: Sequence[fstab.Line],
) -> MountState:
    own = tuple(line for line in lines if line.path in (entry.path, path))
    live = mounted_at(mounts, path)
    if isinstance(entry.source, LunSource):
        source = identify_lun(host, context, entry, entry.source, next(iter(own), None), live)
    else:
        source = identify(host, context, entry, next(iter(own), None), live)
    cache = cache_entry(context)
    # systemd orders the cache after every network mount that lacks `nofail`.
    awaited = any(
        "nofail" not in each.options
        for each in lines
        if (is_within(each.path, path) or is_within(each.source, path)) and each not in own
    )
    return MountState(
        entry,
        path,
        context.ledger.record(MountRecord, address("mount", entry.path)),
        own,
        mounts,
        source,
        behind_network=_behind_network(entry, path, context, lines),
        follows_cache=bool(
            cache and cache.state == "running" and _is_cached(entry) and not awaited
        ),
    )


def _behind_network(
    entry: MountEntry, path: str, context: Context, lines: Sequence[fstab.Line]
) -> bool:
    remote = [line.path for line in lines if is_network(line.type) or "_netdev" in line.options]
    remote += [
        other.path
        for other in context.desired.of(MountEntry)
        if isinstance(other.source, LunSource) or is_network(other.fstab_type)
    ]
    needed = [path, str(entry.source)] if entry.is_bind else [path]
    return any(is_within(each, folder) for each in needed for folder in remote if folder != path)


def _is_cached(entry: MountEntry) -> bool:
    return entry.state != "absent" and options.meaning(entry.options).get("fsc") == "fsc"


def _can_fail(state: MountState) -> bool:
    """Asking an automount that is meant to expire would keep it mounted."""
    expires = any(each.startswith("x-systemd.idle-timeout=") for each in state.entry.options)
    if state.live is None or state.entry.state == "present" or expires:
        return False
    return state.source.remote or is_network(state.live.type)
