"""`gpud fleet install` on simulated nodes. The lab has it with real dpkg and systemd."""

import pytest

from gpud import __version__
from gpud.cli import terminal
from gpud.cli.fleet import install
from gpud.cli.fleet.simulated_installer import VERSION_FILE, SimulatedInstaller
from gpud.core.revisions import revision_of
from gpud.daemon import units
from gpud.fleet.answers import Answer
from gpud.fleet.package import Package, judged
from gpud.system.systemd.probe import read_configured
from tests.driver.support import OLD
from tests.fleet.cluster import BREAKS_A_UNIT, INSTALLED
from tests.fleet.test_reboots import CONSENTS, CUT, Rack
from tests.services.test_file import file

DAEMON = "gpud-reconcile.service"
UNIT = f"/etc/systemd/system/{DAEMON}"
MOTD = file("/etc/motd", "ours\n")
VERSION = f"{__version__}-1"


def service(fleet, name):
    with fleet.node(name) as node:
        found = read_configured(node.host, [DAEMON])[DAEMON]
    return found.enablement == "enabled", found.unit.running


@pytest.fixture
def answering(monkeypatch):
    def answering(*answers):
        left = [*answers]
        monkeypatch.setattr(terminal, "can_ask", lambda: True)
        monkeypatch.setattr(terminal, "agrees", lambda question: left.pop(0))

    return answering


@pytest.fixture
def upgrade(monkeypatch):
    return lambda: monkeypatch.setattr(install, "Package", lambda: Package(f"{__version__}-2"))


def test_new_nodes_get_gpud_the_file_and_the_service_and_then_need_nothing(fleet):
    fleet.write(MOTD)
    enabled_at_apply = []
    fleet.before_batch = lambda names: enabled_at_apply.extend(service(fleet, n) for n in names)
    printed = fleet.run("install", "--yes")
    assert "installing on n1, of 3 left\n\ninstalling on n[2-3], of 2 left" in printed.err
    assert fleet.batches == [["n1"], ["n2", "n3"]]
    assert enabled_at_apply == [(True, False)] * 3
    for name in ("n1", "n2", "n3"):
        assert fleet.text(name, "/etc/motd") == "ours\n"
        assert service(fleet, name) == (True, True)
    again = fleet.json("install", "--yes")
    assert (again["up_to_date"], again["installed"], again["apply"]) == (
        ["n1", "n2", "n3"],
        [],
        None,
    )


def test_a_dry_run_and_a_no_change_nothing(fleet, answering):
    fleet.write(MOTD, "n1")
    assert "--yes" in fleet.run("install", status=2).err
    assert f"install gpud-reconcile {VERSION}" in fleet.run("install", "--dry-run").out
    answering(False)
    fleet.run("install", status=3)
    assert fleet.text("n1", VERSION_FILE) is fleet.text("n1", UNIT) is None


def test_no_daemon_takes_up_a_file_that_nobody_approved(fleet, answering):
    fleet.write(MOTD, "n1")
    left_there = f"version = 1\n{file('/etc/motd', 'from the image')}"
    fleet.put("n1", INSTALLED, left_there)
    answering(True, False)
    assert "n1 awaits its file" in fleet.run("install", status=3).out
    assert service(fleet, "n1") == (True, False)
    assert fleet.on_node("n1", ["install", "--after-apply"]).status == 1
    with fleet.node("n1") as node:
        assert node.store.revisions.why_set_aside(revision_of(left_there.encode()))
    assert fleet.json("install", "--yes")["started"] == ["n1"]


def test_without_a_file_the_service_is_only_enabled(fleet, monkeypatch):
    monkeypatch.delenv("GPUD_CONFIG")
    monkeypatch.setattr("gpud.cli.invocation.DEFAULT_CONFIG", str(fleet.config))
    assert "run this with -c FILE" in fleet.run("install", "--yes", "-w", "n1").out
    assert service(fleet, "n1") == (True, False)


def test_a_file_that_fails_on_the_first_node_starts_no_daemon(fleet):
    fleet.write(BREAKS_A_UNIT, "n[1-2]")
    told = fleet.json("install", "--yes", "--allow", "restart", status=1)
    assert (told["apply"]["stopped_by"], told["awaiting_file"]) == (["n1"], ["n1", "n2"])
    assert service(fleet, "n1") == service(fleet, "n2") == (True, False)


def test_a_new_node_gets_its_driver_through_a_reboot(fleet):
    fleet.write('[driver]\nversion = "580.95.05"\n', "n1")
    told = fleet.json("install", "--yes", "--allow", "packages,reboot")
    assert told["apply"]["rebooted"] == told["apply"]["in_sync"] == told["started"] == ["n1"]


def test_a_new_node_that_does_not_come_back_stops_the_repeat(fleet, monkeypatch):
    rack, survey = Rack(fleet, 2), SimulatedInstaller.survey
    rack.looks_missed["n1"] = 1000
    words = "install", "--yes", *CONSENTS, "--boot-timeout=2m", "--max-unavailable=2"
    fleet.run(*words, status=1)
    monkeypatch.setattr(SimulatedInstaller, "survey", lambda *given: survey(*given) | {"n1": CUT})
    printed = fleet.run(*words, status=1).out
    assert "Nothing was changed, because of n1" in printed
    assert rack.serving(OLD) == ["n2"]


