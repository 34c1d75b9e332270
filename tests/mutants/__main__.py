"""Plants one bug at a time in a copy of gpud, and shows that a property fails."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from tests.mutants.bugs import BUGS

CHECKOUT = Path(__file__).parents[2]


def catcher(bug):
    """The first test that fails, or None."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("gpud", "tests"):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(CHECKOUT / name, Path(folder, name), ignore=ignored)
        source = Path(folder, "gpud", bug.file)
        source.write_text(source.read_text().replace(bug.right, bug.wrong))
        argv = [sys.executable, "-m", "pytest", "-xq", "--tb=no", f"tests/properties/{bug.tests}"]
        env = {**os.environ, "PYTHONPATH": folder, "COLUMNS": "300"}
        done = subprocess.run(
            argv, cwd=folder, env=env, capture_output=True, text=True, check=False
        )
    failed = re.search(r"^FAILED tests/properties/(.*?)( - .*|$)", done.stdout, re.MULTILINE)
    # A mutant that does not even run proves nothing.
    if not failed or re.search("NameError|SyntaxError|ImportError", failed[2]):
        return None
    return failed[1] if passes_without_a_bug(failed[1]) else None


@cache
def passes_without_a_bug(test):
    argv = [sys.executable, "-m", "pytest", "-q", "--tb=no", f"tests/properties/{test}"]
    env = {**os.environ, "PYTHONPATH": str(CHECKOUT)}
    done = subprocess.run(argv, cwd=CHECKOUT, env=env, capture_output=True, check=False)
    return done.returncode == 0


def main():
    chosen = [bug for bug in BUGS if all(word in bug.name for word in sys.argv[1:])]
    caught = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for bug, test in zip(chosen, pool.map(catcher, chosen), strict=True):
            print(f"{bug.name}: {f'caught by {test}' if test else 'NOT CAUGHT'}", flush=True)
            caught += bool(test)
    print(f"{caught} of {len(chosen)} caught")
    return caught < len(chosen)


if __name__ == "__main__":
    sys.exit(main())
