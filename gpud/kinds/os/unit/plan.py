"""One plan a unit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpud.core.addresses import address, name_of
from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, forget
from gpud.host.base import Host
from gpud.system.conditions import GpusChanged, UnitsRestarted
from gpud.system.gpu.monitors import is_monitor
from gpud.system.packages import package_manager_at_work
from gpud.system.systemd import actions, steps
from gpud.system.systemd.dropins import UNIT_FOLDER
from gpud.system.systemd.entry import UnitEntry
from gpud.system.systemd.probe import Configured, Unit, read_configured, read_unit
from gpud.system.systemd.settings import Settings, UnitRecord, enabling, veto

_STARTS = "start-unit", "restart-unit"


@dataclass(frozen=True)
class _StartAndRecord:
    unit: str

    def run(self, host: Host) -> UnitRecord | None:
        actions.Start(self.unit).run(host)
        # Asked only now, because a new drop-in may have changed its type.
        runs_once = read_unit(host, self.unit).runs_once
        return UnitRecord(ran_in_boot=host.boot_id()) if runs_once else None


@dataclass(frozen=True)
class Observed:
    units: dict[str, Configured]
    upgrading: Blocker | None
    """A package's scripts stop its units while they replace its files."""


def probe(host: Host, context: Context) -> Observed:
    declared = {entry.name for entry in context.desired.of(UnitEntry)}
    names = sorted(declared | {*map(name_of, context.ledger.resources_of("unit"))})
    return Observed(read_configured(host, names), package_manager_at_work(host))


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
    must_load = bool(entry.state == "running" or entry.enabled or entry.dropin)
    blocker = veto(unit)
    if blocker and (must_load or unit.real_name != unit.name):
        return ResourcePlan(resource, blockers=(blocker,), watches=(f"{UNIT_FOLDER}/{unit.name}",))
    settings = Settings(resource, found, entry.dropin, context)
    files = settings.plan()
    if must_load and unit.load != "loaded" and not files.steps:
        cure = f"see `systemd-analyze verify {unit.name}`"
        return files.then(
            ResourcePlan(resource, blockers=(Blocker(f"systemd calls it {unit.load}", cure),))
        )
    record = settings.record
    if _has_run(resource, unit, context):
        record = record.model_copy(update={"ran_in_boot": context.boot_id})
    own = ResourcePlan(resource, record=None if entry.state == "absent" else record).then(
        files, enabling(resource, found, entry.enabled)
    )
    stale = settings.needs_restart
    restart = steps.restarting(resource, unit, stale, context, settings.fallback)
    state = _running(resource, entry, found, upgrading, context)
    # A unit that the file wants running is started again, and one that it wants stopped is down.
    if entry.state is None and (failure := steps.failed_start(resource, unit, context)):
        return own.then(failure)
    if not stale:
        return own.then(restart, state)
    # Until a unit has stopped, its restart stays pending: the file may yet call the stop off.
    return own.then(state if entry.state == "stopped" else restart)


def _has_run(resource: str, unit: Unit, context: Context) -> bool:
    """Whether it is a oneshot service that has done its work in this boot."""
    recorded = context.ledger.record(UnitRecord, resource).ran_in_boot == context.boot_id
    return unit.runs_once and unit.active != "failed" and (recorded or unit.exited_well)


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
    if _has_run(resource, unit, context) and not unit.in_transition:
        return ResourcePlan(resource)
    if upgrading or unit.in_transition:
        return ResourcePlan(resource, blockers=(upgrading or steps.waiting_for(unit),))
    not_run = unit.runs_once and unit.active == "inactive"
    start = steps.start(unit, "it has not run in this boot" if not_run else unit.why_down)
    after = (*start.after, UnitsRestarted())
    start = replace(start, effect=_StartAndRecord(unit.name), after=after, can_wait=True)
    return ResourcePlan(resource, (steps.watched(start, unit, context),))


def _left_behind(resource: str, found: Configured, context: Context) -> ResourcePlan:
    settings = Settings(resource, found, None, context)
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
