"""Old generations, absent envs and orphans. On the simulator."""

import pytest

from tests.conda.support import PREFIX, STORE, current, entry, files_in, generations, use
from tests.support.node import QUIET, actions, only_blocker

BODIES = [entry(python=version) for version in ("3.10", "3.11", "3.12")]
NEXT = entry(python="3.12", packages=["six"])


@pytest.fixture
def three(node):
    """The names of three generations, oldest first."""
    for body in BODIES:
        node.converge(body)
    return generations(node)


def test_prune_keeps_the_current_and_the_previous_generation(node, three):
    assert node.converge(BODIES[2]) == []
    node.converge(BODIES[0])
    assert actions(node.converge(BODIES[0], allow=["prune"])) == ["remove-generation"]
    assert generations(node) == [three[0], three[2]]


def test_prune_spares_a_generation_that_a_process_uses(node, three):
    job = use(node, f"{STORE}/{three[0]}")
    outcome = node.apply(BODIES[2], allow=["prune"])
    assert generations(node) == three
    assert f"because train.py (pid {job.pid}, alice) uses it" in outcome.warnings[0]


def test_a_job_that_starts_after_the_plan_keeps_its_generation(node, three):
    [step] = node.plan(BODIES[2], allow=["prune"]).steps
    use(node, f"{STORE}/{three[0]}")
    with pytest.raises(Exception, match="has begun to use it"):
        step.effect.run(node.host)
    assert generations(node) == three


def test_one_apply_builds_and_prunes_and_keeps_the_env_in_use_until_the_switch(node, three):
    plan = node.plan(NEXT, allow=["prune"])
    expected = ["remove-generation", "build-env", "switch-env", "remove-generation"]
    assert actions(plan.steps) == actions(node.converge(NEXT, approved=plan, allow=["prune"]))
    assert actions(plan.steps) == expected
    assert generations(node) == [three[2], current(node).rpartition("/")[2]]


def test_an_apply_that_joins_a_build_prunes_after_it(node, three):
    node.host.envs.holds_jobs = True
    node.apply(NEXT)
    joining = node.reconciler(NEXT, allow=["prune"])
    outcome = joining.apply(QUIET)
    assert "old generations are removed after it" in only_blocker(outcome.remaining).reason
    node.host.envs.finish_jobs()
    assert joining.apply(QUIET, earlier=outcome).remaining.converged
    assert len(generations(node)) == 2


def test_absent_removes_all_once_nothing_uses_it(node, three):
    job = use(node, f"{STORE}/{three[0]}")
    body = entry(state="absent")
    assert "train.py" in only_blocker(node.apply(body).remaining).reason
    assert generations(node) == three
    node.state.processes.remove(job)
    node.converge(body)
    assert (files_in(node, "/opt/envs"), node.store.load_ledger().records) == ({}, {})


def test_what_gpud_did_not_put_in_its_store_stays(node, three):
    node.machine.put_file(f"{STORE}/7-beef/notes.txt", "mine")
    node.converge(entry(state="absent"))
    assert generations(node) == ["7-beef"]


def test_an_orphan_stays_until_it_is_pruned(node):
    node.converge(entry(python="3.10", owner="mlops"))
    assert [each.orphan for each in node.apply("").remaining.orphans] == ["gpud created it"]
    assert node.host.stat(PREFIX)
    node.converge("", allow=["prune"])
    assert (files_in(node, "/opt/envs"), node.store.load_ledger().records) == ({}, {})


def test_an_orphan_that_another_user_built_is_only_forgotten(node):
    node.state.privileged = False
    node.converge(BODIES[0])
    node.state.privileged = True
    node.converge(BODIES[0])
    assert actions(node.converge("", allow=["prune"])) == ["forget"]
    assert len(generations(node)) == 1
