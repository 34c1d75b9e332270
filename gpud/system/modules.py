"""Whether modules are loaded, can be, and will be at boot; and the steps that load one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, Step
from gpud.host.base import Host
from gpud.system.commands import Command
from gpud.system.conditions import ModuleLoaded, NodeBack, SomeModuleLoaded
from gpud.system.secrecy import file_edit, why_secret
from gpud.system.writing import Replace, replacing

PORT_DRIVER = "mlx5_ib"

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
    our_file: str | None
    """The text of gpud's own list for it."""
    secret: str = ""
    """Why that must not be shown."""


def loaded_modules(host: Host) -> set[str]:
    return set(re.findall(r"^\S+", host.read_text("/proc/modules") or "", re.MULTILINE))


def read_modules(
    host: Host, names: Iterable[str], coming: Mapping[str, str] | None = None
) -> dict[str, Module]:
    """`coming` has the files that this apply writes. A list counts if it stays through that."""
    loaded = loaded_modules(host)
    # A file in /etc hides one of the same name in /usr.
    files = {
        file: f"{folder}/{file}"
        for folder in _BOOT_FOLDERS
        for file in host.listdir(folder)
        if file.endswith(".conf")
    }
    at_boot: set[str] = set()
    for path in files.values():
        text = host.read_text(path) or ""
        at_boot |= _listed(text) & _listed((coming or {}).get(path, text))
    modules = {}
    for name in names:
        facts = {"name": name} if name in loaded else _modinfo(host, name)
        built_in = facts.get("filename") == "(builtin)"
        modules[name] = Module(
            name,
            available=bool(facts),
            loaded=built_in or facts.get("name") in loaded,
            at_boot=built_in or name in at_boot,
            our_file=host.read_text(boot_file(name)),
            secret=why_secret(host, boot_file(name)),
        )
    return modules


def _listed(text: str) -> set[str]:
    return {line.strip() for line in text.replace("-", "_").split("\n")}


def is_declared(context: Context, name: str) -> bool:
    """Whether a [[kernel_module]] speaks of it."""
    return any(f"the module {name}" in entry.claims() for entry in context.desired.entries)


def is_about_to_be_loaded(host: Host, context: Context, name: str) -> bool:
    return is_declared(context, name) and name not in loaded_modules(host)


def read_infiniband_module(
    host: Host, name: str, coming: Mapping[str, str] | None = None
) -> Module:
    """On a node with an InfiniBand device, for which rdma-core loads a list of its own at boot."""
    module = read_modules(host, [name], coming)[name]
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


def unlisting(resource: str, module: Module, context: Context) -> ResourcePlan:
    path = boot_file(module.name)
    if module.our_file is None:
        return ResourcePlan(resource)
    told = "remove-file", f"stop loading {module.name} at boot", "the file no longer wants it"
    edit = file_edit(path, module.our_file, None, module.secret)
    step = Step(resource, *told, replacing(context, path, None), disrupts=(), edits=(edit,))
    return ResourcePlan(resource, (step,))


def stays_loaded(name: str) -> str:
    return f"the module {name} stays loaded until the next boot, as gpud never unloads one"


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
        told = "load-module", "load it", "it is not loaded"
        step = Step(resource, *told, load, disrupts=(), provides=(ModuleLoaded(name),))
        if name.startswith("nvidia_"):
            # It may load only once a change of the driver has built it anew.
            own.append(replace(step, needs=(NodeBack(),)))
        else:
            own.append(replace(step, provides=(*step.provides, SomeModuleLoaded())))
    if not module.at_boot:
        text = f"# Written by gpud.\n{name}\n"
        edit = file_edit(path, module.our_file, text, module.secret)
        told = "write-file", f"load it at boot, through {path}", "nothing does yet"
        own.append(
            Step(resource, *told, Replace(path, text), disrupts=(), subject=path, edits=(edit,))
        )
    return ResourcePlan(resource, tuple(own), watches=(path,))
