"""The simulated Docker and NVIDIA toolkit. A container gets its devices when it starts."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gpud.host.base import Completed
from gpud.host.errors import HostError
from gpud.sim.driver import device_nodes, mig_devices
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState, SimProcess
from gpud.sim.unit_graph import read_unit
from gpud.sim.workloads import SimContainer

CDI_REFRESH = "nvidia-cdi-refresh.service"
CDI_SPEC = "/var/run/cdi/nvidia.yaml"
_RUNTIME_SPECS = "/var/run/cdi/"
DOCKER = "/usr/bin/docker"
DAEMON_JSON = "/etc/docker/daemon.json"
UNIT, SOCKET = "docker.service", "docker.socket"

_UNIT_FILES = {
    SOCKET: "[Socket]\nListenStream=/run/docker.sock\n[Install]\nWantedBy=sockets.target\n",
    UNIT: (
        f"[Unit]\nRequires={SOCKET}\n"
        "[Service]\nType=notify\nEnvironmentFile=/etc/default/docker\nKillMode=process\n"
        "ExecStart=/usr/bin/dockerd -H fd://\n[Install]\nWantedBy=multi-user.target\n"
    ),
}


def add_units(machine: Machine) -> None:
    """Leaves both running."""
    state = machine.state
    for name, text in _UNIT_FILES.items():
        if f"/lib/systemd/system/{name}" not in state.files:
            machine.put_file(f"/lib/systemd/system/{name}", text)
            state.enabled.append(name)
        if name not in state.units or not state.units[name].files:
            state.units[name], _ = read_unit(state, name)
            state.units[name].linked = name in state.enabled
        if (unit := state.units[name]).active != "active":
            unit.active, unit.invocation = "active", state.next_serial()


def install(machine: Machine) -> None:
    machine.put_file(DOCKER, "", 0o755)
    add_units(machine)
    start_daemon(machine)


def start_daemon(machine: Machine) -> bool:
    state = machine.state
    if DOCKER not in state.files or _daemon_runs(state):
        return True
    try:
        settings = json.loads((machine.text(DAEMON_JSON) or "").strip() or "{}")
        state.live_restore = settings.get("live-restore") is True
        version = tuple(map(int, state.docker_version.split(".")[:2]))
        wanted = settings.get("features", {}).get("cdi", version >= (28, 2))
        state.docker_cdi = wanted and version >= (25, 0)
    except (ValueError, AttributeError):
        return False
    old_root, state.docker_root = state.docker_root, settings.get("data-root", "/var/lib/docker")
    if not state.live_restore or state.docker_root != old_root:
        end_containers(state)
    machine.spawn("dockerd").unit = UNIT
    for container in state.containers:
        if container.restart_always and not container.pid:
            # Older releases load CDI only once they have tried to start the containers.
            start(machine, container, cdi_loaded=version >= (28, 2))
    return True


def _daemon_runs(state: NodeState) -> bool:
    return any(each.name == "dockerd" for each in state.processes)


def run(machine: Machine, name: str, devices: str = "", how: str = "gpus") -> SimContainer | None:
    """None if there is no such device. Without devices, it asks for no GPU."""
    install(machine)
    names = devices.split(",") if devices else []
    container = SimContainer(hashlib.sha256(name.encode()).hexdigest(), name, names, how)
    if not start(machine, container):
        return None
    machine.state.containers.append(container)
    return container


def run_attached(machine: Machine, unit: str, arguments: Sequence[str]) -> None:
    """A service's `docker run --rm --gpus all --name NAME`, of a program that watches the GPUs."""
    container = run(machine, arguments[arguments.index("--name") + 1], "all")
    assert container
    container.auto_remove = True
    machine.state.attached[unit] = container.id
    inside = machine.state.processes[-1]
    inside.name, inside.opens_gpus = "dcgm-exporter", True
    client = machine.spawn("docker")
    client.unit = unit
    container.proc[f"/proc/{client.pid}/cmdline"] = "\0".join([DOCKER, *arguments, ""])


def start(machine: Machine, container: SimContainer, *, cdi_loaded: bool = True) -> bool:
    if container.how == "cdi" and not (machine.state.docker_cdi and cdi_loaded):
        container.error = 'could not select device driver "cdi" with capabilities: []'
        return False
    by_others = _from_other_specs(machine.state)
    offered = {**_offered(machine.state), **by_others}
    in_spec = machine.text(CDI_SPEC) or ""
    for name in container.devices:
        unlisted = container.how == "cdi" and f'name: "{name}"' not in in_spec
        if name not in offered or (unlisted and name not in by_others):
            what = "CDI device injection failed" if container.how == "cdi" else "device error"
            container.error = f"{what}: {name}"
            return False
    given = [device for name in container.devices for device in offered[name]]
    container.pid, container.error = machine.spawn("sleep").pid, ""
    container.started, container.stripped = machine.state.next_serial(), False
    container.holds = [serial for serial, _ in given]
    visible = "void" if container.how == "cdi" else ",".join(container.devices) or "void"
    container.proc = {
        f"/proc/{container.pid}/environ": f"NVIDIA_VISIBLE_DEVICES={visible}\0",
        **{f"/proc/{container.pid}/root{node}": "" for _, nodes in given for node in nodes},
    }
    adopt(container, machine.state.processes[-1])
    return True


