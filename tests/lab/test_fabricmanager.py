"""Fabric Manager, with real apt, dpkg and systemd."""

import pytest

from tests.nvml.state import FABRIC_COMPLETED

from .image import DRIVER, OLD_DRIVER
from .node import actions

UNIT = "nvidia-fabricmanager.service"
COPY = f"/etc/systemd/system/{UNIT}"
CONFIG_FILE = "/usr/share/nvidia/nvswitch/fabricmanager.cfg"


@pytest.fixture(autouse=True)
def _no_fabric_manager_afterwards(guest, node):
    yield
    guest.run("apt-mark unhold nvidia-fabricmanager-575", check=False)
    guest.remove_fabric_manager()


def cure(node, *explanations):
    """Applies with exactly the consents that the plan names."""
    [blocked] = node.gpud("plan")["blocked"]
    assert all(text in blocked["reason"] for text in explanations), blocked
    result = node.apply(blocked["fix"].removeprefix("apply with --allow "))
    node.gpud("plan --check")
    return result


def assert_healthy(guest, node):
    assert guest.run(f"systemctl is-active {UNIT}; systemctl is-enabled {UNIT}").stdout.split() == [
        "active",
        "enabled",
    ]
    assert DRIVER in guest.run("nv-fabricmanager --version").stdout
    assert [guest.nvml.fabric(gpu) for gpu in range(8)] == [(FABRIC_COMPLETED, 0)] * 8


def test_a_manager_left_behind_by_the_driver_is_replaced_and_enabled(guest, node):
    guest.install_fabric_manager(OLD_DRIVER)
    guest.run(f"echo LOCAL_EDIT=1 >>{CONFIG_FILE}")
    assert guest.run(f"systemctl start {UNIT}", check=False).returncode
    node.configure("[fabricmanager]\nhold = true\nconfig = { LOG_LEVEL = 3 }")

    cure(
        node,
        f"Fabric Manager {OLD_DRIVER} does not work with the loaded driver {DRIVER}",
        "it is disabled",
    )
    assert_healthy(guest, node)
    assert guest.run("apt-mark showhold").stdout.split() == ["nvidia-fabricmanager-575"]
    assert {"LOG_LEVEL=3", "LOCAL_EDIT=1"} <= set(guest.read(CONFIG_FILE).splitlines())


def test_a_start_that_hangs_under_a_stale_unit_copy_is_cured(guest, node):
    guest.install_fabric_manager(OLD_DRIVER)
    guest.run(f"cp /lib/systemd/system/{UNIT} {COPY} && systemctl enable {UNIT}")
    stale = guest.read(COPY)
    guest.install_fabric_manager(DRIVER)
    guest.run(f"systemctl start --no-block {UNIT}")
    guest.wait_for(lambda: node.show(UNIT, "SubState") == "start")

    node.configure("[fabricmanager]")
    plan = node.gpud("plan")
    assert "differs in ExecStart" in plan["warnings"][0]
    assert "retire_unit_copy = true" in plan["blocked"][0]["fix"]

    node.configure(
        "[fabricmanager]\nretire_unit_copy = true\noverride.Service = { TimeoutStartSec = 300 }"
    )
    result = cure(node, "full copy", "stuck starting")
    assert_healthy(guest, node)
    assert actions(result).count("daemon-reload") == 1
    assert (node.show(UNIT, "FragmentPath"), node.show(UNIT, "TimeoutStartUSec")) == (
        f"/lib/systemd/system/{UNIT}",
        "5min",
    )
    assert guest.read(f"/var/lib/gpud-reconcile/backups{COPY}.first") == stale
    guest.run(f"test -e /etc/systemd/system/multi-user.target.wants/{UNIT}")


def test_a_running_manager_restarts_only_when_idle_and_with_a_reset(guest, node):
    guest.install_fabric_manager(DRIVER)
    layout = '[[mig]]\ngpus = 0\ninstances = ["7g"]\n'
    node.configure(layout + "[fabricmanager]")
    node.apply()
    guest.run("systemctl start nvidia-dcgm")
    invocation = node.show(UNIT, "InvocationID")
    job = int(guest.run("sleep 600 >/dev/null 2>&1 & echo $!").stdout)
    guest.nvml.add_process(3, job)
    guest.nvml.clear_mutations()

    node.configure(layout + "[fabricmanager]\nconfig = { LOG_LEVEL = 2 }")
    assert f"pid {job}" in node.apply("restart", status=3)["blocked"][0]["reason"]
    assert (node.show(UNIT, "InvocationID"), guest.nvml.mutations()) == (invocation, [])

    guest.run(f"kill {job}")
    steps = [(step["resource"], step["action"]) for step in node.apply("restart")["steps"]]
    assert [action for resource, action in steps if resource == "fabricmanager"] == [
        "stop-unit",
        "reset-gpus",
        "start-unit",
    ]
    assert_healthy(guest, node)
    assert guest.nvml.layout(0) == [("7g.141gb", 0, (7,))]
    assert node.show("nvidia-dcgm", "ActiveState") == "active"
