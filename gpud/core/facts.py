"""What an approval covers, as named facts. They hold no secret, and can say what has moved."""

from __future__ import annotations

import hashlib
import hmac
import json
from collections.abc import Iterator, Mapping
from dataclasses import fields

from gpud.core.addresses import fold
from gpud.core.plan import Plan
from gpud.core.steps import ResourcePlan
from gpud.core.targets import Harm

Facts = Mapping[str, str]
_DIGEST = "#"
"""Begins a value that means nothing to a person."""
_MOST_NAMED = 10


def of_plan(plan: Plan, key: bytes) -> dict[str, str]:
    """One for each resource that has something to approve: its steps, and what they start from."""
    described = {each.resource: [*_described(each)] for each in plan.resources}
    return {resource: digest(parts, key) for resource, parts in described.items() if parts}


def digest(value: object, key: bytes) -> str:
    """Keyed, so that whoever reviews a saved plan cannot try guesses of a hidden file on it."""
    return _DIGEST + hmac.new(key, ascii(value).encode(), "sha256").hexdigest()[:24]


def token(facts: Facts) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]


def moved(old: Facts, new: Facts) -> list[str]:
    said: list[str] = []
    resources: dict[str, list[str]] = {}
    for name in dict.fromkeys([*old, *new]):
        was, now = old.get(name), new.get(name)
        if was == now:
            continue
        if not (was or now or "").startswith(_DIGEST):
            said.append(f"{name} is now {now or 'none'}, not {was or 'none'}")
        elif " " in name.partition("[")[0]:
            said.append(f"{name} has changed")
        elif was and now:
            resources.setdefault("changed since the plan", []).append(name)
        else:
            what = "now to be changed too" if now else "no longer to be changed, or now blocked"
            resources.setdefault(what, []).append(name)
    for what, names in resources.items():
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        said.append(f"{what}: {fold(names[:_MOST_NAMED])}{more}")
    return said


def _described(resource: ResourcePlan) -> Iterator[object]:
    """Without the reasons, which name work that comes and goes and that no step touches."""
    for step in (*resource.steps, *resource.postponed):
        if step.needs_approval:
            texts = [(edit.subject, edit.before, edit.after) for edit in step.edits]
            yield tuple(step.id), step.summary, sorted(map(_identity, step.harms)), texts
    for blocker in resource.blockers:
        if blocker.awaited and blocker.harms:
            yield sorted(map(_identity, blocker.harms))


def _identity(harm: Harm) -> str:
    values = [getattr(harm, each.name) for each in fields(harm) if each.compare]
    return ascii([type(harm).__name__, *values])
