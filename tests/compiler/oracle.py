"""Evaluates expressions in a kernel and in Python, and compares types, values and exceptions.

One generated env holds many expressions, and each copy evaluates one of them on one sample.
"""

import importlib.util
import itertools
import tempfile
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import vecgpu
from tests.compiler import samples
from vecgpu.compiler.ir import FLOAT64, INT64, SMALL_ARRAY, UINT8, Memory
from vecgpu.compiler.numeric import bounded
from vecgpu.compiler.numeric.measured import wraps_negative
from vecgpu.compiler.syntax import calls
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.trace import temporarily
from vecgpu.compiler.values import registry
from vecgpu.compiler.values.kinds import Array, Bounded, Raised, number
from vecgpu.compiler.values.signatures import children, signature

PRELUDE = """\
import bisect, collections, copy, dataclasses, functools, heapq, itertools, math, operator, typing
import gymnasium, random, statistics
import numpy as np
from gymnasium import spaces

DISCRETE = spaces.Discrete(5, start=-1)
BOX = spaces.Box(-1, 2, (2,), np.float32)
MULTI_DISCRETE = spaces.MultiDiscrete([3, 5], start=[0, -2])
MULTI_BINARY = spaces.MultiBinary(2)

def put(array, key, value):
    array[key] = value

def add(array, key, value):
    array[key] += value
"""
NAMES = {}
exec(PRELUDE, NAMES)

_ENV = """
class Expressions(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.alone, self.outcome = -1, False, -1
        self.ints, self.floats = np.zeros({width}, int), np.zeros({width})
        self.ints_out, self.floats_out = np.zeros({width}, int), np.zeros({width})
        return 0, {{}}

    def step(self, action):
        if self.alone:
            self.np_random.integers(1, dtype=np.uint8)  # leaves the lanes, and uses no bits
        self.run(self.row, self.np_random)
        return 0, 0.0, False, False, {{}}

    def run(self, row, rng):
"""


class Row(NamedTuple):
    """An expression in `a`, `b`, `c` and `rng`, and the types of its operands."""

    expression: str
    operands: tuple
    # Small positive operands only.
    tame: bool = False

    @property
    def has_twister(self):
        """Such a row is compiled without the opt-in, and may leave its errors to Python."""
        return "random.Random" in self.expression

    @property
    def source(self):
        return f"lambda {', '.join('abc'[: len(self.operands)])}: ({self.expression})"


def rows(expressions, *signatures, tame=False):
    """Each expression (they are separated by `;`) with each signature, such as `"f32[3] int"`."""
    parts = [part.strip() for part in expressions.split(";") if part.strip()]
    return [Row(part, tuple(types.split()), tame) for part in parts for types in signatures]


def assert_rows_match(rows, precision="exact", width=SMALL_ARRAY):
    """Bit for bit, but for a few ulps where the compiler or the precision says so."""
    operands = [samples.columns(*row) for row in rows]
    counts = [len(columns[0]) if columns else samples.RANDOM_SAMPLES for columns in operands]
    starts = [0, *itertools.accumulate(counts)]
    probe = _Probe(rows, width)
    with probe.compiled(starts[-1], precision) as envs:
        results = [_run(envs, operands, starts, alone) for alone in (False, True)]
    problems = []
    for at, row in enumerate(rows):
        ulps = 4 if at in probe.inexact else 0 if precision == "exact" else 1
        for copy in range(starts[at], starts[at + 1]):
            args = _arguments(row, operands[at], copy - starts[at])
            expected, may_fault = _in_python(row, args, seed=copy)
            found = [probe.decoded(*(column[copy] for column in result)) for result in results]
            if not all(may_fault if x is None else _agree(x, expected, ulps) for x in found):
                problems.append(
                    f"{row[:2]} on {args!s:.200}: {found!s:.300}, not {expected!s:.150}"
                )
                break
    assert not problems, "\n".join(["in lanes and alone:", *problems])


