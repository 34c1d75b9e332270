"""Changing GPUs under Slurm, with the failures that people have reported."""

from contextlib import suppress

import pytest

from gpud.host.errors import HostError
from gpud.sim import slurm as sim
from gpud.sim.units import FABRIC_MANAGER
from gpud.system.slurm.jobs import jobs_here
from gpud.system.slurm.reasons import REASON
from tests.storage.scenarios import nfs
from tests.storage.world import StorageNode
from tests.support import scenes
from tests.support.node import A100, H200, Crash, actions, mig, only_blocker
from tests.work.nodes import (
    DRAIN,
    KEEP_GRES_CONF,
    context,
    holding,
    join_slurm,
    laid_out,
    reasons,
)

BEFORE, AFTER = "1g.18gb@0 3g.71gb@4", "3g.71gb@0 1g.18gb@4"
GRES = "gpu:3g.71gb:1,gpu:1g.18gb:1,gpu:h200:1"
SWAP = mig('[{ profile = "3g", start = 0 }, { profile = "1g", start = 4 }]')
AS_IT_IS = mig('["1g", "3g"]')


@pytest.fixture
def node():
    node = laid_out(BEFORE)
    join_slurm(node, GRES)
    return node


@pytest.fixture
def slurm(node):
    return node.state.slurm


@pytest.fixture
def job(node):
    return scenes.allocate(node.machine, holding(node, 4))


def in_service(slurm):
    return not (slurm.drained or slurm.invalid or slurm.reason)


def test_a_daemon_with_fewer_consents_keeps_the_drain_of_an_apply_that_waits(node, slurm, job):
    node.run_job(0)
    node.apply(SWAP, allow=["drain", "kill"])
    node.state.locks["/run/gpud-reconcile/waiting"] = 4711
    sim.end_jobs(node.state)
    node.apply(SWAP, trigger="daemon")
    assert slurm.drained
    node.state.locks.clear()
    node.apply(SWAP, trigger="daemon")
    assert in_service(slurm)


def test_a_job_that_runs_nothing_on_its_device_is_named_and_waited_for(node, slurm, job):
    blocker = only_blocker(node.apply(SWAP, allow=["kill"]).remaining)
    assert f"Slurm job {job.id} (alice)" in blocker.reason
    assert (blocker.fix, node.changes()) == ("apply with --allow drain", [])

    plan = node.plan(SWAP, allow=DRAIN)
    assert actions(plan.steps) == [
        "drain-node",
        *["destroy-instance"] * 2,
        *["create-instance"] * 2,
        "restart-slurmd",
        "undrain-node",
    ]
    [(_, waiting)] = node.apply(SWAP, allow=DRAIN).remaining.awaited
    assert f"waiting for Slurm job {job.id}" in waiting.reason
    assert (node.changes(), slurm.reason) == (["drain"], REASON)

    sim.end_jobs(node.state)
    node.converge(SWAP, allow=DRAIN, approved=plan)
    assert (node.layout(), in_service(slurm)) == (AFTER, True)
    assert node.changes()[-2:] == [f"restart {sim.SLURMD}", "undrain"]
    assert node.store.load_ledger().pending == {}


def test_an_apply_that_begins_during_the_wait_shows_and_does_the_rest(node, job):
    node.apply(SWAP, allow=DRAIN)
    plan = node.plan(SWAP)
    assert "then it will destroy 1g.18gb at slot 0" in reasons(plan)["mig[0]"]
    sim.end_jobs(node.state)
    node.converge(SWAP, approved=plan)


def test_a_jobs_own_process_delays_the_change_and_is_never_killed(node, job):
    process = node.run_job(4)
    process.slurm_job = True
    assert node.apply(SWAP, allow=["drain", "kill"]).remaining.awaited
    assert node.changes() == ["drain"]
    # It escaped from its job.
    node.state.slurm.jobs.clear()
    left = node.apply(SWAP, allow=["drain", "kill"]).remaining
    assert f"pid {process.pid}" in only_blocker(left).reason
    assert node.changes() == ["drain", "undrain"]


