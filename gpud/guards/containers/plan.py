"""The restarts that containers need after a GPU change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.records import Pending, Stored
from gpud.core.steps import Blocker, Effect, Expected, ResourcePlan, Step
from gpud.guards.containers import actions
from gpud.host.base import Host
from gpud.system.conditions import CdiFresh, GpusChanged, LayoutManaged
from gpud.system.containers.bindings import Binding, dangling, work_of
from gpud.system.containers.engines import Containers, read_at_work, read_containers
from gpud.system.containers.inspection import Container
from gpud.system.gpu.probe import name_users
from gpud.system.targets import ContainerRun


class PendingContainerRestart(Pending):
    """It lapses once this run of the container is over."""

    action = "restart"

    container: str
    started: str

    @classmethod
    def fields_of_note(cls, note: str) -> Stored:
        container, _, started = note.partition(" ")
        return {"container": container, "started": started}


def pending_restart_of(container: Container) -> PendingContainerRestart:
    resource = address("container", container.name)
    return PendingContainerRestart(
        resource=resource, container=container.id, started=container.started
    )


def restart_step(container: Container, effect: Effect | Expected) -> Step:
    return Step(
        address("container", container.name),
        "restart-container",
        "restart it",
        f"container {container.name} gets its devices only when it starts; its files stay",
        effect,
        disrupts=(ContainerRun(container.id, str(container)),),
    )


def probe(host: Host, context: Context) -> Containers:
    found = context.read_once(read_containers, host)
    if not found.running:
        return found
    return context.read_once(read_at_work, host, context)


def plan(found: Containers, context: Context) -> Iterator[ResourcePlan]:
    running = {(each.id, each.started): each for each in found.running}
    for resource in sorted(context.ledger.resources_of("container")):
        pending = context.ledger.find(PendingContainerRestart, resource)
        own = ResourcePlan(resource, declared=False)
        if found.error:
            yield replace(own, blockers=(Blocker.from_error(found.error),))
        elif pending and (container := running.get((pending.container, pending.started))):
            yield own.then(_restart(container, pending, found))
        else:
            yield replace(own, drops=context.ledger.pending_ids(resource))


def _restart(container: Container, pending: Pending, found: Containers) -> ResourcePlan:
    if missing := dangling(container, found.cards):
        # It would stop, and then fail to start.
        warning = f"{container} has lost its device, and is restarted once there is a {missing[0]}"
        return ResourcePlan(pending.resource, warnings=(warning,))
    if blocker := _in_the_way(container, found):
        return ResourcePlan(pending.resource, blockers=(blocker,))
    # On a GPU that is only half changed, its names could mean someone else's device.
    bound = [card for card in found.cards if Binding(container, card)]
    step = replace(
        restart_step(container, actions.restart(container)),
        needs=(CdiFresh(), *(LayoutManaged(card.uuid) for card in bound)),
        after=(GpusChanged(),),
        completes=(pending.id,),
    )
    return ResourcePlan(pending.resource, (step,))


def _in_the_way(container: Container, found: Containers) -> Blocker | None:
    fix = f"wait for that work to finish, then run `{container.engine} restart {container.name}`"
    if work := work_of(container, found):
        return Blocker(f"it needs a restart, which would end {name_users(work)}", fix)
    neighbours = [
        user
        for card in found.cards
        for user in card.users
        if (user.instance_id, user.compute_id) in Binding(container, card).named
    ]
    if neighbours:
        names = ",".join(container.asks_for)
        return Blocker(f"{names} now means a device that {name_users(neighbours)} uses", fix)
    return None
