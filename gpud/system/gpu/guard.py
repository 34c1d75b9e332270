"""Puts a GPU change between what Slurm and containers need before it and after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpud.core.kind import Context
from gpud.core.steps import ResourcePlan
from gpud.guards.cdi.guard import refreshed_after
from gpud.guards.containers.devices import around_containers
from gpud.system.gpu.impact import DEVICES_CHANGED, Impact
from gpud.system.gpu.surroundings import Surroundings
from gpud.system.slurm.draining import Disruption, within_drain


def guarded(
    plan: ResourcePlan,
    impacts: Sequence[Impact],
    disruption: Disruption | None,
    around: Surroundings,
    context: Context,
) -> ResourcePlan:
    """The steps added after the change are only shown here. Their own kinds run them."""
    if not plan.steps:
        return plan
    if around.slurm.node or around.containers.every or around.cdi_specs:
        last = plan.steps[-1]
        last = replace(last, provides=(*last.provides, DEVICES_CHANGED), replan=True)
        plan = replace(plan, steps=(*plan.steps[:-1], last))
    if impacts:
        plan = refreshed_after(plan, around.cdi_specs)
        plan = around_containers(plan, impacts, around.containers)
    if plan.steps and disruption:
        plan = within_drain(plan, disruption, around.slurm, context)
    return plan
