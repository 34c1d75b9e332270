"""Merges the steps of all resources into one order, by the edges that they imply."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from gpud.core.steps import ResourcePlan, Step

_Key = tuple[str, str, str]


@dataclass(frozen=True)
class Task:
    step: Step
    serves: tuple[str, ...]
    """The resources whose plans hold this step."""
    follows: frozenset[_Key]


class CycleError(Exception):
    def __init__(self, resources: set[str]) -> None:
        self.resources = resources


def order(plans: Sequence[ResourcePlan]) -> tuple[Task, ...]:
    """Where edges leave a choice, the order of `plans` decides."""
    steps: dict[_Key, Step] = {}
    serves: dict[_Key, list[str]] = defaultdict(list)
    for plan in plans:
        for step in plan.steps:
            steps[step.key] = _merged(steps[step.key], step) if step.key in steps else step
            serves[step.key].append(plan.resource)

    follows: dict[_Key, set[_Key]] = {key: set() for key in steps}
    leads: dict[_Key, set[_Key]] = {key: set() for key in steps}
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


def _edges(plans: Sequence[ResourcePlan], steps: dict[_Key, Step]) -> Iterator[tuple[_Key, _Key]]:
    for plan in plans:
        for earlier, later in pairwise(plan.steps):
            yield earlier.key, later.key
    providers = defaultdict(list)
    for key, step in steps.items():
        for token in step.provides:
            providers[token].append(key)
    for key, step in steps.items():
        for token in (*step.needs, *step.after):
            yield from ((provider, key) for provider in providers[token] if provider != key)


def _merged(first: Step, second: Step) -> Step:
    reasons = first.reason.split("; ")
    return replace(
        first,
        reason=first.reason if second.reason in reasons else f"{first.reason}; {second.reason}",
        # A step that pays a debt knows best what that takes.
        effect=second.effect if second.always and not first.always else first.effect,
        undo=first.undo or second.undo,
        harms=tuple({*first.harms, *second.harms}),
        provides=tuple({*first.provides, *second.provides}),
        needs=tuple({*first.needs, *second.needs}),
        after=tuple({*first.after, *second.after}),
        owes=tuple({*first.owes, *second.owes}),
        pays=tuple({*first.pays, *second.pays}),
        replan=first.replan or second.replan,
        always=first.always or second.always,
    )
