"""Explaining a GPU that stays in use."""

from __future__ import annotations

from gpud.host.base import Host
from gpud.system.gpu.nodes import gpu_node

RESET_DEADLINE = 300.0


def in_use_by(host: Host, minor: int) -> str:
    node = gpu_node(minor)
    holders = host.holders(node)
    if not holders:
        return f"it is in use, though no process has {node} open"
    return f"it is in use; {node} is open in {', '.join(map(str, holders))}"
