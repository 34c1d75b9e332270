"""What the kernel makes of a value's text."""

from __future__ import annotations

import re
from decimal import Decimal

from gpud.core.spec import listed, shown

_LONGEST = 4000
_NUMBER = re.compile(r"-?(0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,19})")
_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_TRUTH = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}
_TEXTS = (
    "kernel.core_pattern",
    "kernel.domainname",
    "kernel.hotplug",
    "kernel.modprobe",
    "kernel.poweroff_cmd",
    "kernel.printk_devkmsg",
)
_RANGE_LISTS = "net.ipv4.ip_local_reserved_ports", "kernel.watchdog_cpumask"
_HEX_MASKS = "net.core.flow_limit_cpu_bitmap", "net.core.rps_default_mask"


def as_typed(key: str, value: object) -> str:
    """The text that the kernel gets. Raises ValueError."""
    separator = "," if key in (*_RANGE_LISTS, *_HEX_MASKS) else " "
    text = separator.join(map(_word, listed(value))).strip()
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
        raise ValueError("a value is one line; remove the line break or control character")
    if len(text) > _LONGEST:
        raise ValueError(f"a value has at most {_LONGEST} characters; shorten it")
    if key in _TEXTS:
        return text
    if separator == ",":
        return ",".join(text.replace(",", " ").split())
    words = text.split()
    if wrong := [word for word in words if re.fullmatch(r"-?0[0-7]*[89][0-9]*", word)]:
        raise ValueError(f"the kernel reads {wrong[0]} as octal, which it is not; remove the 0")
    return _TRUTH.get(text.lower(), " ".join(words))


def _word(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 20:
        if value == int(value):
            return str(int(value))
        raise ValueError(f"the kernel takes no fractions; round {value}, or quote it if it is text")
    raise ValueError(f"{shown(value)} is not valid here; write a number, text, or a list of those")


def numbers(key: str, text: str) -> list[int]:
    """Empty unless the value is a row of numbers. As in C, a leading 0 means octal."""
    words = text.split()
    if key in (*_TEXTS, *_RANGE_LISTS, *_HEX_MASKS) or not all(map(_NUMBER.fullmatch, words)):
        return []
    return [int(word, 8 if re.match(r"-?0[0-7]", word) else 0) for word in words]


def satisfies(key: str, found: str, wanted: str) -> bool:
    """Of a row of numbers, the kernel sets as many as it is given and keeps the rest."""
    if row := numbers(key, wanted):
        return numbers(key, found)[: len(row)] == row
    return _meaning(key, found) == _meaning(key, wanted)


def _meaning(key: str, text: str) -> object:
    if key in _TEXTS:
        return text
    parts = text.split(",")
    if key in _HEX_MASKS and all(re.fullmatch(r"[0-9a-fA-F]{1,8}", part) for part in parts):
        return int("".join(part.zfill(8) for part in parts), 16)
    ranges = [match for match in map(_RANGE.fullmatch, parts) if match]
    if key in _RANGE_LISTS and len(ranges) == len(parts):
        return {n for each in ranges for n in range(int(each[1]), int(each[2] or each[1]) + 1)}
    return text.split()


def as_read(key: str, text: str) -> str:
    """From /proc/sys, which ends a value with a newline and parts numbers with tabs."""
    return text.strip() if key in _TEXTS else " ".join(text.split())


def in_words(text: str) -> str:
    return text if re.fullmatch(r"\S+", text) else f'"{text}"'
