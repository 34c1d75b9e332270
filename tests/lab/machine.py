"""The QEMU process, and the line to the agent inside it."""

import os
import socket
import subprocess
import time
import uuid
from pathlib import Path
from typing import Any

from .tools import LabError, run_on_host
from .wire import decode, encode

_KERNEL_OPTIONS = (
    "console=ttyS0 quiet systemd.show_status=yes panic=-1 mitigations=off nokaslr "
    "cryptomgr.notests init_on_alloc=0 audit=0 tsc=reliable no_timer_check"
)


class Machine:
    """A guest whose disk overlay, sockets and console log are in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.console_log = folder / "console.log"
        self._process: subprocess.Popen | None = None
        self._agent: socket.socket | None = None
        self._received = b""

    def is_running(self) -> bool:
        try:
            self._connect("monitor").close()
        except OSError:
            return False
        return True

    def start(self, image: Path, outlive_caller: bool) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        overlay = self.folder / "overlay.qcow2"
        run_on_host("qemu-img", "create", "-fqcow2", "-Fraw", "-b", image / "root.img", overlay)
        command = [
            *(() if outlive_caller else ("setpriv", "--pdeathsig", "KILL")),
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-nic", "none"),
            *("-accel", "tcg,thread=multi", "-cpu", "qemu64", "-smp", "2", "-m", "2048"),
            *("-kernel", image / "kernel", "-initrd", image / "initramfs"),
            *("-append", _KERNEL_OPTIONS),
            *("-drive", f"file={overlay},if=virtio,cache=unsafe"),
            *("-serial", f"file:{self.console_log}"),
            *("-monitor", f"unix:{self.folder / 'monitor'},server=on,wait=off"),
            *("-chardev", f"socket,id=agent,path={self.folder / 'agent'},server=on,wait=off"),
            *("-device", "virtio-serial,max_ports=2", "-device", "virtserialport,chardev=agent"),
        ]
        qemu_log = self.folder / "qemu.log"
        with qemu_log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        deadline = time.monotonic() + 30
        while not self.is_running():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self._process.kill()
                raise LabError(f"QEMU did not start:\n{qemu_log.read_text()}")
            time.sleep(0.1)

    def stop(self) -> None:
        self.disconnect()
        if self.is_running():
            with self._connect("monitor") as monitor:
                monitor.sendall(b"quit\n")
                while monitor.recv(4096):
                    pass
        if self._process:
            self._process.wait(30)
        for name in ("overlay.qcow2", "agent", "monitor"):
            (self.folder / name).unlink(missing_ok=True)

    def disconnect(self) -> None:
        if self._agent:
            self._agent.close()
            self._agent = None

    def ask(self, operation: str, *args: object, timeout: float = 60) -> Any:
        """Call one of agent.py's operations. What it raises there is raised here."""
        self._agent = self._agent or self._connect("agent")
        request_id = uuid.uuid4().hex
        deadline = time.monotonic() + timeout
        self._agent.settimeout(timeout)
        self._agent.sendall(encode((request_id, operation, args)))
        while True:
            # Replies to requests that timed out earlier are dropped here.
            reply = decode(self._next_line(deadline))
            if reply and reply[0] == request_id:
                _, error, result = reply
                if error:
                    raise error
                return result

    def _next_line(self, deadline: float) -> bytes:
        while b"\n" not in self._received:
            self._agent.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                received = self._agent.recv(1 << 20)
            except TimeoutError:
                raise TimeoutError(f"The guest does not answer; see {self.console_log}") from None
            if not received:
                raise LabError(f"QEMU has exited; see {self.console_log}")
            self._received += received
        line, _, self._received = self._received.partition(b"\n")
        return line

    def _connect(self, name: str) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(30)
        try:
            connection.connect(os.fspath(self.folder / name))
        except OSError:
            connection.close()
            raise
        return connection
