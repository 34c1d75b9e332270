"""Planning a mount, a remount, or an unmount with a new mount."""

from __future__ import annotations

from dataclasses import replace

from gpud.core.steps import Blocker, Condition, InTurn, Requirement, ResourcePlan, Step
from gpud.host.errors import HostError
from gpud.kinds.storage.mount import actions, options, release
from gpud.kinds.storage.mount.case import Case
from gpud.kinds.storage.mount.listing import listing, reloading, writing
from gpud.kinds.storage.mount.secrets import secret_files
from gpud.kinds.storage.mount.site import MountRecord, Site
from gpud.kinds.storage.mount.spec import LunSource
from gpud.system.conditions import CacheStarted, IsMounted, LoggedIn, PathExists
from gpud.system.filesystems import NFS_TYPES, declared_mounts, missing_mounts
from gpud.system.systemd.probe import mount_unit
from gpud.system.systemd.steps import waiting_for
from gpud.system.targets import Restriction
from gpud.system.trust import RequirePrivate


def mounting(case: Case) -> ResourcePlan:
    site, source = case.site, case.entry.source
    parents = _parents(case)
    requires = missing_mounts([each for each in parents if not _is_there(case, each)], ())
    if isinstance(source, LunSource) and site.source.lacks_login and site.source.missing:
        requires += (Requirement(LoggedIn(source.iscsi), site.source.missing),)
    needs = (*map(IsMounted, parents), *(need.condition for need in requires))
    mount = case.doing(_mount_step(case, needs))
    if requires and not site.live:
        return replace(_after(case, needs, mount), requires=requires)
    ready = _readiness(case)
    if ready.blockers:
        return case.blocked(*ready.blockers)
    if site.need == "mount":
        return ready.then(listing(case), mount)
    freeing = release.unmounting(case, case.reason)
    blockers = case.prevented(freeing)
    if not site.stale and "restart" not in case.context.allow:
        reason = f"it must be mounted anew: {case.reason}"
        blockers.insert(0, Blocker(reason, "apply with --allow restart"))
    # New options can wait in fstab for the next boot; a new source cannot.
    if not blockers:
        anew = freeing.then(mount)
        steps = tuple(replace(step, can_wait=site.source.is_live) for step in anew.steps)
        return ready.then(listing(case), replace(anew, steps=steps))
    return (listing(case) if site.source.is_live else case.doing()).then(case.blocked(*blockers))


def listing_only(case: Case) -> ResourcePlan:
    """For `state = "present"`."""
    found = case.observed.obstacles[case.entry.path]
    if isinstance(found, HostError):
        return case.blocked(Blocker(found.reason, found.fix, waiting=True))
    # What the line would hide can be seen only once the mounts above it are there.
    if awaited := [each for each in _parents(case) if not _is_there(case, each)]:
        own = _after(case, tuple(map(IsMounted, awaited)), case.doing())
        return replace(own, requires=missing_mounts(awaited, ()))
    return case.blocked(*found) if found else listing(case)


def _after(case: Case, needs: tuple[Condition, ...], rest: ResourcePlan) -> ResourcePlan:
    """Only expected. Sharing the reload would make every other mount wait for this one's needs."""
    reload = [replace(each, resource=case.resource) for each in reloading(case, True).steps]
    own = writing(case)
    own = own.then(case.doing(*reload) if own.steps else case.doing(), rest)
    return replace(own, steps=tuple(replace(step, needs=needs) for step in own.steps))


def remounting(case: Case) -> ResourcePlan:
    site, live = case.site, case.site.live
    assert live is not None

    changes = {each.setting: each.wanted for each in site.differences}
    wanted = options.shown_by_kernel(live) | changes
    words = [wanted[setting] for setting in options.PER_MOUNT]
    if "symfollow" in words and "symfollow" not in changes:
        # An older mount(8) does not know that word.
        words.remove("symfollow")
    if "size" in changes or (site.frozen and changes.get("access") == "rw"):
        if "size" in changes:
            words.append(f"size={changes['size']}")
        words += [each for each in live.options if each.partition("=")[0] in ("fsc", "sync")]
    else:
        # This changes one mount alone. A plain remount reaches all that share its superblock.
        words.append("bind")
    step = Step(
        case.resource,
        "remount",
        "remount it",
        case.reason,
        actions.remount(live.source or "none", site.path, words),
        disrupts=(Restriction(site.path),) if site.restricts else (),
        can_wait=True,
    )
    return case.doing(step)


def _parents(case: Case) -> list[str]:
    needed = [case.entry.path, *[str(case.entry.source)] * case.entry.is_bind]
    points = {point for path in needed for point in declared_mounts(path, case.context)}
    return sorted(points - {case.entry.path})


def _is_there(case: Case, path: str) -> bool:
    """By its own site, since the path may lead through a symlink."""
    site = case.observed.sites[path]
    return isinstance(site, Site) and site.top is not None


def _readiness(case: Case) -> ResourcePlan:
    unit = case.observed.units.get(case.entry.path)
    found = case.observed.obstacles[case.entry.path]
    if case.site.source.missing:
        return case.blocked(case.site.source.missing)
    if unit and unit.in_transition:
        return case.blocked(waiting_for(unit))
    if unit and unit.load == "masked":
        return case.blocked(Blocker(f"{unit.name} is masked", "unmask it, or remove the entry"))
    if isinstance(found, HostError):
        return case.blocked(Blocker(found.reason, found.fix, waiting=True))
    rdma = case.observed.rdma if options.over_rdma(case.entry.options) else None
    return case.blocked(*found).then(rdma.plan(case.resource) if rdma else case.doing())


def _mount_step(case: Case, needs: tuple[Condition, ...]) -> Step:
    site, entry = case.site, case.entry
    # mount.nfs would retry for minutes, or with `bg` report success and go on trying.
    argv = ("mount", *("-o", "fg,retry=0") * (entry.type in NFS_TYPES), "--target", site.path)
    if entry.automounts:
        argv = "systemctl", "start", "--", mount_unit(site.path, "automount")
    after: list[Condition] = [CacheStarted()] if site.follows_cache else []
    if entry.is_bind:
        after.append(PathExists(str(entry.source)))
    mount = actions.Mount(site.path, argv, site.source.other_paths)
    checks = [RequirePrivate(path) for path in secret_files(entry.options)]
    return Step(
        case.resource,
        "mount",
        f"mount {entry.source}" + " on demand" * entry.automounts,
        "to mount it anew" if site.live else "it is not mounted",
        InTurn((*checks, mount)) if checks else mount,
        disrupts=(),
        provides=(IsMounted(entry.path),),
        needs=needs,
        after=tuple(after),
        remember=MountRecord(tried=site.attempt, got=None, origin=None),
        replan=True,
    )
