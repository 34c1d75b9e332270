"""One node's plan: the kinds' proposals, less what may not run, in order. Pure."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from gpud.core.addresses import fold, kind_of
from gpud.core.ordering import CycleError, Task, order
from gpud.core.steps import Blocker, Condition, ResourcePlan, Step
from gpud.core.targets import Harm, Target

Hold = Callable[[ResourcePlan], Blocker | None]
"""Gives a reason to keep a resource's steps from running, if there is one."""


@dataclass(frozen=True)
class Plan:
    node: str
    resources: tuple[ResourcePlan, ...]
    tasks: tuple[Task, ...]
    orphans: tuple[ResourcePlan, ...]
    warnings: tuple[str, ...]

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(task.step for task in self.tasks)

    @property
    def blocked(self) -> tuple[tuple[str, Blocker], ...]:
        return tuple((plan.resource, why) for plan in self.resources for why in plan.blockers)

    @cached_property
    def harms(self) -> frozenset[Harm]:
        announced = [harm for _, why in self.awaited for harm in why.harms]
        return frozenset([*announced, *(harm for step in self.steps for harm in step.harms)])

    def shows(self, harm: Harm) -> bool:
        targets = (each for each in self.harms if isinstance(each, Target))
        return harm in self.harms or any(target.covers(harm) for target in targets)

    @cached_property
    def left_alone(self) -> frozenset[str]:
        """The resources with no step, and with a blocker that does not clear by itself."""
        return frozenset(
            plan.resource
            for plan in self.resources
            if not plan.steps and not all(why.waiting or why.awaited for why in plan.blockers)
        )

    @property
    def stays(self) -> tuple[tuple[str, str], ...]:
        return tuple((plan.resource, what) for plan in self.resources for what in plan.stays)

    @property
    def spared(self) -> frozenset[str]:
        """What earlier revisions left behind, which a rollback to this one does not undo."""
        inherited = (each for plan in self.resources for each in plan.inherited)
        return frozenset([*inherited, *(plan.resource for plan in self.orphans)])

    @property
    def awaited(self) -> tuple[tuple[str, Blocker], ...]:
        return tuple((resource, why) for resource, why in self.blocked if why.awaited)

    @property
    def converged(self) -> bool:
        return all(plan.in_sync for plan in self.resources)

    @property
    def failed(self) -> bool:
        return any(plan.has_failed for plan in self.resources)


def assemble(
    node: str,
    proposals: Iterable[ResourcePlan],
    allow: frozenset[str],
    hold: Hold = lambda plan: None,
    warnings: Iterable[str] = (),
    prunes: Callable[[str], bool] = lambda resource: False,
    last_hold: Hold = lambda plan: None,
) -> Plan:
    """`last_hold` is asked only of what could otherwise run, so that it hides no better reason."""
    resources, orphans, unreadable = [], [], set()
    for plan in proposals:
        if plan.has_failed:
            unreadable.add(plan.resource)
        if plan.orphan and not prunes(plan.resource):
            orphans.append(plan)
        elif plan.steps and (blocker := lacks_consent(plan, allow) or hold(plan)):
            resources.append(plan.blocked_by(blocker))
        else:
            resources.append(plan)
    while True:
        resources = _block_dependents(resources, unreadable)
        if held := {plan.resource: why for plan in resources if (why := last_hold(plan))}:
            resources = [
                plan.blocked_by(held[plan.resource]) if plan.resource in held else plan
                for plan in resources
            ]
            continue
        try:
            tasks = order(resources)
            break
        except CycleError as cycle:
            blocker = Blocker(
                f"the steps of {fold(cycle.resources)} wait for each other",
                "apply them one at a time with --only",
            )
            resources = [
                plan.blocked_by(blocker) if plan.resource in cycle.resources else plan
                for plan in resources
            ]
    noted = [*warnings, *(warning for plan in resources for warning in plan.warnings)]
    return Plan(node, tuple(resources), tasks, tuple(orphans), tuple(dict.fromkeys(noted)))


def lacks_consent(plan: ResourcePlan, allow: frozenset[str]) -> Blocker | None:
    lacking = {consent for step in plan.steps for consent in step.consents} - allow
    lacking -= plan.consented
    if not lacking:
        return None
    # The whole cure is spelled out, so that consent is given knowing what follows.
    by_reason: dict[str, list[str]] = {}
    for step in plan.steps:
        by_reason.setdefault(step.reason, []).append(step.summary)
    cure = "; ".join(f"{', '.join(what)} ({reason})" for reason, what in by_reason.items())
    fix = f"apply with --allow {','.join(sorted(lacking))}"
    return Blocker(f"needs consent to {cure}", fix, unconsented=plan.steps)


def _block_dependents(plans: list[ResourcePlan], unreadable: set[str]) -> list[ResourcePlan]:
    while True:
        conditions = _Conditions(plans, unreadable)
        blockers = [conditions.obstacle_to(plan) if plan.steps else None for plan in plans]
        if not any(blockers):
            return plans
        plans = [
            plan.blocked_by(blocker) if blocker else plan
            for plan, blocker in zip(plans, blockers, strict=True)
        ]


class _Conditions:
    """A condition is met or will be, is withheld by a blocked resource, or is unknown."""

    def __init__(self, plans: Iterable[ResourcePlan], unreadable: set[str]) -> None:
        self._unreadable = unreadable
        self._provided: set[Condition] = set()
        self._withheld: dict[Condition, ResourcePlan] = {}
        for plan in plans:
            self._provided.update(each for step in plan.steps for each in step.provides)
            self._withheld |= dict.fromkeys(plan.withholds, plan)
            if not plan.blockers:
                self._provided.update(plan.provides)
            elif not plan.steps and not plan.usable:
                self._withheld |= dict.fromkeys(plan.provides, plan)

    def obstacle_to(self, plan: ResourcePlan) -> Blocker | None:
        needs = [condition for step in plan.steps for condition in step.needs]
        if blocker := next(filter(None, map(self._obstacle, needs)), None):
            return blocker
        unmet = [need for need in plan.requires if need.condition not in self._provided]
        return unmet[0].otherwise if unmet else None

    def _obstacle(self, condition: Condition) -> Blocker | None:
        if cause := self._withheld.get(condition):
            name = cause.resource
            if all(blocker.awaited for blocker in cause.blockers):
                return Blocker(f"waits for {name}", "it follows by itself", waiting=True)
            return Blocker(f"waits for {name}, which is blocked", f"unblock {name}")
        source = condition.decided_by
        # A probe that fails is reported under its kind's bare name.
        if source and not self._unreadable.isdisjoint({source, kind_of(source)}):
            reason = f"waits for {source}, whose state is unknown"
            return Blocker(reason, f"see what failed for {kind_of(source)}", waiting=True)
        return None
