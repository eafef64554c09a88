"""Where compiled code puts a new dict or list in a `Box`, and where it looks inside one."""

from __future__ import annotations

from vecgpu.compiler.objects import objects, references
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.boxes import FIELD, Box, has_boxed_keys
from vecgpu.compiler.values.kinds import Dict, Entries, List, Value, kind_of
from vecgpu.compiler.values.signatures import cases_of

_COPYING = ("dict", "dict.copy", "copy.copy")
# These treat a dict or a list in another way than an object with the same methods.
_LOOKING = ("numpy.", "ndarray.", "collections.", "dict.update", "Counter.update")


def boxed(trace: Trace, new: Value) -> Value:
    """A container that has no other name yet, in a box if others of its shape are."""
    shapes = trace.captures.heap.boxed
    if not shapes or not isinstance(new, Dict | List) or new.kind not in (dict, list):
        return new
    if new.owner or new.may_alias:
        return new
    contents = [case for _, case in cases_of(trace.contents(new), trace.flow)]
    is_boxed = any(
        has_boxed_keys(shapes, x.keys)
        if isinstance(x, Entries)
        else type(x) is tuple and len(x) in shapes
        for x in contents
    )
    return references.new(trace, Box, {FIELD: new}) if is_boxed else new


def box_items(trace: Trace, new: Value) -> None:
    """The same, for the lists in a new list."""
    if (
        trace.captures.heap.boxed
        and isinstance(new, List)
        and type(items := trace.contents(new)) is tuple
    ):
        boxes = {x: boxed(trace, x) for x in dict.fromkeys(x for x in items if isinstance(x, List))}
        trace.set_contents(new, tuple(boxes[x] if isinstance(x, List) else x for x in items))


def arguments(trace: Trace, function: str, args: list[Value]) -> list[Value]:
    """What a function of the library gets."""
    if not trace.captures.heap.boxed or not (function == "dict" or function.startswith(_LOOKING)):
        return args
    return [_opened(trace, x) for x in args]


def result(trace: Trace, function: str, value: Value) -> Value:
    return boxed(trace, value) if function in _COPYING and isinstance(value, Dict) else value


def _opened(trace: Trace, value: Value) -> Value:
    def run(case: Value) -> Value:
        return objects.field(trace, case, FIELD) if kind_of(case) is Box else case

    has_box = any(kind_of(case) is Box for _, case in cases_of(value, trace.flow))
    return trace.dispatch(run, value) if has_box else value
