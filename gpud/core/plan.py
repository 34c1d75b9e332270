"""One node's plan: the kinds' proposals, less what may not run, in order. Pure."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from gpud.core.addresses import fold
from gpud.core.ordering import CycleError, Task, order
from gpud.core.steps import Blocker, ResourcePlan, Step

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

    @property
    def harms(self) -> frozenset[str]:
        announced = [harm for _, why in self.awaited for harm in why.harms]
        return frozenset([*announced, *(harm for step in self.steps for harm in step.harms)])

    @property
    def awaited(self) -> tuple[tuple[str, Blocker], ...]:
        return tuple((resource, why) for resource, why in self.blocked if why.awaited)

    @property
    def converged(self) -> bool:
        return all(plan.in_sync for plan in self.resources)

    @property
    def failed(self) -> bool:
        return any(blocker.failed for _, blocker in self.blocked)


def assemble(
    node: str,
    proposals: Iterable[ResourcePlan],
    allow: frozenset[str],
    hold: Hold = lambda plan: None,
    warnings: Iterable[str] = (),
) -> Plan:
    resources, orphans = [], []
    for plan in proposals:
        if plan.orphan and "prune" not in allow:
            orphans.append(plan)
        elif plan.steps and (blocker := _lacks_consent(plan, allow) or hold(plan)):
            resources.append(_blocked(plan, blocker))
        else:
            resources.append(plan)
    while True:
        resources = _block_dependents(resources)
        try:
            tasks = order(resources)
            break
        except CycleError as cycle:
            blocker = Blocker(
                f"the steps of {fold(cycle.resources)} wait for each other",
                "apply them one at a time with --only",
            )
            resources = [
                _blocked(plan, blocker) if plan.resource in cycle.resources else plan
                for plan in resources
            ]
    noted = [*warnings, *(warning for plan in resources for warning in plan.warnings)]
    return Plan(node, tuple(resources), tasks, tuple(orphans), tuple(dict.fromkeys(noted)))


def _blocked(plan: ResourcePlan, blocker: Blocker) -> ResourcePlan:
    withheld = {*plan.provides, *(token for step in plan.steps for token in step.provides)}
    return replace(
        plan, steps=(), blockers=(blocker, *plan.blockers), provides=tuple(withheld), figure=()
    )


def _lacks_consent(plan: ResourcePlan, allow: frozenset[str]) -> Blocker | None:
    lacking = {step.consent for step in plan.steps if step.consent} - allow
    if not lacking:
        return None
    # The whole cure is spelled out, so that consent is given knowing what follows.
    by_reason: dict[str, list[str]] = {}
    for step in plan.steps:
        by_reason.setdefault(step.reason, []).append(step.summary)
    cure = "; ".join(f"{', '.join(what)} ({reason})" for reason, what in by_reason.items())
    fix = f"apply with --allow {','.join(sorted(lacking))}"
    return Blocker(f"needs consent to {cure}", fix, unconsented=plan.steps)


def _block_dependents(plans: list[ResourcePlan]) -> list[ResourcePlan]:
    while True:
        provided = {token for plan in plans for step in plan.steps for token in step.provides}
        provided |= {token for plan in plans if not plan.blockers for token in plan.provides}
        withheld = {
            token: plan
            for plan in plans
            if plan.blockers and not plan.steps
            for token in plan.provides
        }
        blockers = [_unmet(plan, provided, withheld) if plan.steps else None for plan in plans]
        if not any(blockers):
            return plans
        plans = [
            _blocked(plan, blocker) if blocker else plan
            for plan, blocker in zip(plans, blockers, strict=True)
        ]


def _unmet(
    plan: ResourcePlan, provided: set[str], withheld: dict[str, ResourcePlan]
) -> Blocker | None:
    for step in plan.steps:
        for token in step.needs:
            if cause := withheld.get(token):
                name = cause.resource
                if all(blocker.awaited for blocker in cause.blockers):
                    return Blocker(f"waits for {name}", "it follows by itself", waiting=True)
                return Blocker(f"waits for {name}, which is blocked", f"unblock {name}")
    return next((need.otherwise for need in plan.requires if need.token not in provided), None)
