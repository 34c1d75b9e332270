"""The effects of Slurm's steps. Slurm cannot compare and set, so each one reads first."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.slurm.allocations import read_jobs
from gpud.system.slurm.drain import REASON
from gpud.system.slurm.installation import ASK_SLURM, SLURMD
from gpud.system.slurm.node import SlurmNode, show_node
from gpud.system.systemd.actions import Start
from gpud.system.wording import abridged

_REGISTRATION_CHECKS = 60
_SEE_LOG = f"see `journalctl -u {SLURMD}` and `gpud show gres`"


@dataclass(frozen=True)
class DrainNode:
    node: SlurmNode

    def run(self, host: Host) -> None:
        if _read(host, self.node).out_of_service:
            return
        _update(host, self.node, "State=DRAIN", f"Reason={REASON}")
        if not _read(host, self.node).out_of_service:
            raise HostError("Slurm accepted it, but the node is still in service", ASK_SLURM)


@dataclass(frozen=True)
class RequireDrained:
    node: SlurmNode
    without_gpus: tuple[str, ...]
    """The jobs that may go on."""

    def run(self, host: Host) -> None:
        node = _read(host, self.node)
        if not node.out_of_service:
            raise HostError("someone has put the node back into service", "apply again")
        jobs = [job.name for job in read_jobs(host, node) if job.name not in self.without_gpus]
        if self.without_gpus and node.gpus_in_use:
            jobs = jobs or ["a job with a GPU"]
        if jobs:
            raise HostError(f"{abridged(jobs)} has started meanwhile", "apply again")


@dataclass(frozen=True)
class RestartSlurmd:
    node: SlurmNode
    without_gpus: tuple[str, ...]

    def run(self, host: Host) -> None:
        RequireDrained(self.node, self.without_gpus).run(host)
        before = _read(host, self.node).slurmd_started
        # Slurm gives that time in whole seconds.
        host.sleep(1)
        Start(SLURMD, "restart").run(host)
        for _ in range(_REGISTRATION_CHECKS):
            node = _read(host, self.node)
            if node.slurmd_started != before and node.invalid:
                raise HostError(f"the controller refuses the node: {node.reason}", _SEE_LOG)
            if node.slurmd_started != before:
                return
            host.sleep(1)
        raise HostError("it has not registered with the controller", _SEE_LOG)


@dataclass(frozen=True)
class Undrain:
    node: SlurmNode

    def run(self, host: Host) -> None:
        node = _read(host, self.node)
        if node.rebooting:
            raise HostError("Slurm is now to reboot this node, which stays drained", "apply again")
        if "DRAIN" in node.flags and node.reason == self.node.reason:
            # RESUME would also clear DOWN, which is not gpud's.
            _update(host, self.node, "State=UNDRAIN")


def _read(host: Host, known: SlurmNode) -> SlurmNode:
    if node := show_node(host, known.installation, known.name):
        return node
    raise HostError(f"Slurm's controller no longer knows {known.name}", ASK_SLURM)


def _update(host: Host, node: SlurmNode, *settings: str) -> None:
    fix = "run gpud as root, and see the controller's log"
    node.installation.output(
        host, "scontrol", "update", f"NodeName={node.name}", *settings, fix=fix
    )
