"""`value.name`, following Python's lookup order."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable
from dataclasses import FrozenInstanceError, dataclass
from functools import partial
from types import ClassMethodDescriptorType, FunctionType, ModuleType
from typing import NoReturn

import gymnasium
import numpy as np

from vecgpu.compiler.diagnostics import DRAWS_A_WINDOW, Unsupported
from vecgpu.compiler.numeric import bounded
from vecgpu.compiler.objects import objects, rngs, seeded_spaces
from vecgpu.compiler.objects.by_kind import ByKind, fold, per_case
from vecgpu.compiler.tracing import arenas
from vecgpu.compiler.tracing.captures import GENERATOR_TYPES
from vecgpu.compiler.tracing.scopes import when_set
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.heap import UNSET
from vecgpu.compiler.values.kinds import (
    Entries,
    Instance,
    Method,
    Object,
    OwnedObject,
    Ref,
    Symbolic,
    Union,
    Value,
    describe,
    is_number,
    kind_of,
)
from vecgpu.compiler.values.signatures import cases_of, cell_of, signature
from vecgpu.introspect import lookups, records
from vecgpu.introspect.owned import name_of
from vecgpu.introspect.plain import DESCRIPTIONS, MISSING, is_plain

# Gives the value of an attribute that is not there, or raises.
Absent = Callable[[], Value]

_FUNCTIONS = (FunctionType, type(functools.cache(len)))
_GENERATOR_FIELDS = ("_np_random", "_np_random_seed")


@dataclass(frozen=True)
class Super(Symbolic):
    after: Value
    receiver: Value


@dataclass(frozen=True)
class FieldNames(Symbolic):
    """An object's `__dict__`, which is good only for `in`."""

    holder: Value


def get_attribute(trace: Trace, value: Value, name: str, default: Absent | None = None) -> Value:
    def run(case: Value) -> Value:
        return attribute_of(trace, case, name, default or partial(_absent, trace, case, name))

    found = None if default else _of_references(trace, value, name)
    return found or _unmerged(trace, value, name) or trace.dispatch(run, value)


@ByKind
def attribute_of(trace: Trace, value: Value, name: str, absent: Absent) -> Value:
    if _is_builtin(value):
        return _of_builtin(trace, value, name, absent)
    if isinstance(value, enum.Enum) and name in ("name", "value"):
        return trace.captures.adopt(getattr(value, name), trace.captures.owner_of(type(value)))
    return _of_instance(trace, value, name, absent)


@attribute_of.on(Super)
def _of_super(trace: Trace, proxy: Super, name: str, absent: Absent) -> Value:
    order = kind_of(proxy.receiver).__mro__
    if not isinstance(proxy.after, type) or proxy.after not in order:
        raise Unsupported("Kernels take `super()` only in a method of an instance")
    later = [cls for cls in order[order.index(proxy.after) + 1 :] if name in vars(cls)]
    return bind(trace, later[0], name, proxy.receiver) if later else absent()


@attribute_of.on(ModuleType)
def _of_module(trace: Trace, module: ModuleType, name: str, absent: Absent) -> Value:
    lookups.note_member(module, name)
    if hasattr(module, name):
        return trace.captures.member(module, name)
    trace.captures.guard_absence(module, name)
    return absent()


@attribute_of.on(type)
def _of_class(trace: Trace, cls: type, name: str, absent: Absent) -> Value:
    trace.captures.guard_class(cls)
    return bind(trace, cls, name, None) if hasattr(cls, name) else absent()


def _unmerged(trace: Trace, value: Value, name: str) -> Union | None:
    """A mutable field of one of several objects. A join would copy it, and writes would miss."""
    value = trace.narrowed(value)
    if not isinstance(value, Union):
        return None
    found = []
    for guard, case in value.cases:
        is_simple = isinstance(case, OwnedObject) or (
            isinstance(case, Instance) and isinstance(trace.contents(case), Entries)
        )
        if not is_simple or _is_computed(inspect.getattr_static(kind_of(case), name, None)):
            return None
        found += [(guard, *x) for x in cases_of(objects.field(trace, case, name), trace.flow)]
    parts = [part for _, _, part in found]
    if any(part is MISSING for part in parts) or not any(map(cell_of, parts)):
        return None
    return Union(tuple((trace.copy(trace.all(a, b)), part) for a, b, part in found))


