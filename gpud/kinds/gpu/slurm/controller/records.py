"""What the controller's ledger holds."""

from __future__ import annotations

from typing import NamedTuple

from gpud.core.records import Pending, Record


class ControllerRecord(Record):
    """Before Slurm 23.11 a reconfigure takes the files as read, but their nodes only a start."""

    run: str = ""
    """The InvocationID of slurmctld's unit."""
    nodes: str = ""
    """A digest of the node lines that this run started with."""


class Drained(NamedTuple):
    """A node that was under gpud's drain just before the reload."""

    name: str
    reason: str
    slurmd_started: str


class PendingAnswer(Pending):
    """How far the change has got is read from the file and from Slurm."""

    action = "answer"

    path: str
    requests: tuple[tuple[str, str], ...]
    """Each node, with the GPUs that it is to have."""
    before: str
    after: str
    """Digests of the file."""
    rest: str
    """A digest of the other files that make up slurm.conf."""
    drained: tuple[Drained, ...] = ()
    time: float = 0
