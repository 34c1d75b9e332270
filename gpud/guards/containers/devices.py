"""What a GPU change means for the containers on it: who is named, restarted, or in the way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpud.core.context import Context
from gpud.core.guards import Answer, Cost
from gpud.core.steps import Blocker, Expected, ResourcePlan, Step
from gpud.core.targets import Workload, of_type
from gpud.guards.containers import actions
from gpud.guards.containers.plan import pending_restart_of, restart_step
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
from gpud.system.gpu.impact import Impact, impacts_of
from gpud.system.gpu.probe import name_users
from gpud.system.targets import OnGpu, ProcessEnd

_UNSEEN = (
    "containers run under an engine that gpud cannot ask: one that is bound to a changed device, "
    "but has no process on it, loses the device until it is restarted"
)


def answer(found: Containers, plan: ResourcePlan) -> Answer:
    impacts = impacts_of(plan.targets)
    warnings = [text for impact in impacts for text in _renumbered(impact, found)]
    impacts = [impact for impact in impacts if impact.takes_away]
    if not impacts:
        return Answer(warnings=tuple(warnings))
    hit = [each for each in found.running if any(_loses(each, impact) for impact in impacts)]
    if blockers := tuple(_obstacles(plan, hit, impacts, found)):
        return Answer(blockers)
    stranded = {each: names for each in hit if (names := _vanishing(each, impacts))}
    warnings += [
        f"{container} will not be restarted, as there will be no {', '.join(names)} to start it "
        "with; it keeps running, and gpud restarts it once there is"
        for container, names in stranded.items()
    ]
    if found.unseen:
        warnings.append(_UNSEEN)
    if not found.engines:
        return Answer(warnings=tuple(warnings))
    losses = [target for target in of_type(OnGpu, plan.targets) if target.harmful]
    return Answer(
        first=(_check(hit, impacts, found),),
        after=tuple(restart_step(each, Expected()) for each in hit if each not in stranded),
        costs=(Cost(losses, schedules=tuple(map(pending_restart_of, hit))),),
        warnings=tuple(warnings),
    )


def still_to_restart(found: Containers, context: Context, plan: ResourcePlan) -> Answer:
    """An earlier change took their devices, and this one may give them some again."""
    growing = [impact for impact in impacts_of(plan.targets) if not impact.takes_away]
    waiting = [
        container
        for container in found.running
        if pending_restart_of(container).id in context.ledger.pending
        and any(Binding(container, impact.card) for impact in growing)
        and not _vanishing(container, growing)
    ]
    # Without the consent they stay as they are, and do not hold up the new devices.
    if "containers" not in context.allow:
        return Answer()
    return Answer(after=tuple(restart_step(each, Expected()) for each in waiting))


def _loses(container: Container, impact: Impact) -> bool:
    binding = Binding(container, impact.card)
    return bool(binding) and (impact.resets or not binding.devices.isdisjoint(impact.lost))


def _check(hit: Sequence[Container], impacts: Sequence[Impact], found: Containers) -> Step:
    cards = tuple(impact.card for impact in impacts)
    known = frozenset(each.id for each in found.running)
    gpus = f"GPU {cards[0].number}" if len(cards) == 1 else "the GPUs"
    return Step(
        "containers",
        "check-containers",
        f"recheck the containers on {gpus}",
        f"the change takes a device from {', '.join(map(str, hit))}"
        if hit
        else "none is in the way",
        actions.RequireNoNewcomer(found.engines, known, cards),
        disrupts=(),
        subject=gpus,
        interrupts=tuple(Workload(each.id, str(each), consent="containers") for each in hit),
    )


def _obstacles(
    plan: ResourcePlan, hit: Sequence[Container], impacts: Sequence[Impact], found: Containers
) -> Iterator[Blocker]:
    if found.error:
        reason = f"the containers on it are unknown: {found.error.reason}"
        yield Blocker(reason, found.error.fix, failed=True)
    ended = {each.pid for each in of_type(ProcessEnd, plan.targets)}
    for container in hit:
        stop = f"wait for its work to finish, then run `{container.engine} stop {container.name}`"
        work = [
            user
            for user in work_of(container, found)
            if not user.process or user.process.pid not in ended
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
