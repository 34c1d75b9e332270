import pytest

from gpud.fleet import shell
from tests.fleet.cluster import Cluster


@pytest.fixture
def fleet(tmp_path, monkeypatch, capsys, unforked):
    """The real commands at both ends, all in this process."""
    cluster = Cluster(tmp_path, capsys)
    monkeypatch.setenv("GPUD_CONFIG", str(cluster.config))
    monkeypatch.setenv("GPUD_STATE_DIR", str(tmp_path))
    monkeypatch.setattr(shell, "Simulated", lambda *_: cluster)
    return cluster
