"""A rollout under Slurm."""

from gpud.sim import slurm
from tests.support import scenes
from tests.support.node import mig
from tests.work.nodes import holding, join_slurm, use_the_drivers_ids


def test_a_drain_that_does_not_end_keeps_the_other_nodes_in_service(fleet):
    fleet.write(mig('[{ profile = "3g", start = 0 }]'), "n[1-2]")
    for name in ("n1", "n2"):
        with fleet.node(name) as node:
            node.set_layout("3g.47gb@4")
            use_the_drivers_ids(node)
            join_slurm(node, "gpu:2", name=name)
            scenes.allocate(node.machine, holding(node, 4))
    for _ in range(2):
        result = fleet.json("apply", "--yes", "--allow", "drain", status=3)
        assert (result["stopped_by"], result["pending"]) == (["n1"], ["n2"])
    for name in ("n1", "n2"):
        with fleet.node(name) as node:
            assert (node.state.slurm.drained, node.layout()) == (name == "n1", "3g.47gb@4")
            slurm.end_jobs(node.state)
    fleet.run("apply", "--yes", "--allow", "drain")
    for name in ("n1", "n2"):
        with fleet.node(name) as node:
            assert (node.state.slurm.drained, node.layout()) == (False, "3g.47gb@0")
