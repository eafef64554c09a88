"""Calls: library functions come from tables, and Python functions are inlined."""

from __future__ import annotations

import ast
import copy
import enum
import functools
import inspect
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any, cast

import gymnasium
import numpy as np

from vecgpu.compiler.diagnostics import SEE_FUNCTIONS, TooLarge, Unsupported
from vecgpu.compiler.ir import Atom
from vecgpu.compiler.numeric.arrays import items_of
from vecgpu.compiler.objects import boxing, dicts, hashing, objects, rngs
from vecgpu.compiler.objects.by_kind import per_case
from vecgpu.compiler.objects.operators import EQ, operate, truth
from vecgpu.compiler.syntax import caches, comprehensions, exceptions, recursion, statements
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.captures import OWN_STREAM
from vecgpu.compiler.tracing.scopes import Closure, Scope, assigned_names
from vecgpu.compiler.tracing.trace import Case, Label, Trace
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import (
    Array,
    Keywords,
    Lazy,
    List,
    Method,
    Object,
    Union,
    Value,
    describe,
    forced,
    kind_of,
)
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.compiler.values.source import Definition, definition_of
from vecgpu.compiler.values.stand_ins import StandIn
from vecgpu.compiler.values.survey import SKIPPED
from vecgpu.factory.layers import layers
from vecgpu.introspect import records
from vecgpu.introspect.code import Location, is_library, library_name
from vecgpu.introspect.plain import GENERATOR, is_plain, same

MAX_CALL_DEPTH = 48

# Builtins that only call a special method of their first argument.
_PROTOCOLS = {
    id(function): f"__{function.__name__}__" for function in (abs, float, int, iter, len, round)
}
# NumPy leaves these to a pandas series.
_REDUCTIONS = {id(getattr(np, name)): name for name in ("sum", "mean", "min", "max", "std")}
_SINGLE_DISPATCH = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
_NUMPY_DEFAULTS: Keywords = {"order": "C", "keepdims": False, "out": None, "assume_unique": False}
_IN_C_ORDER = ("zeros", "ones", "empty", "full", "flatten", "ravel", "reshape")
CALLABLES = (Method, Closure, registry.Entry)


class _NotKnown(Exception):
    """An argument is not a constant, so the call cannot run at compile time."""


