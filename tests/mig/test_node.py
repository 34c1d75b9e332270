"""Which GPUs an entry claims, who may be harmed, and what can be wrong with the node."""

import pytest

from tests.support.node import A100, H200, QUIET, Node, actions, mig, only_blocker

ALL = '"all"'


def test_a_gpu_is_named_by_index_uuid_or_pci_address_and_the_rest_are_left_alone():
    node = Node(*[H200] * 4)
    names = f'[0, "{node.gpus[1].uuid.upper()}", "0000{node.gpus[2].pci.upper()}"]'
    node.converge(mig('["7g"]', names))
    assert [gpu.mig for gpu in node.gpus] == [True, True, True, False]


def test_all_skips_gpus_without_mig_but_naming_one_is_blocked():
    node = Node(A100, "L40S", H200)
    node.converge(mig('["3g"]', ALL))
    assert [node.layout(gpu) for gpu in range(3)] == ["3g.20gb@4", "", "3g.71gb@4"]
    assert only_blocker(node.plan(mig("{}", 1))).reason == "NVIDIA L40S does not support MIG"
    assert node.plan(mig(None, 1)).converged


def test_model_matches_whole_words():
    node = Node(H200, "GH200-96GB", "A100-80GB", A100)
    node.converge(mig("{}", ALL, 'model = "h200 SXM"') + mig("{}", ALL, 'model = "A100 40GB"'))
    assert [gpu.mig for gpu in node.gpus] == [True, False, False, True]
    assert "matches no B200 here" in node.plan(mig("{}", ALL, 'model = "B200"')).warnings[0]


def test_two_names_for_one_gpu_block_it_and_cite_both_entries():
    node = Node()
    blocker = only_blocker(node.plan(mig("{}") + mig(None, f'"{node.gpus[0].pci}"')))
    assert blocker.reason == "cluster.toml:2 and cluster.toml:6 both claim this GPU"


def test_a_gpu_that_is_not_there_blocks_only_itself():
    node = Node()
    left = node.apply(mig('["7g"]', "[0, 5]")).remaining
    assert [name for name, _ in left.blocked] == ["mig[5]"]
    assert node.layout() == "7g.141gb@0"


def test_a_lost_gpu_is_reported_until_it_is_ignored():
    node = Node(H200, H200)
    node.gpus[0].lost = True
    left = node.apply(mig('["7g"]', ALL)).remaining
    assert "fallen off the bus" in only_blocker(left).reason
    assert left.failed
    assert node.layout(1) == "7g.141gb@0"
    ignore = f'[[gpu]]\ngpus = "{node.gpus[0].pci}"\nignore = "awaiting replacement"'
    plan = node.plan(mig('["7g"]', ALL) + ignore)
    assert plan.converged
    assert plan.warnings == ("GPU 0 is ignored: awaiting replacement",)


def test_an_ignored_gpu_is_not_restored_either():
    node = Node(H200, H200)
    node.converge(mig('["7g"]', ALL))
    node.converge(mig('["7g"]', ALL) + '[[gpu]]\ngpus = 1\nignore = "flaky"')
    node.reboot()
    node.restore()
    assert [gpu.mig for gpu in node.gpus] == [True, False]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("hung", "is hung"),
        ("mismatched", "version mismatch"),
        ("unloaded", "not loaded"),
        ("missing", "no NVIDIA driver"),
    ],
)
def test_a_broken_driver_is_unknown_not_absent(fault, reason):
    node = Node()
    node.converge(mig('["7g"]'))
    ledger = node.store.load_ledger()
    node.state.driver_fault = fault
    left = node.apply(mig('["3g"]'), allow=["prune"]).remaining
    assert reason in only_blocker(left).reason
    assert (left.failed, left.orphans, node.store.load_ledger()) == (True, (), ledger)


def test_without_root_it_says_so_and_never_that_there_are_no_instances():
    node = Node()
    node.set_layout("7g.141gb@0")
    node.state.privileged = False
    plan = node.plan(mig('["7g"]'))
    assert (only_blocker(plan).reason, plan.steps) == ("this needs root", ())


