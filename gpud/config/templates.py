"""Jinja2, made to give the same text every time, and to end. Import it only for a template."""

from __future__ import annotations

import re
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import missing

from gpud.config.document import MOST_BYTES
from gpud.config.variables import NODE
from gpud.core.spec import nearest
from gpud.host.base import as_bytes
from gpud.host.bounded import OutOfTimeError, bounded, cpu_limit

T = TypeVar("T")

MOST_SECONDS = 2.0
"""Of CPU time, for one template on one node."""
MOST_SECONDS_IN_ALL = 20.0
"""For checking them all. It ends before the deadline, which could not name the slow one."""
_MOST_MEMORY = 256 << 20
_DEADLINE = 30.0
_FILE = "<template>"
_ADDRESS = re.compile(r" at 0x[0-9a-f]{6,}>", re.IGNORECASE)
_QUOTED = re.compile(r"""(?<!\w)(?:b?(['"])((?:\\.|(?!\1).)*)\1?|-?\d[\d.]*)""", re.DOTALL)
_TYPE = re.compile(r"(str|int|float|bool|list|tuple|dict|None|NoneType|generator)( object)?")
# Jinja2 takes these for white space, as it does a carriage return, but leaves them as they are.
_STAND_INS = "\x1c\x1d\x1e\x1f"
_SHORTEN = "look for a loop or a number that is too large"
_PRINTS_A_FUNCTION = (
    "it prints a function or an unfinished filter, as a text that would differ each time; add the "
    'missing (), `| list` or `| join`, or write a key like `items` as table["items"]'
)


class Failure(NamedTuple):
    line: int | None
    message: str
    by_name: bool = False
    """A node of another name might not meet it."""


class Audience(NamedTuple):
    """Nodes that have the same variables."""

    nodes: Sequence[str]
    values: Mapping[str, Any]


def check(jobs: Sequence[tuple[str, Sequence[Audience]]]) -> list[dict[Failure, list[str]]]:
    """How each template fails, and for which nodes. Raises HostError."""
    return _in_a_child(partial(_check_all, jobs))


def render(texts: Sequence[str], node: str, values: Mapping[str, Any]) -> list[str | Failure]:
    """It may stop at a failure. Raises HostError."""

    def work() -> list[str | Failure]:
        outcomes: list[str | Failure] = []
        for text in texts:
            template = _attempt(partial(_Template, text))
            if isinstance(template, Failure):
                return [*outcomes, template]
            outcomes.append(template.outcome(node, values))
            if isinstance(outcomes[-1], Failure):
                break
        return outcomes

    return _in_a_child(work)


def _in_a_child(work: Callable[[], T]) -> T:
    # The sandbox keeps a template from the system, but not from `9 ** 9 ** 9`.
    return bounded("the templates", work, _DEADLINE, _MOST_MEMORY)


def _check_all(jobs: Sequence[tuple[str, Sequence[Audience]]]) -> list[dict[Failure, list[str]]]:
    found: list[dict[Failure, list[str]]] = [{} for _ in jobs]
    spent = [0.0 for _ in jobs]
    for number, (text, audiences) in enumerate(jobs):
        template = _attempt(partial(_Template, text))
        if isinstance(template, Failure):
            found[number][template] = []
            continue
        for alike, values in template.cases(audiences):
            began = time.monotonic()
            outcome = template.outcome(alike[0], values)
            spent[number] += time.monotonic() - began
            if isinstance(outcome, Failure):
                found[number].setdefault(outcome, []).extend(alike)
                # Others may be as slow, and the daemon checks a faulty edit at every pass.
                if outcome.message.endswith(_SHORTEN):
                    return found
            if sum(spent) > MOST_SECONDS_IN_ALL:
                message = (
                    f"the templates take more than {MOST_SECONDS_IN_ALL:g} s for all their nodes, "
                    "and this one the longest; shorten its loops, or narrow its `nodes`"
                )
                found[spent.index(max(spent))][Failure(None, message)] = []
                return found
    return found


class _RefusedError(Exception):
    pass


class _UnknownNameError(jinja2.UndefinedError):
    pass


class _Undefined(jinja2.StrictUndefined):
    __slots__ = ()

    def __init__(
        self,
        hint: str | None = None,
        obj: Any = missing,
        name: str | None = None,
        exc: type[jinja2.TemplateRuntimeError] = jinja2.UndefinedError,
    ) -> None:
        is_variable = hint is None and obj is missing
        super().__init__(name if is_variable else hint, obj, name, exc)
        if is_variable:
            self._undefined_exception = _UnknownNameError

    def __repr__(self) -> str:
        """Within a list, Jinja2's own would print as "Undefined"."""
        self._fail_with_undefined_error()

    def __index__(self) -> int:
        self._fail_with_undefined_error()


def _strict(function: Callable[..., T]) -> Callable[..., T]:
    """Jinja2 lets an undefined name pass in `name | items` and `name is true`."""

    @wraps(function)
    def checked(*args: Any, **named: Any) -> T:
        for each in (*args, *named.values()):
            if isinstance(each, _Undefined):
                each._fail_with_undefined_error()
        return function(*args, **named)

    return checked


class _Environment(SandboxedEnvironment):
    # Jinja2 would work out a power while compiling, where a failure has no line.
    intercepted_binops = frozenset(["-", "**"])

    def __init__(self) -> None:
        super().__init__(undefined=_Undefined, keep_trailing_newline=True, optimized=False)
        del self.filters["random"], self.globals["lipsum"]
        for functions in cast(list[dict[str, Callable[..., Any]]], [self.filters, self.tests]):
            for name in functions.keys() - {"default", "d", "defined", "undefined"}:
                functions[name] = _strict(functions[name])

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """The difference of two tables' keys is a set, whose order changes from run to run."""
        result = super().call_binop(context, operator, left, right)
        return sorted(result) if isinstance(result, set) else result


