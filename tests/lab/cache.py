"""Keeps what is slow to build outside the checkout, under a hash of its inputs."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from .tools import LabError

_UNUSED_SECONDS = 24 * 3600
_VERSIONS_KEPT = 2


def cached(kind: str, inputs: Iterable[bytes], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for these inputs. It appears whole or not at all."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpud-lab"
    cache.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(b"\0".join(inputs)).hexdigest()[:16]
    folder = cache / f"{kind}-{key}"
    with (cache / f"{kind}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            if os.geteuid() != 0:
                raise LabError("Building the lab's image needs root.")
            draft = cache / f"{kind}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            build(draft)
            draft.rename(folder)
            _forget_unused(cache, kind)
        folder.touch()
    return folder


def _forget_unused(cache: Path, kind: str) -> None:
    newest_first = sorted(cache.glob(f"{kind}-*"), key=lambda folder: -folder.stat().st_mtime)
    for folder in newest_first[_VERSIONS_KEPT:]:
        if time.time() - folder.stat().st_mtime > _UNUSED_SECONDS:
            shutil.rmtree(folder)