def _of_references(trace: Trace, value: Value, name: str) -> Union | None:
    """The same for an object by reference whose class is decided at run time."""
    cases = cases_of(trace.narrowed(value), trace.flow)
    refs = [(guard, case) for guard, case in cases if isinstance(case, Ref)]
    is_simple = all(x is None or isinstance(x, Ref) for _, x in cases) and not trace.objects.drafts
    if len(refs) < 2 or not is_simple or trace.is_admitting:
        return None
    for _, ref in refs:
        trace.captures.guard_class(ref.cls)
        schema = trace.captures.heap.arenas[ref.cls].fields.get(name, UNSET)
        is_plain_field = not _is_computed(inspect.getattr_static(ref.cls, name, None))
        if not is_plain_field or signature(MISSING) in schema.positions:
            return None
    if (records.family_of(refs[0][1].cls), name) not in trace.captures.heap.written:
        return None
    for guard in (guard for guard, case in cases if case is None):
        trace.leave_if(guard, partial(_absent, trace, None, name))
    found = [
        (trace.copy(trace.all(guard, own)), part)
        for guard, ref in refs
        for own, part in cases_of(arenas.read(trace, ref, name, guard), trace.flow)
    ]
    return Union(tuple(found))


@per_case(1)
def set_attribute(trace: Trace, target: Value, name: str, value: Value) -> None:
    cls = kind_of(target)
    trace.captures.guard_class(cls)
    found = inspect.getattr_static(registry.rewritten(cls, name), name, None)
    if records.is_frozen_field(cls, name):
        trace.throw(FrozenInstanceError, f"cannot assign to field '{name}'")
    if target is None or is_number(target) or isinstance(target, tuple):
        trace.throw(AttributeError, f"cannot set '{name}' on a '{cls.__name__}' object")
    if _is_the_env(target) and name in _GENERATOR_FIELDS:
        rngs.replace_own(trace, name, value)
    elif isinstance(found, property) and found.fset:
        trace.call(found.fset, [target, value], {})
    elif cls in GENERATOR_TYPES:
        raise Unsupported(f"Kernels cannot set `.{name}` on a generator")
    elif _is_computed(found):
        raise Unsupported(f"`{cls.__name__}.{name}` is a descriptor that kernels cannot set")
    elif not cls.__dictoffset__ and found is None and objects.is_object(target):
        trace.throw(AttributeError, f"'{cls.__name__}' object has no attribute '{name}'")
    else:
        objects.set_field(trace, target, _checked(name), bounded.fixed(trace, value))


def own_field(trace: Trace, thing: Value, name: str) -> Value:
    if _is_the_env(thing) and name in _GENERATOR_FIELDS:
        raise Unsupported(f"Kernels cannot read `self.{name}`", "Use `self.np_random` to draw")
    return objects.field(trace, thing, _checked(name))


def _checked(name: str) -> str:
    if not name.isidentifier():
        raise Unsupported(f"{name!r} is not a name for an attribute", "Use a dict")
    return name


def _is_the_env(value: Value) -> bool:
    """Whether this is the env itself, whose generator is the kernel's own."""
    return isinstance(value, OwnedObject) and not value.path


def _is_computed(found: object) -> bool:
    """Whether this member of a class takes precedence over the instance's own field."""
    is_field = inspect.ismemberdescriptor(found) or type(found).__name__ == "_tuplegetter"
    return inspect.isdatadescriptor(found) and not is_field


def _is_builtin(value: Value) -> bool:
    if isinstance(value, Object) or kind_of(value) in GENERATOR_TYPES:
        return kind_of(value) in GENERATOR_TYPES
    is_constant = value is None or type(value) in (str, bytes, tuple, slice)
    return is_constant or is_number(value) or isinstance(value, (Symbolic, np.ufunc, *DESCRIPTIONS))


def _absent(trace: Trace, value: Value, name: str) -> NoReturn:
    is_handled = any(issubclass(AttributeError, caught) for caught, _ in trace.handlers)
    # A wrapper's `__getattr__` finds on other paths what it lacks on this one.
    if isinstance(value, OwnedObject) and not is_handled and not hasattr(value.cls, "__getattr__"):
        trace.unset_reads.setdefault(name_of(value.path, name), tuple(trace.stack))
    elif isinstance(value, ModuleType | type):
        raise Unsupported(f"`{value.__name__}` has no attribute `{name}`", "Check its spelling")
    trace.throw(AttributeError, f"'{kind_of(value).__name__}' object has no attribute '{name}'")


