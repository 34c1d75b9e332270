"""What one entry makes possible or necessary for another is in the first plan."""

import pytest

from gpud.sim import dgx_os, ldap
from gpud.sim.units import FABRIC_MANAGER
from tests.properties import ldap_cases
from tests.services.test_file import file
from tests.services.test_unit import running_with, unit
from tests.stock.test_switches import without_mlx5_ib
from tests.support.node import H200, Node, actions, only_blocker

UNITS = "/etc/systemd/system"
TEXT = "[Service]\nExecStart=/bin/new\n[Install]\nWantedBy=multi-user.target\n"
STARTED = unit('state = "running"\nenabled = true', "Nice = 3", name="new")


def run_as_shown(node, body, allow=("restart",)):
    plan = node.plan(body, allow=allow)
    assert not plan.blocked
    steps = node.converge(body, approved=plan, allow=allow)
    assert sorted(step.id for step in steps) == sorted(step.id for step in plan.steps)
    return actions(steps)


@pytest.fixture
def node():
    node = Node()
    dgx_os.add_service(node.machine, "demo.service")
    return node


def test_a_unit_whose_file_the_same_apply_writes(node):
    assert run_as_shown(node, file(f"{UNITS}/new.service", TEXT) + STARTED, allow=()) == [
        *("write-file", "check-drop-in", "write-drop-in", "daemon-reload"),
        *("check-unit", "enable-unit", "start-unit"),
    ]
    assert node.state.units["new.service"].started_with["Nice"] == ["3"]


def test_nothing_is_done_to_a_unit_whose_file_cannot_be_written(node):
    body = file(f"{UNITS}/new.service", TEXT, owner="no-one") + STARTED
    assert "which is blocked" in dict(node.plan(body).blocked)["unit[new.service]"].reason
    assert node.apply(body).results == ()


def test_what_a_new_unit_would_stop_needs_consent_in_the_first_plan(node):
    body = file(f"{UNITS}/new.service", f"[Unit]\nConflicts=demo.service\n{TEXT}") + STARTED
    assert "demo.service" in dict(node.plan(body).blocked)["unit[new.service]"].reason
    node.apply(body)
    assert node.state.units["demo.service"].active == "active"


def test_a_drop_in_that_stands_in_the_way_and_is_removed(node):
    later = f"{UNITS}/demo.service.d/override.conf"
    node.machine.put_file(later, "[Service]\nNice=9\n")
    node.systemctl("daemon-reload")
    run_as_shown(node, file(later, state="absent") + unit(override="Nice = 3"))
    assert running_with(node, "Nice") == ["3"]


def test_a_restart_for_another_file_waits_for_the_reload(node):
    body = file("/etc/default/demo", "X=1", restart="demo")
    body += file(f"{UNITS}/demo.service.d/site.conf", "[Service]\nNice=9\n")
    assert run_as_shown(node, body)[-2:] == ["daemon-reload", "restart-unit"]
    assert running_with(node, "Nice") == ["9"]


def test_what_the_plan_showed_as_blocked_waits_for_the_next_apply(node):
    dgx_os.add_service(node.machine, "new.service", running=False)
    node.state.masked.append("new.service")
    node.machine.after_change = lambda what: node.state.masked.clear()
    body = file("/etc/motd", "x") + STARTED
    outcome = node.apply(body, approved=node.plan(body))
    assert "showed it as blocked" in only_blocker(outcome.remaining).reason
    assert node.changes() == ["write /etc/motd"]
    assert run_as_shown(node, body)[-1] == "start-unit"


@pytest.mark.parametrize("change", [{"state": "absent"}, {"content": "other\n"}])
def test_a_module_that_loses_its_place_in_another_list(node, change):
    node.machine.put_file("/etc/modules-load.d/site.conf", "nvidia_peermem\n")
    body = '[[kernel_module]]\nname = "nvidia_peermem"\n'
    run_as_shown(node, body + file("/etc/modules-load.d/site.conf", **change))
    node.reboot()
    assert "nvidia_peermem" in node.state.modules


def test_a_directory_with_its_secret_its_ca_and_a_folder_of_one_of_its_users():
    node = ldap_cases.equip(Node())
    del node.state.files[ldap_cases.SECRET_FILE], node.state.files[ldap_cases.CA_FILE]
    body = ldap_cases.Wanted().body + file(ldap_cases.CA_FILE, "site CA")
    body += file(ldap_cases.SECRET_FILE, ldap_cases.SECRET, mode="0600")
    run_as_shown(node, body + file("/data/ana", state="directory", owner="ana"))
    assert (ldap_cases.admitted(node), node.state.files["/data/ana"].uid) == ({"ana"}, 5001)


def test_a_directory_whose_pam_rules_and_overrides_are_mended():
    node = ldap_cases.equip(Node())
    rules, site = node.machine.text(ldap.ACCOUNT_STACK), "/etc/sssd/conf.d/site.conf"
    node.machine.put_file(ldap.ACCOUNT_STACK, "account required pam_unix.so\n")
    node.machine.put_file(site, "[domain/gpud]\naccess_provider = permit\n", 0o600)
    body = file(ldap.ACCOUNT_STACK, rules) + file(site, state="absent")
    run_as_shown(node, body + ldap_cases.Wanted().body)
    assert ldap_cases.admitted(node) == {"ana"}


def test_fabric_manager_whose_later_drop_in_is_removed():
    node, later = Node(H200, nvswitches=4), f"{UNITS}/{FABRIC_MANAGER}.d/override.conf"
    node.machine.put_file(later, "[Service]\nNice=9\n")
    node.systemctl("daemon-reload")
    body = "[fabricmanager]\noverride.Service.Nice = 3\n"
    run_as_shown(node, body + file(later, state="absent"))
    assert node.state.units[FABRIC_MANAGER].started_with["Nice"] == ["3"]


def test_fabric_manager_whose_port_comes_with_a_module():
    body = '[fabricmanager]\n[[kernel_module]]\nname = "mlx5_ib"\n'
    node = without_mlx5_ib("dgx-b200")
    plan = node.plan(body)
    ran = node.converge(body, approved=plan)
    # The plan also has ib_umad, and cannot know that it comes along with the port.
    assert {step.id for step in ran} <= {step.id for step in plan.steps}
    assert actions(ran)[-1] == "start-unit"
