"""The records of [[sysctl]]. Never change the folder: add one."""

from pathlib import Path

from gpud.core.context import Rollback
from tests.stored.test_formats import body_of
from tests.support.node import Node, actions
from tests.sysctl.support import live

FOLDER = Path(__file__).parent / "sysctl-1"


def test_the_ledger_knows_what_was_rounded_and_what_was_found():
    node = Node()
    node.state.sysctl = {
        "fs/pipe-max-size": "131072",
        "vm/dirty_bytes": "1048576",
        "vm/dirty_ratio": "0",
        "vm/swappiness": "10",
    }
    node.machine.put_file(f"{node.store.folder}/ledger.json", (FOLDER / "ledger.json").read_text())
    assert {*actions(node.plan(body_of(FOLDER)).steps)} == {"write-file"}
    node.converge("", rollback=Rollback())
    assert [live(node, path) for path in node.state.sysctl] == ["1048576", "0", "20", "33"]
