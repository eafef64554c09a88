"""Which Python objects are just their fields, and so can be part of a kernel's state."""

from __future__ import annotations

from typing import Any


def is_record(thing: object) -> bool:
    return False


def fields_of(thing: object) -> dict[str, Any]:
    return dict(vars(thing))


def new_record(cls: type, fields: dict[str, Any]) -> object:
    thing: object = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(thing, name, value)
    return thing
