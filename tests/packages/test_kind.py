"""[[package]] on the simulated apt and dnf."""

import pytest

from gpud.core.context import Rollback
from gpud.sim import dgx_os, docker, package_db, units
from gpud.sim.package_model import SimPackage
from gpud.system.packages.manager import find_manager
from gpud.system.packages.script_units import units_in
from tests.driver.support import BASE, NEW, OLD, driver, racked, reasons
from tests.support.node import Crash, Node, actions, only_blocker, parse

from .support import package, plain, put_in

YES, ALL = ["packages"], ["packages", "restart", "prune"]
both = pytest.mark.parametrize("manager", ["apt", "dnf"])


def held(node):
    return [each.name for each in find_manager(node.host).installed(node.host) if each.held]


def publish(monkeypatch, *packages):
    monkeypatch.setattr(package_db, "CATALOGUE", [*package_db.CATALOGUE, lambda state: packages])


def the_change(plan):
    [step] = [step for step in plan.steps if step.action == "change-packages"]
    return step


@both
def test_all_entries_make_one_transaction_that_the_plan_spells_out(manager):
    node = plain(manager, "htop=3.2.2", "ntp", "jq=1.6")
    body = package("chrony", "htop=3.0.*") + package("jq=1.7.1", hold=True)
    plan = node.plan(body, allow=ALL)
    step = the_change(plan)
    assert step.summary == (
        "install chrony 4.5-1; downgrade htop from 3.2.2-2 to 3.0.5-7; upgrade jq from 1.6-2 to "
        "1.7.1-3, libjq1 from 1.6-2 to 1.7.1-3; remove ntp 1:4.2.8-1"
    )
    assert "the package ntp" in map(str, step.harms)
    assert node.changes() == []
    assert actions(node.converge(body, allow=ALL, approved=plan)) == [
        "change-packages",
        "hold-package",
    ]
    assert held(node) == ["jq"]
    node.forget_changes()
    assert (node.converge(body, allow=ALL), node.changes()) == ([], [])


@both
def test_only_what_was_named_is_marked_as_wanted(manager):
    node = plain(manager)
    node.converge(package("jq"), allow=YES)
    assert node.state.packaging.automatic == ["libjq1"]


def test_a_package_without_a_version_is_never_upgraded():
    assert plain("apt", "htop=3.0.5").plan(package("htop")).converged


@both
def test_a_misspelt_name_costs_one_refresh_and_holds_up_nothing_else(manager):
    node = plain(manager)
    node.state.packaging.dead_repository = True
    body = package("htpo", "jq", "htop=9")
    assert "apply with --allow packages" in {
        why.fix for _, why in node.apply(body).remaining.blocked
    }
    assert node.changes() == []
    for _ in range(2):
        left = dict(node.apply(body, allow=YES).remaining.blocked)
    assert left["package[htpo]"].reason.startswith("no repository offers htpo (the last refresh")
    assert "htop 9, only 3.2.2-2, 3.0.5-7" in left["package[htop]"].reason
    assert node.changes("refresh") == ["refresh lists"]
    assert "jq" in node.state.packages


def test_a_refresh_does_not_bring_a_removal_that_was_not_shown():
    node = plain("apt", "ntp")
    node.state.packaging.unlisted = ["chrony"]
    left = node.apply(package("chrony"), allow=ALL).remaining
    assert (
        "did not show that this disrupts ntp.service, the package ntp" in only_blocker(left).reason
    )
    assert node.changes() == ["refresh lists"]
    node.converge(package("chrony"), allow=ALL)


@both
def test_lists_that_name_a_withdrawn_file_are_refreshed_by_the_next_apply(manager):
    node = plain(manager)
    node.state.packaging.withdrawn = node.state.packaging.still_listed = ["htop=3.2.2"]
    assert "refreshes them" in only_blocker(node.apply(package("htop"), allow=YES).remaining).fix
    node.converge(package("htop"), allow=YES)
    assert node.state.packages["htop"] == "3.0.5-7"


def test_a_declared_repository_is_written_before_the_refresh_however_fresh_the_lists():
    node = plain()
    node.host.run(["apt-get", "update"], 1)
    node.forget_changes()
    node.state.packaging.unlisted = ["htop"]
    path = "/etc/apt/sources.list.d/site.list"
    node.converge(package("htop") + f'[[file]]\npath = "{path}"\ncontent = "deb x"', allow=YES)
    assert node.changes() == [f"write {path}", "refresh lists", "install htop 3.2.2"]


