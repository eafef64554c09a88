"""A hash of all that some objects hold, and a number for each object, good in any process.

The walk goes through classes, functions and closures. It stops at modules, and so at a function's
globals. Two walks with one digest have met alike objects, linked alike, under the same numbers.
"""

from __future__ import annotations

import abc
import copy
import hashlib
import inspect
import io
import logging
import marshal
import random
import sys
import types
import typing
import warnings
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from typing import Any

import numpy as np

from vecgpu.introspect.code import is_library
from vecgpu.introspect.frames import structure_of
from vecgpu.introspect.plain import ATOMS, DESCRIPTIONS, MISSING
from vecgpu.introspect.records import attributes_of, field_of, is_in_pandas, is_pandas, slots_of

# Past these, a fingerprint would take about as long as the work that it is meant to save.
MAX_PARTS = 500_000
MAX_BYTES = 256 << 20

# A label of atoms, and the objects that the thing leads to.
Description = tuple[Any, list[Any]]

# From version 3 on, the bytes depend on reference counts.
_MARSHAL = 2
_IMMUTABLE_TYPE = 1 << 8
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
# Caches and files. What they hold comes and goes, and no kernel reads it.
_WEAK = (weakref.WeakSet, weakref.WeakKeyDictionary, weakref.WeakValueDictionary)
_UNREAD = (*_WEAK, *io.IOBase.__bases__)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_SEQUENCES = (list, tuple, deque, frozenset)
_LINKS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    # The rest of a logger leads to every other logger.
    logging.Logger: ("name", "level", "disabled"),
}
_ROUTINES = (
    *(types.BuiltinFunctionType, types.MethodWrapperType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType),
)


class NoFingerprint(Exception):
    """Something cannot be told from every other thing, or only at too high a cost."""


