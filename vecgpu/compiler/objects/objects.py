"""Objects of Python classes: their fields, their construction and their special methods.

Such a value is an `OwnedObject`, an `Instance` if it is in state or was made by compiled code, a
`Ref` if its class goes by reference, a named tuple, or the Python object itself if compiled code
may only read it.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
import inspect
import operator
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import gymnasium
import numpy as np

from vecgpu.compiler.diagnostics import NotConstant, Unsupported, for_objects
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.objects import attributes, hashing, operators, references, seeded_spaces
from vecgpu.compiler.objects.by_kind import fold
from vecgpu.compiler.tracing import arenas
from vecgpu.compiler.tracing.exits import in_kernel
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.heap import BecomesReferenced
from vecgpu.compiler.values.kinds import (
    Array,
    Entries,
    Instance,
    Keywords,
    Object,
    OwnedObject,
    Ref,
    Symbolic,
    Value,
    describe,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cells_in
from vecgpu.introspect import records
from vecgpu.introspect.code import is_library
from vecgpu.introspect.owned import name_of
from vecgpu.introspect.plain import MISSING

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NOT_IMPLEMENTED: Value = NotImplemented
_USE_VALUE = "Work with the member's `.value`"
_TUPLE_PROTOCOL: dict[str, Value] = {"__len__": len, "__iter__": iter}


def is_object(value: object) -> bool:
    """Whether Python code in its class may decide what operators do with this."""
    if isinstance(value, Symbolic):
        return isinstance(value, Object)
    cls = type(value)
    if cls in records.NAMESPACES:
        return True
    if is_library(str(cls.__module__)) or isinstance(value, enum.Enum | type):
        return False
    return not isinstance(value, tuple) or _has_special_methods(cls)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def defining_class(cls: type, name: str) -> Any:
    """The class that `cls` has a member from, or None."""
    bases = registry.rewritten(cls, name).__mro__
    return next((base for base in bases if name in vars(base)), None)


def _has_special_methods(cls: type) -> bool:
    members = [item for base in cls.__mro__[:-2] for item in vars(base).items()]
    return any(name.startswith("__") and is_written(x) for name, x in members)


def is_written(function: object) -> bool:
    """Whether a user wrote this function, and no library did or generated it."""
    return (
        isinstance(function, FunctionType)
        and not is_library(function.__globals__.get("__name__", "builtins"))
        and inspect.unwrap(function).__code__.co_filename != "<string>"
    )


# Fields


def field(trace: Trace, thing: Value, name: str) -> Value:
    """What the object itself holds under a name. It is or can be `MISSING`."""
    captures, thing = trace.captures, _holder(trace, thing, name)
    if isinstance(thing, OwnedObject):
        key, slots = (captures.attributes, name_of(thing.path, name)), trace.flow.slots
        value = in_kernel(trace, key[1], slots[key]) if key in slots else captures.attribute(key[1])
    elif isinstance(thing, Instance):
        value = trace.dispatch(lambda x: x.as_dict().get(name, MISSING), trace.contents(thing))
    elif isinstance(thing, Ref):
        value = arenas.read(trace, thing, name)
    if isinstance(thing, Object):
        hashing.note_read(trace, thing, name, value)
        return value
    if isinstance(thing, tuple) and name in (names := list(getattr(type(thing), "_fields", ()))):
        return thing[names.index(name)]
    # Types written in C have members too, such as `sys.float_info.max`.
    is_member = inspect.ismemberdescriptor(inspect.getattr_static(type(thing), name, None))
    is_field = records.field_of(thing, name) is not MISSING
    if is_field or (is_member and hasattr(thing, name)):
        return captures.member(thing, name)
    captures.guard_absence(thing, name)
    return MISSING


def set_field(trace: Trace, thing: Value, name: str, value: Value) -> None:
    def update(cell: Instance, entries: Entries) -> None:
        trace.set_contents(cell, Entries.of(entries.as_dict() | {name: value}))

    thing = _holder(trace, thing, name)
    if isinstance(thing, OwnedObject):
        trace.captures.check_write(name_of(thing.path, name), value)
        trace.flow.slots[trace.captures.attributes, name_of(thing.path, name)] = value
        trace.last_change[name_of(thing.path, name)] = tuple(trace.stack)
    elif isinstance(thing, Instance):
        hashing.check_write(trace, thing, name)
        _check_link(trace, thing, value)
        trace.dispatch(update, thing, trace.contents(thing))
    elif isinstance(thing, Ref):
        arenas.write(trace, thing, name, value)
    else:
        raise Unsupported(
            f"This sets `.{name}` on {describe(thing)}, which is not one copy's own state",
            "Keep the value in the env, or in an object that the env creates",
        )


def _check_link(trace: Trace, holder: Instance, value: Value) -> None:
    """As values, objects that lead to others of their own class would nest without end."""
    if holder.kind in trace.captures.heap.as_values(cells_in(value, trace.flow)):
        raise BecomesReferenced([holder.kind])


def _holder(trace: Trace, thing: Value, name: str) -> Value:
    """A space is constant, but for its generator."""
    if isinstance(thing, Ref):
        return references.holder(trace, thing)
    path = seeded_spaces.path_to(trace, thing) if name == seeded_spaces.FIELD else None
    return thing if path is None else OwnedObject(path, type(thing))


def _fields(trace: Trace, thing: Value) -> Keywords:
    """All fields of a record."""
    thing = _holder(trace, thing, "")
    if isinstance(thing, Instance):
        entries = trace.contents(thing)
        if isinstance(entries, Entries):
            return entries.as_dict()
    elif isinstance(thing, Ref):
        # One that it may lack is `MISSING` there, as it is in a `Ref` that is made from these.
        return {x: field(trace, thing, x) for x in trace.captures.heap.arenas[thing.cls].fields}
    elif records.is_record_class(kind_of(thing)):
        found = {name: field(trace, thing, name) for name in trace.captures.field_names(thing)}
        return {name: value for name, value in found.items() if value is not MISSING}
    raise NotConstant(f"The fields of {describe(thing)} are not known at compile time")


def new_instance(trace: Trace, cls: type, contents: Keywords) -> Instance | Ref:
    if trace.captures.heap.holds(cls):
        return references.new(trace, cls, contents)
    return trace.new(Instance(cls), Entries.of(contents))


def copied(trace: Trace, thing: Value, is_deep: bool) -> Value:
    cls = kind_of(thing)
    if not is_deep and defines(thing, "__copy__"):
        return special(trace, thing, "__copy__")
    hooks = ("__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
    has_hook = any(is_written(getattr(cls, hook, None)) for hook in hooks)
    if has_hook or issubclass(cls, gymnasium.Env):
        raise Unsupported(f"Kernels cannot copy {describe(thing)}", "Copy each part")
    contents = _fields(trace, thing)
    if is_deep:
        # As one tuple, so that two fields that are one object are seen to be.
        parts = trace.call(copy.deepcopy, [tuple(contents.values())], {})
        assert isinstance(parts, tuple)
        contents = dict(zip(contents, parts, strict=True))
    return new_instance(trace, cls, contents)


# Construction


def can_construct(cls: type) -> bool:
    if isinstance(inspect.getattr_static(type(cls), "__call__"), FunctionType):
        return False
    if _is_named_tuple(cls):
        return not any(is_written(getattr(cls, name)) for name in ("__new__", "__init__"))
    return cls is object or records.is_record_class(cls)


def construct(trace: Trace, cls: type, args: list[Value], kwargs: Keywords) -> Value:
    if _is_named_tuple(cls):
        values = _arguments(trace, cls.__new__, [cls, *args], kwargs).values()
        return fold(trace, tuple.__new__, cls, values)
    if inspect.isabstract(cls):
        trace.throw(TypeError, f"Can't instantiate abstract class {cls.__name__}")
    if trace.captures.heap.holds(cls):
        return references.construct(
            trace, cls, lambda ref: special(trace, ref, "__init__", *args, **kwargs)
        )
    if cls is object:  # which is nothing but its identity
        raise BecomesReferenced([cls])
    instance = new_instance(trace, cls, {})
    special(trace, instance, "__init__", *args, **kwargs)
    return instance


def _arguments(
    trace: Trace, function: Callable[..., object], args: list[Value], kwargs: Keywords
) -> Keywords:
    """What a generated function's parameters get, but for the first."""
    signature = inspect.signature(function)
    given = trace.python(signature.bind, *args, **kwargs).arguments
    return {
        name: given[name] if name in given else trace.captures.default(parameter)
        for name, parameter in list(signature.parameters.items())[1:]
    }