def test_a_daemon_that_would_restart_a_unit_is_not_started_without_that_consent(fleet):
    body = file("/etc/default/docker", "a\n", restart="docker.service")
    fleet.write(body + '[policy]\nallow = ["restart"]\n', "n1")
    source = fleet.config.read_bytes()
    fleet.on_node("n1", ["apply", "--yes", "-c", INSTALLED, "--stdin", revision_of(source)], source)
    assert "add --allow restart" in fleet.run("install", "--yes", status=1).out
    assert service(fleet, "n1") == (True, False)
    assert fleet.json("install", "--yes", "--allow", "restart")["started"] == ["n1"]


@pytest.mark.parametrize("nodes", ["n1", "n[1-2]"])
def test_no_daemon_starts_without_a_yes(fleet, answering, nodes):
    fleet.write(MOTD, nodes)
    fleet.run("apply", "--yes", "-w", "n1")
    answering(True, False)
    fleet.run("install", status=3)
    assert service(fleet, "n1") == (True, False)
    answering(True)
    fleet.run("install")
    assert service(fleet, "n1") == (True, True)


def test_the_upgrade_of_a_node_that_awaits_its_file_shows_the_reload(fleet, answering, upgrade):
    fleet.write(MOTD, "n1")
    answering(True, False)
    fleet.run("install", status=3)
    upgrade()
    assert "reloads systemd" in fleet.run("install", "--dry-run").out


def test_an_upgrade_keeps_the_nodes_file_its_options_and_a_stopped_daemon(fleet):
    fleet.write(MOTD, "n1")
    with fleet.node("n1") as node:
        old = ["/old venv/python", "-I", "-m", "gpud", "--config", '/srv/a "b" daemon%.toml']
        units.install(node.host, old, start=False)
    assert fleet.json("install", "--yes")["installed"] == ["n1"]
    assert fleet.text("n1", INSTALLED) is None
    assert ' --config "/srv/a \\"b\\" daemon%%.toml" daemon\n' in fleet.text("n1", UNIT)
    assert "old venv" not in fleet.text("n1", UNIT)
    assert service(fleet, "n1") == (True, False)


def test_an_upgrade_that_fails_on_the_first_node_goes_no_further_when_repeated(fleet, upgrade):
    fleet.write(MOTD, "n[1-2]")
    fleet.run("install", "--yes")
    fleet.put("n1", "/var/lib/gpud-reconcile/cluster.toml", "version = 1\n[[gone]]\n")
    upgrade()
    for _ in range(2):
        told = fleet.json("install", "--yes", status=1)
        assert (told["failed"], told["pending"]) == (["n1"], ["n2"])
    assert fleet.text("n2", VERSION_FILE) == VERSION


def test_a_downgrade_needs_its_option(fleet):
    fleet.write("", "n1")
    fleet.put("n1", VERSION_FILE, f"{__version__}-10")
    assert "would be a downgrade" in fleet.run("install", "--yes", status=1).out
    assert fleet.text("n1", VERSION_FILE) == f"{__version__}-10"
    assert "downgrade gpud" in fleet.run("install", "--yes", "--downgrade").out
    assert fleet.text("n1", VERSION_FILE) == VERSION


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        ({"program": "gpud version v0.5.1"}, "install"),
        ({"program": "gpud 0.2.0"}, "upgrade"),
        ({"program": "gpud 0.3.0"}, "upgrade"),
        ({"package": "0.3.0-9"}, "upgrade"),
        ({"package": "0.3.0-10", "program": "gpud 0.3.0"}, "keep"),
        ({"package": "0.3.0-10"}, "install"),
        ({"package": "0.3.0-10", "program": "gpud 0.4.0"}, "downgrade"),
        ({"program": "gpud 0.10.0"}, "downgrade"),
        ({"package": "1:0.1~site"}, "downgrade"),
        ({"architecture": "arm64"}, "it is arm64"),
        ({"architecture": ""}, "no dpkg"),
        ({"python": "3.8.2-0ubuntu2"}, "Python 3.8"),
        ({"python": "3.14.0-1"}, "Python 3.14"),
        ({"python": ""}, "no Python"),
    ],
)
def test_what_the_package_means_for_a_node(found, verdict):
    usual = {"architecture": "amd64", "python": "3.10.6-1~22.04", "package": "", "program": ""}
    package = Package("0.3.0-10", "amd64", ("3.10", "3.14"))
    answer = judged(Answer(usual | found), package, may_downgrade=False)
    assert verdict in (answer.trouble.reason if answer.trouble else answer.result["action"])


def test_bad_usage_reaches_no_node(fleet):
    fleet.write("")
    assert "make deb" in fleet.run("install", "nothing.deb", "--yes", status=2).err
    assert "--program" in fleet.run("install", "--program", "x", "--yes", status=2).err
    assert "no consent" in fleet.run("install", "--allow", "x", "--yes", status=2).err
    assert not (fleet.folder / "fleet").exists()