class Fingerprint:
    """`mark` is asked about every object. Of the fields in `masked`, only the names count.

    `masked` is by the `id` of the object that has the fields.
    """

    def __init__(self, mark: Callable[[Any], bool], masked: Mapping[int, Collection[str]]) -> None:
        self._mark = mark
        self._masked = dict(masked)
        self.things: list[Any] = []
        # By `id`.
        self.numbers: dict[int, int] = {}
        self._entered: set[int] = set()
        self._hash = hashlib.sha256()
        self._parts = self._bytes = 0

    def digest(self) -> str:
        return self._hash.hexdigest()[:32]

    def fork(self) -> Fingerprint:
        other = copy.copy(self)
        other.things, other.numbers = list(self.things), dict(self.numbers)
        other._entered, other._hash = set(self._entered), self._hash.copy()
        return other

    def add(self, root: Any) -> None:
        pending = [root]
        while pending:
            thing = pending.pop()
            kind = type(thing)
            if kind in ATOMS or (kind is tuple and ATOMS.issuperset(map(type, thing))):
                self._write([thing])
            elif issubclass(kind, np.number | np.bool_) and not kind.__dictoffset__:
                self._write(("scalar", kind.__name__, thing.dtype.str, thing.tobytes()))
            elif issubclass(kind, np.dtype):
                self._write(("dtype", repr(thing), thing.char))
            elif id(thing) in self._entered:
                self._write(self.numbers[id(thing)])
            else:
                self._entered.add(id(thing))
                number = self._number(thing)
                label, parts = self.describe(thing)
                is_flat = ATOMS.issuperset(map(type, parts))
                self._write((number, self._mark(thing), label, parts if is_flat else len(parts)))
                pending += () if is_flat else reversed(parts)
                self._spend(parts=1 if is_flat else len(parts))

    def describe(self, thing: Any) -> Description:
        kind = type(thing)
        if kind is list or kind is tuple:
            return kind.__name__, list(thing)
        if kind is dict:
            hidden = self._masked.get(id(thing), ())
            values = [MISSING if key in hidden else x for key, x in thing.items()] if hidden else ()
            return "dict", [*thing, *(values or thing.values())]
        if kind is types.FunctionType:
            label = marshal.dumps(thing.__code__, _MARSHAL), thing.__name__, thing.__qualname__
            places = self._number(thing.__code__), self._number(thing.__globals__)
            held = thing.__closure__, thing.__defaults__, thing.__kwdefaults__
            return (label, places), [thing.__module__, *held, vars(thing)]
        if kind is types.CodeType:
            return marshal.dumps(thing, _MARSHAL), []
        if kind is types.CellType:
            return "cell", [] if thing == types.CellType() else [thing.cell_contents]
        if issubclass(kind, types.ModuleType):
            variables = object.__getattribute__(thing, "__dict__")
            return ("module", self._number(variables)), [variables.get("__name__")]
        if issubclass(kind, type):
            return self._of_class(thing)
        label, parts = self._contents(thing)
        return ("object", label), [kind, *parts]

    def _of_class(self, cls: type) -> Description:
        module, name, members = str(cls.__module__), cls.__qualname__, dict(vars(cls))
        label = "class", module, name, cls.__name__, _registered_with(cls)
        is_theirs = is_library(module) or is_in_pandas(cls)
        if _is_native(cls) or (is_theirs and getattr(sys.modules.get(module), name, None) is cls):
            # The guard on a subclass lists these.
            numbers = [(key, self._number(x)) for key, x in members.items() if _is_method(x)]
            return (label, _version_of(module), numbers), list(cls.__bases__)
        # Python adds these on first use.
        members.pop("__slotnames__", None)
        members["__annotations__"] = members.pop("__annotations__", None) or None
        members["__abstractmethods__"] = sorted(members.pop("__abstractmethods__", ()))
        return label, [type(cls), cls.__mro__, *members, *members.values()]

    def _contents(self, thing: Any) -> Description:
        kind = type(thing)
        if issubclass(kind, _GENERATORS):  # its state is never a constant
            return "generator", [getattr(thing, "_bit_generator", None), *attributes_of(thing)]
        if issubclass(kind, _UNREAD):
            return "unread", []
        if issubclass(kind, DESCRIPTIONS):
            return "description", [thing.dtype]
        if issubclass(kind, _ROUTINES):
            names = ("__name__", "__qualname__", "__module__", "__self__", "__objclass__")
            return "routine", [getattr(thing, name, None) for name in names]
        if is_in_pandas(kind):  # its attributes are full of caches
            parts = structure_of(thing, None).things if is_pandas(thing) else ()
            label, held = _reduced(thing)
            return (label, list(map(self._number, parts))), held
        fields = [] if issubclass(kind, logging.Logger) else self._fields(thing)
        label, parts = (self._of_array if issubclass(kind, np.ndarray) else _built_in_part)(thing)
        return label, parts + fields

    def _fields(self, thing: Any) -> list[Any]:
        """Its own `__dict__`, which may be guarded or held as well, and then its slots."""
        hidden, parts = self._masked.get(id(thing), ()), []
        if type(thing).__dictoffset__:
            slotted = bool(slots_of(type(thing)))
            own = object.__getattribute__(thing, "__dict__") if slotted else attributes_of(thing)
            self._masked |= {id(own): hidden} if hidden else {}
            parts.append(own)
        names = slots_of(type(thing))
        return parts + [MISSING if name in hidden else field_of(thing, name) for name in names]

    def _of_array(self, array: Any) -> Description:
        whole = np.ndarray.view(array, np.ndarray)
        base, form = array.base, (whole.shape, whole.strides, whole.flags.writeable)
        if whole.dtype.hasobject or whole.dtype.kind == "T":
            return ("objects", form), [whole.dtype, whole.tolist()]
        if isinstance(base, np.ndarray):
            return ("view", form, whole.ctypes.data - base.ctypes.data), [whole.dtype, base]
        self._spend(size=whole.nbytes)
        data = hashlib.sha256(whole.tobytes()).digest()
        return ("array", form, data, base is not None and self._number(base)), [whole.dtype]

    def _number(self, thing: Any) -> int:
        """Keeping the thing keeps its `id` from being used again."""
        number = self.numbers.setdefault(id(thing), len(self.things))
        if number == len(self.things):
            self.things.append(thing)
        return number

    def _write(self, atoms: Any) -> None:
        self._hash.update(data := marshal.dumps(atoms, _MARSHAL))
        self._bytes += len(data)

    def _spend(self, parts: int = 0, size: int = 0) -> None:
        self._parts += parts
        self._bytes += size
        if self._parts > MAX_PARTS or self._bytes > MAX_BYTES:
            raise NoFingerprint("There is too much data")