def test_the_restart_of_a_running_service_needs_its_consent():
    node = plain("apt", "chrony=4.2")
    blocker = only_blocker(node.apply(package("chrony=4.5"), allow=YES).remaining)
    assert (blocker.fix, node.changes()) == ("apply with --allow restart", [])
    node.systemctl("stop", "chrony.service")
    node.converge(package("chrony=4.5"), allow=YES)


def test_a_unit_that_a_script_restarts_counts_too():
    node = plain("apt", "chrony", "htop=3.0.5")
    script = "# stop ntp\nif true; then\n  invoke-rc.d --quiet chrony restart || true\nfi\n"
    node.machine.put_file("/var/lib/dpkg/info/htop.postinst", script)
    step = the_change(node.plan(package("htop=3.2.2"), allow=ALL))
    assert step.reason.endswith("; its scripts may restart chrony.service")


@pytest.mark.parametrize(
    ("script", "unit"),
    [
        ("deb-systemd-invoke $_dh_action 'a.target' 'data.mount' >/dev/null || true", "data.mount"),
        ("systemctl try-restart \\\n    docker", "docker.service"),
        ('UNIT="docker.service"\nsystemctl stop "${UNIT}"', "docker.service"),
        (
            'all="a"\nall="$all slurmd"\nfor s in $all; do service $s restart; done',
            "slurmd.service",
        ),
        ("systemctl restart dbus", "dbus.service"),
    ],
)
def test_the_ways_in_which_a_script_names_a_unit(script, unit):
    assert unit in units_in(script)


def test_the_stop_that_dbus_keeps_for_its_removal_does_not_block_its_upgrade():
    script = 'if [ "$1" = remove ]; then\n deb-systemd-invoke stop dbus.socket dbus.service\nfi'
    assert "dbus.service" not in units_in(script)
    assert "dbus.service" in units_in(script, for_good=True)


@both
def test_a_restart_in_the_scripts_that_come_in_is_planned_before_they_run(manager, monkeypatch):
    def restart(machine, package):
        units.start(machine, docker.UNIT, restart=True)

    hook = SimPackage("hook", "1-1", configure=restart, script="systemctl restart docker")
    publish(monkeypatch, hook)
    node, body = plain(manager), package("hook")
    docker.install(node.machine)
    docker.run(node.machine, "trainer")
    node.forget_changes()
    (_, first), _ = node.apply(body, allow=ALL).remaining.blocked
    assert "the scripts of hook 1-1 may restart docker.service" in first.reason
    second = only_blocker(node.apply(body, allow=ALL).remaining)
    assert ("trainer" in second.reason, second.fix) == (True, "apply with --allow containers")
    assert node.changes() == []
    node.converge(body, allow=[*ALL, "containers"])


@both
def test_a_refresh_does_not_bring_an_upgrade_that_was_not_shown(manager):
    node = plain(manager, "libjq1=1.6")
    node.state.packaging.unlisted = ["jq"]
    left = node.apply(package("jq"), allow=ALL).remaining
    assert "did not show that this disrupts libjq1 1.6-2" in only_blocker(left).reason
    assert node.changes() == ["refresh lists"]
    node.converge(package("jq"), allow=ALL)


def test_a_plan_that_only_waited_for_the_package_manager_approves_no_transaction():
    node = plain()
    node.state.locks["/var/lib/dpkg/lock-frontend"] = 7
    plan = node.plan(package("htop"), allow=YES)
    node.state.locks.clear()
    left = node.apply(package("htop"), allow=YES, approved=plan).remaining
    assert (only_blocker(left).fix, node.changes()) == ("apply again to see the new plan", [])


def test_nothing_is_installed_between_the_proof_of_a_driver_and_its_reboot():
    site, body = racked(), BASE + driver()
    site.apply(body, should_stop=lambda: site.state.driver_on_disk == NEW)
    body += package("htop")
    left = site.apply(body, allow=["packages"]).remaining
    assert reasons(left, "package[htop]") == "a change of the driver is under way"
    assert site.apply(body).rebooting
    assert "htop" not in site.state.packages
    assert site.daemon_settles(allow=["packages"]).converged


@pytest.mark.parametrize(
    ("entries", "name", "section"),
    [
        ("", "nvidia-fabricmanager-570", "[fabricmanager]"),
        (driver(OLD), "libnvidia-nscq-570", "[driver]"),
        (driver(OLD, 'network = "jq"'), "libjq1", "[driver]"),
    ],
)
def test_what_another_section_would_put_back_is_not_removed(entries, name, section):
    site = racked()
    put_in(site.node, "jq")
    plan = site.plan(BASE + entries + package(name, state="absent"), allow=[*ALL, "drain"])
    assert reasons(plan, f"package[{name}]").endswith(f"which {section} keeps")


