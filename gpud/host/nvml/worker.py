"""The child's side of an NVML session: answers requests until its input ends."""

from __future__ import annotations

import os
import pickle
import sys
from contextlib import suppress

from gpud.host.errors import HostError
from gpud.host.messages import send
from gpud.host.nvml.binding import PynvmlDriver


def serve() -> None:
    # The library may print, and its text must not land among the replies.
    replies = os.dup(1)
    os.dup2(2, 1)
    driver = None
    with suppress(BrokenPipeError):
        while sys.stdin.buffer.read(8):
            operation, args, kwargs = pickle.load(sys.stdin.buffer)
            try:
                driver = driver or PynvmlDriver()
                outcome = operation(driver, *args, **kwargs)
            except HostError as error:
                outcome = error
            except Exception as error:
                outcome = HostError(f"NVML failed with {error!r}", "report this as a bug in gpud")
            send(replies, outcome)
    if driver:
        driver.close()
