"""One plan a unit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, forget
from gpud.kinds.os.unit.probe import Observed
from gpud.system.conditions import GpusChanged
from gpud.system.gpu.monitors import is_monitor
from gpud.system.systemd import steps
from gpud.system.systemd.entry import UnitEntry
from gpud.system.systemd.probe import Configured
from gpud.system.systemd.settings import Settings, enabling, veto

_STARTS = "start-unit", "restart-unit"


def plan(observed: Observed, context: Context) -> Iterator[ResourcePlan]:
    entries = {entry.name: entry for entry in context.desired.of(UnitEntry)}
    for name, found in observed.units.items():
        resource = address("unit", name)
        if name in entries:
            own = _declared(resource, entries[name], found, observed.upgrading, context)
        else:
            own = _left_behind(resource, found, context)

        yield _after_gpu_changes(own) if is_monitor(name, context) else own


def _after_gpu_changes(own: ResourcePlan) -> ResourcePlan:
    """A monitor that is paused must not be started halfway through the change."""
    ordered = [
        replace(step, after=(*step.after, GpusChanged())) if step.action in _STARTS else step
        for step in own.steps
    ]
    return replace(own, steps=tuple(ordered))


def _declared(
    resource: str, entry: UnitEntry, found: Configured, upgrading: Blocker | None, context: Context
) -> ResourcePlan:
    unit = found.unit
    must_load = bool(entry.state == "running" or entry.enabled or entry.override)
    blocker = veto(unit)
    if blocker and (must_load or unit.real_name != unit.name):
        return ResourcePlan(
            resource, blockers=(blocker,), watches=(f"/etc/systemd/system/{unit.name}",)
        )
    settings = Settings(resource, found, entry.override, context)
    files = settings.plan()
    if must_load and unit.load != "loaded" and not files.steps:
        cure = f"see `systemd-analyze verify {unit.name}`"
        return files.then(
            ResourcePlan(resource, blockers=(Blocker(f"systemd calls it {unit.load}", cure),))
        )
    own = ResourcePlan(resource, record=None if entry.state == "absent" else settings.record).then(
        files, enabling(resource, found, entry.enabled)
    )
    stale = settings.needs_restart
    restart = steps.restarting(resource, unit, stale, context, settings.fallback)
    state = _running(resource, entry, found, upgrading, context)
    if not stale:
        return own.then(restart, state)
    # Until a unit has stopped, its restart stays pending: the file may yet call the stop off.
    return own.then(state if entry.state == "stopped" else restart)


def _running(
    resource: str, entry: UnitEntry, found: Configured, upgrading: Blocker | None, context: Context
) -> ResourcePlan:
    unit = found.unit
    if entry.state == "stopped" and unit.running:
        if "restart" in context.allow:
            stop = steps.stop(unit, "the file wants it stopped")
            return ResourcePlan(resource, (replace(stop, can_wait=True),))
        blocker = Blocker(
            f"{unit.name} is running, and the file wants it stopped",
            "wait until no work depends on it, then apply with --allow restart",
        )
        return ResourcePlan(resource, blockers=(blocker,))
    if entry.state != "running" or unit.active in ("active", "reloading"):
        return ResourcePlan(resource)
    if upgrading or unit.in_transition:
        return ResourcePlan(resource, blockers=(upgrading or steps.waiting_for(unit),))
    return ResourcePlan(resource, (replace(steps.start(unit, unit.why_down), can_wait=True),))


def _left_behind(resource: str, found: Configured, context: Context) -> ResourcePlan:
    settings = Settings(resource, found, (), context)
    if found.dropin is not None and "prune" in context.allow:
        removal = steps.restarting(resource, found.unit, settings.needs_restart, context)
        return ResourcePlan(resource).then(settings.plan(), removal)
    # Whatever became of the entry, what is pending for it is completed first.
    restart = steps.restart_is_pending(resource, found.unit, context)
    pending = steps.reloading(resource, False, context).then(
        steps.restarting(resource, found.unit, restart, context)
    )
    if not pending.in_sync or resource not in context.ledger.records:
        return pending
    stays = "gpud's drop-in is still in place" if found.dropin else "the unit stays as it is"
    return replace(pending, steps=(forget(resource, "the unit as it is"),), orphan=stays)
