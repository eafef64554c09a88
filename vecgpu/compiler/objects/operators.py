"""Operators, comparisons and truth, for every kind of value."""

from __future__ import annotations

import ast
import enum
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vecgpu.compiler.diagnostics import TooLarge, Unsupported
from vecgpu.compiler.ir import BOOL, Atom, Var
from vecgpu.compiler.numeric import arrays, bounded, python_numbers, ufuncs
from vecgpu.compiler.numeric.arrays import MAX_ITEMS
from vecgpu.compiler.numeric.casts import INT_OVERFLOW, is_python_number
from vecgpu.compiler.numeric.products import matrix_product
from vecgpu.compiler.objects import formatting, lists, objects
from vecgpu.compiler.objects.by_kind import ByKind, fold
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values import boxes
from vecgpu.compiler.values.kinds import (
    Array,
    Bounded,
    Container,
    Dict,
    List,
    Numeral,
    Scalar,
    Set,
    Symbolic,
    Text,
    Union,
    Unusable,
    Value,
    describe,
    is_number,
    kind_of,
    number,
)
from vecgpu.compiler.values.signatures import cases_of
from vecgpu.introspect.plain import GENERATOR, is_plain, same

Operator = tuple[Callable[..., Any], np.ufunc]
Operands = tuple[Value, ...]

OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: (operator.add, np.add),
    ast.Sub: (operator.sub, np.subtract),
    ast.Mult: (operator.mul, np.multiply),
    ast.Div: (operator.truediv, np.divide),
    ast.FloorDiv: (operator.floordiv, np.floor_divide),
    ast.Mod: (operator.mod, np.remainder),
    ast.Pow: (operator.pow, np.power),
    ast.MatMult: (operator.matmul, np.matmul),
    ast.BitAnd: (operator.and_, np.bitwise_and),
    ast.BitOr: (operator.or_, np.bitwise_or),
    ast.BitXor: (operator.xor, np.bitwise_xor),
    ast.LShift: (operator.lshift, np.left_shift),
    ast.RShift: (operator.rshift, np.right_shift),
    ast.USub: (operator.neg, np.negative),
    ast.UAdd: (operator.pos, np.positive),
    ast.Invert: (operator.invert, np.invert),
    ast.Lt: (operator.lt, np.less),
    ast.LtE: (operator.le, np.less_equal),
    ast.Gt: (operator.gt, np.greater),
    ast.GtE: (operator.ge, np.greater_equal),
    ast.Eq: (operator.eq, np.equal),
    ast.NotEq: (operator.ne, np.not_equal),
}
ADD, SUB, MUL, POW = (OPERATORS[node] for node in (ast.Add, ast.Sub, ast.Mult, ast.Pow))
DIV, FLOOR_DIV, MOD = (OPERATORS[node] for node in (ast.Div, ast.FloorDiv, ast.Mod))
EQ, NE, LT, GT = (OPERATORS[node] for node in (ast.Eq, ast.NotEq, ast.Lt, ast.Gt))
ABS: Operator = (abs, np.absolute)


def name_of(op: Operator) -> str:
    """As in its special method: `add`, `and`, `lt`."""
    return op[0].__name__.strip("_")


def operate(trace: Trace, op: Operator, *operands: Value) -> Value:
    if isinstance(operands[0], Text) or isinstance(operands[-1], Text):
        return _on_text(op, operands)
    if op in (EQ, NE) and (tags := _same_tag(trace, *operands)) is not None:
        return number(tags if op is EQ else trace.negate(tags), bool)
    if len(operands) == 2 and (result := _on_either_int(trace, op, *operands)) is not None:
        return result
    run = partial(trace.dispatch, partial(_operate, trace, op), *operands)
    return lists.by_length(trace, run, *operands)


def _on_text(op: Operator, operands: Operands) -> Unusable:
    result = text("".join(map(template, operands)))
    return Unusable(result.reason) if op[1] in ufuncs.COMPARISONS else result


