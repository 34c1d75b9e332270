"""Doctor's check of the module that Fabric Manager needs on B200 and later boards."""

from __future__ import annotations

from collections.abc import Iterator

from gpud.core.faults import Check, Fault, snippet
from gpud.core.kind import Context
from gpud.host.base import Host
from gpud.kinds.gpu.presence import require_nvidia
from gpud.kinds.gpu.surroundings import has_switch_management_port
from gpud.kinds.kernel_module.probe import read_modules
from gpud.kinds.kernel_module.spec import ModuleEntry

_UMAD = "ib_umad"


def switch_management(host: Host, context: Context) -> Iterator[Fault]:
    require_nvidia(host, context)
    if not has_switch_management_port(host):
        return
    module = read_modules(host, [_UMAD])[_UMAD]
    if module.loaded and module.at_boot:
        return
    cure = "run `gpud apply`"
    if not module.available:
        cure = f"install the package that has it, such as linux-modules-extra, then {cure}"
    declared = any(entry.name == _UMAD for entry in context.desired.of(ModuleEntry))
    yield Fault(
        "ib-umad-missing",
        "Fabric Manager refuses to start, and CUDA fails with error 802",
        f"this board's NVSwitches are managed over InfiniBand, which needs the module {_UMAD}",
        (
            "an InfiniBand device is marked SW_MNG",
            f"{_UMAD} is {'loaded' if module.loaded else 'not loaded'}",
            f"modules-load.d {'lists it' if module.at_boot else 'does not list it'}",
        ),
        cure,
        "" if declared else snippet("kernel_module", context, f'name = "{_UMAD}"'),
    )


CHECKS: tuple[Check, ...] = (switch_management,)
