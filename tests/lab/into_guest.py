"""`python -m tests.lab.into_guest FOLDER LINE` stands in for ssh, since a guest has no network."""

import sys
from pathlib import Path

from .guest import Guest
from .machine import Machine
from .releases import DEBIAN_12

_PIECE = 1 << 17


def upload(guest, path, data):
    """The agent is slow with long messages."""
    guest.run(f"rm -rf {path}.d; mkdir -p {path}.d")
    for start in range(0, len(data) or 1, _PIECE):
        guest.write(f"{path}.d/{start:012}", data[start : start + _PIECE])
    guest.run(f"cat {path}.d/* >{path} && rm -r {path}.d")


if __name__ == "__main__":
    folder, line = sys.argv[1:]
    guest = Guest(Machine(Path(folder)), DEBIAN_12)
    upload(guest, "/run/lab-input", sys.stdin.buffer.read())
    done = guest.run(f"{line} </run/lab-input", check=False, timeout=3000)
    print(done.stdout, end="")
    print(done.stderr, end="", file=sys.stderr)
    sys.exit(done.returncode)
