"""Containers: the devices they are bound to, their restarts, and reloads of systemd."""

from collections.abc import Sequence
from dataclasses import replace

from gpud.core.kind import Context, kind_in
from gpud.core.steps import ResourcePlan
from gpud.host.base import Host

KIND_NAME = "container"
# A package's scripts reload systemd too.
RELOADING = "daemon-reload", "install-package"


def _review(plans: Sequence[ResourcePlan], host: Host, context: Context) -> Sequence[ResourcePlan]:
    acting = [plan for plan in plans if not plan.orphan or "prune" in context.allow]
    if not any(step.action in RELOADING for plan in acting for step in plan.steps):
        return plans
    from gpud.guards.containers.reloads import guard_reloads

    return guard_reloads(plans, host, context)


KIND = replace(kind_in(__name__), name=KIND_NAME, review=_review)
