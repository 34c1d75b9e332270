"""The units and settings that take the whole node down. No consent covers those."""

from __future__ import annotations

import re

_WAYS_DOWN = (
    "reboot|soft-reboot|poweroff|halt|kexec|exit|suspend|hibernate|hybrid-sleep"
    "|suspend-then-hibernate|factory-reset"
)
_TAKE_DOWN = re.compile(
    rf"({_WAYS_DOWN}|sleep|shutdown|final|umount|ctrl-alt-del|runlevel[016]|sigpwr|kbrequest"
    r"|rescue|emergency|system-update|storage-target-mode|initrd-switch-root)\.target"
    rf"|systemd-({_WAYS_DOWN}|factory-reset-reboot|hibernate-resume(@.*)?|sysupdate-reboot)\.service"
    r"|(rescue|emergency|system-update-cleanup|initrd-cleanup|initrd-switch-root)\.service"
    r"|systemd-sysupdate-reboot\.timer"
)
_HOLD_UP = re.compile(
    r"(sysinit|basic|local-fs|multi-user|default|runlevel[234])\.target"
    r"|dbus(-broker|-daemon)?\.(service|socket)|.*\.slice"
)
_STARTING_KEYS = (
    *("Wants", "Requires", "RequiresOverridable", "BindsTo", "BindTo", "Upholds"),
    *("OnFailure", "OnSuccess", "Unit", "Service"),
)
_STOPPING_KEYS = "Conflicts", "PropagatesStopTo"
_ACTION_KEYS = "FailureAction", "SuccessAction", "StartLimitAction", "JobTimeoutAction"
_JOB_MODE_KEYS = "OnFailureJobMode", "OnSuccessJobMode"
_TRUE = "1", "yes", "y", "true", "t", "on"


def harm_of_start(name: str) -> str | None:
    if _TAKE_DOWN.fullmatch(name):
        return f"{name} takes the node down or to sleep, with all its work"
    return None


def harm_of_stop(name: str) -> str | None:
    if not _HOLD_UP.fullmatch(name):
        return None
    if name.endswith(".slice"):
        return f"stopping {name} ends every process in it"
    return f"the node cannot work without {name}"


def harm_of_assignment(key: str, value: str) -> str | None:
    if key in _STARTING_KEYS:
        return harm_of_start(value)
    if key in _STOPPING_KEYS:
        return harm_of_stop(value)
    if key in _ACTION_KEYS and value != "none":
        return "systemd would take the node down by itself, with all its work"
    if (key in _JOB_MODE_KEYS and value == "isolate") or (
        key == "OnFailureIsolate" and value.lower() in _TRUE
    ):
        return "systemd would stop every other unit by itself"
    return None
