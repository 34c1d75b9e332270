import json
from contextlib import nullcontext

import pytest

from gpud.cli import main
from gpud.cli.invocation import Invocation
from gpud.host.files import explained
from tests.support.node import Node


@pytest.fixture
def node():
    return Node()


@pytest.fixture
def run(node, tmp_path, monkeypatch, capsys, unforked):
    """A command in this process, on `node`. With --json it returns the parsed answer."""
    monkeypatch.setattr(Invocation, "store", lambda call, writable=False: nullcontext(node.store))
    monkeypatch.setenv("GPUD_CONFIG", str(tmp_path / "cluster.toml"))
    monkeypatch.setenv("GPUD_STATE_DIR", str(tmp_path / "state"))

    def run(*words, body=None, status=0):
        if body is not None:
            (tmp_path / "cluster.toml").write_text(f"version = 1\n{body}")
        returned = main.main(["--node", "dgx01", *words])
        printed = capsys.readouterr()
        assert returned == status, printed.out + printed.err
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err * status

    return run


@pytest.fixture
def without_root(node, monkeypatch):
    """Call it, and what has mode 0600 can no longer be read."""
    read = node.host.read

    def read_if_open(path, limit=-1):
        info = node.host.stat(path)
        with explained("read", path):
            if info and not info.mode & 0o004:
                raise PermissionError(13, "Permission denied")
        return read(path, limit)

    return lambda: monkeypatch.setattr(node.host, "read", read_if_open)