def generated(cls: type, name: str) -> registry.Entry | None:
    """A method that has no source: the library wrote it, for a dataclass say."""
    owner = defining_class(cls, name) or object
    if is_written(vars(owner).get(name)):
        return None
    code = getattr(vars(owner).get(name), "__code__", None)
    is_dataclass = "__dataclass_fields__" in vars(owner) and is_from_dataclass(code)
    function: Callable[..., Value] | None = None
    if name == "__init__" and is_dataclass:
        function = partial(_init_dataclass, owner)
    elif name == "__init__" and (owner is object or owner in records.NAMESPACES):
        function = _init_namespace
    elif name == "__init__" and issubclass(owner, BaseException):
        function = _init_exception
    elif name.strip("_") in _MIRRORED and is_dataclass:
        function = partial(_compare_dataclass, owner, name)
    elif name == "__setattr__" and owner is object:
        function = set_field
    elif name == "_replace" and _is_named_tuple(owner):
        function = _replace_in_tuple
    return registry.Entry(f"{cls.__name__}.{name}", function) if function else None


def is_from_dataclass(code: CodeType | None) -> bool:
    # Python 3.10 has no `co_qualname`.
    is_generated = getattr(code, "co_qualname", "__create_fn__").startswith("__create_fn__")
    return code is not None and code.co_filename == "<string>" and is_generated


