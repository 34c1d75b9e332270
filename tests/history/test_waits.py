"""The daemon's own waits while someone sets the clock."""

import pytest

from gpud.core.backoff import FREE_REPAIRS
from tests.daemon.test_passes import Daemon

each_way = pytest.mark.parametrize("hours", [-8, -0.1, 8])


@each_way
def test_a_backoff_lasts_as_long_as_it_was_to(hours):
    daemon = Daemon()
    daemon.edit("one")
    for _ in range(FREE_REPAIRS):
        daemon.node.machine.put_file("/etc/x", "drift")
        assert daemon.after(61) == "one"
    daemon.node.machine.put_file("/etc/x", "drift")
    daemon.node.machine.clock_error = hours * 3600
    daemon.restart()
    assert (daemon.after(20), round(daemon.passed.sleep)) == ("drift", 10)
    assert daemon.after(11) == "one"


@each_way
def test_a_recent_answer_lasts_as_long_as_it_was_to(node, hours):
    reconciler = node.reconciler("", trigger="daemon")
    recent = reconciler.recent
    reconciler.plan()
    recent.answer("question", lambda: "first", node.host.monotonic(), 60)
    node.machine.clock_error = hours * 3600
    for seconds, answer in ((50, "first"), (20, "second")):
        node.host.sleep(seconds)
        reconciler.plan()
        assert recent.answer("question", lambda: "second", node.host.monotonic(), 60) == answer
