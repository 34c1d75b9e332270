"""Fabric Manager as it is set up, as a `[fabricmanager]` table."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from gpud.core.context import Context, Desired
from gpud.core.drafts import Draft, Omission
from gpud.host.base import Host
from gpud.kinds.gpu.fabricmanager import config_file, packages
from gpud.kinds.gpu.fabricmanager.probe import probe
from gpud.kinds.gpu.fabricmanager.spec import RESOURCE, UNIT_COPY, FabricManagerEntry
from gpud.system.systemd import dropins

# A key that is not here may be the vendor's own, and so is not carried to other nodes.
_DEFAULTS = {
    "LOG_LEVEL": "4",
    "LOG_FILE_NAME": "/var/log/fabricmanager.log",
    "LOG_FILE_MAX_SIZE": "1024",
    "LOG_USE_SYSLOG": "0",
    "DAEMONIZE": "1",
    "STATE_FILE_NAME": "/tmp/fabricmanager.state",
    "FM_CMD_BIND_INTERFACE": "127.0.0.1",
    "FM_CMD_PORT_NUMBER": "6666",
    "FM_CMD_UNIX_SOCKET_PATH": "",
    "STARTING_TCP_PORT": "16000",
    "UNIX_SOCKET_PATH": "",
    "FABRIC_MODE": "0",
    "FM_STAY_RESIDENT_ON_FAILURES": "0",
    "ABORT_CUDA_JOBS_ON_FM_EXIT": "1",
    "ACCESS_LINK_FAILURE_MODE": "0",
    "TRUNK_LINK_FAILURE_MODE": "0",
    "NVSWITCH_FAILURE_MODE": "0",
}


def export(host: Host, context: Context, declared: Collection[str]) -> Iterator[Draft | Omission]:
    if context.desired.of(FabricManagerEntry):
        return
    found = probe(host, replace(context, desired=Desired("", (FabricManagerEntry(),))))
    if found is None:
        return
    package = packages.read_installed(host, found.driver).installed if found.driver else None
    config = {
        key: value
        for key, value in config_file.parse(found.config).items()
        if value != _DEFAULTS.get(key, value)
    }
    keys = {
        "hold": bool(package and package.held),
        "config": {key: _typed(value) for key, value in config.items() if " and " not in value},
        **_dropin_keys(found.service.dropin),
    }
    # One that is stopped, disabled or behind the driver is a fault, and no state to write down.
    yield Draft(
        FabricManagerEntry,
        {"state": "auto", **{key: value for key, value in keys.items() if value}},
        "Running and enabled where the board needs it, in the loaded driver's version",
        (RESOURCE,),
    )
    for key in (key for key, value in config.items() if " and " in value):
        yield Omission(f"{key} is left out: fabricmanager.cfg sets it to {config[key]}; keep one")
    own = dropins.path_for(found.service.unit.name)
    copy = [UNIT_COPY] if found.unit_copy is not None else []
    for path in (*copy, *found.service.unit.dropins):
        if path != own and path.startswith(f"{dropins.UNIT_FOLDER}/nvidia"):
            yield Omission(f"{path} is left out; for other nodes, put what it sets in `override`")


def _dropin_keys(dropin: str | None) -> dict[str, object]:
    return {
        table: {
            section: {key: _one_or_many(values) for key, values in keys.items()}
            for section, keys in sections.items()
        }
        for table, sections in dropins.as_tables(dropin).items()
    }


def _one_or_many(values: list[str]) -> object:
    return _typed(values[0]) if len(values) == 1 else [*map(_typed, values)]


def _typed(text: str) -> int | str:
    plain = text.isdecimal() and len(text) < 10 and str(int(text)) == text
    return int(text) if plain else text
