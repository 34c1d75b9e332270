"""Which jobs hold up a GPU change, what they hold, and advice that ends none of them."""

import json
import re

import pytest

from gpud.cli.main import main
from gpud.host.local import LocalHost
from gpud.kinds.gpu.slurm.checks import CHECKS
from gpud.sim import slurm as sim
from gpud.sim.folder import Folder
from gpud.system.slurm.controller import Allocation, parse_allocation
from tests.support import scenes
from tests.support.node import Node, actions, mig, only_blocker
from tests.work.nodes import (
    DRAIN,
    KEEP_GRES_CONF,
    faults,
    holding,
    join_slurm,
    laid_out,
    use_the_drivers_ids,
)

BEFORE, AFTER = "1g.18gb@0 3g.71gb@4", "3g.71gb@0 1g.18gb@4"
GRES = "gpu:3g.71gb:1,gpu:1g.18gb:1,gpu:h200:1"
SWAP = mig('[{ profile = "3g", start = 0 }, { profile = "1g", start = 4 }]')


@pytest.fixture
def node():
    node = laid_out(BEFORE)
    join_slurm(node, GRES)
    return node


def whole(node, gpu=1):
    return [-1 - node.gpus[gpu].minor]


@pytest.mark.parametrize("state", ["RUNNING", "SUSPENDED", "COMPLETING"])
def test_a_job_without_gpus_goes_on_through_a_change_that_is_still_drained(node, state):
    job = scenes.allocate(node.machine, [])
    job.state = state
    assert only_blocker(node.plan(SWAP)).fix == "apply with --allow drain"
    node.converge(SWAP, allow=DRAIN)
    assert (node.layout(), node.state.slurm.jobs) == (AFTER, [job])
    assert node.changes("drain", "undrain") == ["drain", "undrain"]


@pytest.mark.parametrize("state", ["RUNNING", "SUSPENDED", "COMPLETING"])
def test_a_job_on_another_gpu_is_waited_for_and_one_without_is_not_named(node, state):
    scenes.allocate(node.machine, [], "carol")
    job = scenes.allocate(node.machine, whole(node), "bob")
    job.state = state
    [(_, waiting)] = node.apply(SWAP, allow=DRAIN).remaining.awaited
    where = "" if state == "COMPLETING" else " on GPU 1"
    assert f"waiting for Slurm job {job.id} (bob){where} to end" in waiting.reason
    assert node.layout() == BEFORE


@pytest.mark.parametrize(
    "how", ["computes", "has it open", "uncounted", "partly counted", "hidden"]
)
def test_a_job_without_gres_is_waited_for_where_it_may_use_a_gpu_anyway(node, how):
    job, body = scenes.allocate(node.machine, []), SWAP
    if how == "computes":
        node.run_job(gpu=1).slurm_job = True
    elif how == "has it open":
        scenes.start_step(node.machine, job).opens_gpus = True
    elif how == "hidden":
        scenes.allocate(node.machine, whole(node)).hidden = True
    elif how == "uncounted":
        node.state.slurm.gres = ""
    else:
        node.state.slurm.gres, body = "gpu:3g.71gb:1,gpu:1g.18gb:1", SWAP + "[slurm]\ngpus = 0"
    [(_, waiting)] = node.apply(body, allow=DRAIN).remaining.awaited
    assert (f"Slurm job {job.id}" in waiting.reason, node.layout()) == (True, BEFORE)


@pytest.mark.parametrize("hidden", [False, True])
def test_a_gpu_job_that_starts_beside_one_without_stops_the_change_at_the_last_moment(node, hidden):
    slurm = node.state.slurm
    scenes.allocate(node.machine, [])
    slurm.drained, slurm.reason = True, "maintenance"

    def slip_in(what):
        if what == "write /etc/x":
            slurm.drained = False
            scenes.allocate(node.machine, holding(node, 4)).hidden = hidden
            slurm.drained = True

    node.machine.after_change = slip_in
    left = node.apply(SWAP + '[[file]]\npath = "/etc/x"\ncontent = ""', allow=DRAIN).remaining
    assert (left.failed, node.layout()) == (True, BEFORE)


