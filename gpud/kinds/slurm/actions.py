"""The effects of Slurm's steps. Slurm cannot compare and set, so each one reads first."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.commands import Command
from gpud.kinds.slurm.drain import REASON
from gpud.kinds.slurm.jobs import read_jobs
from gpud.kinds.slurm.node import ASK_SLURM, DEADLINE, SlurmNode, show_node
from gpud.kinds.systemd.actions import Start
from gpud.kinds.wording import abridged

SLURMD = "slurmd.service"

_REGISTRATION_CHECKS = 60
_SEE_LOG = f"see `journalctl -u {SLURMD}` and `gpud show gres`"


@dataclass(frozen=True)
class DrainNode:
    name: str

    def run(self, host: Host) -> None:
        if _read(host, self.name).out_of_service:
            return
        _update(host, self.name, "State=DRAIN", f"Reason={REASON}")
        if not _read(host, self.name).out_of_service:
            raise HostError("Slurm accepted it, but the node is still in service", ASK_SLURM)


@dataclass(frozen=True)
class RequireDrained:
    name: str

    def run(self, host: Host) -> None:
        node = _read(host, self.name)
        if not node.out_of_service:
            raise HostError("someone has put the node back into service", "apply again")
        if jobs := read_jobs(host, node):
            raise HostError(f"{abridged(jobs)} has started meanwhile", "apply again")


@dataclass(frozen=True)
class RestartSlurmd:
    name: str

    def run(self, host: Host) -> None:
        RequireDrained(self.name).run(host)
        before = _read(host, self.name).slurmd_started
        # Slurm gives that time in whole seconds.
        host.sleep(1)
        Start(SLURMD, "restart").run(host)
        for _ in range(_REGISTRATION_CHECKS):
            node = _read(host, self.name)
            if node.slurmd_started != before and node.invalid:
                raise HostError(f"the controller refuses the node: {node.reason}", _SEE_LOG)
            if node.slurmd_started != before:
                return
            host.sleep(1)
        raise HostError("it has not registered with the controller", _SEE_LOG)


@dataclass(frozen=True)
class Undrain:
    name: str
    reason: str

    def run(self, host: Host) -> None:
        node = _read(host, self.name)
        if "DRAIN" in node.flags and node.reason == self.reason:
            # RESUME would also clear DOWN and a pending reboot, which are not gpud's.
            _update(host, self.name, "State=UNDRAIN")


def _read(host: Host, name: str) -> SlurmNode:
    if node := show_node(host, name):
        return node
    raise HostError(f"Slurm's controller no longer knows {name}", ASK_SLURM)


def _update(host: Host, name: str, *settings: str) -> None:
    fix = "run gpud as root, and see the controller's log"
    Command(("scontrol", "update", f"NodeName={name}", *settings), fix, DEADLINE).run(host)
