"""Pausing the GPU monitors around a change, and bringing them back whatever happens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpud.core.addresses import address, name_of
from gpud.core.kind import Context, Kind
from gpud.core.steps import Debt, InTurn, ResourcePlan, Step
from gpud.host.base import Host
from gpud.kinds.systemd import actions, steps
from gpud.kinds.systemd.probe import Unit, read_units, systemd_runs
from gpud.kinds.unit.spec import UnitEntry

# NVSM only gets in the way of a reset. DCGM can also pin an instance, or crash on a new one.
_ONLY_FOR_RESETS = "nvsm.service"


def read_running(host: Host) -> tuple[Unit, ...]:
    """Those that can be paused: one that would take another service down with it is not."""
    units = read_units(host, steps.MONITORS) if systemd_runs(host) else {}
    return tuple(
        unit for unit in units.values() if unit.running and all(map(is_monitor, unit.dependents))
    )


def is_monitor(name: str) -> bool:
    # NVSM consists of several services, and the exporter goes by several names.
    return name.startswith("nvsm") or "dcgm" in name


def around(
    change: Sequence[Step], running: Sequence[Unit], context: Context, *, resets: bool
) -> tuple[Step, ...]:
    if not change:
        return ()
    paused = [unit for unit in running if resets or unit.name != _ONLY_FOR_RESETS]
    stops = [steps.stop(unit, "it holds the GPUs") for unit in paused]
    pauses = [
        replace(
            stop,
            summary=stop.summary.replace("stop", "pause", 1),
            consent=None,
            owes=(_debt(unit),),
        )
        for unit, stop in zip(paused, stops, strict=True)
    ]
    last = replace(change[-1], provides=(*change[-1].provides, steps.GPUS_CHANGED))
    resumes = [
        _resume(unit, _debt(unit), context) for unit in paused if not _wanted_stopped(unit, context)
    ]
    return *pauses, *change[:-1], last, *resumes


def _debt(unit: Unit) -> Debt:
    """Noted with the units that stop along with it, since starting it does not start them."""
    return Debt(address("monitor", unit.name), "start", " ".join(unit.dependents))


def _wanted_stopped(unit: Unit, context: Context) -> bool:
    return any(
        (entry.name, entry.state) == (unit.name, "stopped")
        for entry in context.desired.of(UnitEntry)
    )


def _resume(unit: Unit, debt: Debt, context: Context) -> Step:
    # At boot the monitors are ordered after gpud, so waiting for one would be a deadlock.
    block = context.trigger != "restore"
    effect = InTurn(
        tuple(actions.Start(name, block=block) for name in (unit.name, *debt.note.split()))
    )
    return replace(
        steps.start(unit, "gpud pauses it for the change"), effect=effect, pays=(debt,), always=True
    )


def _probe(host: Host, context: Context) -> dict[str, Unit]:
    return read_units(host, sorted(map(name_of, context.ledger.resources_of("monitor"))))


def _plan(units: dict[str, Unit], context: Context) -> Iterator[ResourcePlan]:
    for unit in units.values():
        debt = context.ledger.debt(address("monitor", unit.name), "start") or _debt(unit)
        back = unit.running and set(debt.note.split()) <= set(unit.dependents)
        if back or unit.load != "loaded" or _wanted_stopped(unit, context):
            yield ResourcePlan(debt.resource, settles=(debt,), declared=False)
        else:
            yield ResourcePlan(debt.resource, (_resume(unit, debt, context),), declared=False)


KIND = Kind("monitor", (), _probe, _plan)