def _on_either_int(trace: Trace, op: Operator, a: Value, b: Value) -> Value:
    """One operation in place of one for each type, where an `int` may be an `np.int64` instead.

    That is so of most integers that an action has touched. None if it does not apply.
    """
    sides, ufunc = [cases_of(trace.narrowed(x), trace.flow) for x in (a, b)], op[1]
    is_division = op in (FLOOR_DIV, MOD) and type(b) is int and b > 0
    if not (is_division or op in (ADD, SUB, MUL) or ufunc in ufuncs.COMPARISONS):
        return None
    if max(map(len, sides)) == 1 or not all(_is_int64(x) for side in sides for _, x in side):
        return None
    atoms = [atom_of(side[0][1]) for side in sides]
    for at, side in enumerate(sides):
        for guard, x in side[1:]:
            atoms[at] = trace.select(guard, atom_of(x), atoms[at])
    is_python = trace.all(*(trace.any(*(g for g, x in s if kind_of(x) is int)) for s in sides))
    result = ufuncs.RULES[ufunc](trace, *atoms)
    overflows = trace.all(is_python, python_numbers.overflowed(trace, ufunc, result, *atoms))
    trace.fault_if(overflows, OverflowError, INT_OVERFLOW)
    python, numpy = number(result, bool if result.dtype == BOOL else int), number(result)
    if not isinstance(is_python, Var):
        return python if is_python else numpy
    return Union(((is_python, python), (trace.copy(trace.negate(is_python)), numpy)))


def _is_int64(value: Value) -> bool:
    is_huge = isinstance(value, int | np.integer) and abs(int(value)) >= 2**63
    return kind_of(value) in (int, np.int64) and not is_huge


def _same_tag(trace: Trace, a: Value, b: Value) -> Atom | None:
    """Whether two strings are equal, without a branch. None if they may be something else."""
    left, right = (cases_of(x, trace.flow) for x in (a, b))
    if not all(isinstance(x, str | bytes) and is_plain(x) for _, x in (*left, *right)):
        return None
    return trace.any(*(trace.all(g, h) for g, x in left for h, y in right if x == y))


def _operate(trace: Trace, op: Operator, *operands: Value) -> Value:
    function, ufunc = op
    if any(isinstance(x, Numeral) for x in operands):
        is_joined = op is ADD and all(kind_of(x) in (str, formatting.Formatted) for x in operands)
        kept = formatting.deferred(trace, "{}{}", operands) if is_joined else None
        return _on_text(op, operands) if kept is None else kept
    has_object = any(map(objects.is_object, operands))
    if not has_object and all(map(is_plain, operands)):
        limit_size(op, operands)
        return fold(trace, function, *operands)
    objects.check_enum_operators(op, operands)
    if has_object:
        return objects.operate(trace, op, *operands)
    if all(is_python_number(x) or isinstance(x, enum.IntEnum) for x in operands):
        operands = tuple(int(x) if isinstance(x, enum.IntEnum) else x for x in operands)
        # Ones of the same types show whether Python has this operator for them.
        trace.python(function, *(kind_of(x)(1) for x in operands))
        return python_numbers.arithmetic(trace, ufunc, *operands)
    if isinstance(operands[0], str) and function is operator.mod:
        values = operands[1] if type(operands[1]) is tuple else operands[1:]
        kept = formatting.deferred(trace, operands[0], values, is_printf=True)
        return text(operands[0]) if kept is None else kept
    if any(
        x is None or (isinstance(x, str | bytes | enum.Enum) and not isinstance(x, int))
        for x in operands
    ):
        return _with_non_number(trace, op, operands)
    has_array = any(isinstance(x, Array | Bounded) for x in operands)
    if ufunc is np.matmul and has_array:
        return matrix_product(trace, *operands)
    if ufunc is np.matmul:
        trace.throw(TypeError, "`@` needs an array")
    # A NumPy scalar treats a list as an array, unless it can repeat it.
    if op is not MUL and any(issubclass(kind_of(x), np.generic) for x in operands):
        has_array |= any(map(arrays.is_sequence, operands))
    if not has_array and not all(is_number(x) or isinstance(x, enum.IntEnum) for x in operands):
        container = next((x for x in operands if isinstance(x, tuple | Container)), None)
        return on_container(trace, container, op, operands)
    if not has_array:
        rule = ufuncs.scalar_power if op is POW else None
        return _of_own_kind(arrays.call_ufunc(trace, ufunc, *operands, rule=rule), operands)
    if op is POW and isinstance(operands[0], Array | Bounded) and same(operands[1], 2):
        return arrays.call_ufunc(trace, np.square, operands[0])
    return arrays.call_ufunc(trace, ufunc, *operands)


