"""Runs inside the guest, and answers the host's requests on a virtio serial port."""

import glob
import os
import signal
import subprocess
import threading
import time

from .wire import decode, encode

_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}


def run(command: str, timeout: float) -> tuple[int | None, bytes, bytes]:
    """The status is None after a timeout."""
    # Files, not pipes: a background process would keep a pipe open and delay the reply.
    outputs = [os.memfd_create("stdout"), os.memfd_create("stderr")]
    process = subprocess.Popen(
        ["/bin/bash", "-c", "eval $'unset LAB_COMMAND\\n'\"$LAB_COMMAND\""],
        # Kept off the command line, where pgrep -f would match the command itself.
        env={**_ENVIRONMENT, "LAB_COMMAND": command},
        cwd="/root",
        stdin=subprocess.DEVNULL,
        stdout=outputs[0],
        stderr=outputs[1],
        start_new_session=True,
    )
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        status = None
    stdout, stderr = (os.pread(fd, os.fstat(fd).st_size, 0) for fd in outputs)
    for fd in outputs:
        os.close(fd)
    return status, stdout, stderr


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: str, content: bytes, mode: int | None) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(content)
    if mode is not None:
        os.chmod(path, mode)


def nvml(state_path: str, method: str, args: tuple, kwargs: dict) -> object:
    # Imported late to keep it out of the boot.
    from tests.nvml.fake import FakeNvml

    return getattr(FakeNvml("/usr/bin", state_path, models=None), method)(*args, **kwargs)


_OPERATIONS = {operation.__name__: operation for operation in (run, read, write, nvml)}


def _answer(port: int, sending: threading.Lock, request: tuple) -> None:
    request_id, operation, args = request
    try:
        reply = encode((request_id, None, _OPERATIONS[operation](*args)))
    except Exception as error:
        reply = encode((request_id, error, None))
    with sending:
        while reply:
            reply = reply[os.write(port, reply) :]


def _serve() -> None:
    while not (ports := glob.glob("/dev/vport*")):
        time.sleep(0.1)
    port = os.open(ports[0], os.O_RDWR)
    sending = threading.Lock()
    unfinished = b""
    while True:
        received = os.read(port, 1 << 16)
        if not received:
            # The port reads as empty while no host is connected.
            time.sleep(0.2)
        *lines, unfinished = (unfinished + received).split(b"\n")
        for request in filter(None, map(decode, lines)):
            threading.Thread(target=_answer, args=(port, sending, request), daemon=True).start()


if __name__ == "__main__":
    _serve()
