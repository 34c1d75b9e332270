"""Ledgers from the middle of a change of Gres=. Never change the folder: add one."""

from pathlib import Path

from tests.support.node import Crash, actions
from tests.work.cluster import DAY, NODES_CONF, OLD, Site

FOLDER = Path(__file__).parent / "gres-1"


def kill_after(node, change):
    def watch(what):
        if what == change:
            node.end_faults()
            raise Crash

    node.machine.after_change = watch


def with_stored_ledger(node, name):
    for path in [path for path in node.state.files if "/ledger." in path]:
        del node.state.files[path]
    node.machine.put_file(f"{node.store.folder}/ledger.json", (FOLDER / name).read_text())


def test_the_controller_reloads_the_file_that_it_had_written():
    site = Site(version=OLD)
    site.switch("dgx01", DAY)
    kill_after(site.head, f"write {NODES_CONF}")
    site.turn("login1")
    with_stored_ledger(site.head, "controller.json")
    assert actions(site.plan("login1").steps)[0] == "reload-controller"
    site.settle(1)
    assert site.serves("dgx01")


def test_a_dynamic_node_that_was_deleted_comes_back():
    site = Site(dynamic=True)
    kill_after(site.nodes["dgx01"], "delete node")
    site.switch("dgx01", DAY)
    with_stored_ledger(site.nodes["dgx01"], "dynamic.json")
    site.turn("dgx01")
    assert site.serves("dgx01")
