"""The one plan for the cache, and how it is started."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpud.core.context import Context
from gpud.core.records import Record
from gpud.core.steps import Blocker, InTurn, RefusedError, Requirement, ResourcePlan, Step, forget
from gpud.host.base import Host
from gpud.kinds.storage.cachefilesd.probe import Observed
from gpud.system import cachefilesd
from gpud.system.cachefilesd import DROP_IN, UNIT, CacheEntry, cache_entry
from gpud.system.conditions import CacheStarted, CacheStopped, IsMounted, IsUnmounted
from gpud.system.filesystems import declared_mounts, holding, is_network, is_within, mounted_at
from gpud.system.systemd import actions
from gpud.system.systemd import steps as units
from gpud.system.systemd.settings import enabling, veto
from gpud.system.targets import UnitStop
from gpud.system.writing import Replace, SetAttributes, replacing

RESOURCE = "cachefilesd"
_LOOKS = 20


def plan(observed: Observed, context: Context) -> Iterator[ResourcePlan]:
    entry = cache_entry(context)
    if entry and entry.state == "running":
        own = _running(entry, observed, context)
        watches = cachefilesd.CONFIG, cachefilesd.SWITCH, DROP_IN, *observed.found.unit.watches
        yield replace(own, record=Record(), watches=(*own.watches, *watches))
    elif entry:
        yield _absent(observed, context)
    elif RESOURCE not in context.ledger.records or units.reload_is_pending(RESOURCE, context):
        yield _restarting(observed, context, changed=False).then(
            units.reloading(RESOURCE, False, context)
        )
    else:
        step = forget(RESOURCE, "it as it is")
        yield ResourcePlan(RESOURCE, (step,), orphan="the cache stays as it is")


def _blocked(*blockers: Blocker) -> ResourcePlan:
    return ResourcePlan(RESOURCE, blockers=blockers)


def _running(entry: CacheEntry, observed: Observed, context: Context) -> ResourcePlan:
    unit, folder = observed.found.unit, observed.folder
    if not unit.exists:
        return _blocked(Blocker("cachefilesd is not installed", "install cachefilesd"))
    if blocker := veto(unit):
        return _blocked(blocker)
    if folder is None:
        return _blocked(Blocker(f"{cachefilesd.CONFIG} names no folder", "add `dir`"))
    settings = cachefilesd.BUILT_IN | cachefilesd.parse(observed.config) | entry.settings
    if disorder := cachefilesd.disorder(settings):
        reason = f"with what {cachefilesd.CONFIG} has, {disorder[1]}"
        return _blocked(Blocker(reason, "give both in the entry"))
    if observed.daemon_runs and not unit.running and not unit.in_transition:
        # Only then can systemd stop or restart it.
        reason = f"cachefilesd runs, but {unit.why_down}"
        return ResourcePlan(RESOURCE, (replace(units.start(unit, reason), replan=True),))
    disk = _disk(folder, observed, context)
    if disk.blockers:
        return disk
    config = _config(entry, observed, context)
    changed = bool(config.steps)
    work = config.then(_switch(observed, context), enabling(RESOURCE, observed.found, True))
    service = _service(observed, context, changed)
    # A cache that was set up by hand and works is left without the drop-in.
    settled = work.in_sync and service.in_sync and not declared_mounts(folder, context)
    ordering = _drop_in(None if settled and not observed.drop_in else folder, observed, context)
    needs = tuple(map(IsMounted, declared_mounts(folder, context)))
    late = [replace(step, needs=needs) for step in (*disk.steps, *service.steps)]
    late[-1:] = [replace(step, provides=(CacheStarted(),)) for step in late[-1:]]
    return work.then(ordering, replace(disk, steps=()), replace(service, steps=tuple(late)))


def _disk(folder: str, observed: Observed, context: Context) -> ResourcePlan:
    """Without its disk the cache would fill the one below."""
    declared = declared_mounts(folder, context)
    listed = [line.path for line in observed.lines if is_within(folder, line.path)]
    requires = []
    for path in sorted({*declared, *listed} - {"/"}):
        if not mounted_at(observed.mounts, path):
            why = Blocker(f"its disk {path} is not mounted", "mount that first")
            if path not in declared:
                return _blocked(why)
            requires.append(Requirement(IsMounted(path), why))
    holder, info = holding(observed.mounts, folder), observed.folder_info
    if not requires and (is_network(holder.type) or holder.type == "tmpfs"):
        return _blocked(Blocker(f"{folder} is on {holder.type}", "name a folder on a local disk"))
    if not requires and info and info.type != "directory":
        return _blocked(Blocker(f"{folder} is not a folder", "move it away"))
    effect = SetAttributes(folder, 0o700, -1, -1, make_folder=True)
    step = Step(
        RESOURCE, "create-directory", f"make {folder}", "it is missing", effect, disrupts=()
    )
    on_root = not requires and holder.path == "/"
    return ResourcePlan(
        RESOURCE,
        (step,) if info is None and folder not in declared else (),
        requires=tuple(requires),
        warnings=(f"the cache in {folder} is on the system disk",) if on_root else (),
    )


def _config(entry: CacheEntry, observed: Observed, context: Context) -> ResourcePlan:
    old = cachefilesd.parse(observed.config)
    effective = cachefilesd.BUILT_IN | {"tag": cachefilesd.DEFAULT_TAG} | old
    effective["dir"] = effective.get("dir", "").rstrip("/")
    keys = [key for key, value in entry.settings.items() if effective[key] != value]
    if not keys and cachefilesd.is_accepted(observed.config):
        return ResourcePlan(RESOURCE)
    text = cachefilesd.with_settings(observed.config, entry.settings)
    restart = units.pending_restart(RESOURCE, observed.found.unit)
    step = Step(
        RESOURCE,
        "write-file",
        f"write {cachefilesd.CONFIG}",
        f"to set {', '.join(keys)}" if keys else "the kernel would refuse it",
        replacing(context, cachefilesd.CONFIG, text),
        disrupts=(),
        undo=Replace(cachefilesd.CONFIG, observed.config),
        remember=Record(),
        schedules=(restart,) if observed.daemon_runs else (),
        subject=cachefilesd.CONFIG,
    )
    return ResourcePlan(RESOURCE, (step,))


def _switch(observed: Observed, context: Context) -> ResourcePlan:
    """Only Debian's init script has one."""
    if observed.switch is None or cachefilesd.is_switched_on(observed.switch):
        return ResourcePlan(RESOURCE)
    path = cachefilesd.SWITCH
    effect = replacing(context, path, cachefilesd.switched_on(observed.switch))
    summary, reason = f"set RUN=yes in {path}", "without it nothing starts"
    step = Step(RESOURCE, "write-file", summary, reason, effect, disrupts=(), subject=path)
    return ResourcePlan(RESOURCE, (step,))


