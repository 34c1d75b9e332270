"""One plan a prefix."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.steps import Blocker, Expected, ResourcePlan, Step
from gpud.host.errors import HostError
from gpud.kinds.data.conda import removal
from gpud.kinds.data.conda.present import Present
from gpud.kinds.data.conda.probe import Observed, Unmounted
from gpud.kinds.data.conda.spec import CondaEntry
from gpud.system.filesystems import declared_mounts, on_its_mount


def plan(observed: Observed, context: Context) -> Iterator[ResourcePlan]:
    entries = {entry.prefix: entry for entry in context.desired.of(CondaEntry)}
    for prefix, state in observed.states.items():
        resource, entry = address("conda", prefix), entries.get(prefix)
        if entry is None:
            own = removal.left_behind(resource, state, context.desired.node)
        elif isinstance(state, HostError):
            own = ResourcePlan(resource, blockers=(Blocker.from_error(state),))
        elif isinstance(state, Unmounted):
            own = _unmounted(resource, entry, state.point, context)
        elif entry.state == "absent":
            own = removal.absent(resource, entry, state, observed.me, context)
        else:
            own = Present(resource, entry, state, observed, context).plan()
        for path in (prefix, *entry.input_paths) if entry else ():
            own = on_its_mount(own, path, observed.mounts, context)
        yield replace(own, watches=(prefix,) if entry else ())


def _unmounted(resource: str, entry: CondaEntry, point: str, context: Context) -> ResourcePlan:
    builds = entry.state == "present" and entry.builder in (None, context.desired.node)
    if builds and point in declared_mounts(point, context):
        summary, reason = "build it, unless it is there already", f"{point} is not mounted yet"
        return ResourcePlan(
            resource, (Step(resource, "build-env", summary, reason, Expected(), disrupts=()),)
        )
    blocker = Blocker(f"{point} is not mounted", f"mount {point}", waiting=True)
    return ResourcePlan(resource, blockers=(blocker,))
