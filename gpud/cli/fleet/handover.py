"""A node's side of `gpud fleet`: --stdin, which brings the file, and --approved."""

from __future__ import annotations

import hashlib
import os
import sys
from dataclasses import fields
from functools import partial
from typing import Any

from gpud.cli.exits import UsageError
from gpud.config import cluster, document
from gpud.config.cluster import Cluster
from gpud.config.policy import Policy
from gpud.core.loop import Reconciler
from gpud.core.plan import Plan
from gpud.core.store import Store
from gpud.core.targets import Harm
from gpud.daemon import control
from gpud.host.base import Host, as_text
from gpud.host.errors import DeadlineError, HostError
from gpud.registry import REGISTRY
from gpud.system import filesystems
from gpud.system.writing import Replace

_DEADLINE = 60.0


def receive(local: Host, revision: str, file: str) -> Cluster:
    """The file on standard input, read as though it stood at `file`."""
    try:
        data = local.isolated("standard input", _DEADLINE, _read_input)
    except DeadlineError as error:
        raise HostError(error.reason, "check the connection, and run it again") from error
    # Half a file is often a valid file.
    if (arrived := cluster.revision_of(data)) != revision:
        raise UsageError(
            f"standard input holds revision {arrived}, not {revision}; it may have been cut short"
        )
    return cluster.parse(data, file)


def outlook(store: Store, offered: Cluster, plan: Plan, partial_run: bool) -> dict[str, Any]:
    """What a rollout needs to know beside the plan."""
    # With --only or --skip the file is not installed, so its place does not matter.
    in_place = partial_run or _is_in_place(store.host, offered)
    installed = in_place and store.host.read(store.kept_config) == offered.source
    if plan.blocked and not (partial_run or installed):
        _leave_no_disruption_to_the_daemon(store, offered, plan)
    warnings = list(plan.warnings)
    if pause := control.current_pause(store):
        warnings.append(f"its daemon is paused by {pause.user}: {pause.reason or 'no reason'}")
    return {"installed": installed, "approval": _approval(plan), "warnings": warnings}


def require_approved(plan: Plan, approvals: str) -> Plan:
    if plan.harms and _approval(plan) not in approvals.split(","):
        raise HostError(
            "it would now destroy or stop other things than its plan showed; nothing was changed",
            "run it again to see the new plan",
        )
    return plan


def install(store: Store, offered: Cluster) -> None:
    if not _is_in_place(store.host, offered):
        path = os.path.abspath(offered.file)
        text = as_text(offered.source)
        # It may hold the content of files that others may not read.
        mode = None if store.host.stat(path) else 0o600
        Replace(path, text, f"{store.folder}/backups{path}", mode).run(store.host)


def _leave_no_disruption_to_the_daemon(store: Store, offered: Cluster, plan: Plan) -> None:
    """A block stops no rollout, so every daemon would do it at once, with no node going first."""
    desired = offered.desired(plan.node)
    policy = desired.one(Policy) or Policy()
    if policy.mode != "enforce" or not policy.allow:
        return
    unattended = Reconciler(store, REGISTRY, desired, policy.allow).plan()
    shown = {consent for step in plan.steps for consent in step.consents}
    if unseen := [step for step in unattended.steps if step.consents - shown]:
        raise HostError(
            f"once it has this file, `policy.allow` lets its daemon {unseen[0].summary}, "
            "outside the rollout",
            f"add --allow {','.join(sorted(policy.allow))}, so that one node tries it first",
        )


def _read_input() -> bytes:
    return sys.stdin.buffer.read(document.MOST_BYTES + 1) if sys.stdin else b""


def _approval(plan: Plan) -> str:
    harms = sorted(map(_identity, plan.harms))
    return hashlib.sha256(ascii((plan.node, harms)).encode()).hexdigest()[:12]


def _is_in_place(host: Host, offered: Cluster) -> bool:
    path = os.path.abspath(offered.file)
    return host.isolated(path, _DEADLINE, partial(_compare, host, path, offered.source))


def _compare(host: Host, path: str, source: bytes) -> bool:
    """Raises where the file differs and is not this node's own to replace."""
    if host.read(path) == source:
        return True
    if (found := host.stat(path)) and found.type == "symlink":
        raise HostError(
            f"{path} is a symlink to another revision",
            "put the new file where it leads, or remove the link",
        )
    mount = filesystems.holding(filesystems.read_mounts(host), host.resolve(path))
    if filesystems.is_network(mount.type):
        raise HostError(
            f"{path} is on {mount.type}, so replacing it would reach every node that shares it",
            'set changes = "on-apply" under [policy], then edit that file in place',
        )
    return False


def _identity(harm: Harm) -> str:
    values = [getattr(harm, each.name) for each in fields(harm) if each.compare]
    return ascii([type(harm).__name__, *values])