def _of_builtin(trace: Trace, value: Value, name: str, absent: Absent) -> Value:
    kind = kind_of(value)
    if entry := registry.member(kind, name):
        return _bound(trace, entry, value)
    if isinstance(value, (str, *DESCRIPTIONS)) and hasattr(value, name):
        found: Value = getattr(value, name)
        if is_plain(found):
            return found
        if isinstance(value, str):
            return Method(getattr(str, name), value)
    if hasattr(kind, name) or (kind is type(value) and isinstance(value, Symbolic)):
        raise Unsupported(f"Kernels do not support `.{name}` on {describe(value)}")
    return absent()


def _of_instance(trace: Trace, instance: Value, name: str, absent: Absent) -> Value:
    cls = kind_of(instance)
    trace.captures.guard_class(cls)
    if issubclass(cls, GENERATOR_TYPES):
        raise Unsupported(
            f"`{cls.__name__}` is a generator of a class of its own", "Draw from `self.np_random`"
        )
    found = inspect.getattr_static(registry.rewritten(cls, name), name, MISSING)
    if _is_the_env(instance) and found is gymnasium.Env.np_random:
        return rngs.own(trace)
    if _is_the_env(instance) and name in _GENERATOR_FIELDS:
        raise Unsupported(f"Kernels cannot read `self.{name}`", "Use `self.np_random` to draw")
    if name == "render" and _is_the_env(instance) and trace.captures.env.render_mode == "human":
        raise Unsupported(*DRAWS_A_WINDOW)
    if own := seeded_spaces.method(trace, instance, name):
        return own
    if isinstance(cls.__getattribute__, FunctionType):
        raise Unsupported(f"`{cls.__name__}` defines `__getattribute__`")
    if name == "__class__":
        return cls
    if name == "__dict__" and inspect.isgetsetdescriptor(found) and not records.slots_of(cls):
        return FieldNames(instance)
    if isinstance(found, property):
        return bind(trace, cls, name, instance)
    if _is_computed(found):
        raise Unsupported(f"Kernels cannot read `{cls.__name__}.{name}`")

    def from_class() -> Value:
        if objects.defining_class(cls, name) is not None and not inspect.isdatadescriptor(found):
            return bind(trace, cls, name, instance)
        if not hasattr(cls, "__getattr__"):
            return absent()
        return trace.catching(
            AttributeError, partial(objects.special, trace, instance, "__getattr__", name), absent
        )

    return when_set(trace, objects.field(trace, instance, _checked(name)), from_class)


def bind(trace: Trace, cls: type, name: str, instance: Value) -> Value:
    """A member of a class, as seen from an instance, or from the class if that is None."""
    cls = registry.rewritten(cls, name)
    found = inspect.getattr_static(cls, name)
    entry = objects.generated(cls, name)
    if entry and isinstance(found, FunctionType):
        trace.captures.guard_function(found, "__code__", "__defaults__", "__kwdefaults__")
    if instance is not None and not isinstance(instance, tuple):
        owner = objects.defining_class(cls, name)
        entry = entry or registry.MEMBERS.get((cls, name)) or registry.MEMBERS.get((owner, name))
    if isinstance(found, ClassMethodDescriptorType) and (own := registry.member(cls, name)):
        return Method(own, cls)
    if entry:
        return entry if instance is None else _bound(trace, entry, instance)
    if isinstance(found, classmethod):
        return Method(found.__func__, cls if instance is None else kind_of(instance))
    if isinstance(found, functools.cached_property) and instance is not None:
        value = trace.call(found.func, [instance], {})
        objects.set_field(trace, instance, name, value)
        return value
    is_function = isinstance(found, (*_FUNCTIONS, staticmethod, property))
    if not is_function and hasattr(type(found), "__get__") and not issubclass(cls, enum.Enum):
        if instance is None and (name == "__name__" or registry.pure_inputs(found) > 0):
            return fold(trace, getattr, cls, name)
        raise Unsupported(f"Kernels cannot use `{cls.__name__}.{name}`")
    value = trace.captures.member(cls, name)
    if instance is None or not isinstance(found, (*_FUNCTIONS, property)):
        return value
    if isinstance(found, property):
        return trace.call(found.fget, [instance], {})
    return Method(value, instance)


def _bound(trace: Trace, entry: registry.Entry, instance: Value) -> Value:
    return entry.function(trace, instance) if entry.is_property else Method(entry, instance)
