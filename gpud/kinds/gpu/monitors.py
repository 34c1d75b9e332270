"""Pausing the GPU monitors around a change, and bringing them back whatever happens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpud.core.addresses import address, name_of
from gpud.core.kind import Context, Kind
from gpud.core.steps import Debt, ResourcePlan, Step
from gpud.host.base import Host
from gpud.kinds.systemd import actions, steps
from gpud.kinds.systemd.probe import Unit, read_units, systemd_runs
from gpud.kinds.unit.spec import UnitEntry

# NVSM only gets in the way of a reset. DCGM can also pin an instance, or crash on a new one.
_ONLY_FOR_RESETS = "nvsm.service"


def read_running(host: Host) -> tuple[Unit, ...]:
    units = read_units(host, steps.MONITORS) if systemd_runs(host) else {}
    return tuple(unit for unit in units.values() if unit.running)


def around(
    change: Sequence[Step], running: Sequence[Unit], context: Context, *, resets: bool
) -> tuple[Step, ...]:
    if not change:
        return ()
    paused = [unit for unit in running if resets or unit.name != _ONLY_FOR_RESETS]
    pauses = [
        replace(
            steps.stop(unit, "it holds the GPUs"),
            summary="pause it",
            consent=None,
            owes=(_debt(unit),),
        )
        for unit in paused
    ]
    last = replace(change[-1], provides=(*change[-1].provides, steps.GPUS_CHANGED))
    resumes = [_resume(unit, context) for unit in paused if not _wanted_stopped(unit, context)]
    return *pauses, *change[:-1], last, *resumes


def _debt(unit: Unit) -> Debt:
    return Debt(address("monitor", unit.name), "start")


def _wanted_stopped(unit: Unit, context: Context) -> bool:
    return any(
        (entry.name, entry.state) == (unit.name, "stopped")
        for entry in context.desired.of(UnitEntry)
    )


def _resume(unit: Unit, context: Context) -> Step:
    # At boot the monitors are ordered after gpud, so waiting for one would be a deadlock.
    effect = actions.Start(unit.name, block=context.trigger != "restore")
    return replace(
        steps.start(unit, "gpud pauses it for the change"),
        effect=effect,
        pays=(_debt(unit),),
        always=True,
    )


def _probe(host: Host, context: Context) -> dict[str, Unit]:
    return read_units(host, sorted(map(name_of, context.ledger.resources_of("monitor"))))


def _plan(units: dict[str, Unit], context: Context) -> Iterator[ResourcePlan]:
    for unit in units.values():
        debt = _debt(unit)
        if unit.running or unit.load != "loaded" or _wanted_stopped(unit, context):
            yield ResourcePlan(debt.resource, settles=(debt,), declared=False)
        else:
            yield ResourcePlan(debt.resource, (_resume(unit, context),), declared=False)


KIND = Kind("monitor", (), _probe, _plan)
