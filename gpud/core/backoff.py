"""Keeps the daemon from hammering a resource that fails, or that something keeps changing."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from gpud.core.ledger import Ledger, Strikes
from gpud.core.steps import Blocker, ResourcePlan

FREE_REPAIRS = 3
_FIRST_WAIT = 30.0
_LONGEST_WAIT = 3600.0
_FORGIVEN_AFTER = 600.0


def hold(ledger: Ledger, plan: ResourcePlan, revision: str, now: float) -> Blocker | None:
    strikes = ledger.strikes.get(plan.resource)
    if strikes is None or not _counts(strikes, revision, now):
        return None
    cure = "remove the cause; `gpud apply` by hand, or an edit of the file, tries again at once"
    if strikes.barred and any(step.consent for step in plan.steps):
        return Blocker(f"not trying again unattended: {strikes.reason}", cure)
    return Blocker(f"backing off: {strikes.reason}", cure) if now < strikes.until else None


def after_pass(
    ledger: Ledger,
    changed: Collection[str],
    failures: Mapping[str, Blocker],
    disrupted: Collection[str],
    revision: str,
    now: float,
) -> Ledger:
    strikes = {name: old for name, old in ledger.strikes.items() if _counts(old, revision, now)}
    for resource in {*changed, *failures}:
        count = strikes[resource].count + 1 if resource in strikes else 1
        if resource in failures:
            reason, doublings = failures[resource].reason, count - 1
        else:
            reason = f"repaired {count} times in a row, so something else keeps changing it"
            doublings = count - FREE_REPAIRS
        barred = resource in failures and resource in disrupted
        wait = min(_FIRST_WAIT * 2 ** min(doublings, 16), _LONGEST_WAIT) if doublings >= 0 else 0
        strikes[resource] = Strikes(count, now + wait, reason, revision, barred)
    return replace(ledger, strikes=strikes)


def _counts(strikes: Strikes, revision: str, now: float) -> bool:
    # The upper bound keeps a clock that was set back from holding a resource for ever.
    recent = -_FORGIVEN_AFTER < strikes.until - now <= _LONGEST_WAIT
    return strikes.revision == revision and (recent or strikes.barred)
