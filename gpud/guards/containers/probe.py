"""Reads the containers, and the GPUs only if one of them runs."""

from __future__ import annotations

from gpud.core.kind import Context
from gpud.host.base import Host
from gpud.system.containers.engines import Containers, read_at_work, read_containers
from gpud.system.gpu.probe import read_cards


def probe(host: Host, context: Context) -> Containers:
    found = context.read_once(read_containers, host)
    if not found.running:
        return found
    return read_at_work(host, context.read_once(read_cards, host), context)
