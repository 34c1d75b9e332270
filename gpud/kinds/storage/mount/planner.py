"""What the parts of a mount's plan work from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, Step
from gpud.kinds.storage.mount import options
from gpud.kinds.storage.mount.probe import Observed
from gpud.kinds.storage.mount.secrets import holds_secret
from gpud.kinds.storage.mount.spec import MountEntry
from gpud.kinds.storage.mount.state import MountState, Origin


@dataclass(frozen=True)
class MountPlanner:
    state: MountState
    observed: Observed
    context: Context

    @property
    def entry(self) -> MountEntry:
        return self.state.entry

    @property
    def resource(self) -> str:
        return address("mount", self.entry.path)

    @property
    def reason(self) -> str:
        """Why the live mount must change."""
        return "it is stale" if self.state.stale else ", ".join(map(str, self.state.differences))

    @property
    def origin(self) -> Origin | None:
        """The line that the live mount was probably made from, which fstab loses with an edit."""
        state, kept = self.state, self.state.record.origin
        if state.live is None or state.line is None or self.entry.is_bind:
            return None
        mount = f"{self.context.boot_id} {state.live.id}"
        if kept and kept.mount == mount:
            return kept
        return Origin(mount=mount, settings=_public(state.line.options))

    @property
    def postponed(self) -> list[str]:
        """The edits that wait in fstab for the next mount."""
        live, origin = self.state.live, self.origin
        if live is None or origin is None:
            return []
        return options.postponed(_public(self.entry.fstab_options), origin.settings, live)

    def doing(self, *steps: Step) -> ResourcePlan:
        return ResourcePlan(self.resource, steps)

    def blocked(self, *blockers: Blocker) -> ResourcePlan:
        return ResourcePlan(self.resource, blockers=blockers)

    def prevented(self, attempt: ResourcePlan) -> list[Blocker]:
        return [replace(why, reason=f"{self.reason}, but {why.reason}") for why in attempt.blockers]


def _public(listed: Iterable[str]) -> dict[str, str]:
    return options.meaning(each for each in listed if not holds_secret("", [each]))
