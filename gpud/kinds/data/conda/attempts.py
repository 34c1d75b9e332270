"""Whether a build or a verification may start, given how the last one went."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.kinds.data.conda.jobs import Job, Launch
from gpud.kinds.data.conda.probe import EnvState

# One that is killed each time, as for want of memory, must not start for ever.
_MOST_UNATTENDED_TRIES = 3
_NOUNS = {"build": "build", "verify": "verification"}


@dataclass(frozen=True)
class Attempt:
    kind: Literal["build", "verify"]
    key: str
    last: Job | None
    state: EnvState
    now: float
    context: Context
    again_after: float = math.inf
    """How long the daemon leaves a failure alone."""

    @property
    def same(self) -> Job | None:
        """The last job, if it had the same inputs."""
        return self.last if self.last and self.last.key == self.key else None

    @property
    def log(self) -> str:
        return self.state.place.job_files(self.kind, self.context).log

    def hold(self) -> Blocker | None:
        last = self.last
        if last and last.running:
            cure = f"follow {self.log}; `kill -- -{last.pid}` gives it up"
            reason = f"the {_NOUNS[self.kind]} is {last.stage}"
            return Blocker(reason, cure, waiting=True, awaited=True)
        job = self.same
        if job is None or job.passed:
            return None
        moment = job.ended or job.started
        if self.context.trigger == "apply":
            held = self.context.began <= moment <= self.now
        else:
            excused = job.interrupted and job.tries < _MOST_UNATTENDED_TRIES
            held = not excused and self.now - moment < self.again_after
        if not held:
            return None
        cure = job.fix or "look in the log and in dmesg"
        return Blocker(
            self.failure(job),
            f"{cure}; then `gpud apply` tries again (log: {self.log})",
            failed=True,
        )

    def failure(self, job: Job) -> str:
        how = "was killed" if job.interrupted else "failed"
        spared = "; the env in use is untouched" if self.kind == "build" and self.state.env else ""
        cause = f": {job.error.rstrip('.')}" if job.error else ""
        return f"the {_NOUNS[self.kind]} {how} while {job.stage}{cause}{spared}"

    def warnings(self) -> tuple[str, ...]:
        job = self.same
        if job is None or job.passed:
            return ()
        return (f"conda[{self.state.place.prefix}]: last time, {self.failure(job)}",)

    def launch(self) -> Launch:
        tries = self.same.tries + 1 if self.same and self.same.interrupted else 1
        files = self.state.place.job_files(self.kind, self.context)
        return Launch(self.state.owner, files, self.key, tries)
