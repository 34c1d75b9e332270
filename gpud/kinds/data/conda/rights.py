"""Which node and which account may change an env."""

from __future__ import annotations

from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.host.envs.base import Account
from gpud.kinds.data.conda.probe import EnvState
from gpud.kinds.data.conda.spec import CondaEntry


def cannot_change(
    state: EnvState, me: Account, entry: CondaEntry, context: Context
) -> Blocker | None:
    node = context.desired.node
    if entry.builder is None and state.shared:
        return Blocker(
            "it is on a network filesystem, where only one node may change it",
            f'name that node, like builder = "{node}"',
        )
    if entry.builder not in (None, node):
        cure = f"run `gpud apply` on {entry.builder}"
        if not state.shared:
            cure += f"; but {state.place.parent} does not look shared here, so check its mount"
        return Blocker(f"that is for {entry.builder} to change", cure, waiting=True)
    if state.store and state.store.uid != state.owner.uid:
        return Blocker(
            f"its builds belong to uid {state.store.uid}, not to {state.owner.name}",
            f"set owner = {state.store.uid}, or give the new owner a new prefix",
        )
    return cannot_act(state, me)


def cannot_act(state: EnvState, me: Account) -> Blocker | None:
    if me.uid in (0, state.owner.uid):
        return None
    return Blocker(
        f"that takes {state.owner.name}'s rights", f"run gpud as {state.owner.name} or root"
    )
