"""One plan a module."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.core.addresses import address, name_of
from gpud.core.context import Context
from gpud.core.records import Record
from gpud.core.steps import ResourcePlan, forget
from gpud.host.base import Host
from gpud.kinds.os.kernel_module.spec import ModuleEntry
from gpud.system.declared_files import coming_texts
from gpud.system.modules import Module, loading, read_modules, stays_loaded, unlisting
from gpud.system.packages.coming import Coming, coming_files


class ModuleRecord(Record):
    loaded_by_gpud: bool = True
    """Releases before 0.3.0 did not note it, and may have."""


def probe(host: Host, context: Context) -> dict[str, Module]:
    declared = {entry.name for entry in context.desired.of(ModuleEntry)}
    recorded = map(name_of, context.ledger.resources_of("kernel_module"))
    return read_modules(host, sorted(declared.union(recorded)), coming_texts(host, context))


def packages_for(host: Host, context: Context, modules: dict[str, Module]) -> Coming | None:
    """The transaction that may bring a module which the kernel lacks."""
    lacking = not all(module.available for module in modules.values())
    return coming_files(host, context) if lacking else None


def plan(
    modules: dict[str, Module], packages: Coming | None, context: Context
) -> Iterator[ResourcePlan]:
    entries = {entry.name: entry for entry in context.desired.of(ModuleEntry)}
    for name, module in modules.items():
        resource, entry = address("kernel_module", name), entries.get(name)
        record = ModuleRecord(loaded_by_gpud=False)
        if resource in context.ledger.records:
            record = context.ledger.record(ModuleRecord, resource)
        if entry and entry.state != "absent":
            record = record if module.loaded else ModuleRecord(loaded_by_gpud=True)
            wanted = loading(module)
            if packages and not module.available:
                yield packages.before(loading(replace(module, available=True)))
                continue
            steps = tuple(replace(step, remember=record) for step in wanted.steps)
            yield replace(wanted, steps=steps, record=record)
            continue
        removal = unlisting(resource, module, context)
        if context.puts_back(resource):
            stays = (stays_loaded(name),) if module.loaded and record.loaded_by_gpud else ()
            yield replace(removal, stays=stays, declared=bool(entry or removal.steps))
        elif entry:
            yield removal
        else:
            left = "it is still loaded at boot" if removal.steps else "the module stays as it is"
            steps = *removal.steps, forget(resource, "the module as it is")
            yield ResourcePlan(resource, steps, orphan=left)