def test_a_companion_of_the_driver_that_is_on_its_way_out_is_not_installed():
    site = racked()
    del site.state.packages["libnvidia-nscq-570"]
    plan = site.plan(BASE + driver() + package("libnvidia-nscq-570"))
    assert "must match the NVIDIA driver" in reasons(plan, "package[libnvidia-nscq-570]")


@both
def test_someone_elses_hold_is_neither_overridden_nor_released(manager):
    node = plain(manager, "jq=1.6", "htop=3.0.5")
    find_manager(node.host).hold(node.host, ["libjq1", "htop"])
    left = dict(node.apply(package("jq=1.7.1", "htop=3.2.2"), allow=ALL).remaining.blocked)
    assert "libjq1" in left["package[jq]"].reason
    assert left["package[htop]"].reason == "someone else holds htop 3.0.5-7"
    node.converge(package("htop", hold=False), allow=ALL)
    assert sorted(held(node)) == ["htop", "libjq1"]


@both
def test_gpuds_own_hold_follows_the_version_and_goes_with_the_key(manager):
    node = plain(manager)
    for version in ("3.0.5", "3.2.2"):
        node.converge(package(f"htop={version}", hold=True), allow=YES)
        assert held(node) == ["htop"]
    node.converge(package("htop"), allow=YES)
    assert held(node) == []


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (package("nvidia-utils-575-server", state="absent"), "must match the NVIDIA driver"),
        (package("nvidia-fabricmanager-570"), "must match the NVIDIA driver"),
        (package("linux-image-6.8.0-1", state="absent"), "a part of the running kernel"),
        (package("gpud-reconcile", state="absent"), "gpud's own package"),
        (package("bash", state="absent"), "cannot do without"),
        (package("systemd", state="absent"), "the node boots by"),
        (package("chrony", "ntp"), "remove ntp, against cluster.toml:2"),
        (package("jq") + package("libjq1", state="absent"), "libjq1"),
    ],
)
def test_no_consent_covers_these(body, said, monkeypatch):
    node = Node(state=dgx_os.build("dgx-h200"))
    put_in(node, "ntp")
    node.state.packages |= {"linux-image-6.8.0-1": "6.8.0-1.1", "gpud-reconcile": "0.3.0"}
    node.state.packages["systemd"] = "255.4-1"
    read = node.host.read
    release = {"/proc/sys/kernel/osrelease": b"6.8.0-1\n"}
    monkeypatch.setattr(
        node.host, "read", lambda path, *more: release.get(path) or read(path, *more)
    )
    left = node.apply(body, allow=[*ALL, "kill", "drain", "containers"]).remaining
    assert said in only_blocker(left).reason
    assert node.changes() == []


@pytest.mark.parametrize("body", [package("htop"), package("bash", hold=True)])
def test_it_waits_while_the_package_manager_runs(body):
    node = plain()
    node.state.locks["/var/lib/dpkg/lock-frontend"] = 7
    assert only_blocker(node.plan(body, allow=YES)).waiting


def test_a_script_that_fails_is_quoted_and_its_package_can_still_be_removed():
    node = plain()
    node.state.packaging.failing = ["htop"]
    blocker = node.apply(package("htop"), allow=YES).remaining.blocked[0][1]
    assert "htop: cannot create /var/lib/htop/state" in blocker.reason
    assert "finish installing htop" in node.plan(package("jq"), allow=YES).steps[1].summary
    node.converge(package("htop", state="absent"), allow=YES)
    assert "htop" not in node.state.packages


def test_a_transaction_that_a_power_cut_ended_is_finished():
    node = plain()

    def cut(what):
        if what.startswith("install"):
            raise Crash

    node.machine.after_change = cut
    with pytest.raises(Crash):
        node.apply(package("jq", "htop"), allow=YES)
    node.end_faults()
    assert node.state.packaging.half_done
    node.converge(package("jq", "htop"), allow=YES)
    assert not node.state.packaging.half_done


