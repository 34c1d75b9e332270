"""Pausing the GPU monitors around a change, and bringing them back whatever happens."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from gpud.core.addresses import address, name_of
from gpud.core.kind import Context, Kind
from gpud.core.steps import Debt, ResourcePlan, Step
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.systemd import actions, steps
from gpud.system.systemd.entry import UnitEntry
from gpud.system.systemd.probe import Unit, read_units, systemd_runs

# NVSM only gets in the way of a reset. DCGM can also pin an instance, or crash on a new one.
NVSM = "nvsm.service"
# NVIDIA's name, the one in DCGM 3 (an alias from 4 on), and Base Command Manager's.
_DCGM = "nvidia-dcgm.service", "dcgm.service", "cuda-dcgm.service"
# NVIDIA's package, the name that mig-parted expects, and DeepOps' container.
_EXPORTERS = "nvidia-dcgm-exporter.service", "dcgm-exporter.service", "docker.dcgm-exporter.service"
# An exporter stops before DCGM: one that crashed without it would restart, and start it again.
KNOWN = *_EXPORTERS, *_DCGM, NVSM


def read_running(host: Host, context: Context) -> tuple[Unit, ...]:
    """In the order in which they are stopped."""
    if not systemd_runs(host):
        return ()
    units = read_units(host, dict.fromkeys([*_declared(context), *KNOWN]))
    by_real_name = {unit.real_name: unit for unit in units.values() if unit.running}
    # Its processes, and a [[unit]] for it, go by the real name.
    return tuple(replace(unit, name=name) for name, unit in by_real_name.items())


def is_monitor(name: str, context: Context) -> bool:
    # NVSM consists of several services, and the exporter goes by several names.
    return name.startswith("nvsm") or "dcgm" in name or name in _declared(context)


def _declared(context: Context) -> list[str]:
    return sorted(entry.name for entry in context.desired.of(UnitEntry) if entry.gpu_monitor)


def stops_with(name: str, paused: Collection[Unit]) -> bool:
    """Whether pausing these monitors stops that service."""
    return any(
        name in (unit.name, *unit.dependents) or (unit.name == NVSM and name.startswith("nvsm-"))
        for unit in paused
    )


def around(
    change: Sequence[Step], running: Sequence[Unit], context: Context, *, resets: bool
) -> tuple[Step, ...]:
    if not change:
        return ()
    paused = [unit for unit in running if resets or unit.name != NVSM]
    last = replace(change[-1], provides=(*change[-1].provides, steps.GPUS_CHANGED))
    resumes = [
        _resume(unit, _debt(unit), context)
        for unit in sorted(paused, key=_start_order)
        if not _wanted_stopped(unit, context)
    ]
    return *map(_pause, paused), *change[:-1], last, *resumes


def _start_order(unit: Unit) -> tuple[bool, str]:
    return unit.name not in _DCGM, unit.name


def _pause(unit: Unit) -> Step:
    stop = steps.stop(unit, "it holds the GPUs")
    summary = stop.summary.replace("stop", "pause", 1)
    return replace(stop, summary=summary, consent=None, owes=(_debt(unit),))


def _debt(unit: Unit) -> Debt:
    """Noted with the units that stop along with it, since starting it does not start them."""
    return Debt(address("monitor", unit.name), "start", " ".join(unit.dependents))


def _wanted_stopped(unit: Unit, context: Context) -> bool:
    return any(
        (entry.name, entry.state) == (unit.name, "stopped")
        for entry in context.desired.of(UnitEntry)
    )


@dataclass(frozen=True)
class _StartEach:
    units: tuple[str, ...]
    block: bool

    def run(self, host: Host) -> None:
        failures = []
        for name in self.units:
            try:
                actions.Start(name, block=self.block).run(host)
            except HostError as failure:
                failures.append(failure)
        if failures:
            # Not a refusal: that would take back the change to the GPUs, which has succeeded.
            raise HostError(failures[0].reason, failures[0].fix)


def _resume(unit: Unit, debt: Debt, context: Context) -> Step:
    start = steps.start(unit, "gpud pauses it for the change")
    return replace(
        start,
        # At boot the monitors are ordered after gpud, so waiting for one would be a deadlock.
        effect=_StartEach((unit.name, *debt.note.split()), block=context.trigger != "restore"),
        after=(*start.after, steps.GPUS_CHANGED),
        pays=(debt,),
        always=True,
    )


def _probe(host: Host, context: Context) -> dict[str, Unit]:
    return read_units(host, sorted(map(name_of, context.ledger.resources_of("monitor"))))


def _plan(units: dict[str, Unit], context: Context) -> Iterator[ResourcePlan]:
    for unit in sorted(units.values(), key=_start_order):
        debt = context.ledger.debt(address("monitor", unit.name), "start") or _debt(unit)
        back = unit.running and set(debt.note.split()) <= set(unit.dependents)
        if back or unit.load != "loaded" or _wanted_stopped(unit, context):
            yield ResourcePlan(debt.resource, settles=(debt,), declared=False)
        else:
            yield ResourcePlan(debt.resource, (_resume(unit, debt, context),), declared=False)


KIND = Kind("monitor", (), _probe, _plan)
