"""The declared files that a transaction of this same apply has brought.

The approved plan showed what gpud would write there, but could not know the package's own text.
"""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, replace

from gpud.core.context import Context
from gpud.core.steps import Effect, ResourcePlan
from gpud.core.store import Store
from gpud.host.base import Host
from gpud.host.errors import HostError


@dataclass(frozen=True)
class _Noting:
    effect: Effect
    paths: tuple[str, ...]
    note: str
    began: float

    def run(self, host: Host) -> None:
        missing = self._missing(host) or set()
        self.effect.run(host)
        still = self._missing(host)
        if brought := missing - (missing if still is None else still):
            with suppress(HostError):
                earlier = _noted(host, self.note, self.began)
                host.write_text(self.note, json.dumps([self.began, sorted(brought | earlier)]))

    def _missing(self, host: Host) -> set[str] | None:
        with suppress(HostError):
            return host.isolated(
                "the declared files", 10, lambda: {p for p in self.paths if not host.stat(p)}
            )
        return None


def noting_arrivals(effect: Effect, host: Host, context: Context) -> Effect:
    claims = (claim for entry in context.desired.entries for claim in entry.claims())
    paths = tuple(claim for claim in claims if claim.startswith(("/etc/", "/usr/", "/var/")))
    return _Noting(effect, paths, _note(host, context), context.began) if paths else effect


def arrivals(host: Host, context: Context) -> frozenset[str]:
    return frozenset(_noted(host, _note(host, context), context.began))


def over_arrivals(plan: ResourcePlan, arrived: frozenset[str]) -> ResourcePlan:
    """Such an edit no longer counts as one of a file that someone must have seen."""
    if not arrived:
        return plan
    steps = [
        replace(
            step,
            edits=tuple(
                replace(edit, subject=f"the package's {edit.subject}")
                if edit.subject in arrived
                else edit
                for edit in step.edits
            ),
        )
        for step in plan.steps
    ]
    return replace(plan, steps=tuple(steps))


def _note(host: Host, context: Context) -> str:
    return f"{Store(host, context.state_dir).runtime_folder}/brought-by-packages.json"


def _noted(host: Host, note: str, began: float) -> set[str]:
    with suppress(HostError, ValueError, TypeError):
        then, paths = json.loads(host.read_text(note) or "")
        return {*paths} if then == began else set()
    return set()
