"""Rolling envs back."""

from gpud.core.context import Rollback
from tests.conda.support import PREFIX, current, entry, generations, use
from tests.support.node import actions, only_blocker

BACK = {"rollback": Rollback()}
EARLIER, LATER = entry(python="3.10"), entry(python="3.10", packages=["six"])


def test_the_earlier_generation_comes_back_though_the_later_one_would_do(node):
    node.converge(EARLIER)
    first = current(node)
    node.converge(LATER)
    second = current(node)
    use(node, second)
    assert node.plan(EARLIER).converged
    plan = node.plan(EARLIER, **BACK)
    assert "\n-six=" in plan.steps[0].edits[0].diff
    assert "stays on disk" in dict(plan.stays)[f"conda[{PREFIX}]"]
    assert actions(node.converge(EARLIER, **BACK)) == ["switch-env"]
    assert (current(node), len(generations(node))) == (first, 2)


def test_an_env_that_a_later_revision_made_goes_once_no_job_uses_it(node):
    node.converge(LATER)
    job = use(node, current(node))
    assert "train.py" in only_blocker(node.apply("", allow=["kill"], **BACK).remaining).reason
    assert len(generations(node)) == 1
    node.state.processes.remove(job)
    node.converge("", allow=["prune"], **BACK)
    assert (node.host.stat(PREFIX), generations(node)) == (None, [])


def test_without_prune_what_users_put_into_such_an_env_stays(node):
    node.converge(LATER)
    patched = f"{current(node)}/patched.py"
    node.machine.put_file(patched, "a week of work")
    outcome = node.apply("", **BACK)
    assert (outcome.remaining.converged, node.host.stat(PREFIX)) == (True, None)
    assert node.machine.text(patched) == "a week of work"
    assert "--allow prune" in dict(outcome.approved.stays)[f"conda[{PREFIX}]"]
    node.converge("", allow=["prune"])
    assert generations(node) == []


def test_a_check_of_an_env_is_routine_and_a_build_is_not(node):
    assert all(step.needs_approval for step in node.converge(LATER))
    [check] = node.converge(LATER + 'verify = "import six"\n')
    assert not check.needs_approval
