"""One plan a module."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address, name_of
from gpud.core.context import Context
from gpud.core.records import Record
from gpud.core.steps import ResourcePlan, Step, forget
from gpud.host.base import Host
from gpud.kinds.os.kernel_module.spec import ModuleEntry
from gpud.system.modules import Module, boot_file, loading, read_modules
from gpud.system.writing import Replace


def probe(host: Host, context: Context) -> dict[str, Module]:
    declared = {entry.name for entry in context.desired.of(ModuleEntry)}
    recorded = map(name_of, context.ledger.resources_of("kernel_module"))
    return read_modules(host, sorted(declared.union(recorded)))


def plan(modules: dict[str, Module], context: Context) -> Iterator[ResourcePlan]:
    entries = {entry.name: entry for entry in context.desired.of(ModuleEntry)}
    for name, module in modules.items():
        resource = address("kernel_module", name)
        summary, reason = "stop loading it at boot", "the file no longer wants it"
        effect = Replace(boot_file(name), None)
        removal = Step(resource, "remove-file", summary, reason, effect, disrupts=())
        if name not in entries and module.has_our_file:
            yield ResourcePlan(resource, (removal,), orphan="it is still loaded at boot")
        elif name not in entries:
            forgetting = forget(resource, "the module as it is")
            yield ResourcePlan(resource, (forgetting,), orphan="the module stays as it is")
        elif entries[name].state == "absent":
            yield ResourcePlan(resource, (removal,) if module.has_our_file else ())
        else:
            wanted = loading(module)
            steps = tuple(replace(step, remember=Record()) for step in wanted.steps)
            yield replace(wanted, steps=steps, record=Record())
