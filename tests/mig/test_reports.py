"""Failures that people have reported against other MIG tools."""

import copy

import pytest

from gpud.sim.boards import gpu_models
from tests.support.node import A100, H200, Node, actions, mig, only_blocker


def test_a_busy_instance_that_the_target_also_has_is_kept():
    node = Node(A100)
    node.set_layout("1g.5gb@0 1g.5gb@1 2g.10gb@2 3g.20gb@4")
    job = node.run_job(1)
    small = copy.deepcopy([node.instance(0), node.instance(1)])
    steps = node.converge(mig('{ "1g.5gb" = 7 }'))
    assert actions(steps) == ["destroy-instance"] * 2 + ["create-instance"] * 5
    assert [node.instance(0), node.instance(1)] == small
    assert job in node.state.processes


def test_free_slices_in_the_wrong_places_move_the_fewest_instances():
    node = Node("A100-80GB")
    node.set_layout("1g.10gb@0 1g.10gb@1 1g.10gb@5")
    node.converge(mig('{ "1g.10gb" = 3, "3g.40gb" = 1 }'))
    assert node.layout() == "1g.10gb@0 1g.10gb@1 1g.10gb@2 3g.40gb@4"
    assert len(node.changes("destroy-instance")) == 1


def test_busy_instances_on_both_halves_are_named_and_nothing_changes():
    node = Node("A100-80GB")
    node.set_layout("1g.10gb@0 1g.10gb@1 1g.10gb@5")
    node.run_job(0), node.run_job(1)
    job = node.run_job(5)
    left = node.apply(mig('{ "1g.10gb" = 3, "3g.40gb" = 1 }')).remaining
    assert f"1g.10gb at slot 5 is used by train.py (pid {job.pid}" in only_blocker(left).reason
    assert node.changes() == []


def test_an_instance_without_a_compute_is_completed_if_wanted_and_destroyed_if_not():
    node = Node()
    node.set_layout("2g.35gb@0: 3g.71gb@4:")
    steps = node.converge(mig('["3g"]'))
    assert actions(steps) == ["destroy-instance", "create-compute"]
    assert node.splits() == {4: [3]}


def test_in_use_with_no_process_listed_stops_puts_back_and_names_the_holder():
    node = Node()
    node.set_layout("2g.35gb@0:1@0,1@1 3g.71gb@4")
    node.instance(4).pinned = True
    node.machine.spawn("nv-hostengine").opens_gpus = True
    left = node.apply(mig('["7g"]')).remaining
    assert "nv-hostengine" in only_blocker(left).reason
    assert left.failed
    assert (node.layout(), node.splits()) == ("2g.35gb@0 3g.71gb@4", {0: [1, 1], 4: [3]})


def test_a_hold_that_ends_within_the_retries_is_waited_out():
    node = Node()
    node.set_layout("3g.71gb@4")
    instance = node.instance(4)
    instance.pinned = True
    node.host.sleep = lambda seconds: setattr(instance, "pinned", False)
    node.converge(mig('["7g"]'))
    assert node.layout() == "7g.141gb@0"


def test_nvidia_drm_is_named_before_anything_changes():
    node = Node(*[A100] * 4)
    node.set_layout("7g.40gb@0", gpu=3)
    node.state.modules.append("nvidia_drm")
    node.state.drm_modeset = True
    left = node.apply(mig('["3g", "2g"]', '"0-2"') + mig(None, 3)).remaining
    assert ["nvidia_drm" in why.reason for _, why in left.blocked] == [True] * 4
    assert node.changes() == []


def test_a_mode_that_stays_pending_is_withdrawn_and_the_holders_are_listed():
    node = Node(A100)
    node.converge(mig('["3g"]'))
    ledger = node.store.load_ledger()
    node.machine.spawn("nvidia-persistenced").opens_gpus = True
    left = node.apply(mig(None)).remaining
    assert "nvidia-persistenced" in only_blocker(left).reason
    assert (node.gpus[0].mig, node.gpus[0].pending_mig, node.layout()) == (True, True, "3g.20gb@4")
    assert node.store.load_ledger() == ledger


def test_a_pending_mode_is_not_converged():
    node = Node(A100)
    node.gpus[0].pending_mig = True
    assert actions(node.converge(mig("{}"))) == ["reset-gpu"]
    assert node.gpus[0].mig


