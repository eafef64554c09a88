"""The distributions of `self.np_random`: their parameters. runtime/distributions.h draws them."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter, Signature

import numpy as np

from vecgpu.compiler.diagnostics import NotConstant, Unsupported
from vecgpu.compiler.ir import FLOAT64, INT64, Atom
from vecgpu.compiler.library.arguments import Case, Floats, known_shape
from vecgpu.compiler.library.entries import converting, method
from vecgpu.compiler.library.random.generator import (
    Constraint,
    Generator,
    count_dtype,
    drawn,
    is_legacy,
    require,
    sampled,
    sampler,
    shape_to_draw,
    standard,
)
from vecgpu.compiler.numeric import arrays
from vecgpu.compiler.numeric.arrays import DType, new_array
from vecgpu.compiler.numeric.products import matrix_product
from vecgpu.compiler.tracing import storage
from vecgpu.compiler.tracing.storage import Index, element
from vecgpu.compiler.tracing.sweeps import Register, when
from vecgpu.compiler.tracing.trace import Trace
from vecgpu.compiler.values.kinds import Array, Value, number

_LARGEST_POISSON_MEAN = 2.0**63 - 10 * 2.0**31.5
# From then on, a `RandomState` draws its multinomials with its own binomial.
_FROZEN_MULTINOMIAL = np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0"
_LARGEST_NARROW_COUNT = 2**31 - 2**20


def _is_negative(trace: Trace, x: Atom) -> Atom:
    if x.dtype.kind != "f":
        return trace.op("lt", x, 0)
    # NumPy counts -0.0 too.
    return trace.op("lt", trace.op("add", x, trace.op("div", 1, x)), 0)


def _between(low: float, high: float) -> Constraint:
    def is_broken(trace: Trace, x: Atom) -> Atom:
        return trace.any(trace.outside_range(x, low, high), trace.is_nan(x))

    return Constraint(f"{{}} is not between {low:g} and {high:g}", is_broken)


NON_NEGATIVE = Constraint("{} < 0", _is_negative)
POSITIVE = Constraint("{} <= 0", lambda trace, x: trace.op("le", x, 0))
PROBABILITY = _between(0, 1)
# NumPy draws with a NaN for a shape, and a kernel's gamma sampler does not.
NOT_NAN = Constraint("{} is NaN", Trace.is_nan, is_numpys=False)
# A `RandomState` divides by the logarithm of `1 - p`, which must not round to 1.
_NOT_TINY = Constraint("{} is tiny", lambda trace, x: trace.op("lt", x, 1e-15), is_numpys=False)

_LOCATED = {"loc": [], "scale": [NON_NEGATIVE]}
# Each one's parameters, in order, and the constraints on them.
DISTRIBUTIONS: dict[str, dict[str, list[Constraint]]] = {
    **dict.fromkeys(["normal", "laplace", "logistic", "gumbel"], _LOCATED),
    "lognormal": {"mean": [], "sigma": [NON_NEGATIVE]},
    "exponential": {"scale": [NON_NEGATIVE]},
    "rayleigh": {"scale": [NON_NEGATIVE]},
    "weibull": {"a": [NON_NEGATIVE]},
    "pareto": {"a": [POSITIVE]},
    "standard_cauchy": {},
    "standard_gamma": {"shape": [NON_NEGATIVE, NOT_NAN]},
    "gamma": {"shape": [NON_NEGATIVE, NOT_NAN], "scale": [NON_NEGATIVE]},
    "beta": {"a": [POSITIVE, NOT_NAN], "b": [POSITIVE, NOT_NAN]},
    "chisquare": {"df": [POSITIVE, NOT_NAN]},
    "standard_t": {"df": [POSITIVE, NOT_NAN]},
    "triangular": {"left": [], "mode": [], "right": []},
    "poisson": {"lam": [_between(0, _LARGEST_POISSON_MEAN)]},
    "geometric": {"p": [PROBABILITY, POSITIVE]},
    "negative_binomial": {"n": [POSITIVE, NOT_NAN], "p": [PROBABILITY, POSITIVE]},
    "binomial": {"n": [NON_NEGATIVE], "p": [PROBABILITY]},
}
_DEFAULTS = {"loc": 0.0, "mean": 0.0, "scale": 1.0, "sigma": 1.0, "lam": 1.0, "size": None}
COUNTS = ("poisson", "geometric", "binomial", "negative_binomial")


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


def _draw(trace: Trace, name: str, dtype: DType, *parameters: Atom) -> Atom:
    return drawn(trace, sampler(trace, name), dtype, *parameters)


def _check_count(trace: Trace, x: Atom) -> None:
    """Near the end of a 32-bit `long`, NumPy raises or overflows, which is left to it."""
    dtype = count_dtype(trace)
    if dtype != INT64:
        is_vast = trace.op("lt", _LARGEST_NARROW_COUNT, x)
        trace.fault_if(is_vast, ValueError, f"a count is too large for {dtype}")


@converting
def _trials(trace: Trace, n: Case) -> Value:
    if isinstance(n, Array) and not np.can_cast(n.dtype, INT64):
        trace.throw(TypeError, f"Cannot cast array data from {n.dtype} to int64")
    return new_array(trace, n, INT64)


def _sample(trace: Trace, name: str, size: Value, given: dict[str, Value]) -> Value:
    dtype, kind = (count_dtype(trace), int) if name in COUNTS else (FLOAT64, float)
    routine = "frozen_binomial" if name == "binomial" and is_legacy(trace) else name

    def run(*parameters: Array) -> Value:
        for key, array in zip(given, parameters, strict=True):
            require(trace, key, DISTRIBUTIONS[name][key], array)
        if name in _TOGETHER:
            require(trace, name, [_TOGETHER[name]], *parameters)

        if name == "geometric" and is_legacy(trace):
            require(trace, "p", [_NOT_TINY], *parameters)

        def draw(index: Index) -> Atom:
            values = [arrays.read(trace, x, index) for x in parameters]
            if name not in COUNTS:
                return _draw(trace, routine, FLOAT64, *values)
            if name in ("poisson", "binomial"):
                _check_count(trace, values[0])
            count = _draw(trace, routine, INT64, *values)
            _check_count(trace, count)
            return trace.cast(count, dtype)

        return sampled(trace, dtype, shape_to_draw(trace, size, *parameters), draw, kind)

    converted = (
        _trials(trace, x) if (name, key) == ("binomial", "n") else new_array(trace, x, FLOAT64)
        for key, x in given.items()
    )
    return trace.dispatch(run, *converted)


def _register(name: str) -> None:
    keys = ("trace", "generator", *DISTRIBUTIONS[name], "size")
    kind, required = Parameter.POSITIONAL_OR_KEYWORD, Parameter.empty
    signature = Signature([Parameter(x, kind, default=_DEFAULTS.get(x, required)) for x in keys])

    def sample(trace: Trace, *args: Value, **kwargs: Value) -> Value:
        given = _DEFAULTS | signature.bind(trace, *args, **kwargs).arguments
        return _sample(trace, name, given["size"], {x: given[x] for x in DISTRIBUTIONS[name]})

    vars(sample)["__signature__"] = signature
    method(name, Generator)(sample)


for _name in DISTRIBUTIONS:
    _register(_name)


def _rows(
    trace: Trace, size: Value, dtype: DType, parameters: Array, row: Callable[[], Value]
) -> Value:
    """A draw that is a row, with one element for each of the parameters."""
    shape = () if size is None else known_shape(trace, size)
    if len(parameters.shape) != 1 or not parameters.size:
        raise Unsupported("In a kernel, this distribution takes one row of parameters")
    rows = [row() for _ in np.ndindex(shape)]
    return arrays.joined(trace, dtype, (*shape, parameters.size), rows)


@method("multinomial", Generator)
def _multinomial(
    trace: Trace, generator: Value, n: Value, pvals: Floats, size: Value = None
) -> Value:
    trials, dtype = trace.narrowed(_trials(trace, n)), count_dtype(trace)
    if not isinstance(trials, Array) or trials.shape:
        raise Unsupported("In a kernel, `multinomial` takes one number of trials")

    def row() -> Value:
        require(trace, "pvals", [PROBABILITY], pvals)
        require(trace, "n", [NON_NEGATIVE], trials)
        _check_count(trace, element(trace, trials, ()))
        last = pvals.size - 1
        leading = Array(pvals.buffer, (last,), pvals.strides, pvals.offset)
        total = arrays.fold(trace, np.add, leading, np.float64(0))
        is_excess = trace.op("lt", trace.op("add", 1, tolerance(trace, total, 1e-12)), total)
        trace.throw_if(is_excess, ValueError, "sum(pvals[:-1]) > 1.0")
        left, rest = Register(trace, element(trace, trials, ())), Register(trace, np.float64(1))

        def count(index: Index) -> Atom:
            chance, taken = element(trace, pvals, index), Register(trace, left.get())
            share = trace.op("div", chance, rest.get())
            routine, draws = "binomial", trace.op("lt", index[0], last)
            if is_legacy(trace) and _FROZEN_MULTINOMIAL:
                goes_on = trace.any(trace.op("eq", index[0], 0), trace.op("lt", 0, left.get()))
                routine, draws = "frozen_binomial", trace.all(draws, goes_on)
            when(trace, draws, lambda: taken.set(_draw(trace, routine, INT64, left.get(), share)))
            left.add(trace.op("neg", taken.get()))
            rest.add(trace.op("neg", chance))
            return trace.cast(taken.get(), dtype)

        return storage.build(trace, dtype, pvals.shape, count)

    return _rows(trace, size, dtype, pvals, row)


@method("dirichlet", Generator)
def _dirichlet(trace: Trace, generator: Value, alpha: Floats, size: Value = None) -> Value:
    def row() -> Value:
        require(trace, "alpha", [_between(0, np.inf)], alpha)
        if is_legacy(trace):
            require(trace, "alpha", [POSITIVE], alpha)
        else:
            is_small = trace.op("lt", arrays.fold(trace, np.maximum, alpha, np.float64(0)), 0.1)
            trace.fault_if(
                is_small, ValueError, "a kernel's `dirichlet` needs an alpha of 0.1 or more"
            )

        def draw(index: Index) -> Atom:
            return _draw(trace, "standard_gamma", FLOAT64, element(trace, alpha, index))

        parts = storage.build(trace, FLOAT64, alpha.shape, draw)
        factor = trace.op("div", 1, arrays.fold(trace, np.add, parts, np.float64(0)))
        return arrays.call_ufunc(trace, np.multiply, parts, number(factor))

    return _rows(trace, size, FLOAT64, alpha, row)


@method("multivariate_normal", Generator)
def _multivariate_normal(
    trace: Trace, generator: Value, mean: Floats, cov: Floats, size: Value = None
) -> Value:
    if len(mean.shape) != 1 or cov.shape != mean.shape * 2:
        trace.throw(ValueError, "mean must be a row, and cov a square of the same length")
    data = storage.known_data(trace, cov)
    if data is None:
        raise NotConstant("A covariance matrix must be known at compile time")
    left, variances, right = trace.python(np.linalg.svd, data)
    directions = right.T if is_legacy(trace) else left
    factor = storage.of_data(trace, (directions * np.sqrt(variances)).T)
    shape = (*(() if size is None else known_shape(trace, size)), mean.size)
    noise = standard("standard_normal", trace, generator, shape)
    return arrays.call_ufunc(trace, np.add, mean, matrix_product(trace, noise, factor))


def tolerance(trace: Trace, total: Atom, usual: float) -> Atom:
    """How far from 1 a sum of probabilities may be. With precision="float32", that is further."""
    if isinstance(total, np.generic):
        return np.float64(usual)
    is_narrowed = trace.op("eq", trace.op("add", trace.copy(np.float64(1)), 2.0**-30), 1)
    return trace.select(is_narrowed, np.sqrt(np.float64(np.finfo(np.float32).eps)), usual)
