"""Simulated nodes as `gpud fleet --simulate` keeps them, and a quick way to reach them."""

import io
import json
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from unittest.mock import patch

from gpud.cli.main import main
from gpud.core.revisions import revision_of
from gpud.fleet.answers import interpret, unreachable
from gpud.host.base import Completed
from gpud.host.local import LocalHost
from gpud.sim.folder import Folder
from tests.services.test_file import file
from tests.support.node import HANDOVER, Node

INSTALLED = "/etc/gpud/cluster.toml"
# Nothing in a plan can tell that the unit will not come back.
BREAKS_A_UNIT = file("/etc/default/docker", "crash\n", restart="docker.service")


@contextmanager
def opened(folder, name, board):
    with Folder(LocalHost(), f"{folder}/fleet/{name}", board).open(writable=True) as machine:
        yield Node(state=machine.state, name=name)


class Cluster:
    def __init__(self, folder, capsys):
        self.folder = folder
        self.config = folder / "cluster.toml"
        self.board = "h100-nvl"
        self.dead = set()
        self.batches = []
        self.before_batch = lambda names: None
        self._capsys = capsys

    def write(self, body, nodes="n[1-3]"):
        if "[[mig]]" in body and HANDOVER not in body:
            body += HANDOVER
        self.config.write_text(f'version = 1\n[groups]\nall = "{nodes}"\n{body}')

    def run(self, *words, status=0):
        self.batches.clear()
        returned = main(["fleet", *words, "--simulate", self.board])
        printed = self._capsys.readouterr()
        assert returned == status, printed.out + printed.err
        return printed

    def json(self, *words, status=0):
        return json.loads(self.run(*words, "--json", status=status).out)

    def node(self, name):
        return opened(self.folder, name, self.board)

    def text(self, name, path):
        with self.node(name) as node:
            return node.machine.text(path)

    def put(self, name, path, text):
        with self.node(name) as node:
            node.machine.put_file(path, text)

    def apply_on(self, name, body):
        """As another administrator's rollout does. Returns the revision."""
        source = f"version = 1\n{body}".encode()
        words = ["apply", "--yes", "-c", INSTALLED, "--stdin", revision_of(source)]
        assert self.on_node(name, words, source).status == 0
        return revision_of(source)

    def ask(self, names, words, stdin=b"", deadline=None):
        if "--yes" in words:
            self.batches.append(list(names))
            self.before_batch(names)
        return {name: self._answer(name, words, stdin) for name in names}

    def on_node(self, name, words, stdin=b""):
        state = f"{self.folder}/fleet/{name}"
        options = ["--simulate", self.board, "--node", name, "--state-dir", state]
        with (
            patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
        ):
            return Completed(main([*words, *options, "--json"]), out.getvalue(), err.getvalue())

    def _answer(self, name, words, stdin):
        if name in self.dead:
            return unreachable(f"ssh: connect to host {name} port 22: No route to host")
        return interpret(name, self.on_node(name, words, stdin))
