"""Old generations, absent envs and orphans."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, Step, forget
from gpud.host.envs.base import Account
from gpud.host.errors import HostError
from gpud.kinds.data.conda.actions import RemoveGeneration, RemoveLink, RemoveStore
from gpud.kinds.data.conda.probe import EnvState, Unmounted
from gpud.kinds.data.conda.rights import cannot_change
from gpud.kinds.data.conda.spec import CondaEntry
from gpud.system.targets import Removal


def pruning(
    resource: str, state: EnvState, current: str | None, previous: str | None
) -> ResourcePlan:
    """`current` and `previous` are as they will be after the steps that come before."""
    whole = [each.name for each in state.generations if each.stamp and each.name != current]
    kept = {current, previous if previous in whole else next(iter(whole), None)}
    old = [each.name for each in state.generations if each.name not in kept]
    reason = "it is neither the current nor the previous one"
    return ResourcePlan(
        resource,
        tuple(
            _removing(resource, state, name, reason) for name in old if not state.users.get(name)
        ),
        warnings=tuple(
            f"{resource}: generation {name} stays, because {state.users[name][0]} uses it"
            for name in old
            if state.users.get(name)
        ),
    )


def absent(
    resource: str, entry: CondaEntry, state: EnvState, me: Account, context: Context
) -> ResourcePlan:
    if state.foreign:
        blocker = Blocker(
            "gpud did not create it, so it does not delete it",
            "remove it by hand once no job uses it",
        )
        return ResourcePlan(resource, blockers=(blocker,))
    own = _removing_all(resource, state, "the file no longer wants it")
    if not own.in_sync and (refusal := cannot_change(state, me, entry, context)):
        return ResourcePlan(resource, blockers=(refusal,))
    return own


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
        own = _removing_all(resource, state, "it is no longer in the file")
        return replace(own, orphan="gpud created it")
    return ResourcePlan(resource, (forget(resource, "it in place"),), orphan=why)


def _removing_all(resource: str, state: EnvState, reason: str) -> ResourcePlan:
    if blockers := tuple(_in_use(state)):
        return ResourcePlan(resource, blockers=blockers)
    place, steps = state.place, []
    if state.current:
        effect, link = RemoveLink(place, state.owner), Removal(place.prefix)
        steps.append(
            Step(resource, "remove-env", "remove its symlink", reason, effect, disrupts=(link,))
        )
    steps += [_removing(resource, state, each.name, reason) for each in state.generations]
    if state.store and not state.strays:
        store = RemoveStore(place, state.owner)
        steps.append(
            Step(resource, "remove-store", f"remove {place.store}", reason, store, disrupts=())
        )
    return ResourcePlan(resource, tuple(steps))


def _in_use(state: EnvState) -> Iterator[Blocker]:
    if state.build and state.build.running:
        yield Blocker(
            "a build of it still runs", f"wait, or `kill -- -{state.build.pid}`", waiting=True
        )
    elif users := [user for each in state.generations for user in state.users.get(each.name, ())]:
        yield Blocker(f"{', '.join(map(str, users[:3]))} uses it", "wait for that to end")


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
