"""`fleet status`."""

import re
from pathlib import Path

from gpud.host.errors import HostError
from gpud.sim.host import SimHost
from gpud.sim.workloads import SimSlurm
from tests.services.test_file import file
from tests.support.node import mig

MANUAL = Path(__file__).parents[2] / "docs/fleet.md"


def add_slurm(node, gres, **state):
    node.state.slurm = SimSlurm(node.host.hostname(), gres, **state)
    node.machine.put_file("/etc/slurm/slurm.conf", "GresTypes=gpu\n")
    node.machine.spawn("slurmd")


def rows(printed):
    return [re.split(r"  +", line) for line in printed.out.splitlines()[3:]]


def test_the_manual_shows_a_real_table(fleet):
    fleet.write(
        file("/etc/motd", "hello") + mig("{ 3g = 1, 1g = 4 }", 0, 'nodes = "n[4-5]"'), "n[1-5]"
    )
    fleet.run("apply", "--yes")
    for name in ("n1", "n2", "n3", "n4", "n5"):
        with fleet.node(name) as node:
            add_slurm(node, "gpu:2" if name < "n4" else "gpu:h100:1,gpu:3g.47gb:1,gpu:1g.12gb:4")
    with fleet.node("n3") as node:
        node.machine.put_file("/etc/motd", "drift")
        node.state.slurm.drained, node.state.slurm.reason = True, "fan 2"
    table = fleet.run("status").out.partition("\n\n")[2]
    assert f"$ gpud fleet status\n{table}```" in MANUAL.read_text(), table


def test_what_cannot_be_read_is_unknown_and_spoils_no_other_column(fleet):
    fleet.write("", "n[1-4]")
    fleet.run("apply", "--yes", "-w", "n1")
    fleet.write("# edited", "n[1-4]")
    with fleet.node("n2") as node:
        node.state.driver_fault = "hung"
        add_slurm(node, "gpu:2", answers=False)
    with fleet.node("n3") as node:
        node.state.driver_fault = "missing"
    with fleet.node("n4") as node:
        node.gpus[1].lost = True
    printed = fleet.run("status", status=1)
    assert rows(printed)[1:5] == [
        ["", "(not yours)"],
        ["n2", "?", "?", "575.57.08", "?", "?", "stopped", "none", "-"],
        ["n3", "-", "-", "-", "-", "-", "stopped", "none", "-"],
        ["n4", "1 x H100 NVL", "0: off", "575.57.08", "-", "-", "stopped", "none", "-"],
    ]
    assert "n2: cannot read gpus: the NVIDIA driver is hung" in printed.out
    assert "n4: cannot read mig: the GPU has fallen off the bus" in printed.out


def test_status_needs_no_file_and_without_root_goes_by_the_last_pass(fleet, monkeypatch):
    def read(host, path, limit=-1, read=SimHost.read):
        if path.endswith("gpud-reconcile/cluster.toml"):
            raise HostError("Permission denied")
        return read(host, path, limit)

    fleet.write(mig('["7g"]'), "n1")
    revision = fleet.json("apply", "--yes")["revision"]
    monkeypatch.setattr(SimHost, "read", read)
    monkeypatch.delenv("GPUD_CONFIG")
    monkeypatch.setattr("gpud.cli.invocation.DEFAULT_CONFIG", str(fleet.folder / "absent"))
    assert "give the nodes with -w" in fleet.run("status", status=2).err
    assert rows(fleet.run("status", "-w", "n1"))[0][-2:] == [revision, "in sync"]
