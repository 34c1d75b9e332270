"""Runs a plan's steps, writing down debts before them and history after them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpud.core.addresses import kind_of
from gpud.core.ledger import Ledger
from gpud.core.ordering import Task
from gpud.core.plan import Plan
from gpud.core.steps import Blocker, Debt, Effect, Record, RefusedError, Step
from gpud.core.store import Store
from gpud.host.errors import DriverHungError, HostError

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


@dataclass(frozen=True)
class Result:
    step: Step
    serves: tuple[str, ...]
    error: Blocker | None = None


@dataclass(frozen=True, eq=False)
class _Attempt:
    step: Step
    incurred: set[Debt]
    record_before: Record | None


class Executor:
    """Lives for one apply, through all its rounds."""

    def __init__(
        self,
        store: Store,
        log: FilteringBoundLogger,
        stamp: dict[str, Any],
        should_stop: Callable[[], bool],
    ) -> None:
        self._store = store
        self._host = store.host
        self._log = log
        self._stamp = stamp
        self._should_stop = should_stop
        self._attempts: list[_Attempt] = []
        self._expected = 0
        self.ledger = store.load_ledger()
        self.results: list[Result] = []
        self.failures: dict[str, Blocker] = {}

    def save(self, ledger: Ledger) -> None:
        notes = [[debt.note for debt in each.debts] for each in (ledger, self.ledger)]
        if ledger != self.ledger or notes[0] != notes[1]:
            self._store.save_ledger(ledger)
            self.ledger = ledger

    def must_run(self, step: Step) -> bool:
        return step.always and any(debt in self.ledger.debts for debt in step.pays)

    def run_round(self, plan: Plan, *, winding_up: bool = False) -> None:
        """Runs what can run without a new probe. Winding up runs only what always must."""
        unsettled: set[tuple[str, str, str]] = set()
        dropped: set[str] = set()
        harmed: set[str] = set()
        # A round may not list the steps that a later one will, and the count should not jump back.
        self._expected = max(self._expected, len(self.results) + len(plan.tasks))
        try:
            for position, task in enumerate(plan.tasks):
                step, ahead = task.step, plan.tasks[position:]
                if winding_up or self._should_stop():
                    dropped |= _safe_to_leave(ahead, harmed)
                serves = tuple(name for name in task.serves if name not in dropped)
                # Even one that fails or is left out: the steps before it may have run.
                unsettled.update([step.key] if step.replan and not winding_up else ())
                if task.follows & unsettled:
                    unsettled.add(step.key)
                elif not serves and not self.must_run(step):
                    continue
                elif error := self._run(step, serves):
                    dropped.update(task.serves)
                    if isinstance(error, DriverHungError):
                        dropped |= self._give_up_on_kind(ahead, task, error)
                    dropped |= _dependents(ahead, dropped)
                else:
                    harmed.update(serves if step.harms else ())
        finally:
            self._host.close_nvml()

    def _run(self, step: Step, serves: tuple[str, ...]) -> HostError | None:
        log = self._log.bind(resource=step.resource, action=step.action, summary=step.summary)
        log.debug("step-started", number=len(self.results) + 1, of=self._expected)
        began = self._host.now()
        attempt = _Attempt(
            step, {*step.owes} - {*self.ledger.debts}, self.ledger.records.get(step.resource)
        )
        try:
            self.save(self.ledger.owing(step.owes).remembering(step.resource, step.remember))
            self._attempts.append(attempt)
            learned = self._take_effect(attempt)
            ledger = self.ledger.paid(step.pays).remembering(step.resource, learned)
            self.save(ledger.without(step.resource) if step.forgets else ledger)
        except HostError as failure:
            error = Blocker(f"could not {step.summary}: {failure.reason}", failure.fix, failed=True)
            log.error("step-failed", error=failure.reason, fix=failure.fix)
            self._record(step, "failed", failure.reason)
            if isinstance(failure, RefusedError):
                self._put_back(step, {step.resource, *serves})
            for resource in serves:
                self.failures.setdefault(resource, error)
            self.results.append(Result(step, serves, error))
            return failure
        log.info("step-done", reason=step.reason, seconds=round(self._host.now() - began, 2))
        self._record(step, "done")
        self.results.append(Result(step, serves))
        return None

    def _take_effect(self, attempt: _Attempt) -> Record | None:
        try:
            return attempt.step.effect.run(self._host)
        except HostError:
            self._unremember(attempt, paid=set())
            raise

    def _unremember(self, attempt: _Attempt, paid: set[Debt]) -> None:
        ledger, resource = self.ledger.paid(paid), attempt.step.resource
        if attempt.step.remember:
            ledger = ledger.without(resource).remembering(resource, attempt.record_before)
        with suppress(HostError):
            self.save(ledger)

    def _give_up_on_kind(self, ahead: Sequence[Task], failed: Task, error: HostError) -> set[str]:
        kinds = {*map(kind_of, failed.serves)}
        names = {name for task in ahead for name in task.serves if kind_of(name) in kinds}
        for name in names:
            self.failures.setdefault(name, Blocker.from_error(error))
        return names

    def _put_back(self, refused: Step, resources: set[str]) -> None:
        own = [attempt for attempt in self._attempts if attempt.step.resource in resources]
        self._attempts = [attempt for attempt in self._attempts if attempt not in own]
        for attempt in reversed(own):
            if attempt.step.undo and self._try_undo(attempt.step, attempt.step.undo):
                self._unremember(attempt, paid=attempt.incurred)
        if refused.recover and any(attempt.step.undo for attempt in own):
            self._try_undo(refused, refused.recover)

    def _try_undo(self, step: Step, undo: Effect) -> bool:
        log = self._log.bind(resource=step.resource, action=step.action, summary=step.summary)
        try:
            undo.run(self._host)
        except HostError as failure:
            log.error("put-back-failed", error=failure.reason, fix=failure.fix)
            self._record(step, "put-back-failed", failure.reason)
            return False
        log.warning("step-put-back")
        self._record(step, "put-back")
        return True

    def _record(self, step: Step, result: str, error: str | None = None) -> None:
        event = {
            "time": self._host.now(),
            **self._stamp,
            "resource": step.resource,
            "action": step.action,
            "summary": step.summary,
            "reason": step.reason,
            "result": result,
            "error": error,
        }
        # A full disk must not stop a change halfway, and the log has the same event.
        with suppress(HostError):
            self._store.add_history(event)


def _dependents(ahead: Sequence[Task], dropped: set[str]) -> set[str]:
    """Found before their turn comes, so that they tear nothing down in vain."""
    missing = {token for task in ahead if dropped >= {*task.serves} for token in task.step.provides}
    found = {name for task in ahead if missing & {*task.step.needs} for name in task.serves}
    return found if found <= dropped else found | _dependents(ahead, dropped | found)


def _safe_to_leave(ahead: Sequence[Task], harmed: set[str]) -> set[str]:
    """All but a resource that has been torn down, and now only needs building up."""
    return {name for task in ahead for name in task.serves if name not in harmed or task.step.harms}
