"""One container, from what `docker inspect` or `podman inspect` prints. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from gpud.system.gpu.spec import ALL

CDI_KIND = "nvidia.com/gpu"
VISIBLE = "NVIDIA_VISIBLE_DEVICES"

_CDI_NAME = re.compile(rf"{re.escape(CDI_KIND)}=([\w.:-]+)")
_DEVICE_PATH = re.compile(r"/dev/nvidia\d+|/dev/nvidia-caps/nvidia-cap\d+")


@dataclass(frozen=True)
class Container:
    engine: str
    id: str
    name: str
    pid: int
    """0 unless it runs."""
    started: str
    asks_for: tuple[str, ...]
    """Each is "all", an index, `gpu:index`, a UUID or a device's path."""
    by_cdi: frozenset[str]
    """Those of its names that a CDI spec must list."""
    hooked: bool
    """NVIDIA's hook may have granted its GPUs, of which systemd then knows nothing."""
    removed_on_exit: bool
    privileged: bool
    """It has every node of the host, so they say nothing of what it uses."""
    holds: frozenset[tuple[int, int, int]] = frozenset()
    """The MIG devices whose nodes it was started with: GPU minor, instance id and compute id."""

    def __str__(self) -> str:
        devices = f" (device={','.join(self.asks_for)})" if self.asks_for else ""
        return f"container {self.name}{devices}"


def parse_container(engine: str, shown: Mapping[str, Any], *, hook_for_all: bool) -> Container:
    """With `hook_for_all`, the engine runs NVIDIA's hook whatever the container's runtime."""
    host_config, config, state = shown["HostConfig"], shown["Config"], shown["State"]
    requests = host_config.get("DeviceRequests") or ()
    command = _podman_options(config)
    words = [*(name for each in requests for name in each.get("DeviceIDs") or ()), *command]
    by_cdi = [name for word in words for name in _CDI_NAME.findall(word)]
    visible = list(_visible(config.get("Env") or ()))
    by_hook = [name for request in requests for name in _requested(request, visible)]
    runtime = host_config.get("Runtime") or "", shown.get("OCIRuntime") or ""
    if not by_hook and not by_cdi and (hook_for_all or "nvidia" in "".join(runtime)):
        by_hook = visible
    # Podman 4 ignores --gpus, so it does not rule the hook out.
    by_cdi += _podman_gpus(command)
    paths = [each["PathOnHost"] for each in host_config.get("Devices") or ()]
    by_path = list(filter(_DEVICE_PATH.fullmatch, paths))
    privileged = bool(host_config.get("Privileged"))
    names = [*by_cdi, *by_hook] or by_path or ([ALL] if privileged else [])
    return Container(
        engine,
        shown["Id"],
        shown["Name"].lstrip("/"),
        (state.get("Pid") or 0) if state.get("Running") else 0,
        state.get("StartedAt", ""),
        tuple(dict.fromkeys(map(plain_name, names))),
        by_cdi=frozenset(map(plain_name, by_cdi)),
        hooked=bool(by_hook) and not privileged and not (by_path and "/dev/nvidiactl" in paths),
        removed_on_exit=bool(host_config.get("AutoRemove")),
        privileged=privileged,
    )


def plain_name(name: str) -> str:
    """CDI also spells them gpu0 and mig0:1."""
    name = name.strip().removeprefix(f"{CDI_KIND}=")
    return re.sub(r"^(gpu|mig)(?=\d)", "", name)


def _podman_options(config: Mapping[str, Any]) -> list[str]:
    """Podman keeps a CDI request only in its command line, which ends in the container's own."""
    command, own = [*(config.get("CreateCommand") or ())], [*(config.get("Cmd") or ())]
    return command[: -len(own)] if own and command[-len(own) :] == own else command


def _podman_gpus(command: list[str]) -> Iterator[str]:
    """From 5.0 on, each value of --gpus is the name of a CDI device."""
    for before, word in pairwise(["", *command]):
        if before == "--gpus" or word.startswith("--gpus="):
            yield from filter(None, word.removeprefix("--gpus=").replace('"', "").split(","))


def _requested(request: Mapping[str, Any], visible: list[str]) -> Iterator[str]:
    driver = request.get("Driver") or ""
    capabilities = [each for group in request.get("Capabilities") or () for each in group]
    if driver.partition(".")[0] == "nvidia" or (not driver and "gpu" in capabilities):
        count = request.get("Count") or 0
        counted = [ALL] if count < 0 else list(map(str, range(count)))
        # Docker joins the ids with commas. Given neither, older releases leave it to the image.
        for ids in request.get("DeviceIDs") or counted or visible:
            yield from ids.split(",")


def _visible(environment: list[str] | tuple[()]) -> Iterator[str]:
    values = [each.partition("=")[2] for each in environment if each.startswith(f"{VISIBLE}=")]
    names = "".join(values[-1:]).split(",")
    return (name for name in names if name.strip() not in ("", "none", "void"))