def test_a_step_is_waited_for_unless_its_job_is_known_to_have_no_gpu(node):
    scenes.start_step(node.machine, scenes.allocate(node.machine, [], "carol"))
    unlisted = scenes.allocate(node.machine, holding(node, 4))
    unlisted.state, unlisted.hidden = "SUSPENDED", True
    step = scenes.start_step(node.machine, unlisted)
    [(_, waiting)] = node.apply(SWAP, allow=DRAIN).remaining.awaited
    assert f"waiting for the Slurm job of slurmstepd (pid {step.pid}, root) to" in waiting.reason
    node.state.processes.remove(step)
    node.state.slurm.jobs.remove(unlisted)
    node.converge(SWAP)
    assert (node.layout(), len(node.state.slurm.jobs)) == (AFTER, 1)


def test_a_job_holds_up_a_change_even_after_an_instance_was_moved_by_hand():
    node = laid_out("7g.141gb@0")
    join_slurm(node, "gpu:h200:1,gpu:7g.141gb:1")
    job, gpu = scenes.allocate(node.machine, whole(node)), node.gpus[0]
    gpu.instances, gpu.mig, gpu.pending_mig = [], False, False
    node.set_layout("7g.141gb@0", 1)
    use_the_drivers_ids(node)
    [(_, waiting)] = node.apply(mig('["3g"]', gpus=1), allow=DRAIN).remaining.awaited
    assert (f"Slurm job {job.id}" in waiting.reason, node.changes()) == (True, ["drain"])


DETAIL = "JobId=7 JobName={name}\n   JOB_GRES={total}\n{lines}   WorkDir=/home\n"


@pytest.mark.parametrize(
    ("total", "lines", "expected"),
    [
        ("(null)", ["dgx01 CPU_IDs=0 Mem=0 GRES="], Allocation(False)),
        ("nvme:1", ["dgx01 CPU_IDs=0 Mem=0 GRES=nvme(CNT:1)"], Allocation(False)),
        ("gpu:2", ["dgx01 CPU_IDs=0 Mem=0 GRES=gpu:(null):2(IDX:0-1)"], Allocation(True, (0, 1))),
        (
            "gpu:a:3,gpu:1g.18gb+me:1",
            [
                "dgx[02-03] CPU_IDs=0 Mem=0 GRES=gpu:a:1(IDX:7)",
                "dgx[01,04] CPU_IDs=0-3,8 Mem=0 GRES=gpu:a:2(IDX:1,3),gpu:1g.18gb+me:1(IDX:9)",
            ],
            Allocation(True, (1, 3, 9)),
        ),
        # While it ends; suspended, on 22.05; and a share, on 22.05 and on 24.11.
        ("gpu:h200:1", ["dgx01 CPU_IDs=2 Mem=0 GRES="], Allocation()),
        ("gpu:1g.16gb:0", ["dgx01 CPU_IDs=4 Mem=0 GRES=gpu:1g.16gb:0(IDX:)"], Allocation()),
        ("shard:1", ["dgx01 CPU_IDs=3 Mem=0 GRES=shard:1(IDX:1)"], Allocation()),
        ("shard:1", ["dgx01 CPU_IDs=3 Mem=0 GRES=shard:1(0/2,1/2)"], Allocation()),
    ],
)
def test_what_scontrol_says_of_a_job(total, lines, expected):
    listed = "".join(f"     Nodes={line}\n" for line in lines)
    assert parse_allocation(DETAIL.format(name="x", total=total, lines=listed), "dgx01") == expected


@pytest.mark.parametrize(
    "name",
    [
        "x\n   JOB_GRES=(null)",
        "x\n     Nodes=dgx01 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:9-1)",
        "x\n     Nodes=dgx01 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0-9999999999)",
        "x\n     Nodes=a[1-99999]b[1-99999] CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0)",
    ],
)
def test_a_jobs_name_cannot_hide_its_gpus_or_stall_gpud(name):
    assert parse_allocation(DETAIL.format(name=name, total="gpu:1", lines=""), "dgx01").has_gpus
    assert parse_allocation("slurm_load_jobs error: Invalid job id specified", "dgx01").has_gpus