def test_no_nvml_session_is_open_during_a_reset_or_after_a_pass():
    node = Node(A100)
    node.gpus[0].reset = "manual"
    sessions = {}
    node.machine.before_change = lambda what: sessions.update(
        {what.split()[0]: node.host.nvml_open}
    )
    node.converge(mig('["7g"]'))
    assert (sessions["set-mode"], sessions["reset"], node.host.nvml_open) == (True, False, False)


def test_the_node_is_observed_again_just_before_applying():
    node = Node()
    node.set_layout("1g.18gb@0 1g.18gb@1 1g.18gb@2")
    approved = node.plan(mig("{ 1g = 2 }"))
    assert [step.summary for step in approved.steps] == ["destroy 1g.18gb at slot 2"]
    node.gpus[0].instances.remove(node.instance(0))
    assert node.converge(mig("{ 1g = 2 }"), approved=approved) == []
    assert node.layout() == "1g.18gb@1 1g.18gb@2"


def test_only_the_gpu_that_changes_is_reset():
    node = Node(A100, A100, nvswitches=6)
    node.set_layout("7g.40gb@0")
    node.run_job(0)
    node.gpus[1].reset = "manual"
    before = copy.deepcopy(node.gpus[0])
    node.converge(mig('["7g"]') + mig('["3g.20gb"]', 1))
    assert node.changes("reset") == [f"reset {node.gpus[1].pci}"]
    assert node.gpus[0] == before


def test_a_reset_that_would_take_the_whole_board_is_refused():
    node = Node(A100, A100, nvswitches=6)
    node.state.processes.clear()
    node.run_job(gpu=0)
    left = node.apply(mig('["3g"]', 1)).remaining
    assert "reset every GPU" in only_blocker(left).reason
    assert node.changes() == []


@pytest.mark.parametrize("reset", ["unavailable", "ineffective"])
def test_reboot_required_is_a_state_of_its_own_and_work_resumes_after_the_boot(reset):
    node = Node(A100)
    node.gpus[0].reset = reset
    left = node.apply(mig('["3g"]')).remaining
    assert only_blocker(left).reason.startswith("reboot required")
    assert not left.failed

    node.forget_changes()
    assert only_blocker(node.apply(mig('["3g"]')).remaining).reason.startswith("reboot required")
    assert node.machine.journal == []

    node.reboot()
    assert node.restore().remaining.converged
    assert node.layout() == "3g.20gb@4"


def test_a_pending_switch_off_is_not_undone_by_the_restore_after_the_boot():
    node = Node(A100)
    node.converge(mig('["3g"]'))
    node.gpus[0].reset = "unavailable"
    node.apply(mig(None))
    node.reboot()
    assert node.restore().results == ()
    assert (node.gpus[0].mig, node.gpus[0].pending_mig) == (False, False)


def test_a_profile_is_resolved_on_the_gpu_that_gets_it(monkeypatch):
    other_ids = copy.deepcopy(gpu_models()["A30"])
    for row in other_ids["profiles"]:
        row["id"] += 100
    monkeypatch.setitem(gpu_models(), "odd A30", other_ids)
    node = Node("odd A30", "A30")
    node.set_layout("")
    node.converge(mig('{ "1g.6gb" = 4 }', 1))
    assert node.layout(1) == "1g.6gb@0 1g.6gb@1 1g.6gb@2 1g.6gb@3"
    assert node.layout(0) == ""


def test_a_name_that_the_live_table_lacks_destroys_nothing_and_lists_the_offer():
    node = Node("GB200")
    node.set_layout("7g.186gb@0")
    blocker = only_blocker(node.apply(mig('{ "1g.24gb" = 7 }', extra='model = "GB200"')).remaining)
    assert "no profile 1g.24gb" in blocker.reason
    assert "1g.23gb, 1g.23gb+me, 1g.47gb" in blocker.fix
    assert node.changes() == []


@pytest.mark.parametrize("model", [A100, H200])
def test_the_same_placements_come_back_after_a_reboot(model):
    node = Node(model)
    small = gpu_models()[model]["profiles"][0]["name"]
    node.set_layout(f"{small}@1 {small}@3 {small}@4")
    node.converge(mig("{ 1g = 3 }"))
    before = node.layout()
    for bring_back in (node.restore, lambda: node.apply(mig("{ 1g = 3 }"))):
        node.reboot()
        assert node.layout() == ""
        bring_back()
        assert node.layout() == before


def test_device_nodes_are_made_after_a_change_and_only_then():
    node = Node()
    node.converge(mig('["3g", "3g"]'))
    assert len(node.host.listdir("/dev/nvidia-caps")) == 4
    node.forget_changes()
    node.converge(mig('["3g", "3g"]'))
    assert node.machine.journal == []
