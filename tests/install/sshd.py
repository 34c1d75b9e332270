"""Real OpenSSH servers on loopback, each in front of a simulated node."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.command import eventually

BOARD = "dgx-h200"
CHECKOUT = Path(__file__).parents[2]


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Site:
    """Keys, servers and client settings of its own. Its ssh can reach nothing else."""

    def __init__(self, folder):
        self.sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert self.sshd, "these tests start OpenSSH servers: install openssh-server"
        if os.geteuid() == 0:
            # sshd insists on it, and its service would make it.
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        self.folder = folder
        self.ports = {}
        self.servers = {}
        for key in ("host_key", "user_key"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "known_hosts").write_text(f"node {(folder / 'host_key.pub').read_text()}")

    def start(self, name):
        home = self.folder / name
        (home / "bin").mkdir(parents=True, exist_ok=True)
        port = _free_port()
        path = f"{home}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
        (home / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {self.folder}/host_key\n"
            f"AuthorizedKeysFile {self.folder}/user_key.pub\nAuthenticationMethods publickey\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
            f"SetEnv HOME={home} PATH={path}\n"
        )
        log = home / "sshd.log"
        log.write_text("")
        self.servers[name] = subprocess.Popen(
            [self.sshd, "-D", "-f", home / "sshd_config", "-E", log]
        )
        eventually(lambda: "listening" in log.read_text() or self.servers[name].poll())
        assert self.servers[name].poll() is None, log.read_text()
        self.point(name, port)

    def stop(self, name):
        server = self.servers.pop(name)
        server.terminate()
        server.wait()

    def point(self, name, port):
        self.ports[name] = port
        hosts = "".join(
            f"Host {host}\n  HostName 127.0.0.1\n  Port {at}\n  ProxyCommand none\n"
            for host, at in self.ports.items()
        )
        (self.folder / "ssh_config").write_text(
            f"{hosts}Host *\n  ProxyCommand false\n  HostKeyAlias node\n  IdentityAgent none\n"
            f"  IdentityFile {self.folder}/user_key\n  IdentitiesOnly yes\n"
            f"  UserKnownHostsFile {self.folder}/known_hosts\n  GlobalKnownHostsFile none\n"
            # The default is ten times the work.
            "  KexAlgorithms curve25519-sha256\n"
        )

    def logins(self, name):
        return (self.folder / name / "sshd.log").read_text().count("Accepted publickey")

    def install(self, name, script):
        """As `node-gpud`, a name under which no real gpud can be found."""
        program = self.folder / name / "bin/node-gpud"
        program.unlink(missing_ok=True)
        if script:
            program.write_text(f"#!/bin/sh\n{script}\n")
            program.chmod(0o755)

    def install_gpud(self, name, states):
        options = f"--simulate {BOARD} --node {name} --state-dir {states}/fleet/{name}"
        self.install(name, f'PYTHONPATH={CHECKOUT} exec {sys.executable} -m gpud {options} "$@"')

    def client_environment(self, folder):
        (folder / "clush.conf").write_text(
            f"[Main]\nssh_path: ssh\nssh_options: -F {self.folder}/ssh_config\n"
            "ssh_user:\nconnect_timeout: 10\n"
        )
        (folder / "defaults.conf").write_text("[task.default]\nauto_tree: no\n")
        return {
            "PATH": os.environ["PATH"],
            "CLUSTERSHELL_CFGDIR": str(folder),
            "CLUSTERSHELL_GW_LOG_DIR": str(folder),
            "GPUD_FLEET_PROGRAM": "node-gpud",
        }
