"""What a change needs of Slurm: a drained node with no GPU job left, and GRES that will fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpud.core.context import Context
from gpud.core.guards import Answer, Cost, Judge, consequences
from gpud.core.steps import Blocker, Expected, ResourcePlan, Step
from gpud.core.targets import Target, of_type
from gpud.host.base import Host
from gpud.host.errors import HostError, MissingToolError
from gpud.system.consequences import follows
from gpud.system.gpu.layouts import GpuRecord, layouts_by_address
from gpud.system.gpu.probe import Card
from gpud.system.slurm import gres
from gpud.system.slurm.drain import (
    Drain,
    drain_node,
    drained_for,
    restart_slurmd,
    undrain,
    write_gres_conf,
)
from gpud.system.slurm.gres import Device
from gpud.system.slurm.inventory import Inventory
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
from gpud.system.writing import backup_path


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
    if not any(isinstance(target, OnGpu | Fabric) for target in targets):
        return partial(_keeping_jobs, jobs)
    slurm = read_slurm(host, context)
    layouts = []
    for new in of_type(NewLayout, targets):
        on_its_gpu = [each for each in of_type(OnGpu, targets) if each.uuid == new.uuid]
        if _disruption(on_its_gpu, slurm, context):
            layouts.append(new)
    outlook, slurmd = _forecast(layouts, slurm, context), running_slurmd(host)
    restart = restart_slurmd(Expected())
    # A wait for the drain announces what comes after it, so that has to be known here.
    if slurm.node and slurm.jobs:
        restart = replace(restart, consequences=consequences(restart, follows, host, context))
    for_gpus = _GpuJudge(context, slurm, slurmd, outlook, restart)
    return lambda plan: _keeping_jobs(jobs, plan).also(for_gpus.answer(plan))


def _keeping_jobs(jobs: Sequence[str], plan: ResourcePlan) -> Answer:
    on_mounts = of_type(OnMount, plan.targets)
    if not jobs or not (on_mounts or SlurmJobs() in plan.targets):
        return Answer()
    why = "jobs keep their mounts" if on_mounts else "jobs would end with slurmd"
    reason = f"{why}, and this node has {abridged(jobs)}"
    return Answer((Blocker(reason, "drain the node, or wait until it is idle"),))


@dataclass(frozen=True)
class _GpuJudge:
    context: Context
    slurm: Slurm
    slurmd: tuple[str, ...]
    outlook: Answer
    restart: Step

    def answer(self, plan: ResourcePlan) -> Answer:
        context, slurm = self.context, self.slurm
        disruption = _disruption(plan.targets, slurm, context)
        if disruption is None:
            return self._restoring(plan)
        if slurm.node is None:
            blocker = _without_controller(disruption, slurm, context)
            return Answer((blocker,) if blocker else ())
        registers = disruption.changes_devices and gres.has_gpus(slurm.node, context)
        if not disruption.takes_away and not registers:
            return Answer()
        drain, after = Drain(slurm.node, slurm, context), []
        if registers and (path := settings(context).gres_conf):
            after.append(self._expected_write(path, plan))
        after += self._back_into_service(drain, registers=registers)
        whole = replace(plan, steps=(*plan.steps, *after))
        answer = drained_for(whole, drain, disruption.why, registers=registers)
        outlook = self.outlook if of_type(NewLayout, plan.targets) else Answer()
        if answer.blockers:
            return replace(answer, warnings=outlook.warnings)
        # A change that would leave the node drained for good does not begin.
        return replace(answer, after=tuple(after)).also(outlook)

    def _expected_write(self, path: str, plan: ResourcePlan) -> Step:
        step = write_gres_conf(path, Expected())
        pending = self.context.ledger.find_sound(PendingSlurmdRestart, RESOURCE)
        # A change that has begun is better finished. After a mere reset, the same devices return.
        if (pending and not pending.restored_under) or not of_type(NewLayout, plan.targets):
            return step
        return replace(step, writes=(path, backup_path(self.context, path)))

    def _restoring(self, plan: ResourcePlan) -> Answer:
        """The devices come back at once, but a slurmd that started without them must restart."""
        context, node = self.context, self.slurm.node
        every = of_type(NewLayout, plan.targets)
        layouts = [new for new in every if gres.scheduled([new.card], context)]
        if not self.slurmd or not layouts or (node and not gres.has_gpus(node, context)):
            return Answer()
        pending = context.ledger.find_sound(PendingSlurmdRestart, RESOURCE)
        if pending is None or pending.restored_under:
            pending = PendingSlurmdRestart(resource=RESOURCE, restored_under=self.slurmd)
        costs = (Cost(layouts, schedules=(pending,)),)
        if node is None or "drain" not in context.allow or context.trigger == "restore":
            warning = (
                "slurmd may have started without the devices that come back, so its restart stays "
                "pending: `gpud apply --allow drain` does that once no job has a GPU"
            )
            return Answer(costs=costs, warnings=(warning,))
        drain, after = Drain(node, self.slurm, context), []
        if not drain.under_way and not drain.foreign:
            after.append(drain_node(RESOURCE, "its devices come back", Expected()))
        return Answer(costs=costs, after=(*after, *self._back_into_service(drain, registers=True)))

    def _back_into_service(self, drain: Drain, *, registers: bool) -> Iterator[Step]:
        if registers:
            yield self.restart
        if not drain.foreign:
            yield undrain(Expected())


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
    if old is None:
        return False
    return (old.enabled, old.placements) == (new.layout.enabled, new.layout.placements)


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


def _forecast(layouts: Sequence[NewLayout], slurm: Slurm, context: Context) -> Answer:
    """Says what Slurm will need of the changed GPUs, or blocks them if it could not have that."""
    inventory = slurm.inventory
    if isinstance(inventory, HostError):
        reason = f"Slurm's GRES cannot be counted: {inventory.reason}"
        return Answer((Blocker(reason, inventory.fix, failed=True),))
    if not layouts or inventory is None:
        return Answer()
    changing = {new.card.number: new for new in layouts}
    devices: list[Device] = []
    for number in sorted({*changing, *(device.gpu for device in inventory.present)}):
        now = [device for device in inventory.present if device.gpu == number]
        new = changing.get(number)
        devices += _devices_in(new.layout, new.card, now) if new else now
    after = replace(inventory, present=devices, file=replace(inventory.file, strict=True))
    if after.obstacle:
        return Answer((after.obstacle,))
    return Answer(warnings=tuple(_warnings(after, slurm, context)))


def _warnings(after: Inventory, slurm: Slurm, context: Context) -> Iterator[str]:
    if not after.agreed:
        yield (
            "the node's GRES will change, and it stays drained until Slurm's controller agrees. "
            "Do not set the line early: a new Gres= kills the jobs that hold this node's GPUs. "
            f"Once the GPUs have changed: {slurm.how_to_set_line(after)}"
        )
    elif after.configured.typed:
        for device, name in zip(after.devices, after.types, strict=True):
            if device.profile and not device.files and not gres.profile_in(name):
                yield f"Slurm will hand out {device} as a gpu:{name}"
    if after.file.is_explicit and not settings(context).gres_conf:
        yield (
            f"{after.file.path} lists each device, and the node stays drained until it lists "
            "the new ones: set `gres_conf` in [slurm], or copy the lines of `gpud show gres` "
            "once the GPUs have changed"
        )
    elif after.file.detection and (wrong := after.file.disagreements(after.devices)):
        yield (
            f"{after.file.path} will not match the devices ({wrong[0]}), and the node stays "
            "drained until it does: once the GPUs have changed, remove that line, as AutoDetect "
            "finds the devices"
        )


def _devices_in(layout: GpuRecord, card: Card, now: Sequence[Device]) -> list[Device]:
    whole = gres.whole_gpu(card)
    if not layout.enabled:
        return [whole]
    usable = {profile.name: profile.memory_mib for profile in card.gpu.profiles}
    staying, devices = list(now), []
    for instance in layout.instances:
        name, start = instance.profile, instance.start
        # With MIG off an older driver lists no profiles, and the name is the best guess.
        memory = usable.get(name) or 1024 * int(name.partition(".")[2].partition("gb")[0])
        for slices in instance.compute:
            profile = gres.profile_of(name, slices)
            same = [each for each in staying if (each.profile, each.start) == (profile, start)]
            if same:
                staying.remove(same[0])
                devices.append(same[0])
            else:
                new = Device(card.number, whole.model, (), profile, start, memory, len(devices))
                devices.append(new)
    return devices or [whole._replace(empty=True)]
