"""All of mig-parted's configurations as layouts. A table that several have is written once."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpud.adopt import mig_parted
from gpud.adopt.mig_parted_file import Configuration
from gpud.config.layouts import layout_name
from gpud.core.drafts import Draft, Omission
from gpud.core.spec import shown


@dataclass(frozen=True)
class Converted:
    names: dict[str, str]
    """The layout's name, for each configuration that was carried over."""
    drafts: list[Draft]
    notes: dict[str, list[str]]
    """What was left out or changed, each with the configurations that it is about."""

    @property
    def omissions(self) -> list[Omission]:
        return [Omission(f"{', '.join(names)}: {text}") for text, names in self.notes.items()]


def convert(
    configurations: Sequence[Configuration], hardware: mig_parted.Hardware, file: str
) -> Converted:
    names: dict[str, str] = {}
    notes = defaultdict(list)
    alike: dict[str, dict[str, Draft]] = defaultdict(dict)
    # A name that needs no respelling keeps it, wherever it stands.
    taken = {each.name: each.name for each in configurations}
    for each in configurations:
        drafts, remarks = _tables(each, hardware)
        try:
            name = _name(each.name, taken) if drafts else None
        except ValueError as error:
            name, remarks = None, [str(error)]
        if name is None:
            remarks = [f"not imported: {remark}" for remark in remarks]
        else:
            names[each.name], taken[name] = name, each.name
            # Without their lines, those that many configurations share fold into one.
            remarks = [re.sub(r"^lines? [\d, ]+: ", "", remark) for remark in remarks]
            remarks += [f"as a layout it is called {name}"] if name != each.name else []
            for draft in drafts:
                alike[json.dumps(draft.keys, sort_keys=True)][name] = draft
        for remark in dict.fromkeys(remarks):
            notes[remark].append(each.name)
    return Converted(names, [_shared(same, file) for same in alike.values()], notes)


def _tables(each: Configuration, hardware: mig_parted.Hardware) -> tuple[list[Draft], list[str]]:
    if each.faults:
        return [], [f"line {fault.line}: {fault.message}" for fault in each.faults]
    found = mig_parted.convert(each.rules, hardware)
    remarks = [part.text for part in found if isinstance(part, Omission)]
    drafts = [part for part in found if isinstance(part, Draft)]
    return drafts, remarks if found else [mig_parted.FOR_OTHER_GPUS]


def _name(theirs: str, taken: dict[str, str]) -> str:
    """`taken` gives the configuration that has each name."""
    name = re.sub(r"[^a-z0-9._+-]+", "-", theirs.strip().lower()).lstrip("._+-")
    try:
        layout_name(name)
    except ValueError:
        raise ValueError("its name will not do for a layout; use letters and digits") from None
    if taken.get(name, theirs) != theirs:
        raise ValueError(f"it would get the same name as {shown(taken[name])}; rename one")
    return name


def _shared(same: dict[str, Draft], file: str) -> Draft:
    names, drafts = [*same], [*same.values()]
    origins = " and ".join(dict.fromkeys(draft.remark for draft in drafts))
    keys = {"layout": names if names[1:] else names[0], **drafts[0].keys}
    return replace(drafts[0], keys=keys, remark=f"From {origins} of {file}")
