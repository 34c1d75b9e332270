"""A GPU change schedules the specs to be written anew."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gpud.core.context import Context
from gpud.core.guards import Answer, Cost, Judge
from gpud.core.steps import Expected, ResourcePlan
from gpud.core.targets import Target, of_type
from gpud.guards.cdi.plan import PendingRegeneration, regenerate_step
from gpud.host.base import Host
from gpud.system.containers.cdi import Spec, read_specs
from gpud.system.gpu.impact import impacts_of
from gpud.system.targets import OnGpu


def read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    return partial(_answer, context.read_once(read_specs, host))


def _answer(specs: Sequence[Spec], plan: ResourcePlan) -> Answer:
    if not specs or not impacts_of(plan.targets):
        return Answer()
    cost = Cost(of_type(OnGpu, plan.targets), schedules=(PendingRegeneration(resource="cdi"),))
    return Answer(after=(regenerate_step(specs, Expected()),), costs=(cost,))
