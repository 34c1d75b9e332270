"""What a GPU change owes the specs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpud.core.steps import Debt, Nothing, ResourcePlan, Step
from gpud.system.containers.cdi import Spec

CDI_FRESH = "CDI specs fresh"
OWED = Debt("cdi", "regenerate")


def refreshed_after(plan: ResourcePlan, specs: Sequence[Spec]) -> ResourcePlan:
    if not specs:
        return plan
    owing = [
        replace(step, owes=(*step.owes, OWED)) if step.resource == plan.resource else step
        for step in plan.steps
    ]
    return replace(plan, steps=(*owing, regenerate_step(specs)))


def regenerate_step(specs: Sequence[Spec]) -> Step:
    summary = f"regenerate {', '.join(spec.path for spec in specs)}"
    return Step("cdi", "regenerate-cdi", summary, "containers find devices there", Nothing())
