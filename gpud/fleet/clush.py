"""The administrator's ClusterShell set-up: clush.conf, and the gateways of topology.conf."""

from __future__ import annotations

import configparser
import math
from collections.abc import Sequence
from typing import Any

from ClusterShell.CLI.Config import ClushConfig, ClushConfigError
from ClusterShell.NodeSet import NodeSet
from ClusterShell.Propagation import PropagationTreeRouter
from ClusterShell.Task import task_self
from ClusterShell.Topology import TopologyError
from ClusterShell.Worker.Tree import TreeWorker

from gpud.host.errors import HostError

_CONNECT_SECONDS = 15
# An apply may rightly be silent for hours, so it is ssh that must notice a node dying.
_KEEP_ALIVE = "-oServerAliveInterval=15 -oServerAliveCountMax=4"
# A terminal would mangle the file on its way in.
_NO_TERMINAL = "-oRequestTTY=no"


class _NoOptions:
    """Stands for a clush command line that overrides nothing."""

    option = ()

    def __getattr__(self, name: str) -> None:
        return None


def configured_task() -> Any:
    task = task_self()
    try:
        settings = ClushConfig(_NoOptions())
        task.set_info("fanout", settings.fanout)
        task.set_info("connect_timeout", math.ceil(settings.connect_timeout) or _CONNECT_SECONDS)
        task.set_info("ssh_user", settings.ssh_user)
        task.set_info("ssh_path", settings.ssh_path)
        task.set_info("ssh_options", f"{_NO_TERMINAL} {settings.ssh_options or ''} {_KEEP_ALIVE}")
        task._default_tree_is_enabled()
    except (ClushConfigError, TopologyError, configparser.Error) as error:
        raise HostError(
            f"ClusterShell's set-up is not valid: {' '.join(str(error).split())}",
            "correct clush.conf or topology.conf",
        ) from error
    return task


def behind_dead_gateways(task: Any, names: Sequence[str]) -> dict[str, str]:
    """Steers the task round dead gateways. Returns the nodes that have no other, with theirs.

    ClusterShell would find out by itself, but it loses standard input when it reroutes, and
    gives up on every node when one has no route left.
    """
    if not task._default_tree_is_enabled():
        return {}
    task.router = PropagationTreeRouter(str(task.topology.root.nodeset), task.topology)
    wanted = NodeSet.fromlist(names)
    routes = [(nodes & wanted, gateways) for nodes, gateways in task.router.table if nodes & wanted]
    if not routes:
        return {}
    dead = NodeSet.fromlist(gateways for _, gateways in routes)
    deadline = 2 * task.info("connect_timeout")
    # With no input it ends at once, which also shows that ClusterShell is installed there.
    trial = TreeWorker(dead, None, None, command="true").invoke_gateway
    ping = task.run(trial, nodes=dead.copy(), tree=False, timeout=deadline, stdin=False)
    for status, gateways in ping.iter_retcodes():
        if status == 0:
            dead.difference_update(gateways)
    task.router.mark_unreachable(dead)
    return {node: str(gateways) for nodes, gateways in routes if gateways <= dead for node in nodes}
