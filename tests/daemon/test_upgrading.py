"""The daemon, when its own files are replaced in the middle of a pass."""

import signal
from types import SimpleNamespace

import gpud
from gpud.daemon.passes import Passed
from gpud.daemon.service import serve
from gpud.host.local import LocalHost


def test_it_starts_no_further_step_and_exits_without_sleeping(tmp_path, monkeypatch):
    installed = tmp_path / "__init__.py"
    installed.write_text("old")
    monkeypatch.setattr(gpud, "__file__", str(installed))
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    told_to_stop, logged = [], []

    def run(reloaded, stopping):
        told_to_stop.append(stopping())
        # As pip does, before it writes the new files.
        installed.unlink()
        told_to_stop.append(stopping())
        return Passed("in sync", 86400, frozenset())

    passes = SimpleNamespace(run=run, source=SimpleNamespace(file="cluster.toml", node="dgx01"))
    log = SimpleNamespace(info=lambda event, **fields: logged.append((event, fields)))
    serve(LocalHost(), str(tmp_path / "state"), passes, log)
    assert told_to_stop == [False, True]
    assert logged[-1] == ("stopped", {"why": "gpud has been upgraded"})
