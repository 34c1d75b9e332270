"""Whether modules are loaded, can be, and will be at boot; and the steps that load one."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpud.core.addresses import address
from gpud.core.steps import Blocker, ResourcePlan, Step
from gpud.host.base import Host
from gpud.system.commands import Command
from gpud.system.writing import Replace

_BOOT_FOLDERS = "/usr/lib/modules-load.d", "/etc/modules-load.d"
_RDMA_CORE_LIST = "/etc/rdma/modules/infiniband.conf"
_RDMA_CORE_UNITS = [
    f"{folder}/systemd/system/rdma-load-modules@.service" for folder in ("/usr/lib", "/lib")
]


@dataclass(frozen=True)
class Module:
    name: str
    available: bool
    loaded: bool
    at_boot: bool
    has_our_file: bool


def loaded_modules(host: Host) -> set[str]:
    return set(re.findall(r"^\S+", host.read_text("/proc/modules") or "", re.MULTILINE))


def read_modules(host: Host, names: Iterable[str]) -> dict[str, Module]:
    loaded = loaded_modules(host)
    # A file in /etc hides one of the same name in /usr.
    files = {
        file: f"{folder}/{file}"
        for folder in _BOOT_FOLDERS
        for file in host.listdir(folder)
        if file.endswith(".conf")
    }
    listed = "\n".join(host.read_text(path) or "" for path in files.values()).replace("-", "_")
    at_boot = {line.strip() for line in listed.split("\n")}
    modules = {}
    for name in names:
        facts = {"name": name} if name in loaded else _modinfo(host, name)
        built_in = facts.get("filename") == "(builtin)"
        modules[name] = Module(
            name,
            available=bool(facts),
            loaded=built_in or facts.get("name") in loaded,
            at_boot=built_in or name in at_boot,
            has_our_file=host.stat(boot_file(name)) is not None,
        )
    return modules


def read_infiniband_module(host: Host, name: str) -> Module:
    """On a node with an InfiniBand device, for which rdma-core loads a list of its own at boot."""
    module = read_modules(host, [name])[name]
    listed = name in map(str.strip, (host.read_text(_RDMA_CORE_LIST) or "").split("\n"))
    # The list stays behind when the package is removed.
    if listed and any(map(host.stat, _RDMA_CORE_UNITS)):
        return replace(module, at_boot=True)
    return module


def _modinfo(host: Host, name: str) -> dict[str, str]:
    answer = host.run(["modinfo", name], 30)
    if answer.status:
        return {}
    return dict(re.findall(r"^(name|filename):\s+(\S+)", answer.stdout, re.MULTILINE))


def boot_file(name: str) -> str:
    return f"/etc/modules-load.d/gpud-{name}.conf"


def loading(module: Module) -> ResourcePlan:
    """It is loaded first, so no boot gets one that fails."""
    name, path = module.name, boot_file(module.name)
    resource = address("kernel_module", name)
    if not module.available:
        cure = "install the package that has it, such as linux-modules-extra, or correct the name"
        why = Blocker(f"the running kernel has no module {name}", cure)
        return ResourcePlan(resource, blockers=(why,))
    own = []
    if not module.loaded:
        load = Command(("modprobe", name), "see dmesg")
        own.append(Step(resource, "load-module", "load it", "it is not loaded", load, disrupts=()))
    if not module.at_boot:
        write = Replace(path, f"# Written by gpud.\n{name}\n")
        summary, reason = f"load it at boot, through {path}", "nothing does yet"
        own.append(Step(resource, "write-file", summary, reason, write, disrupts=(), subject=path))
    return ResourcePlan(resource, tuple(own), watches=(path,))
