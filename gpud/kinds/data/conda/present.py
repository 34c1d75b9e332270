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
from gpud.kinds.data.conda.probe import EnvRecord, EnvState, Observed, user_site
from gpud.kinds.data.conda.rights import cannot_act, cannot_change
from gpud.kinds.data.conda.spec import CondaEntry
from gpud.kinds.data.conda.verification import Verification
from gpud.system import filesystems
from gpud.system.wording import abridged
from gpud.system.writing import digest

if TYPE_CHECKING:
    from gpud.kinds.data.conda.request import Request

_UNMET_SHOWN = 4
_NEXT = "the generation to be built"
# A check of the GPUs may fail only because they were busy.
_VERIFY_AGAIN_AFTER = 3600.0


@dataclass(frozen=True)
class Present:
    resource: str
    entry: CondaEntry
    state: EnvState
    observed: Observed
    context: Context

    def plan(self) -> ResourcePlan:
        try:
            unmet = self._unmet()
            own = self._mending(abridged(unmet, _UNMET_SHOWN, "; ")) if unmet else self._keeping()
        except HostError as error:
            own = self._blocked(Blocker(error.reason, error.fix))
        return replace(own, warnings=(*own.warnings, *self._shadow_warnings()))

    @property
    def inputs(self) -> Inputs:
        if isinstance(self.state.inputs, HostError):
            raise self.state.inputs
        assert self.state.inputs
        return self.state.inputs

    @cached_property
    def _request(self) -> Request:
        from gpud.kinds.data.conda.request import make_request

        return make_request(self.inputs, self.state.platform_tags)

    def _unmet(self) -> list[str]:
        state, env = self.state, self.state.env
        if env and env.inventory is None:
            return []
        request = self._request
        if env and env.inventory:
            from gpud.kinds.data.conda.requirements import unmet_requirements

            return unmet_requirements(request, env.inventory, state.stamp)
        if state.foreign:
            return ["it is not a conda env"]
        return [f"generation {state.current} is not whole" if state.current else "it is missing"]

    def _mending(self, unmet: str) -> ResourcePlan:
        state = self.state
        if state.foreign:
            cure = "gpud changes no env that it did not create: mend it by hand, or move it away"
            return self._blocked(Blocker(unmet, cure))
        if refusal := cannot_change(state, self.observed.me, self.entry, self.context):
            return self._blocked(replace(refusal, reason=f"{unmet}; {refusal.reason}"))
        if state.exposed:
            return self._blocked(Blocker(f"{unmet}; {state.exposed.reason}", state.exposed.fix))
        check = None if self.entry.verify_nodes is not None else Verification.of(self.entry)
        for ready in state.ready:
            if check is None or (ready.stamp and ready.stamp.verified == check.key):
                effect = Switch(state.place, state.owner, ready.name)
                summary = f"switch to generation {ready.name}"
                step = Step(
                    self.resource,
                    "switch-env",
                    summary,
                    unmet,
                    effect,
                    disrupts=(),
                    subject=ready.name,
                )
                step = replace(step, remember=self._owner, replan=True)
                return ResourcePlan(self.resource, (step,)).then(self._pruning(ready.name))
        return self._building(unmet, check)

    def _building(self, unmet: str, check: Verification | None) -> ResourcePlan:
        from gpud.kinds.data.conda.build import Build

        state, stamp, cache = self.state, self.state.stamp, self._cache()
        key = digest(repr((self.inputs.digest, check, state.owner.uid, cache)))
        attempt = Attempt("build", key, state.build, state, self.observed.now, self.context)
        if hold := attempt.hold():
            return self._held(hold)
        by_conda = (
            {name for each in stamp.packages.values() for name in each.folders} if stamp else ()
        )
        unchanged = stamp.dists if stamp and stamp.inputs == self.inputs.digest else ()
        build = Build(
            state.place,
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
            by_root=state.owner.uid == 0,
        )
        effect = StartBuild(state.place, cache, attempt.launch(), build)
        summary = f"build a new generation as {state.owner.name}"
        steps = (
            Step(
                self.resource,
                "build-env",
                summary,
                unmet,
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
        return self._pruning(state.current).then(own, self._pruning(_NEXT))

    def _held(self, hold: Blocker) -> ResourcePlan:
        if not hold.awaited:
            return self._blocked(hold)
        harms = tuple(harm for step in self._pruning(_NEXT).steps for harm in step.harms)
        then = "; old generations are removed after it" if harms else ""
        return self._blocked(replace(hold, reason=hold.reason + then, harms=harms))

    def _keeping(self) -> ResourcePlan:
        env = self.state.env
        assert env
        record = EnvRecord(owner=self.entry.owner, satisfied=self.inputs.verdict(env.listing))
        own = ResourcePlan(self.resource, record=record)
        return own.then(self._pruning(self.state.current), self._verifying())

    @property
    def verification(self) -> Attempt | None:
        """The one that this node has to make of the env as it is, apart from any build."""
        state, entry, node = self.state, self.entry, self.context.desired.node
        check = Verification.of(entry)
        if check is None or state.env is None:
            return None
        if entry.verify_nodes is not None:
            due = node in entry.verify_nodes
        else:
            passed = state.stamp and state.stamp.verified == check.key
            due = not passed and entry.builder in (None, node)
        key = digest(
            repr((state.env.folder, state.foreign and state.env.listing.signature, check.key))
        )
        attempt = Attempt("verify", key, state.verification, state, self.observed.now, self.context)
        return replace(attempt, again_after=_VERIFY_AGAIN_AFTER) if due else None

    def _verifying(self) -> ResourcePlan:
        state, attempt, check = self.state, self.verification, Verification.of(self.entry)
        if not attempt or not check or not state.env or (attempt.same and attempt.same.passed):
            return ResourcePlan(self.resource)
        if state.owner.uid == 0 and state.env.uid != 0:
            reason = (
                f"it belongs to uid {state.env.uid}, so root must not run its Python to verify it"
            )
            return self._blocked(Blocker(reason, f"set owner = {state.env.uid}"))
        if hold := cannot_act(state, self.observed.me) or attempt.hold():
            return self._blocked(hold)
        effect = StartVerification(state.env.folder, attempt.launch(), check)
        reason = "it has not passed this `verify` here"
        step = Step(
            self.resource, "verify-env", "verify it", reason, effect, disrupts=(), replan=True
        )
        return ResourcePlan(self.resource, (step,), warnings=attempt.warnings())

    def _pruning(self, current: str | None) -> ResourcePlan:
        state = self.state
        if (
            "prune" not in self.context.allow
            or state.foreign
            or current is None
            or (state.build and state.build.running and current != _NEXT)
            or cannot_change(state, self.observed.me, self.entry, self.context)
        ):
            return ResourcePlan(self.resource)
        previous = state.previous if current == state.current else state.current
        return removal.pruning(self.resource, state, current, previous)

    def _cache(self) -> str:
        def is_shared(path: str) -> bool:
            return filesystems.is_network(filesystems.holding(self.observed.mounts, path).type)

        folder = self.entry.cache or f"{self.context.state_dir}/envs"
        if is_shared(folder) and self.entry.cache:
            raise HostError(
                f"the cache {folder} is on a network filesystem, where nodes would corrupt it",
                "set `cache` to a folder on a local disk",
            )
        return f"{'/var/tmp' if is_shared(folder) else folder}/gpud-cache-{self.state.owner.uid}"

    @property
    def _owner(self) -> EnvRecord:
        return EnvRecord(owner=self.entry.owner)

    def _blocked(self, blocker: Blocker) -> ResourcePlan:
        return ResourcePlan(self.resource, blockers=(blocker,))

    def _shadow_warnings(self) -> tuple[str, ...]:
        state = self.state
        if not state.shadowed or not state.env:
            return ()
        return (
            f"{self.resource}: {user_site(state.owner, state.env.listing)} hides its "
            f"{', '.join(state.shadowed)} from {state.owner.name}; set PYTHONNOUSERSITE=1 in jobs",
        )
