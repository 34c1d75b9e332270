"""One plan a mount point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, forget
from gpud.host.errors import DeadlineError, HostError
from gpud.kinds.storage.mount import options, release
from gpud.kinds.storage.mount.listing import listing, reloading
from gpud.kinds.storage.mount.mounting import listing_only, mounting, remounting
from gpud.kinds.storage.mount.planner import MountPlanner
from gpud.kinds.storage.mount.probe import Observed
from gpud.kinds.storage.mount.sources import device_path
from gpud.kinds.storage.mount.spec import LunSource, MountEntry
from gpud.kinds.storage.mount.state import MountState
from gpud.system import fstab
from gpud.system.cachefilesd.spec import cache_entry
from gpud.system.conditions import IsMounted

_LASTING_KEYS = "created", "line", "tried", "got"
_HUNG = Blocker(
    "it is hung: it does not answer",
    "bring its server back; gpud does not touch a hung mount, and it recovers by itself",
    waiting=True,
)
_FROZEN = Blocker(
    "it has turned read-only, after an error or through another mount of it",
    "see dmesg, and remount it by hand once it is idle",
)
_SHARING = (
    "NFS shares what it can with an earlier mount of that server; give all its mounts the same "
    "options, and once all are idle unmount them together"
)


def plan(observed: Observed, context: Context) -> Iterator[ResourcePlan]:
    declared = {entry.path for entry in context.desired.of(MountEntry)}
    for path, state in sorted(observed.states.items()):
        if isinstance(state, HostError):
            hung = isinstance(state, DeadlineError)
            blocker = Blocker(state.reason, state.fix, failed=not hung, waiting=hung)
            own = ResourcePlan(
                address("mount", path), blockers=(blocker,), provides=(IsMounted(path),)
            )
            yield own if path in declared else replace(own, orphan="it stays as it is")
        elif path in declared:
            way = _absent if state.entry.state == "absent" else _wanted
            yield replace(way(MountPlanner(state, observed, context)), watches=(fstab.PATH,))
        else:
            yield _left_behind(MountPlanner(state, observed, context))


def _wanted(planner: MountPlanner) -> ResourcePlan:
    state = planner.state
    if blocker := _standstill(state):
        own = planner.blocked(blocker)
    elif state.need in ("mount", "mount-anew"):
        own = mounting(planner)
    elif state.needs_only_a_line:
        own = listing_only(planner)
    else:
        own = listing(planner).then(
            remounting(planner) if state.need == "remount" else planner.doing()
        )
    own = own.then(_remarks(planner))
    # A mount that works holds nothing up, whatever else is wrong with it.
    usable = state.top is not None and state.source.is_live and not state.trouble
    lasting = (*_LASTING_KEYS, "origin") if planner.postponed else _LASTING_KEYS
    return replace(
        own,
        provides=(IsMounted(planner.entry.path),) if planner.entry.state == "mounted" else (),
        usable=usable,
        purpose=planner.reason,
        record=state.record.only(*lasting),
    )


def _standstill(state: MountState) -> Blocker | None:
    if len(state.lines) > 1:
        numbers = " and ".join(str(line.number) for line in state.lines)
        return Blocker(f"lines {numbers} of {fstab.PATH} are both for it", "remove all but one")
    if state.is_unguarded_lun:
        return Blocker(
            f"{state.entry.source} is an iSCSI LUN, which only one node may mount",
            'name it like source = { iscsi = "scratch", lun = 0 }, so that gpud can check that',
        )
    if state.entry.state == "present":
        return None if state.line_matches or state.source.text else state.source.missing
    if state.has_automount and not state.entry.automounts:
        return Blocker(
            "an automounter has it", "add x-systemd.automount, or stop that once it is idle"
        )
    if isinstance(state.entry.source, LunSource) and state.source.is_live and state.source.missing:
        return state.source.missing
    return _HUNG if state.hung else None


def _absent(planner: MountPlanner) -> ResourcePlan:
    state = planner.state
    if state.hung:
        return planner.blocked(_HUNG)
    known = state.source.text or not isinstance(planner.entry.source, LunSource)
    if state.live and known and not state.source.is_live:
        reason = f"it has {state.live.source} mounted, not {planner.entry.source}"
        return planner.blocked(Blocker(reason, "correct `source`, or remove that key"))
    own = (
        release.unmounting(planner, "the file no longer wants it") if state.top else planner.doing()
    )
    # The line goes last, so that a failed unmount is not forgotten.
    return own if own.blockers else own.then(listing(planner))


def _left_behind(planner: MountPlanner) -> ResourcePlan:
    state, pending = planner.state, reloading(planner, needed=False)
    if not state.record.model_fields_set or not (state.lines or state.top) or not pending.in_sync:
        return replace(pending, declared=False)
    on_a_lun = any("_netdev" in line.options and device_path(line.source) for line in state.lines)
    caution = "; it is still this node's LUN, and no other may mount it" if on_a_lun else ""
    if not state.record.created or [each.text for each in state.lines] != [state.record.line]:
        step = forget(planner.resource, "the mount and its line")
        return replace(planner.doing(step), orphan=f"gpud did not write its line{caution}")
    removal = _absent(planner) if "prune" in planner.context.allow else planner.doing()
    return replace(removal, orphan=f"gpud added it to fstab{caution}")


def _remarks(planner: MountPlanner) -> ResourcePlan:
    state, live = planner.state, planner.state.live
    if live is None or planner.entry.state != "mounted" or state.trouble:
        return planner.doing()
    blockers = []
    warnings = [state.source.warning] if state.source.warning else []
    for each in state.lasting:
        if each.setting in ("proto", "fsc") or each.wanted in options.RESTRICTING:
            blockers.append(Blocker(f"a fresh mount did not help: {each}", _SHARING))
        else:
            warnings.append(f"a fresh mount did not help: {each}")
    if state.need != "mount-anew" and (edits := ", ".join(planner.postponed)):
        warnings.append(
            f"{edits} counts only from its next mount; once it is idle, unmount it and apply"
        )
    if state.frozen and "rw" in live.flags and state.need == "nothing":
        blockers.append(_FROZEN)
    if len(state.stack) > 1:
        warnings.append(f"{len(state.stack)} mounts are stacked there")
    cached = live.option("fsc") is not None and not planner.entry.is_bind
    if cached and not planner.observed.cache_active and not cache_entry(planner.context):
        warnings.append("it has `fsc`, but no cache is active; add [cachefilesd]")
    noted = tuple(f"{planner.resource}: {warning}" for warning in warnings)
    return replace(planner.blocked(*blockers), warnings=noted)
