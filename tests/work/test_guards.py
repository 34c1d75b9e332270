"""Work that a step would end through systemd or a service, whichever kind the step belongs to."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest

import gpud.core
from gpud.core import summary
from gpud.host.base import Completed
from gpud.registry import REGISTRY
from gpud.sim import dgx_os, docker
from gpud.sim import slurm as sim
from gpud.sim.units import FABRIC_MANAGER
from tests.support import scenes
from tests.support.node import H200, Crash, Node, actions, mig, only_blocker
from tests.work.nodes import compute_in, holding, join_slurm, laid_out, reasons

RESTART = ["restart"]
A, B = "a.service", "b.service"


def unit(name, *lines):
    return "\n".join(["[[unit]]", f'name = "{name}"', *lines, ""])


def changed(name):
    return unit(name, "override.Service = { Nice = 5 }")


def running(name):
    return unit(name, 'state = "running"')


def is_active(node, name):
    return node.state.units[name].active == "active"


def daemon_json(**settings):
    content = json.dumps({key.replace("_", "-"): value for key, value in settings.items()})
    return f"[[file]]\npath = '{docker.DAEMON_JSON}'\ncontent = '{content}'\nrestart = 'docker'\n"


class TestDocker:
    @pytest.fixture
    def node(self):
        return laid_out("7g.141gb@0")

    def test_its_restart_names_every_container_and_needs_their_consent(self, node):
        train, web = docker.run(node.machine, "train", "0:0"), docker.run(node.machine, "web")
        compute_in(node, train, 0)
        body = daemon_json(debug=True)
        why = only_blocker(node.apply(body, allow=RESTART).remaining)
        assert "ends container train (device=0:0), container web" in why.reason
        assert why.fix == "apply with --allow containers"
        assert (bool(train.pid), bool(web.pid)) == (True, True)
        assert "debug" in node.host.read_text(docker.DAEMON_JSON)
        [step] = summary.of_plan(node.plan(body, allow=[*RESTART, "containers"]))["steps"]
        assert "container web" in step["disrupts"]["targets"]
        node.converge(body, allow=[*RESTART, "containers"])
        assert node.changes("restart") == ["restart docker.service"]

    @pytest.mark.parametrize(
        ("before", "after", "survives"),
        [
            (True, {"live_restore": True, "debug": True}, True),
            (True, {"debug": True}, False),
            (True, {"live_restore": True, "data_root": "/raid/docker"}, False),
            (False, {"live_restore": True}, False),
        ],
    )
    def test_live_restore_counts_only_if_both_daemons_have_it(self, node, before, after, survives):
        node.machine.put_file(docker.DAEMON_JSON, json.dumps({"live-restore": before}))
        web = docker.run(node.machine, "web")
        left = node.apply(daemon_json(**after), allow=RESTART).remaining
        assert (left.converged, bool(web.pid)) == (survives, True)

    def test_a_container_that_starts_after_the_plan_is_not_ended(self, node):
        docker.run(node.machine, "web")
        options = {"allow": [*RESTART, "containers"]}
        approved = node.plan(changed("docker"), **options)
        late = docker.run(node.machine, "late")
        left = node.apply(changed("docker"), approved=approved, **options).remaining
        assert only_blocker(left).reason.endswith("disrupts container late")
        assert late.pid


class TestFabricManagerThroughAnEdge:
    BASE = mig('["7g"]') + f'[fabricmanager]\noverride.Unit = {{ Requires = "{A}" }}\n'

    @pytest.fixture
    def node(self):
        node = laid_out(None, nvswitches=4)
        dgx_os.add_service(node.machine, A)
        node.converge(self.BASE)
        node.forget_changes()
        return node

    def test_it_gets_a_drain_a_reset_and_its_instances_back(self, node):
        slurm = join_slurm(node, "gpu:2")
        job = scenes.allocate(node.machine, holding(node, 0))
        body, allow = self.BASE + changed(A), [*RESTART, "drain"]
        assert "drain" in only_blocker(node.apply(body, allow=RESTART).remaining).fix
        assert {"drain-node", "reset-gpus"} <= {*actions(node.plan(body, allow=allow).steps)}
        assert node.apply(body, allow=allow).remaining.awaited
        assert (slurm.jobs, slurm.drained) == ([job], True)
        sim.end_jobs(node.state)
        node.converge(body, allow=allow)
        verbs = "drain", "stop", "restart", "reset", "start", "create-instance", "undrain"
        assert [change.split()[0] for change in node.changes(*verbs)] == [
            *verbs[:-1],
            "restart",
            "undrain",
        ]
        assert not any(gpu.nccl_broken for gpu in node.gpus)

    def test_a_process_on_any_gpu_holds_it_up(self, node):
        process = node.run_job(gpu=1)
        left = node.apply(self.BASE + changed(A), allow=[*RESTART, "kill"]).remaining
        assert "only on an idle node" in only_blocker(left).reason
        assert process in node.state.processes

    def test_it_is_not_begun_where_gpud_could_not_finish_it(self, node):
        left = node.apply(self.BASE + changed(A), allow=RESTART, skip=["fabricmanager"]).remaining
        assert "add [fabricmanager]" in only_blocker(left).fix
        assert node.changes("stop", "restart") == []

    @pytest.mark.parametrize("moment", range(1, 40, 2))
    def test_a_crash_at_any_point_does_not_leave_nccl_broken(self, node, moment):
        node.crash_after(moment)
        with suppress(Crash):
            node.apply(self.BASE + changed(A), allow=RESTART)
        node.end_faults()
        node.converge(self.BASE + changed(A), allow=RESTART)
        assert is_active(node, FABRIC_MANAGER)
        assert (node.layout(), any(gpu.nccl_broken for gpu in node.gpus)) == ("7g.141gb@0", False)


class TestEdges:
    @pytest.fixture
    def node(self):
        node = Node(H200)
        dgx_os.add_service(node.machine, A)
        return node

    @pytest.mark.parametrize("edge_in_the_file", [False, True])
    def test_a_start_names_what_conflicts_with_it_and_needs_consent(self, node, edge_in_the_file):
        edges, body = f"Conflicts={A}", running(B)
        if edge_in_the_file:
            edges, body = "", body + f'override.Unit = {{ Conflicts = "{A}" }}'
        dgx_os.add_service(node.machine, B, running=False, edges=edges)
        why = only_blocker(node.apply(body).remaining)
        assert (f"also stops {A}" in why.reason, why.fix) == (True, "apply with --allow restart")
        assert is_active(node, A)
        node.converge(body, allow=RESTART)
        assert (is_active(node, A), is_active(node, B)) == (False, True)

    def test_an_edge_that_a_file_brings_in_is_seen_before_the_start(self, node):
        dgx_os.add_service(node.machine, B, running=False)
        drop_in = f'path = "/etc/systemd/system/{B}.d/x.conf"\ncontent = "[Unit]\\nConflicts={A}"'
        body = f"[[file]]\n{drop_in}\n{running(B)}"
        assert f"also stops {A}" in only_blocker(node.plan(body)).reason
        node.apply(body)
        assert is_active(node, A)

    def test_an_edge_that_only_the_reload_shows_holds_the_start_back(self, node):
        dgx_os.add_service(node.machine, B, running=False)
        node.systemctl("daemon-reload")
        node.machine.put_file(f"/etc/systemd/system/{B}.d/x.conf", f"[Unit]\nConflicts={A}")
        left = node.apply(running(B) + "override.Service.Nice = 5", allow=RESTART).remaining
        assert only_blocker(left).reason.endswith(f"disrupts {A}")
        assert is_active(node, A)

    @pytest.mark.parametrize("one_runs", [False, True])
    def test_two_that_conflict_are_not_started_in_turns(self, node, one_runs):
        dgx_os.add_service(node.machine, B, running=False, edges=f"Conflicts={A}")
        if not one_runs:
            node.systemctl("stop", A)
        left = node.apply(running(A) + running(B), allow=RESTART).remaining
        assert "which the file wants up" in reasons(left)[f"unit[{B}]"]
        assert node.changes() == []

    @pytest.fixture
    def mounted(self, node):
        node.machine.put_file("/etc/fstab", "nas:/a /data nfs defaults 0 0\n")
        node.systemctl("daemon-reload")
        node.systemctl("start", "data.mount")
        return node

    def test_an_unmount_names_what_is_bound_to_it_and_needs_consent(self, mounted):
        dgx_os.add_service(mounted.machine, B, edges="BindsTo=data.mount")
        body = '[[mount]]\npath = "/data"\nstate = "absent"\n'
        assert f"also stops {B}" in only_blocker(mounted.apply(body).remaining).reason
        assert is_active(mounted, B)
        mounted.converge(body, allow=RESTART)

    def test_a_restart_of_the_network_names_the_users_of_its_mounts(self, mounted):
        dgx_os.add_service(mounted.machine, "networking.service")
        copy = mounted.machine.spawn("cp")
        copy.paths = ["/data/x"]
        why = only_blocker(mounted.apply(changed("networking"), allow=RESTART).remaining)
        assert (f"/data off, under cp (pid {copy.pid}" in why.reason, copy.interrupted) == (1, 0)
        join_slurm(mounted, "gpu:1")
        scenes.allocate(mounted.machine, [])
        left = mounted.apply(changed("networking"), allow=[*RESTART, "kill"]).remaining
        assert "jobs keep their mounts" in only_blocker(left).reason

    def test_a_mount_unit_is_guarded_like_its_mount(self, mounted):
        mounted.machine.spawn("cp").paths = ["/data/x"]
        left = mounted.apply(unit("data.mount", 'state = "stopped"'), allow=RESTART).remaining
        assert "/data is used by cp" in only_blocker(left).reason

    @pytest.mark.parametrize(
        ("body", "goes_ahead"),
        [
            (changed("slurmd"), True),
            (unit("slurmd", 'state = "stopped"'), False),
            (unit("slurmd", 'override.Service = { KillMode = "mixed", Nice = 1 }'), False),
        ],
    )
    def test_slurmd_is_restarted_only_where_its_jobs_outlive_it(self, node, body, goes_ahead):
        slurm = join_slurm(node, "gpu:1")
        job = scenes.allocate(node.machine, [])
        assert node.apply(body, allow=RESTART).remaining.converged == goes_ahead
        assert slurm.jobs == [job]


@pytest.mark.parametrize("jobs_have_ended", [False, True])
@pytest.mark.parametrize("change", [mig('["3g"]') + "[fabricmanager]", None])
def test_no_single_failed_command_lifts_a_drain_that_is_still_needed(change, jobs_have_ended):
    base = mig('["7g"]') + "[fabricmanager]\n"
    body, allow = change or base + "config.LOG_LEVEL = 2", [*RESTART, "drain"]
    draining = laid_out(None, nvswitches=4)
    draining.converge(base)
    join_slurm(draining, "gpu:2")
    scenes.allocate(draining.machine, holding(draining, 0))
    docker.run(draining.machine, "web")
    assert draining.apply(body, allow=allow).remaining.awaited
    if jobs_have_ended:
        sim.end_jobs(draining.state)

    def plan_with_a_failure(moment):
        node, calls = draining.twin(), []
        run = node.host.run

        def failing(argv, deadline, **options):
            calls.append(argv)
            if len(calls) == moment:
                return Completed(1, stderr="injected failure")
            return run(argv, deadline, **options)

        node.host.run = failing
        return actions(node.plan(body, allow=allow).steps), calls

    for moment in range(1, len(plan_with_a_failure(0)[1]) + 1):
        steps, calls = plan_with_a_failure(moment)
        assert "undrain-node" not in steps or "check-drained" in steps, calls[moment - 1]


def test_the_core_names_no_kind_and_no_guard():
    folders = [*Path(gpud.__file__).parent.glob("guards/*/__init__.py")]
    names = {kind.name for kind in REGISTRY.kinds} | {path.parent.name for path in folders}
    core = "".join(path.read_text() for path in Path(gpud.core.__file__).parent.glob("*.py"))
    # `containers` is also the name of a consent, and `file` of what `stat` finds.
    core = core.replace('info.type == "file"', "")
    assert {*re.findall(r'"(\w+)[\["]', core)} & names == {"containers"}


def test_units_that_ask_for_each_other_start_through_one_that_runs():
    node = Node()
    for name, is_running, edges in (
        ("spared", True, ""),
        ("displaced", True, ""),
        ("base", True, "Wants=alone.service ping.service"),
        ("alone", False, "Conflicts=spared.service"),
        ("ping", False, "Requires=pong.service\nConflicts=displaced.service"),
        ("pong", False, "BindsTo=ping.service"),
        ("top", False, "Requires=base.service"),
    ):
        dgx_os.add_service(node.machine, f"{name}.service", running=is_running, edges=edges)
    assert "also stops displaced.service)" in only_blocker(node.plan(running("top"))).reason