def _init_namespace(trace: Trace, instance: Value, /, **contents: Value) -> None:
    if contents and not issubclass(kind_of(instance), records.NAMESPACES):
        trace.throw(TypeError, f"{kind_of(instance).__name__}() takes no arguments")
    for name, value in contents.items():
        set_field(trace, instance, name, value)


def _init_exception(trace: Trace, instance: Value, /, *args: Value) -> None:
    """It only keeps its arguments, which kernels do not read back."""


def _init_dataclass(
    cls: Any, trace: Trace, instance: Value, /, *args: Value, **kwargs: Value
) -> None:
    signature = inspect.signature(cls.__init__)
    given = list(trace.python(signature.bind, instance, *args, **kwargs).arguments)
    values = _arguments(trace, cls.__init__, [instance, *args], kwargs)
    store = set_field if records.is_frozen(cls) else attributes.set_attribute
    for item in dataclasses.fields(cls):
        value = values.pop(item.name, MISSING)
        if item.name not in given and item.default_factory is not dataclasses.MISSING:
            value = trace.call(item.default_factory, [], {})
        elif value is MISSING and item.default is not dataclasses.MISSING:
            value = trace.captures.adopt(item.default, trace.captures.owner_of(cls))
        if value is not MISSING:
            store(trace, instance, item.name, value)
    if hasattr(cls, "__post_init__"):
        special(trace, instance, "__post_init__", *values.values())


def _compare_dataclass(cls: Any, name: str, trace: Trace, a: Value, b: Value, /) -> Value:
    def key(thing: Value) -> tuple[Value, ...]:
        names = [item.name for item in dataclasses.fields(cls) if item.compare]
        return tuple(attributes.get_attribute(trace, thing, name) for name in names)

    if kind_of(a) is not kind_of(b):
        return _NOT_IMPLEMENTED
    op = next(op for op in operators.OPERATORS.values() if op[0] is getattr(operator, name))
    return operators.operate(trace, op, key(a), key(b))


def _replace_in_tuple(trace: Trace, named: Any, /, **changes: Value) -> Value:
    return fold(trace, partial(named._replace, **changes))


# Special methods


def defines(value: Value, name: str) -> bool:
    """Whether a class overrides what `object` or `tuple` does."""
    return is_object(value) and defining_class(kind_of(value), name) not in (None, object, tuple)


def special(trace: Trace, thing: Value, name: str, /, *args: Value, **kwargs: Value) -> Value:
    """Call a method as Python's operators do, by looking it up on the class."""
    cls = kind_of(thing)
    if isinstance(thing, tuple) and name in _TUPLE_PROTOCOL and not defines(thing, name):
        return trace.call(_TUPLE_PROTOCOL[name], [tuple(thing), *args], kwargs)
    if defining_class(cls, name) is None:
        trace.throw(TypeError, f"'{cls.__name__}' object has no `{name}`")
    return trace.call(attributes.bind(trace, cls, name, thing), list(args), kwargs)


