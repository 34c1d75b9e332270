"""Merges the steps of all resources into one order, by the edges that they imply."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from gpud.core.steps import Expected, ResourcePlan, Step, StepId

_T = TypeVar("_T")


@dataclass(frozen=True)
class Task:
    step: Step
    serves: tuple[str, ...]
    """The resources whose plans hold this step."""
    follows: frozenset[StepId]


class CycleError(Exception):
    def __init__(self, resources: set[str]) -> None:
        self.resources = resources


def order(plans: Sequence[ResourcePlan]) -> tuple[Task, ...]:
    """Where edges leave a choice, the order of `plans` decides."""
    copies: dict[StepId, list[Step]] = defaultdict(list)
    serves: dict[StepId, list[str]] = defaultdict(list)
    for plan in plans:
        for step in plan.steps:
            copies[step.id].append(step)
            serves[step.id].append(plan.resource)
    steps = {key: _merged(each) for key, each in copies.items()}

    follows: dict[StepId, set[StepId]] = {key: set() for key in steps}
    leads: dict[StepId, set[StepId]] = {key: set() for key in steps}
    for earlier, later in _edges(plans, steps):
        follows[later].add(earlier)
        leads[earlier].add(later)

    keys = list(steps)
    rank = {key: position for position, key in enumerate(keys)}
    unmet = {key: len(earlier) for key, earlier in follows.items()}
    ready = [rank[key] for key in keys if not unmet[key]]
    tasks = []
    while ready:
        key = keys[heapq.heappop(ready)]
        tasks.append(Task(steps[key], tuple(serves[key]), frozenset(follows[key])))
        for later in leads[key]:
            unmet[later] -= 1
            if not unmet[later]:
                heapq.heappush(ready, rank[later])
    if len(tasks) < len(steps):
        stuck = {key for key in keys if unmet[key]}
        # What merely waits behind the cycle is not part of it.
        while behind := {key for key in stuck if not leads[key] & stuck}:
            stuck -= behind
        raise CycleError({resource for key in stuck for resource in serves[key]})
    return tuple(tasks)


def has_company(step: Step, tasks: Sequence[Task]) -> bool:
    """Whether another resource has a step that can run, and need not wait for this one."""
    own = next(task.serves for task in tasks if task.step.id == step.id)
    behind = {step.id}
    for task in tasks:
        if task.follows & behind:
            behind.add(task.step.id)
        elif {*own}.isdisjoint(task.serves) and not isinstance(task.step.effect, Expected):
            return True
    return False


def _edges(
    plans: Sequence[ResourcePlan], steps: dict[StepId, Step]
) -> Iterator[tuple[StepId, StepId]]:
    for plan in plans:
        for earlier, later in pairwise(plan.steps):
            yield earlier.id, later.id
    providers = defaultdict(list)
    for key, step in steps.items():
        for condition in step.provides:
            providers[condition].append(key)
    for key, step in steps.items():
        for condition in (*step.needs, *step.after):
            yield from ((provider, key) for provider in providers[condition] if provider != key)


def _merged(copies: Sequence[Step]) -> Step:
    """By halves, since thousands of files may share one restart."""
    if len(copies) == 1:
        return copies[0]
    middle = len(copies) // 2
    first, second = _merged(copies[:middle]), _merged(copies[middle:])
    # A step that completes a pending action knows best what that takes.
    knows_best = isinstance(first.effect, Expected) or (second.always and not first.always)
    return replace(
        first,
        reason="; ".join(_union(first.reason.split("; "), second.reason.split("; "))),
        effect=second.effect if knows_best else first.effect,
        undo=first.undo or second.undo,
        watch=first.watch and second.watch,
        consent=first.consent or second.consent,
        disrupts=_union(first.disrupts, second.disrupts),
        consequences=_union(first.consequences, second.consequences),
        interrupts=_union(first.interrupts, second.interrupts),
        writes=_union(first.writes, second.writes),
        provides=_union(first.provides, second.provides),
        needs=_union(first.needs, second.needs),
        after=_union(first.after, second.after),
        schedules=_union(first.schedules, second.schedules),
        completes=_union(first.completes, second.completes),
        replan=first.replan or second.replan,
        always=first.always or second.always,
    )


def _union(first: Iterable[_T], second: Iterable[_T]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys([*first, *second]))