def test_it_waits_for_a_pending_reboot_and_for_the_package_manager():
    node = Node()
    node.state.driver_on_disk = "580.95.05"
    assert "a reboot is pending" in only_blocker(node.apply(mig("{}")).remaining).reason
    node.reboot()
    node.state.locks["/var/lib/dpkg/lock-frontend"] = 77
    assert "package manager" in only_blocker(node.apply(mig("{}")).remaining).reason
    assert node.changes() == []


def test_a_pending_mode_is_drift_even_while_the_current_one_is_right():
    node = Node(A100)
    node.set_layout("3g.20gb@4")
    node.gpus[0].pending_mig = False
    node.run_job(4)
    assert "MIG off is pending" in only_blocker(node.apply(mig('["3g", "4g"]')).remaining).reason
    assert node.layout() == "4g.20gb@0 3g.20gb@4"
    node.state.processes.clear()
    assert actions(node.converge(mig('["3g", "4g"]'))) == ["cancel-pending-mode"]


def test_mig_off_needs_fabric_manager_on_an_nvswitch_board():
    node = Node(nvswitches=4)
    node.set_layout("7g.141gb@0")
    node.state.processes.clear()
    assert "NVLink would not come back" in only_blocker(node.apply(mig(None)).remaining).reason
    assert node.changes() == []


class TestKill:
    def test_it_kills_nothing_where_there_is_a_way_around(self):
        node = Node()
        node.set_layout("1g.18gb@0 1g.18gb@1 1g.18gb@5")
        job = node.run_job(5)
        node.converge(mig("{ 1g = 3, 3g = 1 }"), allow=["kill"])
        assert job in node.state.processes
        assert len(node.changes("destroy-instance")) == 2

    def test_it_ends_the_fewest_processes_and_lists_them_first(self):
        node = Node()
        node.set_layout("3g.71gb@0 3g.71gb@4")
        spared, doomed = [node.run_job(0), node.run_job(0)], node.run_job(4)
        plan = node.plan(mig("{ 3g = 1, 1g = 3 }"), allow=["kill"])
        assert plan.steps[0].summary == f"end train.py (pid {doomed.pid}, alice)"
        node.converge(mig("{ 3g = 1, 1g = 3 }"), allow=["kill"], approved=plan)
        assert node.state.processes == spared

    def test_a_process_that_the_plan_did_not_list_survives(self):
        node = Node()
        node.set_layout("7g.141gb@0")
        node.run_job(0)
        plan = node.plan(mig(None), allow=["kill"])
        node.run_job(0)
        left = node.apply(mig(None), allow=["kill"], approved=plan).remaining
        assert "did not show" in only_blocker(left).reason
        assert node.changes() == []

    def test_a_slurm_job_is_never_killed(self):
        node = Node()
        node.run_job().slurm_job = True
        assert "Slurm job" in only_blocker(node.apply(mig("{}"), allow=["kill"]).remaining).reason
        assert node.changes() == []

    def test_nothing_is_killed_for_a_change_that_is_blocked_anyway(self):
        node = Node(A100)
        node.run_job()
        node.state.modules.append("nvidia_drm")
        node.state.drm_modeset = True
        node.apply(mig("{}"), allow=["kill"])
        assert node.changes() == []

    def test_a_job_on_another_gpu_that_merely_has_this_one_open_is_not_killed(self):
        node = Node(A100, A100)
        node.run_job(gpu=1).opens_gpus = True
        left = node.apply(mig("{}"), allow=["kill"]).remaining
        assert "is open in train.py" in only_blocker(left).reason
        assert node.changes() == []