def _from_other_specs(state: NodeState) -> dict[str, list[tuple[int, list[str]]]]:
    """By qualified name. A container gets the nodes that are listed, whatever they have come to
    mean, and fails to start if one is missing."""
    serials = {nodes[-1]: serial for serial, nodes in _offered(state)["all"]}
    found = {}
    for path, file in state.files.items():
        if path.startswith(_RUNTIME_SPECS) and path.endswith(".json"):
            with suppress(ValueError):
                spec = json.loads(file.content or "")
                for device in spec["devices"]:
                    nodes = [each["path"] for each in device["containerEdits"]["deviceNodes"]]
                    if all(node in state.files for node in nodes[1:]):
                        given = serials.get(nodes[-1], 0), nodes
                        found[f"{spec['kind']}={device['name']}"] = [given]
    return found


def adopt(container: SimContainer, process: SimProcess) -> None:
    """The process runs in the container, and ends with it."""
    container.proc[f"/proc/{process.pid}/cgroup"] = (
        f"0::/system.slice/docker-{container.id}.scope\n"
    )


def stop(state: NodeState, container: SimContainer) -> None:
    inside = container.proc
    state.processes[:] = [p for p in state.processes if f"/proc/{p.pid}/cgroup" not in inside]
    container.pid, container.holds, container.proc = 0, [], {}


def end_attached(state: NodeState, unit: str) -> None:
    ended = state.attached.pop(unit, None)
    for container in [each for each in state.containers if each.id == ended]:
        stop(state, container)
        state.containers.remove(container)


def end_containers(state: NodeState) -> None:
    """A service that runs one in the foreground fails with it."""
    for unit in list(state.attached):
        end_attached(state, unit)
        state.processes[:] = [each for each in state.processes if each.unit != unit]
        if unit in state.units:
            state.units[unit].active, state.units[unit].result = "failed", "exit-code"
    for container in list(state.containers):
        stop(state, container)
        if container.auto_remove:
            state.containers.remove(container)


def stop_all(state: NodeState) -> None:
    end_containers(state)
    for path in [each for each in state.files if each.startswith(_RUNTIME_SPECS)]:
        del state.files[path]


def reapply_device_rules(state: NodeState) -> None:
    for container in state.containers:
        container.stripped |= bool(container.devices) and any(
            f"-{container.id}.scope" in text and container.how != "cdi"
            for text in container.proc.values()
        )


def refresh_cdi(machine: Machine, path: str = CDI_SPEC) -> bool:
    machine.put_file(path, cdi_spec(machine.state))
    return True


def cdi_spec(state: NodeState) -> str:
    in_mig = [name for n, gpu in enumerate(state.gpus) if gpu.mig for name in (str(n), gpu.uuid)]
    names = [name for name in _offered(state) if name not in in_mig]
    devices = "".join(f'- containerEdits: {{}}\n  name: "{name}"\n' for name in names)
    return f"---\ncdiVersion: 0.5.0\ndevices:\n{devices}kind: nvidia.com/gpu\n"


def _offered(state: NodeState) -> dict[str, list[tuple[int, list[str]]]]:
    """What each name gives a container: what it then holds, and the nodes for that."""
    offered: dict[str, list[tuple[int, list[str]]]] = {"all": []}
    for number, gpu in enumerate(state.gpus):
        whole = [] if gpu.mig else [(-1 - gpu.minor, [f"/dev/nvidia{gpu.minor}"])]
        for device, instance, compute in mig_devices(gpu):
            whole.append((compute.serial, device_nodes(gpu, instance, compute)))
            offered[f"{number}:{device.number}"] = offered[device.uuid] = whole[-1:]
        offered[str(number)] = offered[gpu.uuid] = whole
        offered["all"] += whole
    return offered


