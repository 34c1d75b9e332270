"""The types of what the ledger holds. Each kind and guard derives its own from these."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, model_validator


class Record(BaseModel):
    """What the ledger remembers of one resource. Only the fields that were set are stored.

    Every field has a default that is safe to act on, since a step may set only some of them.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    def has(self, name: str) -> bool:
        return name in self.model_fields_set

    def only(self: R, *names: str) -> R:
        return self.model_validate(self.model_dump(include={*names}, exclude_unset=True))

    def stored(self) -> Stored:
        return self.model_dump(mode="json", exclude_unset=True)


class PendingId(NamedTuple):
    resource: str
    action: str
    subject: str = ""


class Pending(BaseModel):
    """An action that gpud has yet to take, such as starting a unit that it stopped."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    action: ClassVar[str]

    resource: str
    """The one whose planner completes it."""
    subject: str = ""
    """Tells a resource's actions of one type apart."""

    @classmethod
    def id_for(cls, resource: str, subject: str = "") -> PendingId:
        return PendingId(resource, cls.action, subject)

    @property
    def id(self) -> PendingId:
        return self.id_for(self.resource, self.subject)

    def stored(self) -> Stored:
        return self.model_dump(mode="json", exclude={"resource", "subject"})

    @classmethod
    def fields_of_note(cls, note: str) -> Stored:
        """Format 1 of the ledger kept the fields of every action in one text."""
        return {}

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, data: Stored) -> Stored:
        if "note" in data:
            return {**data, **cls.fields_of_note(str(data["note"]))}
        return data


Stored = dict[str, Any]
"""The fields of a record or a pending action, in JSON's own types."""
R = TypeVar("R", bound=Record)
P = TypeVar("P", bound=Pending)
