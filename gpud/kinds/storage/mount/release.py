"""Taking a mount down."""

from __future__ import annotations

from gpud.core.steps import Blocker, Effect, InTurn, Requirement, ResourcePlan, Step
from gpud.host.errors import HostError
from gpud.kinds.storage.mount import actions
from gpud.kinds.storage.mount.case import Case
from gpud.kinds.storage.mount.secrets import holds_secret
from gpud.kinds.storage.mount.site import MountRecord, Site
from gpud.system.conditions import IsUnmounted
from gpud.system.systemd.actions import systemctl
from gpud.system.systemd.probe import mount_unit
from gpud.system.targets import Unmount


def unmounting(case: Case, reason: str) -> ResourcePlan:
    resource, site = case.resource, case.site
    if len(site.stack) > 1:
        blocker = Blocker(
            f"{len(site.stack)} mounts are stacked there", "unmount the top by hand once it is idle"
        )
        return ResourcePlan(resource, blockers=(blocker,))
    files = case.observed.only_copies.get(case.entry.path, ())
    if isinstance(files, HostError):
        return case.blocked(Blocker(files.reason, files.fix))
    if files:
        cure = "once no work needs them, move or delete them: gpud deletes no one's data"
        return case.blocked(
            Blocker(f"its files are only in memory, such as {', '.join(files)}", cure)
        )
    requires = [
        Requirement(
            IsUnmounted(path),
            Blocker(
                f"{path} is mounted within it",
                'give it state = "absent", or unmount that once it is idle',
            ),
        )
        for path in site.inner
    ]
    for_good = site.need == "unmount"
    effects: list[Effect] = [actions.unmount(site.path)] * bool(site.live)
    if site.has_automount:
        effects.append(systemctl("stop", unit=mount_unit(site.path, "automount")))
    step = Step(
        resource,
        "unmount",
        "unmount it",
        reason,
        InTurn(tuple(effects)) if for_good else actions.Uncover(site.path),
        undo=None if for_good or site.stale else _as_it_was(site),
        consent=None if for_good or site.stale else "restart",
        disrupts=(Unmount(site.path, for_good),),
        provides=(IsUnmounted(site.path),) * for_good,
        needs=tuple(need.condition for need in requires),
        remember=None if for_good else MountRecord(uncovered=True),
    )
    return ResourcePlan(resource, (step,), requires=tuple(requires))


def _as_it_was(site: Site) -> actions.Mount | None:
    live, line = site.live, site.line
    if live is None or (line and holds_secret(line.source, line.options)):
        return None
    if line and not site.source.is_live and not site.line_matches:
        source, kind, words = line.source, line.type, [*line.options]
    elif live.root == "/" and not site.entry.is_bind:
        # What the kernel shows of a mount is also valid to ask for.
        source, kind, words = live.source, live.type, [*live.options, *live.flags]
    else:
        return None
    argv = "mount", "-t", kind, "-o", ",".join(words) or "defaults", "--source", source
    return actions.Mount(site.path, (*argv, "--target", site.path))
