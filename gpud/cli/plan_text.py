"""A plan, for a person."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from gpud.cli.terminal import Text, indented, plural, warning_lines
from gpud.core.addresses import fold, kind_of, name_of
from gpud.core.figures import Line, Span, Tone
from gpud.core.loop import Outcome
from gpud.core.plan import Plan
from gpud.core.steps import ResourcePlan, Step, StepId

_MARKS: dict[str, tuple[str, Tone]] = {
    **dict.fromkeys(("create", "install", "start", "load", "mount", "login"), ("+", "added")),
    **dict.fromkeys(
        ("destroy", "kill", "remove", "stop", "forget", "unmount", "logout"), ("-", "removed")
    ),
}
_SUMMARY_WIDTH = 48


def plan_lines(plan: Plan, heading: str) -> Iterator[Text]:
    yield Span(f"Plan for {heading}", "strong")
    yield from _details(plan)
    yield ""
    yield Span(_totals(plan), "strong")


def outcome_lines(outcome: Outcome) -> Iterator[Text]:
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
    yield ""
    if left.converged:
        yield Span(f"Applied {plural(done, 'step')}; verified in sync.", "added")
    else:
        yield Span(f"Applied {plural(done, 'step')}; {', '.join(_gaps(left))}.", "attention")


def step_line(action: str, summary: str, reason: str) -> Line:
    mark, tone = _MARKS.get(action.partition("-")[0], ("~", "attention"))
    return Span(f"{mark} {summary}", tone), Span(f"  ({reason})", "faint")


def blocker_label(failed: bool, waiting: bool) -> str:
    if failed:
        return "failed"
    return "waiting" if waiting else "blocked"


def _details(plan: Plan) -> Iterator[Text]:
    position = {step.id: number for number, step in enumerate(plan.steps)}
    shown = {step.id for each in plan.resources if each.declared for step in each.steps}
    alike: dict[tuple[str, str, tuple[Line, ...]], list[str]] = defaultdict(list)
    for each in sorted(plan.resources, key=lambda each: _turn(each, position)):
        if each.blockers or (each.steps and (each.declared or each.steps[0].id not in shown)):
            body = (*each.figure, *_step_lines(each.resource, each.steps), *_blocker_lines(each))
            alike[kind_of(each.resource), each.title, body].append(each.resource)
    for (_, title, body), names in alike.items():
        yield ""
        yield Span(fold(names), "strong"), Span(f"  {title}")
        yield from indented(body)
    if plan.orphans:
        yield ""
        yield "No longer in the file, and left in place (see --allow prune):"
    for (_, left), orphans in groupby(plan.orphans, lambda o: (kind_of(o.resource), o.orphan)):
        yield f"  {fold(orphan.resource for orphan in orphans)}: {left}"
    if plan.warnings:
        yield ""
        yield from warning_lines(plan.warnings)


def _turn(resource: ResourcePlan, position: dict[StepId, int]) -> int:
    """Resources are shown as their own steps come, and the blocked ones last."""
    own = [position[step.id] for step in resource.steps if step.resource == resource.resource]
    return min(own, default=len(position))


def _step_lines(resource: str, steps: Sequence[Step]) -> Iterator[Line]:
    """A step that several resources share is shown in each, and runs once."""
    summaries = [
        f"{step.resource}: {step.summary}"
        if name_of(step.resource) and step.resource != resource
        else step.summary
        for step in steps
    ]
    width = max((len(text) for text in summaries if len(text) <= _SUMMARY_WIDTH), default=0)
    for step, text in zip(steps, summaries, strict=True):
        yield step_line(step.action, text.ljust(width), step.reason)


def _blocker_lines(resource: ResourcePlan) -> Iterator[Line]:
    for blocker in resource.blockers:
        label = blocker_label(blocker.failed, blocker.waiting or blocker.awaited)
        reason = "needs consent to take these steps" if blocker.unconsented else blocker.reason
        yield Span(f"{label}: ", "removed"), Span(reason)
        yield from indented(_step_lines(resource.resource, blocker.unconsented), len(label) + 2)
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
