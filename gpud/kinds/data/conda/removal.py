"""The plans that remove old generations, or all that is at a prefix."""

from __future__ import annotations

from dataclasses import replace

from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, Step, forget
from gpud.host.errors import HostError
from gpud.kinds.data.conda import edits
from gpud.kinds.data.conda.generations import RemoveGeneration, RemoveLink, RemoveStore
from gpud.kinds.data.conda.probe import EnvRecord, EnvState, Unmounted
from gpud.system.targets import Removal


def pruning(
    resource: str, state: EnvState, current: str | None, previous: str | None
) -> ResourcePlan:
    """`current` and `previous` are as they will be after the steps that come before."""
    whole = [each.name for each in state.generations if each.stamp and each.name != current]
    kept = {current, previous if previous in whole else next(iter(whole), None)}
    old = [each.name for each in state.generations if each.name not in kept]
    reason = "it is neither the current nor the previous one"
    steps = [_removing(resource, state, name, reason) for name in old if not state.users.get(name)]
    warnings = [
        f"{resource}: generation {name} stays, because {state.users[name][0]} uses it"
        for name in old
        if state.users.get(name)
    ]
    return ResourcePlan(resource, tuple(steps), warnings=tuple(warnings))


def left_behind(resource: str, state: EnvState | Unmounted | HostError, node: str) -> ResourcePlan:
    if not isinstance(state, EnvState):
        why = "it cannot be read now"
    elif state.foreign:
        why = "gpud did not create it"
    elif not state.current and not state.store:
        return ResourcePlan(resource, declared=False)
    elif state.store and state.store.uid != state.owner.uid:
        why = f"its builds belong to uid {state.store.uid}"
    # Another node's build shows that a filesystem of unknown type is shared.
    elif state.shared or any(each.stamp and each.stamp.node != node for each in state.generations):
        why = 'other nodes may use it; state = "absent" removes it'
    else:
        own = removing_all(resource, state, "it is no longer in the file")
        return replace(own, orphan="gpud created it")
    return ResourcePlan(resource, (forget(resource, "it in place"),), orphan=why)


def keeping_generations(
    own: ResourcePlan, state: EnvState | Unmounted | HostError, context: Context
) -> ResourcePlan:
    """Users install and save things inside an env, and no backup has those. So it takes `prune`."""
    if not isinstance(state, EnvState) or not state.generations:
        return own
    stays = f"{state.place.store}, with whatever users put there, until `apply --allow prune`"
    steps = tuple(step for step in own.steps if step.action == "remove-env")
    record = context.ledger.record(EnvRecord, own.resource)
    declared = bool(steps or own.blockers)
    return replace(own, steps=steps, stays=(stays,), record=record, declared=declared)


def removing_all(resource: str, state: EnvState, reason: str) -> ResourcePlan:
    if state.build and state.build.running:
        cure = f"wait, or `kill -- -{state.build.pid}`"
        blocker = Blocker("a build of it still runs", cure, waiting=True)
        return ResourcePlan(resource, blockers=(blocker,))
    if users := [user for each in state.generations for user in state.users.get(each.name, ())]:
        blocker = Blocker(f"{', '.join(map(str, users[:3]))} uses it", "wait for that to end")
        return ResourcePlan(resource, blockers=(blocker,))
    place, steps = state.place, []
    if state.current:
        effect, link = RemoveLink(place, state.owner), Removal(place.prefix)
        step = Step(resource, "remove-env", "remove its symlink", reason, effect, disrupts=(link,))
        shown = (edits.of_contents(place.prefix, state.stamp, None),) if state.stamp else ()
        steps.append(replace(step, edits=shown))
    steps += [_removing(resource, state, each.name, reason) for each in state.generations]
    if state.store and not state.strays:
        store = RemoveStore(place, state.owner)
        steps.append(
            Step(resource, "remove-store", f"remove {place.store}", reason, store, disrupts=())
        )
    return ResourcePlan(resource, tuple(steps))


def _removing(resource: str, state: EnvState, generation: str, reason: str) -> Step:
    return Step(
        resource,
        "remove-generation",
        f"remove generation {generation}",
        reason,
        RemoveGeneration(state.place, state.owner, generation),
        disrupts=(Removal(state.place.folder(generation)),),
        subject=generation,
    )
