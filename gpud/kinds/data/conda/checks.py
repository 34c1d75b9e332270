"""What `gpud doctor` looks for in the declared envs."""

from __future__ import annotations

from collections.abc import Iterator

from gpud.core.context import Context
from gpud.core.faults import Check, Fault
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.data.conda.probe import EnvState, probe, user_site
from gpud.kinds.data.conda.spec import CondaEntry


def envs(host: Host, context: Context) -> Iterator[Fault]:
    entries = {entry.prefix: entry for entry in context.desired.of(CondaEntry)}
    states = probe(host, context).states if entries else {}
    for prefix, state in states.items():
        if prefix in entries and isinstance(state, EnvState):
            yield from _faults(state, entries[prefix])
    for state in states.values():
        if isinstance(state, HostError):
            raise state


def _faults(state: EnvState, entry: CondaEntry) -> Iterator[Fault]:
    env, prefix, job = state.env, state.place.prefix, state.verification
    if env is None:
        return
    if env.inventory:
        from gpud.kinds.data.conda.requirements import damage

        if found := tuple(dict.fromkeys(damage(env.inventory, state.stamp))):
            yield Fault(
                "env-damaged",
                f"{prefix} imports other versions than conda or pip list",
                "one installer has overwritten another's package",
                found,
                "recreate it once no job uses it"
                if state.foreign
                else "run `gpud apply`, which builds it anew",
            )
    if job and job.error and job.env == env.folder and entry.verify:
        yield Fault(
            "env-fails-verification",
            f"jobs in {prefix} may fail on this node",
            "its `verify` failed here",
            (job.error, f"log: {job.log}"),
            f"{job.fix}; then run `gpud apply`",
        )
    if state.shadowed:
        yield Fault(
            "env-shadowed",
            f"{state.owner.name} imports other versions than {prefix} holds",
            "packages from `pip install --user` come before an env's",
            (f"{user_site(state.owner, env.listing)} has {', '.join(state.shadowed)}",),
            "uninstall those, or set PYTHONNOUSERSITE=1 in jobs",
        )


CHECKS: tuple[Check, ...] = (envs,)
