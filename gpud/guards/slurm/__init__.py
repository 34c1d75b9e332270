"""Slurm's jobs: a GPU changes only on a drained node, and a job keeps its mounts."""

from __future__ import annotations

from collections.abc import Sequence

from gpud.core.context import Context
from gpud.core.guards import Guard, Judge
from gpud.core.targets import Target
from gpud.host.base import Host
from gpud.system.targets import DirectoryAccounts, Fabric, OnGpu, OnMount, SlurmJobs, WholeNode


def _read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    from gpud.guards.slurm.guard import read

    return read(host, context, targets)


GUARD = Guard((OnGpu, Fabric, OnMount, SlurmJobs, DirectoryAccounts, WholeNode), _read)
