"""Works by hand with the guest that GPUD_LAB_KEEP names."""

import argparse
import os
import sys
from pathlib import Path

from .guest import Guest
from .image import guest_image
from .machine import Machine
from .tools import LabError, require_tools


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("image", help="build the cached image, and print its folder")
    actions.add_parser("start", help="boot the guest unless it is up, and install gpud afresh")
    actions.add_parser("run", help="run a shell command in the guest").add_argument("command")
    actions.add_parser("stop", help="end the guest and discard its disk")
    arguments = parser.parse_args()

    require_tools()
    if arguments.action == "image":
        print(guest_image())
        return 0
    if not (folder := os.environ.get("GPUD_LAB_KEEP")):
        parser.error("set GPUD_LAB_KEEP to a folder for the guest, such as /tmp/gpud-lab")
    machine = Machine(Path(folder).resolve())
    guest = Guest(machine)
    if arguments.action == "stop":
        machine.stop()
    elif arguments.action == "start":
        if not machine.is_running():
            machine.start(guest_image(), outlive_caller=True)
        guest.wait_for_boot()
        guest.install_gpud()
    elif machine.is_running():
        result = guest.run(arguments.command, check=False, timeout=600)
        sys.stdout.write(result.stdout)
        sys.stderr.write(result.stderr)
        return result.returncode
    else:
        raise LabError(f"No guest is running in {folder}.")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(str(error))
