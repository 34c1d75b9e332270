"""Rollouts in which nodes ask `[slurm] controller` for a new Gres=. Here nobody answers them."""

import pytest

from gpud.sim.workloads import SimSlurm
from tests.support.node import mig
from tests.work.nodes import join_slurm, use_the_drivers_ids

SLURM = '[slurm]\ncontroller = "login1"\nnodes_conf = "/etc/slurm/nodes.conf"\n'
HALVES = mig('["3g", "3g"]', extra='nodes = "n[1-2]"')


@pytest.fixture
def site(fleet):
    for name in ("n1", "n2"):
        with fleet.node(name) as node:
            use_the_drivers_ids(node)
            join_slurm(node, "gpu:2", name=name)
    with fleet.node("login1") as node:
        node.state.slurm = SimSlurm("login1", "")
        node.systemctl("disable", "nvidia-mig-manager.service")
        node.machine.put_file("/etc/slurm/slurm.conf", "Include nodes.conf\n")
        node.machine.put_file("/etc/slurm/nodes.conf", "NodeName=n[1-2] Gres=gpu:2\n")
    return fleet


def test_the_controller_gets_the_file_first_and_a_node_without_an_answer_ends_the_rollout(site):
    site.write(SLURM + HALVES, "n[1-2]")
    result = site.json("apply", "--yes", "--allow", "drain", status=3)
    assert (site.batches, result["stopped_by"]) == ([["login1"], ["n1"]], ["n1"])
    assert "n1: Slurm says: gpud-reconcile: asks for Gres=" in site.run("status").out


def test_the_controller_alone_does_not_make_a_file_for_every_node_name_its_nodes(fleet):
    fleet.config.write_text(f"version = 1\n{SLURM}")
    assert "names no node" in fleet.run("plan", status=2).err
