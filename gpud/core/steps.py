"""What a kind's planner returns: for each resource, its steps or what blocks it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from gpud.core.figures import Figure
from gpud.host.base import Host
from gpud.host.errors import HostError

Record = Mapping[str, Any]
"""What the ledger remembers of one resource. Its kind decides the keys; the values are JSON's own
types (lists, never tuples), so that a record equals its stored copy."""

CONSENTS = {
    "restart": "stop or restart a running unit, or mount a healthy mount anew",
    "drain": "drain this node in Slurm, wait for its jobs, and undrain it",
    "containers": "restart containers bound to changed devices, or reload systemd under them",
    "kill": "end the processes that the plan lists",
    "packages": "install and hold system packages",
    "prune": "remove or forget orphans, and remove old builds of envs",
}


class Effect(Protocol):
    def run(self, host: Host) -> Record | None:
        """Makes the change, or raises `HostError`. May return keys to add to the record."""


class RefusedError(HostError):
    """The node refused the change, so what was done to this resource must be put back."""


@dataclass(frozen=True, order=True)
class Debt:
    """Something that gpud owes the node, such as starting a unit that it stopped."""

    resource: str
    action: str
    note: str = field(default="", compare=False)


@dataclass(frozen=True)
class Step:
    resource: str
    action: str
    summary: str
    reason: str
    effect: Effect
    undo: Effect | None = None
    """Puts the change back after a refusal. Must be safe when the change was not made."""
    recover: Effect | None = None
    """Runs after this step was refused and earlier ones were put back."""
    consent: str | None = None
    harms: tuple[str, ...] = ()
    """Names what it destroys or stops. An apply harms only what its approved plan named."""
    provides: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    """Runs after the steps that provide these, and only if their resources get that far."""
    after: tuple[str, ...] = ()
    """Runs after the steps that provide these, whatever becomes of them."""
    remember: Record | None = field(default=None, hash=False)
    """Keys added to the resource's record before the step runs."""
    owes: tuple[Debt, ...] = ()
    """Written to the ledger before the step runs."""
    pays: tuple[Debt, ...] = ()
    replan: bool = False
    """The steps that follow are only expected: the loop probes and plans again first."""
    always: bool = False
    """While what it pays is owed, it runs even after a failure or a request to stop."""
    forgets: bool = False
    """The resource's record is dropped once the step is done."""

    @property
    def key(self) -> tuple[str, str, str]:
        """Equal steps of several resources, such as a daemon-reload, run once."""
        return self.resource, self.action, self.summary


@dataclass(frozen=True)
class Nothing:
    """The effect of a step that changes only the ledger."""

    def run(self, host: Host) -> None:
        return None


@dataclass(frozen=True)
class InTurn:
    effects: tuple[Effect, ...]

    def run(self, host: Host) -> None:
        for effect in self.effects:
            effect.run(host)


def forget(resource: str, what_stays: str) -> Step:
    summary = f"forget it, leaving {what_stays}"
    return Step(resource, "forget", summary, "it is no longer in the file", Nothing(), forgets=True)


@dataclass(frozen=True)
class Blocker:
    reason: str
    fix: str
    failed: bool = False
    """A probe or a step failed, as opposed to gpud choosing not to act."""
    waiting: bool = False
    """It should clear by itself, so the daemon looks again soon."""
    awaited: bool = False
    """gpud set it going, such as a drain or a build, so `apply` stays for its end."""
    harms: tuple[str, ...] = ()
    """What the steps after an awaited end will destroy or stop. The reason must say so too."""
    unconsented: tuple[Step, ...] = field(default=(), compare=False)
    """The steps that the reason spells out, where only consent is lacking."""

    @classmethod
    def from_error(cls, error: HostError) -> Blocker:
        return cls(error.reason, error.fix, failed=True)


@dataclass(frozen=True)
class Requirement:
    """Something missing, which blocks the resource unless the plan provides it."""

    token: str
    otherwise: Blocker


@dataclass(frozen=True)
class ResourcePlan:
    resource: str
    steps: tuple[Step, ...] = ()
    """In order. A step may name another resource: a GPU's plan stops a monitor's unit."""
    blockers: tuple[Blocker, ...] = ()
    requires: tuple[Requirement, ...] = ()
    provides: tuple[str, ...] = ()
    """Withheld from the steps that need them, for as long as this resource is blocked."""
    record: Record | None = field(default=None, hash=False)
    """Replaces the ledger's record once nothing is left to do. None forgets the resource."""
    settles: tuple[Debt, ...] = ()
    """Debts that turn out to need no step."""
    orphan: str | None = None
    """Says what is left behind. The steps and the record take effect only with `prune`."""
    declared: bool = True
    """False for housekeeping, which no selection leaves out and no total counts."""
    warnings: tuple[str, ...] = ()
    watches: tuple[str, ...] = ()
    """Paths whose change should wake the daemon."""
    title: str = ""
    figure: Figure = ()

    @property
    def in_sync(self) -> bool:
        return not self.steps and not self.blockers

    def then(self, *parts: ResourcePlan) -> ResourcePlan:
        """Adds the plans for further aspects of this resource, in order."""
        every = (self, *parts)
        return replace(
            self,
            steps=tuple({step.key: step for part in every for step in part.steps}.values()),
            blockers=tuple(dict.fromkeys(each for part in every for each in part.blockers)),
            requires=tuple(each for part in every for each in part.requires),
            settles=tuple(each for part in every for each in part.settles),
            warnings=tuple(each for part in every for each in part.warnings),
            watches=tuple(each for part in every for each in part.watches),
            figure=tuple(line for part in every for line in part.figure),
        )