def _run(envs, operands, starts, alone):
    envs.reset(seed=0)
    state = envs.state_arrays
    state["alone"][:] = alone
    for at, columns in enumerate(operands):
        copies, offset = slice(starts[at], starts[at + 1]), 0
        state["row"][copies] = at
        for column in columns:
            flat = column.reshape(len(column), -1)
            target = state["floats" if flat.dtype.kind == "f" else "ints"]
            target[copies, offset : offset + flat.shape[1]] = flat
            offset += flat.shape[1]
    # A copy that faults leaves no outcome, and the others go on.
    with suppress(OverflowError, ValueError, TypeError, IndexError):
        envs.step(np.zeros(envs.num_envs, int))
    return [state[name].copy() for name in ("outcome", "ints_out", "floats_out")]


def _arguments(row, columns, sample):
    parsed = map(samples.parse, row.operands)
    return [
        kind(column[sample]) if shape is None else np.array(column[sample])
        for (kind, shape), column in zip(parsed, columns, strict=True)
    ]


_COMPILED = {}


def _in_python(row, args, seed):
    """The outcome, and whether it is past a kernel's limits, so that a fault is right too."""
    if row.source not in _COMPILED:
        _COMPILED[row.source] = eval(row.source, NAMES)
    if "rng" in row.expression:
        NAMES["rng"] = np.random.default_rng(seed)
    ints = [abs(x) for x in args if type(x) is int]
    if any(op in row.expression for op in ("** b", "pow(a", "<< b")) and _is_vast(*args):
        return None, True
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = _COMPILED[row.source](
                *[x.copy() if type(x) is np.ndarray else x for x in args]
            )
        except Exception as error:
            result = error
    outcome = _flattened(result)
    may_fault = (
        any("invalid value encountered in cast" in str(warning.message) for warning in caught)
        # As undefined, but NumPy does not warn.
        or (
            row.expression.startswith("np.uint")
            and row.operands == ("f64",)
            and not 0 <= args[0] < 2**32
        )
        or _may_saturate(row, args)
        or any(x is complex or (type(x) is int and not -(2**63) <= x < 2**63) for x in outcome)
        or (" / " in row.expression and len(ints) and max(ints) > 2**53)
        or isinstance(result, OverflowError | MemoryError)
        or (row.has_twister and isinstance(result, Exception))
    )
    return outcome, may_fault


def _may_saturate(row, args):
    """On Arm, what a negative float becomes in an unsigned dtype depends on NumPy's loop."""
    if wraps_negative(FLOAT64, UINT8):
        return False
    is_unsigned = "uint" in row.expression or any(x.startswith("u") for x in row.operands)
    has_negative = any(np.asarray(x).dtype.kind == "f" and np.any(x <= -1) for x in args)
    return is_unsigned and has_negative


def _is_vast(*args):
    """Whether Python would take very long over an int that no kernel can hold."""
    return [type(x) for x in args] == [int, int] and args[1] > 4096 and abs(args[0]) > 1


def builtin_base(kind):
    """NumPy has private subclasses of the built-in exceptions."""
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _flattened(value):
    """Types and numbers, in one list."""
    if isinstance(value, Exception):
        return [builtin_base(type(value))]
    if isinstance(value, complex):
        return [complex]
    if type(value) is np.ndarray:
        return [(value.dtype, value.shape), *value.ravel().tolist()]
    if isinstance(value, bool | int | float | np.generic):
        return [type(value), value.item() if isinstance(value, np.generic) else value]
    family, detail = signature(value)
    if family in ("constant", "object"):
        return [repr(value)]
    return [(family, detail), *itertools.chain(*map(_flattened, children(value, None)))]


def _agree(found, expected, ulps):
    if expected is None:
        return True
    if len(found) != len(expected):
        return False
    dtype = FLOAT64
    for ours, theirs in zip(found, expected, strict=True):
        if type(ours) is not float or type(theirs) is not float:
            if type(ours) is not type(theirs) or ours != theirs:
                return False
            dtype = ours[0] if type(ours) is tuple else ours if isinstance(ours, type) else dtype
        elif ours.hex() != theirs.hex():
            spacing = np.spacing(np.array(min(abs(theirs), 1e38), dtype)) if ulps else -1
            if not ulps or not abs(ours - theirs) <= ulps * max(spacing, abs(theirs) * 2**-52):
                return False
    return True


