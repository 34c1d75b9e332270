#!/opt/gpud/bin/python -I
"""Runs in the guest, as a stand-in for `nvidia-ctk cdi generate` of Container Toolkit 1.18.

Like the real one it asks NVML, has no name for a whole GPU in MIG mode, chatters on standard error,
and succeeds without the nodes that are not in /dev yet.
"""

import argparse
import json
import os
import sys
import time
from contextlib import suppress

import pynvml as nvml

LIBRARY = "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1"
HOOK = "/usr/bin/nvidia-cdi-hook"


def log(level, message):
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    print(f'time="{when}" level={level} msg="{message}"', file=sys.stderr)


def fail(reason):
    log("error", f"failed to generate CDI spec: {reason}")
    sys.exit(1)


def nodes(paths):
    found = []
    for path in paths:
        try:
            node = os.stat(path)
        except FileNotFoundError:
            log("warning", f"Could not locate {path}: pattern {path} not found")
            continue
        log("info", f"Selecting {path} as {path}")
        numbers = {"major": os.major(node.st_rdev), "minor": os.minor(node.st_rdev)}
        numbers = {key: number for key, number in numbers.items() if number}
        found.append({"path": path, **numbers, "fileMode": node.st_mode, "permissions": "rwm"})
    return found


def devices():
    """The names of each by strategy, and its nodes."""
    with open("/proc/driver/nvidia-caps/mig-minors") as table:
        caps = dict(map(str.split, table))
    for number in range(nvml.nvmlDeviceGetCount()):
        gpu = nvml.nvmlDeviceGetHandleByIndex(number)
        minor = nvml.nvmlDeviceGetMinorNumber(gpu)
        if not nvml.nvmlDeviceGetMigMode(gpu)[0]:
            yield names("gpu", str(number), gpu), [f"/dev/nvidia{minor}"]
        for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
            with suppress(nvml.NVMLError_NotFound):
                mig = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)
                instance = f"gpu{minor}/gi{nvml.nvmlDeviceGetGpuInstanceId(mig)}"
                compute = f"{instance}/ci{nvml.nvmlDeviceGetComputeInstanceId(mig)}"
                own = [caps[f"{part}/access"] for part in (instance, compute)]
                paths = [f"/dev/nvidia{minor}", *(f"/dev/nvidia-caps/nvidia-cap{n}" for n in own)]
                yield names("mig", f"{number}:{index}", mig), paths


def names(prefix, index, handle):
    return {"index": index, "type-index": prefix + index, "uuid": nvml.nvmlDeviceGetUUID(handle)}


def common_edits():
    def hook(*words):
        args, env = ["nvidia-cdi-hook", *words], ["NVIDIA_CTK_DEBUG=false"]
        return {"hookName": "createContainer", "path": HOOK, "args": args, "env": env}

    control = [f"/dev/nvidia{name}" for name in ("-modeset", "-uvm", "-uvm-tools", "ctl")]
    options = ["ro", "nosuid", "nodev", "rbind", "rprivate"]
    return {
        "env": ["NVIDIA_CTK_LIBCUDA_DIR=/usr/lib/x86_64-linux-gnu", "NVIDIA_VISIBLE_DEVICES=void"],
        "deviceNodes": nodes(control),
        "hooks": [
            hook(
                "enable-cuda-compat", f"--host-driver-version={nvml.nvmlSystemGetDriverVersion()}"
            ),
            hook("update-ldcache", "--folder", os.path.dirname(LIBRARY)),
        ],
        "mounts": [
            {"hostPath": path, "containerPath": path, "options": options}
            for path in ("/usr/bin/nvidia-smi", LIBRARY)
        ],
    }


def generate(strategies, kind):
    nvml.nvmlInit()
    found = list(devices())
    paths = {named[strategy]: own for named, own in found for strategy in strategies}
    paths["all"] = sorted({path for _, own in found for path in own})
    listed = [
        {"name": name, "containerEdits": {"deviceNodes": nodes(paths[name])}}
        for name in sorted(paths)
    ]
    if not all(device["containerEdits"]["deviceNodes"] for device in listed):
        fail("invalid device, empty device edits")
    edits = common_edits()
    nvml.nvmlShutdown()
    return {"cdiVersion": "0.5.0", "kind": kind, "devices": listed, "containerEdits": edits}


def as_yaml(value, indent=""):
    """By hand, since importing a library would take the emulated CPU seconds."""
    if isinstance(value, dict):
        return "".join(f"\n{indent}{key}:{as_yaml(value[key], indent + '    ')}" for key in value)
    if isinstance(value, list):
        return "".join(f"\n{indent}- {as_yaml(each, indent + '  ').lstrip()}" for each in value)
    looks_like_number = isinstance(value, str) and value.replace(":", "").isdecimal()
    return f' "{value}"' if looks_like_number else f" {value}"


def main():
    if sys.argv[1:3] != ["cdi", "generate"]:
        print(f"No help topic for '{' '.join(sys.argv[1:2])}'", file=sys.stderr)
        sys.exit(3)
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--output", default="")
    parser.add_argument("--format", choices=("json", "yaml"))
    parser.add_argument("--device-name-strategy", action="append")
    parser.add_argument("--vendor", default="nvidia.com")
    parser.add_argument("--class", dest="class_", default="gpu")
    options = parser.parse_args(sys.argv[3:])
    log("info", "Auto-detected mode as 'nvml'")
    try:
        strategies = options.device_name_strategy or ["index", "uuid"]
        spec = generate(strategies, f"{options.vendor}/{options.class_}")
    except nvml.NVMLError as error:
        fail(f"failed to create device CDI specs: {error}")
    log("info", f"Generated CDI spec with version {spec['cdiVersion']}")
    is_json = options.output.endswith(".json") if options.output else options.format == "json"
    text = json.dumps(spec) if is_json else f"---{as_yaml(spec)}\n"
    if not options.output:
        sys.stdout.write(text)
        return
    folder = os.path.dirname(options.output)
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/spec.tmp", "w") as draft:
        draft.write(text)
    os.replace(draft.name, options.output)


if __name__ == "__main__":
    main()
