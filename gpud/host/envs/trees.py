"""Whole folders, and the archives that fill them."""

from __future__ import annotations

import encodings.cp437  # noqa: F401 - zipfile would import it only once root's rights are gone
import hashlib
import os
import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from contextlib import suppress

from gpud.host.envs.base import BY_LINK, WheelFile
from gpud.host.errors import HostError
from gpud.host.files import explained

_BLOCK = 512


def read_wheel(path: str) -> WheelFile:
    """Reads only the table of contents and two small members, since a wheel may have gigabytes."""
    try:
        with explained("read", path), zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            [folder] = {
                found[1]
                for member in members
                if (found := re.fullmatch(r"([^/]+\.dist-info)/METADATA", member.filename))
            }
            metadata, record = (
                archive.read(f"{folder}/{name}").decode(errors="replace")
                for name in ("METADATA", "RECORD")
            )
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, RuntimeError) as error:
        raise HostError(f"{path} is not a whole wheel", "copy it there again") from error
    contents = sorted((member.filename, member.CRC, member.file_size) for member in members)
    fingerprint = hashlib.sha256(ascii(contents).encode()).hexdigest()
    return WheelFile(metadata, record, fingerprint, sum(size for _, _, size in contents))


def remove(path: str) -> None:
    with explained("remove", path):
        if not os.path.lexists(path):
            return
        try:
            shutil.rmtree(path)
        except PermissionError:
            # Some packages hold read-only folders.
            for folder, _, _ in os.walk(path):
                os.chmod(folder, 0o700)
            shutil.rmtree(path)


def size(path: str) -> int:
    blocks = {}
    for folder, _, names in os.walk(path):
        for name in names:
            with suppress(OSError):
                found = os.lstat(f"{folder}/{name}")
                blocks[found.st_ino] = found.st_blocks
    return sum(blocks.values()) * _BLOCK


def users(folder: str, link: str) -> dict[str, list[int]]:
    """A batch script that has only activated an env shows it in its children's variables."""
    # By its last name alone, since a mount table or a container shows it under another path.
    spellings = b"|".join(
        re.escape(os.fsencode(os.path.basename(each)))
        for each in {folder, os.path.realpath(folder)}
    )
    mention = re.compile(rb"/(?:%s)/([\w-]+)" % spellings)
    activated = re.compile(rb"CONDA_PREFIX=%s/?\0" % re.escape(os.fsencode(link)))
    found = defaultdict(list)
    namespaces: set[str] = set()
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdecimal()):
        traces = _traces(pid, namespaces)
        for name in set(mention.findall(traces)):
            found[name.decode()].append(pid)
        if activated.search(traces):
            found[BY_LINK].append(pid)
    return dict(found)


def _traces(pid: int, namespaces: set[str]) -> bytes:
    traces = []
    # Only a container's mounts tell which folder it was given. One reading serves all of it.
    with suppress(OSError):
        if (namespace := os.readlink(f"/proc/{pid}/ns/mnt")) not in namespaces:
            with open(f"/proc/{pid}/mountinfo", "rb") as file:
                traces.append(file.read())
            namespaces.add(namespace)
    for name in ("exe", "cwd"):
        with suppress(OSError):
            traces.append(os.readlink(f"/proc/{pid}/{name}".encode()))
    for name in ("cmdline", "environ", "maps"):
        with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
            traces.append(file.read())
    return b"\n".join(traces)
