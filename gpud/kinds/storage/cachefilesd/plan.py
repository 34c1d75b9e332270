"""The one plan for the cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.context import Context
from gpud.core.records import Record
from gpud.core.steps import Blocker, InTurn, Requirement, ResourcePlan, Step, forget
from gpud.kinds.storage.cachefilesd.actions import StartCache
from gpud.kinds.storage.cachefilesd.probe import Observed
from gpud.system.cachefilesd import config_file
from gpud.system.cachefilesd.spec import DROP_IN, UNIT, CacheEntry, cache_entry
from gpud.system.conditions import CacheStarted, CacheStopped, IsMounted, IsUnmounted
from gpud.system.filesystems import declared_mounts, holding, is_network, is_within, mounted_at
from gpud.system.systemd import actions
from gpud.system.systemd import steps as units
from gpud.system.systemd.settings import enabling, veto
from gpud.system.targets import UnitStop
from gpud.system.writing import Replace, SetAttributes, replacing

RESOURCE = "cachefilesd"


def plan(observed: Observed, context: Context) -> Iterator[ResourcePlan]:
    entry = cache_entry(context)
    if entry and entry.state == "running":
        own = _running(entry, observed, context)
        watches = config_file.PATH, config_file.SWITCH, DROP_IN, *observed.found.unit.watches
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
        return _blocked(Blocker(f"{config_file.PATH} names no folder", "add `dir`"))
    settings = config_file.BUILT_IN | config_file.parse(observed.config) | entry.settings
    if disorder := config_file.disorder(settings):
        reason = f"with what {config_file.PATH} has, {disorder[1]}"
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
    requires = [
        Requirement(IsMounted(path), Blocker(f"its disk {path} is not mounted", "mount that first"))
        for path in sorted({*declared, *listed} - {"/"})
        if not mounted_at(observed.mounts, path)
    ]
    holder, info = holding(observed.mounts, folder), observed.folder_info
    if undeclared := [
        need for need in requires if need.condition not in {*map(IsMounted, declared)}
    ]:
        return _blocked(undeclared[0].otherwise)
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
    old = config_file.parse(observed.config)
    effective = config_file.BUILT_IN | {"tag": config_file.DEFAULT_TAG} | old
    effective["dir"] = effective.get("dir", "").rstrip("/")
    keys = [key for key, value in entry.settings.items() if effective[key] != value]
    if not keys and config_file.is_accepted(observed.config):
        return ResourcePlan(RESOURCE)
    text = config_file.with_settings(observed.config, entry.settings)
    restart = units.pending_restart(RESOURCE, observed.found.unit)
    step = Step(
        RESOURCE,
        "write-file",
        f"write {config_file.PATH}",
        f"to set {', '.join(keys)}" if keys else "the kernel would refuse it",
        replacing(context, config_file.PATH, text),
        disrupts=(),
        undo=Replace(config_file.PATH, observed.config),
        remember=Record(),
        schedules=(restart,) if observed.daemon_runs else (),
        subject=config_file.PATH,
    )
    return ResourcePlan(RESOURCE, (step,))


def _switch(observed: Observed, context: Context) -> ResourcePlan:
    """Only Debian's init script has one."""
    if observed.switch is None or config_file.is_switched_on(observed.switch):
        return ResourcePlan(RESOURCE)
    effect = replacing(context, config_file.SWITCH, config_file.switched_on(observed.switch))
    summary = f"set RUN=yes in {config_file.SWITCH}"
    step = Step(
        RESOURCE,
        "write-file",
        summary,
        "without it nothing starts",
        effect,
        disrupts=(),
        subject=config_file.SWITCH,
    )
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
        step = replace(stop, provides=(CacheStopped(),), after=tuple(map(IsUnmounted, cached)))
        take_over = () if unit.running else (actions.Start(UNIT),)
        own = replace(
            own,
            steps=(
                replace(step, effect=InTurn((*take_over, actions.systemctl("stop", unit=UNIT)))),
            ),
        )
    return own.then(enabling(RESOURCE, observed.found, False), _drop_in(None, observed, context))
