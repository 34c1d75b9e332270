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


def begin(node, site, tools, file=None):
    node.configure(file or layouts())
    node.apply()
    site.compose_up(*tools)
    first = site.look()
    assert_on(site, first, alice=(0, "3g"), bob=(0, "1g"))
    return first


def assert_on(site, first, **places):
    """The same containers have their files and that device alone. With None they are stopped."""
    now = site.look()
    for user, place in places.items():
        wanted = (False, frozenset(), "")
        if place:
            wanted = (True, site.device(*place).nodes, f"the work of {user}")
        found = [(each.id, each.running, each.nodes, each.notes) for each in now[user]]
        assert found == [(each.id, *wanted) for each in first[user]], user
    return now


def assert_refused(guest, site, result, user):
    [blocked] = result["blocked"]
    assert all(f"container {name} " in blocked["reason"] for name in site.names(user))
    assert (blocked["fix"], guest.nvml.mutations()) == ("apply with --allow containers", [])


def test_a_night_without_bobs_slice_and_a_morning_with_a_new_one(guest, node, site):
    first = begin(node, site, [DOCKER_COMPOSE, PODMAN_COMPOSE])
    by_day = site.device(0, "3g")

    node.gpud("switch night --yes --allow containers")
    assert site.device(0, "3g").index != by_day.index
    assert assert_on(site, first, alice=(0, "3g"), bob=None)["alice"] == first["alice"]

    node.configure(layouts(day=f'{ALICE}, {{ profile = "2g", name = "bob" }}, "1g"'))
    node.apply()
    node.gpud("switch day --yes")
    assert assert_on(site, first, alice=(0, "3g"), bob=(0, "2g"))["alice"] == first["alice"]


def test_a_reshape_touches_only_the_containers_whose_slice_it_remakes(guest, node, site):
    first = begin(node, site, EVERY_TOOL)
    before = site.device(0, "1g")

    node.configure(layouts(day=DAY.removesuffix(', "2g"')))
    node.apply()
    assert site.device(0, "1g").index != before.index
    assert site.look() == first

    guest.nvml.clear_mutations()
    node.configure(layouts(day=f'{ALICE}, {{ profile = "2g", name = "bob" }}, "1g"'))
    assert_refused(guest, site, node.apply(status=3), "bob")
    assert site.look() == first

    assert actions(node.apply("containers")).count("start-container") == len(EVERY_TOOL)
    assert assert_on(site, first, alice=(0, "3g"), bob=(0, "2g"))["alice"] == first["alice"]
    assert guest.run_gpud("show device bob").stdout == f"{site.device(0, '2g').uuid}\n"
    assert node.gpud("plan")["converged"]


def test_a_switch_that_swaps_two_names_between_gpus_and_back(guest, node, site):
    second = '[[mig]]\nlayout = "{}"\ngpus = 1\n{}\n'
    more = second.format("day", "enabled = false") + second.format(
        "night", f"instances = [{ALICE}]"
    )
    night = '{ profile = "3g", name = "bob" }, "4g"'
    first = begin(node, site, EVERY_TOOL, layouts(night=night, more=more))
    alices = site.device(0, "3g")

    node.gpud("switch night --yes", status=3)
    assert site.look() == first

    node.gpud("switch night --yes --allow containers")
    assert site.device(0, "3g") == alices
    assert_on(site, first, alice=(1, "3g"), bob=(0, "3g"))

    node.gpud("switch day --yes --allow containers")
    assert_on(site, first, alice=(0, "3g"), bob=(0, "1g"))
    assert node.gpud("plan")["converged"]


def test_reboots_by_day_and_by_night(guest, node, site):
    first = begin(node, site, EVERY_TOOL)
    # Without the daemon, only the boot order can have the names there in time.
    node.gpud("install --no-start")
    guest.run(f"systemctl disable {DAEMON}")

    assert guest.reboot(timeout=600) == "running"
    assert_on(site, first, alice=(0, "3g"), bob=(0, "1g"))

    node.gpud("switch night --yes --allow containers")
    guest.reboot(timeout=600)
    assert_on(site, first, alice=(0, "3g"), bob=None)

    node.gpud("switch day --yes")
    assert_on(site, first, alice=(0, "3g"), bob=(0, "1g"))
