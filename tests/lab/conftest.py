"""One guest for each pytest process, booted once for all its scenarios.

With GPUD_LAB_KEEP=FOLDER the guest stays up after the run, and later runs attach to it and only
reinstall gpud. `python -m tests.lab --help` shows how to look into that guest and stop it.
"""

import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from .guest import Guest
from .image import guest_image
from .machine import Machine
from .node import LabNode
from .tools import CHECKOUT, LabError, require_tools

_LAST_CONSOLE_LOG = CHECKOUT / "build/lab-console.log"


@pytest.fixture(scope="session")
def guest() -> Iterator[Guest]:
    require_tools()
    kept = os.environ.get("GPUD_LAB_KEEP")
    machine = Machine(Path(kept or tempfile.mkdtemp(prefix="gpud-lab-")).resolve())
    try:
        if not machine.is_running():
            machine.start(guest_image(), outlive_caller=bool(kept))
        guest = Guest(machine)
        guest.wait_for_boot()
        guest.install_gpud()
        yield guest
    finally:
        machine.disconnect()
        if machine.console_log.exists():
            _LAST_CONSOLE_LOG.parent.mkdir(exist_ok=True)
            shutil.copy(machine.console_log, _LAST_CONSOLE_LOG)
        if not kept:
            machine.stop()
            shutil.rmtree(machine.folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    guest = getattr(item, "funcargs", {}).get("guest")
    if report.failed and guest:
        try:
            journal = guest.run("journalctl -b -n 80 -o short-monotonic", False, 20).stdout
        except (OSError, LabError) as error:
            journal = f"unavailable: {error}"
        console = guest.console_log.read_text(errors="replace").splitlines()[-20:]
        report.sections.append(("guest journal", journal))
        report.sections.append((f"guest console ({_LAST_CONSOLE_LOG})", "\n".join(console)))
    return report


@pytest.fixture
def node(guest: Guest) -> Iterator[LabNode]:
    node = LabNode(guest)
    yield node
    node.clean()
