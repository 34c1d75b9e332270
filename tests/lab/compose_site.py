"""A shared GPU server: real Docker and Podman, and users who run compose files on it."""

import json
import re
from contextlib import contextmanager
from typing import NamedTuple

from gpud.sim.driver import cap_minor

from .tools import LAB

DOCKER_COMPOSE, PODMAN_COMPOSE = "docker compose", "podman-compose"
# It hands the file to Docker's compose, which talks to Podman's socket.
THROUGH_PODMANS_SOCKET = "podman compose"

_FILES = {
    "/etc/docker/daemon.json": '{"iptables": false, "bridge": "none", "features": {"cdi": true}}',
    "/etc/systemd/system/docker.socket.d/lab.conf": "[Socket]\nService=docker.service\n",
    # As the manual advises. Otherwise one absent name fails the unit, and harms all its containers.
    "/etc/systemd/system/podman-restart.service.d/lab.conf": "[Service]\nSuccessExitStatus=125\n",
    "/etc/modprobe.d/no-nvswitches.conf": "options nvidia switches=0\n",
    "/etc/tmpfiles.d/nvidiactl.conf": "c /dev/nvidiactl 666 - - - 195:255\n",
}
_PROGRAMS = {
    "/usr/bin/nvidia-ctk": (LAB / "nvidia_ctk.py").read_text(),
    "/usr/bin/nvidia-cdi-hook": "#!/bin/sh\n",
}
_AT_BOOT = {"docker": "docker", "podman": "podman-restart"}
_REMOVALS = {
    "docker": "docker ps -aq | xargs -r docker rm -f",
    "podman": "podman pod rm -aft0; podman rm -aft0",
}
_DOCKER_UNIT = "/etc/systemd/system/docker.service"
_UNITS = "docker.socket docker containerd podman.socket podman podman-restart"


class Seen(NamedTuple):
    """One container. A stopped one shows no nodes and no notes."""

    id: str
    started: str
    running: bool
    pid: int
    nodes: frozenset[str]
    notes: str


def _service(tool, user):
    name = f"gpud.local/mig={user}"
    reserved = {"driver": "cdi", "device_ids": [name], "capabilities": ["gpu"]}
    # podman-compose 1.3 ignores the reservation, and Docker's 2.26 takes the name for a path.
    request = {"deploy": {"resources": {"reservations": {"devices": [reserved]}}}}
    return {
        "image": "busybox",
        "container_name": _name(tool, user),
        "command": ["/busybox", "sh", "-c", "trap exit TERM; /busybox sleep 100000 & wait"],
        "network_mode": "none",
        "restart": "always",
        **({"devices": [name]} if tool == PODMAN_COMPOSE else request),
    }


def _engine(tool):
    return "docker" if tool == DOCKER_COMPOSE else "podman"


def _name(tool, user):
    return f"{user}-{tool.replace(' ', '_')}"


class ComposeSite:
    def __init__(self, guest):
        self.guest = guest
        self.tools, self.users = (), ()
        self._started = set()

    def names(self, user):
        return [_name(tool, user) for tool in self.tools]

    def compose_up(self, tools, users):
        """The only time that the containers are made. Each user then writes a file in each."""
        self.tools, self.users = tools, users
        for engine in {*map(_engine, tools)} - self._started:
            self._started.add(engine)
            self.guest.run(
                f"systemctl start {_AT_BOOT[engine]}"
                f" && tar -C /bin -c busybox | {engine} import - busybox",
                timeout=400,
            )
        for tool in tools:
            path = f"/root/{_name(tool, 'project')}/compose.yaml"
            services = {user: _service(tool, user) for user in users}
            self.guest.write(path, json.dumps({"services": services}))
            if tool == THROUGH_PODMANS_SOCKET:
                self.guest.run("systemctl start podman.socket")
            self.guest.run(f"{tool} -f {path} up -d", timeout=400)
            for user in users:
                write = f"/busybox sh -c 'echo the work of {user} >/notes'"
                self.guest.run(f"{_engine(tool)} exec {_name(tool, user)} {write}")

    def look(self):
        """Each user's containers, in the order of the tools."""
        shown = {}
        for engine in {_engine(tool) for tool in self.tools}:
            tools = [tool for tool in self.tools if _engine(tool) == engine]
            own = [_name(tool, user) for tool in tools for user in self.users]
            answer = self.guest.run(f"{engine} container inspect {' '.join(own)}").stdout
            shown.update(zip(own, json.loads(answer), strict=True))
        return {
            user: [self._inside(shown[name]) for name in self.names(user)] for user in self.users
        }

    def _inside(self, shown):
        state, nodes, notes = shown["State"], [], ""
        if state["Running"]:
            listing = "cat notes; stat -c '%n %Hr:%Lr' dev/nvidia{ctl,[0-9],-caps/*}"
            # The driver's programs and libraries come with the name too.
            command = (
                f"cd /proc/{state['Pid']}/root && test -s usr/bin/nvidia-smi && {{ {listing}; }}"
            )
            notes, *nodes = self.guest.run(command).stdout.splitlines()
        run = state["StartedAt"], state["Running"], state["Pid"]
        return Seen(shown["Id"], *run, frozenset(nodes), notes)

    def device(self, gpu, profile):
        """By the driver's own word: that one device's `gpu:index`, UUID and nodes."""
        listing = re.split(r"(?m)^GPU ", self.guest.run("nvidia-smi -L").stdout)[gpu + 1]
        [(index, uuid)] = re.findall(rf"MIG {profile}\.\S+ +Device +(\d+): \(UUID: (.+)\)", listing)
        # The stand-in spells the instance's id into the UUID.
        minor, instance = self.guest.nvml.minor(gpu), int(uuid[13:15], 16)
        caps = cap_minor(minor, instance), cap_minor(minor, instance, 0)
        nodes = {"dev/nvidiactl 195:255", f"dev/nvidia{minor} 195:{minor}"}
        nodes |= {f"dev/nvidia-caps/nvidia-cap{cap} 234:{cap}" for cap in caps}
        return Device(f"{gpu}:{index}", uuid, frozenset(nodes))

    def remove_containers(self):
        for engine in {*map(_engine, self.tools)}:
            self.guest.run(_REMOVALS[engine], timeout=400)
        self.guest.run("rm -rf /root/project-* /var/run/cdi")


class Device(NamedTuple):
    index: str
    uuid: str
    nodes: frozenset[str]


@contextmanager
def compose_site(guest):
    """The engines start at boot under their units' own names, so the boot order is real."""
    for path, text in _FILES.items():
        guest.write(path, text)
    for path, text in _PROGRAMS.items():
        guest.write(path, text, 0o755)
    try:
        guest.run(
            f"systemctl stop docker && cp /lib/systemd/system/real-docker.service {_DOCKER_UNIT}"
            " && systemctl enable podman-restart && systemd-tmpfiles --create nvidiactl.conf",
            timeout=400,
        )
        yield ComposeSite(guest)
    finally:
        made = " ".join([*_FILES, *_PROGRAMS, _DOCKER_UNIT, "/dev/nvidiactl"])
        guest.run(
            f"systemctl stop {_UNITS}; rm -f {made}; systemctl disable podman-restart;"
            " systemctl reset-failed; systemctl start docker",
            timeout=400,
        )
