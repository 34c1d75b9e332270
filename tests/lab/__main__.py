"""Works by hand with a guest in the folder that GPUD_LAB_KEEP names."""

import argparse
import os
import sys
from pathlib import Path

from .guest import Guest
from .image import guest_image
from .machine import Machine
from .releases import DEBIAN_12, RELEASES
from .tools import LabError, require_tools


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
    parser.add_argument("--guest", choices=RELEASES, help=f"default: {DEBIAN_12.name}")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("image", help="build the cached images, and print their folders")
    actions.add_parser("start", help="boot the guest unless it is up, and install gpud afresh")
    actions.add_parser("run", help="run a shell command in the guest").add_argument("command")
    actions.add_parser("stop", help="end the guest and discard its disk")
    arguments = parser.parse_args()

    require_tools()
    if arguments.action == "image":
        for name in [arguments.guest] if arguments.guest else RELEASES:
            print(guest_image(RELEASES[name]))
        return 0
    if not (folder := os.environ.get("GPUD_LAB_KEEP")):
        parser.error("set GPUD_LAB_KEEP to a folder for the guest, such as /tmp/gpud-lab")
    release = RELEASES.get(arguments.guest, DEBIAN_12)
    machine = Machine(Path(folder).resolve() / release.name)
    guest = Guest(machine, release)
    if arguments.action == "stop":
        machine.stop()
    elif arguments.action == "start":
        if not machine.is_running():
            machine.start(guest_image(release), outlive_caller=True)
        guest.wait_for_boot()
        guest.install_gpud()
    elif machine.is_running():
        result = guest.run(arguments.command, check=False, timeout=600)
        sys.stdout.write(result.stdout)
        sys.stderr.write(result.stderr)
        return result.returncode
    else:
        raise LabError(f"No guest is running in {machine.folder}.")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(str(error))