def test_a_process_that_outlived_its_job_costs_one_drain_and_no_more(node, slurm):
    stray = node.run_job(4)
    stray.slurm_job = True
    for _ in range(3):
        scenes.allocate(node.machine, holding(node, 0))
        node.apply(SWAP, allow=DRAIN, trigger="daemon")
        node.host.sleep(7200)
        slurm.jobs.clear()
        node.apply(SWAP, allow=DRAIN, trigger="daemon")
    assert node.changes() == ["drain", "undrain"]
    node.state.processes.remove(stray)
    node.converge(SWAP, allow=DRAIN)
    assert "slurm" not in node.store.load_ledger().records


def test_a_change_that_is_blocked_anyway_drains_nothing(node, job):
    node.run_job(0)
    assert "train.py" in only_blocker(node.apply(SWAP, allow=DRAIN).remaining).reason
    assert node.changes() == []


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETING", "SUSPENDED"])
def test_draining_is_not_drained(node, slurm, job, state):
    job.state, slurm.drained, slurm.reason = state, True, "maintenance"
    assert node.apply(SWAP, allow=DRAIN).remaining.awaited
    assert node.changes() == []


def test_a_job_that_slips_in_before_the_drain_is_waited_for(node):
    held = holding(node, 4)
    node.machine.before_change = lambda what: (
        what == "drain" and scenes.allocate(node.machine, held)
    )
    assert node.apply(SWAP, allow=DRAIN).remaining.awaited
    assert node.layout() == BEFORE


def test_after_the_timeout_the_node_goes_back_and_is_not_drained_for_that_job_again(
    node, slurm, job
):
    body = SWAP + '[slurm]\ndrain_timeout = "1h"'
    node.apply(body, allow=DRAIN)
    node.host.sleep(3500)
    assert node.apply(body, allow=DRAIN).remaining.awaited
    node.host.sleep(200)
    for _ in range(2):
        left = node.apply(body, allow=DRAIN).remaining
        assert "outlasted `drain_timeout`" in only_blocker(left).reason
        assert node.changes() == ["drain", "undrain"]
    assert actions(node.plan(body.replace("1h", "2h"), allow=DRAIN).steps)[0] == "drain-node"
    sim.end_jobs(node.state)
    node.converge(body, allow=DRAIN)
    assert "slurm" not in node.store.load_ledger().records


@pytest.mark.parametrize("hours", [-8, 8])
def test_the_timeout_does_not_move_with_the_time_of_day(node, slurm, job, hours):
    body = SWAP + '[slurm]\ndrain_timeout = "1h"'
    node.apply(body, allow=DRAIN)
    node.machine.clock_error = hours * 3600
    node.host.sleep(3500)
    assert node.apply(body, allow=DRAIN).remaining.awaited
    node.host.sleep(200)
    assert "outlasted" in only_blocker(node.apply(body, allow=DRAIN).remaining).reason
    assert in_service(slurm)


@pytest.mark.parametrize("body", [AS_IT_IS, ""])
def test_taking_the_edit_back_lifts_the_drain(node, slurm, job, body):
    node.apply(SWAP, allow=DRAIN)
    node.converge(body)
    assert (node.changes(), in_service(slurm)) == (["drain", "undrain"], True)


def test_a_run_for_something_else_neither_lifts_the_drain_nor_leaves_it(node, slurm, job):
    node.apply(SWAP, allow=DRAIN, only=["mig[0]"])
    assert node.converge(SWAP, only=["file"]) == []
    assert "stays drained for mig[0]" in node.plan(SWAP, only=["file"]).warnings[0]
    sim.end_jobs(node.state)
    node.converge(SWAP + "[slurm]", only=["mig[0]"])
    assert (node.layout(), in_service(slurm)) == (AFTER, True)


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize("reason", ["fan 3 is failing", "gpud: testing", ""])
def test_an_administrators_drain_is_used_and_never_replaced_or_cleared(node, slurm, down, reason):
    slurm.drained, slurm.down, slurm.reason = not down, down, reason
    assert not node.apply(SWAP).results
    node.converge(SWAP, allow=DRAIN)
    assert (node.layout(), node.changes("drain", "undrain"), slurm.reason) == (AFTER, [], reason)


