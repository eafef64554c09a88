"""`self.np_random`: NumPy's `Generator`, draw for draw."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np

from vecgpu.compiler import ir
from vecgpu.compiler.diagnostics import Unsupported
from vecgpu.compiler.ir import FLOAT32, FLOAT64, INT64, LONG, UINT64, Atom, Var
from vecgpu.compiler.library.arguments import Case, Known, extent_for, known_dtype
from vecgpu.compiler.library.entries import implements, method, replaces
from vecgpu.compiler.numeric import arrays, bounded, ufuncs
from vecgpu.compiler.numeric.arrays import DType, new_array, with_operands
from vecgpu.compiler.numeric.bounded import Extent
from vecgpu.compiler.numeric.casts import to_index, to_int
from vecgpu.compiler.numeric.measured import multiply_add
from vecgpu.compiler.objects import rngs
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index, atom_of
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Value, kind_of, number

Generator = np.random.Generator


class Constraint(NamedTuple):
    """A test of a draw's parameters. In the complaint, `{}` is the parameter's name."""

    complaint: str
    is_broken: Callable[..., Atom]
    error: type[Exception] = ValueError
    # False for a limit of kernels alone, which the env's handlers must not see.
    is_numpys: bool = True


def require(trace: Trace, name: str, constraints: Iterable[Constraint], *operands: Value) -> None:
    def check(index: Index) -> None:
        for complaint, is_broken, error, is_numpys in constraints:
            broken = is_broken(trace, *(arrays.read(trace, x, index) for x in operands))
            (trace.throw_if if is_numpys else trace.fault_if)(broken, error, complaint.format(name))

    storage.indices(trace, arrays.broadcast(trace, *operands).capacity, check)


_FINITE = Constraint(
    "{} is not finite", lambda trace, x: trace.negate(trace.is_finite(x)), OverflowError
)
_UNSIGNED = Constraint("{} < 0", ufuncs.RULES[np.signbit])


def drawn(trace: Trace, op: str, dtype: DType, *args: Atom) -> Var:
    target = Var(dtype)
    rngs.draw(trace, target, op, *args)
    return target


def is_legacy(trace: Trace) -> bool:
    """Whether draws now come from a `RandomState`, which shares this code."""
    return trace.words is not None and trace.words.kind == "Twister"


def count_dtype(trace: Trace) -> DType:
    return LONG if is_legacy(trace) else INT64


def sampler(trace: Trace, name: str) -> str:
    """The draw that calls a function of runtime/distributions.h."""
    return f"sample<{'legacy' if is_legacy(trace) else 'draw'}::{name}>"


def shape_to_draw(trace: Trace, size: Value, *parameters: Value) -> Extent | None:
    """The shape to draw; None for a scalar."""
    common = arrays.broadcast(trace, *parameters)
    if size is None:
        return common if common.capacity else None
    extent = extent_for(trace, size)
    bounded.require_fit(trace, common, extent)
    return extent


def sampled(
    trace: Trace, dtype: DType, extent: Extent | None, draw: Callable[[Index], Atom], kind: type
) -> Value:
    if extent is None:
        return number(trace.cast(draw(()), np.dtype(kind)), kind)
    return bounded.build(trace, dtype, extent, draw)


def checked_seed(trace: Trace, seed: Value, error: type[Exception] = ValueError) -> Value:
    seed = to_index(trace, seed)
    trace.throw_if(trace.op("lt", atom_of(seed), 0), error, "a seed must not be negative")
    return seed


def gymnasium_seed(trace: Trace, seed: Value) -> Value:
    """Gymnasium takes fewer types than NumPy, and has an error of its own."""
    if kind_of(seed) is not int:
        trace.throw(gymnasium.error.Error, "Seed must be a python integer")
    return checked_seed(trace, seed, gymnasium.error.Error)


def _restart(trace: Trace, seed: Value) -> None:
    trace.emit(ir.Draw(None, "seed", (atom_of(seed),)))


@replaces(np.random, "seed")
@replaces(random, "seed")
def reseed(generator: Generator, seed: int | None = None) -> None:
    """Restart a generator as Gymnasium seeds one."""
    if seed is not None:
        generator.bit_generator.state = np.random.PCG64(seed).state


@implements(reseed)
def _reseed(trace: Trace, generator: Value, seed: Case = None) -> None:
    if seed is not None:
        _restart(trace, checked_seed(trace, seed))


@implements(gymnasium.Env.reset)
def _reset(trace: Trace, env: Value, *, seed: Case = None, options: Value = None) -> None:
    if seed is not None:
        checked = gymnasium_seed(trace, seed)
        rngs.retire_own(trace)
        _restart(trace, checked)


def standard(
    name: str, trace: Trace, generator: Value, size: Value = None, dtype: Value = float
) -> Value:
    """A draw that has no parameters, and a routine for each float dtype."""
    chosen = known_dtype(trace, dtype)
    if chosen not in (FLOAT32, FLOAT64):
        trace.throw(TypeError, f"Unsupported dtype {chosen} for {name}")
    shape, is_narrow = shape_to_draw(trace, size), chosen == FLOAT32
    if name == "random":
        routine = "unit_float" if is_narrow else "unit"
    else:
        routine = sampler(trace, f"narrow_{name}" if is_narrow else name)
    return sampled(trace, chosen, shape, lambda index: drawn(trace, routine, chosen), float)


STANDARD = ("random", "standard_normal", "standard_exponential")
for _name in STANDARD:
    method(_name, Generator)(partial(standard, _name))


@method("uniform", Generator)
def _uniform(
    trace: Trace, generator: Value, low: Value = 0.0, high: Value = 1.0, size: Value = None
) -> Value:
    def run(start: Array, end: Array) -> Value:
        span = arrays.call_ufunc(trace, np.subtract, end, start)
        require(trace, "the range", [_FINITE], span)
        require(trace, "high - low", [] if is_legacy(trace) else [_UNSIGNED], span)

        def draw(index: Index) -> Atom:
            width, first = (arrays.read(trace, x, index) for x in (span, start))
            return multiply_add(trace, width, drawn(trace, "unit", FLOAT64), first)

        return sampled(trace, FLOAT64, shape_to_draw(trace, size, start, end), draw, float)

    return trace.dispatch(run, new_array(trace, low, FLOAT64), new_array(trace, high, FLOAT64))


@method("integers", Generator)
def _integers(
    trace: Trace,
    generator: Value,
    low: Value,
    high: Value = None,
    size: Value = None,
    dtype: Value = np.int64,
    endpoint: Known[bool] = False,
) -> Value:
    chosen = count_dtype(trace) if dtype is int else known_dtype(trace, dtype)
    if chosen.kind == "f" or chosen == UINT64:
        raise Unsupported(f"Kernels cannot draw integers of dtype {chosen}", "Use `.astype`")
    bits = 1 if chosen.kind == "b" else 8 * chosen.itemsize
    least = -(2 ** (bits - 1)) if chosen.kind == "i" else 0
    most = least + 2**bits - 1
    kind = dtype if dtype is int or dtype is bool else chosen.type

    def run(start: Value, end: Value) -> Value:
        is_none_wanted = size is not None and 0 in extent_for(trace, size).capacity
        shape = shape_to_draw(trace, size, *(() if is_none_wanted else (start, end)))
        # NumPy cuts narrow integers from one 32-bit draw, for as long as the call lasts.
        spare = (trace.copy(np.uint64(0)),) if chosen.itemsize < 4 else ()

        def bounds(index: Index) -> tuple[Atom, Atom]:
            first, last = (
                atom_of(to_int(trace, number(arrays.read(trace, x, index)))) for x in (start, end)
            )
            is_empty = trace.op("lt" if endpoint else "le", last, first)
            last = last if endpoint else trace.op("sub", last, 1)
            misfit = trace.any(trace.op("lt", first, least), trace.op("lt", most, last))
            trace.throw_if(is_empty, ValueError, "low >= high")
            trace.throw_if(misfit, ValueError, f"low or high is out of bounds for {chosen}")
            return first, last

        def draw(index: Index) -> Atom:
            first, last = bounds(index)
            span = trace.cast(trace.op("sub", last, first), UINT64)
            offset = drawn(trace, f"up_to<{bits}>" if spare else "up_to", UINT64, span, *spare)
            return trace.cast(trace.op("add", first, trace.cast(offset, INT64)), chosen)

        if shape and shape.is_fixed and 0 not in shape.capacity:
            storage.indices(trace, arrays.broadcast(trace, start, end).capacity, bounds)
        return sampled(trace, chosen, shape, draw, kind)

    def ordered(first: Value, second: Value) -> Value:
        return with_operands(trace, run, *((0, first) if second is None else (first, second)))

    return trace.dispatch(ordered, bounded.fixed(trace, low), bounded.fixed(trace, high))
