"""Freeing a mount of its users, and taking it down."""

from __future__ import annotations

from gpud.core.kind import Context
from gpud.core.steps import Blocker, Effect, InTurn, Requirement, ResourcePlan, Step
from gpud.host.base import Process
from gpud.host.errors import HostError
from gpud.kinds.storage.mount import actions
from gpud.kinds.storage.mount.case import Case
from gpud.kinds.storage.mount.probe import unit_name
from gpud.kinds.storage.mount.secrets import holds_secret
from gpud.kinds.storage.mount.site import Site
from gpud.system.cachefilesd.spec import CACHE_STOPPED, cache_entry
from gpud.system.filesystems import unmounted
from gpud.system.systemd.actions import systemctl
from gpud.system.wording import abridged


def vacating(case: Case) -> ResourcePlan:
    """Nothing for an idle mount."""
    resource, found, context = case.resource, case.occupancy, case.context
    if isinstance(found, HostError):
        return ResourcePlan(resource, blockers=(Blocker(found.reason, found.fix),))
    holders = [each for each in found.users.processes if not _is_stopping(each, context)]
    blockers = []
    if found.jobs:
        reason = f"jobs keep their mounts, and this node has {abridged(found.jobs)}"
        blockers.append(Blocker(reason, "drain the node, or wait until it is idle"))
    if found.users.containers:
        reason = f"a container has it mounted: that of {abridged(found.users.containers)}"
        blockers.append(Blocker(reason, "wait for its work to finish, then stop that container"))
    if found.only_copies:
        reason = f"its files are only in memory, such as {', '.join(found.only_copies)}"
        blockers.append(
            Blocker(
                reason, "once no work needs them, move or delete them: gpud deletes no one's data"
            )
        )
    killable = all(each.pid != 1 and not each.slurm_job for each in holders)
    if holders and not (killable and "kill" in context.allow):
        cure = "or give up their work with --allow kill" if killable else "as gpud may not end them"
        blockers.append(Blocker(f"it is used by {abridged(holders)}", f"wait for them, {cure}"))
    if blockers:
        return ResourcePlan(resource, blockers=tuple(blockers))
    steps = [
        Step(
            resource,
            "kill-process",
            f"end {process}",
            "it uses the mount",
            actions.EndHolder(process),
            consent="kill",
            harms=(f"process {process.pid} {process.started}",),
        )
        for process in holders
    ]
    return ResourcePlan(resource, tuple(steps))


def unmounting(case: Case, reason: str) -> ResourcePlan:
    resource, site, found, context = case.resource, case.site, case.occupancy, case.context
    if len(site.stack) > 1:
        blocker = Blocker(
            f"{len(site.stack)} mounts are stacked there", "unmount the top by hand once it is idle"
        )
        return ResourcePlan(resource, blockers=(blocker,))
    vacated = vacating(case)
    if vacated.blockers or isinstance(found, HostError):
        return vacated
    requires = [
        Requirement(
            unmounted(path),
            Blocker(
                f"{path} is mounted within it",
                'give it state = "absent", or unmount that once it is idle',
            ),
        )
        for path in site.inner
    ]
    if any(_is_stopping(each, context) for each in found.users.processes):
        why = Blocker("cachefilesd uses it", "apply [cachefilesd] too, with --allow restart")
        requires.append(Requirement(CACHE_STOPPED, why))
    for_good = site.need == "unmount"
    effects: list[Effect] = [actions.unmount(site.path)] * bool(site.live)
    if site.has_automount:
        effects.append(systemctl("stop", unit=unit_name(site.path, "automount")))
    step = Step(
        resource,
        "unmount",
        "unmount it",
        reason,
        InTurn(tuple(effects)) if for_good else actions.Uncover(site.path),
        undo=None if for_good or site.stale else _as_it_was(site),
        consent=None if for_good or site.stale else "restart",
        harms=(f"unmount {site.path}",),
        provides=(unmounted(site.path),) * for_good,
        needs=tuple(need.token for need in requires),
        remember=None if for_good else {"uncovered": True},
    )
    return vacated.then(ResourcePlan(resource, (step,), requires=tuple(requires)))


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


def _is_stopping(process: Process, context: Context) -> bool:
    cache = cache_entry(context)
    return process.name == "cachefilesd" and cache is not None and cache.state == "absent"
