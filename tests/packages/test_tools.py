"""A kind's missing tool comes in the same apply as what needs it."""

import pytest

from gpud.sim import dgx_os, ldap
from tests.properties.harmless import printed
from tests.support.node import Node, actions, only_blocker

from .support import package, without_tools

NFS = '[[mount]]\npath = "/data"\nsource = "nas:/datasets"\ntype = "nfs"\noptions = ["fsc"]\n'
STORAGE = f"""{NFS}
[[mount]]
path = "/raid"
source = "LABEL=raid"
type = "ext4"

[cachefilesd]
dir = "/raid/cache"
brun = 25
bcull = 10

[[iscsi]]
name = "scratch"
target = "iqn.2000-01.com.example:nas.scratch"
portals = ["192.0.2.19"]

[[mount]]
nodes = "dgx01"
path = "/scratch"
source = {{ iscsi = "scratch", lun = 0 }}
type = "xfs"
"""
LDAP = """[ldap]
uri = "ldaps://ldap.example.com"
base = "dc=example,dc=com"
allow_groups = ["gpu-users"]
"""


@pytest.mark.parametrize("lists", ["current", "missing"])
@pytest.mark.parametrize("manager", ["apt", "dnf"])
def test_a_bare_node_gets_its_storage_in_one_apply_that_showed_it_all(manager, lists):
    node = without_tools(manager)
    node.state.packaging.unlisted = ["*"] * (lists == "missing")
    body = STORAGE + package("htop")
    plan = node.plan(body, allow=["packages"])
    done = node.converge(body, allow=["packages"], approved=plan)
    assert actions(done).count("change-packages") == 1
    assert actions(done).count("refresh-lists") == (lists == "missing")
    assert {step.id for step in done if step.needs_approval} <= {step.id for step in plan.steps}
    assert {"/data", "/raid", "/scratch"} <= {mount.path for mount in node.state.storage.mounts}
    assert "dir /raid/cache\ntag mycache\n" in node.machine.text("/etc/cachefilesd.conf")
    assert any(process.name == "cachefilesd" for process in node.state.processes)
    assert "htop" in node.state.packages


def test_without_the_consent_each_names_it_and_the_rest_goes_on():
    node = without_tools()
    left = dict(node.apply(STORAGE).remaining.blocked)
    for resource in ("mount[/data]", "cachefilesd", "iscsi[scratch]"):
        assert left[resource].fix == "apply with --allow packages"
    assert "mount.nfs is not installed" in left["mount[/data]"].reason
    assert node.changes("install", "refresh") == []
    assert "mount[/raid]" not in left


@pytest.mark.parametrize("allow", [[], ["packages"]])
def test_the_plan_spells_the_transaction_out_once_before_all_that_wait_for_it(allow):
    text = printed(without_tools().plan(STORAGE + package("htop"), allow=allow))
    assert text.count("nfs-common 1:2.6.1-1") == 1
    assert text.count("~ change the packages") == 4
    assert text.index("nfs-common") < text.index("(as shown above)")
    assert ("held up" in text) == (not allow)


def test_the_plan_shows_no_empty_file_in_place_of_the_one_that_the_package_brings():
    plan = without_tools().plan("[cachefilesd]", allow=["packages"])
    assert "/etc/cachefilesd.conf" not in printed(plan)


def test_a_node_that_has_its_tools_asks_no_package_manager(monkeypatch):
    node, programs = Node(state=dgx_os.build("dgx-h200")), []
    run = node.host.run
    monkeypatch.setattr(
        node.host, "run", lambda argv, *a, **k: programs.append(argv[0]) or run(argv, *a, **k)
    )
    node.plan(NFS + '[[unit]]\nname = "not-here"\nenabled = false\n')
    assert {*programs} == {"systemctl"}


def test_only_the_tools_of_what_is_selected_are_installed():
    node = without_tools()
    node.converge(STORAGE.replace('"fsc"', '"ro"'), allow=["packages"], only=["mount[/data]"])
    assert node.changes("install") == ["install nfs-common 2.6.1"]


def test_sssd_comes_with_its_pam_module_and_is_tried_before_it_is_written():
    node = without_tools()
    plan = node.plan(LDAP, allow=["packages"])
    assert actions(plan.steps)[:3] == ["change-packages", "check-directory", "write-file"]
    node.converge(LDAP, allow=["packages"], approved=plan)
    assert node.state.units[ldap.SSSD].active == "active"
    assert "pam_sss" in node.machine.text(ldap.ACCOUNT_STACK)


def test_a_tool_that_cannot_be_had_blocks_only_what_needs_it():
    node = without_tools()
    node.state.packaging.withdrawn = ["nfs-common"]
    blocker = only_blocker(node.apply(STORAGE, allow=["packages"]).remaining)
    assert blocker.reason == "mount.nfs is not installed, and no repository offers nfs-common"


def test_a_tool_that_the_file_needs_is_not_removed():
    node = without_tools()
    node.converge(NFS, allow=["packages"])
    left = node.apply(NFS + package("rpcbind", state="absent"), allow=["packages"]).remaining
    assert "remove nfs-common, which mount[/data] needs" in only_blocker(left).reason
    assert "nfs-common" in node.state.packages
