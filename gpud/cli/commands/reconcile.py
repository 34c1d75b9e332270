"""plan, apply and restore."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import TYPE_CHECKING, cast

from gpud.cli import exits, terminal
from gpud.cli.exits import UsageError
from gpud.cli.fleet import handover
from gpud.cli.invocation import Invocation
from gpud.cli.plan_text import outcome_lines, plan_lines
from gpud.config.cluster import Cluster
from gpud.core import summary
from gpud.core.addresses import short_name
from gpud.core.context import Desired
from gpud.core.loop import Outcome, Reconciler
from gpud.core.plan import Plan
from gpud.core.store import Store
from gpud.daemon import control
from gpud.host.errors import DeadlineError
from gpud.registry import REGISTRY
from gpud.system.packages import package_manager_at_work

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_LONGEST_PAUSE = 10
# On a simulated node no job ends by itself.
_SIMULATED_LOOKS = 20


def plan(call: Invocation) -> int:
    cluster = call.cluster()
    with call.store() as store:
        reconciler = _reconciler(call, store, cluster)
        found, outlook = reconciler.plan(), {}
        if call.piped_revision:
            outlook = handover.outlook(store, cluster, found, reconciler.selection.partial)
    call.report({**summary.of_plan(found), **outlook}, plan_lines(found, call.heading))
    return _exit_status(found) if call.args.check or found.failed else exits.DONE


def apply(call: Invocation) -> int:
    cluster = call.cluster()
    if not call.args.yes and not terminal.can_ask():
        raise UsageError("there is no terminal to ask on; check `gpud plan`, then add --yes")
    with call.store(writable=True) as store:
        reconciler = _reconciler(call, store, cluster)
        _refuse_to_fight_the_daemon(store, cluster, reconciler.selection.partial)
        approved = None if call.args.yes else reconciler.plan()
        if approved and not _confirmed(call, approved):
            terminal.note("Nothing was changed.")
            call.report(summary.of_outcome(Outcome(approved, (), approved)), [])
            return exits.NOT_IN_SYNC
        with store.lock(cache(lambda: _progress_log(call).info("lock-wait"))):
            # A ledger that cannot be read stops the run before the file is taken up.
            store.load_ledger()
            if call.args.approved:
                approved = handover.require_approved(reconciler.plan(), call.args.approved)
                _show(call, approved)
            if not reconciler.selection.partial:
                if call.piped_revision:
                    handover.install(store, cluster)
                store.keep_config(cluster.source)
            taken_up = store.host.read(store.kept_config)
            with _stop_requests(call) as requested:
                outcome = _run(call, reconciler, requested, approved=approved)
        if outcome.remaining.awaited and not requested() and not call.args.no_wait:
            outcome = _see_through(call, reconciler, outcome, taken_up)
        return _report(call, outcome)


def restore(call: Invocation) -> int:
    deadline = call.duration("--deadline", call.args.deadline)
    end = time.monotonic() + deadline

    def out_of_time() -> bool:
        return time.monotonic() > end

    def give_up_in_time() -> None:
        if out_of_time():
            raise DeadlineError("another gpud held the lock until the deadline", "run it again")

    with call.store(writable=True) as store, store.lock(give_up_in_time):
        file, problem = call.desired_or_kept(store)
        warnings = (f"{problem}; going by what was last applied",) if problem else ()
        desired = Desired(call.node, file.entries, warnings=warnings)
        desired = REGISTRY.to_restore(desired, store.load_ledger())
        # A boot's package jobs are usually short, and there is no second chance before Docker.
        for _ in range(round(deadline / 2) if desired.entries else 0):
            if out_of_time() or not package_manager_at_work(store.host):
                break
            store.host.sleep(1)
        reconciler = Reconciler(store, REGISTRY.at_boot(), desired, trigger="restore")
        with _stop_requests(call) as requested:
            outcome = _run(call, reconciler, lambda: requested() or out_of_time())
        return _report(call, outcome)


def _reconciler(call: Invocation, store: Store, cluster: Cluster) -> Reconciler:
    selection = call.selection()
    desired = cluster.desired(call.node)
    if (actual := short_name(store.host.hostname())) != call.node:
        caution = f"this machine is {actual}, and is compared with the entries for {call.node}"
        desired = replace(desired, warnings=(*desired.warnings, caution))
    return Reconciler(store, REGISTRY, desired, call.consents(), selection)


def _refuse_to_fight_the_daemon(store: Store, cluster: Cluster, partial_run: bool) -> None:
    daemon = control.running_daemon(store)
    if daemon is None or daemon.mode != "enforce" or control.current_pause(store):
        return
    if store.host.read(store.kept_config) == cluster.source:
        return
    if os.path.abspath(cluster.file) != daemon.config:
        raise UsageError(
            f"the daemon enforces {daemon.config}, and would undo this; run `gpud pause` first"
        )
    if partial_run:
        raise UsageError(
            "the daemon enforces an earlier version of this file, and would undo this; apply "
            "without --only and --skip, or run `gpud pause` first"
        )


def _confirmed(call: Invocation, found: Plan) -> bool:
    terminal.print_lines(plan_lines(found, call.heading), sys.stderr if call.json else None)
    return not found.steps or terminal.agrees("Apply this plan?")


def _show(call: Invocation, found: Plan) -> None:
    if not call.json:
        terminal.print_lines(plan_lines(found, call.heading))


def _run(
    call: Invocation,
    reconciler: Reconciler,
    should_stop: Callable[[], bool],
    approved: Plan | None = None,
    earlier: Outcome | None = None,
) -> Outcome:
    """The caller holds the lock."""
    log, show = _progress_log(call), partial(_show, call)
    outcome = reconciler.apply(
        log, approved=approved, on_plan=show, should_stop=should_stop, earlier=earlier
    )
    if not reconciler.selection.partial:
        revision, result = reconciler.desired.revision, summary.of_outcome(outcome)
        control.report_pass(reconciler.store, reconciler.trigger, revision, result)
    return outcome


def _see_through(
    call: Invocation, reconciler: Reconciler, outcome: Outcome, taken_up: bytes | None
) -> Outcome:
    """Stays for the end of a drain or a build. Between looks the daemon can have the lock."""
    store, host, log = reconciler.store, reconciler.store.host, _progress_log(call)
    said: set[tuple[str, str]] = set()
    with _stop_requests(call) as requested, store.waiting():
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
                outcome = _run(call, reconciler, requested, earlier=outcome)
    return outcome


def _report(call: Invocation, outcome: Outcome) -> int:
    shown, left = outcome.approved, outcome.remaining
    has_news = shown.steps or outcome.results or left.blocked != shown.blocked
    call.report(summary.of_outcome(outcome), outcome_lines(outcome) if has_news else [])
    return _exit_status(left)


def _exit_status(found: Plan) -> int:
    if found.failed:
        return exits.FAILED
    return exits.DONE if found.converged else exits.NOT_IN_SYNC


@contextmanager
def _stop_requests(call: Invocation) -> Iterator[Callable[[], bool]]:
    """Ctrl-C or a dropped connection ends the run between steps; a second Ctrl-C, at once."""
    received: list[int] = []

    def receive(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    wanted = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, receive) for number in wanted}
    try:
        yield lambda: bool(received or (call.piped_revision and terminal.reader_has_gone()))
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _progress_log(call: Invocation) -> FilteringBoundLogger:
    """A run with nothing to do logs nothing, and so does without structlog."""

    class OnDemand:
        def __getattr__(self, method: str) -> object:
            from gpud.cli import logs

            return getattr(logs.progress_log(call.json), method)

    return cast("FilteringBoundLogger", OnDemand())
