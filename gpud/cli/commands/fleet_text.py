"""Many nodes' results, for a person. Nodes with the same result are shown once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from gpud.cli.plan_text import mark_of
from gpud.cli.terminal import plural
from gpud.config import hostlists
from gpud.core import addresses
from gpud.core.faults import Fault
from gpud.core.figures import Line, Span, Tone
from gpud.fleet.answers import Answers

Body = Callable[[dict[str, Any]], Iterator[Line]]


def folded(answers: Answers, body: Body) -> Iterator[Line | str]:
    alike: dict[tuple[Line, ...], dict[str, tuple[Line, ...]]] = defaultdict(dict)
    for name, answer in answers.items():
        if trouble := answer.trouble:
            label = "unreachable" if trouble.cause == "unreachable" else "error"
            lines = tuple(_cause_and_cure(label, trouble.reason, trouble.fix))
        else:
            lines = tuple(body(answer.result))
        alike[_replaced(lines, name, "NODE")][name] = lines
    for nameless, nodes in alike.items():
        own, *others = set(nodes.values())
        hostlist = hostlists.fold(nodes)
        shown = _replaced(nameless, 'nodes = "NODE"', f'nodes = "{hostlist}"') if others else own
        yield ""
        yield Span(hostlist, "strong"), Span(f"  ({plural(len(nodes), 'node')})")
        yield from ((Span("  "), *line) for line in shown)


def plan_body(plan: dict[str, Any]) -> Iterator[Line]:
    by_resource: dict[str, list[Line]] = defaultdict(list)
    for step in plan["steps"]:
        mark, tone = mark_of(step["action"])
        by_resource[step["resource"]].append(
            (Span(f"{mark} {step['summary']}", tone), Span(f"  ({step['reason']})", "faint"))
        )
    yield from _resources(by_resource, plan["blocked"])
    if orphans := [orphan["resource"] for orphan in plan["orphans"]]:
        yield (Span(f"no longer in the file, and left in place: {addresses.fold(orphans)}"),)
    yield from ((Span("warning: ", "attention"), Span(text)) for text in plan["warnings"])
    if plan["converged"]:
        yield (Span("in sync" if plan["installed"] else "in sync, but has another file"),)


def outcome_body(outcome: dict[str, Any]) -> Iterator[Line]:
    yield from _resources(defaultdict(list), outcome["blocked"])
    done = sum(step["result"] == "done" for step in outcome["steps"])
    verdict = "verified in sync" if outcome["converged"] else "not in sync"
    tone: Tone = "added" if outcome["converged"] else "attention"
    yield (Span(f"applied {plural(done, 'step')}; {verdict}", tone),)


def doctor_body(diagnosis: dict[str, Any]) -> Iterator[Line]:
    from gpud.cli.commands.doctor import fault_lines

    for fault in diagnosis["faults"]:
        # The evidence holds pids and UUIDs, and would keep equal nodes apart.
        lines = fault_lines(Fault(**{**fault, "evidence": ()}))
        yield from ((Span(line),) if isinstance(line, str) else line for line in lines)
    for reason in dict.fromkeys(each["reason"] for each in diagnosis["skipped"] if each["failed"]):
        yield Span("could not look: ", "attention"), Span(reason)
    yield from ((Span("warning: ", "attention"), Span(text)) for text in diagnosis["warnings"])
    if not diagnosis["faults"]:
        yield (Span("no fault found"),)


def _resources(lines: dict[str, list[Line]], blocked: list[dict[str, Any]]) -> Iterator[Line]:
    for each in blocked:
        label = "failed" if each["failed"] else "waiting" if each["awaited"] else "blocked"
        lines[each["resource"]] += _cause_and_cure(label, each["reason"], each["fix"])
    alike = defaultdict(list)
    for resource, body in lines.items():
        alike[addresses.kind_of(resource), tuple(body)].append(resource)
    for (_, shared), resources in alike.items():
        yield (Span(addresses.fold(resources)),)
        yield from ((Span("  "), *line) for line in shared)


def _cause_and_cure(label: str, reason: str, fix: str) -> Iterator[Line]:
    yield Span(f"{label}: ", "removed"), Span(reason)
    if fix:
        yield (Span(f"{'fix':>{len(label)}}: {fix}"),)


def _replaced(lines: tuple[Line, ...], words: str, by: str) -> tuple[Line, ...]:
    whole = re.compile(rf"(?<![\w-]){re.escape(words)}(?![\w-])")
    return tuple(tuple(Span(whole.sub(by, text), tone) for text, tone in line) for line in lines)
