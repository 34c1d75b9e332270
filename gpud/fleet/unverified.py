"""The nodes that a rollout from this machine has set out to reboot, and not seen well since.

A node keeps its own failures, but one that does not boot cannot tell of them. There is one file a
node, so that two rollouts need no lock.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

from gpud.fleet.answers import Answer, Trouble
from gpud.host.base import Host
from gpud.host.errors import HostError

_FORMAT = 1


@dataclass(frozen=True)
class Note:
    began: str = "an unknown time"
    blocked: frozenset[str] = frozenset()
    """What was blocked before its turn, and so is no fault of the reboot."""

    def judged(self, plan: Answer, *, has_turn: bool) -> Answer:
        """Its plan, with a trouble that stops the rollout unless it is well or can be finished."""
        turn = f"a rollout set out to reboot it, at {self.began}"
        if plan.has_failed or plan.cause in ("error", "stale"):
            return plan
        if plan.trouble:
            reason = f"it has not been seen back since {turn}: {plan.trouble.reason}"
            fix = "if it is not still booting, look at its console"
        elif not has_turn and plan.blocked - self.blocked:
            reason, fix = f"it has been blocked since {turn}", "mend what blocks it"
        else:
            return plan
        return replace(plan, trouble=Trouble("not-back", reason, fix))


@dataclass(frozen=True)
class Unverified:
    host: Host
    folder: str

    def notes(self) -> dict[str, Note]:
        files = [each for each in self.host.listdir(self.folder) if each.endswith(".json")]
        names = (each.removesuffix(".json") for each in files)
        return {name: self._read(name) for name in names}

    def note(self, name: str, plan: Answer, began: str) -> None:
        """Before its turn, since this machine may be the one to die."""
        stored = {"format": _FORMAT, "began": began, "blocked": sorted(plan.blocked)}
        try:
            self.host.write_text(self._path(name), json.dumps(stored) + "\n")
        except HostError as error:
            raise HostError(
                f"{name} was left untouched, since its reboot could not be noted: {error.reason}",
                "mend that, or name another folder with --state-dir",
            ) from error

    def forget(self, name: str) -> None:
        self.host.remove(self._path(name))

    def _read(self, name: str) -> Note:
        """One that is damaged still says that there was a turn."""
        try:
            stored = json.loads(self.host.read(self._path(name)) or b"")
            return Note(stored["began"], frozenset(stored["blocked"]))
        except (ValueError, KeyError, TypeError):
            return Note()

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name}.json"