@both
def test_its_unit_and_its_file_follow_in_the_same_apply(manager):
    node = plain(manager)
    body = package("chrony") + (
        '[[file]]\npath = "/etc/chrony/chrony.conf"\ncontent = "server a"\nrestart = "chrony"\n'
        '[[unit]]\nname = "chrony"\nstate = "running"\nenabled = true\n'
        "override.Service = { Nice = 5 }\n"
    )
    plan = node.plan(body, allow=ALL)
    assert plan.warnings == ()
    node.converge(body, allow=ALL, approved=plan)
    assert node.machine.text("/etc/chrony/chrony.conf") == "server a"
    assert node.state.units["chrony.service"].started_with["Nice"] == ["5"]


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_file_whose_owner_the_package_brings_replaces_only_the_packages_own(
    is_edited, monkeypatch
):
    from gpud.sim.host import _ACCOUNTS

    def add_user(machine, package):
        monkeypatch.setitem(_ACCOUNTS, "munge", 990)

    publish(monkeypatch, SimPackage("munge", "1-1", conffiles={"/etc/m": "x"}, configure=add_user))
    node = plain()
    body = package("munge") + '[[file]]\npath = "/etc/m"\ncontent = "key"\nowner = "munge"\n'

    def edit(what):
        if is_edited and "brought-by-packages" in what:
            node.machine.clock += 1
            node.machine.put_file("/etc/m", "by hand")

    node.machine.after_change = edit
    assert node.apply(body, allow=YES).remaining.converged != is_edited
    found = node.machine.text("/etc/m"), node.state.files["/etc/m"].uid
    assert found == (("by hand", 0) if is_edited else ("key", 990))


def test_a_module_that_no_package_brings_is_blocked_after_the_transaction():
    node, body = plain(), package("htop") + '[[kernel_module]]\nname = "no_such"\n'
    assert actions(node.plan(body, allow=YES).steps)[:2] == ["change-packages", "load-module"]
    assert "has no module" in only_blocker(node.apply(body, allow=YES).remaining).reason


@both
def test_prune_removes_only_what_gpud_installed_and_nothing_else_needs(manager):
    node = plain(manager, "chrony")
    node.converge(package("chrony", "htop", "libjq1", hold=True), allow=YES)
    put_in(node, "jq")
    assert len(node.plan("").orphans) == 3
    outcome = node.apply("", allow=ALL)
    assert outcome.remaining.converged
    assert node.changes("uninstall") == ["uninstall htop"]
    assert "package[libjq1]: it stays as it is, since jq needs it" in outcome.warnings
    assert (held(node), node.store.load_ledger().records) == ([], {})


@both
def test_a_rollback_brings_back_versions_and_what_went_along(manager):
    node = plain(manager, "ntp", "jq=1.6", "htop")
    before = dict(node.state.packages)
    node.converge(
        package("chrony", "jq=1.7.1", hold=True) + package("htop", state="absent"), allow=ALL
    )
    node.converge("", allow=["packages", "restart"], rollback=Rollback())
    assert (node.state.packages, held(node)) == (before, [])


def test_a_rollback_says_that_a_version_which_is_gone_stays():
    node = plain("apt", "htop=3.0.5")
    node.converge(package("htop=3.2.2"), allow=YES)
    node.state.packaging.withdrawn = ["htop=3.0.5"]
    left = node.apply("", allow=YES, rollback=Rollback()).remaining
    assert left.converged
    assert "no repository offers htop 3.0.5-7" in left.stays[0][1]


@pytest.mark.parametrize("names", ['"jq htop = 3"', '["jq, htop==3", "jq"]', '[" jq", "htop=3 "]'])
def test_ordinary_spellings_mean_the_same(names):
    [entry] = parse(f"[[package]]\nnames = {names}").desired("dgx01").entries
    assert entry.versions == {"jq": None, "htop": "3"}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (package("htop-"), "is not a package"),
        (package("--purge"), "is not a package"),
        (package("lib*"), "is not a package"),
        (package("htop>=3"), "is not a package"),
        (package("a.deb"), "is a file"),
        (package(), "at least one"),
        (package("a=1", "a=2"), "two versions"),
        (package("a=1", state="absent"), "has no version"),
        (package("a") + package("a", state="absent"), "the package a"),
    ],
)
def test_bad_entries_are_refused(body, said):
    with pytest.raises(Exception, match=said):
        parse(body).desired("dgx01")


def test_a_long_transaction_is_listed_in_full(monkeypatch):
    parts = [SimPackage(f"part{number}", "1-1") for number in range(10)]
    publish(monkeypatch, *parts, SimPackage("whole", "2-1", tuple(each.name for each in parts)))
    step = the_change(plain().plan(package("whole"), allow=YES))
    assert step.summary.startswith("install whole 2-1, part0 1-1")
    assert all(f"+{each.name} 1-1" in step.edits[0].diff for each in parts)
