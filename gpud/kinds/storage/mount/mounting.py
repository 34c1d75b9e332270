"""Planning a mount, a remount, or an unmount with a new mount."""

from __future__ import annotations

from dataclasses import replace

from gpud.core.steps import Blocker, Condition, InTurn, Requirement, ResourcePlan, Step
from gpud.host.errors import HostError
from gpud.kinds.storage.mount import actions, options, release
from gpud.kinds.storage.mount.listing import listing, reloading, writing
from gpud.kinds.storage.mount.planner import MountPlanner
from gpud.kinds.storage.mount.secrets import secret_files
from gpud.kinds.storage.mount.spec import LunSource
from gpud.kinds.storage.mount.state import MountRecord, MountState
from gpud.system.conditions import CacheStarted, IsMounted, LoggedIn, PathExists
from gpud.system.filesystems import NFS_TYPES, declared_mounts, missing_mounts
from gpud.system.systemd.probe import mount_unit
from gpud.system.systemd.steps import waiting_for
from gpud.system.targets import Restriction
from gpud.system.trust import RequirePrivate


def mounting(planner: MountPlanner) -> ResourcePlan:
    state, source = planner.state, planner.entry.source
    parents = _parents(planner)
    requires = missing_mounts([each for each in parents if not _is_there(planner, each)], ())
    if isinstance(source, LunSource) and state.source.lacks_login and state.source.missing:
        requires += (Requirement(LoggedIn(source.iscsi), state.source.missing),)
    needs = (*map(IsMounted, parents), *(need.condition for need in requires))
    mount = planner.doing(_mount_step(planner, needs))
    if requires and not state.live:
        return replace(_after(planner, needs, mount), requires=requires)
    ready = _readiness(planner)
    if ready.blockers:
        return planner.blocked(*ready.blockers)
    if state.need == "mount":
        return ready.then(listing(planner), mount)
    freeing = release.unmounting(planner, planner.reason)
    blockers = planner.prevented(freeing)
    if not state.stale and "restart" not in planner.context.allow:
        reason = f"it must be mounted anew: {planner.reason}"
        blockers.insert(0, Blocker(reason, "apply with --allow restart"))
    # New options can wait in fstab for the next boot; a new source cannot.
    if not blockers:
        anew = freeing.then(mount)
        steps = tuple(replace(step, can_wait=state.source.is_live) for step in anew.steps)
        return ready.then(listing(planner), replace(anew, steps=steps))
    return (listing(planner) if state.source.is_live else planner.doing()).then(
        planner.blocked(*blockers)
    )


def listing_only(planner: MountPlanner) -> ResourcePlan:
    """For `state = "present"`."""
    found = planner.observed.obstacles[planner.entry.path]
    if isinstance(found, HostError):
        return planner.blocked(Blocker(found.reason, found.fix, waiting=True))
    # What the line would hide can be seen only once the mounts above it are there.
    if awaited := [each for each in _parents(planner) if not _is_there(planner, each)]:
        own = _after(planner, tuple(map(IsMounted, awaited)), planner.doing())
        return replace(own, requires=missing_mounts(awaited, ()))
    return planner.blocked(*found) if found else listing(planner)


def _after(planner: MountPlanner, needs: tuple[Condition, ...], rest: ResourcePlan) -> ResourcePlan:
    """Only expected. Sharing the reload would make every other mount wait for this one's needs."""
    reload = [replace(each, resource=planner.resource) for each in reloading(planner, True).steps]
    own = writing(planner)
    own = own.then(planner.doing(*reload) if own.steps else planner.doing(), rest)
    return replace(own, steps=tuple(replace(step, needs=needs) for step in own.steps))


def remounting(planner: MountPlanner) -> ResourcePlan:
    state, live = planner.state, planner.state.live
    assert live is not None

    changes = {each.setting: each.wanted for each in state.differences}
    wanted = options.shown_by_kernel(live) | changes
    words = [wanted[setting] for setting in options.PER_MOUNT]
    if "symfollow" in words and "symfollow" not in changes:
        # An older mount(8) does not know that word.
        words.remove("symfollow")
    if "size" in changes or (state.frozen and changes.get("access") == "rw"):
        if "size" in changes:
            words.append(f"size={changes['size']}")
        words += [each for each in live.options if each.partition("=")[0] in ("fsc", "sync")]
    else:
        # This changes one mount alone. A plain remount reaches all that share its superblock.
        words.append("bind")
    step = Step(
        planner.resource,
        "remount",
        "remount it",
        planner.reason,
        actions.remount(live.source or "none", state.path, words),
        disrupts=(Restriction(state.path),) if state.restricts else (),
        can_wait=True,
    )
    return planner.doing(step)


def _parents(planner: MountPlanner) -> list[str]:
    needed = [planner.entry.path]
    if planner.entry.is_bind:
        needed.append(str(planner.entry.source))
    points = {point for path in needed for point in declared_mounts(path, planner.context)}
    return sorted(points - {planner.entry.path})


def _is_there(planner: MountPlanner, path: str) -> bool:
    """By its own state, since the path may lead through a symlink."""
    state = planner.observed.states[path]
    return isinstance(state, MountState) and state.top is not None


def _readiness(planner: MountPlanner) -> ResourcePlan:
    unit = planner.observed.units.get(planner.entry.path)
    found = planner.observed.obstacles[planner.entry.path]
    if planner.state.source.missing:
        return planner.blocked(planner.state.source.missing)
    if unit and unit.in_transition:
        return planner.blocked(waiting_for(unit))
    if unit and unit.load == "masked":
        return planner.blocked(Blocker(f"{unit.name} is masked", "unmask it, or remove the entry"))
    if isinstance(found, HostError):
        return planner.blocked(Blocker(found.reason, found.fix, waiting=True))
    rdma = planner.observed.rdma if options.over_rdma(planner.entry.options) else None
    return planner.blocked(*found).then(rdma.plan(planner.resource) if rdma else planner.doing())


def _mount_step(planner: MountPlanner, needs: tuple[Condition, ...]) -> Step:
    state, entry = planner.state, planner.entry
    # mount.nfs would retry for minutes, or with `bg` report success and go on trying.
    once = ("-o", "fg,retry=0") if entry.type in NFS_TYPES else ()
    argv = ("mount", *once, "--target", state.path)
    if entry.automounts:
        argv = "systemctl", "start", "--", mount_unit(state.path, "automount")
    after: list[Condition] = [CacheStarted()] if state.follows_cache else []
    if entry.is_bind:
        after.append(PathExists(str(entry.source)))
    mount = actions.Mount(state.path, argv, state.source.other_paths)
    checks = [RequirePrivate(path) for path in secret_files(entry.options)]
    return Step(
        planner.resource,
        "mount",
        f"mount {entry.source} on demand" if entry.automounts else f"mount {entry.source}",
        "to mount it anew" if state.live else "it is not mounted",
        InTurn((*checks, mount)) if checks else mount,
        disrupts=(),
        provides=(IsMounted(entry.path),),
        needs=needs,
        after=tuple(after),
        remember=MountRecord(tried=state.attempt, got=None, origin=None),
        replan=True,
    )
