"""Rolling GPUs back, with jobs on them and under Slurm."""

import pytest

from gpud.core.context import Rollback
from gpud.sim import slurm as sim
from tests.support import scenes
from tests.support.node import mig, only_blocker
from tests.work.nodes import DRAIN, KEEP_GRES_CONF, holding, join_slurm, laid_out

BACK = {"rollback": Rollback()}
FOUND = "# ours\nName=gpu Type=h200 File=/dev/nvidia[2-3]  # both\n"
SPLIT = KEEP_GRES_CONF + mig('["3g"]')
WHOLE_GRES, SPLIT_GRES = "gpu:h200:2", "gpu:3g.71gb:1,gpu:h200:1"


def bring(node, body, gres, **options):
    """As an administrator does, who sets the controller's line once the GPUs have changed."""
    plan = node.plan(body, allow=DRAIN, **options)
    node.apply(body, approved=plan, allow=DRAIN, **options)
    node.state.slurm.gres = gres
    node.converge(body, allow=DRAIN, **options)
    assert not node.state.slurm.drained
    return plan


@pytest.fixture
def node():
    node = laid_out(None)
    join_slurm(node, WHOLE_GRES, FOUND)
    bring(node, SPLIT, SPLIT_GRES)
    return node


def test_the_layout_that_was_found_comes_back_but_not_under_a_job():
    node = laid_out("1g.18gb@0 3g.71gb@4")
    node.converge(mig('["7g"]'))
    job = node.run_job(0)
    assert "--allow kill" in only_blocker(node.apply("", **BACK).remaining).fix
    assert (node.layout(), job in node.state.processes) == ("7g.141gb@0", True)
    outcome = node.apply("", allow=["kill"], **BACK)
    assert node.layout() == "1g.18gb@0 3g.71gb@4"
    [(resource, what)] = outcome.approved.stays
    assert (resource, "UUIDs" in what) == ("mig[0]", True)


@pytest.mark.parametrize("earlier", ["", KEEP_GRES_CONF + mig(None)])
def test_gres_conf_comes_back_to_the_byte_as_the_first_plan_shows(node, earlier):
    bring(node, KEEP_GRES_CONF + mig('["7g"]'), "gpu:7g.141gb:1,gpu:h200:1")
    plan = bring(node, earlier, WHOLE_GRES, **BACK)
    assert [edit.after for step in plan.steps for edit in step.edits] == [FOUND]
    assert (node.machine.text(sim.GRES_CONF), node.gpus[0].mig, plan.stays) == (FOUND, False, ())


def test_it_needs_the_consent_to_drain_and_waits_for_jobs(node):
    scenes.allocate(node.machine, holding(node, node.gpus[0].instances[0].start))
    node.forget_changes()
    assert "--allow drain" in only_blocker(node.apply("", **BACK).remaining).fix
    assert node.apply("", allow=DRAIN, **BACK).remaining.awaited
    assert node.changes() == ["drain"]


def test_a_hand_edit_of_gres_conf_is_kept_and_the_plan_says_that_the_wording_stays(node):
    node.machine.put_file(sim.GRES_CONF, node.machine.text(sim.GRES_CONF) + "# mine\n")
    plan = bring(node, "", WHOLE_GRES, **BACK)
    text = node.machine.text(sim.GRES_CONF)
    assert ("# mine" in text, "nvidia-cap" in text) == (True, False)
    assert "not as gpud found it" in dict(plan.stays)["slurm"]


def test_a_private_gres_conf_is_kept_out_of_the_ledger():
    node = laid_out(None)
    join_slurm(node, WHOLE_GRES, FOUND)
    node.state.files[sim.GRES_CONF].mode = 0o600
    bring(node, SPLIT, SPLIT_GRES)
    assert "# ours" not in str(node.store.load_ledger().records)
    assert "not as gpud found it" in dict(bring(node, "", WHOLE_GRES, **BACK).stays)["slurm"]