def _generated(machine: Machine) -> dict[str, Any]:
    """As a recent toolkit writes it, with a key that older engines refuse."""
    library = f"/usr/lib/x86_64-linux-gnu/libcuda.so.{machine.state.driver}"
    hook = ["nvidia-cdi-hook", "update-ldcache", "--folder", "/usr/lib/x86_64-linux-gnu"]
    edits = {
        "env": ["NVIDIA_VISIBLE_DEVICES=void"],
        "deviceNodes": [{"path": "/dev/nvidiactl"}],
        "hooks": [{"hookName": "createContainer", "path": f"/usr/bin/{hook[0]}", "args": hook}],
        "mounts": [{"hostPath": library, "containerPath": library, "options": ["ro", "bind"]}],
        "additionalGids": [44],
    }
    devices = [{"name": name, "containerEdits": {}} for name in _offered(machine.state)]
    kind = "nvidia.com/gpu"
    return {"cdiVersion": "0.7.0", "kind": kind, "devices": devices, "containerEdits": edits}


def nvidia_ctk(machine: Machine, args: Sequence[str]) -> Completed:
    match args:
        case ["cdi", "generate", "--format=json"]:
            said = 'level=info msg="Generated CDI spec with version 0.7.0"\n'
            return Completed(0, json.dumps(_generated(machine)), said)
        case ["cdi", "generate", output, *_]:
            path = output.removeprefix("--output=")
            try:
                machine.take_room(path, len(cdi_spec(machine.state)))
            except HostError as error:
                return Completed(1, stderr=f"{error.reason}\n")
            machine.mutate(f"generate-cdi {path}", refresh_cdi, machine, path)
            return Completed(0)
    return Completed(3, stderr="No help topic\n")


def docker(machine: Machine, args: Sequence[str]) -> Completed:
    state = machine.state
    if not state.privileged:
        return Completed(
            1, stderr="permission denied while trying to connect to the Docker daemon\n"
        )
    if not _daemon_runs(state):
        return Completed(1, stderr="Cannot connect to the Docker daemon. Is it running?\n")
    by_id = {each.id: each for each in state.containers}
    match [word for word in args if not word.startswith("--")]:
        case ["info", "{{json .}}"]:
            info = {"LiveRestoreEnabled": state.live_restore, "DockerRootDir": state.docker_root}
            folders = ["/etc/cdi", "/var/run/cdi"] if state.docker_cdi else []
            about = {"ServerVersion": state.docker_version, "CDISpecDirs": folders}
            return Completed(0, json.dumps({**info, **about, "Driver": "overlay2"}))
        case ["ps"]:
            return Completed(0, "".join(f"{each}\n" for each in by_id))
        case ["container", "inspect", *ids]:
            return Completed(0, json.dumps([_inspect(by_id[each]) for each in ids]))
        case ["stop", which]:
            machine.mutate(f"stop-container {by_id[which].name}", _stop, state, by_id[which])
            return Completed(0, f"{which}\n")
        case ["restart" | "start" as verb, which]:
            container = by_id[which]
            if verb == "restart" or not container.pid:
                machine.mutate(f"{verb}-container {container.name}", _restart, machine, container)
            if container.pid:
                return Completed(0, f"{which}\n")
            return Completed(1, stderr="Cannot restart container: device error: unknown device\n")
    return Completed(1, stderr=f"docker: '{args[-1]}' is not a docker command.\n")


def _stop(state: NodeState, container: SimContainer) -> None:
    stop(state, container)
    if container.auto_remove:
        state.containers.remove(container)


def _restart(machine: Machine, container: SimContainer) -> None:
    stop(machine.state, container)
    if not start(machine, container) and container.auto_remove:
        machine.state.containers.remove(container)


def _inspect(container: SimContainer) -> dict[str, Any]:
    by_environment = container.how == "environment"
    request = {"Driver": "", "Count": 0, "DeviceIDs": container.devices, "Capabilities": [["gpu"]]}
    if container.how == "cdi":
        names = [name if "=" in name else f"nvidia.com/gpu={name}" for name in container.devices]
        request = {"Driver": "cdi", "Count": 0, "DeviceIDs": names, "Capabilities": None}
    visible = ",".join(container.devices) if by_environment else "all"
    return {
        "Id": container.id,
        "Name": f"/{container.name}",
        "State": {
            "Running": bool(container.pid),
            "Pid": container.pid,
            "Error": container.error,
            "StartedAt": f"2025-01-01T00:00:00.{container.started}Z",
        },
        "HostConfig": {
            "Runtime": "nvidia" if by_environment else "runc",
            "AutoRemove": container.auto_remove,
            "RestartPolicy": {"Name": "always" if container.restart_always else "no"},
            "Privileged": False,
            "Devices": [],
            "DeviceRequests": [request] if container.devices and not by_environment else None,
        },
        "Config": {"Env": [f"NVIDIA_VISIBLE_DEVICES={visible}"] if container.devices else []},
    }
