"""Containers that were made once, from compose files, follow their slices' names.

Docker, Podman and the compose tools are real. The driver and nvidia-ctk are stand-ins.
"""

import pytest

from .compose_site import DOCKER_COMPOSE, PODMAN_COMPOSE, THROUGH_PODMANS_SOCKET, compose_site
from .device_nodes import two_gpus_with_nodes
from .node import DAEMON, actions

pytestmark = pytest.mark.guests("debian13")

EVERY_TOOL = DOCKER_COMPOSE, PODMAN_COMPOSE, THROUGH_PODMANS_SOCKET
ALICE = '{ profile = "3g", name = "alice" }'
DAY = f'{ALICE}, {{ profile = "1g", name = "bob" }}, "2g"'
NIGHT = f'{ALICE}, "4g"'
BOB_ENLARGED = f'{ALICE}, {{ profile = "4g", name = "bob" }}'
BY_DAY = {"alice": (0, "3g"), "bob": (0, "1g")}
HISTORY = "/var/lib/gpud-reconcile/history.jsonl"


def layouts(day=DAY, night=NIGHT, more=""):
    entries = [
        f'[[mig]]\nlayout = "{layout}"\ngpus = 0\ninstances = [{instances}]\n'
        for layout, instances in (("day", day), ("night", night))
    ]
    return "".join(['[layouts]\ndefault = "day"\n', *entries, more])


@pytest.fixture(scope="module")
def engines(guest):
    with compose_site(guest) as site:
        yield site


@pytest.fixture
def site(guest, node, engines):
    with two_gpus_with_nodes(guest):
        try:
            yield engines
        finally:
            guest.run(f"systemctl stop {DAEMON}", check=False)
            engines.remove_containers()


def begin(node, site, file, tools=EVERY_TOOL, users=("alice", "bob")):
    node.configure(file)
    node.apply()
    site.compose_up(tools, users)
    first = site.look()
    assert_on(site, first, first, **{user: BY_DAY[user] for user in users})
    return first


def assert_on(site, first, now, **places):
    """The same containers have their files and that device alone. With None they are stopped."""
    for user, place in places.items():
        wanted = (False, frozenset(), "")
        if place:
            wanted = (True, site.device(*place).nodes, f"the work of {user}")
        found = [(each.id, each.running, each.nodes, each.notes) for each in now[user]]
        assert found == [(each.id, *wanted) for each in first[user]], user


@pytest.mark.parametrize("tool", [PODMAN_COMPOSE, DOCKER_COMPOSE], ids=["podman", "docker"])
def test_a_switch_brings_a_container_to_its_new_slice(node, site, tool):
    first = begin(node, site, layouts(night=BOB_ENLARGED), [tool], ["bob"])
    node.gpud("switch night --yes --allow containers")
    assert_on(site, first, site.look(), bob=(0, "4g"))


def test_reboots_by_day_and_in_a_night_without_bobs_slice(guest, node, site):
    first = begin(node, site, layouts(more='[policy]\ninterval = "20s"'))
    by_day = site.device(0, "3g")
    node.gpud("switch night --yes --allow containers")
    assert site.device(0, "3g").index != by_day.index
    now = site.look()
    assert_on(site, first, now, alice=(0, "3g"), bob=None)
    assert now["alice"] == first["alice"]

    node.gpud("install --no-start")
    assert guest.reboot(timeout=600) == "running"
    restored = int(node.show("gpud-restore", "ExecMainExitTimestampMonotonic"))
    for unit in ("docker", "podman-restart"):
        assert 0 < restored < int(node.show(unit, "InactiveExitTimestampMonotonic"))
    # Docker 26 loads CDI too late for its restart policy, so that start is the daemon's.
    guest.wait_for(f"grep -qs 'start-container.*done' {HISTORY}", 400)
    guest.run(f"systemctl disable --now {DAEMON}", timeout=400)
    assert_on(site, first, site.look(), alice=(0, "3g"), bob=None)

    node.gpud("switch day --yes")
    assert_on(site, first, site.look(), **BY_DAY)

    # Without the daemon, only the boot order can have the names there for Podman.
    assert guest.reboot(timeout=600) == "running"
    assert [each.running for each in site.look()["bob"]] == [False, True, True]
    assert actions(node.apply()) == ["start-container"] * 2
    assert_on(site, first, site.look(), **BY_DAY)


def test_a_reshape_touches_only_the_containers_whose_slice_it_remakes(guest, node, site):
    first = begin(node, site, layouts())
    before = site.device(0, "1g")

    node.configure(layouts(day=DAY.removesuffix(', "2g"')))
    node.apply()
    assert site.device(0, "1g").index != before.index
    assert site.look() == first

    # His old instance stays, without the name.
    node.configure(layouts(day=f'{ALICE}, {{ profile = "2g", name = "bob" }}, "1g"'))
    node.apply(status=3)
    assert site.look() == first
    assert actions(node.apply("containers")) == ["restart-container"] * len(EVERY_TOOL)
    moved = site.look()
    assert_on(site, first, moved, alice=(0, "3g"), bob=(0, "2g"))

    guest.nvml.clear_mutations()
    node.configure(layouts(day=BOB_ENLARGED))
    [blocked] = node.apply(status=3)["blocked"]
    assert all(f"container {name} " in blocked["reason"] for name in site.names("bob"))
    assert (blocked["fix"], guest.nvml.mutations()) == ("apply with --allow containers", [])
    assert site.look() == moved

    node.apply("containers")
    now = site.look()
    assert_on(site, first, now, alice=(0, "3g"), bob=(0, "4g"))
    assert now["alice"] == first["alice"]
    assert guest.run_gpud("show device bob").stdout == f"{site.device(0, '4g').uuid}\n"
    assert node.gpud("plan")["converged"]


def test_alices_instance_passes_to_bob_only_without_her_and_the_daemon_goes_back(guest, node, site):
    second = '[[mig]]\nlayout = "{}"\ngpus = 1\n{}\n'.format
    more = second("day", "enabled = false") + second("night", f"instances = [{ALICE}]")
    file = layouts(night='{ profile = "3g", name = "bob" }, "4g"', more=more)
    first = begin(node, site, file)
    alices = site.device(0, "3g")

    node.gpud("switch night --yes", status=3)
    assert site.look() == first

    busy = first["alice"][-1]
    guest.nvml.add_process(0, busy.pid, start=4)
    node.gpud("switch night --yes --allow containers", status=3)
    now = site.look()
    assert (now["alice"][-1], now["bob"]) == (busy, first["bob"])
    assert guest.run_gpud("show device bob").stdout == f"{site.device(0, '1g').uuid}\n"

    guest.nvml.remove_clients(0)
    node.apply("containers")
    assert site.device(0, "3g").nodes == alices.nodes
    assert_on(site, first, site.look(), alice=(1, "3g"), bob=(0, "3g"))

    # The choice stands though it is blocked, and the daemon goes on once it has the consent.
    node.gpud("switch day --yes", status=3)
    node.configure(f'{file}[policy]\ninterval = "5s"\nallow = ["containers"]')
    node.gpud("install")
    guest.wait_for(lambda: node.show(DAEMON, "StatusText").startswith("in sync"), 600)
    guest.run(f"systemctl stop {DAEMON}", timeout=400)
    assert_on(site, first, site.look(), **BY_DAY)
    assert DAEMON not in guest.run("ps -o unit:80= -C conmon").stdout
