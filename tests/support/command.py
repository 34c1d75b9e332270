"""Runs gpud as a user does."""

import json
import os
import subprocess
import time

from tests.support import confined_gpud

# Keeps even a gpud that is not confined, as in a benchmark, away from the node's units.
_NO_UNITS = """#!/bin/sh
[ "$1" = show ] || exit 1
shift 4
for unit; do printf 'Id=%s\\nLoadState=not-found\\n\\n' "$unit"; done
"""
_NO_WORK = {"docker": "", "podman": "", "nvidia-ctk": "", "scontrol": 'echo "Node $4 not found"'}


class Gpud:
    def __init__(self, folder, env, program=None):
        self.folder = folder
        self.program = list(program or confined_gpud.command())
        self.config = folder / "cluster.toml"
        self.state = folder / "state"
        (folder / "systemctl").write_text(_NO_UNITS)
        (folder / "systemctl").chmod(0o755)
        # And away from its containers and its Slurm controller.
        for name, script in _NO_WORK.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        self.env = {
            **os.environ,
            **env,
            "PATH": f"{folder}:{env['PATH']}",
            "GPUD_CONFIG": str(self.config),
            "GPUD_STATE_DIR": str(self.state),
            "GPUD_LOCK": str(self.state / "lock"),
        }

    def write(self, body):
        self.config.write_text(f"version = 1\n{body}")

    def start(self, *words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self.program, *words], env=self.env, cwd=self.folder, text=True, **pipes | options
        )

    def run(self, *words, status=0):
        process = self.start(*words)
        stdout, stderr = process.communicate(timeout=120)
        assert "Traceback" not in stderr
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(words, status, stdout, stderr)

    def json(self, *words, status=0):
        return json.loads(self.run(*words, "--json", status=status).stdout)


def eventually(condition, seconds=60):
    """The bound only keeps a broken test from hanging; it is no speed goal."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.02)
    return value
