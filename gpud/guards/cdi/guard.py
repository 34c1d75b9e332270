"""A GPU change schedules the specs to be written anew, and the follow-up does that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpud.core.context import Context
from gpud.core.guards import Answer, Cost, Judge
from gpud.core.records import Pending
from gpud.core.steps import Blocker, Effect, Expected, InTurn, ResourcePlan, Step
from gpud.core.targets import Target, of_type
from gpud.host.base import Host
from gpud.system.commands import Command
from gpud.system.conditions import CdiFresh, DeviceNodesMade, GpusChanged
from gpud.system.containers.cdi import REFRESH_UNIT, REFRESHED_SPEC, Spec, read_specs
from gpud.system.containers.slice_spec import withdrawal
from gpud.system.gpu.impact import impacts_of
from gpud.system.systemd.actions import Start
from gpud.system.systemd.probe import read_unit, systemd_runs
from gpud.system.targets import GpuReset, NewLayout, OnGpu, UnitStart

_DEADLINE = 120.0


class PendingRegeneration(Pending):
    action = "regenerate"


def read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    specs = context.read_once(read_specs, host)
    return lambda plan: _answer(specs, context, plan).also(_before_a_reset(plan))


def _before_a_reset(plan: ResourcePlan) -> Answer:
    """A reset takes the instances, and [[mig]] then makes and names them anew."""
    if of_type(NewLayout, plan.targets):
        return Answer()
    slices = [each for reset in of_type(GpuReset, plan.targets) for each in reset.card.slices]
    reason = "the reset takes the slices, which are then made and named anew"
    return Answer(before=(withdrawal("cdi", slices, reason),) if slices else ())


def _answer(specs: Sequence[Spec], context: Context, plan: ResourcePlan) -> Answer:
    if not specs or not impacts_of(plan.targets):
        return Answer()
    cost = Cost(of_type(OnGpu, plan.targets), schedules=(PendingRegeneration(resource="cdi"),))
    step = _regenerate_step(specs, Expected())
    # A change that has begun is better finished.
    if PendingRegeneration.id_for("cdi") not in context.ledger.pending:
        step = replace(step, writes=tuple(spec.path for spec in specs))
    return Answer(after=(step,), costs=(cost,))


@dataclass(frozen=True)
class Observed:
    specs: tuple[Spec, ...]
    has_tool: bool
    has_unit: bool


def probe(host: Host, context: Context) -> Observed:
    # At boot that unit is ordered after gpud, so waiting for it would be a deadlock.
    may_wait = context.trigger != "restore" and systemd_runs(host)
    unit = read_unit(host, REFRESH_UNIT) if may_wait else None
    # One that is still active would need a restart, which systemd passes on to its dependents.
    has_unit = unit is not None and unit.load == "loaded" and not unit.running
    return Observed(context.read_once(read_specs, host), host.has_program("nvidia-ctk"), has_unit)


def _regenerate_step(specs: Sequence[Spec], effect: Effect | Expected) -> Step:
    summary = f"regenerate {', '.join(spec.path for spec in specs)}"
    reason = "containers find devices there"
    return Step("cdi", "regenerate-cdi", summary, reason, effect, disrupts=(), routine=True)


def follow_up(found: Observed, context: Context) -> Iterator[ResourcePlan]:
    own = ResourcePlan("cdi", declared=False)
    if not found.specs:
        yield replace(own, drops=(PendingRegeneration.id_for("cdi"),))
    elif not found.has_tool:
        reason = f"{found.specs[0].path} names the old devices, and nvidia-ctk is not installed"
        blocker = Blocker(reason, "install nvidia-container-toolkit-base, or remove that file")
        yield replace(own, blockers=(blocker,), provides=(CdiFresh(),))
    else:
        effect = InTurn(tuple(_regenerate(spec, found) for spec in found.specs))
        step = replace(
            _regenerate_step(found.specs, effect),
            disrupts=(UnitStart(REFRESH_UNIT),) if found.has_unit else (),
            provides=(CdiFresh(),),
            after=(GpusChanged(), DeviceNodesMade()),
            completes=(PendingRegeneration.id_for("cdi"),),
            always=True,
        )
        yield replace(own, steps=(step,))


def _regenerate(spec: Spec, found: Observed) -> Effect:
    generate = Command(spec.generate, "run that by hand to see why", _DEADLINE, killable=False)
    if found.has_unit and spec.path == REFRESHED_SPEC:
        return _Refresh(otherwise=generate)
    return generate


@dataclass(frozen=True)
class _Refresh:
    """NVIDIA's unit goes first, since it has the site's own options for nvidia-ctk.

    It can succeed and write nothing: in some releases a condition skips it wherever modules are
    compressed, and in one it waits for the end of the boot.
    """

    otherwise: Effect

    def run(self, host: Host) -> None:
        before = host.stat(REFRESHED_SPEC)
        Start(REFRESH_UNIT).run(host)
        if host.stat(REFRESHED_SPEC) in (before, None):
            self.otherwise.run(host)
