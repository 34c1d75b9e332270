"""The simulated systemd knows the keys that the real one does."""

import re
import subprocess
from pathlib import Path

import pytest

from gpud.sim import dgx_os
from gpud.sim.unit_graph import known_keys
from tests.services.test_unit import NAME, running_with, unit
from tests.support.node import Node, only_blocker

SYSTEMD = Path("/lib/systemd/systemd")


def keys_in(dump):
    blocks = re.findall(r"(?m)^\[(\w+)\]\n((?:.+\n?)*)", dump)
    return {
        (section, key)
        for section, lines in blocks
        for key in re.findall(r"(?m)^(\w+)=", lines)
        # No file can describe a scope.
        if section != "Scope"
    }


@pytest.fixture
def node():
    node = Node()
    dgx_os.add_service(node.machine, NAME)
    return node


@pytest.mark.skipif(not SYSTEMD.exists(), reason="systemd is not installed")
def test_it_knows_every_key_of_this_machines_systemd():
    if int(subprocess.check_output([SYSTEMD, "--version"]).split()[1]) not in range(252, 258):
        pytest.skip("the simulator follows systemd 252 to 257")
    real = keys_in(subprocess.check_output([SYSTEMD, "--dump-configuration-items"], text=True))
    assert ("Service", "ExecCondition") in real
    assert real - known_keys() == set()


@pytest.mark.parametrize(
    ("key", "value"),
    [("ExecCondition", "/bin/true"), ("MemoryMax", "1G"), ("AllowedCPUs", "0-3"), ("UMask", "077")],
)
def test_a_real_key_applies(node, key, value):
    node.converge(unit(override=f'{key} = "{value}"'), allow=["restart"])
    assert running_with(node, key) == [value]


def test_a_key_of_the_sites_own_is_passed_over(node):
    node.converge(unit(override='X-Owner = "hpc"'), allow=["restart"])
    assert running_with(node, "X-Owner") is None


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ('Service = { After = "a.service" }', "Unknown key 'After' in section [Service]"),
        ("Unit = { Nice = 1 }", "Unknown key 'Nice' in section [Unit]"),
        ('Timer = { OnCalendar = "daily" }', "Unknown section 'Timer'"),
    ],
)
def test_a_key_in_the_wrong_place_is_refused(node, override, said):
    outcome = node.apply(unit(f"override.{override}"), allow=["restart"])
    assert said in only_blocker(outcome.remaining).reason
