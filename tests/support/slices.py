"""Named slices as a container and a user would find them, read without gpud's own code."""

import json

from gpud.sim import docker
from gpud.sim.driver import device_nodes, mig_devices

SPEC = "/var/run/cdi/gpud.json"
LIST = "/run/gpud-reconcile/slices.json"


def named(*instances, gpu=0):
    """One [[mig]] entry, from words like "3g" and "3g=alice"."""
    tables = []
    for profile, _, name in (word.partition("=") for word in instances):
        tables.append(f'{{ profile = "{profile}"' + (f', name = "{name}" }}' if name else " }"))
    return f"[[mig]]\ngpus = {gpu}\ninstances = [{', '.join(tables)}]\n"


def in_spec(node):
    """The serial of the compute that each name gives a container, or None for no device."""
    serials = {
        tuple(device_nodes(gpu, instance, compute)): compute.serial
        for gpu in node.gpus
        for _, instance, compute in mig_devices(gpu)
    }
    devices = json.loads(node.machine.text(SPEC) or '{"devices": []}')["devices"]
    return {
        each["name"]: serials.get(tuple(n["path"] for n in each["containerEdits"]["deviceNodes"]))
        for each in devices
    }


def in_list(node):
    """Likewise for the UUID that `show device` has."""
    serials = {d.uuid: compute.serial for gpu in node.gpus for d, _, compute in mig_devices(gpu)}
    slices = json.loads(node.machine.text(LIST) or '{"slices": []}')["slices"]
    return {each["name"]: serials.get(each["uuid"]) for each in slices}


def places(node):
    """Where the spec has each name, like "0:3g.71gb@4"."""
    at = {
        compute.serial: f"{number}:{instance.profile}@{instance.start}"
        for number, gpu in enumerate(node.gpus)
        for _, instance, compute in mig_devices(gpu)
    }
    return {name: at.get(serial) for name, serial in in_spec(node).items()}


def run_on(node, name):
    """A container that asks for that slice. None if it cannot start."""
    return docker.run(node.machine, f"{name}-lab", f"gpud.local/mig={name}", "cdi")
