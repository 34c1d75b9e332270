"""The Slurm jobs on this node. One holds what it was given, with or without a process."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.core.kind import Context
from gpud.host.base import Host, Process
from gpud.host.errors import HostError
from gpud.kinds.commands import Command
from gpud.kinds.slurm.node import ASK_SLURM, DEADLINE, SlurmNode, read_node
from gpud.kinds.slurm.spec import RESOURCE, settings

_HOLDING = "RUNNING,SUSPENDED,STOPPED,COMPLETING,CONFIGURING"


@dataclass(frozen=True)
class Slurm:
    node: SlurmNode | None = None
    """None where Slurm is not configured, or would not answer."""
    jobs: tuple[str, ...] = ()
    """In words, such as "Slurm job 12 (alice)"."""
    error: HostError | None = None
    read_at: float = 0.0


@dataclass(frozen=True)
class _Reading:
    """Equal for equal names, so that one plan asks the controller once."""

    node_name: str | None

    def __call__(self, host: Host) -> Slurm:
        try:
            node = read_node(host, self.node_name)
            return Slurm(node, read_jobs(host, node), read_at=host.now())
        except HostError as error:
            return Slurm(jobs=job_processes(host), error=error)


def read_slurm(host: Host, context: Context) -> Slurm:
    return context.read_once(_Reading(settings(context).node_name), host)


def jobs_here(host: Host, context: Context) -> tuple[str, ...]:
    """Names the jobs, or why they are unknown. Empty if there are none, or there is no Slurm."""
    slurm = read_slurm(host, context)
    if slurm.error and not slurm.jobs:
        return (f"unknown Slurm jobs ({slurm.error.reason})",)
    return slurm.jobs


def read_jobs(host: Host, node: SlurmNode | None) -> tuple[str, ...]:
    """From three sources: a suspended job leaves the node IDLE, and squeue can hide jobs."""
    if node is None:
        return job_processes(host)
    options = f"--nodelist={node.name}", f"--states={_HOLDING}", "--format=%i (%u)"
    listing = Command(("squeue", "--all", "--noheader", *options), ASK_SLURM, DEADLINE).output(host)
    jobs = sorted(f"Slurm job {line.strip()}" for line in listing.splitlines() if line.strip())
    by_state = (f"a Slurm job (the node is {node.state})",) * node.allocated
    return tuple(jobs) or by_state or job_processes(host)


def job_processes(host: Host) -> tuple[str, ...]:
    steps = [each for each in host.processes_named({"slurmstepd"}) if each.slurm_job]
    return tuple(f"the Slurm job of {process}" for process in steps)


def known_strays(context: Context) -> frozenset[str]:
    """The GPU processes that have outlived their jobs, and so would outlive a drain."""
    return frozenset(context.ledger.records.get(RESOURCE, {}).get("strays", ()))


def stray_name(process: Process) -> str:
    return f"{process.pid} {process.started}"
