"""The QEMU process, and the line to the agent inside it."""

import json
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
    "cryptomgr.notests init_on_alloc=0 audit=0 apparmor=0 tsc=reliable no_timer_check "
    # A guest that has locked up reboots, or every later scenario would sit out its timeouts.
    "softlockup_panic=1 watchdog_thresh=30 "
    # At fixed addresses, QEMU translates a program once instead of at each start.
    "norandmaps"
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
            # Emulating one CPU needs no barriers, and leaves a core for a second guest.
            *("-accel", "tcg,thread=single", "-cpu", "qemu64", "-smp", "1", "-m", "2048"),
            *("-kernel", image / "kernel", "-initrd", image / "initramfs"),
            *("-append", _KERNEL_OPTIONS),
            *("-drive", f"file={overlay},if=virtio,cache=unsafe"),
            *("-chardev", f"file,id=console,path={self.console_log},append=on"),
            *("-serial", "chardev:console"),
            *("-qmp", f"unix:{self.folder / 'monitor'},server=on,wait=off"),
            *("-chardev", f"socket,id=agent,path={self.folder / 'agent'},server=on,wait=off"),
            *("-device", "virtio-serial,max_ports=2", "-device", "virtserialport,chardev=agent"),
        ]
        self.console_log.write_text("")
        (self.folder / "command.json").write_text(json.dumps(command, default=str))
        self._launch()

    def exit_at_next_reboot(self) -> None:
        """A fresh QEMU boots twice as fast as one that still holds the old boot's code."""
        self._tell_qemu("set-action", reboot="shutdown")

    def relaunch_after_exit(self, timeout: float) -> None:
        self._wait_for_exit(timeout)
        self._launch()

    def cut_power(self) -> None:
        """The disk keeps what the guest has sent it. What the guest had only in memory is lost."""
        if self.is_running():
            self._tell_qemu("quit")
        self._wait_for_exit(30)

    def save(self, name: str) -> None:
        """Keeps the memory and the disk as they are now, for `restore`."""
        self._tell_qemu("human-monitor-command", **{"command-line": f"savevm {name}"})

    def has_saved(self, name: str) -> bool:
        listing = ("qemu-img", "snapshot", "-lU", self.folder / "overlay.qcow2")
        return f" {name} " in run_on_host(*listing)

    def restore(self, name: str) -> None:
        self.cut_power()
        self._launch("-loadvm", name)

    def _launch(self, *options: str) -> None:
        command = [*json.loads((self.folder / "command.json").read_text()), *options]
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
        self.cut_power()
        for name in ("overlay.qcow2", "command.json", "agent", "monitor"):
            (self.folder / name).unlink(missing_ok=True)

    def _wait_for_exit(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.is_running():
            if time.monotonic() > deadline:
                raise TimeoutError(f"The guest did not shut down; see {self.console_log}")
            time.sleep(0.2)
        self.disconnect()
        if self._process:
            self._process.wait(30)

    def _tell_qemu(self, command: str, **arguments: str) -> None:
        requests = [{"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}]
        with self._connect("monitor") as monitor, monitor.makefile() as lines:
            for request in requests:
                monitor.sendall(json.dumps(request).encode())
                for reply in map(json.loads, lines):
                    # The human monitor returns its complaints as text.
                    if "error" in reply or reply.get("return"):
                        raise LabError(f"QEMU refused {request}: {reply}")
                    if "return" in reply:
                        break

    def disconnect(self) -> None:
        if self._agent:
            self._agent.close()
            self._agent = None
        self._received = b""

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
        try:
            connection.connect(os.fspath(self.folder / name))
        except OSError:
            connection.close()
            raise
        # Only now: with a timeout, connect fails at once if a busy QEMU's backlog is full.
        connection.settimeout(120)
        return connection
