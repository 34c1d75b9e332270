"""What a plan shows, as text and as JSON."""

import io
from dataclasses import replace

import pytest

from gpud.cli.plan_text import plan_lines
from gpud.core import diffs, summary
from gpud.core.edits import Edit
from gpud.core.loop import Outcome
from gpud.core.plan import assemble
from gpud.core.steps import Blocker, Nothing, ResourcePlan, Step
from gpud.core.targets import Workload
from tests.cli.screen import shown

EDIT = Edit("/f", "a\n", "b\n")
DIFF = ["--- /f", "+++ /f", "@@ -1 +1 @@", "-a", "+b"]
WAIT = Blocker("a build runs", "wait", waiting=True, awaited=True)


def step(action, *edits, **fields):
    return Step("file[/f]", action, action, "why", Nothing(), disrupts=(), edits=edits, **fields)


def plan_of(*steps, **fields):
    return assemble("dgx01", [ResourcePlan("file[/f]", steps, **fields)], frozenset())


def text_of(plan, more=()):
    return [line.strip() for line in shown(plan_lines(plan, "dgx01", more), io.StringIO())][3:]


def test_a_long_diff_is_whole():
    lines = [f"line {number}" for number in range(5000)]
    text = text_of(plan_of(step("write", Edit("/f", None, "\n".join(lines) + "\n"))))
    assert text[4:-2] == [f"+{line}" for line in lines]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (Edit("/f", None, ""), ["--- /dev/null", "+++ /f", "(an empty file)"]),
        (Edit("/f", "", None), ["--- /f", "+++ /dev/null", "(an empty file)"]),
        (Edit("/f", "old", "new", "mode 0600"), ["hidden: the text in /f: mode 0600"]),
        (Edit("/f", "old", "new", "/f is private"), ["hidden: the text: /f is private"]),
        (
            Edit("/f", "a old\n", "b new\n", "a password", ("a\n", "b\n")),
            [*DIFF, "hidden: secrets in /f: a password"],
        ),
        (
            Edit("/f", "old", "new", "a password", ("*", "*")),
            ["hidden: all the changes in /f: a password"],
        ),
    ],
)
def test_no_edit_goes_unmentioned(edit, expected):
    assert text_of(plan_of(step("write", edit)))[1:-2] == expected


@pytest.mark.parametrize(
    "plan",
    [
        plan_of(step("write", EDIT, Edit("/g", "old", "new", "mode 0600"), consent="restart")),
        plan_of(
            blockers=(WAIT,),
            postponed=(step("write", EDIT, Edit("/g", "old", "new", "mode 0600")),),
        ),
    ],
    ids=["unconsented", "postponed"],
)
def test_steps_that_are_held_show_their_diffs_too(plan):
    expected = ["~ write  (why)", *DIFF, "hidden: the text in /g: mode 0600"]
    assert "\n".join(expected) in "\n".join(text_of(plan))
    [blocked] = summary.of_plan(plan)["blocked"]
    assert (blocked["diff"].splitlines(), blocked["hidden"]) == (DIFF, "mode 0600")


def test_a_postponed_step_is_not_repeated_after_the_reason_that_tells_of_it():
    job = (Workload("7", "job 7"),)
    wait = replace(WAIT, reason="it drains; then it will destroy", harms=job)
    plan = plan_of(blockers=(wait,), postponed=(step("destroy", interrupts=job), step("create")))
    assert text_of(plan)[2:] == [
        "after the wait:",
        "+ create  (why)",
        "",
        "Total: no steps, 2 after a wait, 1 blocked, 0 in sync.",
    ]
    assert [each["action"] for each in summary.of_plan(plan)["postponed"]] == ["destroy", "create"]


def test_routine_steps_are_folded_unless_they_harm_or_edit():
    plan = plan_of(
        step("check", routine=True),
        step("write", EDIT, routine=True),
        step("reload", routine=True, interrupts=(Workload("7", "job 7"),)),
        step("verify", routine=True),
    )
    assert text_of(plan) == [
        *("~ write   (why)", *DIFF, "~ reload  (why)", "routine: check; verify", ""),
        "Total: 4 steps (1 write, 1 reload, 2 routine), 0 in sync.",
    ]


def test_what_stays_and_what_the_caller_adds_come_before_the_total():
    plan = plan_of(step("remove"), stays=("its old owner",))
    assert text_of(plan, ["more"])[1:-1] == [
        *("", "A rollback cannot bring these back:", "file[/f]: its old owner", "more", "")
    ]


def test_a_summary_without_diffs_computes_none(monkeypatch):
    monkeypatch.delattr(diffs, "unified")
    plan = plan_of(
        step("write", replace(EDIT)), blockers=(WAIT,), postponed=(step("x", replace(EDIT)),)
    )
    result = summary.of_outcome(Outcome(plan, (), plan), diffs=False)
    assert [result[key][0]["diff"] for key in ("steps", "blocked", "postponed")] == [None] * 3