def _of_own_kind(result: Value, operands: Operands) -> Value:
    """Where two types have one dtype, as `int32` and `intc` on Windows, a scalar keeps its own."""
    if not is_number(result) or not issubclass(kind_of(result), np.integer):
        return result
    kinds = [kind for kind in map(kind_of, operands) if issubclass(kind, np.integer)]
    own = next((kind for kind in kinds if np.dtype(kind) == kind_of(result)), kind_of(result))
    return result if own is kind_of(result) else number(atom_of(result), own)


@ByKind
def on_container(trace: Trace, container: Value, op: Operator, operands: Operands) -> Value:
    """An operator whose operands are not all numbers or arrays, by the first container in them."""
    raise unsupported(op, operands)


def limit_size(op: Operator, operands: Operands) -> None:
    """Reject what would take Python a long time to work out at compile time."""
    ints = [x for x in operands if isinstance(x, int)]
    is_huge = False
    if op[1] in (np.power, np.left_shift) and len(ints) == 2:
        is_huge = abs(ints[0]) > (1 if op is POW else 0) and ints[1] > MAX_ITEMS
    elif op is MUL and len(ints) == 1:
        length = sum(len(x) for x in operands if isinstance(x, tuple | str))
        is_huge = length * abs(ints[0]) > MAX_ITEMS
    if is_huge:
        raise TooLarge(f"This constant exceeds the limit of {MAX_ITEMS:,} bits or items")


_TEXT_ARRAYS = [{np.ndarray, kind} for kind in (str, bytes, np.str_, np.bytes_)]


def _with_non_number(trace: Trace, op: Operator, operands: Operands) -> Value:
    is_map = any(type(x) is np.ndarray and x.ndim for x in operands)
    if op in (EQ, NE) and is_map and {type(x) for x in operands} in _TEXT_ARRAYS:
        return storage.constant(trace, trace.python(op[0], *operands))
    is_simple = all(isinstance(x, Symbolic | tuple) or is_plain(x) for x in operands)
    if op in (EQ, NE) and is_simple and not any(isinstance(x, Array | Bounded) for x in operands):
        return fold(trace, op[0], *(kind_of(x)(1) if is_number(x) else x for x in operands))
    if op not in (EQ, NE) and any(x is None for x in operands):
        trace.throw(TypeError, f"unsupported operand for {op[0].__name__}: None")
    raise unsupported(op, operands)


def matches(trace: Trace, a: Value, b: Value) -> Atom:
    """Equality as containers test it: identity is tried first."""

    def compare(x: Value, y: Value) -> Value:
        if x is y and not is_number(x):
            return True
        if is_number(x) and is_number(y):
            both_nan = trace.all(*(truth(trace, operate(trace, NE, z, z)) for z in (x, y)))
            trace.fault_if(both_nan, ValueError, "a kernel cannot tell one NaN object from another")
        return number(truth(trace, operate(trace, EQ, x, y)), bool)

    return atom_of(trace.dispatch(compare, a, b))


def check_hashable(trace: Trace, key: Value) -> None:
    if isinstance(key, tuple):
        for part in key:
            trace.dispatch(partial(check_hashable, trace), part)
    elif kind_of(key).__hash__ is None and kind_of(key) is not slice:
        trace.throw(TypeError, f"unhashable type: '{kind_of(key).__name__}'")


