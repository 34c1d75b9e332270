"""Answers kept from one plan to the next, where asking again would burden a shared server.

They serve only to find that nothing is due. No step runs on one: see `Reconciler.apply`.
Every `now` here is `Host.monotonic`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Recent:
    def __init__(self) -> None:
        self.reused = False
        """The present plan rests on an answer from before it."""
        self._answers: dict[Hashable, tuple[float, float, Any]] = {}
        self._earlier: set[Hashable] = set()
        self._state: object = None

    def begin_plan(self, state: object, now: float) -> None:
        """A change of `state` means that some run of gpud has acted, so every answer is void."""
        self._answers = {
            question: (asked, until, answer)
            for question, (asked, until, answer) in self._answers.items()
            if asked <= now < until and state == self._state
        }
        self._earlier, self._state, self.reused = set(self._answers), state, False

    def answer(self, question: Hashable, ask: Callable[[], T], now: float, seconds: float) -> T:
        """An answer lasts for the present plan, and for the later ones within `seconds`."""
        if question not in self._answers:
            self._answers[question] = now, now + seconds, ask()
        self.reused |= question in self._earlier
        answer: T = self._answers[question][2]
        return answer

    def forget(self) -> None:
        self._answers.clear()
