"""The last pass, as a summary that fits a screen however much it did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from gpud.cli.terminal import Text, moment, plural
from gpud.core.figures import Span, Tone
from gpud.review.runs import cause_of, changes_of, names_of

_MOST_OF_A_SORT = 5


def row(label: str, text: str, tone: Tone = "plain") -> Text:
    return Span(f"  {label:<9}  ", tone), Span(text)


def first_few(label: str, items: Sequence[Sequence[Text]]) -> Iterator[Text]:
    for lines in items[:_MOST_OF_A_SORT]:
        yield from lines
    if more := len(items[_MOST_OF_A_SORT:]):
        yield row(label, f"and {more} more; --json lists all")


def warning_rows(warnings: Sequence[str]) -> Iterator[Text]:
    return first_few("warning", [[row("warning", text, "attention")] for text in warnings])


def pass_lines(last: dict[str, Any]) -> Iterator[Text]:
    revision = f", revision {last['revision']}" if last["revision"] else ""
    yield row("last pass", f"{moment(last['time'])}, by {last['by']}{revision}")
    verdict = Span("in sync", "added") if last["converged"] else Span("not in sync", "attention")
    in_sync = plural(len(last["in_sync"]), "resource")
    yield Span("  result     "), verdict, Span(f" ({in_sync} as the file says)")
    by_result = defaultdict(list)
    for step in last["steps"]:
        by_result[step.get("result", "drift")].append(step)
    for result, steps in by_result.items():
        yield row(result, f"{plural(len(steps), 'step')}, for {cause_of(steps)}")
        yield from (row("", change) for change in changes_of(steps))
    blocked = [
        [row("blocked", f"{names}: {reason}", "removed"), row("", f"fix: {fix}")]
        for names, (reason, fix) in _alike(last["blocked"], "reason", "fix")
    ]
    yield from first_few("blocked", blocked)
    orphans = _alike(last["orphans"], "reason")
    yield from first_few(
        "orphan", [[row("orphan", f"{names}: {why}")] for names, (why,) in orphans]
    )
    yield from warning_rows(last["warnings"])


def _alike(found: Sequence[dict[str, Any]], *keys: str) -> list[tuple[str, tuple[str, ...]]]:
    groups = defaultdict(list)
    for each in found:
        groups[tuple(each[key] for key in keys)].append(each["resource"])
    return [(names_of(resources), said) for said, resources in groups.items()]