@per_case(1)
def call(trace: Trace, callee: Value, args: list[Value], kwargs: Keywords) -> Value:
    captures = trace.captures
    if isinstance(callee, Method):
        return call(trace, callee.function, [callee.receiver, *args], kwargs)
    if isinstance(callee, Closure):
        scope = callee.scope
        return _inline(
            trace, scope.function, callee.definition, scope, callee.defaults, args, kwargs
        )
    if bound := rngs.bound_method(trace, callee):
        return call(trace, bound, args, kwargs)
    if (draw := registry.global_draw(callee)) and rngs.is_replaced(trace, callee):
        captures.require_opt_in(f"`{draw.name}` {OWN_STREAM}")
        captures.global_generators.add(draw.generator)
        return call(trace, draw.substitute, [GENERATOR, *args], kwargs)
    if args and any(_takes_over(callee, case) for _, case in cases_of(args[0], trace.flow)):
        return trace.dispatch(partial(_on_object, trace, callee, args[1:], kwargs), args[0])
    entry = callee if isinstance(callee, registry.Entry) else registry.lookup(callee)
    if callee is gymnasium.Env.reset and args and args[0] != captures.owned_objects[0]:
        entry = None  # only the env itself has the kernel's own generator
    if callable(callee) and len(args) <= registry.pure_inputs(callee) and "out" not in kwargs:
        with suppress(_NotKnown):
            if storage.has_run_time_part(trace, [*args, *kwargs.values()]):
                raise _NotKnown
            known_args = [_concrete(trace, arg) for arg in args]
            known_kwargs = {name: _concrete(trace, arg) for name, arg in kwargs.items()}
            return _fresh(trace, trace.python(callee, *known_args, **known_kwargs))
    if entry:
        # An entry tests an option with `is None`, which a union of one case would not pass.
        args = list(map(trace.narrowed, args))
        kwargs = {name: trace.narrowed(x) for name, x in kwargs.items()}
        entry, kwargs = _fitting(trace, entry, args, kwargs)
        args = boxing.arguments(trace, entry.name, args)
        with rngs.drawing_from(trace, args[0] if args else None):
            return boxing.result(trace, entry.name, entry.function(trace, *args, **kwargs))
    if exceptions.is_class(callee):
        return exceptions.construct(trace, callee, args, kwargs)
    if callee is hash and trace.is_hashing and len(args) == 1:
        return hashing.stand_in(trace, hashing.hashed(trace, args[0]))
    if isinstance(callee, enum.EnumMeta) and len(args) == 1 and not issubclass(callee, enum.Flag):
        return _enum_member(trace, callee, args[0])
    if isinstance(callee, MethodType):
        receiver = captures.adopt(callee.__self__, captures.owner_of(callee))
        return call(trace, callee.__func__, [receiver, *args], kwargs)
    if type(callee) is caches.CACHED:
        return caches.call_cached(trace, callee, args, kwargs)
    if type(callee) is partial:
        function, first, named = (captures.member(callee, x) for x in ("func", "args", "keywords"))
        args, kwargs = [*items_of(trace, first), *args], dicts.keywords(trace, named) | kwargs
        return call(trace, function, args, kwargs)
    if getattr(callee, "__code__", None) is _SINGLE_DISPATCH and args:
        return trace.dispatch(
            lambda x: call(trace, _registered(trace, callee, x), [x, *args[1:]], kwargs), args[0]
        )
    if isinstance(callee, type) and objects.can_construct(callee):
        captures.guard_class(callee)
        return objects.construct(trace, callee, args, kwargs)
    if isinstance(callee, Object) or objects.is_written(type(callee).__call__):
        return objects.special(trace, callee, "__call__", *args, **kwargs)
    if registry.pure_inputs(callee) > 0 and any(isinstance(trace.narrowed(x), Union) for x in args):
        return trace.dispatch(lambda *cases: call(trace, callee, list(cases), kwargs), *args)
    if isinstance(callee, FunctionType) and not is_library(callee.__module__ or ""):
        return inline(trace, callee, args, kwargs)
    if callee is None:
        trace.throw(TypeError, "'NoneType' object is not callable")
    name = getattr(callee, "__qualname__", getattr(callee, "__name__", None))
    what = f"`{name}`" if name else describe(callee)
    when = " with arguments that change at run time" if registry.pure_inputs(callee) > 0 else ""
    raise Unsupported(f"Kernels cannot call {what}{when}", SEE_FUNCTIONS)


def _fitting(
    trace: Trace, entry: registry.Entry, args: list[Value], kwargs: Keywords
) -> tuple[registry.Entry, Keywords]:
    """The entry that takes these arguments, less any that only spell out a default."""
    needed = {k: x for k, x in kwargs.items() if not _is_default(entry.name, k, x)}
    attempts = (entry, kwargs), (entry, needed), (registry.WIDER.get(entry.name, entry), needed)
    errors = []
    for taker, keywords in attempts:
        try:
            taker.signature.bind(trace, *args, **keywords)
            return taker, keywords
        except TypeError as error:
            errors.append(error)
    raise Unsupported(f"Kernels cannot call `{entry.name}` in this way: {errors[1]}")


def _is_default(function: str, keyword: str, value: Value) -> bool:
    holder, _, name = function.partition(".")
    if holder not in ("numpy", "ndarray") or (keyword == "order" and name not in _IN_C_ORDER):
        return False
    return keyword in _NUMPY_DEFAULTS and same(value, _NUMPY_DEFAULTS[keyword])


def inline(trace: Trace, function: FunctionType, args: list[Value], kwargs: Keywords) -> Value:
    captures = trace.captures
    if captures.skips and captures.skips.has_function(function.__code__):
        return SKIPPED
    captures.guard_function(function, "__code__")
    code = function.__code__
    start = _place(trace, function, code.co_firstlineno, code.co_name)
    try:
        definition = definition_of(function)
        if captures.skips:
            definition = captures.skips.applied(code.co_filename, definition)
        return _inline(trace, function, definition, None, _defaults(trace, function), args, kwargs)
    except Unsupported as unsupported:
        # It has failed before its first line, as for want of its source.
        is_unplaced = start.is_in_library and not unsupported.stack
        if is_unplaced or (trace.stack and unsupported.stack == (Location.of(code),)):
            unsupported.stack = *trace.stack, start
        raise


