"""One plan a mount point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.figures import Span
from gpud.core.kind import Context
from gpud.core.steps import Blocker, Effect, InTurn, Record, Requirement, ResourcePlan, Step, forget
from gpud.host.errors import DeadlineError, HostError
from gpud.kinds import fstab
from gpud.kinds.cachefilesd.spec import CACHE_STARTED, cache_entry
from gpud.kinds.filesystems import NFS_TYPES, declared_mounts, mounted, mounted_at
from gpud.kinds.iscsi.spec import logged_in
from gpud.kinds.mount import actions, options, release
from gpud.kinds.mount.probe import Observed, over_rdma, unit_name
from gpud.kinds.mount.site import Site
from gpud.kinds.mount.spec import LunSource, MountEntry
from gpud.kinds.systemd import steps as units
from gpud.kinds.systemd.actions import RELOAD
from gpud.kinds.writing import backup_path

_SHARING = (
    "NFS shares what it can with an earlier mount of that server; give all its mounts the same "
    "options, and unmount them together"
)


def plan(observed: Observed, context: Context) -> Iterator[ResourcePlan]:
    declared = {entry.path for entry in context.desired.of(MountEntry)}
    for path, site in sorted(observed.sites.items()):
        resource = address("mount", path)
        if isinstance(site, HostError):
            hung = isinstance(site, DeadlineError)
            blocker = Blocker(site.reason, site.fix, failed=not hung, waiting=hung)
            own = ResourcePlan(resource, blockers=(blocker,), provides=(mounted(path),))
            yield own if path in declared else replace(own, orphan="it stays as it is")
        elif path in declared:
            yield replace(_Planner(resource, site, observed, context).plan(), watches=(fstab.PATH,))
        else:
            yield _Planner(resource, site, observed, context).left_behind()


class _Planner:
    def __init__(self, resource: str, site: Site, observed: Observed, context: Context) -> None:
        self.resource = resource
        self.site = site
        self.entry = site.entry
        self.observed = observed
        self.context = context

    def plan(self) -> ResourcePlan:
        site = self.site
        if self.entry.state == "absent":
            return self._absent()
        if blocker := self._standstill():
            own = self._blocked(blocker)
        elif site.need in ("mount", "mount-anew"):
            own = self._mount()
        else:
            own = self._line().then(self._remount() if site.need == "remount" else self._part())
        own = own.then(self._remarks())
        # A mount that works holds nothing up, whatever else is wrong with it.
        usable = site.top and site.source.is_live and not site.trouble
        provides = () if usable and own.blockers else (mounted(self.entry.path),)
        if self.entry.state == "present":
            provides = ()
        return replace(own, provides=provides, record=self._record())

    def left_behind(self) -> ResourcePlan:
        site = self.site
        owed = self._reload(needed=False)
        if not site.record or not (site.lines or site.top) or not owed.in_sync:
            return replace(owed, declared=False)
        ours = site.record.get("created") and [each.text for each in site.lines] == [
            site.record.get("line")
        ]
        if not ours:
            step = forget(self.resource, "the mount and its line")
            return ResourcePlan(self.resource, (step,), orphan="gpud did not write its line")
        removal = self._absent() if "prune" in self.context.allow else self._part()
        return replace(removal, orphan="gpud added it to fstab")

    def _part(self, *steps: Step) -> ResourcePlan:
        return ResourcePlan(self.resource, steps)

    def _blocked(self, *blockers: Blocker) -> ResourcePlan:
        return ResourcePlan(self.resource, blockers=blockers)

    def _record(self) -> Record:
        kept = ("created", "line", "tried", "got")
        return {key: value for key, value in self.site.record.items() if key in kept}

    def _hung(self) -> Blocker | None:
        trouble = self.site.trouble
        if trouble is None or self.site.stale:
            return None
        cure = "bring its server back; gpud does not touch a hung mount, and it recovers by itself"
        return Blocker("it is hung: it does not answer", cure, waiting=True)

    def _standstill(self) -> Blocker | None:
        site = self.site
        if len(site.lines) > 1:
            numbers = " and ".join(str(line.number) for line in site.lines)
            return Blocker(f"lines {numbers} of {fstab.PATH} are both for it", "remove all but one")
        if self.entry.state == "present":
            return None if site.line_matches or site.source.text else site.source.missing
        if site.has_automount and not self.entry.automounts:
            return Blocker("an automounter has it", "add x-systemd.automount, or stop that")
        if site.live and isinstance(self.entry.source, LunSource) and site.source.missing:
            return site.source.missing if site.source.is_live else self._hung()
        return self._hung()

    def _absent(self) -> ResourcePlan:
        site = self.site
        if hung := self._hung():
            return self._blocked(hung)
        known = site.source.text or not isinstance(self.entry.source, LunSource)
        if site.live and known and not site.source.is_live:
            reason = f"it has {site.live.source} mounted, not {self.entry.source}"
            return self._blocked(Blocker(reason, "correct `source`, or remove that key"))
        own = self._part()
        if site.need == "unmount":
            occupancy = self.observed.occupancy[self.entry.path]
            reason = "the file no longer wants it"
            own = release.unmounting(self.resource, site, occupancy, reason, self.context)
        # The line goes last, so that a failed unmount is not forgotten.
        return own if own.blockers else own.then(self._line())

    def _line(self, *, expected: bool = False) -> ResourcePlan:
        site, absent = self.site, self.entry.state == "absent"
        unit = self.observed.units.get(self.entry.path)
        if not site.lines if absent else site.line_matches:
            return self._reload(needed=bool(unit and (unit.outdated or not unit.exists)))
        old, text = site.line, None if absent else site.wanted_line.render()
        paths = tuple({self.entry.path, site.path})
        backup = backup_path(self.context, fstab.PATH)
        undo: list[Effect] = [
            actions.PutLine(paths, old.text if old else None, backup, checked=False)
        ]
        created = site.record.get("created", old is None and site.top is None)
        step = Step(
            self.resource,
            "remove-fstab-line" if absent else "write-fstab-line",
            f"{'remove it from' if absent else 'change it in' if old else 'add it to'} fstab",
            self._why_write(),
            actions.PutLine(paths, text, backup),
            undo=InTurn((*undo, *[RELOAD] * self.observed.systemd)),
            remember=None if absent else {"created": created, "line": text, "before": site.before},
            owes=(units.reload_debt(self.resource, self.context),) * self.observed.systemd,
        )
        shown = [Span(f"-{_masked(line)}", "removed") for line in site.lines]
        shown += [Span(f"+{text}", "added")] * bool(text and not expected)
        own = ResourcePlan(
            self.resource, (step,), figure=tuple((Span("  "), span) for span in shown)
        )
        return own if expected else own.then(self._reload(needed=True))

    def _why_write(self) -> str:
        if self.entry.state == "absent":
            return "the file no longer wants it"
        if self.site.line is None:
            return "it has no line"
        unseen = self.site.live and not self.site.differences
        return "its line differs" + ("; that counts from its next mount" if unseen else "")

    def _reload(self, *, needed: bool) -> ResourcePlan:
        """systemd would otherwise hold on to the old line, and could undo the mount."""
        return units.reloading(self.resource, needed and self.observed.systemd, self.context)

    def _parents(self) -> list[str]:
        needed = [self.entry.path, *[str(self.entry.source)] * self.entry.is_bind]
        points = {point for path in needed for point in declared_mounts(path, self.context)}
        return sorted(points - {self.entry.path})

    def _mount(self) -> ResourcePlan:
        site, source = self.site, self.entry.source
        requires = [
            Requirement(
                mounted(path), Blocker(f"{path} is not mounted", f"apply mount[{path}] too")
            )
            for path in self._parents()
            if not mounted_at(site.mounts, path)
        ]
        if isinstance(source, LunSource) and site.source.lacks_login and site.source.missing:
            requires.append(Requirement(logged_in(source.iscsi), site.source.missing))
        needs = (*map(mounted, self._parents()), *(need.token for need in requires))
        if requires and not site.live:
            # Only expected: the loop looks again once what it waits for is there.
            own = self._line(expected=True).then(self._part(self._mount_step(needs)))
            steps = tuple(
                replace(step, needs=needs) for step in own.steps if step.resource != "systemd"
            )
            return replace(own, steps=steps, requires=tuple(requires))
        ready = self._readiness()
        if ready.blockers:
            return self._blocked(*ready.blockers)
        mounting = self._part(self._mount_step(needs))
        if site.need == "mount":
            return ready.then(self._line(), mounting)
        freeing = self._freeing()
        if not freeing.blockers:
            return ready.then(self._line(), freeing, mounting)
        # New options can wait in fstab for the next boot; a new source cannot.
        return (self._line() if site.source.is_live else self._part()).then(freeing)

    def _readiness(self) -> ResourcePlan:
        unit = self.observed.units.get(self.entry.path)
        found = self.observed.obstacles[self.entry.path]
        if self.site.source.missing:
            return self._blocked(self.site.source.missing)
        if unit and (unit.in_transition or unit.load == "masked"):
            masked = Blocker(f"{unit.name} is masked", "gpud never unmasks; remove the entry")
            return self._blocked(units.waiting_for(unit) if unit.in_transition else masked)
        if isinstance(found, HostError):
            return self._blocked(Blocker(found.reason, found.fix, waiting=True))
        rdma = self.observed.rdma if over_rdma(self.entry) else None
        return self._blocked(*found).then(rdma.plan(self.resource) if rdma else self._part())

    def _freeing(self) -> ResourcePlan:
        site = self.site
        reason = "it is stale" if site.stale else ", ".join(map(str, site.differences))
        occupancy = self.observed.occupancy[self.entry.path]
        own = release.unmounting(self.resource, site, occupancy, reason, self.context)
        blockers = [replace(each, reason=f"{reason}, but {each.reason}") for each in own.blockers]
        if not site.stale and "restart" not in self.context.allow:
            cure = "apply with --allow restart"
            blockers.insert(0, Blocker(f"it must be mounted anew: {reason}", cure))
        return self._blocked(*blockers) if blockers else own

    def _mount_step(self, needs: tuple[str, ...]) -> Step:
        site, entry = self.site, self.entry
        # mount.nfs would retry for minutes, or with `bg` report success and go on trying.
        argv = ("mount", *("-o", "fg,retry=0") * (entry.type in NFS_TYPES), "--target", site.path)
        if entry.automounts:
            argv = "systemctl", "start", "--", unit_name(site.path, "automount")
        return Step(
            self.resource,
            "mount",
            f"mount {entry.source}" + " on demand" * entry.automounts,
            "to mount it anew" if site.live else "it is not mounted",
            actions.Mount(site.path, argv),
            provides=(mounted(entry.path),),
            needs=needs,
            after=(
                *[CACHE_STARTED] * site.follows_cache,
                *[f"path {entry.source}"] * entry.is_bind,
            ),
            remember={"tried": site.attempt, "got": None},
            replan=True,
        )

    def _remount(self) -> ResourcePlan:
        site, live = self.site, self.site.live
        assert live is not None
        reason = ", ".join(map(str, site.differences))
        own = self._part()
        if site.restricts:
            own = release.vacating(
                self.resource, self.observed.occupancy[self.entry.path], self.context
            )
        if own.blockers:
            return self._blocked(
                *(replace(b, reason=f"{reason}, but {b.reason}") for b in own.blockers)
            )
        wanted = options.shown_by_kernel(live) | {
            each.setting: each.wanted for each in site.differences
        }
        words = [wanted[setting] for setting in options.PER_MOUNT]
        changed = {each.setting for each in site.differences}
        if "size" in changed or (site.frozen and "access" in changed and "rw" in words):
            words += [f"size={wanted['size']}"] if "size" in changed else []
            words += [each for each in live.options if each.partition("=")[0] in ("fsc", "sync")]
        else:
            # This changes one mount alone. A plain remount reaches all that share its superblock.
            words.append("bind")
        effect = actions.remount(live.source or "none", site.path, words)
        harms = (f"restrict {site.path}",) * site.restricts
        return own.then(
            self._part(Step(self.resource, "remount", "remount it", reason, effect, harms=harms))
        )

    def _remarks(self) -> ResourcePlan:
        site, live = self.site, self.site.live
        if live is None or self.entry.state != "mounted" or site.trouble:
            return self._part()
        blockers, warnings = [], [site.source.warning] * bool(site.source.warning)
        for each in site.lasting:
            if each.setting in ("proto", "fsc") or each.wanted in options.RESTRICTING:
                blockers.append(Blocker(f"a fresh mount did not help: {each}", _SHARING))
            else:
                warnings.append(f"a fresh mount did not help: {each}")
        if site.frozen and "rw" in live.flags and site.need == "nothing":
            cause = "after an error, or through another mount of it"
            blockers.append(
                Blocker(f"it has turned read-only, {cause}", "see dmesg; remount by hand")
            )
        if len(site.stack) > 1:
            warnings.append(f"{len(site.stack)} mounts are stacked there")
        cached = live.option("fsc") is not None and not self.entry.is_bind
        if cached and not self.observed.cache_active and not cache_entry(self.context):
            warnings.append("it has `fsc`, but no cache is active; add [cachefilesd]")
        noted = tuple(f"{self.resource}: {warning}" for warning in warnings)
        return ResourcePlan(self.resource, blockers=tuple(blockers), warnings=noted)


def _masked(line: fstab.Line) -> str:
    """A line written by hand may hold a password."""
    words = [f"{w.partition('=')[0]}=..." if options.is_secret(w) else w for w in line.options]
    return replace(line, options=tuple(words)).render()
