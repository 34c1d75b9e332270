"""Taking a mount down."""

from __future__ import annotations

from gpud.core.steps import Blocker, Effect, InTurn, Requirement, ResourcePlan, Step
from gpud.kinds.storage.mount import actions
from gpud.kinds.storage.mount.planner import MountPlanner
from gpud.kinds.storage.mount.secrets import holds_secret
from gpud.kinds.storage.mount.state import MountRecord, MountState
from gpud.system.conditions import IsUnmounted
from gpud.system.systemd.actions import systemctl
from gpud.system.systemd.probe import mount_unit
from gpud.system.targets import Unmount


def unmounting(planner: MountPlanner, reason: str) -> ResourcePlan:
    resource, state = planner.resource, planner.state
    if len(state.stack) > 1:
        blocker = Blocker(
            f"{len(state.stack)} mounts are stacked there",
            "unmount the top by hand once it is idle",
        )
        return ResourcePlan(resource, blockers=(blocker,))
    requires = [
        Requirement(
            IsUnmounted(path),
            Blocker(
                f"{path} is mounted within it",
                'give it state = "absent", or unmount that once it is idle',
            ),
        )
        for path in state.inner
    ]
    for_good = state.need == "unmount"
    effects: list[Effect] = [actions.unmount(state.path)] if state.live else []
    if state.has_automount:
        effects.append(systemctl("stop", unit=mount_unit(state.path, "automount")))
    step = Step(
        resource,
        "unmount",
        "unmount it",
        reason,
        InTurn(tuple(effects)) if for_good else actions.Uncover(state.path),
        undo=None if for_good or state.stale else _as_it_was(state),
        consent=None if for_good or state.stale else "restart",
        disrupts=(Unmount(state.path, for_good),),
        provides=(IsUnmounted(state.path),) if for_good else (),
        needs=tuple(need.condition for need in requires),
        remember=None if for_good else MountRecord(uncovered=True),
    )
    return ResourcePlan(resource, (step,), requires=tuple(requires))


def _as_it_was(state: MountState) -> actions.Mount | None:
    live, line = state.live, state.line
    if live is None or (line and holds_secret(line.source, line.options)):
        return None
    if line and not state.source.is_live and not state.line_matches:
        source, kind, words = line.source, line.type, [*line.options]
    elif live.root == "/" and not state.entry.is_bind:
        # What the kernel shows of a mount is also valid to ask for.
        source, kind, words = live.source, live.type, [*live.options, *live.flags]
    else:
        return None
    argv = "mount", "-t", kind, "-o", ",".join(words) or "defaults", "--source", source
    return actions.Mount(state.path, (*argv, "--target", state.path))
