"""`fleet doctor`."""

import re

from tests.support.node import mig

NEW_DRIVER = "580.95.05"


def test_a_driver_upgrade_goes_as_the_manual_says(fleet):
    fleet.board = "dgx-h200"
    fleet.write("[fabricmanager]\n" + mig('["7g"]'), "n[1-3]")
    fleet.run("apply", "--yes")
    for name in ("n1", "n2", "n3"):
        assert fleet.on_node(name, ["install"]).status == 0
    for name in ("n1", "n2"):
        with fleet.node(name) as node:
            node.state.driver_on_disk = NEW_DRIVER
            node.reboot()
    printed = fleet.run("doctor", status=3).out
    assert re.findall(r"(?m)^n\S+", printed) == ["n[1-2]", "n3"]
    assert "fabric-manager-mismatch" in printed.partition("\nn3")[0]
    assert fleet.json("apply", "--yes", "--allow", "packages")["applied"] == ["n1", "n2"]
    assert "n[1-3]  (3 nodes)\n" in fleet.run("doctor").out
    with fleet.node("n2") as node:
        assert (node.state.driver, node.layout()) == (NEW_DRIVER, "7g.141gb@0")
        assert node.state.units["nvidia-fabricmanager.service"].active == "active"


def test_it_goes_by_the_callers_file(fleet):
    fleet.write('[[gpu]]\nnodes = "n1"\ngpus = 1\nignore = "awaiting replacement"\n', "n[1-2]")
    for name in ("n1", "n2"):
        with fleet.node(name) as node:
            node.gpus[1].lost = True
    nodes = fleet.json("doctor", status=3)["nodes"]
    assert [bool(nodes[name]["faults"]) for name in ("n1", "n2")] == [False, True]


def test_a_folded_cure_names_all_its_nodes(fleet):
    fleet.board = "dgx-h200"
    fleet.write("", "n[1-2]")
    for name in ("n1", "n2"):
        with fleet.node(name) as node:
            node.systemctl("disable", "nvidia-fabricmanager.service")
            node.reboot()
    assert 'nodes = "n[1-2]"' in fleet.run("doctor", status=3).out
