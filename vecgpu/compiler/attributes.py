"""`value.name`, following Python's lookup order."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FunctionType, ModuleType

import gymnasium

from vecgpu.compiler import calls
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.library import table
from vecgpu.compiler.scopes import when_set
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import (
    DESCRIPTIONS,
    GENERATOR,
    MISSING,
    Method,
    Symbolic,
    Value,
    describe,
    is_number,
    is_plain,
    kind_of,
)

_GENERATOR_FIELDS = ("_np_random", "_np_random_seed")


@dataclass(frozen=True)
class Super(Symbolic):
    after: type
    receiver: Value


def get_attribute(
    trace: Trace, value: Value, name: str, default: Callable[[], Value] | None = None
) -> Value:
    def run(case: Value) -> Value:
        absent = default or partial(_absent, trace, case, name)
        if isinstance(case, Super):
            order = type(case.receiver).__mro__
            later = [cls for cls in order[order.index(case.after) + 1 :] if name in vars(cls)]
            return _bind(trace, later[0], name, case.receiver) if later else absent()
        if _is_builtin(case):
            return _of_builtin(trace, case, name, absent)
        if isinstance(case, enum.Enum) and name in ("name", "value"):
            return trace.outside.adopt(getattr(case, name), trace.outside.owner_of(type(case)))
        if isinstance(case, ModuleType):
            return trace.outside.member(case, name) if hasattr(case, name) else absent()
        if isinstance(case, type):
            return _bind(trace, case, name, None) if hasattr(case, name) else absent()
        return _of_instance(trace, case, name, absent)

    return trace.dispatch(run, value)


def set_attribute(trace: Trace, target: Value, name: str, value: Value) -> None:
    if target is not trace.outside.env:
        raise Refusal(
            f"This sets `.{name}` on {describe(target)}, but only the env's own attributes "
            "are state",
            "Keep the value in an attribute of the env",
        )
    found = inspect.getattr_static(type(target), name, None)
    if found is gymnasium.Env.np_random or name in _GENERATOR_FIELDS:
        raise Refusal("This replaces the env's generator", "Use `super().reset(seed=seed)`")
    if isinstance(found, property) and found.fset:
        calls.call(trace, found.fset, [target, value], {})
    elif inspect.isdatadescriptor(found):
        raise Refusal(f"`self.{name}` is a descriptor that kernels cannot set")
    else:
        trace.flow.slots[trace.outside.attributes, name] = value
        trace.last_change[name] = tuple(trace.stack)


def _is_builtin(value: Value) -> bool:
    is_constant = value is None or value is GENERATOR or type(value) in (str, tuple)
    return is_constant or is_number(value) or isinstance(value, (Symbolic, *DESCRIPTIONS))


def _absent(trace: Trace, value: Value, name: str) -> Value:
    is_env = value is trace.outside.env
    is_handled = any(issubclass(AttributeError, caught) for caught, _ in trace.handlers)
    if is_env and not is_handled:
        trace.unset_reads.setdefault(name, tuple(trace.stack))
    elif isinstance(value, ModuleType | type):
        raise Refusal(f"`{value.__name__}` has no attribute `{name}`", "Check its spelling")
    trace.throw(AttributeError, f"'{kind_of(value).__name__}' object has no attribute '{name}'")


def _of_builtin(trace: Trace, value: Value, name: str, absent: Callable[[], Value]) -> Value:
    kind = kind_of(value)
    member = table.member(kind, name)
    if member is not None:
        return member.function(trace, value) if member.is_property else Method(member, value)
    if isinstance(value, (str, *DESCRIPTIONS)) and hasattr(value, name):
        found = getattr(value, name)
        if is_plain(found):
            return found
        if isinstance(value, str):
            return Method(getattr(str, name), value)
    if hasattr(kind, name) or (kind is type(value) and isinstance(value, Symbolic)):
        raise Refusal(f"Kernels do not support `.{name}` on {describe(value)}")
    return absent()


def _of_instance(trace: Trace, instance: Value, name: str, absent: Callable[[], Value]) -> Value:
    cls, outside = type(instance), trace.outside
    found = inspect.getattr_static(cls, name, MISSING)
    if instance is outside.env and found is gymnasium.Env.np_random:
        return GENERATOR
    if instance is outside.env and name in _GENERATOR_FIELDS:
        raise Refusal(f"Kernels cannot read `self.{name}`", "Use `self.np_random` to draw")
    if isinstance(cls.__getattribute__, FunctionType):
        raise Refusal(f"`{cls.__name__}` defines `__getattribute__`")
    if name == "__class__":
        return cls
    if isinstance(found, property):
        return _bind(trace, cls, name, instance)
    if inspect.isdatadescriptor(found):
        is_field = inspect.ismemberdescriptor(found) or name in getattr(cls, "_fields", ())
        if is_field and instance is not outside.env and hasattr(instance, name):
            return outside.member(instance, name)
        raise Refusal(f"Kernels cannot read `{cls.__name__}.{name}`")

    def from_class() -> Value:
        if any(name in vars(base) for base in cls.__mro__):
            return _bind(trace, cls, name, instance)
        if hasattr(cls, "__getattr__"):
            raise Refusal(f"`{cls.__name__}.{name}` comes from `__getattr__`")
        return absent()

    if instance is outside.env:
        key = outside.attributes, name
        slots = trace.flow.slots
        return when_set(trace, slots[key] if key in slots else outside.attribute(name), from_class)
    if name in getattr(instance, "__dict__", ()):
        return outside.member(instance, name)
    outside.watch_absence(instance, name)
    return from_class()


def _bind(trace: Trace, cls: type, name: str, instance: Value) -> Value:
    found = inspect.getattr_static(cls, name)
    if isinstance(found, classmethod):
        return Method(found.__func__, cls if instance is None else type(instance))
    is_function = isinstance(found, FunctionType | staticmethod | property)
    if not is_function and hasattr(type(found), "__get__") and not issubclass(cls, enum.Enum):
        if instance is None and (name == "__name__" or table.pure_inputs(found) > 0):
            return getattr(cls, name)
        raise Refusal(f"Kernels cannot use `{cls.__name__}.{name}`")
    value = trace.outside.member(cls, name)
    if instance is None or not isinstance(found, FunctionType | property):
        return value
    if isinstance(found, property):
        return calls.call(trace, found.fget, [instance], {})
    return Method(value, instance)
