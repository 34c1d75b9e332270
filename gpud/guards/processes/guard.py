"""Joins the two halves."""

from __future__ import annotations

from collections.abc import Sequence

from gpud.core.context import Context
from gpud.core.guards import Judge
from gpud.core.targets import Target
from gpud.guards.processes import gpus, mounts
from gpud.guards.processes.gpus import workloads as workloads
from gpud.host.base import Host
from gpud.system.targets import Fabric, OnGpu


def read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    on_gpus = any(isinstance(target, OnGpu | Fabric) for target in targets)
    holders = gpus.read_holders(host, context, targets) if on_gpus else gpus.Holders()
    users = mounts.read_users(host, context, targets)
    return lambda plan: gpus.answer(holders, context, plan).also(
        mounts.answer(users, context, plan)
    )
