"""The effects of the steps on containers."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.commands import Command
from gpud.system.containers.bindings import Binding
from gpud.system.containers.engines import PROGRAMS, inspect
from gpud.system.containers.inspection import Container
from gpud.system.gpu.probe import Card

_RESTART_DEADLINE = 600.0


@dataclass(frozen=True)
class RequireNoNewcomer:
    """The driver would not refuse for a container that has no process on the GPU."""

    engines: tuple[str, ...]
    known: frozenset[str]
    cards: tuple[Card, ...]

    def run(self, host: Host) -> None:
        for container in (each for engine in self.engines for each in inspect(host, engine)):
            bound = any(Binding(container, card) for card in self.cards)
            if bound and container.pid and container.id not in self.known:
                raise HostError(f"{container} has started meanwhile", "apply again")


def restart(container: Container) -> Command:
    return Command(
        (*PROGRAMS[container.engine], "restart", container.id),
        f"see `gpud doctor`, then run `{container.engine} start {container.name}`; its files stay",
        _RESTART_DEADLINE,
    )
