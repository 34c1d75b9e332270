"""A plan or an outcome as JSON. The keys are a contract: add to them, and change none."""

from __future__ import annotations

from typing import Any

from gpud.core.loop import Outcome
from gpud.core.plan import Plan
from gpud.core.steps import Step


def of_plan(plan: Plan) -> dict[str, Any]:
    return {
        "converged": plan.converged,
        "steps": [_step(step) for step in plan.steps],
        "blocked": [
            {
                "resource": resource,
                "reason": why.reason,
                "fix": why.fix,
                "failed": why.failed,
                "awaited": why.awaited,
            }
            for resource, why in plan.blocked
        ],
        "orphans": [{"resource": each.resource, "reason": each.orphan} for each in plan.orphans],
        "warnings": list(plan.warnings),
        "in_sync": [each.resource for each in plan.resources if each.in_sync and each.declared],
    }


def of_outcome(outcome: Outcome) -> dict[str, Any]:
    ran = [
        {**_step(result.step), "result": "failed" if result.error else "done"}
        for result in outcome.results
    ]
    left = [{**_step(step), "result": "not-run"} for step in outcome.remaining.steps]
    return {**of_plan(outcome.remaining), "steps": ran + left, "warnings": list(outcome.warnings)}


def _step(step: Step) -> dict[str, Any]:
    return {
        "resource": step.resource,
        "action": step.action,
        "summary": step.summary,
        "reason": step.reason,
        "disrupts": {
            "targets": [str(target) for target in step.targets if target.harmful],
            "work": [str(workload) for workload in step.interrupts],
        },
    }