@pytest.mark.parametrize("moment", ["drain", "destroy-instance", "restart"])
def test_a_drain_that_an_administrator_takes_over_at_any_moment_stays(node, slurm, moment):
    def take_over(what):
        if what.split()[0] == moment:
            slurm.reason = "fan 3 is failing"

    node.machine.after_change = take_over
    node.converge(SWAP, allow=DRAIN)
    assert (slurm.drained, slurm.reason) == (True, "fan 3 is failing")
    assert node.store.load_ledger().pending == {}


@pytest.mark.parametrize(
    ("added", "lifted"),
    [
        ("Not responding", True),
        ("Not responding : Node unexpectedly rebooted", True),
        ("Not responding : fan 3 is failing", False),
    ],
)
def test_the_drain_is_still_gpuds_after_slurm_has_added_to_its_reason(
    node, slurm, job, added, lifted
):
    node.apply(SWAP, allow=DRAIN)
    sim.end_jobs(node.state)
    slurm.reason += f" : {added}"
    node.converge(SWAP, allow=DRAIN)
    assert (node.layout(), slurm.drained) == (AFTER, not lifted)


def test_a_node_resumed_between_the_probe_and_the_change_is_left_as_it_is(node, slurm):
    slurm.drained, slurm.reason = True, "maintenance"
    node.machine.after_change = lambda what: setattr(slurm, "drained", False)
    left = node.apply(SWAP + '[[file]]\npath = "/etc/x"\ncontent = ""', allow=DRAIN).remaining
    assert (left.failed, node.layout()) == (True, BEFORE)


def test_an_unreadable_state_forbids_both_drain_and_undrain(node, slurm, job):
    slurm.answers = False
    assert "state is unknown" in only_blocker(node.apply(SWAP, allow=DRAIN).remaining).reason
    slurm.answers = True
    node.apply(SWAP, allow=DRAIN)
    slurm.answers = False
    assert node.apply(AS_IT_IS).remaining.failed
    assert node.changes() == ["drain"]
    slurm.answers = True
    node.converge(AS_IT_IS)
    assert in_service(slurm)


def test_fewer_devices_keep_the_node_drained_until_the_controller_has_the_announced_line():
    node = laid_out("1g.18gb@0 1g.18gb@1 1g.18gb@2 1g.18gb@3")
    slurm = join_slurm(node, "gpu:1g.18gb:4,gpu:h200:1,nvme:2")
    body, gres = mig('{ "1g" = 3 }'), "gpu:1g.18gb:3,gpu:h200:1,nvme:2"
    assert f"`NodeName=dgx01 Gres={gres}`" in node.plan(body).warnings[0]
    blocker = only_blocker(node.apply(body, allow=DRAIN).remaining)
    assert ("stays drained" in blocker.reason, f"Gres={gres}`" in blocker.fix) == (True, True)
    assert (slurm.reason, slurm.invalid, node.changes("restart")) == (REASON, False, [])
    slurm.gres = gres
    sim.register(slurm)
    assert actions(node.converge(body)) == ["restart-slurmd", "undrain-node"]
    assert in_service(slurm)


def test_slurm_conf_counts_once_the_controller_has_it_though_scontrol_shows_the_old_gres(
    node, slurm
):
    body, gres = mig('["7g"]'), "gpu:7g.141gb:1,gpu:h200:1"
    node.apply(body, allow=DRAIN)
    node.machine.put_file("/etc/slurm/slurm.conf", "Include nodes.conf\n")
    nodes = f"NodeName=DEFAULT Gres={gres}\nNodeName=dgx[01-02] CPUs=224\n"
    node.machine.put_file("/etc/slurm/nodes.conf", nodes)
    assert not node.apply(body).results
    slurm.conf, slurm.shown_gres, slurm.gres = "Include nodes.conf\n", GRES, gres
    node.converge(body)
    assert in_service(slurm)


