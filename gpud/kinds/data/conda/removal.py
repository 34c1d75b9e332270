"""Old generations, absent envs and orphans."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, Step, forget
from gpud.host.envs.base import Account
from gpud.host.errors import HostError
from gpud.kinds.data.conda.actions import RemoveGeneration, RemoveLink, RemoveStore
from gpud.kinds.data.conda.probe import Site, Unmounted
from gpud.kinds.data.conda.rights import cannot_change
from gpud.kinds.data.conda.spec import CondaEntry
from gpud.system.targets import Removal


def pruning(resource: str, site: Site, current: str | None, previous: str | None) -> ResourcePlan:
    """`current` and `previous` are as they will be after the steps that come before."""
    whole = [each.name for each in site.generations if each.stamp and each.name != current]
    kept = {current, previous if previous in whole else next(iter(whole), None)}
    old = [each.name for each in site.generations if each.name not in kept]
    reason = "it is neither the current nor the previous one"
    return ResourcePlan(
        resource,
        tuple(_removing(resource, site, name, reason) for name in old if not site.users.get(name)),
        warnings=tuple(
            f"{resource}: generation {name} stays, because {site.users[name][0]} uses it"
            for name in old
            if site.users.get(name)
        ),
    )


def absent(
    resource: str, entry: CondaEntry, site: Site, me: Account, context: Context
) -> ResourcePlan:
    if site.foreign:
        blocker = Blocker(
            "gpud did not create it, so it does not delete it",
            "remove it by hand once no job uses it",
        )
        return ResourcePlan(resource, blockers=(blocker,))
    own = _removing_all(resource, site, "the file no longer wants it")
    if not own.in_sync and (refusal := cannot_change(site, me, entry, context)):
        return ResourcePlan(resource, blockers=(refusal,))
    return own


def left_behind(resource: str, site: Site | Unmounted | HostError, node: str) -> ResourcePlan:
    if not isinstance(site, Site):
        why = "it cannot be read now"
    elif site.foreign:
        why = "gpud did not create it"
    elif not site.current and not site.store:
        return ResourcePlan(resource, declared=False)
    elif site.store and site.store.uid != site.owner.uid:
        why = f"its builds belong to uid {site.store.uid}"
    # Another node's build shows that a filesystem of unknown type is shared.
    elif site.shared or any(each.stamp and each.stamp.node != node for each in site.generations):
        why = 'other nodes may use it; state = "absent" removes it'
    else:
        own = _removing_all(resource, site, "it is no longer in the file")
        return replace(own, orphan="gpud created it")
    return ResourcePlan(resource, (forget(resource, "it in place"),), orphan=why)


def _removing_all(resource: str, site: Site, reason: str) -> ResourcePlan:
    if blockers := tuple(_in_use(site)):
        return ResourcePlan(resource, blockers=blockers)
    place, steps = site.place, []
    if site.current:
        effect, link = RemoveLink(place, site.owner), Removal(place.prefix)
        steps.append(
            Step(resource, "remove-env", "remove its symlink", reason, effect, disrupts=(link,))
        )
    steps += [_removing(resource, site, each.name, reason) for each in site.generations]
    if site.store and not site.strays:
        store = RemoveStore(place, site.owner)
        steps.append(
            Step(resource, "remove-store", f"remove {place.store}", reason, store, disrupts=())
        )
    return ResourcePlan(resource, tuple(steps))


def _in_use(site: Site) -> Iterator[Blocker]:
    if site.build and site.build.running:
        yield Blocker(
            "a build of it still runs", f"wait, or `kill -- -{site.build.pid}`", waiting=True
        )
    elif users := [user for each in site.generations for user in site.users.get(each.name, ())]:
        yield Blocker(f"{', '.join(map(str, users[:3]))} uses it", "wait for that to end")


def _removing(resource: str, site: Site, generation: str, reason: str) -> Step:
    return Step(
        resource,
        "remove-generation",
        f"remove generation {generation}",
        reason,
        RemoveGeneration(site.place, site.owner, generation),
        disrupts=(Removal(site.place.folder(generation)),),
        subject=generation,
    )