def operate(trace: Trace, op: operators.Operator, *operands: Value) -> Value:
    name = operators.name_of(op)
    first, last = operands[0], operands[-1]
    if len(operands) == 1:
        return special(trace, first, f"__{name}__")
    if isinstance(first, Array) or (issubclass(kind_of(first), np.generic) and name != "eq"):
        raise Unsupported(f"NumPy may treat {describe(last)} as an array", "Convert it to a number")
    mirrored = _MIRRORED.get(name, f"r{name}")
    attempts = [(first, name, last), (last, mirrored, first)]
    if kind_of(first) is kind_of(last) and name not in _MIRRORED:
        attempts.pop()
    elif kind_of(last) is not kind_of(first) and issubclass(kind_of(last), kind_of(first)):
        found = [getattr(kind_of(x), f"__{mirrored}__", None) for x in operands]
        if name in _MIRRORED or found[0] is not found[1]:
            attempts.reverse()

    def give_up() -> Value:
        if any(isinstance(x, tuple) and is_object(x) for x in operands):
            plain = [tuple(x) if isinstance(x, tuple) else x for x in operands]
            return operators.operate(trace, op, *plain)
        if name not in ("eq", "ne"):
            kinds = " and ".join(kind_of(x).__name__ for x in operands)
            trace.throw(TypeError, f"unsupported operand types for {name}: {kinds}")
        is_same = identical(trace, first, last) if all(map(is_object, operands)) else np.False_
        return number(is_same if name == "eq" else trace.negate(is_same), bool)

    return _first_implemented(trace, attempts, give_up)


def check_enum_operators(op: operators.Operator, operands: tuple[Value, ...]) -> None:
    """Beside a run-time value, a member counts as a tag or an int, and none of its code runs."""
    name = operators.name_of(op)
    for operand, method in zip(operands, (name, _MIRRORED.get(name, f"r{name}")), strict=False):
        cls = kind_of(operand)
        mixin = getattr(cls, "_member_type_", object) if issubclass(cls, enum.Enum) else object
        if mixin not in (object, int, str, bytes):
            reason = f"The members of `{cls.__name__}` are of type `{mixin.__name__}`"
            raise Unsupported(reason, _USE_VALUE)
        check_enum_method(operand, method)
        if name == "ne":
            check_enum_method(operand, "eq")


def check_enum_method(value: Value, name: str) -> None:
    if isinstance(value, enum.Enum) and is_written(getattr(type(value), f"__{name}__", None)):
        raise Unsupported(f"The Enum `{type(value).__name__}` defines `__{name}__`", _USE_VALUE)


def operate_in_place(trace: Trace, op: operators.Operator, target: Value, operand: Value) -> Value:
    attempt = target, "i" + operators.name_of(op), operand
    not_in_place = partial(operators.operate, trace, op, target, operand)
    return _first_implemented(trace, [attempt], not_in_place)


def _first_implemented(
    trace: Trace, attempts: list[tuple[Value, str, Value]], last: Callable[[], Value]
) -> Value:
    if not attempts:
        return last()
    (thing, name, other), *rest = attempts
    is_negated = name == "ne" and not defines(thing, "__ne__") and not isinstance(thing, tuple)
    method = "__eq__" if is_negated else f"__{name}__"
    if not defines(thing, method):
        return _first_implemented(trace, rest, last)

    def conclude(result: Value) -> Value:
        if result is NotImplemented:
            return _first_implemented(trace, rest, last)
        return number(trace.negate(operators.truth(trace, result)), bool) if is_negated else result

    return trace.dispatch(conclude, special(trace, thing, method, other))


def identical(trace: Trace, a: Value, b: Value) -> Atom:
    if isinstance(a, Ref) and isinstance(b, Ref) and a.cls is b.cls:
        return trace.op("eq", a.handle, b.handle)
    if isinstance(a, Instance) and isinstance(b, Instance) and a is not b and a.kind is b.kind:
        if b in a.may_alias or all(any(alias.owner for alias in x.may_alias) for x in (a, b)):
            why = Unsupported("These may be one object on some paths only", "Compare their fields")
            raise for_objects(why, trace.captures.heap.as_values([a], is_needed=True))
    elif isinstance(a, tuple) and type(a) is type(b):
        raise Unsupported(f"`is` on {describe(a)} cannot be decided in a kernel", "Use `==`")
    return np.bool_(a == b if isinstance(a, OwnedObject) else a is b)
