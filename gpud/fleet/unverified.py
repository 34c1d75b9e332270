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
class Unverified:
    host: Host
    folder: str

    def names(self) -> list[str]:
        return [name[: -len(".json")] for name in self.host.listdir(self.folder) if _is_note(name)]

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

    def judged(self, name: str, plan: Answer, *, has_turn: bool) -> Answer:
        """Its plan, with a trouble that stops the rollout unless it is well or can be finished."""
        turn, blocked_before = self._read(name)
        if plan.trouble:
            reason = f"it has not been seen back since {turn}: {plan.trouble.reason}"
            fix = "if it is not still booting, look at its console"
        elif not has_turn and not plan.has_failed and plan.blocked - blocked_before:
            reason, fix = f"it has been blocked since {turn}", "mend what blocks it"
        else:
            return plan
        return replace(plan, trouble=Trouble("not-back", reason, fix))

    def _read(self, name: str) -> tuple[str, set[str]]:
        """One that is damaged still says that there was a turn."""
        turn = "a rollout set out to reboot it"
        try:
            stored = json.loads(self.host.read(self._path(name)) or b"")
            return f"{turn} at {stored['began']}", set(stored["blocked"])
        except (ValueError, KeyError, TypeError):
            return turn, set()

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name}.json"


def _is_note(name: str) -> bool:
    return name.endswith(".json") and not name.startswith(".")