def unsupported(op: Operator, operands: Operands) -> Unsupported:
    described = " and ".join(map(describe, operands))
    return Unsupported(f"Kernels cannot apply `{name_of(op)}` to {described}")


def operate_in_place(trace: Trace, op: Operator, target: Value, operand: Value) -> Value:
    cases = [case for _, case in cases_of(target, trace.flow)]
    for case in cases:
        objects.check_enum_method(case, "i" + name_of(op))
    if not any(isinstance(x, Container | Array | Bounded) or objects.is_object(x) for x in cases):
        return operate(trace, op, target, operand)
    run = partial(trace.dispatch, lambda case: in_place(trace, case, op, operand), target)
    return lists.by_length(trace, run, operand)


@ByKind
def in_place(trace: Trace, target: Value, op: Operator, operand: Value) -> Value:
    if objects.is_object(target):
        return trace.dispatch(partial(objects.operate_in_place, trace, op, target), operand)
    result = operate(trace, op, target, operand)
    if not isinstance(target, Container):
        return result
    if not isinstance(result, Container) or result.kind is not target.kind:
        raise unsupported(op, (target, operand))
    trace.set_contents(target, trace.contents(result))
    return target


def identical(trace: Trace, a: Value, b: Value) -> Atom:
    """`a is b`."""
    a, b = trace.narrowed(a), trace.narrowed(b)
    if isinstance(b, Union):
        a, b = b, a
    if isinstance(a, Union):
        return trace.any(*(trace.all(guard, identical(trace, x, b)) for guard, x in a.cases))
    for x in (a, b):
        if isinstance(x, Unusable) and not isinstance(x, Text):  # not even its type is known
            raise x.error()
    if objects.is_object(a) and objects.is_object(b):
        return objects.identical(trace, a, b)
    if kind_of(a) is not kind_of(b):
        return np.False_
    if kind_of(a) in (bool, np.bool_):
        return trace.op("eq", atom_of(a), atom_of(b))
    may_be_copy = isinstance(a, Symbolic | int | float | np.generic | str | tuple)
    if may_be_copy and not isinstance(a, enum.Enum):
        why = Unsupported(f"`is` on {describe(a)} cannot be decided in a kernel", "Use `==`")
        raise (
            boxes.for_item(why, a, trace.flow, trace.captures.heap.boxed)
            if isinstance(a, Dict)
            else why
        )
    return np.bool_(a is b)


def truth(trace: Trace, value: Value) -> Atom:
    value = bounded.fixed(trace, value)
    cases = [case for _, case in cases_of(value, trace.flow)]
    if all(isinstance(x, Scalar) and x.var is atom_of(cases[0]) for x in cases):
        value = cases[0]
    result = atom_of(trace.dispatch(lambda case: number(truth_of(trace, case), bool), value))
    trace.tested.add(result)
    return result


@ByKind
def truth_of(trace: Trace, value: Value) -> Atom:
    for name in ("__bool__", "__len__"):
        if objects.defines(value, name):
            return truth(trace, objects.special(trace, value, name))
    if isinstance(value, tuple) or is_plain(value):
        return np.bool_(bool(value))
    if is_number(value):
        return trace.cast(atom_of(value), BOOL)
    if value is GENERATOR or objects.is_object(value):
        return np.True_
    if isinstance(value, Symbolic) or any(hasattr(type(value), x) for x in ("__bool__", "__len__")):
        raise Unsupported(f"Kernels cannot test the truth of {describe(value)}")
    return np.True_


@truth_of.on(List, Set, Dict)
def _has_items(trace: Trace, cell: Container) -> Atom:
    return trace.op("lt", 0, atom_of(lists.length(trace, cell)))


def text(content: str) -> Text:
    return Text("A string built at run time can only be printed, logged or raised", content)


def template(value: Value, source: str = "...") -> str:
    """How a value appears in a message. Run-time parts show as their source in braces."""
    if isinstance(value, Text):
        return value.template
    return str(value) if is_plain(value) else f"{{{source}}}"
