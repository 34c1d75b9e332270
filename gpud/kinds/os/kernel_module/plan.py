"""One plan a module."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address
from gpud.core.kind import Context
from gpud.core.steps import Blocker, ResourcePlan, Step, forget
from gpud.kinds.os.kernel_module.spec import ModuleEntry, boot_file
from gpud.system.commands import Command
from gpud.system.modules import Module
from gpud.system.writing import Replace


def plan(modules: dict[str, Module], context: Context) -> Iterator[ResourcePlan]:
    entries = {entry.name: entry for entry in context.desired.of(ModuleEntry)}
    for name, module in modules.items():
        resource = address("kernel_module", name)
        effect = Replace(boot_file(name), None)
        removal = Step(
            resource,
            "remove-file",
            "stop loading it at boot",
            "the file no longer wants it",
            effect,
        )
        if name not in entries and module.has_our_file:
            yield ResourcePlan(resource, (removal,), orphan="it is still loaded at boot")
        elif name not in entries:
            yield ResourcePlan(
                resource,
                (forget(resource, "the module as it is"),),
                orphan="the module stays as it is",
            )
        elif entries[name].state == "absent":
            yield ResourcePlan(resource, (removal,) * module.has_our_file)
        else:
            wanted = loading(module)
            yield replace(
                wanted,
                steps=tuple(replace(step, remember={"declared": True}) for step in wanted.steps),
                record={},
            )


def loading(module: Module) -> ResourcePlan:
    """Also for the kinds that need a module. It is loaded first, so no boot gets one that fails."""
    name, path = module.name, boot_file(module.name)
    resource = address("kernel_module", name)
    if not module.available:
        cure = "install the package that has it, such as linux-modules-extra, or correct the name"
        return ResourcePlan(
            resource, blockers=(Blocker(f"the running kernel has no module {name}", cure),)
        )
    load = Step(
        resource,
        "load-module",
        "load it",
        "it is not loaded",
        Command(("modprobe", name), "see dmesg"),
    )
    persist = Step(
        resource,
        "write-file",
        f"load it at boot, through {path}",
        "nothing does yet",
        Replace(path, f"# Written by gpud.\n{name}\n"),
    )
    return ResourcePlan(
        resource, (load,) * (not module.loaded) + (persist,) * (not module.at_boot), watches=(path,)
    )