class TestUnknownIsBusy:
    def test_an_unreadable_process_list_allows_additions_only(self):
        node = Node()
        node.set_layout("3g.71gb@4")
        node.gpus[0].unlisted = True
        node.converge(mig('["3g", "2g"]'))
        left = node.apply(mig('["3g"]'), allow=["kill"]).remaining
        assert "unknown processes" in only_blocker(left).reason

    def test_a_slurm_job_without_a_gpu_process_allows_additions_only(self):
        node = Node()
        node.set_layout("3g.71gb@4")
        node.machine.spawn("slurmstepd").slurm_job = True
        node.converge(mig('["3g", "2g"]'))
        assert "a Slurm job runs" in only_blocker(node.apply(mig('["3g"]')).remaining).reason

    def test_a_job_that_starts_between_two_steps_is_spared_and_the_rest_put_back(self):
        node = Node()
        node.set_layout("3g.71gb@0 3g.71gb@4:1@0,1@1")

        def job_starts(what):
            if what.startswith("destroy-instance") and not node.state.processes:
                node.run_job(4, compute=1)

        node.machine.after_change = job_starts
        serials = [compute.serial for compute in node.instance(4).computes]
        assert node.apply(mig('["7g"]')).remaining.failed
        assert node.layout() == "3g.71gb@0 3g.71gb@4"
        assert [compute.serial for compute in node.instance(4).computes] == serials


class TestLedger:
    def test_a_deleted_entry_is_an_orphan_that_prune_only_forgets(self):
        node = Node()
        node.converge(mig('["7g"]'))
        node.forget_changes()
        assert [each.resource for each in node.apply("").remaining.orphans] == ["mig[0]"]
        assert actions(node.converge("", allow=["prune"])) == ["forget"]
        assert (node.plan("").orphans, node.changes(), node.layout()) == ((), [], "7g.141gb@0")

    def test_moved_indexes_wait_for_an_apply_by_hand(self):
        node = Node(H200, H200, H200)
        body = mig('["7g"]', "[0, 1]")
        node.converge(body)
        del node.gpus[1]
        node.forget_changes()
        left = node.apply(body, trigger="daemon").remaining
        assert ["indexes have moved" in why.reason for _, why in left.blocked] == [True, True]
        assert node.changes() == []
        assert actions(node.converge(body))[0] == "pin-index"
        assert node.plan(body, trigger="daemon").converged

    def test_a_moved_ignore_keeps_the_daemon_off_the_gpu_it_meant(self):
        node = Node(H200, H200, H200)
        body = mig('["7g"]', ALL) + '[[gpu]]\ngpus = 1\nignore = "flaky"'
        node.converge(body)
        del node.gpus[0]
        assert node.apply(body, trigger="daemon").remaining.blocked
        assert not node.gpus[0].mig

    def test_restore_goes_by_pci_address(self):
        node = Node(H200, H200)
        node.converge(mig('["7g"]') + mig('["3g"]', 1))
        ledger = node.store.load_ledger()
        del node.gpus[0]
        node.reboot()
        node.restore()
        assert (node.layout(0), node.store.load_ledger()) == ("3g.71gb@4", ledger)

    def test_restore_destroys_nothing(self):
        node = Node()
        node.converge(mig('["7g"]'))
        node.set_layout("3g.71gb@0")
        assert "destroys nothing" in only_blocker(node.restore().remaining).reason
        assert node.layout() == "3g.71gb@0"


def test_told_to_stop_it_rebuilds_the_gpu_it_has_emptied_and_starts_on_no_other():
    node = Node(H200, H200)
    node.converge(mig('["7g"]', ALL))
    node.reconciler(mig("{ 3g = 2 }", ALL)).apply(
        QUIET, should_stop=lambda: node.changes("destroy-instance")
    )
    assert [node.layout(0), node.layout(1)] == ["3g.71gb@0 3g.71gb@4", "7g.141gb@0"]


def test_an_exclusion_that_excludes_nothing_is_pointed_out():
    body = mig("{}", ALL, 'nodes = "dgx[01-08]!dgx3"') + '[[gpu]]\ngpus = "99:00.0"\nignore = "x"'
    assert Node().plan(body).warnings == (
        'cluster.toml:5: "!dgx3" leaves out no node; check its spelling and zeros',
        "cluster.toml:6: [[gpu]] ignores 0000:99:00.0, which is no GPU of this node",
    )


def test_the_plan_says_where_else_a_doomed_process_runs():
    node = Node(H200, H200)
    job = node.run_job(gpu=0)
    node.run_job(gpu=1).pid = job.pid
    assert node.plan(mig("{}"), allow=["kill"]).steps[0].reason.endswith("it also runs on GPU 1")
