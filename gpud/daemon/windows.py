"""`[policy] windows`: outside one, the daemon uses its consents only to finish what it began."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpud.config.policy import Window
from gpud.core.clock import timestamp
from gpud.core.loop import Reconciler
from gpud.core.plan import Plan
from gpud.core.records import Pending
from gpud.core.steps import Blocker, Expected, ResourcePlan, Step
from gpud.core.targets import Workload
from gpud.host.errors import HostError
from gpud.review.begun import Begun, BegunNotes
from gpud.review.proposal import unblocked_by
from gpud.system.slurm.records import PendingUndrain
from gpud.system.slurm.spec import RESOURCE as SLURM
from gpud.system.targets import ContainerRun, ProcessEnd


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

    def __init__(self, consenting: Reconciler, windows: Sequence[Window]) -> None:
        self._consenting = consenting
        self._host = consenting.store.host
        self._windows = windows
        self._notes = BegunNotes(consenting.store, consenting.desired)
        self._unwritten: Blocker | None = None

    def limited(self) -> Reconciler:
        """Kinds plan the harmless part of a change only where they lack the consent for all."""
        allow = self._consenting.allow
        if not self._is_open():
            allow &= {name for each in self._notes.changes.values() for name in each.consents}
        return replace(self._consenting, allow=allow, gate=self)

    def hold(self, plan: ResourcePlan) -> Blocker | None:
        steps = _consenting(plan)
        if not steps or self._was_begun(plan):
            return None
        if self._is_open():
            return self._unwritten
        reason = f"it waits for a window to {', '.join(step.summary for step in steps)}"
        return Blocker(reason, "see `gpud status`, or run `gpud apply` with --allow")

    def begin(self, plan: ResourcePlan) -> bool:
        steps = _consenting(plan)
        if not steps or self._was_begun(plan):
            return True
        if not self._is_open():
            return False
        try:
            self._note(plan.resource, steps)
        except HostError as error:
            self._unwritten = Blocker.from_error(error)
            return False
        return True

    def end_pass(self, left: Plan) -> dict[str, Any]:
        """Forgets what has ended, and says what waits. The keys are a contract."""
        is_open, until = window_at(self._windows, self._host.now())
        for each in filter(_waits_for_our_drain, left.resources if is_open else ()):
            # It may have joined a drain that was under way, or have more work in its way by now.
            with suppress(HostError):
                self._note(each.resource, each.postponed)
        going_on = {each.resource for each in left.resources if _goes_on(each)}
        self._notes.keep_only(going_on.__contains__)
        could_go_on = not is_open and self._consenting.allow
        waiting = unblocked_by(self._consenting, left) if could_go_on else ()
        return {
            "open": is_open,
            "until": until and timestamp(until),
            "waiting": [{"resource": each.resource, "summary": _told(each)} for each in waiting],
        }

    def _is_open(self) -> bool:
        return window_at(self._windows, self._host.now())[0]

    def _note(self, resource: str, steps: Sequence[Step]) -> None:
        steps = [step for step in steps if step.consents]
        parts = [
            *filter(None, [self._notes.changes.get(resource)]),
            *(Begun([step.resource], [*step.consents], _work(step)) for step in steps),
        ]
        begun = Begun(
            sorted({resource, *(name for each in parts for name in each.resources)}),
            sorted({name for each in parts for name in each.consents}),
            sorted({name for each in parts for name in each.work}),
        )
        self._notes.write({**self._notes.changes, resource: begun})

    def _was_begun(self, plan: ResourcePlan) -> bool:
        """Work that has come in its way since is not covered, nor a drain that someone lifted."""
        steps = _consenting(plan)
        own = [each for each in self._notes.changes.values() if plan.resource in each.resources]
        consents = {consent for each in own for consent in each.consents} | plan.consented
        work = {name for each in own for name in each.work}
        if plan.resource != SLURM and any(map(_drains, steps)) and not self._is_open():
            return False
        return all(step.consents <= consents and {*_work(step)} <= work for step in steps)


def _consenting(plan: ResourcePlan) -> list[Step]:
    return [step for step in plan.steps if step.consents - plan.consented and not _joins(step)]


def _joins(step: Step) -> bool:
    """A drain that is under way serves any change, as it does for a daemon with no consents."""
    return step.action == "check-drained" and _shares_the_drain(step.schedules)


def _shares_the_drain(schedules: Sequence[Pending]) -> bool:
    """Someone else's drain is waited for too, but gpud then has no share in it."""
    return any(isinstance(each, PendingUndrain) for each in schedules)


def _drains(step: Step) -> bool:
    return step.action == "drain-node" and not isinstance(step.effect, Expected)


def _work(step: Step) -> list[str]:
    """The processes and the containers that it ends or restarts."""
    ended = [f"{each.pid} {each.started}" for each in step.harms if isinstance(each, ProcessEnd)]
    return [*ended, *(each.id for each in step.harms if isinstance(each, Workload | ContainerRun))]


def _waits_for_our_drain(plan: ResourcePlan) -> bool:
    is_consented = any(why.awaited and why.harms for why in plan.blockers)
    return is_consented and _shares_the_drain(plan.schedules)


def _goes_on(plan: ResourcePlan) -> bool:
    """A change that something else has come to block is over, and begins anew in a window."""
    passing = [why for why in plan.blockers if why.awaited or (why.failed and why.waiting)]
    return bool(plan.steps or passing)


def _told(plan: ResourcePlan) -> str:
    steps = [step for step in (*plan.steps, *plan.postponed) if step.needs_approval]
    return ", ".join(step.summary for step in steps)