def _version_of(module: str) -> str:
    package = sys.modules.get(module.partition(".")[0])
    return str(getattr(package, "__dict__", {}).get("__version__"))


def _registered_with(cls: type) -> list[str]:
    """The classes that count as its subclasses without being so."""
    family: list[type] = [cls] if isinstance(cls, abc.ABCMeta) and cls is not abc.ABC else []
    for member in family:
        children: list[type] = type.__subclasses__(member)
        family += [x for x in children if x not in family]
    dump = abc._get_dump  # type: ignore[attr-defined]
    found = filter(None, (ref() for member in family for ref in dump(member)[0]))
    return sorted(f"{x.__module__}.{x.__qualname__}" for x in found)


def _is_method(member: Any) -> bool:
    return hasattr(type(member), "__get__")


def _is_native(cls: type) -> bool:
    return bool(cls.__flags__ & _IMMUTABLE_TYPE) or inspect.isbuiltin(vars(cls).get("__new__"))


def _built_in_part(thing: Any) -> Description:
    """What an object holds besides its fields. The methods of a Python subclass are not called."""
    kind = type(thing)
    for base, names in _LINKS.items():
        if issubclass(kind, base):
            return "links", [getattr(thing, name) for name in names]
    natives = [x for x in kind.__mro__ if _is_native(x) and x not in (object, typing.Generic)]
    if not natives:
        return "fields", []
    native: Any = natives[0]
    if native in (dict, OrderedDict, defaultdict, types.MappingProxyType):
        factory = thing.default_factory if native is defaultdict else None
        return "items", [factory, *chain.from_iterable(native.items(thing))]
    if native in (*_SEQUENCES, *_VIEWS):
        return "items", [thing.maxlen if native is deque else None, *native.__iter__(thing)]
    if native is set:  # its order differs between processes, and no kernel relies on it
        items = list(set.__iter__(thing))
        return "set", sorted(items, key=repr) if ATOMS.issuperset(map(type, items)) else items
    if native in (int, float, complex, str, bytes):
        return "atom", list(native.__getnewargs__(thing))
    if native is np.ufunc:  # it may run at compile time
        if all("O" in loop for loop in thing.types):
            raise NoFingerprint(f"`{thing.__name__}` hides a Python function")
        return ("ufunc", thing.__name__, thing.types, _version_of("scipy")), []
    if issubclass(native, BaseException):
        return "exception", [thing.args, *_opaque(thing)[1]]
    if native is kind or is_library(str(kind.__module__)):
        return _reduced(thing)
    if is_library(str(native.__module__)):
        raise NoFingerprint(f"`{kind.__name__}` extends `{native.__name__}`")
    return _opaque(thing)


def _reduced(thing: Any) -> Description:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            recipe = thing.__reduce_ex__(4)
    except (TypeError, ValueError, RuntimeError, NotImplementedError):
        return _opaque(thing)
    if isinstance(recipe, str):
        return ("named", recipe), []
    return "reduced", [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]


def _opaque(thing: Any) -> Description:
    """Such as a file, a lock or a tensor. Compiled code can read only its plain members."""
    if isinstance(thing, memoryview):
        raise NoFingerprint("A `memoryview` hides its data")
    members = (x for base in type(thing).__mro__ for x in vars(base).items())
    names = [name for name, x in members if inspect.ismemberdescriptor(x) and name[:2] != "__"]
    return "opaque", [getattr(thing, name, MISSING) for name in names]
