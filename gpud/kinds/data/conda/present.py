"""The plan for an env that should be there."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from gpud.core.context import Context
from gpud.core.steps import Blocker, Expected, ResourcePlan, Step
from gpud.host.errors import HostError
from gpud.kinds.data.conda import removal
from gpud.kinds.data.conda.actions import StartBuild, StartVerification, Switch
from gpud.kinds.data.conda.attempts import Attempt
from gpud.kinds.data.conda.inputs import Inputs
from gpud.kinds.data.conda.probe import EnvRecord, Observed, Site, user_site
from gpud.kinds.data.conda.rights import cannot_act, cannot_change
from gpud.kinds.data.conda.spec import CondaEntry
from gpud.kinds.data.conda.verification import Verification
from gpud.system import filesystems
from gpud.system.wording import abridged
from gpud.system.writing import digest

if TYPE_CHECKING:
    from gpud.kinds.data.conda.request import Request

_GAPS_SHOWN = 4
_NEXT = "the generation to be built"
# A check of the GPUs may fail only because they were busy.
_VERIFY_AGAIN_AFTER = 3600.0


@dataclass(frozen=True)
class Present:
    resource: str
    entry: CondaEntry
    site: Site
    observed: Observed
    context: Context

    def plan(self) -> ResourcePlan:
        try:
            gaps = self._gaps()
            own = self._mending(abridged(gaps, _GAPS_SHOWN, "; ")) if gaps else self._keeping()
        except HostError as error:
            own = self._blocked(Blocker(error.reason, error.fix))
        return replace(own, warnings=(*own.warnings, *self._shadow_warnings()))

    @property
    def inputs(self) -> Inputs:
        if isinstance(self.site.inputs, HostError):
            raise self.site.inputs
        assert self.site.inputs
        return self.site.inputs

    @cached_property
    def _request(self) -> Request:
        from gpud.kinds.data.conda.request import make_request

        return make_request(self.inputs, self.site.platform_tags)

    def _gaps(self) -> list[str]:
        site, env = self.site, self.site.env
        if env and env.inventory is None:
            return []
        request = self._request
        if env and env.inventory:
            from gpud.kinds.data.conda.gaps import gaps

            return gaps(request, env.inventory, site.stamp)
        if site.foreign:
            return ["it is not a conda env"]
        return [f"generation {site.current} is not whole" if site.current else "it is missing"]

    def _mending(self, gaps: str) -> ResourcePlan:
        site = self.site
        if site.foreign:
            cure = "gpud changes no env that it did not create: mend it by hand, or move it away"
            return self._blocked(Blocker(gaps, cure))
        if refusal := cannot_change(site, self.observed.me, self.entry, self.context):
            return self._blocked(replace(refusal, reason=f"{gaps}; {refusal.reason}"))
        if site.exposed:
            return self._blocked(Blocker(f"{gaps}; {site.exposed.reason}", site.exposed.fix))
        check = None if self.entry.verify_nodes is not None else Verification.of(self.entry)
        for ready in site.ready:
            if check is None or (ready.stamp and ready.stamp.verified == check.key):
                effect = Switch(site.place, site.owner, ready.name)
                summary = f"switch to generation {ready.name}"
                step = Step(
                    self.resource,
                    "switch-env",
                    summary,
                    gaps,
                    effect,
                    disrupts=(),
                    subject=ready.name,
                )
                step = replace(step, remember=self._owner, replan=True)
                return ResourcePlan(self.resource, (step,)).then(self._pruning(ready.name))
        return self._building(gaps, check)

    def _building(self, gaps: str, check: Verification | None) -> ResourcePlan:
        from gpud.kinds.data.conda.build import Build

        site, stamp, cache = self.site, self.site.stamp, self._cache()
        key = digest(repr((self.inputs.digest, check, site.owner.uid, cache)))
        attempt = Attempt("build", key, site.build, site, self.observed.now, self.context)
        if hold := attempt.hold():
            return self._held(hold)
        by_conda = (
            {name for each in stamp.packages.values() for name in each.folders} if stamp else ()
        )
        unchanged = stamp.dists if stamp and stamp.inputs == self.inputs.digest else ()
        build = Build(
            site.place,
            self.context.desired.node,
            self._request,
            self.inputs.digest,
            cache,
            check,
            {each.name: each.url for each in stamp.packages.values()} if stamp else {},
            tuple(
                f"{each.project}=={each.version}"
                for each in unchanged
                if each.folder not in by_conda and not each.files
            ),
            self.inputs.vanished(stamp.wheels if stamp else ()),
            by_root=site.owner.uid == 0,
        )
        effect = StartBuild(site.place, cache, attempt.launch(), build)
        summary = f"build a new generation as {site.owner.name}"
        steps = (
            Step(
                self.resource,
                "build-env",
                summary,
                gaps,
                effect,
                disrupts=(),
                remember=self._owner,
                replan=True,
            ),
            Step(
                self.resource,
                "switch-env",
                "switch to it",
                "once all has passed",
                Expected(),
                disrupts=(),
            ),
        )
        own = ResourcePlan(self.resource, steps, warnings=attempt.warnings())
        return self._pruning(site.current).then(own, self._pruning(_NEXT))

    def _held(self, hold: Blocker) -> ResourcePlan:
        if not hold.awaited:
            return self._blocked(hold)
        harms = tuple(harm for step in self._pruning(_NEXT).steps for harm in step.harms)
        then = "; old generations are removed after it" * bool(harms)
        return self._blocked(replace(hold, reason=hold.reason + then, harms=harms))

    def _keeping(self) -> ResourcePlan:
        env = self.site.env
        assert env
        record = EnvRecord(owner=self.entry.owner, satisfied=self.inputs.verdict(env.listing))
        own = ResourcePlan(self.resource, record=record)
        return own.then(self._pruning(self.site.current), self._verifying())

    @property
    def verification(self) -> Attempt | None:
        """The one that this node has to make of the env as it is, apart from any build."""
        site, entry, node = self.site, self.entry, self.context.desired.node
        check = Verification.of(entry)
        if check is None or site.env is None:
            return None
        if entry.verify_nodes is not None:
            due = node in entry.verify_nodes
        else:
            passed = site.stamp and site.stamp.verified == check.key
            due = not passed and entry.builder in (None, node)
        key = digest(
            repr((site.env.folder, site.foreign and site.env.listing.signature, check.key))
        )
        attempt = Attempt("verify", key, site.verification, site, self.observed.now, self.context)
        return replace(attempt, again_after=_VERIFY_AGAIN_AFTER) if due else None

    def _verifying(self) -> ResourcePlan:
        site, attempt, check = self.site, self.verification, Verification.of(self.entry)
        if not attempt or not check or not site.env or (attempt.same and attempt.same.passed):
            return ResourcePlan(self.resource)
        if site.owner.uid == 0 and site.env.uid != 0:
            reason = (
                f"it belongs to uid {site.env.uid}, so root must not run its Python to verify it"
            )
            return self._blocked(Blocker(reason, f"set owner = {site.env.uid}"))
        if hold := cannot_act(site, self.observed.me) or attempt.hold():
            return self._blocked(hold)
        effect = StartVerification(site.env.folder, attempt.launch(), check)
        reason = "it has not passed this `verify` here"
        step = Step(
            self.resource, "verify-env", "verify it", reason, effect, disrupts=(), replan=True
        )
        return ResourcePlan(self.resource, (step,), warnings=attempt.warnings())

    def _pruning(self, current: str | None) -> ResourcePlan:
        site = self.site
        if (
            "prune" not in self.context.allow
            or site.foreign
            or current is None
            or (site.build and site.build.running and current != _NEXT)
            or cannot_change(site, self.observed.me, self.entry, self.context)
        ):
            return ResourcePlan(self.resource)
        previous = site.previous if current == site.current else site.current
        return removal.pruning(self.resource, site, current, previous)

    def _cache(self) -> str:
        def is_shared(path: str) -> bool:
            return filesystems.is_network(filesystems.holding(self.observed.mounts, path).type)

        folder = self.entry.cache or f"{self.context.state_dir}/envs"
        if is_shared(folder) and self.entry.cache:
            raise HostError(
                f"the cache {folder} is on a network filesystem, where nodes would corrupt it",
                "set `cache` to a folder on a local disk",
            )
        return f"{'/var/tmp' if is_shared(folder) else folder}/gpud-cache-{self.site.owner.uid}"

    @property
    def _owner(self) -> EnvRecord:
        return EnvRecord(owner=self.entry.owner)

    def _blocked(self, blocker: Blocker) -> ResourcePlan:
        return ResourcePlan(self.resource, blockers=(blocker,))

    def _shadow_warnings(self) -> tuple[str, ...]:
        site = self.site
        if not site.shadowed or not site.env:
            return ()
        return (
            f"{self.resource}: {user_site(site.owner, site.env.listing)} hides its "
            f"{', '.join(site.shadowed)} from {site.owner.name}; set PYTHONNOUSERSITE=1 in jobs",
        )
