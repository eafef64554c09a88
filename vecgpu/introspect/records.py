"""Records: Python objects that are nothing but their class and their fields."""

from __future__ import annotations

import abc
import argparse
import dataclasses
import functools
import inspect
import typing
from types import SimpleNamespace
from typing import Any

import gymnasium

from vecgpu.introspect.code import is_library
from vecgpu.introspect.plain import MISSING

NAMESPACES = (SimpleNamespace, argparse.Namespace)
_EMPTY_BASES = (object, abc.ABC, typing.Generic, typing.Protocol, *argparse.Namespace.__mro__)
# A class with one of these may keep its fields anywhere, or mind when it is created or dropped.
MAGIC = ("__new__", "__getattribute__", "__setattr__", "__del__")
# The flag of a class that is written in C.
_IMMUTABLE_TYPE = 1 << 8
_PANDAS_DATA = frozenset({"DataFrame", "Series", "Index", "RangeIndex", "DatetimeIndex"})
# Classes in C that are nothing but these attributes.
_NATIVE_FIELDS = {
    ("pygame.rect", "Rect"): ("x", "y", "w", "h"),
    ("pygame.math", "Vector2"): ("x", "y", "epsilon"),
}
# These describe how an env was made. They are large, and no step relies on what they hold.
BOOKKEEPING = frozenset({"spec", "_cached_spec", "_saved_kwargs", "_previous_data"})


@functools.lru_cache(maxsize=1024)
def is_record_class(cls: Any) -> bool:
    if issubclass(cls, gymnasium.Space) or cls is object or is_in_pandas(cls):
        return False
    return bool(_native_fields(cls)) or all(
        base in _EMPTY_BASES or base in NAMESPACES or not (is_fixed(base) or _has_magic(base))
        for base in cls.__mro__
    )


@functools.lru_cache(maxsize=1024)
def family_of(cls: Any) -> type:
    """The first of a record's classes, which those of its relatives start from too."""
    bases: list[type] = [base for base in cls.__mro__[1:] if base not in _EMPTY_BASES]
    # The compiler's own stand-ins are not each other's relatives.
    bases = [base for base in bases if not base.__module__.startswith("vecgpu.compiler.")]
    return [cls, *bases][-1]


def _native_fields(cls: type) -> tuple[str, ...]:
    return _NATIVE_FIELDS.get((str(cls.__module__), cls.__name__), ())


def is_fixed(cls: type) -> bool:
    """Whether a class is written in C, or is part of Python or of NumPy."""
    return bool(cls.__flags__ & _IMMUTABLE_TYPE) or is_library(str(cls.__module__))


def is_record(thing: object) -> bool:
    cls: Any = type(thing)
    return type(cls).__hash__ is not None and is_record_class(cls)


def is_pandas(thing: object) -> bool:
    """Whether this is a frame, a series or an index. pandas is never imported to find out."""
    cls = type(thing)
    return cls.__name__ in _PANDAS_DATA and is_in_pandas(cls)


def is_in_pandas(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] == "pandas"


def is_frozen(cls: Any) -> bool:
    """Whether this very class was made a frozen dataclass."""
    return "__dataclass_params__" in vars(cls) and bool(cls.__dataclass_params__.frozen)


def is_frozen_field(cls: Any, name: str) -> bool:
    """A plain subclass of a frozen dataclass may set other names, but not the fields."""
    inherited = (dataclasses.fields(base) for base in cls.__mro__ if is_frozen(base))
    return is_frozen(cls) or any(item.name == name for items in inherited for item in items)


def _has_magic(cls: type) -> bool:
    magic = {name for name in MAGIC if name in vars(cls)}
    return bool(magic - {"__setattr__"} if is_frozen(cls) else magic)


def field_of(thing: Any, name: str) -> Any:
    """What the object itself holds under a name, without running any of its code."""
    own = _dict_of(thing)
    if name in own:
        return own[name]
    try:
        return object.__getattribute__(thing, name) if name in slots_of(type(thing)) else MISSING
    except AttributeError:
        return MISSING


def _dict_of(thing: Any) -> Any:
    """Not by `getattr`: a class's own hooks may answer anything, or load a lazy module."""
    try:
        return object.__getattribute__(thing, "__dict__") if type(thing).__dictoffset__ else {}
    except AttributeError:  # a class in C may hide it
        return {}


def _in_slots(thing: Any) -> dict[str, Any]:
    names = slots_of(type(thing))
    return {name: x for name in names if (x := field_of(thing, name)) is not MISSING}


def attributes_of(thing: Any) -> dict[str, Any]:
    """Its own `__dict__`, or else a copy with its slots added. Snapshots rely on that order."""
    own: dict[str, Any] = _dict_of(thing)
    return own | _in_slots(thing) if slots_of(type(thing)) else own


def fields_of(thing: Any) -> dict[str, Any]:
    """A new dict of its attributes, without an env's `BOOKKEEPING`."""
    fields: dict[str, Any] = _in_slots(thing) | _dict_of(thing)
    if isinstance(thing, gymnasium.Env):
        return {name: value for name, value in fields.items() if name not in BOOKKEEPING}
    return fields


def set_field(thing: Any, name: str, value: Any) -> None:
    """`MISSING` removes the field."""
    if name not in slots_of(type(thing)):
        if value is MISSING:
            vars(thing).pop(name, None)
        else:
            vars(thing)[name] = value
    elif _native_fields(type(thing)):
        setattr(thing, name, value)
    elif value is not MISSING:
        object.__setattr__(thing, name, value)
    elif field_of(thing, name) is not MISSING:
        object.__delattr__(thing, name)


def new_record(cls: Any, fields: dict[str, Any]) -> Any:
    record = cls.__new__(cls)
    for name, value in fields.items():
        set_field(record, name, value)
    return record


def slots_of(cls: Any) -> tuple[str, ...]:
    return _listed_slots(cls) if type(cls).__hash__ is not None else ()


@functools.lru_cache(maxsize=1024)
def _listed_slots(cls: Any) -> tuple[str, ...]:
    bases = [base for base in cls.__mro__ if "__slots__" in vars(base)]
    members = {name: member for base in bases for name, member in vars(base).items()}
    slots = tuple(name for name, member in members.items() if inspect.ismemberdescriptor(member))
    return _native_fields(cls) or slots
