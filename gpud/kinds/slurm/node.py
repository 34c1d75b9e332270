"""What Slurm's controller says of this node."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError, MissingToolError
from gpud.kinds.slurm.spec import CONFIGLESS_CACHE

CONFIG_FOLDERS = "/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", CONFIGLESS_CACHE
ASK_SLURM = "check that `scontrol show node` works here"
DEADLINE = 45.0

_SIGNATURE = re.compile(r" \[[^\s@\]]+@[^\]]*\]$")
_AFTER_REASON = re.compile(r"\s*(Comment|Extra|InstanceId|InstanceType|ReservationName|TLS\w*)=")


@dataclass(frozen=True)
class SlurmNode:
    name: str
    state: str
    """Such as IDLE+DRAIN."""
    reason: str
    gres: str
    """As slurm.conf would spell it."""
    slurmd_started: str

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


def is_compute_node(host: Host) -> bool:
    """A login node has Slurm's commands and files too, but no slurmd."""
    installed = host.has_program("slurmd") and config_folder(host) is not None
    return installed or bool(host.processes_named({"slurmd"}))


def config_folder(host: Host) -> str | None:
    return next((each for each in CONFIG_FOLDERS if host.stat(f"{each}/slurm.conf")), None)


def read_node(host: Host, name: str | None = None) -> SlurmNode | None:
    """None where Slurm runs no jobs on this machine. Raises `HostError` where it cannot tell."""
    if not is_compute_node(host):
        return None
    if not host.has_program("scontrol"):
        raise MissingToolError(
            "slurmd is here, but scontrol is not on PATH", "link it into /usr/local/bin"
        )
    hostname = host.hostname().partition(".")[0]
    node = show_node(host, name or hostname)
    if node is None and name is None:
        aliases = host.run(["scontrol", "show", "aliases"], DEADLINE).stdout.split()
        node = show_node(host, aliases[0]) if len(aliases) == 1 else None
    if node is None and (name or host.processes_named({"slurmd"})):
        raise HostError(
            f"Slurm's controller knows no node {name or hostname}",
            "set `node_name` in [slurm] to this node's NodeName",
        )
    return node


def show_node(host: Host, name: str) -> SlurmNode | None:
    """None if the controller knows no such node."""
    answer = host.run(["scontrol", "--all", "show", "node", name], DEADLINE)
    if f"Node {name} not found" in answer.stdout + answer.stderr:
        return None
    if answer.status:
        raise HostError(f"scontrol said: {answer.complaint}", ASK_SLURM)
    return parse_node(answer.stdout)


def parse_node(text: str) -> SlurmNode:
    def field(key: str) -> str:
        found = re.search(rf"(?:^|\s){key}=(\S*)", text)
        return found[1] if found else ""

    if not field("NodeName") or not field("State"):
        raise HostError("scontrol gave no state for this node", ASK_SLURM)
    gres = re.sub(r"\([^)]*\)", "", field("Gres"))
    return SlurmNode(
        field("NodeName"), field("State"), _reason(text), gres, field("SlurmdStartTime")
    )


def _reason(text: str) -> str:
    """It can span lines, and Slurm signs it with a user and a time."""
    lines: list[str] = []
    for line in text.partition("\n   Reason=")[2].splitlines():
        if lines and _AFTER_REASON.match(line):
            break
        lines.append(_SIGNATURE.sub("", line.strip()))
    return " ".join(filter(None, lines))
