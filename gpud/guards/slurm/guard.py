"""What a change needs of Slurm first: a drained node on which no GPU job is left."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpud.core.context import Context
from gpud.core.guards import Answer, Cost, Judge, consequences
from gpud.core.steps import Blocker, Expected, ResourcePlan, Step
from gpud.core.targets import Target, of_type
from gpud.guards.slurm.forecast import forecast
from gpud.host.base import Host
from gpud.host.errors import MissingToolError
from gpud.system.consequences import follows
from gpud.system.gpu.layouts import GpuRecord, layouts_by_address
from gpud.system.slurm import draining, gres
from gpud.system.slurm.drain import Drain
from gpud.system.slurm.jobs import Slurm, jobs_here, read_slurm, running_slurmd
from gpud.system.slurm.records import PendingSlurmdRestart
from gpud.system.slurm.spec import RESOURCE, settings
from gpud.system.targets import (
    Fabric,
    GpuMode,
    GpuReset,
    MigInstance,
    NewLayout,
    OnGpu,
    OnMount,
    SlurmJobs,
)
from gpud.system.wording import abridged


@dataclass(frozen=True)
class Disruption:
    why: str
    takes_away: bool
    """It removes something that a job could hold. Otherwise it only adds devices."""
    changes_devices: bool
    """Those that `[slurm] gpus` gives to Slurm."""


def read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    any_job = any(isinstance(target, OnMount | SlurmJobs) for target in targets)
    jobs = jobs_here(host, context) if any_job else ()
    on_gpus = any(isinstance(target, OnGpu | Fabric) for target in targets)
    slurm = read_slurm(host, context) if on_gpus else Slurm()
    layouts = [
        new for new in of_type(NewLayout, targets) if _disruption(_on(new, targets), slurm, context)
    ]
    outlook = forecast(layouts, slurm, context)
    slurmd = running_slurmd(host) if on_gpus else ()

    restart = draining.restart_slurmd(Expected())
    # A wait for the drain announces what comes after it, so that has to be known here.
    if slurm.node and slurm.jobs:
        restart = replace(restart, consequences=consequences(restart, follows, host, context))

    def judge(plan: ResourcePlan) -> Answer:
        if disruption := _disruption(plan.targets, slurm, context):
            for_gpus = _draining(disruption, slurm, outlook, restart, context, plan)
        else:
            for_gpus = _restoring(slurm, slurmd, context, plan)
        return _keeping_jobs(jobs, plan).also(for_gpus)

    return judge


def _on(gpu: OnGpu, targets: Sequence[Target]) -> list[OnGpu]:
    return [each for each in of_type(OnGpu, targets) if each.uuid == gpu.uuid]


def _keeping_jobs(jobs: Sequence[str], plan: ResourcePlan) -> Answer:
    on_mounts = of_type(OnMount, plan.targets)
    if not jobs or not (on_mounts or SlurmJobs() in plan.targets):
        return Answer()
    why = "jobs keep their mounts" if on_mounts else "jobs would end with slurmd"
    reason = f"{why}, and this node has {abridged(jobs)}"
    return Answer((Blocker(reason, "drain the node, or wait until it is idle"),))


def _restoring(
    slurm: Slurm, slurmd: tuple[str, ...], context: Context, plan: ResourcePlan
) -> Answer:
    """The devices come back at once, but a slurmd that started without them must start again."""
    layouts = [
        new for new in of_type(NewLayout, plan.targets) if gres.scheduled([new.card], context)
    ]
    if not slurmd or not layouts or (slurm.node and not gres.has_gpus(slurm.node, context)):
        return Answer()
    restart = context.ledger.find(PendingSlurmdRestart, RESOURCE)
    if restart is None or restart.restored_under:
        restart = PendingSlurmdRestart(resource=RESOURCE, restored_under=slurmd)
    costs = (Cost(layouts, schedules=(restart,)),)
    if slurm.node is None or "drain" not in context.allow or context.trigger == "restore":
        warning = (
            "slurmd may have started without the devices that come back, so its restart stays "
            "pending: `gpud apply --allow drain` does that once no job has a GPU"
        )
        return Answer(costs=costs, warnings=(warning,))
    drain = Drain(slurm.node, slurm, context)
    after = [draining.restart_slurmd(Expected())]
    if not drain.under_way and not drain.foreign:
        after.insert(0, draining.drain_node(RESOURCE, "its devices come back", Expected()))
    if not drain.foreign:
        after.append(draining.undrain(Expected()))
    return Answer(costs=costs, after=tuple(after))


def _draining(
    disruption: Disruption,
    slurm: Slurm,
    outlook: Answer,
    restart: Step,
    context: Context,
    plan: ResourcePlan,
) -> Answer:
    if slurm.node is None:
        blocker = _without_controller(disruption, slurm, context)
        return Answer((blocker,) if blocker else ())
    registers = disruption.changes_devices and gres.has_gpus(slurm.node, context)
    if not disruption.takes_away and not registers:
        return Answer()
    drain = Drain(slurm.node, slurm, context)
    after = tuple(restart if s.id == restart.id else s for s in _afterwards(drain, registers))
    whole = replace(plan, steps=(*plan.steps, *after))
    answer = draining.drained_for(whole, drain, disruption.why, registers=registers)
    if not of_type(NewLayout, plan.targets):
        return replace(answer, after=after)
    if answer.blockers:
        return replace(answer, warnings=outlook.warnings)
    # A change that would leave the node drained for good does not begin.
    return replace(answer, after=after).also(outlook)


def _disruption(targets: Sequence[Target], slurm: Slurm, context: Context) -> Disruption | None:
    """None where Slurm need not be asked: bringing back what it knew takes no drain."""
    if Fabric() in targets:
        reset = gres.scheduled([each.card for each in of_type(GpuReset, targets)], context)
        counted = any(card.gpu.instances for card in reset)
        return Disruption("stopping Fabric Manager would abort jobs", True, counted)
    layouts, last = of_type(NewLayout, targets), layouts_by_address(context.ledger)
    losing = bool(of_type(MigInstance, targets))
    restoring = bool(layouts) and not losing and all(_was_applied(each, last) for each in layouts)
    whole_gpu = any(isinstance(each, GpuMode | GpuReset) for each in targets)
    may_be_held = bool(slurm.jobs or slurm.error)
    takes_away = losing or (whole_gpu and (may_be_held or not restoring))
    if not takes_away and (restoring or not any(each.adds for each in layouts)):
        return None
    cards = [each.card for each in of_type(OnGpu, targets)]
    return Disruption("the GPUs' devices change", takes_away, bool(gres.scheduled(cards, context)))


def _was_applied(new: NewLayout, last: Mapping[str, GpuRecord]) -> bool:
    old = last.get(new.card.pci or "")
    return old is not None and (old.enabled, old.placements) == (
        new.layout.enabled,
        new.layout.placements,
    )


def _afterwards(drain: Drain, registers: bool) -> Iterator[Step]:
    if registers and (path := settings(drain.context).gres_conf):
        yield draining.write_gres_conf(path, Expected())
    if registers:
        yield draining.restart_slurmd(Expected())
    if not drain.foreign:
        yield draining.undrain(Expected())


def _without_controller(disruption: Disruption, slurm: Slurm, context: Context) -> Blocker | None:
    if disruption.takes_away and slurm.jobs:
        return Blocker(
            f"a Slurm job runs on this node ({abridged(slurm.jobs)}), and gpud cannot drain it",
            slurm.error.fix if slurm.error else "wait for it to end, and run `gpud apply`",
        )
    # Devices are added without Slurm only where it has no commands, and nothing shows it in use.
    in_use = bool(slurm.jobs or settings(context).bin_dir)
    unused = isinstance(slurm.error, MissingToolError) and not in_use
    if slurm.error and (disruption.takes_away or (disruption.changes_devices and not unused)):
        reason = f"it needs a drained node, and Slurm's state is unknown: {slurm.error.reason}"
        return Blocker(reason, slurm.error.fix, failed=True, waiting=True)
    return None
