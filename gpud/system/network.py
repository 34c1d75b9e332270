"""What the storage kinds check before they try a server, so that a dead one costs seconds."""

from __future__ import annotations

from gpud.core.steps import Blocker
from gpud.host.base import Host

CONNECT_DEADLINE = 3.0


def port_open(host: Host, server: str, *ports: int) -> bool:
    return any(host.accepts(server, port, CONNECT_DEADLINE) for port in ports)


def silence(what: str) -> Blocker:
    cure = "check the server and the network; gpud carries on once it answers"
    return Blocker(f"{what} does not answer", cure, waiting=True)
