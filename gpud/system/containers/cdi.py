"""Finding the specs, and the devices that they name."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from gpud.host.base import Host
from gpud.system.containers.engines import CDI_KIND

REFRESH_UNIT = "nvidia-cdi-refresh.service"
REFRESHED_SPEC = "/var/run/cdi/nvidia.yaml"

_FOLDERS = "/etc/cdi", "/var/run/cdi"


@dataclass(frozen=True)
class Spec:
    path: str
    names: tuple[str, ...]

    @property
    def generate(self) -> tuple[str, ...]:
        """The command that writes it anew, with names of the same style."""
        command = ["nvidia-ctk", "cdi", "generate", f"--output={self.path}"]
        if any(re.match(r"(gpu|mig)\d", name) for name in self.names):
            if any(name[:1].isdecimal() for name in self.names):
                command.append("--device-name-strategy=index")
            command.append("--device-name-strategy=type-index")
            if any(name.startswith(("GPU-", "MIG-")) for name in self.names):
                command.append("--device-name-strategy=uuid")
        return tuple(command)


def read_specs(host: Host) -> tuple[Spec, ...]:
    paths = [f"{folder}/{name}" for folder in _FOLDERS for name in host.listdir(folder)]
    texts = {path: host.read_text(path) or "" for path in paths if path[-5:] in (".yaml", ".json")}
    return tuple(_parse(path, text) for path, text in texts.items() if _is_nvidias(text))


def _is_nvidias(text: str) -> bool:
    return bool(re.search(rf"""kind["']?:\s*["']?{re.escape(CDI_KIND)}(?![\w.-])""", text))


def _parse(path: str, text: str) -> Spec:
    import yaml

    try:
        # The base loader keeps 0:1 as text, which YAML would otherwise read as a number.
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        spec = json.loads(text) if path.endswith(".json") else yaml.load(text, loader)
        return Spec(path, tuple(str(device["name"]) for device in spec["devices"]))
    except (yaml.YAMLError, ValueError, KeyError, TypeError):
        return Spec(path, ())