def test_a_drain_whose_reason_slurm_overwrote_is_lifted_only_on_request(node, slurm):
    body = mig('["7g"]') + "[slurm]\n"
    node.apply(body, allow=DRAIN)
    slurm.gres = "gpu:7g.141gb:1,gpu:h200:1"
    sim.register(slurm)
    assert "reclaim_drain" in only_blocker(node.apply(body).remaining).fix
    assert (slurm.drained, slurm.invalid) == (True, False)
    node.converge(body + "reclaim_drain = true")
    assert in_service(slurm)


@pytest.mark.parametrize(
    ("reason", "lifted"),
    [
        ("gres/gpu count reported lower than configured (2 < 3) : Not responding", True),
        ("gres/gpu count changed and jobs are using them (3 != 2)", True),
        ("gres/gpu 1 has ECC errors, RMA 4711", False),
        ("gres/gpu count reported lower than configured (2 < 3), RMA 4711", False),
    ],
)
def test_only_slurms_own_words_are_reclaimed(node, slurm, job, reason, lifted):
    body = SWAP + "[slurm]\nreclaim_drain = true"
    node.apply(body, allow=DRAIN)
    slurm.reason = reason
    sim.end_jobs(node.state)
    node.converge(body, allow=DRAIN)
    assert (node.layout(), slurm.drained) == (AFTER, not lifted)


def test_a_count_that_drained_the_node_before_gpud_did_is_never_reclaimed(node, slurm):
    slurm.gres = "gpu:7g.141gb:1,gpu:h200:1"
    sim.register(slurm)
    node.converge(mig('["7g"]') + "[slurm]\nreclaim_drain = true", allow=DRAIN)
    assert (slurm.drained, slurm.invalid) == (True, False)


def test_new_devices_need_a_drain_only_where_slurm_counts_them(node, slurm, job):
    more = mig('["1g", "3g", "2g"]')
    assert only_blocker(node.plan(more)).fix == "apply with --allow drain"
    slurm.gres = "gpu:h200:1"
    assert actions(node.plan(more + "[slurm]\ngpus = 1").steps) == ["create-instance"]
    slurm.gres = ""
    assert actions(node.converge(more)) == ["create-instance"]


def test_the_layout_last_applied_comes_back_without_a_drain_or_a_controller(node, slurm):
    node.converge(AS_IT_IS)
    node.gpus[0].instances.pop()
    scenes.allocate(node.machine, holding(node, 0))
    node.apply(AS_IT_IS)
    assert (node.layout(), node.changes("drain")) == (BEFORE, [])
    node.reboot()
    node.systemctl("stop", sim.SLURMD)
    slurm.answers = False
    assert node.restore().remaining.converged
    assert (node.layout(), node.changes("drain")) == (BEFORE, [])


class TestRestoringUnderSlurmd:
    BODY = mig('["7g"]')

    @pytest.fixture
    def node(self):
        """slurmd has started first, and hands out GPU 0 whole."""
        node = laid_out(None)
        join_slurm(node, "gpu:2")
        node.converge(self.BODY, allow=DRAIN)
        node.reboot()
        node.forget_changes()
        return node

    def has_the_instance(self, node):
        return holding(node, 0)[0] in node.state.slurm.positions

    @pytest.mark.parametrize("how", ["restore", "apply", "daemon"])
    def test_the_restart_is_reported_until_it_is_done_on_a_drained_node(self, node, slurm, how):
        if how == "restore":
            assert node.restore().remaining.converged
        else:
            assert "restart stays pending" in node.apply(self.BODY, trigger=how).warnings[0]
        job = scenes.allocate(node.machine, [-1 - node.gpus[1].minor])
        for _ in range(2):
            assert only_blocker(node.apply(self.BODY).remaining).fix == "apply with --allow drain"
        [(_, waiting)] = node.apply(self.BODY, allow=DRAIN).remaining.awaited
        assert f"Slurm job {job.id} (alice) to end" in waiting.reason
        assert not self.has_the_instance(node)
        sim.end_jobs(node.state)
        node.converge(self.BODY)
        assert (self.has_the_instance(node), in_service(slurm)) == (True, True)

    def test_with_the_consent_one_apply_shows_and_does_it_all(self, node, slurm):
        plan = node.plan(self.BODY, allow=DRAIN)
        assert actions(plan.steps)[-3:] == ["drain-node", "restart-slurmd", "undrain-node"]
        node.converge(self.BODY, allow=DRAIN, approved=plan)
        assert (self.has_the_instance(node), in_service(slurm)) == (True, True)

    def test_a_restart_by_hand_completes_it(self, node):
        node.apply(self.BODY)
        node.systemctl("restart", sim.SLURMD)
        assert (node.converge(self.BODY), node.store.load_ledger().pending) == ([], {})

    def test_it_becomes_pending_while_the_controller_is_silent(self, node, slurm):
        node.set_layout("")
        slurm.answers = False
        node.restore()
        slurm.answers = True
        assert only_blocker(node.plan(self.BODY)).fix == "apply with --allow drain"
        assert node.layout() == "7g.141gb@0"

    def test_nothing_is_pending_for_a_slurmd_that_starts_afterwards(self, node):
        node.systemctl("stop", sim.SLURMD)
        node.restore()
        assert (node.layout(), node.store.load_ledger().pending) == ("7g.141gb@0", {})