class TestShowGpus:
    def show(self, tmp_path, capsys, arrange, *options):
        with Folder(LocalHost(), str(tmp_path), "h100-nvl").open(writable=True) as machine:
            node = Node(state=machine.state)
            node.set_layout("1g.12gb@0 3g.47gb@4")
            use_the_drivers_ids(node)
            arrange(node)
        shared = f"--simulate h100-nvl --node dgx01 --state-dir {tmp_path}".split()
        assert main(["show", "gpus", *shared, *options]) == 0
        return capsys.readouterr().out

    @pytest.mark.parametrize(
        ("version", "gres"),
        [((22, 5, 8), "gpu:3"), ((24, 11, 5), "gpu:1g.12gb:1,gpu:3g.47gb:1,gpu:h100:1")],
    )
    def test_each_device_has_its_job_and_user(self, tmp_path, capsys, version, gres):
        ids = []

        def arrange(node):
            join_slurm(node, gres, version=version)
            ids.append(scenes.allocate(node.machine, holding(node, 4), "alice").id)
            ids.append(scenes.allocate(node.machine, whole(node), "bob").id)
            scenes.allocate(node.machine, [], "carol")

        shown = json.loads(self.show(tmp_path, capsys, arrange, "--json"))
        split, other = shown["gpus"]
        users = {each["profile"]: each["devices"][0]["users"] for each in split["instances"]}
        label = f"Slurm job {ids[0]} (alice)"
        assert users == {
            "1g.12gb": [],
            "3g.47gb": [{"pid": None, "label": label, "job": str(ids[0]), "user": "alice"}],
        }
        assert [user["label"] for user in other["users"]] == [f"Slurm job {ids[1]} (bob)"]
        assert shown["jobs_on_unknown_gpus"] == []

    def test_after_a_change_by_hand_no_device_is_guessed(self, tmp_path, capsys):
        def arrange(node):
            join_slurm(node, "gpu:3")
            scenes.allocate(node.machine, whole(node))
            node.gpus[0].instances.pop()

        shown = self.show(tmp_path, capsys, arrange)
        assert re.search(r"Any of them may be held by Slurm job \d+ \(alice\)", shown)
        assert "used by" not in shown


@pytest.mark.parametrize("drained", [False, True])
@pytest.mark.parametrize("source", ["plan", "doctor"])
def test_the_cure_for_a_mismatch_first_waits_for_the_jobs_that_it_would_kill(node, source, drained):
    slurm = node.state.slurm
    job = scenes.allocate(node.machine, whole(node))
    scenes.allocate(node.machine, [], "carol")
    slurm.drained, slurm.reason = drained, "maintenance" if drained else ""
    node.gpus[0].instances.pop()
    if source == "plan":
        cure = only_blocker(node.plan("[slurm]")).fix
    else:
        cure = faults(node, CHECKS)["slurm-gres-mismatch"].cure
    first, then = cure.split("Only then")
    assert f"wait for Slurm job {job.id} (alice) to end" in first
    assert ("State=DRAIN" in first, "carol" in cure) == (not drained, False)

    # It is no idle warning.
    scenes.restart_controller(slurm, re.search("Gres=(.*?)`", then)[1])
    assert [each.user for each in slurm.jobs] == ["carol"]


def test_no_cure_restarts_slurmd_under_a_gpu_job():
    node = laid_out(None)
    lines = "Name=gpu Type=h200 File=/dev/nvidia2\nName=gpu Type=h200 File=/dev/nvidia3\n"
    slurm = join_slurm(node, "gpu:2", lines)
    job = scenes.allocate(node.machine, whole(node))
    node.set_layout("7g.141gb@0")
    use_the_drivers_ids(node)
    cures = [only_blocker(node.plan("[slurm]")).fix]
    cures += [fault.cure for fault in faults(node, CHECKS).values()]

    node.machine.put_file(sim.GRES_CONF, "AutoDetect=nvml\n")
    slurm.invalid, slurm.drained, slurm.reason = True, True, "gres/gpu count reported lower"
    cures += [fault.cure for fault in faults(node, CHECKS).values()]
    assert len(cures) == 3
    for cure in cures:
        first, then = cure.split("Only then")
        assert (f"Slurm job {job.id}" in first, "restart slurmd" in then) == (True, True)


def test_the_plan_warns_against_setting_the_line_early(node):
    scenes.allocate(node.machine, whole(node))
    [warning] = node.plan(mig('["7g"]')).warnings
    assert warning.index("Do not set the line early") < warning.index("`NodeName=dgx01 Gres=")


def test_gres_conf_is_rewritten_beside_a_job_without_gpus(node):
    node.machine.put_file(sim.GRES_CONF, "")
    job = scenes.allocate(node.machine, [])
    assert "write-gres-conf" in actions(node.converge(KEEP_GRES_CONF, allow=DRAIN))
    assert node.state.slurm.jobs == [job]
