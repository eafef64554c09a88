"""The ends of a call: actions and seeds come in; observations, rewards, flags and infos go out."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.env import info_objects
from vecgpu.compiler.env.info_objects import MIXED, SPREAD, Items, Pattern
from vecgpu.compiler.ir import BOOL, FLOAT64, INT64, Memory, Role
from vecgpu.compiler.numeric import arrays, bounded
from vecgpu.compiler.numeric.casts import require_number, to_float
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.objects.operators import truth
from vecgpu.compiler.objects.subscripts import get_item
from vecgpu.compiler.tracing import sparse, storage
from vecgpu.compiler.tracing.sweeps import counting
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import kinds
from vecgpu.compiler.values.kinds import Array, Dict, Entries, Union, Value, number
from vecgpu.compiler.values.signatures import cases_of, nested_cases
from vecgpu.compiler.values.sparse import Sparse
from vecgpu.core.batch import Leaf, Path, leaves_of, nest, path_name
from vecgpu.introspect.code import Stack
from vecgpu.introspect.plain import MISSING

HAS_SEED = Memory("argument", "has_seed", BOOL)
SEED = Memory("argument", "seed", INT64)
HAS_OPTIONS = Memory("argument", "has_options", BOOL)
REWARD = Memory("result", "reward", FLOAT64)
TERMINATED = Memory("result", "terminated", BOOL)
TRUNCATED = Memory("result", "truncated", BOOL)
# The state that holds the latest reset's options, once any have been compiled.
OPTIONS = "<options>"

# For each info key, its column; None for a nested dict.
InfoSchema = dict[Path, Memory | None]


def columns_for(role: Role, space: spaces.Space[Any]) -> list[Memory]:
    leaves = leaves_of(space)
    for leaf in leaves:
        if not leaf.is_numeric or not kinds.is_kernel_dtype(leaf.dtype):
            raise Unsupported(f"Kernels do not support {leaf.space} as an {role} space")
    return [Memory(role, leaf.path, leaf.dtype, leaf.shape) for leaf in leaves]


def mask_for(path: Path) -> Memory:
    return Memory("info", ("mask", path), BOOL)


def read_action(trace: Trace, space: spaces.Space[Any]) -> Value:
    def read(column: Memory) -> Value:
        if not column.shape:
            return number(trace.load(column))
        return storage.copied(trace, storage.over(column, column.shape))

    action: Value = nest(space, map(read, columns_for("action", space)), trace.new_dict)
    return action


def read_seed(trace: Trace) -> Value:
    has_seed, seed = trace.load(HAS_SEED), number(trace.load(SEED), int)
    return trace.branch(has_seed, lambda: seed, lambda: None)


def read_options(trace: Trace) -> Value:
    """None, compiled options, or the empty dict that is left once `reset_mask` is taken out."""
    given = trace.flow.slots.get((trace.captures.attributes, OPTIONS))
    return trace.branch(trace.load(HAS_OPTIONS), lambda: given or trace.new_dict({}), lambda: None)


def is_tested(options: Value, body: list[ir.Statement]) -> bool:
    """Whether some code asks which of its cases a result of `read_options` is."""
    guards = {guard for guard, _ in options.cases} if isinstance(options, Union) else set()
    return any(not guards.isdisjoint(ir.reads(statement)) for statement in ir.walk(body))


def split_result(trace: Trace, result: Value, names: list[str]) -> tuple[Value, ...]:
    def split(case: Value) -> tuple[Value, ...]:
        parts = unpacked(trace, case) if arrays.is_sequence(case) else ()
        if len(parts) != len(names):
            trace.throw(ValueError, f"Gymnasium's API returns ({', '.join(names)}) here")
        return parts

    parts = trace.dispatch(split, result)
    assert isinstance(parts, tuple)
    return parts


def check_fit(trace: Trace, leaf: Leaf, array: Array) -> None:
    name = leaf.name("the observation")
    if array.shape != leaf.shape:
        trace.throw(ValueError, f"{name} has shape {array.shape}, but its space has {leaf.shape}")
    if not np.can_cast(array.dtype, leaf.dtype, "same_kind"):
        trace.throw(TypeError, f"{name} has dtype {array.dtype}, but its space has {leaf.dtype}")


def write_observation(trace: Trace, space: spaces.Space[Any], observation: Value) -> None:
    def write(leaf: Leaf, column: Memory, array: Array) -> None:
        check_fit(trace, leaf, array)
        storage.copy_into_memory(trace, array, column)

    for leaf, column in zip(leaves_of(space), columns_for("observation", space), strict=True):
        value = observation
        for key in leaf.path:
            value = get_item(trace, value, kinds.Captured(key))
        value = bounded.with_shape(trace, value, leaf.shape, leaf.name("the observation"))
        arrays.with_arrays(trace, partial(write, leaf, column), value)


def write_outcome(trace: Trace, reward: Value, terminated: Value, truncated: Value) -> None:
    def as_float(case: Value) -> Value:
        if isinstance(case, Array) and case.size == 1:
            case = number(storage.sole_element(trace, case))
        return to_float(trace, require_number(trace, case))

    trace.store(REWARD, 0, storage.atom_of(trace.dispatch(as_float, reward)))
    trace.store(TERMINATED, 0, truth(trace, terminated))
    trace.store(TRUNCATED, 0, truth(trace, truncated))


def widen_schema(
    trace: Trace, schema: InfoSchema, info: Value, path: Path = (), takes_objects: bool = False
) -> None:
    """Give a column to every key that this info can have."""
    for _, case in cases_of(info, trace.flow):
        if case is None and not path:
            continue
        try:
            _widen(trace, schema, case, path, takes_objects)
        except Unsupported as why:
            if not _is_encoded(path):
                why.stack = why.stack or _place_of(trace, path, getattr(why, "value", case))
            raise


def _widen(trace: Trace, schema: InfoSchema, case: Value, path: Path, takes_objects: bool) -> None:
    if takes_objects and _is_left_to_host(trace, schema, case, path):
        try:
            use = partial(widen_schema, trace, schema, path=path)
            return info_objects.each_encoding(trace, case, use)
        except info_objects.NotReported as why:
            why.reason = _misfit(path, why.reason).reason
            raise
    known = schema.get(path)
    if isinstance(case, Dict):
        if known:
            raise _misfit(path, "is sometimes a number and sometimes not")
        schema.update({path: None} if path else {})
        for _, entries in cases_of(trace.contents(case), trace.flow):
            if not isinstance(entries, Entries | Sparse):
                raise _misfit(path, "has keys that are decided at run time")
            for key, value in _possible(entries).items():
                widen_schema(trace, schema, value, (*path, key), takes_objects)
        return
    if isinstance(case, Items):
        schema[path] = Memory("info", path, case.column.dtype, case.column.shape)
        return
    case = case.capacity if isinstance(case, kinds.Bounded) and case.is_window else case
    if not path or not (kinds.is_number(case) or isinstance(case, Array)):
        raise _misfit(path, info_objects.NotReported(case).reason)
    dtype = case.dtype if isinstance(case, Array) else np.dtype(kinds.kind_of(case))
    shape = bounded.extent_of(case).capacity
    if path in schema and not known:
        raise _misfit(path, "is sometimes a number and sometimes not")
    if known and known.shape != shape:
        raise _misfit(path, "does not keep one shape")
    dtype = np.promote_types(dtype, known.dtype) if known else dtype
    schema[path] = Memory("info", path, dtype, shape)


def _possible(entries: Entries | Sparse) -> dict[Any, Value]:
    return Entries(entries.keys, entries.values or ()).as_dict()


def _is_left_to_host(trace: Trace, schema: InfoSchema, value: Value, path: Path) -> bool:
    """Whether a value goes as a pattern. All of its key's do, once they cannot share a layout."""

    def mark(marker: Pattern) -> None:
        for child in [x for x in schema if x[: len(path)] == path]:
            del schema[child]
        schema.update(dict.fromkeys([path, (*path, marker)]))

    if not path or (*path, MIXED) in schema:
        return bool(path)
    is_spread = (*path, SPREAD) in schema
    has_patterns = any(isinstance(x[-1], Pattern) for x in schema if x[:-1] == path)
    before = "number" if schema.get(path) else "object" if has_patterns > is_spread else "dict"
    now = "dict" if isinstance(value, Dict) else "number"
    now = "object" if info_objects.is_object(value) else now
    if path in schema and now != before:
        mark(MIXED)
        return True
    # Only a kernel that takes exits is sure to have its infos on the host.
    if isinstance(value, Dict) and not is_spread and trace.handled is not Unsupported:
        cases = cases_of(trace.contents(value), trace.flow)
        if is_spread := any(isinstance(contents, kinds.Packed) for _, contents in cases):
            mark(SPREAD)
    return is_spread or now == "object"


