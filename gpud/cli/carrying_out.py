"""What `apply` and `restore` share: showing the plan, running it, and reporting the outcome."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from gpud.cli import exits, terminal
from gpud.cli.invocation import Invocation
from gpud.cli.plan_text import outcome_lines, plan_lines
from gpud.core import summary
from gpud.core.loop import Outcome, Reconciler
from gpud.core.plan import Plan
from gpud.daemon import control

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


def progress_log(as_json: bool) -> FilteringBoundLogger:
    """A run with nothing to do logs nothing, and so does without structlog."""

    class OnDemand:
        def __getattr__(self, method: str) -> object:
            from gpud.cli import logs

            return getattr(logs.progress_log(as_json), method)

    return cast("FilteringBoundLogger", OnDemand())


def carry_out(
    call: Invocation,
    reconciler: Reconciler,
    log: FilteringBoundLogger,
    approved: Plan | None = None,
    out_of_time: Callable[[], bool] = lambda: False,
) -> int:
    """The caller holds the lock."""
    with stop_requests(call) as requested:
        outcome = run(call, reconciler, log, approved, lambda: requested() or out_of_time())
    return report(call, outcome)


def run(
    call: Invocation,
    reconciler: Reconciler,
    log: FilteringBoundLogger,
    approved: Plan | None,
    should_stop: Callable[[], bool],
    earlier: Outcome | None = None,
) -> Outcome:
    """The caller holds the lock."""

    def show(found: Plan) -> None:
        if not call.json:
            terminal.print_lines(plan_lines(found, call.heading))

    outcome = reconciler.apply(
        log, approved=approved, on_plan=show, should_stop=should_stop, earlier=earlier
    )
    if not reconciler.selection.partial:
        control.report_pass(
            reconciler.store,
            reconciler.trigger,
            reconciler.desired.revision,
            summary.of_outcome(outcome),
        )
    return outcome


def report(call: Invocation, outcome: Outcome) -> int:
    shown, left = outcome.approved, outcome.remaining
    if call.json:
        terminal.print_json({**call.json_heading, **summary.of_outcome(outcome)})
    elif shown.steps or outcome.results or left.blocked != shown.blocked:
        terminal.print_lines(outcome_lines(outcome))
    return exit_status(left)


def exit_status(found: Plan) -> int:
    if found.failed:
        return exits.FAILED
    return exits.DONE if found.converged else exits.NOT_IN_SYNC


@contextmanager
def stop_requests(call: Invocation) -> Iterator[Callable[[], bool]]:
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
