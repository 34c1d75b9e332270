"""Nodes that run gpud 0.2.0, played back from what that release really answered.

To record again, name a copy of its source in GPUD_TEST_OLDER and run test_versions.py.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from gpud.host.base import Completed

RECORDINGS = Path(__file__).parents[1] / "stored/fleet-0.2.0"
SOURCE = os.environ.get("GPUD_TEST_OLDER")


class Older:
    """It knows no command but the next one that was recorded."""

    def __init__(self, fleet, recording, names):
        self._fleet, self._names = fleet, names
        self._path = RECORDINGS / f"{recording}.json"
        self._talk = [] if SOURCE else json.loads(self._path.read_text())
        self._on_newer_node, fleet.on_node = fleet.on_node, self._on_node
        self.commands = []

    def _on_node(self, name, words, stdin=b""):
        if name not in self._names:
            return self._on_newer_node(name, words, stdin)
        if SOURCE:
            self._record(name, words, stdin)
        said = self._talk[len(self.commands)]
        self.commands.append(words[0])
        assert (name, _without_approvals(words)) == (said["node"], said["words"].split(" "))
        if "--approved" in words:
            assert self._approval(name) in words[words.index("--approved") + 1].split(",")
        stdout = f"{said['version']}\n{json.dumps(said['result'], indent=2)}"
        return Completed(said["status"], stdout, "")

    def _approval(self, name):
        told = [each["result"] for each in self._talk[: len(self.commands)] if each["node"] == name]
        return [each["approval"] for each in told if "approval" in each][-1]

    def _record(self, name, words, stdin):
        def run(*words):
            command = [sys.executable, "-m", "gpud", *words]
            return subprocess.run(command, cwd=SOURCE, input=stdin, capture_output=True)

        folder = str(self._fleet.folder)
        options = ["--simulate", self._fleet.board, "--node", name, "--json"]
        ran = run(*options, "--state-dir", f"{folder}/fleet/{name}", *words)
        self._talk.append(
            {
                "node": name,
                "words": " ".join(_without_approvals(words)),
                "version": run("--version").stdout.decode().strip(),
                "status": ran.returncode,
                "result": json.loads(ran.stdout.decode().replace(folder, "/srv")),
            }
        )
        self._path.write_text("[\n" + ",\n".join(map(json.dumps, self._talk)) + "\n]\n")


def _without_approvals(words):
    return [
        "LIST" if before == "--approved" else word
        for before, word in zip(["", *words], words, strict=False)
    ]
