"""One plan a mount point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, forget
from gpud.host.errors import DeadlineError, HostError
from gpud.kinds.storage.mount import options, release
from gpud.kinds.storage.mount.case import Case
from gpud.kinds.storage.mount.listing import listing, reloading
from gpud.kinds.storage.mount.mounting import listing_only, mounting, remounting
from gpud.kinds.storage.mount.probe import Observed
from gpud.kinds.storage.mount.site import Site
from gpud.kinds.storage.mount.sources import device_path
from gpud.kinds.storage.mount.spec import LunSource, MountEntry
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
    for path, site in sorted(observed.sites.items()):
        if isinstance(site, HostError):
            hung = isinstance(site, DeadlineError)
            blocker = Blocker(site.reason, site.fix, failed=not hung, waiting=hung)
            own = ResourcePlan(
                address("mount", path), blockers=(blocker,), provides=(IsMounted(path),)
            )
            yield own if path in declared else replace(own, orphan="it stays as it is")
        elif path in declared:
            way = _absent if site.entry.state == "absent" else _wanted
            yield replace(way(Case(site, observed, context)), watches=(fstab.PATH,))
        else:
            yield _left_behind(Case(site, observed, context))


def _wanted(case: Case) -> ResourcePlan:
    site = case.site
    if blocker := _standstill(site):
        own = case.blocked(blocker)
    elif site.need in ("mount", "mount-anew"):
        own = mounting(case)
    elif site.needs_only_a_line:
        own = listing_only(case)
    else:
        own = listing(case).then(remounting(case) if site.need == "remount" else case.doing())
    own = own.then(_remarks(case))
    # A mount that works holds nothing up, whatever else is wrong with it.
    usable = site.top is not None and site.source.is_live and not site.trouble
    lasting = *_LASTING_KEYS, *["origin"] * bool(case.postponed)
    return replace(
        own,
        provides=(IsMounted(case.entry.path),) if case.entry.state == "mounted" else (),
        usable=usable,
        purpose=case.reason,
        record=site.record.only(*lasting),
    )


def _standstill(site: Site) -> Blocker | None:
    if len(site.lines) > 1:
        numbers = " and ".join(str(line.number) for line in site.lines)
        return Blocker(f"lines {numbers} of {fstab.PATH} are both for it", "remove all but one")
    if site.is_unguarded_lun:
        return Blocker(
            f"{site.entry.source} is an iSCSI LUN, which only one node may mount",
            'name it like source = { iscsi = "scratch", lun = 0 }, so that gpud can check that',
        )
    if site.entry.state == "present":
        return None if site.line_matches or site.source.text else site.source.missing
    if site.has_automount and not site.entry.automounts:
        return Blocker(
            "an automounter has it", "add x-systemd.automount, or stop that once it is idle"
        )
    if isinstance(site.entry.source, LunSource) and site.source.is_live and site.source.missing:
        return site.source.missing
    return _HUNG if site.hung else None


def _absent(case: Case) -> ResourcePlan:
    site = case.site
    if site.hung:
        return case.blocked(_HUNG)
    known = site.source.text or not isinstance(case.entry.source, LunSource)
    if site.live and known and not site.source.is_live:
        reason = f"it has {site.live.source} mounted, not {case.entry.source}"
        return case.blocked(Blocker(reason, "correct `source`, or remove that key"))
    own = release.unmounting(case, "the file no longer wants it") if site.top else case.doing()
    # The line goes last, so that a failed unmount is not forgotten.
    return own if own.blockers else own.then(listing(case))


def _left_behind(case: Case) -> ResourcePlan:
    site, pending = case.site, reloading(case, needed=False)
    if not site.record.model_fields_set or not (site.lines or site.top) or not pending.in_sync:
        return replace(pending, declared=False)
    on_a_lun = any("_netdev" in line.options and device_path(line.source) for line in site.lines)
    caution = "; it is still this node's LUN, and no other may mount it" * on_a_lun
    if not site.record.created or [each.text for each in site.lines] != [site.record.line]:
        step = forget(case.resource, "the mount and its line")
        return replace(case.doing(step), orphan=f"gpud did not write its line{caution}")
    removal = _absent(case) if "prune" in case.context.allow else case.doing()
    return replace(removal, orphan=f"gpud added it to fstab{caution}")


def _remarks(case: Case) -> ResourcePlan:
    site, live = case.site, case.site.live
    if live is None or case.entry.state != "mounted" or site.trouble:
        return case.doing()
    blockers, warnings = [], [site.source.warning] * bool(site.source.warning)
    for each in site.lasting:
        if each.setting in ("proto", "fsc") or each.wanted in options.RESTRICTING:
            blockers.append(Blocker(f"a fresh mount did not help: {each}", _SHARING))
        else:
            warnings.append(f"a fresh mount did not help: {each}")
    if site.need != "mount-anew" and (edits := ", ".join(case.postponed)):
        warnings.append(
            f"{edits} counts only from its next mount; once it is idle, unmount it and apply"
        )
    if site.frozen and "rw" in live.flags and site.need == "nothing":
        blockers.append(_FROZEN)
    if len(site.stack) > 1:
        warnings.append(f"{len(site.stack)} mounts are stacked there")
    cached = live.option("fsc") is not None and not case.entry.is_bind
    if cached and not case.observed.cache_active and not cache_entry(case.context):
        warnings.append("it has `fsc`, but no cache is active; add [cachefilesd]")
    noted = tuple(f"{case.resource}: {warning}" for warning in warnings)
    return replace(case.blocked(*blockers), warnings=noted)
