"""The simulator ends what systemd, Docker and Slurm would, or no test of a guard means anything."""

import pytest

from gpud.sim import dgx_os, docker, slurm
from gpud.sim.units import FABRIC_MANAGER
from tests.support import scenes
from tests.support.node import H200, Node
from tests.work.nodes import join_slurm

A, B = "a.service", "b.service"


def pair(edges):
    node = Node(H200)
    dgx_os.add_service(node.machine, A)
    dgx_os.add_service(node.machine, B, edges=edges)
    return node


def show(node, name, properties):
    return node.systemctl("show", "-p", properties, name).stdout.split("\n")[:-1]


def mounted(edges):
    node = Node(H200)
    node.machine.put_file("/etc/fstab", "nas:/a /mnt/a-b nfs defaults 0 0\n")
    node.systemctl("daemon-reload")
    dgx_os.add_service(node.machine, A, edges=edges)
    return node


@pytest.mark.parametrize("edge", ["Requires", "Requisite", "BindsTo", "PartOf", "Wants"])
def test_a_stop_and_a_restart_follow_every_edge_but_wants(edge):
    node = pair(f"{edge}={A}")
    dependent = node.state.units[B]
    first = dependent.invocation
    node.systemctl("restart", A)
    assert (dependent.active, dependent.invocation == first) == ("active", edge == "Wants")
    node.systemctl("stop", A)
    assert (dependent.active == "active") == (edge == "Wants")
    node.systemctl("start", B)
    assert (node.state.units[A].active == "active") == (edge in ("Requires", "BindsTo", "Wants"))


@pytest.mark.parametrize("mutual", [False, True])
@pytest.mark.parametrize("verb", ["stop", "restart"])
def test_only_a_stop_passes_a_unit_that_is_down_and_only_to_units_that_hold_each_other(
    verb, mutual
):
    node = pair(f"Requires={A}")
    dgx_os.add_service(node.machine, "d.service", edges="PartOf=c.service")
    dgx_os.add_service(
        node.machine, "c.service", edges=f"Requires={B} {'d.service' if mutual else ''}"
    )
    node.state.units[B].active = "inactive"
    first = node.state.units["c.service"].invocation
    node.systemctl(verb, A)
    after = node.state.units["c.service"]
    assert ((after.active, after.invocation) != ("active", first)) == (mutual and verb == "stop")


def test_a_conflict_holds_in_both_directions():
    node = pair(f"Conflicts={A}")
    assert show(node, A, "ActiveState,ConflictedBy,Where") == [
        "ActiveState=inactive",
        f"ConflictedBy={B}",
    ]
    node.systemctl("start", A)
    assert node.state.units[B].active == "inactive"


def test_systemd_learns_at_a_reload_that_a_unit_was_enabled():
    node = Node(H200)
    dgx_os.add_service(node.machine, A, running=False)
    node.systemctl("enable", "--no-reload", A)
    assert show(node, A, "WantedBy") == ["WantedBy="]
    node.systemctl("daemon-reload")
    assert show(node, A, "WantedBy") == ["WantedBy=multi-user.target"]


@pytest.mark.parametrize("edge", ["RequiresMountsFor=/mnt/a-b/x", r"BindsTo=mnt-a\x2db.mount"])
def test_umount_stops_only_what_is_bound_to_the_mount(edge):
    node = mounted(edge)
    node.host.run(["umount", "/mnt/a-b"], 1)
    assert (node.state.units[A].active == "active") == edge.startswith("Requires")
    node.systemctl("start", A)
    assert show(node, r"mnt-a\x2db.mount", "ActiveState,Where") == [
        "ActiveState=active",
        "Where=/mnt/a-b",
    ]
    node.systemctl("stop", r"mnt-a\x2db.mount")
    assert (node.state.units[A].active, node.state.storage.mounts) == ("inactive", [])


def test_a_restart_of_the_network_interrupts_the_users_of_its_mounts():
    node = mounted("RequiresMountsFor=/mnt/a-b")
    dgx_os.add_service(node.machine, "networking.service")
    remote, local = node.machine.spawn("cp"), node.machine.spawn("cp")
    remote.paths, local.paths = ["/mnt/a-b/x"], ["/mnt/a-bc"]
    node.systemctl("restart", "networking.service")
    assert (remote.interrupted, local.interrupted) == (True, False)


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("after", [False, True])
def test_containers_outlive_docker_only_if_both_daemons_have_live_restore(before, after):
    node = Node(H200)
    node.machine.put_file(docker.DAEMON_JSON, f'{{"live-restore": {str(before).lower()}}}')
    web = docker.run(node.machine, "web")
    node.machine.put_file(docker.DAEMON_JSON, f'{{"live-restore": {str(after).lower()}}}')
    node.systemctl("restart", docker.SOCKET)
    assert bool(web.pid) == (before and after)


@pytest.mark.parametrize("mode", ["process", "mixed"])
def test_slurmds_jobs_outlive_it_only_as_it_is_shipped(mode):
    node = Node(H200)
    controller = join_slurm(node, "gpu:1")
    scenes.allocate(node.machine, [])
    assert show(node, slurm.SLURMD, "KillMode") == ["KillMode=process"]
    drop_in = f"/etc/systemd/system/{slurm.SLURMD}.d/a.conf"
    node.machine.put_file(drop_in, f"[Service]\nKillMode={mode}\n")
    node.systemctl("daemon-reload")
    node.systemctl("restart", slurm.SLURMD)
    assert bool(controller.jobs) == (mode == "process")


def test_fabric_manager_takes_gpu_jobs_and_nccl_with_it_through_an_edge():
    node = Node(H200)
    node.state.nvswitches = 4
    dgx_os.add_service(node.machine, A)
    drop_in = f"/etc/systemd/system/{FABRIC_MANAGER}.d/a.conf"
    node.machine.put_file(drop_in, f"[Unit]\nRequires={A}\nRequires=\n")
    dgx_os.add_fabric_manager(node.machine)
    controller = join_slurm(node, "gpu:1")
    scenes.allocate(node.machine, [-1])
    on_cpus = scenes.allocate(node.machine, [])
    node.systemctl("restart", A)
    assert (controller.jobs, node.gpus[0].nccl_broken) == ([on_cpus], True)
