"""systemctl and systemd-analyze, as far as gpud runs them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gpud.host.base import Completed
from gpud.host.errors import DeadlineError
from gpud.sim import units
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState


def systemctl(machine: Machine, args: Sequence[str]) -> Completed:
    state = machine.state
    match [word for word in args if not word.startswith("--")]:
        case ["show", "-p", properties, *names]:
            return Completed(
                0, "\n".join(_show(state, name, properties.split(",")) for name in names)
            )
        case ["is-enabled", name]:
            return _is_enabled(state, name)
        case ["daemon-reload"]:
            machine.mutate("daemon-reload", partial(units.reload, state))
        case ["reset-failed", name]:
            machine.mutate(
                f"reset-failed {name}",
                partial(setattr, units.loaded(state, name), "active", "inactive"),
            )
        case ["stop", name]:
            machine.mutate(f"stop {name}", partial(units.stop, state, name))
        case ["start" | "restart" as verb, name]:
            return _start(machine, verb, name, "--no-block" in args)
        case ["enable" | "reenable" | "disable" as verb, name]:
            others = [each for each in state.enabled if each != name]
            machine.mutate(
                f"{verb} {name}",
                partial(setattr, state, "enabled", others + [name] * (verb != "disable")),
            )
        case _:
            return Completed(1, stderr="Unknown command verb.\n")
    return Completed(0)


def verify(machine: Machine, args: Sequence[str]) -> Completed:
    """`env SYSTEMD_UNIT_PATH=FOLDER: systemd-analyze verify UNIT`."""
    extra, name = args[0].removeprefix("SYSTEMD_UNIT_PATH=").rstrip(":"), args[-1]
    unit, said = units.read_unit(machine.state, name, (extra, *units.SEARCH_PATH))
    refused = units.load_state(machine.state, name, unit) != "loaded"
    if refused:
        said.append(f"{name}: Service has more than one ExecStart= setting, or none. Refusing.")
    return Completed(int(refused), stderr="".join(f"{line}\n" for line in said))


def _show(state: NodeState, name: str, properties: list[str]) -> str:
    unit = units.loaded(state, name)
    known = {
        "Id": name,
        "LoadState": units.load_state(state, name, unit),
        "ActiveState": unit.active,
        "SubState": {"active": "running", "inactive": "dead", "activating": "start"}.get(
            unit.active, "failed"
        ),
        "Result": unit.result,
        "FragmentPath": "".join(unit.files[:1]),
        "DropInPaths": " ".join(unit.files[1:]),
        "InvocationID": f"{unit.invocation:032x}" if unit.active != "inactive" else "",
        "Job": "",
        "RequiredBy": " ".join(units.required_by(state, name)),
        "BoundBy": "",
        "ConsistsOf": "",
        "NeedDaemonReload": "no",
    }
    if name.endswith(".mount"):
        changed = state.storage.loaded_fstab != units.fstab_text(state)
        known |= {"LoadState": "loaded", "NeedDaemonReload": "yes" if changed else "no"}
    return "".join(f"{key}={known[key]}\n" for key in properties)


def _is_enabled(state: NodeState, name: str) -> Completed:
    unit, _ = units.read_unit(state, name)
    if not unit.files:
        return Completed(1, stderr=f"Failed to get unit file state for {name}: No such file\n")
    if name in state.masked:
        return Completed(1, "masked\n")
    if "WantedBy" not in unit.settings:
        return Completed(0, "static\n")
    return Completed(0, "enabled\n") if name in state.enabled else Completed(1, "disabled\n")


def _start(machine: Machine, verb: str, name: str, no_block: bool) -> Completed:
    state = machine.state
    unit = units.loaded(state, name)
    if (load := units.load_state(state, name, unit)) != "loaded":
        return Completed(1, stderr=f"Failed to {verb} {name}: Unit {name} is {load}.\n")

    def change() -> None:
        was_active = [each for each, other in state.units.items() if other.active == "active"]
        if verb == "restart":
            units.stop(state, name)
        for each in (name, *was_active):
            units.start(machine, each)

    machine.mutate(f"{verb} {name}" + " --no-block" * no_block, change)
    if unit.active == "activating" and not no_block:
        raise DeadlineError(
            f"`systemctl {verb} {name}` did not finish", "run it by hand to see why"
        )
    if unit.active == "failed" and not no_block:
        return Completed(
            1, stderr=f"Job for {name} failed because the control process exited with error code.\n"
        )
    return Completed(0)
