"""Runs a plan's steps, writing down debts before them and history after them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpud.core.ledger import Ledger
from gpud.core.ordering import Task
from gpud.core.plan import Plan
from gpud.core.steps import Blocker, RefusedError, Step
from gpud.core.store import Store
from gpud.host.errors import HostError

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


@dataclass(frozen=True)
class Result:
    step: Step
    serves: tuple[str, ...]
    error: Blocker | None = None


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
        self._attempted: dict[str, list[Step]] = defaultdict(list)
        self.ledger = store.load_ledger()
        self.results: list[Result] = []
        self.failures: dict[str, Blocker] = {}

    def save(self, ledger: Ledger) -> None:
        if ledger != self.ledger:
            self._store.save_ledger(ledger)
            self.ledger = ledger

    def must_run(self, step: Step) -> bool:
        return step.always and any(debt in self.ledger.debts for debt in step.pays)

    def run_round(self, plan: Plan, *, winding_up: bool = False) -> None:
        """Runs what can run without a new probe. Winding up runs only what always must."""
        unsettled: set[tuple[str, str, str]] = set()
        missing: set[str] = set()
        dropped: set[str] = set()
        expected = len(self.results) + len(plan.tasks)
        try:
            for position, task in enumerate(plan.tasks):
                step = task.step
                # Checked for steps still far ahead, so that nothing is torn down in vain.
                if missing:
                    dropped |= _dependents(plan.tasks[position:], missing)
                serves = tuple(name for name in task.serves if name not in dropped)
                if winding_up or self._should_stop():
                    if self.must_run(step):
                        self._run(step, serves, expected)
                elif not serves and not self.must_run(step):
                    missing.update(step.provides)
                    if task.follows & unsettled:
                        unsettled.add(step.key)
                elif task.follows & unsettled:
                    unsettled.add(step.key)
                elif not self._run(step, serves, expected):
                    dropped.update(task.serves)
                    missing.update(_still_to_provide(plan.tasks[position:], dropped))
                elif step.replan:
                    unsettled.add(step.key)
        finally:
            self._host.close_nvml()

    def _run(self, step: Step, serves: tuple[str, ...], expected: int) -> bool:
        log = self._log.bind(resource=step.resource, action=step.action, summary=step.summary)
        log.debug("step-started", number=len(self.results) + 1, of=expected)
        began = self._host.now()
        error = None
        try:
            self.save(self.ledger.owing(step.owes).remembering(step.resource, step.remember))
            self._attempted[step.resource].append(step)
            learned = step.effect.run(self._host)
            ledger = self.ledger.paid(step.pays).remembering(step.resource, learned)
            self.save(ledger.without(step.resource) if step.forgets else ledger)
        except HostError as failure:
            error = Blocker(f"could not {step.summary}: {failure.reason}", failure.fix, failed=True)
            log.error("step-failed", error=failure.reason, fix=failure.fix)
            self._record(step, "failed", failure.reason)
            if isinstance(failure, RefusedError):
                self._put_back(step.resource)
            for resource in serves:
                self.failures.setdefault(resource, error)
        else:
            log.info("step-done", reason=step.reason, seconds=round(self._host.now() - began, 2))
            self._record(step, "done")
        self.results.append(Result(step, serves, error))
        return error is None

    def _put_back(self, resource: str) -> None:
        for step in reversed(self._attempted.pop(resource, [])):
            if step.undo is None:
                continue
            log = self._log.bind(resource=resource, action=step.action, summary=step.summary)
            try:
                step.undo.run(self._host)
            except HostError as failure:
                log.error("put-back-failed", error=failure.reason, fix=failure.fix)
                self._record(step, "put-back-failed", failure.reason)
            else:
                log.warning("step-put-back")
                self._record(step, "put-back")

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


def _dependents(tasks: tuple[Task, ...], missing: set[str]) -> set[str]:
    return {name for task in tasks if missing & {*task.step.needs} for name in task.serves}


def _still_to_provide(tasks: tuple[Task, ...], dropped: set[str]) -> set[str]:
    return {token for task in tasks if dropped >= {*task.serves} for token in task.step.provides}