def _is_encoded(path: Path) -> bool:
    return any(isinstance(key, Pattern) for key in path)


def _place_of(trace: Trace, path: Path, value: Value) -> Stack:
    """The line that gave the info's key this value, or else the dict any value."""
    stores = trace.captures.stored_at.get(path[-1], []) if path else []
    for stored, stack in stores:
        if any(x is value for x in nested_cases(stored, trace.flow)):
            return stack
    cells = [value, *value.may_alias] if isinstance(value, Dict) else []
    changes = filter(None, map(trace.last_change.get, cells))
    return stores[-1][1] if stores else next(changes, ())


def _misfit(path: Path, problem: str) -> Unsupported:
    return Unsupported(
        f"`{path_name('info', path)}` {problem}, which a kernel's info cannot report",
        "Report numbers, arrays, strings or containers of those",
    )


def write_info(trace: Trace, schema: InfoSchema, info: Value, path: Path = ()) -> None:
    def write(case: Value) -> None:
        if case is MISSING or (case is None and not path):
            write_entries(Entries((), ()))
        elif isinstance(case, Items):
            _write_items(trace, case, schema[path])
        elif column := schema.get(path):
            store = partial(storage.copy_into_memory, trace, memory=column)
            arrays.with_arrays(trace, store, bounded.fixed(trace, case))
        elif isinstance(case, Dict) and schema.keys().isdisjoint([(*path, MIXED), (*path, SPREAD)]):
            write_dict(case)
        else:
            info_objects.each_encoding(trace, case, write_dict)

    def write_dict(cell: Dict) -> None:
        trace.dispatch(write_entries, trace.contents(cell))

    def write_entries(entries: Entries | Sparse) -> None:
        reported = _possible(entries)
        for child in [other for other in schema if other[:-1] == path]:
            value = reported.get(child[-1], MISSING)
            is_there = (
                sparse.has(trace, entries, child[-1]) if isinstance(entries, Sparse) else np.True_
            )
            trace.branch(is_there, partial(write_item, child, value), partial(write_item, child))

    def write_item(child: Path, value: Value = MISSING) -> None:
        trace.store(mask_for(child), 0, np.bool_(value is not MISSING))
        if value is MISSING and isinstance(child[-1], Pattern):
            return  # the host reads nothing under it
        if value is MISSING and (column := schema[child]):
            value = _zeros(trace, column)
        write_info(trace, schema, value, child)

    trace.dispatch(write, info)


def _write_items(trace: Trace, items: Items, column: Memory | None) -> None:
    assert column is not None
    with counting(trace, items.length) as at:
        trace.store(column, at, trace.load(items.column, trace.op("add", items.start, at)))


def _zeros(trace: Trace, column: Memory) -> Array:
    zero = storage.in_variables(trace.flow, column.dtype, (), [column.dtype.type(0)])
    return Array(zero.buffer, column.shape, (0,) * len(column.shape))
