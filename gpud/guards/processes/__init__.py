"""The processes on a GPU or a mount: they block a step, or with `kill` are ended before it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gpud.core.context import Context
from gpud.core.guards import Guard, Judge
from gpud.core.targets import Target, Workload
from gpud.host.base import Host
from gpud.system.targets import Fabric, OnGpu, OnMount, WholeNode


def _read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    from gpud.guards.processes.guard import read

    return read(host, context, targets)


def _workloads(host: Host, context: Context) -> Iterable[Workload]:
    from gpud.guards.processes.guard import workloads

    return workloads(host, context)


GUARD = Guard((OnGpu, Fabric, OnMount, WholeNode), _read, _workloads)
