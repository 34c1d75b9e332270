"""What a GPU change means for the containers on it: who is named, restarted, or in the way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.steps import Blocker, Debt, Nothing, ResourcePlan, Step
from gpud.guards.containers import KIND_NAME, actions
from gpud.system.containers.bindings import (
    Binding,
    bindings,
    device_meant,
    is_fixed,
    lost_to_mig,
    work_of,
)
from gpud.system.containers.engines import Containers
from gpud.system.containers.inspection import Container
from gpud.system.gpu.impact import DeviceId, Impact
from gpud.system.gpu.probe import Card, name_users

_UNSEEN = (
    "containers run under an engine that gpud cannot ask: one that is bound to a changed device, "
    "but has no process on it, loses the device until it is restarted"
)


def restart_debt(container: Container) -> Debt:
    """Noted with its present run: once that is over, nothing is owed."""
    run = f"{container.id} {container.started}"
    return Debt(address(KIND_NAME, container.name), "restart", run)


def restart_step(container: Container) -> Step:
    """Without its effect, as a GPU's plan shows it in advance."""
    reason = f"container {container.name} gets its devices only when it starts; its files stay"
    resource = address(KIND_NAME, container.name)
    return Step(
        resource, "restart-container", "restart it", reason, Nothing(), consent="containers"
    )


def worth_sparing(card: Card, found: Containers) -> Iterator[tuple[DeviceId, bool]]:
    """Each device that a container has to itself, and whether a restart could replace it."""
    for binding in bindings(found.running, card):
        container = binding.container
        for_good = container.removed_on_exit or any(map(is_fixed, container.asks_for))
        yield from ((each, not for_good) for each in binding.devices if not binding.whole)


def around_containers(
    plan: ResourcePlan, impacts: Sequence[Impact], found: Containers
) -> ResourcePlan:
    warnings = tuple(text for impact in impacts for text in _renumbered(impact, found))
    plan = replace(plan, warnings=(*plan.warnings, *warnings))
    impacts = [impact for impact in impacts if impact.takes_away]
    if not impacts:
        return plan
    hit = [each for each in found.running if any(_loses(each, impact) for impact in impacts)]
    if blockers := tuple(_obstacles(plan, hit, impacts, found)):
        return replace(plan, steps=(), blockers=blockers, warnings=())
    stranded = {each: names for each in hit if (names := _vanishing(each, impacts))}
    warnings = tuple(
        f"{container} will not be restarted, as there will be no {', '.join(names)} to start it "
        "with; it keeps running, and gpud restarts it once there is"
        for container, names in stranded.items()
    )
    plan = replace(plan, warnings=(*plan.warnings, *warnings, *(_UNSEEN,) * found.unseen))
    if not found.engines:
        return plan
    debts = tuple(map(restart_debt, hit))
    owing = [
        replace(step, owes=(*step.owes, *debts))
        if step.harms and step.resource == plan.resource
        else step
        for step in plan.steps
    ]
    restarts = [restart_step(each) for each in hit if each not in stranded]
    return replace(plan, steps=(_check(hit, impacts, found), *owing, *restarts))


def _loses(container: Container, impact: Impact) -> bool:
    binding = Binding(container, impact.card)
    return bool(binding) and (impact.resets or not binding.devices.isdisjoint(impact.lost))


def _check(hit: Sequence[Container], impacts: Sequence[Impact], found: Containers) -> Step:
    cards = tuple(impact.card for impact in impacts)
    known = frozenset(each.id for each in found.running)
    gpus = f"GPU {cards[0].number}" if len(cards) == 1 else "the GPUs"
    return Step(
        f"{KIND_NAME}s",
        "check-containers",
        f"recheck the containers on {gpus}",
        f"the change takes a device from {', '.join(map(str, hit))}"
        if hit
        else "none is in the way",
        actions.RequireNoNewcomer(found.engines, known, cards),
        consent="containers" if hit else None,
        harms=tuple(f"devices of container {each.id}" for each in hit),
    )


def _obstacles(
    plan: ResourcePlan, hit: Sequence[Container], impacts: Sequence[Impact], found: Containers
) -> Iterator[Blocker]:
    if found.error:
        reason = f"the containers on it are unknown: {found.error.reason}"
        yield Blocker(reason, found.error.fix, failed=True)
    ended = {harm.split()[1] for s in plan.steps if s.consent == "kill" for harm in s.harms}
    for container in hit:
        stop = f"wait for its work to finish, then run `{container.engine} stop {container.name}`"
        work = [
            user
            for user in work_of(container, found)
            if not user.process or str(user.process.pid) not in ended
        ]
        if work:
            reason = f"{container} would need a restart, which would end {name_users(work)}"
            yield Blocker(reason, "wait for that work to finish")
        elif any(_loses_for_good(container, impact) for impact in impacts):
            reason = f"{container} could never start again, as its device cannot be replaced"
            yield Blocker(reason, f"{stop}; gpud never recreates a container")
        elif container.removed_on_exit:
            reason = f"{container} has --rm, so a restart that failed would delete it"
            yield Blocker(reason, stop)


def _loses_for_good(container: Container, impact: Impact) -> bool:
    held = Binding(container, impact.card).held
    return any(
        not impact.lost.isdisjoint([device_meant(name, impact.card)] if name[0] != "/" else held)
        for name in filter(is_fixed, container.asks_for)
    )


def _vanishing(container: Container, impacts: Sequence[Impact]) -> list[str]:
    in_mig = [impact.card for impact in impacts if impact.mig_after]
    return [name for card in in_mig for name in lost_to_mig(container, card)] + [
        f"{impact.card.number}:{index}"
        for impact in impacts
        for index in Binding(container, impact.card).positions
        if index >= impact.devices_after
    ]


def _renumbered(impact: Impact, found: Containers) -> Iterator[str]:
    """The driver numbers a GPU's devices anew at each change, in an order of its own."""
    numbers = {(each.instance_id, each.compute_id): each for each in impact.card.gpu.devices}
    first_lost = min((numbers[each].number for each in impact.lost & {*numbers}), default=None)
    specific = [each for each in bindings(found.every, impact.card) if not each.whole]
    losing = [each.container for each in specific if _loses(each.container, impact)]
    if stopped := [each.name for each in losing if not each.pid]:
        yield (
            f"stopped containers may not find the same device of GPU {impact.card.number} when "
            f"they start: {', '.join(stopped)}"
        )
    for binding in (each for each in specific if each.container not in losing):
        container = binding.container
        for index in binding.positions:
            shifts = first_lost is not None and first_lost < index
            if binding.named and (impact.adds or shifts):
                yield (
                    f"{container} keeps its device, but {impact.card.number}:{index} "
                    f"{'may' if impact.adds else 'will'} no longer mean that one when it next "
                    "starts; `gpud show gpus` has the UUID, which does not shift"
                )
