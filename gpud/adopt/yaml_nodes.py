"""YAML as written, with lines. A loader would forget them, and read 0x20B010DE as a number."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import yaml

from gpud.config.document import MOST_BYTES, MOST_NESTING
from gpud.system.text import decode

T = TypeVar("T")

_NOT_TEXT = (
    "this is not plain text; "
    "save it as UTF-8, without control characters such as pasted colour codes"
)
_MERGE, _NULL = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Aliases let a small file stand for a huge one.
_MOST_VALUES = 100_000


class YamlError(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        self.line = line
        self.message = message


@dataclass(frozen=True)
class Value:
    """Each method takes the cure to name if the value has another form."""

    node: yaml.Node
    line: int
    """Of its key, if it has one."""
    offset: int = 0

    def error(self, message: str) -> YamlError:
        return YamlError(self.line, message)

    def text(self, cure: str) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error(cure)
        return str(self.node.value).strip()

    def parsed(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.text("write a single value here"))
        except ValueError as error:
            raise self.error(str(error)) from None

    def sequence(self, cure: str) -> list[Value]:
        """A list that is not empty."""
        if not isinstance(self.node, yaml.SequenceNode) or not self.node.value:
            raise self.error(cure)
        return self.items()

    def items(self) -> list[Value]:
        """A single value is a list of one."""
        if isinstance(self.node, yaml.SequenceNode):
            return [self._inner(item, item) for item in self.node.value]
        return [] if self._is_empty else [self]

    def mapping(self, cure: str) -> dict[str, Value]:
        found = self.repeating(cure)
        for name, (first, *again) in found.items():
            if again:
                raise again[0].error(f"`{name[:60]}` is also on line {first.line}; keep one")
        return {name: value for name, [value] in found.items()}

    def repeating(self, cure: str) -> dict[str, list[Value]]:
        """A mapping in which a key may stand twice, with every value that it is given."""
        if self._is_empty:
            return {}
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error(cure)
        inherited: dict[str, list[Value]] = {}
        own: dict[str, list[Value]] = {}
        for key, node in self.node.value:
            value = self._inner(node, key)
            if key.tag == _MERGE:
                for parent in value.items():
                    inherited = parent.repeating(cure) | inherited
            else:
                own.setdefault(self._inner(key, key).text(cure), []).append(value)
        return inherited | own

    def under(self, key: str) -> list[Value]:
        """For searching what may be anything: nothing unless this is a mapping with that key."""
        return [value for name, value in self.pairs() if name == key]

    def pairs(self) -> list[tuple[str, Value]]:
        pairs = self.node.value if isinstance(self.node, yaml.MappingNode) else ()
        return [(key.value, self._inner(node, key)) for key, node in pairs]

    def mentions(self, word: str) -> bool:
        return isinstance(self.node, yaml.ScalarNode) and word in self.node.value

    def embedded(self) -> list[Value]:
        """The documents that a block of text holds."""
        return _documents(self.node.value, self.line)

    @property
    def _is_empty(self) -> bool:
        return self.node.tag == _NULL or self.node.value == ""

    def _inner(self, node: yaml.Node, at: yaml.Node) -> Value:
        return Value(node, self.offset + at.start_mark.line + 1, self.offset)


def load(data: bytes) -> list[Value]:
    """The documents that are not empty, of which there is at least one."""
    if len(data) > MOST_BYTES:
        raise YamlError(None, "the file is larger than 1 MiB; keep only the part to import")
    try:
        return _documents(decode(data), 0)
    except UnicodeDecodeError:
        raise YamlError(None, _NOT_TEXT) from None


def _documents(source: str, offset: int) -> list[Value]:
    # What comes along when it is pasted from a web page.
    source = re.sub(r"(?m)^```\w*\r?$", "", source.replace("\u00a0", " "))
    try:
        _check_size(source, offset)
        nodes = list(yaml.compose_all(source, _LOADER))
    except yaml.MarkedYAMLError as error:
        line = offset + error.problem_mark.line + 1 if error.problem_mark else None
        cure = "check its indentation (spaces, not tabs), quotes and brackets"
        raise YamlError(line, f"not valid YAML: {error.problem}; {cure}") from None
    except (yaml.YAMLError, UnicodeEncodeError):
        raise YamlError(None, _NOT_TEXT) from None
    documents = [Value(node, offset + node.start_mark.line + 1, offset) for node in nodes]
    documents = [each for each in documents if each.items()]
    if not documents:
        raise YamlError(None, "it is empty; name a file that has `mig-configs`")
    return documents


def _check_size(source: str, offset: int) -> None:
    """Measures the document as its aliases expand it, without expanding it."""
    anchors: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int]] = []
    depths = [0]
    total = 0
    for event in yaml.parse(source, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            depths.append(0)
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = total - before, depths.pop() + 1
            depths[-1] = max(depths[-1], anchors[anchor][1])
        elif isinstance(event, yaml.AliasEvent):
            circular = any(anchor == event.anchor for anchor, _ in opened)
            size, depth = (_MOST_VALUES, 0) if circular else anchors.get(event.anchor, (1, 0))
            total, depths[-1] = total + size, max(depths[-1], depth)
        else:
            total += 1
        if total > _MOST_VALUES or len(opened) + depths[-1] > MOST_NESTING:
            line = offset + event.start_mark.line + 1 if event.start_mark else None
            raise YamlError(line, "it nests or repeats too much; keep only the part to import")
