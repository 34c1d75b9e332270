"""Regenerating the specs, once that is owed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpud.core.kind import Context
from gpud.core.steps import Blocker, Effect, InTurn, ResourcePlan
from gpud.guards.cdi.guard import CDI_FRESH, OWED, regenerate_step
from gpud.guards.cdi.probe import Observed
from gpud.host.base import Host
from gpud.system.commands import Command
from gpud.system.containers.cdi import REFRESH_UNIT, REFRESHED_SPEC, Spec
from gpud.system.gpu.impact import DEVICES_CHANGED, NODES_MADE
from gpud.system.systemd.actions import Start

_DEADLINE = 120.0


def plan(found: Observed, context: Context) -> Iterator[ResourcePlan]:
    own = ResourcePlan("cdi", declared=False)
    if not found.specs:
        yield replace(own, settles=(OWED,))
    elif not found.has_tool:
        reason = f"{found.specs[0].path} names the old devices, and nvidia-ctk is not installed"
        blocker = Blocker(reason, "install nvidia-container-toolkit-base, or remove that file")
        yield replace(own, blockers=(blocker,), provides=(CDI_FRESH,))
    else:
        step = replace(
            regenerate_step(found.specs),
            effect=InTurn(tuple(_regenerate(spec, found) for spec in found.specs)),
            provides=(CDI_FRESH,),
            after=(DEVICES_CHANGED, NODES_MADE),
            pays=(OWED,),
            always=True,
        )
        yield replace(own, steps=(step,))


def _regenerate(spec: Spec, found: Observed) -> Effect:
    generate = Command(spec.generate, "run that by hand to see why", _DEADLINE, killable=False)
    if found.has_unit and spec.path == REFRESHED_SPEC:
        return _Refresh(otherwise=generate)
    return generate


@dataclass(frozen=True)
class _Refresh:
    """NVIDIA's unit goes first, since it has the site's own options for nvidia-ctk.

    It can succeed and write nothing: in some releases a condition skips it wherever modules are
    compressed, and in one it waits for the end of the boot.
    """

    otherwise: Effect

    def run(self, host: Host) -> None:
        before = host.stat(REFRESHED_SPEC)
        Start(REFRESH_UNIT, "restart").run(host)
        if host.stat(REFRESHED_SPEC) in (before, None):
            self.otherwise.run(host)