def test_not_even_a_restore_takes_a_whole_gpu_from_a_job(node, slurm):
    node.converge(AS_IT_IS)
    node.reboot()
    slurm.drained = False
    scenes.allocate(node.machine, [-1 - node.gpus[0].minor])
    for slurm.answers in (True, False):
        assert node.apply(AS_IT_IS).remaining.blocked
        assert node.restore().remaining.blocked
    assert not node.gpus[0].mig


def test_after_a_refused_change_the_node_goes_back_and_the_daemon_drains_no_more(node, slurm):
    node.instance(4).pinned = True
    assert node.apply(SWAP, allow=DRAIN, trigger="daemon").remaining.failed
    node.host.sleep(7200)
    left = node.apply(SWAP, allow=DRAIN, trigger="daemon").remaining
    assert "not trying again" in only_blocker(left).reason
    assert (node.layout(), node.changes("drain"), in_service(slurm)) == (BEFORE, ["drain"], True)


def test_a_change_that_fails_halfway_does_not_undrain_a_node_with_too_few_devices(node, slurm):
    def fail(what):
        if what.startswith("create-instance"):
            raise HostError("injected failure")

    node.machine.before_change = fail
    assert "stays drained" in reasons(node.apply(SWAP, allow=DRAIN).remaining)["slurm"]
    assert (slurm.reason, node.changes("restart", "undrain")) == (REASON, [])


@pytest.mark.parametrize("crash", [True, False])
def test_killed_or_failed_at_any_change_the_next_run_leaves_no_drain_behind(crash):
    start = laid_out(BEFORE)
    join_slurm(start, "", gres_conf="")
    start.apply(KEEP_GRES_CONF, allow=DRAIN)
    start.state.slurm.gres = GRES
    start.converge(KEEP_GRES_CONF)
    calm = start.twin()
    calm.converge(SWAP + KEEP_GRES_CONF, allow=DRAIN)
    for moment in range(1, len(calm.machine.journal) + 1):
        node = start.twin()
        (node.crash_after if crash else node.fail_change)(moment)
        with suppress(Crash, HostError):
            node.apply(SWAP + KEEP_GRES_CONF, allow=DRAIN)
        node.end_faults()
        node.converge(SWAP + KEEP_GRES_CONF, allow=DRAIN)
        assert (node.layout(), in_service(node.state.slurm)) == (AFTER, True)
        assert node.changes("destroy-instance") == calm.changes("destroy-instance")
        assert node.changes("restart", "create-compute")[-1] == f"restart {sim.SLURMD}"


def test_with_the_ledger_lost_the_drain_is_still_known_by_its_reason(node, slurm, job):
    node.apply(SWAP, allow=DRAIN)
    node.host.remove(f"{node.store.folder}/ledger.json")
    assert node.apply(SWAP, allow=DRAIN).remaining.awaited
    sim.end_jobs(node.state)
    node.converge(SWAP)
    assert in_service(slurm)


def test_the_drain_outlasts_a_run_of_the_package_manager(node, slurm, job):
    node.apply(SWAP, allow=DRAIN)
    node.state.locks["/var/lib/dpkg/lock"] = 1
    assert "package manager" in reasons(node.apply(SWAP).remaining)["slurm"]
    assert slurm.drained


