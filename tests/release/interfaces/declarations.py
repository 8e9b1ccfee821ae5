"""One model of a declaration for all four interfaces, and the rules for how it may change."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field


@dataclass
class Declaration:
    """A public name. Overloads are several declarations with one name.

    A parameter, which may also be a struct's field, is written "name" or "name = default".

    Attributes:
        facts: What a user may rely on. Facts may be added, and none may go.
        positional: Parameters that keep their places. New ones go last, and need a default.
        keyword: Parameters that are given by name. New ones need a default.
        needs: What a user must supply with it. None may be added.
        excludes: Declarations that it cannot be used with. Only new ones may be added.
    """

    name: str
    facts: list[str]
    positional: list[str] = field(default_factory=list)
    keyword: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    excludes: list[str] = field(default_factory=list)


def save(declarations, path):
    """Writes a line of JSON for each."""
    entries = ({key: value for key, value in asdict(one).items() if value} for one in declarations)
    path.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))


def load(path):
    return [Declaration(**json.loads(line)) for line in path.read_text().splitlines()]


def breaks(released, current):
    """Returns a sentence for each way in which `current` fails a user of `released`."""
    by_name = defaultdict(list)
    for declaration in current:
        by_name[declaration.name].append(declaration)
    released_names = {declaration.name for declaration in released}
    found = []
    for old in released:
        overloads = [list(_changes(old, new, released_names)) for new in by_name[old.name]]
        closest = min(overloads, key=len, default=["it is gone"])
        found += [f"{old.name}: {change}" for change in closest]
    return found


def _changes(old, new, released_names):
    gained = [fact for fact in new.facts if fact not in old.facts]
    instead = f"; new facts are {gained}" if gained else ""
    for fact in old.facts:
        if fact not in new.facts:
            yield f"`{fact}` no longer holds{instead}"
    yield from _parameter_changes(old, new)
    for need in new.needs:
        if need not in old.needs:
            yield f"it now needs `{need}`"
    for other in new.excludes:
        if other in released_names and other not in old.excludes:
            yield f"it now excludes `{other}`"


def _parameter_changes(old, new):
    for place, parameter in enumerate(old.positional):
        if place >= len(new.positional):
            yield f"`{parameter}` is gone from position {place}"
        elif not _stands_for(new.positional[place], parameter):
            yield f"position {place} was `{parameter}`, and is `{new.positional[place]}`"
    others = new.positional[len(old.positional) :] + new.keyword
    for parameter in old.keyword:
        if not any(_stands_for(other, parameter) for other in others):
            yield f"`{parameter}` is gone or has another default"
    for other in others:
        if " = " not in other and not other.startswith("*") and other not in old.keyword:
            yield f"`{other}` needs a default"


def _stands_for(new, old):
    """A parameter may gain a default, but may not lose or change one."""
    return new == old or new.startswith(f"{old} = ")