def _place(trace: Trace, function: FunctionType, line: int, name: str) -> Location:
    classes = list(map(type, layers(trace.captures.env)))
    return Location(function.__code__.co_filename, line, library_name(function, classes) or name)


def _registered(trace: Trace, generic: Any, first: Value) -> Value:
    """The function that `functools.singledispatch` chooses."""
    function: Value = generic.dispatch(kind_of(first))
    trace.captures.guard(_dispatched, generic, kind_of(first), function)
    return function


def _dispatched(generic: Any, kind: type) -> object:
    return generic.dispatch(kind)


def _takes_over(callee: Value, first: Value) -> bool:
    """Whether a library function leaves its work to its first argument's class."""
    if callee is copy.copy or callee is copy.deepcopy:
        return objects.is_object(first) and records.is_record_class(kind_of(first))
    if callee is np.array or callee is np.asarray:
        return objects.defines(first, "__array__")
    if id(callee) in _REDUCTIONS:
        return issubclass(kind_of(first), StandIn) and objects.defines(
            first, _REDUCTIONS[id(callee)]
        )
    return id(callee) in _PROTOCOLS and objects.is_object(first)


def _on_object(
    trace: Trace, callee: Value, rest: list[Value], kwargs: Keywords, first: Value
) -> Value:
    if not _takes_over(callee, first):
        return call(trace, callee, [first, *rest], kwargs)
    if id(callee) in _PROTOCOLS:
        return objects.special(trace, first, _PROTOCOLS[id(callee)], *rest, **kwargs)
    if id(callee) in _REDUCTIONS:
        defaults: Keywords = {"ddof": 0} if callee is np.std else {}
        return objects.special(trace, first, _REDUCTIONS[id(callee)], *rest, **defaults | kwargs)
    if callee is np.array or callee is np.asarray:
        dtype = rest[:1] or [kwargs.get("dtype")] if issubclass(kind_of(first), StandIn) else []
        array = objects.special(trace, first, "__array__", *dtype)
        return call(trace, callee, [array, *rest], kwargs)
    if rest or kwargs:
        raise Unsupported("Kernels copy an object only without a `memo`")
    return objects.copied(trace, first, is_deep=callee is copy.deepcopy)


def _concrete(trace: Trace, value: Value) -> object:
    value = trace.narrowed(value)
    if is_plain(value) and not objects.is_object(value):
        return value
    if type(value) is tuple:
        return tuple(_concrete(trace, item) for item in value)
    if isinstance(value, List) and type(trace.contents(value)) is tuple:
        return [_concrete(trace, item) for item in items_of(trace, value)]
    data = storage.known_data(trace, value) if isinstance(value, Array) else None
    if data is None:
        raise _NotKnown
    return data


def _fresh(trace: Trace, result: object) -> Value:
    """The value for what a pure function has returned."""
    if type(result) is np.ndarray:
        return storage.constant(trace, result)
    if type(result) is tuple or type(result) is list:
        items = tuple(_fresh(trace, item) for item in result)
        return items if type(result) is tuple else trace.new_list(items)
    if not is_plain(result):
        raise Unsupported(f"This call returns {describe(result)}, which kernels do not have")
    return cast(Value, result)


def _enum_member(trace: Trace, cls: Any, value: Value) -> Value:
    if inspect.getattr_static(cls, "_missing_") is not vars(enum.Enum)["_missing_"]:
        raise Unsupported(f"`{cls.__name__}` defines `_missing_`", "Look the member up in a dict")

    def is_value(member: enum.Enum) -> Atom:
        return truth(trace, operate(trace, EQ, value, member.value))

    cases: list[Case] = [(partial(is_value, member), partial(cls, member)) for member in cls]
    return trace.switch(cases, lambda: trace.throw(ValueError, f"not a valid {cls.__name__}"))


