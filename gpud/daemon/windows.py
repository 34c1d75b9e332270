"""`[policy] windows`: outside one, the daemon uses its consents only to finish what it began."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from gpud.config.policy import Window
from gpud.core.clock import timestamp
from gpud.core.loop import Reconciler
from gpud.core.plan import Plan
from gpud.core.steps import Blocker, ResourcePlan, Step
from gpud.core.store import Store
from gpud.host.errors import HostError
from gpud.review.proposal import unblocked_by

FORMAT = 1


@dataclass(frozen=True)
class Begun:
    """One resource's change, as it was planned when it began inside a window."""

    resources: list[str]
    """It and those that its plan went on to, such as a container that is restarted afterwards."""
    consents: list[str]
    work: list[str]


def window_at(windows: Sequence[Window], now: float) -> tuple[bool, float | None]:
    """Whether one is open, and when that one closes or else the next one opens."""
    ends, starts = [], []
    for window in windows:
        last, following = window.start.around(now)
        if last and last.time + window.length > now:
            ends.append(last.time + window.length)
        if following:
            starts.append(following.time)
    return (True, max(ends)) if ends else (False, min(starts, default=None))


class WindowGate:
    """Lives for one pass."""

    def __init__(self, store: Store, windows: Sequence[Window], edition: str) -> None:
        self._store = store
        self._windows = windows
        self._edition = edition
        self._path = f"{store.folder}/begun.json"
        self._begun = self._read() if windows else {}
        self._unwritten: HostError | None = None

    def limiting(self, reconciler: Reconciler) -> Reconciler:
        """Kinds plan the harmless part of a change only where they lack the consent for all."""
        if not self._windows:
            return reconciler
        allow = reconciler.allow
        if not self._is_open():
            allow &= {consent for each in self._begun.values() for consent in each.consents}
        return replace(reconciler, allow=allow, gate=self)

    def hold(self, plan: ResourcePlan) -> Blocker | None:
        steps = _consenting(plan)
        if not steps or self._was_begun(plan):
            return None
        if not self._is_open():
            reason = f"it waits for a window to {', '.join(step.summary for step in steps)}"
            return Blocker(reason, "see `gpud status`, or run `gpud apply` with --allow")
        return Blocker.from_error(self._unwritten) if self._unwritten else None

    def begin(self, plan: ResourcePlan) -> bool:
        steps = _consenting(plan)
        if not steps or self._was_begun(plan):
            return True
        if not self._is_open():
            return False
        earlier = self._begun.get(plan.resource, Begun([], [], []))
        begun = Begun(
            sorted({*earlier.resources, plan.resource, *(step.resource for step in steps)}),
            sorted({*earlier.consents, *(each for step in steps for each in step.consents)}),
            sorted({*earlier.work, *(each.id for step in steps for each in step.interrupts)}),
        )
        try:
            self._write({**self._begun, plan.resource: begun})
        except HostError as error:
            self._unwritten = error
            return False
        return True

    def end_pass(self, consenting: Reconciler, left: Plan) -> dict[str, Any] | None:
        """Forgets what has ended, and says what waits. The keys are a contract."""
        if not self._windows:
            return None
        going_on = {each.resource for each in left.resources if _goes_on(each)}
        with suppress(HostError):
            self._write({n: one for n, one in self._begun.items() if going_on & {*one.resources}})
        is_open, until = window_at(self._windows, self._store.host.now())
        waiting = () if is_open or not consenting.allow else unblocked_by(consenting, left)
        return {
            "open": is_open,
            "until": until and timestamp(until),
            "waiting": [{"resource": each.resource, "summary": _told(each)} for each in waiting],
        }

    def _is_open(self) -> bool:
        return window_at(self._windows, self._store.host.now())[0]

    def _was_begun(self, plan: ResourcePlan) -> bool:
        """Work that has come in its way since then is not covered."""
        steps = _consenting(plan)
        own = [each for each in self._begun.values() if plan.resource in each.resources]
        consents = {consent for each in own for consent in each.consents} | plan.consented
        work = {name for each in own for name in each.work}
        return all(
            step.consents <= consents and all(each.id in work for each in step.interrupts)
            for step in steps
        )

    def _read(self) -> dict[str, Begun]:
        """What cannot be read waits for the next window, like all else."""
        with suppress(HostError, ValueError, TypeError, KeyError, AttributeError):
            stored = json.loads(self._store.host.read(self._path) or b"")
            if (stored["format"], stored["edition"]) == (FORMAT, self._edition):
                return {
                    name: Begun(**{key: [*map(str, texts)] for key, texts in each.items()})
                    for name, each in stored["changes"].items()
                }
        return {}

    def _write(self, begun: dict[str, Begun]) -> None:
        host = self._store.host
        if begun and begun != self._begun:
            changes = {name: asdict(each) for name, each in begun.items()}
            stored = {"format": FORMAT, "edition": self._edition, "changes": changes}
            host.write_text(self._path, json.dumps(stored))
        elif not begun and host.stat(self._path):
            host.remove(self._path)
        self._begun = begun


def _consenting(plan: ResourcePlan) -> list[Step]:
    return [step for step in plan.steps if step.consents - plan.consented]


def _goes_on(plan: ResourcePlan) -> bool:
    """A change that something else has come to block is over, and begins anew in a window."""
    passing = [why for why in plan.blockers if why.awaited or (why.failed and why.waiting)]
    return bool(plan.steps or passing)


def _told(plan: ResourcePlan) -> str:
    steps = [step for step in (*plan.steps, *plan.postponed) if step.needs_approval]
    return ", ".join(step.summary for step in steps)
