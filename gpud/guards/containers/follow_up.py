"""The starts and restarts that containers are owed after a GPU change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.records import Pending, Stored
from gpud.core.steps import Blocker, Condition, Effect, Expected, ResourcePlan, Step
from gpud.guards.containers import named, refused
from gpud.host.base import Host
from gpud.system.commands import Command
from gpud.system.conditions import CdiFresh, GpusChanged, LayoutManaged, SlicesPublished
from gpud.system.containers.bindings import (
    Binding,
    dangling,
    work_of,
)
from gpud.system.containers.engines import (
    PROGRAMS,
    Container,
    Containers,
    read_at_work,
    read_containers,
)
from gpud.system.gpu.probe import name_users
from gpud.system.targets import (
    ContainerRun,
)

_RESTART_DEADLINE = 600.0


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
    if found.running or named.pending_starts(context) or any(each.refused for each in found.every):
        found = context.read_once(read_at_work, host, context)
    return named.with_idle_podman(host, context, found)


def follow_up(found: Containers, context: Context) -> Iterator[ResourcePlan]:
    running = {(each.id, each.started): each for each in found.running}
    for resource in sorted(context.ledger.resources_of("container")):
        pending = context.ledger.find(PendingContainerRestart, resource)
        start = context.ledger.find(named.PendingContainerStart, resource)
        own = ResourcePlan(resource, declared=False)
        if found.error:
            yield replace(own, blockers=(Blocker.from_error(found.error),))
        elif resource == refused.RETRY.resource:
            yield _retry(own, found, context)
        elif pending and (container := running.get((pending.container, pending.started))):
            yield own.then(_restart(container, pending, found))
        elif start and (later := _start(start, found)):
            yield replace(own.then(later), drops=(pending.id,) if pending else ())
        else:
            yield replace(own, drops=context.ledger.pending_ids(resource))


def _retry(own: ResourcePlan, found: Containers, context: Context) -> ResourcePlan:
    if "docker" not in found.engines:
        return own
    steps = tuple(
        replace(refused.start_step(each, _command("start", each)), needs=(SlicesPublished(),))
        for each in refused.to_start(found, context, named.names_after(found, ()))
    )
    return replace(own, steps=steps, drops=() if steps else (refused.RETRY.id,))


def _start(pending: named.PendingContainerStart, found: Containers) -> ResourcePlan | None:
    """None once it has lapsed."""
    if pending.engine not in found.engines:
        is_due = named.names_after(found, ()).issuperset(pending.slices)
        reason = f"gpud stopped it and its slice is back, but {pending.engine} does not run"
        wait = Blocker(reason, f"start {pending.engine}, and gpud starts it", waiting=True)
        return ResourcePlan(pending.resource, blockers=(wait,) if is_due else ())
    stopped = {(each.id, each.started): each for each in found.every if not each.pid}
    container = stopped.get((pending.container, pending.started))
    if container is None:
        return None
    if missing := dangling(container, found.cards):
        warning = f"{container} is stopped, and gpud starts it once there is a {missing[0]}"
        return ResourcePlan(pending.resource, warnings=(warning,))
    step = named.start_step(pending.resource, _command("start", container))
    return _once_ready(step, container, pending, found)


def _restart(container: Container, pending: Pending, found: Containers) -> ResourcePlan:
    if missing := dangling(container, found.cards):
        # It would stop, and then fail to start.
        warning = f"{container} has lost its device, and is restarted once there is a {missing[0]}"
        return ResourcePlan(pending.resource, warnings=(warning,))
    step = restart_step(container, _command("restart", container))
    return _once_ready(step, container, pending, found)


def _command(verb: str, container: Container) -> Command:
    return Command(
        (*PROGRAMS[container.engine], verb, container.id),
        f"see `gpud doctor`, then run `{container.engine} start {container.name}`; its files stay",
        _RESTART_DEADLINE,
    )


def _once_ready(
    step: Step, container: Container, pending: Pending, found: Containers
) -> ResourcePlan:
    if blocker := _in_the_way(container, found):
        return ResourcePlan(pending.resource, blockers=(blocker,))
    needs: list[Condition] = [SlicesPublished()] if container.slices else []
    if not container.only_slices:
        # On a GPU that is only half changed, its indexes could mean someone else's device.
        bound = [card for card in found.cards if Binding(container, card)]
        needs += [CdiFresh(), *(LayoutManaged(card.uuid) for card in bound)]
    step = replace(step, needs=tuple(needs), after=(GpusChanged(),), completes=(pending.id,))
    return ResourcePlan(pending.resource, (step,))


def _in_the_way(container: Container, found: Containers) -> Blocker | None:
    fix = f"wait for that work to finish, then run `{container.engine} restart {container.name}`"
    if container.pid and (work := work_of(container, found)):
        return Blocker(f"it needs a restart, which would end {name_users(work)}", fix)
    neighbours = [
        user
        for card in found.cards
        for user in card.users
        if (user.instance_id, user.compute_id) in Binding(container, card).named
    ]
    if neighbours and not container.only_slices:
        names = ",".join(container.asks_for)
        return Blocker(f"{names} now means a device that {name_users(neighbours)} uses", fix)
    for card in found.cards:
        for each in card.slices:
            if each.ids in Binding(container, card).named and each.name not in container.slices:
                return Blocker(
                    f"{','.join(container.asks_for)} now means the slice {each.name}",
                    f"wait for its work to finish, then stop it; or, if that slice is its own, run "
                    f"`{container.engine} restart {container.name}`",
                )
    return None
