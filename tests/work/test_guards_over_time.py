"""The guards across runs, put-backs and failed probes, and on the steps that other guards add."""

import json

import pytest

from gpud.host.base import Completed
from gpud.sim import dgx_os, docker
from gpud.sim import slurm as sim
from gpud.sim.units import FABRIC_MANAGER
from tests.properties import harmless_cases as cases
from tests.support import scenes
from tests.support.node import H200, QUIET, Node, mig
from tests.work.nodes import holding, join_slurm, laid_out, reasons
from tests.work.test_guards import RESTART, A, B, changed, is_active, unit


def file(path, content, *restart):
    return (
        f"[[file]]\npath = '{path}'\ncontent = {json.dumps(content)}\nrestart = {list(restart)}\n"
    )


@pytest.mark.parametrize("trigger", ["apply", "daemon"])
def test_new_data_root_still_needs_containers_at_the_second_run(trigger):
    node = laid_out("7g.141gb@0")
    node.machine.put_file(docker.DAEMON_JSON, '{"live-restore": true}')
    docker.run(node.machine, "train", "0:0")
    body = file(docker.DAEMON_JSON, '{"live-restore": true, "data-root": "/raid/d"}', "docker")
    assert "ends container train" in str(reasons(node.plan(body, allow=RESTART)))
    for _ in range(2):
        node.apply(body, allow=RESTART, trigger=trigger)
    assert node.changes("restart") == []


def test_the_put_back_of_a_pending_restart_does_not_reload_under_containers():
    node = laid_out("7g.141gb@0")
    dgx_os.add_service(node.machine, A)
    body = unit(A, 'override.Service = { ExecStart = "/bin/false" }')
    node.apply(body)
    train = docker.run(node.machine, "train", "0:0")
    node.forget_changes()
    node.apply(body, allow=RESTART)
    assert not train.stripped, node.changes()


def test_two_names_of_one_unit_do_not_fail_the_watch():
    node = Node(H200)
    dgx_os.add_service(node.machine, "ssh.service")
    run = node.host.run
    # As Ubuntu's Alias=sshd.service does. The simulator has no aliases.
    node.host.run = lambda argv, *a, **k: run(
        ["ssh.service" if word == "sshd.service" else word for word in argv], *a, **k
    )
    body = file("/etc/ssh/a.conf", "a\n", "sshd") + file("/etc/ssh/b.conf", "b\n", "ssh")
    left = node.apply(body, allow=RESTART).remaining
    assert left.converged, reasons(left)


def sweep(make, body, allow):
    def once(moment):
        node, calls = make(), []
        run = node.host.run

        def failing(argv, deadline, **options):
            calls.append(argv)
            if len(calls) == moment and argv[:2] in (["systemctl", "show"], ("systemctl", "show")):
                return Completed(1, stderr="Connection timed out")
            return run(argv, deadline, **options)

        node.host.run = failing
        return node, node.apply(body, allow=allow), calls

    for moment in range(1, len(once(0)[2]) + 1):
        yield moment, *once(moment)[:2]


def test_one_failed_show_is_not_called_stuck():
    def make():
        node = Node(H200)
        dgx_os.add_service(node.machine, A, running=False)
        return node

    said = [(n, reasons(o.remaining)) for n, _, o in sweep(make, unit(A, 'state = "running"'), [])]
    assert [each for each in said if "leading back" in str(each)] == []


def test_one_failed_show_leaves_no_monitor_paused():
    def make():
        node = laid_out("7g.141gb@0")
        dgx_os.add_service(node.machine, "nvidia-dcgm.service")
        return node

    down = [
        (n, reasons(o.remaining))
        for n, node, o in sweep(make, mig('["3g"]'), [])
        if not is_active(node, "nvidia-dcgm.service")
    ]
    assert [each for each in down if "leading back" in str(each)] == [], down


def test_a_monitor_that_wants_a_stopped_fabric_manager_is_not_left_down():
    node = laid_out("7g.141gb@0", nvswitches=4)
    dgx_os.add_service(node.machine, "nvidia-dcgm.service", edges=f"Wants={FABRIC_MANAGER}")
    node.systemctl("stop", FABRIC_MANAGER)
    left = node.apply(mig('["3g"]')).remaining
    assert is_active(node, "nvidia-dcgm.service"), reasons(left)


def test_a_failed_pending_restart_of_a_file_is_not_forgotten():
    node = Node(H200)
    dgx_os.add_service(node.machine, A)
    body = file("/etc/default/a", "crash\n", A)
    node.apply(body)
    node.apply(body, allow=RESTART)
    assert is_active(node, A) or not node.plan(body).converged


def test_the_daemon_does_not_repeat_a_restart_that_failed():
    node = Node(H200)
    docker.install(node.machine)
    body = file(docker.DAEMON_JSON, "{ typo", "docker")

    def daemon_pass():
        left = node.apply(body, allow=RESTART, trigger="daemon").remaining
        node.machine.clock += 60
        return left

    daemon_pass()
    assert is_active(node, docker.UNIT)
    web = docker.run(node.machine, "web")
    daemon_pass()
    docker.stop(node.state, web)
    daemon_pass()
    daemon_pass()
    assert (len(node.changes("restart")), is_active(node, docker.UNIT)) == (1, True)


def test_a_start_and_a_restart_of_what_it_requires_converge():
    node = Node(H200)
    dgx_os.add_service(node.machine, B)
    dgx_os.add_service(node.machine, A, running=False, requires=B)
    body = unit(A, 'state = "running"') + changed(B)
    left = node.apply(body, allow=RESTART).remaining
    assert left.converged, reasons(left)


def test_a_new_mount_and_a_restart_of_the_network_converge():
    node = Node(H200)
    dgx_os.add_service(node.machine, "networking.service")
    body = '[[mount]]\npath = "/data"\nsource = "nas:/a"\ntype = "nfs"\n' + changed("networking")
    left = node.apply(body, allow=RESTART).remaining
    assert left.converged, reasons(left)


def slurmd_with_a_dependent():
    node = laid_out("7g.141gb@0")
    join_slurm(node, "gpu:2")
    dgx_os.add_service(node.machine, B, edges="PartOf=slurmd.service")
    scenes.allocate(node.machine, holding(node, 0))
    return node, mig('["3g"]'), ["drain", "restart"]


def test_what_restarts_with_slurmd_is_named():
    node, body, allow = slurmd_with_a_dependent()
    [step] = [s for s in node.plan(body, allow=allow).steps if s.action == "restart-slurmd"]
    assert B in step.summary + step.reason


def test_an_apply_that_joins_a_drain_makes_the_change():
    node, body, allow = slurmd_with_a_dependent()
    assert node.apply(body, allow=allow).remaining.awaited
    joined = node.apply(body, allow=allow)
    sim.end_jobs(node.state)
    left = node.reconciler(body, allow=allow).apply(QUIET, earlier=joined).remaining
    assert node.layout() == "3g.71gb@4", (node.changes(), reasons(left))


def test_a_monitor_that_stops_before_its_pause_still_comes_back():
    """The package's scripts stop a Fabric Manager that is down, and so all that is part of it."""
    node, scene = cases.new_node(), cases.SCENES["replace Fabric Manager"]
    node.converge(mig("{ 3g = 2 }"))
    scene.prepare(node)
    cases.wire(node, cases.DCGM, "PartOf", cases.FABRIC_MANAGER)
    node.converge(scene.file, allow=cases.CONSENTS)
    assert node.state.units[cases.DCGM].active == "active"
