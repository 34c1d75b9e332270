"""What a command that changes the node needs while it runs: a way to stop, and a log."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from gpud.cli import terminal
from gpud.cli.invocation import Invocation

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


@contextmanager
def stop_requests(call: Invocation) -> Iterator[Callable[[], bool]]:
    """Ctrl-C or a dropped connection ends the run between steps; a second Ctrl-C, at once."""
    received: list[int] = []
    for_a_fleet = call.piped_revision or getattr(call.args, "approved", None)

    def receive(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    wanted = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, receive) for number in wanted}
    try:
        yield lambda: bool(received or (for_a_fleet and terminal.reader_has_gone()))
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def progress_log(call: Invocation) -> FilteringBoundLogger:
    """A run with nothing to do logs nothing, and so does without structlog."""

    class OnDemand:
        def __getattr__(self, method: str) -> object:
            from gpud.cli import logs

            return getattr(logs.progress_log(call.json), method)

    return cast("FilteringBoundLogger", OnDemand())
