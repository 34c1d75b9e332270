"""Asking Slurm's controller, and how seldom. One controller serves every node of the cluster."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial

from gpud.core.context import Context
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.slurm.allocations import Job, job_steps, read_jobs
from gpud.system.slurm.configured import configured_text
from gpud.system.slurm.gres import NEWEST, Gres, Version
from gpud.system.slurm.installation import ASK_SLURM
from gpud.system.slurm.node import SlurmNode, read_node
from gpud.system.slurm.records import PendingSlurmdRestart
from gpud.system.slurm.spec import RESOURCE, settings

SLOW_CHECK = 300.0
_WHILE_DRAINING = 10.0


class SlurmGoneError(HostError):
    """gpud has work to finish with Slurm, and finds none."""


@dataclass(frozen=True)
class Answer:
    node: SlurmNode | None = None
    """None where Slurm is not configured, or would not answer."""
    jobs: tuple[Job, ...] = ()
    gres: Gres = Gres({})  # noqa: RUF009 (it is frozen)
    version: Version = NEWEST
    error: HostError | None = None


def ask_controller(host: Host, context: Context) -> Answer:
    """Once a plan, and in the daemon far less often: any change of the mount table wakes it."""
    seconds = 0.0
    if context.trigger == "daemon":
        seconds = _WHILE_DRAINING if _is_in_mid_change(context) else SLOW_CHECK
    question = RESOURCE, context.desired.revision
    return context.recent.answer(question, partial(_ask, host, context), host.now(), seconds)


def _ask(host: Host, context: Context) -> Answer:
    try:
        node = read_node(host, settings(context))
        if node is None and _has_unfinished_work(context):
            raise SlurmGoneError(
                "gpud has a drain or a restart of slurmd to finish, and no longer finds Slurm",
                "start slurmd, or set `bin_dir` and `conf` in [slurm]; if this node has left "
                "Slurm, apply with --allow prune",
            )
        jobs = read_jobs(host, node)
        if node is None:
            return Answer(jobs=jobs)
        return Answer(node, jobs, Gres.parse(configured_text(host, node)), _version(host, node))
    except HostError as error:
        return Answer(jobs=job_steps(host), error=error)


def _has_unfinished_work(context: Context) -> bool:
    return bool(context.ledger.pending_ids(RESOURCE))


def _is_in_mid_change(context: Context) -> bool:
    """The restart after a restore can wait for its consent for weeks, with the node in service."""
    restart = context.ledger.find(PendingSlurmdRestart, RESOURCE)
    if restart and restart.restored_under:
        return context.ledger.pending_ids(RESOURCE) != (restart.id,)
    return _has_unfinished_work(context)


def _version(host: Host, node: SlurmNode) -> Version:
    """The one on disk, which a restarted slurmd will be."""
    said = node.installation.output(host, "scontrol", "--version")
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", said)
    if found is None:
        raise HostError(f'scontrol gives its version as "{said.strip()}"', ASK_SLURM)
    return int(found[1]), int(found[2]), int(found[3])
