"""Messages between the host and the agent: one line each, so a reboot can garble only one."""

import binascii
import pickle


def encode(message: tuple) -> bytes:
    return b"\n" + binascii.b2a_base64(pickle.dumps(message, protocol=4))


def decode(line: bytes) -> tuple | None:
    try:
        return pickle.loads(binascii.a2b_base64(line))
    except Exception:
        # Half a pickle can raise almost anything.
        return None