def _defaults(trace: Trace, function: FunctionType) -> Keywords:
    """Only those that a call uses need a guard."""

    def used(parameter: inspect.Parameter) -> Value:
        is_keyword = parameter.kind is parameter.KEYWORD_ONLY
        trace.captures.guard_function(function, "__kwdefaults__" if is_keyword else "__defaults__")
        return trace.captures.default(parameter)

    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return {p.name: Lazy(partial(used, p)) for p in parameters if p.default is not p.empty}


def _inline(
    trace: Trace,
    function: FunctionType,
    definition: Definition,
    parent: Scope | None,
    defaults: Keywords,
    args: list[Value],
    kwargs: Keywords,
) -> Value:
    if len(trace.stack) >= MAX_CALL_DEPTH:
        raise TooLarge(f"Calls are nested deeper than the limit of {MAX_CALL_DEPTH}", "Use a loop")
    name = getattr(definition, "name", "<lambda>")
    block, names, is_generator = _outline(definition)
    scope = Scope(function, set(names), parent)
    if parent is None and args:
        scope.receiver = args[0]
    bound = _bound_arguments(trace, function, name, definition.args, defaults, args, kwargs)
    trace.flow.slots.update({(scope, key): value for key, value in bound.items()})

    def run(label: Label) -> None:
        scope.exit = label
        statements.execute(trace, scope, block)
        scope.close(trace)

    def again(callee: Value, more: list[Value], named: Keywords) -> Keywords | None:
        if isinstance(callee, Method):
            return again(callee.function, [callee.receiver, *more], named)
        is_nested = isinstance(callee, Closure) and callee.definition is definition
        if not (callee is function if parent is None else is_nested):
            return None
        return _bound_arguments(trace, function, name, definition.args, defaults, more, named)

    trace.stack.append(_place(trace, function, definition.lineno, name))
    try:
        if is_generator:
            return comprehensions.generator(trace, scope, partial(trace.region, run))
        if isinstance(definition, ast.FunctionDef) and recursion.starts(trace, definition):
            return recursion.call(trace, scope, definition, partial(trace.region, run), again)
        return trace.region(run)
    finally:
        trace.stack.pop()


@functools.lru_cache(maxsize=1024)
def _outline(definition: Definition) -> tuple[list[ast.stmt], set[str], bool]:
    """Its statements, its locals, and whether it is a generator."""
    body = definition.body
    block: list[ast.stmt] = (
        body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
    )
    return block, assigned_names([definition.args, *block]), comprehensions.is_generator(block)


def _bound_arguments(
    trace: Trace,
    function: FunctionType,
    name: str,
    spec: ast.arguments,
    defaults: Keywords,
    args: list[Value],
    kwargs: Keywords,
) -> Keywords:
    parameter = inspect.Parameter
    groups: list[tuple[list[Any], Any]] = [
        (spec.posonlyargs, parameter.POSITIONAL_ONLY),
        (spec.args, parameter.POSITIONAL_OR_KEYWORD),
        ([spec.vararg], parameter.VAR_POSITIONAL),
        (spec.kwonlyargs, parameter.KEYWORD_ONLY),
        ([spec.kwarg], parameter.VAR_KEYWORD),
    ]
    parameters = [
        parameter(arg.arg, kind, default=defaults.get(arg.arg, parameter.empty))
        for group, kind in groups
        for arg in filter(None, group)
    ]
    try:
        bound = inspect.Signature(parameters).bind(*args, **kwargs)
    except TypeError as error:
        # Code may try one signature and then another. A polyfill may take less than its original.
        is_users = not str(function.__module__).startswith("vecgpu.")
        if is_users and any(issubclass(TypeError, caught) for caught, _ in trace.handlers):
            trace.throw(TypeError, f"{name}(): {error}")
        raise Unsupported(f"`{name}` is called with the wrong arguments: {error}") from None
    bound.apply_defaults()
    values = {key: forced(value) for key, value in bound.arguments.items()}
    if spec.kwarg:
        values[spec.kwarg.arg] = trace.new_dict(bound.arguments[spec.kwarg.arg])
    return values
