"""plan, apply and restore."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from gpud.cli import choices, exits, terminal
from gpud.cli.exits import UsageError
from gpud.cli.invocation import Invocation
from gpud.cli.plan_text import outcome_lines, plan_lines
from gpud.config.cluster import Cluster
from gpud.core import summary
from gpud.core.addresses import Selection, short_name
from gpud.core.kind import Desired
from gpud.core.loop import Outcome, Reconciler
from gpud.core.plan import Plan
from gpud.core.store import Store
from gpud.kinds import mig
from gpud.kinds.mig.records import entries_to_restore
from gpud.kinds.registry import KINDS


def plan(call: Invocation) -> int:
    cluster = call.cluster()
    with call.store() as store:
        found = _reconciler(call, store, cluster).plan()
    if call.json:
        terminal.print_json({**call.json_heading, **summary.of_plan(found)})
    else:
        terminal.print_lines(plan_lines(found, call.heading))
    return _status(found) if call.args.check or found.failed else exits.DONE


def apply(call: Invocation) -> int:
    cluster = call.cluster()
    if not call.args.yes and not (sys.stdin and sys.stdin.isatty()):
        raise UsageError("there is no terminal to ask on; check `gpud plan`, then add --yes")
    with call.store(writable=True) as store:
        reconciler = _reconciler(call, store, cluster)
        approved = None if call.args.yes else reconciler.plan()
        if approved and not _confirmed(call, approved):
            terminal.note("Nothing was changed.")
            if call.json:
                terminal.print_json(
                    {**call.json_heading, **summary.of_outcome(Outcome(approved, (), approved))}
                )
            return exits.NOT_IN_SYNC

        def take_up() -> None:
            if not reconciler.selection.partial:
                store.keep_config(cluster.source)

        return _carry_out(call, reconciler, approved, take_up)


def restore(call: Invocation) -> int:
    with call.store(writable=True) as store:
        desired = Desired(call.node, entries_to_restore(store.load_ledger()))
        return _carry_out(call, Reconciler(store, [mig.KIND], desired, trigger="restore"))


def _reconciler(call: Invocation, store: Store, cluster: Cluster) -> Reconciler:
    args = call.args
    selection = Selection(choices.selectors(args.only), choices.selectors(args.skip))
    desired = cluster.desired(call.node)
    if (actual := short_name(store.host.hostname())) != call.node:
        caution = (
            f"this machine is {actual}, and is being compared with the entries for {call.node}"
        )
        desired = replace(desired, warnings=(*desired.warnings, caution))
    return Reconciler(store, KINDS, desired, choices.consents(args.allow), selection)


def _confirmed(call: Invocation, found: Plan) -> bool:
    terminal.print_lines(plan_lines(found, call.heading), sys.stderr if call.json else None)
    if not found.steps:
        return True
    print("\nApply this plan? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _carry_out(
    call: Invocation,
    reconciler: Reconciler,
    approved: Plan | None = None,
    once_locked: Callable[[], None] = lambda: None,
) -> int:
    from gpud.cli.logs import progress_log

    log = progress_log(call.json)

    def show(found: Plan) -> None:
        if not call.json:
            terminal.print_lines(plan_lines(found, call.heading))

    with reconciler.store.lock(cache(lambda: log.info("lock-wait"))):
        # A ledger that cannot be read stops the run before the file is taken up.
        reconciler.store.load_ledger()
        once_locked()
        with _stop_requests() as stop_requested:
            outcome = reconciler.apply(
                log, approved=approved, on_plan=show, should_stop=stop_requested
            )
    if call.json:
        terminal.print_json({**call.json_heading, **summary.of_outcome(outcome)})
    elif (
        outcome.approved.steps
        or outcome.results
        or outcome.remaining.blocked != outcome.approved.blocked
    ):
        terminal.print_lines(outcome_lines(outcome))
    return _status(outcome.remaining)


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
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
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _status(found: Plan) -> int:
    if found.failed:
        return exits.FAILED
    return exits.DONE if found.converged else exits.NOT_IN_SYNC
