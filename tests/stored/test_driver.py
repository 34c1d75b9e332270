"""Simulated nodes that 0.3.0 left in a change of the driver. Never change the folder: add one."""

from pathlib import Path

import pytest
from pydantic import TypeAdapter

from gpud.sim import slurm
from gpud.sim.state import NodeState
from tests.driver.support import NEW, OLD, Site, reasons
from tests.support.node import Node


@pytest.mark.parametrize(
    ("name", "version", "failure"),
    [("rebooted", NEW, ""), ("going-back", OLD, "no GPU"), ("failed", OLD, "no GPU")],
)
def test_the_daemon_goes_on_from_there(name, version, failure):
    data = (Path(__file__).parent / f"driver-1/{name}.json").read_bytes()
    site = Site(Node(state=TypeAdapter(NodeState).validate_json(data)))
    site.node.restore()
    site.node.systemctl("start", slurm.SLURMD)
    left = site.daemon_settles()

    assert site.works_on(version)
    assert failure in reasons(left)
    assert (left.converged, site.in_service, site.reboots) == (not failure, not failure, 0)
