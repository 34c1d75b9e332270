"""One node, then batches, until the first failure.

It keeps no state: a node that has the file and is in sync needs no turn, so a second run resumes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from gpud.core.addresses import kind_of
from gpud.fleet.answers import Answer, Answers

_STATES = "in_sync", "pending", "blocked", "stale", "failed", "left_out"


@dataclass
class Rollout:
    plans: Answers
    """Each node's `plan --stdin`, or its `rollback --dry-run`."""
    installs: bool = True
    """False with --only and --skip, which leave each node its file."""
    passes_stale: bool = False
    """A node that has moved on since its plan is passed over. Otherwise it ends the rollout."""
    applied: Answers = field(default_factory=dict)
    in_hand: Sequence[str] = ()

    @property
    def answers(self) -> Answers:
        """Each node's latest."""
        return self.plans | self.applied

    @property
    def pending(self) -> list[str]:
        """First those that an earlier run left unfinished, then those that can try it in full."""
        due = [name for name, plan in self.plans.items() if self.needs_turn(plan)]
        return sorted(
            (name for name in due if name not in self.applied),
            key=lambda name: _rank(self.plans[name]),
        )

    @property
    def stopped_by(self) -> list[str]:
        """Where an apply went wrong. While one node's gpud cannot plan, none is applied to."""
        if self.applied:
            return [name for name in self.applied if self._went_wrong(name)]
        return [name for name, plan in self.plans.items() if _could_not_plan(plan)]

    @property
    def states(self) -> dict[str, list[str]]:
        """Each node is in one."""
        states: dict[str, list[str]] = {state: [] for state in _STATES}
        for name in self.plans:
            states[self._state(name)].append(name)
        return states

    def run(self, batch: int, apply: Callable[[Sequence[str]], Answers]) -> None:
        while not self.stopped_by and (pending := self.pending):
            self.in_hand = self._on_tried_ground(pending[:batch]) or pending[:1]
            self.applied |= apply(self.in_hand)
            self.in_hand = ()

    def take_lesser(self, plans: Answers) -> list[str]:
        """Takes each new plan that is only a part of its node's first one. Returns those nodes."""
        lesser = {name: new for name, new in plans.items() if _is_part_of(self.plans[name], new)}
        self.plans |= lesser
        return list(lesser)

    def needs_turn(self, plan: Answer) -> bool:
        if plan.trouble:
            return False
        work = plan.result["steps"] or is_under_way(plan)
        return bool(work) or (self.installs and not has_the_file(plan))

    def _state(self, name: str) -> str:
        if self._is_passed_over(self.applied.get(name) or self.plans[name]):
            return "stale"
        if answer := self.applied.get(name):
            if answer.trouble or _has_failed(answer):
                return "failed"
        else:
            answer = self.plans[name]
            if _could_not_plan(answer):
                return "failed"
            if answer.trouble:
                return "left_out"
            if self.needs_turn(answer):
                return "pending"
        return "in_sync" if answer.result["converged"] else "blocked"

    def _on_tried_ground(self, names: Sequence[str]) -> list[str]:
        """Up to the first with a new sort of step: a login node says nothing about MIG."""
        reached = {name: each for name, each in self.applied.items() if not each.trouble}
        # A node that stays blocked has not shown that the file works.
        if not any(answer.result["converged"] for answer in reached.values()):
            return []
        tried = {sort for name in reached for sort in _work(self.plans[name])}

        def may_join(name: str) -> bool:
            plan = self.plans[name]
            return _work(plan) <= tried and _command(plan) == _command(self.plans[names[0]])

        return [*takewhile(may_join, names)]

    def _is_passed_over(self, answer: Answer) -> bool:
        return self.passes_stale and answer.cause == "stale"

    def _went_wrong(self, name: str) -> bool:
        """What the plan showed as blocked may stay so. Anything else left undone is a failure."""
        answer = self.applied[name]
        if self._is_passed_over(answer):
            return False
        if answer.trouble or _has_failed(answer):
            return True
        unfinished = any(step["result"] != "done" for step in answer.result["steps"])
        surprises = _blocked(answer) - _blocked(self.plans[name])
        return unfinished or is_under_way(answer) or bool(surprises)


def _has_failed(answer: Answer) -> bool:
    return any(each["failed"] for each in answer.result.get("blocked", ()))


def _could_not_plan(plan: Answer) -> bool:
    return plan.trouble.cause in ("error", "no-answer") if plan.trouble else _has_failed(plan)


def _is_part_of(old: Answer, new: Answer) -> bool:
    if not new.is_whole_plan or new.trouble or _has_failed(new):
        return False
    facts = new.result["facts"].items()
    return facts <= old.result["facts"].items() and _blocked(new) <= _blocked(old)


def _work(plan: Answer) -> set[tuple[str, str]]:
    return {(kind_of(step["resource"]), step["action"]) for step in plan.result["steps"]}


def _blocked(answer: Answer) -> set[str]:
    return {each["resource"] for each in answer.result["blocked"] if not each["awaited"]}


def is_under_way(answer: Answer) -> bool:
    return any(each["awaited"] for each in answer.result["blocked"])


def has_the_file(plan: Answer) -> bool:
    """A rollback installs nothing, so there it is enough that the revision is in force."""
    if "installed" in plan.result:
        return bool(plan.result["installed"])
    return not plan.result["file"]["changes"]


def _command(plan: Answer) -> tuple[bool, str]:
    """What the nodes of a batch must have in common, since they all get the same command."""
    return plan.is_older, plan.result.get("file", {}).get("offered", "")


def _rank(plan: Answer) -> tuple[object, ...]:
    # One that has the file and still has work may be where the last run failed.
    resumed = not is_under_way(plan), not has_the_file(plan)
    # An older gpud cannot roll back, so its nodes are the last to try a file.
    return *resumed, _command(plan), plan.result["converged"], bool(_blocked(plan))
