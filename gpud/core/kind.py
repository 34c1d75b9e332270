"""What the loop needs from a kind, and what it gives one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from gpud.core.ledger import Ledger
from gpud.core.spec import Entry
from gpud.core.steps import ResourcePlan
from gpud.core.store import SYSTEM_FOLDER
from gpud.host.base import Host

E = TypeVar("E", bound=Entry)
Observed = TypeVar("Observed")

Trigger = Literal["apply", "daemon", "restore"]


@dataclass(frozen=True)
class Desired:
    """What the file says of one node."""

    node: str
    entries: tuple[Entry, ...] = ()
    revision: str = ""
    warnings: tuple[str, ...] = ()

    def of(self, section: type[E]) -> tuple[E, ...]:
        return tuple(entry for entry in self.entries if isinstance(entry, section))


@dataclass(frozen=True)
class Context:
    desired: Desired
    ledger: Ledger
    allow: frozenset[str]
    trigger: Trigger
    boot_id: str
    state_dir: str = SYSTEM_FOLDER


@dataclass(frozen=True)
class Kind(Generic[Observed]):
    name: str
    sections: tuple[type[Entry], ...]
    probe: Callable[[Host, Context], Observed]
    """Reads the node and changes nothing. A `HostError` blocks the whole kind."""
    plan: Callable[[Observed, Context], Iterable[ResourcePlan]]
    """Pure. Covers each declared resource, and each of this kind's records and debts."""
