"""Which node and which account may change an env."""

from __future__ import annotations

from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.host.envs.base import Account
from gpud.kinds.data.conda.probe import Site
from gpud.kinds.data.conda.spec import CondaEntry


def cannot_change(site: Site, me: Account, entry: CondaEntry, context: Context) -> Blocker | None:
    node = context.desired.node
    if entry.builder is None and site.shared:
        return Blocker(
            "it is on a network filesystem, where only one node may change it",
            f'name that node, like builder = "{node}"',
        )
    if entry.builder not in (None, node):
        cure = f"run `gpud apply` on {entry.builder}"
        if not site.shared:
            cure += f"; but {site.place.parent} does not look shared here, so check its mount"
        return Blocker(f"that is for {entry.builder} to change", cure, waiting=True)
    if site.store and site.store.uid != site.owner.uid:
        return Blocker(
            f"its builds belong to uid {site.store.uid}, not to {site.owner.name}",
            f"set owner = {site.store.uid}, or give the new owner a new prefix",
        )
    return cannot_act(site, me)


def cannot_act(site: Site, me: Account) -> Blocker | None:
    if me.uid in (0, site.owner.uid):
        return None
    return Blocker(
        f"that takes {site.owner.name}'s rights", f"run gpud as {site.owner.name} or root"
    )
