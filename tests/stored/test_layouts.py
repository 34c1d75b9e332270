"""A choice of a layout, and a change begun in a window. Never change the folder: add one."""

from pathlib import Path

from gpud.sim import docker
from tests.layouts.support import BERLIN, DAY, Server, time_zone
from tests.stored.test_formats import body_of
from tests.work.nodes import laid_out

FOLDER = Path(__file__).parent / "layouts-1"


def test_the_choice_holds_for_its_time_and_the_change_is_finished_after_its_window():
    with time_zone(BERLIN):
        node = laid_out(DAY)
        docker.run(node.machine, "notebook", "0:0")
        server = Server(body_of(FOLDER), node=node)
        for name in ("begun.json", "layout.json"):
            node.machine.put_file(f"{node.store.folder}/{name}", (FOLDER / name).read_text())
        assert server.at("21:30").count("2g") == 2
        assert (server.last["window"]["open"], server.last["layout"]["by"]) == (False, "switch")
        server.at("22:30")
        assert server.last["layout"]["by"] == "schedule"
