"""Pausing the monitors before a change, and starting those that gpud has paused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpud.core.addresses import address, name_of
from gpud.core.context import Context
from gpud.core.guards import Answer, Cost, Judge
from gpud.core.records import Pending, Stored
from gpud.core.steps import Effect, Expected, ResourcePlan, Step
from gpud.core.targets import Target, of_type
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.conditions import GpusChanged
from gpud.system.gpu.monitors import DCGM, NVSM
from gpud.system.gpu.pausing import read_pause
from gpud.system.systemd import actions, steps
from gpud.system.systemd.entry import UnitEntry
from gpud.system.systemd.probe import Unit, read_units
from gpud.system.targets import GpuReset, OnGpu, OnName, UnitStart, UnitStop


class PendingResume(Pending):
    action = "start"

    along: tuple[str, ...]
    """The units that stopped with it, since starting it does not start them."""

    @classmethod
    def fields_of_note(cls, note: str) -> Stored:
        return {"along": note.split()}


def read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    return partial(_answer, context.read_once(read_pause, host, context).units, context)


def _answer(running: Sequence[Unit], context: Context, plan: ResourcePlan) -> Answer:
    if all(isinstance(each, OnName) for each in of_type(OnGpu, plan.targets)):
        return Answer()
    resets = bool(of_type(GpuReset, plan.targets))
    paused = [unit for unit in running if resets or unit.name != NVSM]
    back = [unit for unit in sorted(paused, key=_start_order) if not _wanted_stopped(unit, context)]
    pauses = tuple(map(_pause, paused))
    return Answer(
        before=pauses,
        # An earlier step may already take a monitor along, which must come back all the same.
        costs=tuple(Cost(pause.disrupts, schedules=pause.schedules) for pause in pauses),
        after=tuple(_resume(unit, Expected()) for unit in back),
    )


def _pause(unit: Unit) -> Step:
    along = f", and with it {', '.join(unit.dependents)}" if unit.dependents else ""
    # Those that stop with it are monitors too, or it would not be paused.
    names = unit.name, *unit.dependents
    return replace(
        steps.stop(unit, "it holds the GPUs"),
        subject="pause",
        summary=f"pause it{along}",
        disrupts=tuple(UnitStop(name, "pause", consent=None) for name in names),
        schedules=(PendingResume(resource=address("monitor", unit.name), along=unit.dependents),),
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


def probe(host: Host, context: Context) -> dict[str, Unit]:
    return read_units(host, sorted(map(name_of, context.ledger.resources_of("monitor"))))


def follow_up(units: dict[str, Unit], context: Context) -> Iterator[ResourcePlan]:
    for unit in sorted(units.values(), key=_start_order):
        own = ResourcePlan(address("monitor", unit.name), declared=False)
        pending = context.ledger.find(PendingResume, own.resource)
        if pending is None:
            yield own
            continue
        back = unit.running and set(pending.along) <= set(unit.dependents)
        if back or unit.load != "loaded" or _wanted_stopped(unit, context):
            yield replace(own, drops=(pending.id,))
            continue
        names = unit.name, *pending.along
        # At boot the monitors are ordered after gpud, so waiting for one would be a deadlock.
        step = _resume(unit, _StartEach(names, block=context.trigger != "restore"))
        starts = tuple(map(UnitStart, names))
        step = replace(step, disrupts=starts, completes=(pending.id,), always=True)
        yield replace(own, steps=(step,))


def _resume(unit: Unit, effect: Effect | Expected) -> Step:
    start = steps.start(unit, "gpud pauses it for the change")
    return replace(start, effect=effect, after=(*start.after, GpusChanged()))


def _wanted_stopped(unit: Unit, context: Context) -> bool:
    return any(
        (entry.name, entry.state) == (unit.name, "stopped")
        for entry in context.desired.of(UnitEntry)
    )


def _start_order(unit: Unit) -> tuple[bool, str]:
    return unit.name not in DCGM, unit.name
