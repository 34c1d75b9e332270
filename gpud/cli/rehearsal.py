"""A simulated node has no service running, so the command that reboots it plays that part."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gpud.core.context import Desired
from gpud.core.loop import Outcome, Reconciler
from gpud.registry import REGISTRY
from gpud.review.proposal import Request

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


def after_simulated_boots(request: Request, outcome: Outcome, log: FilteringBoundLogger) -> Outcome:
    """`restore`, and then a pass with no consents. The result counts every step since the plan."""
    store, results = request.store, [*outcome.results]
    approved, boot_id = outcome.approved, outcome.boot_id
    while outcome.rebooting:
        file = Desired(request.node, request.reconciler.desired.entries)
        last_applied = REGISTRY.to_restore(file, store.load_ledger())
        restore = Reconciler(store, REGISTRY.at_boot(), last_applied, trigger="restore")
        results += restore.apply(log).results
        outcome = replace(request.reconciler, allow=frozenset()).apply(log)
        results += outcome.results
    return replace(outcome, approved=approved, results=tuple(results), boot_id=boot_id)
