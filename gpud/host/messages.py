"""Sending to or from a child. The NVML worker starts at every pass, so this imports little."""

from __future__ import annotations

import os
import pickle


def send(descriptor: int, message: object) -> None:
    body = pickle.dumps(message)
    data = len(body).to_bytes(8, "big") + body
    while data:
        data = data[os.write(descriptor, data) :]
