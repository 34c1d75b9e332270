"""A plan, for a person."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpud.cli.terminal import plural
from gpud.core.addresses import fold, kind_of
from gpud.core.figures import Line, Span, Tone
from gpud.core.loop import Outcome
from gpud.core.plan import Plan
from gpud.core.steps import Blocker, ResourcePlan, Step

_MARKS: dict[str, tuple[str, Tone]] = {
    **dict.fromkeys(("create", "install", "start", "load"), ("+", "added")),
    **dict.fromkeys(("destroy", "kill", "remove", "stop", "forget"), ("-", "removed")),
}
_SUMMARY_WIDTH = 48


def plan_lines(plan: Plan, heading: str) -> Iterator[Line | str]:
    yield (Span(f"Plan for {heading}", "strong"),)
    yield from _details(plan)
    yield ""
    yield (Span(_totals(plan), "strong"),)


def outcome_lines(outcome: Outcome) -> Iterator[Line | str]:
    """What became of a plan that has been shown already."""
    shown, left = outcome.approved, outcome.remaining
    news = tuple(
        each
        for each in left.resources
        if each.steps or any((each.resource, why) not in shown.blocked for why in each.blockers)
    )
    warnings = tuple(warning for warning in left.warnings if warning not in shown.warnings)
    yield from _details(replace(left, resources=news, orphans=(), warnings=warnings))
    done = sum(result.error is None for result in outcome.results)
    verdict = "verified in sync" if left.converged else ", ".join(_gaps(left))
    yield ""
    yield (
        Span(
            f"Applied {plural(done, 'step')}; {verdict}.",
            "added" if left.converged else "attention",
        ),
    )


def _details(plan: Plan) -> Iterator[Line | str]:
    steps = defaultdict(list)
    for step in plan.steps:
        steps[step.resource].append(step)
    resources = {each.resource: each for each in plan.resources}
    alike: dict[tuple[str, str, tuple[Line, ...]], list[str]] = defaultdict(list)
    for name in dict.fromkeys([*steps, *(name for name, _ in plan.blocked)]):
        resource = resources.get(name, ResourcePlan(name))
        body = (*resource.figure, *_step_lines(steps[name]), *_blocker_lines(resource.blockers))
        alike[kind_of(name), resource.title, body].append(name)
    for (_, title, body), names in alike.items():
        yield ""
        yield Span(fold(names), "strong"), Span(f"  {title}")
        yield from ((Span("  "), *line) for line in body)
    if plan.orphans:
        yield ""
        yield "No longer in the file, and left in place (see --allow prune):"
        yield from (f"  {orphan.resource}: {orphan.orphan}" for orphan in plan.orphans)
    if plan.warnings:
        yield ""
        yield from ((Span("warning: ", "attention"), Span(text)) for text in plan.warnings)


def _step_lines(steps: Sequence[Step]) -> Iterator[Line]:
    width = min(max((len(step.summary) for step in steps), default=0), _SUMMARY_WIDTH)
    for step in steps:
        mark, tone = _MARKS.get(step.action.partition("-")[0], ("~", "attention"))
        yield Span(f"{mark} {step.summary:<{width}}", tone), Span(f"  ({step.reason})", "faint")


def _blocker_lines(blockers: Sequence[Blocker]) -> Iterator[Line]:
    for blocker in blockers:
        label = "failed" if blocker.failed else "waiting" if blocker.waiting else "blocked"
        yield Span(f"{label}: ", "removed"), Span(blocker.reason)
        yield (Span(f"{'fix':>{len(label)}}: {blocker.fix}"),)


def _totals(plan: Plan) -> str:
    in_sync = sum(each.in_sync and each.declared for each in plan.resources)
    if plan.converged:
        return f"Nothing to do: {plural(in_sync, 'resource')} in sync."
    actions = Counter(step.action for step in plan.steps)
    counts = ", ".join(f"{count} {action}" for action, count in actions.items())
    steps = f"{plural(len(plan.steps), 'step')} ({counts})" if actions else "no steps"
    return f"Total: {', '.join([steps, *_gaps(replace(plan, tasks=()))])}, {in_sync} in sync."


def _gaps(plan: Plan) -> Iterator[str]:
    failed = {name for name, blocker in plan.blocked if blocker.failed}
    blocked = {name for name, _ in plan.blocked} - failed
    if failed:
        yield f"{len(failed)} failed"
    if blocked:
        yield f"{len(blocked)} blocked"
    if plan.tasks:
        yield f"{plural(len(plan.tasks), 'step')} left"
