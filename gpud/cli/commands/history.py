"""history."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from gpud.cli import exits, terminal
from gpud.cli.exits import UsageError
from gpud.cli.invocation import Invocation, selectors
from gpud.core.addresses import Selection
from gpud.core.figures import Span


def show(call: Invocation) -> int:
    if call.args.last < 0:
        raise UsageError("--last takes a count, or 0 for all")
    selection = Selection(only=selectors(call.args.only))
    with call.reports() as store:
        events = [event for event in store.history() if selection.includes(event["resource"])]
    events = events[-call.args.last :]
    if call.json:
        stamped = [{**event, "time": terminal.timestamp(event["time"])} for event in events]
        terminal.print_json({**call.json_heading, "events": stamped})
    elif events:
        terminal.print_lines([Span(f"History of {call.heading}", "strong"), *_lines(events)])
    else:
        terminal.print_lines([f"No changes to {call.heading} are recorded in {store.folder}."])
    return exits.DONE


def _lines(events: list[dict[str, Any]]) -> Iterator[terminal.Text]:
    for (by, user, revision), run in groupby(events, lambda e: (e["by"], e["user"], e["revision"])):
        yield ""
        yield f"{by} as {user}" + (f", cluster.toml revision {revision}" if revision else "")
        for event in run:
            outcome = "" if event["result"] == "done" else f"{event['result']}: "
            yield (
                Span(f"  {terminal.moment(event['time'])}  {event['resource']}: "),
                Span(outcome, "removed"),
                Span(event["summary"]),
                Span(f"  ({event['error'] or event['reason']})", "faint"),
            )
