"""The list of slices, and their places in the ledger. Never change the folder: add one."""

from pathlib import Path

from gpud.sim import docker
from tests.stored.test_formats import body_of
from tests.support.node import H200, Node, actions
from tests.support.slices import LIST, named, places, run_on

FOLDER = Path(__file__).parent / "slices-1"


def restored():
    node = Node(H200, H200)
    docker.install(node.machine)
    node.machine.put_file(f"{node.store.folder}/ledger.json", (FOLDER / "ledger.json").read_text())
    assert node.restore().remaining.converged
    return node


def test_the_ledger_has_the_names_and_the_container_that_waits_for_one():
    node = restored()
    assert places(node) == {"alice": "0:3g.71gb@4", "bob": "0:2g.35gb@0"}
    assert "start-container" in actions(node.plan(named("3g=carol", gpu=1)).steps)


def test_the_ledger_has_that_docker_is_yet_to_be_looked_at_after_a_boot():
    node = restored()
    lab = run_on(node, "alice")
    docker.stop(node.state, lab)
    lab.restart_always, lab.error = True, 'could not select device driver "cdi"'
    booted = (FOLDER.with_name("slices-booted-1") / "ledger.json").read_text()
    for name in ("ledger.json", "ledger.copy.json"):
        node.machine.put_file(f"{node.store.folder}/{name}", booted)
    assert actions(node.plan(body_of(FOLDER)).steps) == ["start-container"]


def test_the_list_keeps_a_busy_slice_its_name():
    node = restored()
    node.machine.put_file(LIST, (FOLDER / "slices.json").read_text())
    node.run_job(4)
    assert node.plan(body_of(FOLDER)).converged
