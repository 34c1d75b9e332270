"""What the loop needs from a kind, and what it gives one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Generic, Literal, TypeVar

from gpud.core.addresses import Selection
from gpud.core.ledger import Ledger
from gpud.core.recent import Recent
from gpud.core.spec import Entry
from gpud.core.steps import ResourcePlan
from gpud.core.store import SYSTEM_FOLDER
from gpud.host.base import Host
from gpud.host.errors import HostError

E = TypeVar("E", bound=Entry)
T = TypeVar("T")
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

    def one(self, section: type[E]) -> E | None:
        """For a section that a node has only one of."""
        return next(iter(self.of(section)), None)


@dataclass(frozen=True)
class Context:
    desired: Desired
    ledger: Ledger
    allow: frozenset[str]
    trigger: Trigger
    boot_id: str
    state_dir: str = SYSTEM_FOLDER
    began: float = field(default=0, kw_only=True)
    """When this command or pass first planned. What has failed since is not tried again by it."""
    selection: Selection = field(default_factory=Selection)
    recent: Recent = field(default_factory=Recent, repr=False, compare=False)
    _readings: dict[object, Any] = field(default_factory=dict, repr=False, compare=False)

    def read_once(self, read: Callable[[Host], T], host: Host) -> T:
        """For a costly reading that the probes of several kinds need. It lasts for one plan."""
        if read not in self._readings:
            try:
                self._readings[read] = read(host)
            except HostError as error:
                self._readings[read] = error
        reading: T | HostError = self._readings[read]
        if isinstance(reading, HostError):
            raise reading
        return reading


@dataclass(frozen=True)
class Kind(Generic[Observed]):
    name: str
    sections: tuple[type[Entry], ...]
    probe: Callable[[Host, Context], Observed]
    """Reads the node and changes nothing. A `HostError` blocks the whole kind."""
    plan: Callable[[Observed, Context], Iterable[ResourcePlan]]
    """Pure. Covers each declared resource, and each of this kind's records and debts."""
    review: Callable[[Sequence[ResourcePlan], Host, Context], Sequence[ResourcePlan]] | None = None
    """Amends every kind's plans, for a risk that only this one can read. Changes nothing."""


def kind_in(package: str, *sections: type[Entry]) -> Kind[Any]:
    """The kind of a folder. Its `probe` and `plan` are imported only on a node that uses it."""
    return Kind(
        package.rpartition(".")[2],
        sections,
        lambda host, context: import_module(f"{package}.probe").probe(host, context),
        lambda observed, context: import_module(f"{package}.plan").plan(observed, context),
    )
