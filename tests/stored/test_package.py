"""The records of [[package]]. Never change the folder: add one."""

from pathlib import Path

from gpud.core.context import Rollback
from tests.packages.support import plain
from tests.stored.test_formats import body_of

FOLDER = Path(__file__).parent / "package-1"


def test_the_ledger_knows_what_was_found_and_what_went_along():
    node = plain("apt", "chrony", "jq")
    node.state.held = ["chrony", "jq"]
    node.machine.put_file(f"{node.store.folder}/ledger.json", (FOLDER / "ledger.json").read_text())
    assert node.plan(body_of(FOLDER)).converged
    node.converge("", allow=["packages", "restart"], rollback=Rollback())
    assert (node.state.packages, node.state.held) == (
        plain("apt", "ntp", "jq=1.6").state.packages,
        [],
    )