def _drop_in(folder: str | None, observed: Observed, context: Context) -> ResourcePlan:
    quoted = (folder or "").replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    text = f'# Written by gpud.\n[Unit]\nRequiresMountsFor="{quoted}"\n' if folder else None
    if text == observed.drop_in:
        return units.reloading(RESOURCE, False, context)
    step = Step(
        RESOURCE,
        "write-drop-in" if text else "remove-drop-in",
        f"{'write' if text else 'remove'} {DROP_IN}",
        "at boot it must wait for its disk" if text else "the file no longer wants the cache",
        replacing(context, DROP_IN, text),
        disrupts=(),
        schedules=(units.pending_reload(RESOURCE, context),),
    )
    return ResourcePlan(RESOURCE, (step,)).then(units.reloading(RESOURCE, True, context))


def _restarting(observed: Observed, context: Context, *, changed: bool) -> ResourcePlan:
    unit = observed.found.unit
    pending = changed or units.restart_is_pending(RESOURCE, unit, context)
    own = units.restarting(RESOURCE, unit, pending and observed.daemon_runs, context)
    steps = [
        replace(step, effect=StartCache("restart"), recover=StartCache()) for step in own.steps
    ]
    return replace(own, steps=tuple(steps))


def _service(observed: Observed, context: Context, changed: bool) -> ResourcePlan:
    unit = observed.found.unit
    if unit.in_transition:
        return _blocked(units.waiting_for(unit))
    if observed.active:
        return _restarting(observed, context, changed=changed)
    if observed.daemon_runs:
        why = Blocker("cachefilesd runs, but the kernel has withdrawn the cache", "see dmesg")
        return _restarting(observed, context, changed=True) if changed else _blocked(why)
    # The init script leaves the unit active when it has started nothing. No work can be lost.
    stop = (actions.systemctl("stop", unit=UNIT),) if unit.running else ()
    effect = InTurn((*stop, StartCache()))
    step = replace(units.start(unit, "no cache is active"), effect=effect)
    if unit.running:
        # The units that depend on it stop all the same.
        step = replace(step, disrupts=(UnitStop(UNIT, "pause", consent=None), *step.disrupts))
    return ResourcePlan(RESOURCE, (step,), drops=(units.pending_restart(RESOURCE, unit).id,))


def _absent(observed: Observed, context: Context) -> ResourcePlan:
    unit = observed.found.unit
    own = ResourcePlan(RESOURCE, drops=(units.pending_restart(RESOURCE, unit).id,))
    if not unit.exists:
        return own
    if observed.daemon_runs:
        cached = [each.path for each in observed.mounts if each.option("fsc") is not None]
        stop = units.stop(unit, "the file no longer wants the cache")
        take_over = () if unit.running else (actions.Start(UNIT),)
        effect = InTurn((*take_over, actions.systemctl("stop", unit=UNIT)))
        after = tuple(map(IsUnmounted, cached))
        step = replace(stop, effect=effect, provides=(CacheStopped(),), after=after)
        own = replace(own, steps=(step,))
    return own.then(enabling(RESOURCE, observed.found, False), _drop_in(None, observed, context))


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
