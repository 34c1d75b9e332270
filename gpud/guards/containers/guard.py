"""What a step means for the containers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpud.core.context import Context
from gpud.core.guards import Answer, Cost, Judge
from gpud.core.steps import ResourcePlan
from gpud.core.targets import Target, Workload, of_type
from gpud.guards.containers import devices, reloads
from gpud.host.base import Host
from gpud.system.containers.bindings import bindings, is_fixed
from gpud.system.containers.engines import Containers, read_at_work, read_containers
from gpud.system.gpu.pausing import read_pause
from gpud.system.targets import ContainerRun, GpuPart, OnGpu, SystemdReload


def read(host: Host, context: Context, targets: Sequence[Target]) -> Judge:
    found = _on_gpus(host, context) if of_type(OnGpu, targets) else Containers()
    exposed = []
    if SystemdReload() in targets:
        exposed = reloads.at_risk(host, context.read_once(read_containers, host))
    return lambda plan: (
        _ended(plan)
        .also(devices.answer(found, plan))
        .also(devices.still_to_restart(found, context, plan))
        .also(reloads.answer(exposed, plan))
    )


def workloads(host: Host, context: Context) -> Iterator[Workload]:
    """One that has a whole GPU loses by any change of it, and so has no say in the layout."""
    found = _on_gpus(host, context)
    for card in found.cards:
        for binding in bindings(found.running, card):
            container = binding.container
            for_good = container.removed_on_exit or any(map(is_fixed, container.asks_for))
            if not binding.whole:
                holds = tuple(GpuPart(card.number, *device) for device in binding.devices)
                consent = None if for_good else "containers"
                yield Workload(container.id, str(container), holds, consent)


def _on_gpus(host: Host, context: Context) -> Containers:
    found = context.read_once(read_at_work, host, context)
    return context.read_once(read_pause, host, context).without_its_containers(found)


def _ended(plan: ResourcePlan) -> Answer:
    """By a stop of their engine. Each needs the consent by being a target, and is named here."""
    costs = []
    for step in plan.steps:
        if ended := of_type(ContainerRun, step.consequences):
            costs.append(Cost(ended, f"that ends {', '.join(map(str, ended))}"))
    return Answer(costs=tuple(costs))
