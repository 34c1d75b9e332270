"""The restarts that containers are owed after a GPU change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.kind import Context
from gpud.core.steps import Blocker, Debt, ResourcePlan
from gpud.guards.cdi.guard import CDI_FRESH
from gpud.guards.containers import KIND_NAME, actions
from gpud.guards.containers.devices import restart_debt, restart_step
from gpud.system.containers.bindings import Binding, dangling, work_of
from gpud.system.containers.engines import Containers
from gpud.system.containers.inspection import Container
from gpud.system.gpu.impact import DEVICES_CHANGED
from gpud.system.gpu.probe import name_users
from gpud.system.gpu.surroundings import layout_managed


def plan(found: Containers, context: Context) -> Iterator[ResourcePlan]:
    running = {restart_debt(each).note: each for each in found.running}
    for resource in sorted(context.ledger.resources_of(KIND_NAME)):
        debt = context.ledger.debt(resource, "restart") or Debt(resource, "restart")
        own = ResourcePlan(resource, declared=False)
        if found.error:
            yield replace(own, blockers=(Blocker.from_error(found.error),))
        elif debt.note in running:
            yield own.then(_restart(running[debt.note], debt, found))
        else:
            yield replace(own, settles=(debt,))


def _restart(container: Container, debt: Debt, found: Containers) -> ResourcePlan:
    if missing := dangling(container, found.cards):
        # It would stop, and then fail to start.
        warning = f"{container} has lost its device, and is restarted once there is a {missing[0]}"
        return ResourcePlan(debt.resource, warnings=(warning,))
    if blocker := _in_the_way(container, found):
        return ResourcePlan(debt.resource, blockers=(blocker,))
    # On a GPU that is only half changed, its names could mean someone else's device.
    bound = [card for card in found.cards if Binding(container, card)]
    step = replace(
        restart_step(container),
        effect=actions.restart(container),
        needs=(CDI_FRESH, *map(layout_managed, bound)),
        after=(DEVICES_CHANGED,),
        pays=(debt,),
    )
    return ResourcePlan(debt.resource, (step,))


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
