"""Staying for the end of what an apply set going, such as a drain or a build."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING

from gpud.cli.carrying_out import run, stop_requests
from gpud.cli.invocation import Invocation
from gpud.core.loop import Outcome, Reconciler

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_LONGEST_PAUSE = 10
# On a simulated node no job ends by itself.
_SIMULATED_LOOKS = 20


def see_through(
    call: Invocation,
    reconciler: Reconciler,
    log: FilteringBoundLogger,
    outcome: Outcome,
    taken_up: bytes | None,
) -> Outcome:
    """Takes the lock for one look at a time, so that the daemon carries on meanwhile."""
    store, host = reconciler.store, reconciler.store.host
    said: set[tuple[str, str]] = set()
    if not outcome.remaining.awaited:
        return outcome
    with stop_requests(call) as requested, store.waiting():
        for look in range(_SIMULATED_LOOKS) if host.simulated else count():
            awaited = {(resource, why.reason) for resource, why in outcome.remaining.awaited}
            for resource, reason in sorted(awaited - said):
                log.info("awaiting", resource=resource, reason=reason)
            said = awaited
            for _ in range(min(1 + look // 10, _LONGEST_PAUSE)):
                if not awaited or requested():
                    return outcome
                host.sleep(1)
            with store.lock(lambda: None):
                if host.read(store.kept_config) != taken_up:
                    log.warning("superseded")
                    break
                outcome = run(call, reconciler, log, None, requested, outcome)
    return outcome
