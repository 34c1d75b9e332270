"""Which nodes are unavailable, and which others a rollout may take out of service beside them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gpud.core.addresses import kind_of
from gpud.fleet.answers import Answer

_DRIVER = "driver"
"""The kind whose steps may end in a reboot."""

_OUT_OF_SERVICE = {"DRAIN", "DOWN", "FAIL"}
_AILING = {"NOT_RESPONDING", "INVALID_REG", "INVAL", "REBOOT_ISSUED"}


@dataclass(frozen=True)
class Outage:
    reason: str
    is_certain: bool = False
    """Slurm starts no job there, so its turn costs the cluster nothing more."""


def outage_of(node: Answer) -> Outage | None:
    """From its `show node`. One that cannot show that it is available counts as unavailable."""
    if node.trouble:
        return Outage(node.trouble.reason)
    found, slurm = node.result, node.result["slurm"] or {"state": ""}
    flags = set(re.findall("[A-Z_]+", slurm["state"]))
    if flags & (_OUT_OF_SERVICE | _AILING):
        why = f" ({slurm['reason']})" if slurm["reason"] else ""
        return Outage(f"{slurm['state'].lower()} in Slurm{why}", bool(flags & _OUT_OF_SERVICE))
    for part in ("slurm", "gpus"):
        if part in found["unknown"]:
            return Outage(f"cannot read {part}: {found['unknown'][part]}")
    if found["file"] and _DRIVER in found["file"]["failed"]:
        return Outage("the change of its driver has failed")
    return None


def within(most: int, plans: Mapping[str, Answer], outages: Mapping[str, Outage]) -> list[str]:
    """The nodes of `plans` that may all have their turns at once, the earliest preferred."""
    unavailable, admitted = set(outages), []
    for name, plan in plans.items():
        is_out = name in outages and outages[name].is_certain
        if takes_out(plan) and not is_out:
            if len(unavailable | {name}) > most:
                continue
            unavailable.add(name)
        admitted.append(name)
    return admitted


def takes_out(plan: Answer) -> bool:
    return any(step["action"] in ("drain-node", "reboot") for step in _steps(plan))


def reboots(plan: Answer) -> bool:
    return any(step["action"] == "reboot" for step in _steps(plan))


def may_reboot(plan: Answer) -> bool:
    """Also in the middle of an upgrade, where a check that fails leads back to the old driver."""
    return any(map(_is_on_driver, _steps(plan))) or awaits_driver(plan) or reboots(plan)


def awaits_driver(plan: Answer) -> bool:
    return any(each["awaited"] and _is_on_driver(each) for each in plan.result["blocked"])


def driver_has_failed(answer: Answer) -> bool:
    return any(each["failed"] and _is_on_driver(each) for each in answer.result["blocked"])


def _is_on_driver(step_or_blocker: Mapping[str, str]) -> bool:
    return kind_of(step_or_blocker["resource"]) == _DRIVER


def _steps(plan: Answer) -> Iterable[Mapping[str, str]]:
    return *plan.result["steps"], *plan.result.get("postponed", ())
