"""Containers: the devices they are bound to, their engine, and reloads of systemd."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gpud.core.context import Context
from gpud.core.faults import Check
from gpud.core.guards import Guard, Judge
from gpud.core.kind import Kind
from gpud.core.steps import ResourcePlan
from gpud.core.targets import Target, Workload
from gpud.host.base import Host
from gpud.system.conditions import DriverUsable
from gpud.system.targets import ContainerRun, OnGpu, SystemdReload


def _read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    from gpud.guards.containers.guard import read

    return read(host, context, targets)


def _workloads(host: Host, context: Context) -> Iterable[Workload]:
    from gpud.guards.containers.guard import workloads

    return workloads(host, context)


def _propose(host: Host, context: Context) -> Iterable[ResourcePlan]:
    from gpud.guards.containers.follow_up import follow_up, probe

    return follow_up(probe(host, context), context)


def _checks() -> dict[str, tuple[Check, ...]]:
    from gpud.guards.containers import checks

    return {"containers": checks.CHECKS}


GUARD = Guard((OnGpu, ContainerRun, SystemdReload), _read, _workloads)
FOLLOW_UP = Kind("container", propose=_propose, checks=_checks, rank=60, waits_for=DriverUsable())
