"""The ends of a call: actions and seeds come in; observations, rewards, flags and infos go out."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.env import info_objects
from vecgpu.compiler.ir import BOOL, FLOAT64, INT64, Memory, Role
from vecgpu.compiler.numeric import arrays, bounded
from vecgpu.compiler.numeric.casts import require_number, to_float
from vecgpu.compiler.objects.iteration import unpacked
from vecgpu.compiler.objects.operators import truth
from vecgpu.compiler.objects.subscripts import get_item
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import kinds
from vecgpu.compiler.values.kinds import Array, Dict, Entries, Union, Value, number
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.core.batch import Leaf, Path, leaves_of, nest, path_name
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
        if path and takes_objects and info_objects.is_object(case):
            widen_schema(trace, schema, info_objects.encoded(trace, case), path)
            continue
        known = schema.get(path)
        if isinstance(case, Dict):
            if known:
                raise _misfit(path, "is sometimes a number and sometimes not")
            schema.update({path: None} if path else {})
            for _, entries in cases_of(trace.contents(case), trace.flow):
                if not isinstance(entries, Entries):
                    raise _misfit(path, "has keys that are decided at run time")
                for key, value in entries.as_dict().items():
                    widen_schema(trace, schema, value, (*path, key), takes_objects)
            if len({isinstance(x[-1], info_objects.Pattern) for x in schema if x[:-1] == path}) > 1:
                raise _misfit(path, "is sometimes a dict and sometimes not")
            continue
        case = case.capacity if isinstance(case, kinds.Bounded) and case.is_window else case
        if not path or not (kinds.is_number(case) or isinstance(case, Array)):
            raise _misfit(path, f"can be {kinds.describe(case)}")
        dtype = case.dtype if isinstance(case, Array) else np.dtype(kinds.kind_of(case))
        shape = bounded.extent_of(case).capacity
        if path in schema and not known:
            raise _misfit(path, "is sometimes a number and sometimes not")
        if known and known.shape != shape:
            raise _misfit(path, "does not keep one shape")
        dtype = np.promote_types(dtype, known.dtype) if known else dtype
        schema[path] = Memory("info", path, dtype, shape)


def _misfit(path: Path, problem: str) -> Unsupported:
    name = path_name("info", path)
    return Unsupported(
        f"`{name}` {problem}, and in a kernel's info each key has one fixed layout",
        "Report a number or a NumPy array, or leave the key out",
    )


def write_info(trace: Trace, schema: InfoSchema, info: Value, path: Path = ()) -> None:
    def write(case: Value) -> None:
        if isinstance(case, Dict):
            trace.dispatch(write_entries, trace.contents(case))
        elif column := schema.get(path):
            store = partial(storage.copy_into_memory, trace, memory=column)
            arrays.with_arrays(trace, store, bounded.fixed(trace, case))
        elif path and case is not MISSING:
            write_info(trace, schema, info_objects.encoded(trace, case), path)
        else:
            write_entries(Entries((), ()))

    def write_entries(entries: Entries) -> None:
        reported = entries.as_dict()
        for child in [other for other in schema if other[:-1] == path]:
            trace.store(mask_for(child), 0, np.bool_(child[-1] in reported))
            column = schema[child]
            blank = _zeros(trace, column) if column and child[-1] not in reported else MISSING
            write_info(trace, schema, reported.get(child[-1], blank), child)

    trace.dispatch(write, info)


def _zeros(trace: Trace, column: Memory) -> Array:
    zero = storage.in_variables(trace.flow, column.dtype, (), [column.dtype.type(0)])
    return Array(zero.buffer, column.shape, (0,) * len(column.shape))