def evaluate(index, function):
    """Stands in the generated env for `_Probe.evaluate`."""


class _Probe:
    """Feeds an expression from state columns and records its outcome, as the compiler types it."""

    def __init__(self, rows, width):
        self.rows = rows
        self.width = width
        self.inexact = set()
        self.layouts = []

    @contextmanager
    def compiled(self, num_envs, precision):
        lines = [
            f"        if row == {at}:\n            return evaluate({at}, {row.source})\n"
            for at, row in enumerate(self.rows)
        ]
        entry = {id(evaluate): registry.Entry("evaluate", self.evaluate)}
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(registry.FUNCTIONS, entry):
            path = Path(folder, "expressions.py")
            path.write_text(PRELUDE + _ENV.format(width=self.width) + "".join(lines))
            spec = importlib.util.spec_from_file_location("expressions", path)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            module.evaluate = evaluate
            with vecgpu.make_vec(
                module.Expressions, num_envs, "kernel", precision=precision
            ) as envs:
                yield envs

    def evaluate(self, trace, index, function):
        args, offset = [], 0
        for kind, shape in map(samples.parse, self.rows[index].operands):
            stored = storage.over(self._column(np.dtype(kind), ""), shape or (), offset)
            read = partial(_read, trace, stored, np.dtype(kind))
            is_scalar = shape is None
            args.append(
                number(read(()), kind)
                if is_scalar
                else storage.build(trace, np.dtype(kind), shape, read)
            )
            offset += stored.size

        def guarded(finished, thrown):
            with trace.diverting(Exception, thrown):
                self._record(trace, [], 0, [calls.call(trace, function, args, {})])
            trace.jump(finished)

        def both(finished):
            self._record(trace, [], 0, [trace.region(partial(guarded, finished))])

        trace.captures.inexact = False
        with temporarily(trace.captures, has_opted_in=not self.rows[index].has_twister):
            trace.region(both)
        self.inexact |= {index} if trace.captures.inexact else set()

    def _column(self, dtype, suffix):
        name, stored = ("floats", FLOAT64) if dtype.kind == "f" else ("ints", INT64)
        return Memory("state", (name + suffix,), stored, (self.width,))

    def _record(self, trace, layout, offset, pending):
        """`layout` gathers each part's type, dtype and number of elements."""
        if not pending:
            if layout not in self.layouts:
                self.layouts.append(layout)
            outcome = Memory("state", ("outcome",), INT64)
            trace.store(outcome, 0, np.int64(self.layouts.index(layout)))
            return

        def record(value):
            family, detail = signature(value)
            part, inner = ((family, detail), None, 0), children(value, trace.flow)
            if family in ("constant", "object"):
                part = (
                    builtin_base(value.kind) if isinstance(value, Raised) else repr(value),
                    None,
                    0,
                )
            elif family in ("number", "array"):
                if not isinstance(value, Array):
                    atom = storage.atom_of(value)
                    value = storage.in_variables(trace.flow, atom.dtype, (), [atom])
                assert offset + value.size <= self.width
                storage.copy_into_memory(trace, value, self._column(value.dtype, "_out"), offset)
                part = detail, value.dtype, value.size
            self._record(trace, [*layout, part], offset + part[2], [*inner, *pending[1:]])

        first = bounded.loosened(pending[0]) if isinstance(pending[0], Bounded) else pending[0]
        trace.dispatch(record, bounded.fixed(trace, first))

    def decoded(self, outcome, ints, floats):
        if outcome < 0:
            return None
        flat, offset = [], 0
        for label, dtype, size in self.layouts[outcome]:
            flat.append(label)
            if size:
                column = floats if dtype.kind == "f" else ints
                flat += column[offset : offset + size].astype(dtype).tolist()
                offset += size
        return flat


def _read(trace, stored, dtype, index):
    return trace.cast(storage.element(trace, stored, index), dtype)