def test_a_gpu_that_is_lost_before_the_change_leaves_no_drain_and_can_be_ignored(node, slurm, job):
    node.apply(SWAP, allow=DRAIN)
    node.gpus[1].lost = True
    sim.end_jobs(node.state)
    for _ in range(2):
        assert "cannot be counted" in reasons(node.apply(SWAP, allow=DRAIN).remaining)["mig[0]"]
    assert node.changes() == ["drain", "undrain"]
    slurm.gres = GRES.removesuffix(",gpu:h200:1")
    node.converge(SWAP + '[[gpu]]\ngpus = 1\nignore = "lost"', allow=DRAIN)


def test_a_slurmd_that_someone_stopped_stays_stopped(node, slurm):
    node.systemctl("stop", sim.SLURMD)
    node.converge(SWAP, allow=DRAIN)
    assert (node.changes("restart", "start"), slurm.drained) == ([], False)


@pytest.mark.parametrize("model", [A100, H200])
def test_fabric_manager_restarts_within_one_drain_and_mig_is_back_before_slurmd(model):
    node = laid_out(None, model, nvswitches=4)
    body = mig('["7g"]') + "[fabricmanager]\n"
    node.converge(body)
    slurm = join_slurm(node, "gpu:2")
    scenes.allocate(node.machine, holding(node, 0))
    node.run_job(0).slurm_job = True
    node.forget_changes()
    body += "config.LOG_LEVEL = 2"
    assert "drain" in only_blocker(node.apply(body, allow=["restart"]).remaining).fix
    assert node.apply(body, allow=["restart", "drain"]).remaining.awaited
    assert node.state.units[FABRIC_MANAGER].active == "active"
    sim.end_jobs(node.state)
    node.converge(body, allow=["restart"])
    verbs = "drain", "stop", "reset", "start", "create-instance", "restart", "undrain"
    assert tuple(change.split()[0] for change in node.changes(*verbs)) == verbs
    assert in_service(slurm)


@pytest.mark.parametrize("layout", [None, '["7g"]'])
@pytest.mark.parametrize("failing", [f"start {FABRIC_MANAGER}", "reset"])
def test_the_node_stays_drained_while_fabric_manager_does_not_come_back(layout, failing):
    def fail(what):
        if what.startswith(failing):
            raise HostError("injected failure")

    node = laid_out(None, nvswitches=4)
    body = mig(layout) + "[fabricmanager]\n"
    node.converge(body)
    slurm = join_slurm(node, "gpu:2")
    body += "config.LOG_LEVEL = 2"
    node.machine.before_change = fail
    for _ in range(2):
        left = node.apply(body, allow=["restart", "drain"]).remaining
        assert (slurm.drained, "stays drained" in reasons(left)["slurm"]) == (True, True)
    node.end_faults()
    node.converge(body, allow=["restart"])
    assert in_service(slurm)


def test_jobs_keep_their_mounts():
    node = StorageNode()
    node.converge(nfs())
    join_slurm(node, "", name="dgx-lab")
    job = scenes.allocate(node.machine, [])
    gone = nfs() + 'state = "absent"'
    left = node.apply(gone, allow=["restart", "kill", "drain"]).remaining
    assert (f"job {job.id}" in only_blocker(left).reason, bool(node.mount_at("/data"))) == (
        True,
        True,
    )
    sim.end_jobs(node.state)
    node.converge(gone, allow=["restart"])
    assert node.mount_at("/data") is None


def test_jobs_here_names_the_jobs_or_why_they_are_unknown(node, slurm):
    assert jobs_here(laid_out(None).host, context()) == jobs_here(node.host, context()) == ()
    slurm.name = "gpu-a"
    job = scenes.allocate(node.machine, [])
    assert jobs_here(node.host, context()) == (f"Slurm job {job.id} (alice)",)
    assert "knows no node x" in jobs_here(node.host, context('[slurm]\nnode_name = "x"'))[0]
    slurm.answers = False
    assert "Unable to contact" in jobs_here(node.host, context())[0]
