"""Holds a request to the types of its vendor's SDK, which shapes.json has in brief.

There a type maps each field (`name!` if required) to the forms that it may take: a JSON type, `=literal`, another
type's name, a list of the forms of an array's items, or `{"*": forms}` for an object with any keys.
"""

import functools
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from orchestrator.scripted_model.conversation import Json

FILE = Path(__file__).with_name("shapes.json")
JSON_TYPES = {str: ("string",), bool: ("boolean",), int: ("integer", "number"), float: ("number",)}
TAGS = ("type", "role")

Forms = list[Any]
Place = tuple[str | int, ...]


class Fault(NamedTuple):
    kind: Literal["unknown", "missing", "value", "type"]
    place: Place
    value: Any = None
    expected: tuple[str, ...] = ()


@functools.cache
def table() -> Json:
    shapes: Json = json.loads(FILE.read_text())
    return shapes


@functools.cache
def _fields(name: str) -> dict[str, Forms]:
    return {key.removesuffix("!"): forms for key, forms in table()[name].items()}


@functools.cache
def _required(name: str) -> list[str]:
    return [key[:-1] for key in table()[name] if key.endswith("!")]


@dataclass(frozen=True)
class Shapes:
    """Where a vendor's service and its SDK differ."""

    # Fields that the SDK lacks, as `field` or `Type.field`.
    extra: Collection[str] = ()
    # Fields that the SDK requires, and the service does not.
    optional: Collection[str] = ()
    # What this request may not use, as `Type`, `Type.field` or `Type.field=literal`.
    withheld: Collection[str] = ()
    # If given, the only types whose unknown fields are refused.
    closed: Collection[str] | None = None
    spelling: Callable[[str], str] = str
    _matches: dict[tuple[int, str, str], list[str]] = field(default_factory=dict, init=False)

    def faults(self, name: str, value: Mapping[str, Any], place: Place = ()) -> Iterator[Fault]:
        fields = _fields(name)
        for key in _required(name):
            if key not in value and key not in self.optional:
                yield Fault("missing", (*place, key))
        for key, item in value.items():
            forms, qualified = fields.get(self.spelling(key)), f"{name}.{key}"
            if forms is None or qualified in self.withheld:
                if (
                    (self.closed is None or name in self.closed)
                    and key not in self.extra
                    and qualified not in self.extra
                ):
                    yield Fault("unknown", (*place, key), item)
            elif item is not None:
                if isinstance(item, str) and len(item) < 100 and f"{qualified}={item}" in self.withheld:
                    forms = [form for form in forms if form != f"={item}"]
                yield from self._faults(forms, item, (*place, key))

    def _faults(self, forms: Forms, value: Any, place: Place) -> Iterator[Fault]:
        if "any" in forms or any(kind in forms for kind in JSON_TYPES.get(type(value), ())):
            return
        if isinstance(value, str) and (literals := _literals(forms)):
            if value not in literals:
                yield Fault("value", place, value, literals)
        elif isinstance(value, list) and (arrays := [form for form in forms if isinstance(form, list)]):
            yield from _unless_one_fits(self._items(form, enumerate(value), place) for form in arrays)
        elif isinstance(value, dict) and (maps := [form["*"] for form in forms if isinstance(form, dict)]):
            yield from self._items(maps[0], iter(value.items()), place)
        elif isinstance(value, dict) and (names := self._candidates(forms, value)):
            yield from _unless_one_fits(self.faults(name, value, place) for name in names)
        elif isinstance(value, dict) and (names := self._types(forms)):
            yield _wrong_tag(names, value, place)
        else:
            yield Fault("type", place, value, tuple(dict.fromkeys(map(_json_type, forms))))

    def _items(self, forms: Forms, items: Iterator[tuple[Any, Any]], place: Place) -> Iterator[Fault]:
        for key, item in items:
            yield from self._faults(forms, item, (*place, key))

    def _types(self, forms: Forms) -> list[str]:
        return [form for form in forms if isinstance(form, str) and form in table() and form not in self.withheld]

    def _candidates(self, forms: Forms, value: Json) -> list[str]:
        """The types whose tags the value has. A history has thousands of items, of a few kinds."""
        key = (id(forms), str(value.get("type")), str(value.get("role")))
        if key not in self._matches:
            self._matches[key] = [name for name in self._types(forms) if all(_has(name, tag, value) for tag in TAGS)]
        return self._matches[key]


def _has(name: str, tag: str, value: Json) -> bool:
    literals = _literals(_fields(name).get(tag, []))
    return not literals or (tag not in _required(name) if value.get(tag) is None else value[tag] in literals)


def _wrong_tag(names: list[str], value: Json, place: Place) -> Fault:
    fitting = [name for name in names if _has(name, "type", value)]
    tag = "role" if fitting else "type"
    expected = dict.fromkeys(each for name in fitting or names for each in _literals(_fields(name).get(tag, [])))
    return Fault("value" if tag in value else "missing", (*place, tag), value.get(tag), tuple(expected))


def _unless_one_fits(alternatives: Iterator[Iterator[Fault]]) -> list[Fault]:
    """The faults of the alternative that comes nearest."""
    tried = []
    for alternative in alternatives:
        if not (faults := list(alternative)):
            return []
        tried.append(faults)
    return min(tried, key=len)


def _literals(forms: Forms) -> tuple[str, ...]:
    return tuple(form[1:] for form in forms if isinstance(form, str) and form.startswith("="))


def _json_type(form: Any) -> str:
    if isinstance(form, list):
        return "array"
    return "object" if isinstance(form, dict) or form in table() else "string" if form[0] == "=" else str(form)


def dotted(place: Place) -> str:
    return ".".join(map(str, place))


def indexed(place: Place) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")
