"""What a release has stored opens in every later one. Never change a folder here: add one.

Each holds a cluster.toml, and the ledger of a simulated node that was given it. The stamps of envs
are in tests/conda/stamps. interrupted-1 has whole simulated nodes, on which the release that wrote
format 1 was killed in the middle of an apply.
"""

import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from gpud.core import ledger
from gpud.sim import dgx_os
from gpud.sim.state import NodeState
from tests.properties import ldap_cases
from tests.support.node import Node, actions, parse

RUNNING = {"unit[app.service]": "app.service", "fabricmanager": "nvidia-fabricmanager.service"}
FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
each_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def stored_node():
    node = ldap_cases.equip(Node(state=dgx_os.build("dgx-h200")))
    node.systemctl("disable", "nvidia-mig-manager.service")
    dgx_os.add_service(node.machine, "app.service")
    return node


def body_of(folder):
    return (folder / "cluster.toml").read_text().removeprefix("version = 1\n")


@pytest.fixture
def node(folder):
    node = stored_node()
    node.converge(body_of(folder), allow=["restart", "packages"])
    stored = (folder / "ledger.json").read_text()
    for name in node.host.listdir(node.store.folder):
        if name.startswith("ledger."):
            node.host.remove(f"{node.store.folder}/{name}")
    for file in folder.glob("ledger.*"):
        node.host.write(f"{node.store.folder}/{file.name}", file.read_bytes())
    # The ledger speaks of these very runs, however many others the simulated node has started.
    for resource, unit in RUNNING.items():
        invocation = json.loads(stored)["records"][resource]["running"]["invocation"]
        node.state.units[unit].invocation = int(invocation, 16)
    node.forget_changes()
    return node


def test_the_present_format_is_among_them():
    assert FOLDERS[-1].name == f"format-{ledger.FORMAT}"


@each_format
def test_the_file_and_the_ledger_open_whole(folder, node):
    assert not parse(body_of(folder)).warnings
    stored, opened = json.loads((folder / "ledger.json").read_text()), node.store.load_ledger()
    assert opened.records.keys() == stored["records"].keys()
    assert [*opened.pending] == [("file[/etc/default/app]", "restart", "app.service")]
    backoff = stored["strikes" if stored["format"] == 1 else "backoff"]
    assert {name: vars(each) for name, each in opened.backoff.items()} == backoff != {}
    assert opened.warnings == ()


@each_format
def test_only_the_restart_that_is_owed_follows(folder, node):
    assert actions(node.converge(body_of(folder), allow=["restart"])) == ["restart-unit"]


@each_format
def test_mig_is_restored_from_it(folder, node):
    before = node.layout(), node.splits()
    node.reboot()
    assert node.restore().remaining.converged
    assert (node.layout(), node.splits()) == before


@each_format
def test_what_gpud_created_is_still_known_to_be_its_own(folder, node):
    # Putting that key back would take a reset, and the file no longer has the MIG instances.
    node.converge("", allow=["prune", "restart"], skip=["fabricmanager[LOG_LEVEL]"])
    assert (node.state.storage.mounts, node.state.storage.sessions) == ([], [])
    assert node.host.stat("/etc/default/app") is node.host.stat("/opt/envs/tools") is None


# The consents, and what that release itself did when it was run again.
INTERRUPTED = {
    "unit": (["restart"], ["daemon-reload", "restart app.service"]),
    "fabricmanager": (
        ["restart"],
        ["reset 0000:1b:00.0 0000:43:00.0", "start nvidia-fabricmanager.service"],
    ),
    "mig": (
        ["drain", "containers"],
        [
            "make-device-nodes",
            "start nvidia-dcgm.service",
            "start dcgm_exporter.service",
            "generate-cdi /var/run/cdi/nvidia.yaml",
            "restart-container notebook",
            "restart slurmd.service",
            "undrain",
        ],
    ),
}


@pytest.mark.parametrize("name", INTERRUPTED)
def test_every_pending_action_of_format_1_opens_and_is_completed(name):
    folder = Path(__file__).parent / "interrupted-1" / name
    node = Node(state=TypeAdapter(NodeState).validate_json((folder / "node.json").read_bytes()))
    stored = json.loads(node.host.read(f"{node.store.folder}/ledger.json"))["debts"]
    opened = node.store.load_ledger().pending
    assert [(key.resource, f"{key.action} {key.subject}".strip()) for key in opened] == [
        (each["resource"], each["action"]) for each in stored
    ]
    allow, changes = INTERRUPTED[name]
    node.converge(body_of(folder), allow=allow)
    assert node.changes() == changes
    assert node.store.load_ledger().pending == {}
