"""Choosing nodes, the line that runs on each, and reading what comes back."""

import json
import subprocess

import pytest
from ClusterShell import NodeSet
from ClusterShell.NodeUtils import GroupResolver, GroupSource

from gpud import __version__
from gpud.fleet import targets
from gpud.fleet.answers import interpret
from gpud.fleet.shell import remote_command
from gpud.host.base import Completed

GROUPS = {"train": frozenset({"dgx1", "dgx2", "dgx10"}), "spare": frozenset()}


@pytest.fixture(autouse=True)
def site_groups(monkeypatch):
    source = GroupSource("site", {"rack1": "dgx[1-3]", "train": "other"})
    monkeypatch.setattr(NodeSet, "RESOLVER_STD_GROUP", GroupResolver(source))


@pytest.mark.parametrize(
    ("wanted", "excluded", "nodes"),
    [
        (["@Train,@spare"], [], "dgx1 dgx2 dgx10"),
        (["@rack1!@train"], [], "dgx3"),
        (["@site:train", "DGX[08-09]"], ["dgx09"], "dgx08 other"),
        (["dgx1.example.org"], [], "dgx1.example.org"),
    ],
)
def test_the_files_groups_come_before_clustershells(wanted, excluded, nodes):
    assert targets.choose(wanted, excluded, GROUPS) == nodes.split()


@pytest.mark.parametrize(
    ("wanted", "excluded", "said"),
    [
        (["@trian"], [], 'did you mean "@train"'),
        (["@nowhere:x"], [], "cannot look up"),
        (["dgx[1-"], [], "not a hostlist"),
        (["dgx[1-999999999]"], [], "100,000"),
        (["-v"], [], "not a node's name"),
        (["dgx1 dgx2"], [], "not a node's name"),
        (["@spare"], [], "no node at all"),
        (["@train"], ["dgx01"], "leaves out no node"),
    ],
)
def test_a_doubtful_hostlist_is_refused(wanted, excluded, said):
    with pytest.raises(ValueError, match=said):
        targets.choose(wanted, excluded, GROUPS)


class Login:
    """A shell whose PATH holds stand-ins for gpud, sudo and id."""

    def __init__(self, folder):
        self.folder = folder
        self.install("id", "echo 1000")
        self.install("sudo", '[ "$1" = -n ] && shift && AS=root exec "$@"')

    def install(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def install_gpud(self, name="ours", version=f"gpud {__version__}"):
        printed = '{\\n"format": 1, "node": "n1", "seen": "%s"}'
        self.install(
            name,
            f'[ "$1" = --version ] && exec echo "{version}"\n'
            f"printf 'Welcome\\n{printed}' \"{name} $AS $# $3 $(cat)\"",
        )

    def ask(self, *, sudo=True):
        line = remote_command([str(self.folder / "ours"), "theirs"], sudo, ["plan", "a '$b'; c"])
        env = {"PATH": f"{self.folder}:/usr/bin:/bin"}
        ran = subprocess.run(
            line, shell=True, env=env, input="file", capture_output=True, text=True
        )
        return interpret("n1.example.org", Completed(ran.returncode, ran.stdout, ran.stderr))


def test_words_and_input_arrive_whole_and_sudo_is_used_unless_root(tmp_path):
    login = Login(tmp_path)
    login.install_gpud()
    login.install_gpud("theirs")
    assert login.ask().result["seen"] == "ours root 3 a '$b'; c file"
    assert login.ask(sudo=False).result["seen"].startswith("ours  3")
    login.install("id", "echo 0")
    assert login.ask().result["seen"].startswith("ours  3")


def test_what_keeps_gpud_from_running_is_named(tmp_path):
    login = Login(tmp_path)
    assert login.ask().trouble.cause == "no-gpud"
    login.install_gpud("theirs", "gpud version v0.5.1")
    assert 'its gpud says "gpud version v0.5.1"' in login.ask().trouble.reason
    login.install_gpud()
    login.install("sudo", "echo 'sudo: a password is required' >&2; exit 1")
    assert "without a password" in login.ask().trouble.fix


@pytest.mark.parametrize(
    ("ran", "cause"),
    [
        (Completed(0, json.dumps({"format": 1, "node": "n2"}, indent=2)), "other-name"),
        (Completed(0, '{\n  "format": 1,\n  "no'), "no-answer"),
        (Completed(0, '{\n"motd": "hello"}'), "no-answer"),
        (Completed(255, "", "Host key verification failed."), "unreachable"),
    ],
)
def test_only_the_nodes_own_whole_answer_counts(ran, cause):
    assert interpret("n1", ran).trouble.cause == cause


@pytest.mark.parametrize(
    ("name", "text"), [("clush.conf", "[Main]\nfanout: many"), ("topology.conf", "[routes]\na: a")]
)
def test_a_broken_clustershell_file_is_a_clear_error(gpud, name, text):
    gpud.write("")
    (gpud.folder / "clush.conf").write_text("[Main]\nssh_path: false")
    (gpud.folder / name).write_text(text.replace("[Main]", "[Main]\nssh_path: false"))
    gpud.env["CLUSTERSHELL_CFGDIR"] = str(gpud.folder)
    assert "correct clush.conf or" in gpud.run("fleet", "status", "-w", "n1", status=1).stderr