_ENVIRONMENT = _Environment()


class _Template:
    def __init__(self, text: str) -> None:
        stand_in = next((each for each in _STAND_INS if each not in text), None)
        if "\0" in text or stand_in is None:
            raise _RefusedError("it is not UTF-8 text; save it as UTF-8, or remove `template`")
        # Jinja2 would make every line end alike.
        tree = _ENVIRONMENT.parse(text.replace("\r", stand_in), filename=_FILE)
        for data in tree.find_all(nodes.TemplateData):
            data.data = data.data.replace(stand_in, "\r")
        for constant in tree.find_all(nodes.Const):
            if isinstance(constant.value, str) and "\r" in text:
                constant.value = constant.value.replace(stand_in, "\r")
        for other in tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
            message = "it cannot read other files; put their text here, or in [[vars]]"
            raise jinja2.TemplateSyntaxError(message, other.lineno)
        self._text = text
        self._names = sorted({name.name for name in tree.find_all(nodes.Name)})
        self.uses_node = NODE in map(str.lower, self._names)
        self._compiled = _ENVIRONMENT.from_string(tree)

    def cases(self, audiences: Iterable[Audience]) -> list[Audience]:
        """Nodes that are sure to get the same text, together."""
        if self.uses_node:
            return [Audience([node], values) for alike, values in audiences for node in alike]
        cases: dict[tuple[int, ...], tuple[list[str], Mapping[str, Any]]] = {}
        for alike, values in audiences:
            key = tuple(id(values.get(name.lower())) for name in self._names)
            cases.setdefault(key, ([], values))[0].extend(alike)
        return [Audience(*case) for case in cases.values()]

    def outcome(self, node: str, values: Mapping[str, Any]) -> str | Failure:
        known = {**values, NODE: node}
        outcome = _attempt(partial(self._render, known), partial(self._without_values, known))
        if isinstance(outcome, Failure) and not self.uses_node:
            return outcome._replace(by_name=False)
        return outcome

    def _render(self, known: Mapping[str, Any]) -> str:
        # A template can append to a list, which the next one must not see.
        given = {n: deepcopy(known[n.lower()]) for n in self._names if n.lower() in known}
        parts, size = [], 0
        # An error that is thrown into it gets the template's line.
        running = cast(Generator[str, None, None], self._compiled.generate(given))
        try:
            for part in running:
                parts.append(part)
                if (size := size + len(as_bytes(part))) > MOST_BYTES:
                    running.throw(_RefusedError(f"it comes to more than 1 MiB; {_SHORTEN}"))
                for address in _ADDRESS.findall(part):
                    if address not in self._text and address not in repr(known):
                        running.throw(_RefusedError(_PRINTS_A_FUNCTION))
        except _UnknownNameError as error:
            guess = nearest(str(error), known)
            cure = "give it a value under [[vars]]"
            cure = f"did you mean `{guess}`? If not, {cure}" if guess else cure
            error.args = (f"`{error}` is not defined; {cure}",)
            raise
        return "".join(parts)

    def _without_values(self, known: Mapping[str, Any], message: str) -> str:
        """Python's errors quote the value at fault, which may be a secret or a part of one."""

        def told(match: re.Match[str]) -> str:
            quoted = match[2] if match[1] else match[0]
            if quoted in self._text or quoted == known[NODE] or _TYPE.fullmatch(quoted):
                return match[0]
            names = [name for name, value in known.items() if str(value) == quoted]
            return f"(the value of `{names[0]}`)" if names else "(hidden)"

        return _QUOTED.sub(told, message)


def _attempt(work: Callable[[], T], hide: Callable[[str], str] = str) -> T | Failure:
    try:
        with cpu_limit(MOST_SECONDS):
            return work()
    except jinja2.TemplateSyntaxError as error:
        message = str(error.message).rstrip(".")
        if not message.startswith("it cannot"):
            message += "; correct it, or put text that is not Jinja2 in {% raw %}...{% endraw %}"
        return Failure(error.lineno, message)
    except (Exception, OutOfTimeError) as error:
        is_certain = isinstance(error, _UnknownNameError | _RefusedError | SecurityError)
        is_too_much = isinstance(error, OutOfTimeError | MemoryError | RecursionError)
        return Failure(_line_of(error), _explain(error, hide), not (is_certain or is_too_much))


def _line_of(error: BaseException) -> int | None:
    """Jinja2 gives the frames of an Exception the template's lines, but not those of others."""
    found = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if template := frame.f_globals.get("__jinja_template__"):
            found = template.get_corresponding_lineno(line)
        elif frame.f_code.co_filename == _FILE:
            found = line
    return found


def _explain(error: BaseException, hide: Callable[[str], str]) -> str:
    if isinstance(error, OutOfTimeError):
        return f"it takes more than {MOST_SECONDS:g} s; {_SHORTEN}"
    if isinstance(error, MemoryError):
        return f"it needs more than {_MOST_MEMORY >> 20} MiB of memory; {_SHORTEN}"
    if isinstance(error, RecursionError):
        return f"it nests too deep, or calls itself without end; {_SHORTEN}"
    if isinstance(error, _UnknownNameError | _RefusedError):
        return str(error)
    if isinstance(error, OverflowError):
        return f"{str(error).rstrip('.')}; make the number smaller"
    cause = hide(str(error).rstrip("."))[:200]
    if isinstance(error, SecurityError):
        return f"{cause}; a template may use only its values"
    return f"{cause}; correct the template, or its values under [[vars]]"
