"""The Slurm jobs that hold up a change. One holds what it was given, with or without a process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpud.core.clock import Mark
from gpud.core.context import Context
from gpud.host.base import Host, Process
from gpud.host.errors import HostError
from gpud.system.gpu.probe import read_cards
from gpud.system.gpu.spec import ALL
from gpud.system.slurm.controller import (
    SLOW_CHECK,
    Answer,
    Job,
    ask_controller,
    job_steps,
    read_allocation,
)
from gpud.system.slurm.gres import RECONFIGURE_RESTARTS_DAEMONS, Device, has_gpus
from gpud.system.slurm.installation import slurmd_processes
from gpud.system.slurm.inventory import Inventory, read_inventory
from gpud.system.slurm.node import SlurmNode
from gpud.system.slurm.records import RESTART_SLURMD, SlurmRecord
from gpud.system.slurm.spec import RESOURCE, settings
from gpud.system.waits import mark_now
from gpud.system.wording import abridged

_NEVER = Mark(0.0, 0.0, "")


@dataclass(frozen=True)
class Slurm:
    node: SlurmNode | None = None
    """None where Slurm is not configured, or would not answer."""
    jobs: tuple[str, ...] = ()
    """Those that hold up a change of any GPU, in words, such as "Slurm job 12 (alice)"."""
    error: HostError | None = None
    read_at: Mark = _NEVER
    inventory: Inventory | HostError | None = None
    """None where Slurm hands out no GPUs."""
    without_gpus: tuple[str, ...] = ()
    """The other jobs, which go on through a change."""
    holdings: Mapping[Job, Sequence[Device]] = field(default_factory=dict)
    """The jobs that were given GPUs. No devices where Slurm does not tell which."""

    def for_whole_node(self) -> Slurm:
        """Every job holds up a reboot."""
        return replace(self, jobs=(*self.jobs, *self.without_gpus), without_gpus=())

    def name_jobs(self) -> str:
        held = {job.name: devices for job, devices in self.holdings.items()}
        return abridged(
            f"{name} on {abridged(held[name], 3, ' and ')}" if held.get(name) else name
            for name in self.jobs
        )

    def how_to_set_line(self, inventory: Inventory) -> str:
        if self.node and self.node.is_dynamic:
            return (
                f"set Gres={inventory.wanted} in slurmd's --conf, stop slurmd on the idle node, "
                f"run `scontrol delete NodeName={self.node.name}`, and start slurmd"
            )
        configless = self.node is not None and self.node.installation.configless
        where = "slurm.conf, here and on the controller"
        if configless:
            where = "the controller's slurm.conf"
        # A restart of slurmctld alone would replace the reason of the drain with a count.
        if inventory.version >= RECONFIGURE_RESTARTS_DAEMONS:
            reload = "run `scontrol reconfigure`"
        elif configless:
            reload = "restart slurmctld and run `scontrol reconfigure`"
        else:
            reload = "restart slurmctld"
        return f"in {where}, set `{inventory.line}` for this node alone, and {reload}"

    def once_idle(self, steps: str) -> str:
        """Words an administrator's steps so that taking them ends no job.

        A new total in `Gres=` makes the controller kill every job that holds a GPU here, drained or
        not. A slurmd that starts with other devices hands out those of running jobs a second time.
        """
        node = self.node
        if node is None or (node.out_of_service and not self.jobs):
            return steps
        first = f"wait for {self.name_jobs() or 'its GPU jobs'} to end"
        if not node.out_of_service:
            drain = f"scontrol update NodeName={node.name} State=DRAIN Reason=GRES"
            first = f"drain the node with `{drain}` and {first}"
            steps += "; afterwards undrain it"
        danger = "running GPU jobs are killed or lose their GPUs"
        return f"first {first}, or {danger}. Only then: {steps}"


def read_slurm(host: Host, context: Context) -> Slurm:
    # A boot must not wait for Slurm's controller.
    if context.trigger == "restore" and not slurmd_processes(host):
        return Slurm(jobs=tuple(job.name for job in job_steps(host)))
    return context.read_once(_read, host, context)


def glance_at_slurm(host: Host, context: Context) -> Slurm:
    """Asks nothing about each job, and so takes all of them for GPU jobs."""
    answer = ask_controller(host, context)
    names = tuple(job.name for job in answer.jobs)
    slurm = Slurm(answer.node, names, answer.error, mark_now(host))
    if answer.node is None or not has_gpus(answer.node, context):
        return slurm
    try:
        return replace(slurm, inventory=read_inventory(host, answer, context))
    except HostError as error:
        return replace(slurm, inventory=error)


def jobs_here(host: Host, context: Context) -> tuple[str, ...]:
    """Names all jobs, or why they are unknown. Empty if there are none, or there is no Slurm."""
    answer = ask_controller(host, context)
    if answer.error and not answer.jobs:
        return (f"unknown Slurm jobs ({answer.error.reason})",)
    return tuple(job.name for job in answer.jobs)


def known_strays(context: Context) -> frozenset[str]:
    return frozenset(context.ledger.record(SlurmRecord, RESOURCE).strays)


def ends_with_drain(process: Process | None, slurm: Slurm, context: Context) -> bool:
    if process is None or not (process.slurm_job and slurm.node and slurm.jobs):
        return False
    return stray_name(process) not in known_strays(context)


def stray_name(process: Process) -> str:
    return f"{process.pid} {process.started}"


def running_slurmd(host: Host) -> tuple[str, ...]:
    """Tells this run of slurmd from any later one, without asking the controller."""
    return tuple(f"{each.pid} {each.started}" for each in slurmd_processes(host))


def _read(host: Host, context: Context) -> Slurm:
    slurm = glance_at_slurm(host, context)
    node, inventory = slurm.node, slurm.inventory
    if node is None or not isinstance(inventory, Inventory):
        return slurm
    answer = ask_controller(host, context)
    try:
        given = {job: read_allocation(host, node, job, context) for job in answer.jobs}
    except HostError:
        return slurm
    holdings = {
        job: _devices_at(allocation.positions, inventory, node, context)
        for job, allocation in given.items()
        if allocation.has_gpus
    }
    waited_for = tuple(job.name for job in holdings)
    if not waited_for and slurm.jobs and _may_use_gpus_anyway(host, answer, inventory, context):
        waited_for = slurm.jobs
    others = tuple(name for name in slurm.jobs if name not in waited_for)
    return replace(slurm, jobs=waited_for, without_gpus=others, holdings=holdings)


def _devices_at(
    positions: Sequence[int], inventory: Inventory, node: SlurmNode, context: Context
) -> list[Device]:
    """Positions mean nothing once the devices have changed under the running slurmd."""
    listed = [entry.device for entry in inventory.positions if entry.device]
    in_doubt = (
        node.invalid
        or RESTART_SLURMD in context.ledger.pending
        or len(listed) != len(inventory.positions)
        or not inventory.agreed
    )
    if in_doubt or any(position >= len(listed) for position in positions):
        return []
    return [listed[position] for position in positions]


def _may_use_gpus_anyway(
    host: Host, answer: Answer, inventory: Inventory, context: Context
) -> bool:
    """A job needs no GRES for a GPU that Slurm does not count, or does not fence off."""
    if answer.node and answer.node.gpus_in_use:
        return True
    if not answer.gres.gpus or settings(context).gpus != (ALL,):
        return True
    users = [user for card in context.read_once(read_cards, host) for user in card.users]
    # Reading every process's open files is slow.
    files = sorted({device.files[0] for device in inventory.present})
    holders = context.recent.answer(
        ("GPU holders", answer.jobs),
        lambda: [process for file in files for process in host.holders(file)],
        host.monotonic(),
        SLOW_CHECK if context.trigger == "daemon" else 0,
    )
    processes = [*(user.process for user in users if user.process), *holders]
    strays = known_strays(context)
    return any(each.slurm_job and stray_name(each) not in strays for each in processes)
