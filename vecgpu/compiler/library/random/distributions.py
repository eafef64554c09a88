"""The distributions of `self.np_random`: their parameters. runtime/distributions.h draws them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vecgpu.compiler.diagnostics import NotConstant, Unsupported
from vecgpu.compiler.ir import FLOAT32, FLOAT64, INT64, Atom
from vecgpu.compiler.library.arguments import (
    known_shape,
)
from vecgpu.compiler.library.random.generator import (
    Generator,
    drawn,
    float_dtype,
    sampled,
    shape_to_draw,
)
from vecgpu.compiler.numeric import arrays
from vecgpu.compiler.numeric.arrays import DType, new_array
from vecgpu.compiler.numeric.products import matrix_product
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index, element
from vecgpu.compiler.tracing.sweeps import Register, when
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Value
from vecgpu.compiler.values.registry import method

_LARGEST_POISSON_MEAN = 2.0**63 - 10 * 2.0**31.5


class Constraint(NamedTuple):
    complaint: str
    is_broken: Callable[..., Atom]


def _is_negative(trace: Trace, x: Atom) -> Atom:
    if x.dtype.kind != "f":
        return trace.op("lt", x, 0)
    # NumPy counts -0.0 too.
    return trace.op("lt", trace.op("add", x, trace.op("div", 1, x)), 0)


def _between(low: float, high: float) -> Constraint:
    def is_broken(trace: Trace, x: Atom) -> Atom:
        return trace.any(trace.outside_range(x, low, high), trace.is_nan(x))

    return Constraint(f"is not between {low:g} and {high:g}", is_broken)


NON_NEGATIVE = Constraint("< 0", _is_negative)
POSITIVE = Constraint("<= 0", lambda trace, x: trace.op("le", x, 0))
PROBABILITY = _between(0, 1)
# NumPy draws with a NaN for a shape, and a kernel's gamma sampler does not.
NOT_NAN = Constraint("is NaN", Trace.is_nan)

# Each one has parameters with their defaults, and constraints on them.
_LOCATED = {"loc": 0.0, "scale": 1.0}
_REQUIRED = inspect.Parameter.empty
DISTRIBUTIONS: dict[str, tuple[dict[str, Any], dict[str, list[Constraint]]]] = {
    "normal": (_LOCATED, {"scale": [NON_NEGATIVE]}),
    "laplace": (_LOCATED, {"scale": [NON_NEGATIVE]}),
    "logistic": (_LOCATED, {"scale": [NON_NEGATIVE]}),
    "gumbel": (_LOCATED, {"scale": [NON_NEGATIVE]}),
    "lognormal": ({"mean": 0.0, "sigma": 1.0}, {"sigma": [NON_NEGATIVE]}),
    "exponential": ({"scale": 1.0}, {"scale": [NON_NEGATIVE]}),
    "rayleigh": ({"scale": 1.0}, {"scale": [NON_NEGATIVE]}),
    "weibull": ({"a": _REQUIRED}, {"a": [NON_NEGATIVE]}),
    "pareto": ({"a": _REQUIRED}, {"a": [POSITIVE]}),
    "standard_cauchy": ({}, {}),
    "standard_gamma": ({"shape": _REQUIRED}, {"shape": [NON_NEGATIVE, NOT_NAN]}),
    "gamma": (
        {"shape": _REQUIRED, "scale": 1.0},
        {"shape": [NON_NEGATIVE, NOT_NAN], "scale": [NON_NEGATIVE]},
    ),
    "beta": (dict.fromkeys("ab", _REQUIRED), {name: [POSITIVE, NOT_NAN] for name in "ab"}),
    "chisquare": ({"df": _REQUIRED}, {"df": [POSITIVE, NOT_NAN]}),
    "standard_t": ({"df": _REQUIRED}, {"df": [POSITIVE, NOT_NAN]}),
    "triangular": (dict.fromkeys(["left", "mode", "right"], _REQUIRED), {}),
    "poisson": ({"lam": 1.0}, {"lam": [_between(0, _LARGEST_POISSON_MEAN)]}),
    "geometric": ({"p": _REQUIRED}, {"p": [PROBABILITY, POSITIVE]}),
    "negative_binomial": (
        dict.fromkeys("np", _REQUIRED),
        {"n": [POSITIVE, NOT_NAN], "p": [PROBABILITY, POSITIVE]},
    ),
    "binomial": (dict.fromkeys("np", _REQUIRED), {"n": [NON_NEGATIVE], "p": [PROBABILITY]}),
}
_COUNTS = ("poisson", "geometric", "binomial", "negative_binomial")


def _is_no_triangle(trace: Trace, left: Atom, mode: Atom, right: Atom) -> Atom:
    return trace.any(trace.outside_range(mode, left, right), trace.op("eq", left, right))


def _has_vast_mean(trace: Trace, n: Atom, p: Atom) -> Atom:
    op = trace.op
    far = op("mul", op("div", op("sub", 1, p), p), op("add", n, op("mul", 10, op("sqrt", n))))
    return op("lt", _LARGEST_POISSON_MEAN, far)


# Constraints on all of a distribution's parameters at once.
_TOGETHER = {
    "triangular": Constraint("left <= mode <= right and left < right must hold", _is_no_triangle),
    "negative_binomial": Constraint("n too large or p too small", _has_vast_mean),
}


def require(trace: Trace, name: str, array: Array, *constraints: Constraint) -> None:
    def check(index: Index) -> None:
        for constraint in constraints:
            broken = constraint.is_broken(trace, element(trace, array, index))
            stop_if = trace.fault_if if constraint is NOT_NAN else trace.throw_if
            stop_if(broken, ValueError, f"{name} {constraint.complaint}")

    storage.indices(trace, array.shape, check)


def _draw(trace: Trace, name: str, dtype: DType, *parameters: Atom) -> Atom:
    return drawn(trace, f"sample<draw::{name}>", dtype, *parameters)


def _trials(trace: Trace, n: Value) -> Value:
    def convert(case: Value) -> Value:
        if isinstance(case, Array) and not np.can_cast(case.dtype, INT64):
            trace.throw(TypeError, f"Cannot cast array data from {case.dtype} to int64")
        return new_array(trace, case, INT64)

    return trace.dispatch(convert, n)


def _sample(trace: Trace, name: str, size: Value, given: dict[str, Value]) -> Value:
    dtype, kind = (INT64, int) if name in _COUNTS else (FLOAT64, float)

    def run(*parameters: Array) -> Value:
        for key, array in zip(given, parameters, strict=True):
            require(trace, key, array, *DISTRIBUTIONS[name][1].get(key, ()))

        def draw(index: Index) -> Atom:
            return _draw(trace, name, dtype, *(arrays.read(trace, x, index) for x in parameters))

        def check_together(index: Index) -> None:
            is_broken = _TOGETHER[name].is_broken(
                trace, *(arrays.read(trace, x, index) for x in parameters)
            )
            trace.throw_if(is_broken, ValueError, _TOGETHER[name].complaint)

        if name in _TOGETHER:
            storage.indices(trace, arrays.broadcast(trace, *parameters).capacity, check_together)
        return sampled(trace, dtype, shape_to_draw(trace, size, *parameters), draw, kind)

    converted = (
        _trials(trace, x) if (name, key) == ("binomial", "n") else new_array(trace, x, FLOAT64)
        for key, x in given.items()
    )
    return trace.dispatch(run, *converted)


def _register(name: str, defaults: dict[str, Any]) -> None:
    parameters = {"trace": _REQUIRED, "generator": _REQUIRED, **defaults, "size": None}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(key, kind, default=x) for key, x in parameters.items()]
    )

    def sample(trace: Trace, *args: Value, **kwargs: Value) -> Value:
        given = parameters | signature.bind(trace, *args, **kwargs).arguments
        return _sample(trace, name, given["size"], {key: given[key] for key in defaults})

    vars(sample)["__signature__"] = signature
    method(name, Generator)(sample)


def _standard(
    name: str, trace: Trace, generator: Value, size: Value = None, dtype: Value = float
) -> Value:
    chosen = float_dtype(trace, dtype, name)
    sampler = f"narrow_{name}" if chosen == FLOAT32 else name
    shape = shape_to_draw(trace, size)
    return sampled(trace, chosen, shape, lambda index: _draw(trace, sampler, chosen), float)


for _name, (_defaults, _) in DISTRIBUTIONS.items():
    _register(_name, _defaults)
for _name in ("standard_normal", "standard_exponential"):
    method(_name, Generator)(partial(_standard, _name))


def _rows(trace: Trace, size: Value, parameters: Value, row: Callable[[Array], Array]) -> Value:
    """A draw that is a row, with one element for each of the parameters."""
    shape = () if size is None else known_shape(trace, size)

    def run(array: Array) -> Value:
        if len(array.shape) != 1 or not array.size:
            raise Unsupported("In a kernel, this distribution takes one row of parameters")
        rows = [row(array) for _ in np.ndindex(shape)]
        return arrays.joined(trace, rows[0].dtype if rows else FLOAT64, (*shape, array.size), rows)

    return trace.dispatch(run, new_array(trace, parameters, FLOAT64))


@method("multinomial", Generator)
def _multinomial(
    trace: Trace, generator: Value, n: Value, pvals: Value, size: Value = None
) -> Value:
    trials = trace.narrowed(_trials(trace, n))
    if not isinstance(trials, Array) or trials.shape:
        raise Unsupported("In a kernel, `multinomial` takes one number of trials")

    def row(chances: Array) -> Array:
        require(trace, "pvals", chances, PROBABILITY)
        require(trace, "n", trials, NON_NEGATIVE)
        last = chances.size - 1
        leading = Array(chances.buffer, (last,), chances.strides, chances.offset)
        total = arrays.fold(trace, np.add, leading, np.float64(0))
        is_excess = trace.op("lt", trace.op("add", 1, tolerance(trace, total, 1e-12)), total)
        trace.throw_if(is_excess, ValueError, "sum(pvals[:-1]) > 1.0")
        left, rest = Register(trace, element(trace, trials, ())), Register(trace, np.float64(1))

        def count(index: Index) -> Atom:
            chance, taken = element(trace, chances, index), Register(trace, left.get())
            share = trace.op("div", chance, rest.get())
            when(
                trace,
                trace.op("lt", index[0], last),
                lambda: taken.set(_draw(trace, "binomial", INT64, left.get(), share)),
            )
            left.add(trace.op("neg", taken.get()))
            rest.add(trace.op("neg", chance))
            return taken.get()

        return storage.build(trace, INT64, chances.shape, count)

    return _rows(trace, size, pvals, row)


@method("dirichlet", Generator)
def _dirichlet(trace: Trace, generator: Value, alpha: Value, size: Value = None) -> Value:
    def row(shapes: Array) -> Array:
        require(trace, "alpha", shapes, _between(0, np.inf))
        is_small = trace.op("lt", arrays.fold(trace, np.maximum, shapes, np.float64(0)), 0.1)
        trace.fault_if(is_small, ValueError, "a kernel's `dirichlet` needs an alpha of 0.1 or more")

        def draw(index: Index) -> Atom:
            return _draw(trace, "standard_gamma", FLOAT64, element(trace, shapes, index))

        parts = storage.build(trace, FLOAT64, shapes.shape, draw)
        factor = trace.op("div", 1, arrays.fold(trace, np.add, parts, np.float64(0)))
        return storage.build(
            trace, FLOAT64, parts.shape, lambda i: trace.op("mul", element(trace, parts, i), factor)
        )

    return _rows(trace, size, alpha, row)


@method("multivariate_normal", Generator)
def _multivariate_normal(
    trace: Trace, generator: Value, mean: Value, cov: Value, size: Value = None
) -> Value:
    def run(centre: Array, covariance: Array) -> Value:
        if len(centre.shape) != 1 or covariance.shape != centre.shape * 2:
            trace.throw(ValueError, "mean must be a row, and cov a square of the same length")
        data = storage.known_data(trace, covariance)
        if data is None:
            raise NotConstant("A covariance matrix must be known at compile time")
        directions, variances, _ = trace.python(np.linalg.svd, data)
        factor = storage.of_data(trace, (directions * np.sqrt(variances)).T)
        shape = (*(() if size is None else known_shape(trace, size)), centre.size)
        noise = _standard("standard_normal", trace, generator, shape)
        return arrays.call_ufunc(trace, np.add, centre, matrix_product(trace, noise, factor))

    return trace.dispatch(run, *(new_array(trace, x, FLOAT64) for x in (mean, cov)))


def tolerance(trace: Trace, total: Atom, usual: float) -> Atom:
    """How far from 1 a sum of probabilities may be. With precision="float32", that is further."""
    if isinstance(total, np.generic):
        return np.float64(usual)
    is_narrowed = trace.op("eq", trace.op("add", trace.copy(np.float64(1)), 2.0**-30), 1)
    return trace.select(is_narrowed, np.sqrt(np.float64(np.finfo(np.float32).eps)), usual)
