"""Several files as one byte string, so that a revision is hashed, kept and sent as one thing.

Format 1 is the line `gpud bundle 1`, a line of JSON with each file's name and size, and then the
files' bytes. The first line is not TOML, so a gpud that knows no bundles refuses it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping

FORMAT = 1
MOST_FILES = 1000
MOST_SOURCE_BYTES = 4 << 20
MAIN = ""
"""The main file's name. The others go by their paths from its folder."""
TOO_MUCH = (
    f"a revision holds at most {MOST_FILES:,} files and {MOST_SOURCE_BYTES >> 20} MiB in all; "
    "narrow the patterns, and ship large files in a package"
)

_START = b"gpud bundle "
_DAMAGED = "this bundle of files is damaged or cut short; apply the files again"


def is_bundle(source: bytes) -> bool:
    return source.startswith(_START)


def pack(files: Mapping[str, bytes]) -> bytes:
    """A main file that is alone stays as it is."""
    if len(files) == 1:
        return files[MAIN]
    names = sorted(files)
    sizes = json.dumps({name: len(files[name]) for name in names}).encode()
    return b"%b%d\n%b\n%b" % (_START, FORMAT, sizes, b"".join(files[name] for name in names))


def unpack(source: bytes) -> dict[str, bytes]:
    """Raises ValueError with the cause and the cure."""
    if not is_bundle(source):
        return {MAIN: source}
    if len(source) > MOST_SOURCE_BYTES:
        raise ValueError(TOO_MUCH)
    number, _, rest = source.removeprefix(_START).partition(b"\n")
    if number.isdigit() and len(number) < 9 and int(number) > FORMAT:
        raise ValueError("this bundle of files was written by a newer gpud; upgrade gpud")
    listing, _, rest = rest.partition(b"\n")
    files, start = {}, 0
    try:
        for name, size in json.loads(listing).items():
            files[name] = rest[start : start + size]
            start += size
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise ValueError(_DAMAGED) from None
    # One set of files has one spelling, and so one revision.
    if MAIN not in files or pack(files) != source:
        raise ValueError(_DAMAGED)
    if len(files) > MOST_FILES:
        raise ValueError(TOO_MUCH)
    return files
