"""The time between two looks at a node. For simulated nodes it passes at once."""

from __future__ import annotations

from gpud.cli.invocation import Invocation

SETTLING_SECONDS = 120.0
"""sshd answers early in a boot, before Slurm, the mounts and the boot's package jobs are done."""
_PAUSE = 10.0


class Patience:
    def __init__(self, call: Invocation) -> None:
        self._call = call
        self._skipped = 0.0

    def now(self) -> float:
        return self._skipped if self._call.board else self._call.local.monotonic()

    def pause(self) -> None:
        if self._call.board:
            # Nothing there ends by itself, so a few looks tell as much as many.
            self._skipped += SETTLING_SECONDS / 2
        else:
            self._call.local.sleep(_PAUSE)
