"""What Slurm's controller says of this node."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError, MissingToolError
from gpud.system.slurm.installation import ASK_SLURM, Installation, find_slurm
from gpud.system.slurm.spec import SlurmEntry

_SIGNATURE = re.compile(r" \[[^\s@\]]+@[^\]]*\]$")
# Keys are indented by three spaces, and the further lines of a reason by more.
_REASON = re.compile(r"(?m)^   Reason=(.*(?:\n {4,}.*)*)")


class NotConfiguredError(HostError):
    """Slurm's commands find no slurm.conf, on this node or through DNS."""


@dataclass(frozen=True)
class SlurmNode:
    name: str
    state: str
    """Such as IDLE+DRAIN."""
    reason: str
    gres: str
    """As slurm.conf would spell it."""
    slurmd_started: str
    installation: Installation
    gpus_in_use: bool
    """By any job, also one that squeue does not show."""

    @property
    def flags(self) -> frozenset[str]:
        return frozenset(re.findall("[A-Z_]+", self.state))

    @property
    def out_of_service(self) -> bool:
        return not self.flags.isdisjoint({"DRAIN", "DOWN", "FAIL"})

    @property
    def invalid(self) -> bool:
        return not self.flags.isdisjoint({"INVALID_REG", "INVAL"})

    @property
    def allocated(self) -> bool:
        return not self.flags.isdisjoint({"ALLOCATED", "MIXED", "COMPLETING"})

    @property
    def rebooting(self) -> bool:
        return any(flag.startswith("REBOOT") for flag in self.flags)


def read_node(host: Host, entry: SlurmEntry) -> SlurmNode | None:
    """None where Slurm runs no jobs on this machine. Raises `HostError` where it cannot tell."""
    slurm = find_slurm(host, entry)
    if slurm is None:
        return None
    try:
        return _find_node(host, slurm, entry.node_name or slurm.node_name)
    except (NotConfiguredError, MissingToolError):
        if slurm.running or slurm.conf or slurm.configless:
            raise
    # The package is installed, and was never set up.
    return None


def _find_node(host: Host, slurm: Installation, name: str | None) -> SlurmNode | None:
    hostname = host.hostname().partition(".")[0]
    node = show_node(host, slurm, name or hostname)
    if node is None and name is None:
        aliases = slurm.run(host, "scontrol", "show", "aliases").stdout.split()
        node = show_node(host, slurm, aliases[0]) if len(aliases) == 1 else None
    if node is None and (name or slurm.running):
        raise HostError(
            f"Slurm's controller knows no node {name or hostname}",
            "set `node_name` in [slurm] to this node's NodeName",
        )
    return node


def show_node(host: Host, slurm: Installation, name: str) -> SlurmNode | None:
    """None if the controller knows no such node."""
    answer = slurm.run(host, "scontrol", "--all", "--details", "show", "node", name)
    if answer.status == 0 and answer.stdout.startswith("NodeName="):
        return parse_node(answer.stdout, slurm)
    if f"Node {name} not found" in answer.stdout + answer.stderr:
        return None
    if "establish a configuration source" in answer.stderr:
        raise NotConfiguredError(
            "scontrol finds no slurm.conf", "start slurmd, or set `conf` in [slurm]"
        )
    raise HostError(f"scontrol said: {answer.complaint}", ASK_SLURM)


def parse_node(text: str, slurm: Installation) -> SlurmNode:
    def value(key: str) -> str:
        found = re.search(rf"(?:^|\s){key}=(\S*)", text)
        return found[1] if found else ""

    if not value("NodeName") or not value("State"):
        raise HostError("scontrol gave no state for this node", ASK_SLURM)
    gres = re.sub(r"\([^)]*\)", "", value("Gres"))
    in_use = re.search(r"\b(gpu|mps|shard)(:[^,]*)?:[1-9]\d*(\(|,|$)", value("GresUsed"))
    name, state, started = value("NodeName"), value("State"), value("SlurmdStartTime")
    return SlurmNode(name, state, _reason(text), gres, started, slurm, in_use is not None)


def _reason(text: str) -> str:
    """It can span lines, and Slurm signs it with a user and a time."""
    found = _REASON.search(text)
    lines = [_SIGNATURE.sub("", line.strip()) for line in found[1].splitlines()] if found else []
    return " ".join(filter(None, lines))
