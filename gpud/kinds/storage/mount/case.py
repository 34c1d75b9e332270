"""What the parts of a mount's plan work from."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpud.core.addresses import address
from gpud.core.kind import Context
from gpud.core.steps import Blocker, ResourcePlan, Step
from gpud.host.errors import HostError
from gpud.kinds.storage.mount.probe import Observed, Occupancy
from gpud.kinds.storage.mount.site import Site
from gpud.kinds.storage.mount.spec import MountEntry


@dataclass(frozen=True)
class Case:
    site: Site
    observed: Observed
    context: Context

    @property
    def entry(self) -> MountEntry:
        return self.site.entry

    @property
    def resource(self) -> str:
        return address("mount", self.entry.path)

    @property
    def occupancy(self) -> Occupancy | HostError:
        return self.observed.occupancy[self.entry.path]

    @property
    def reason(self) -> str:
        """Why the live mount must change."""
        return "it is stale" if self.site.stale else ", ".join(map(str, self.site.differences))

    def doing(self, *steps: Step) -> ResourcePlan:
        return ResourcePlan(self.resource, steps)

    def blocked(self, *blockers: Blocker) -> ResourcePlan:
        return ResourcePlan(self.resource, blockers=blockers)

    def prevented(self, attempt: ResourcePlan) -> list[Blocker]:
        return [replace(why, reason=f"{self.reason}, but {why.reason}") for why in attempt.blockers]
