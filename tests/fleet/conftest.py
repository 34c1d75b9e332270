from functools import cache

import pytest

from gpud.cli import main
from gpud.fleet import shell
from tests.fleet.cluster import Cluster

# Building it for each command on each node would take a third of the time.
_parser = cache(main.build_parser)


@pytest.fixture
def fleet(tmp_path, monkeypatch, capsys):
    """The real commands at both ends, all in this process."""
    cluster = Cluster(tmp_path, capsys)
    monkeypatch.setenv("GPUD_CONFIG", str(cluster.config))
    monkeypatch.setenv("GPUD_STATE_DIR", str(tmp_path))
    monkeypatch.setattr(shell, "Simulated", lambda *_: cluster)
    monkeypatch.setattr(main, "build_parser", _parser)
    return cluster
