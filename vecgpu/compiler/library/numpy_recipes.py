"""Functions that are easiest to define by others. These are plain Python, and get inlined."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from vecgpu.compiler import calls
from vecgpu.compiler.diagnostics import Refusal
from vecgpu.compiler.library.table import Function, implements, pure
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Value

pure(np.linalg.norm, np.linalg.inv, np.linalg.det, np.linalg.solve, np.linalg.cholesky, inputs=2)


def defines(*originals: Any) -> Callable[[Function], Function]:
    def register(recipe: Function) -> Function:
        def inline(trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
            return calls.call(trace, recipe, list(args), kwargs)

        vars(inline)["__signature__"] = inspect.signature(recipe).replace(
            parameters=[_TRACE, *inspect.signature(recipe).parameters.values()]
        )
        implements(*originals)(inline)
        return recipe

    return register


_TRACE = inspect.Parameter("trace", inspect.Parameter.POSITIONAL_ONLY)


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"Kernels have no {what}")


@implements(refuse)
def _refuse(trace: Trace, what: str) -> None:
    raise Refusal(f"Kernels have no {what}")


@defines(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = np.asarray(x)
    x = x if x.dtype.kind == "f" else x.astype(float)
    if axis is None and (ord is None or ord == (2 if x.ndim == 1 else "fro")):
        length = np.sqrt(np.dot(x.ravel(), x.ravel()))
        return length.reshape((1,) * x.ndim) if keepdims else length
    if isinstance(axis, tuple) or isinstance(ord, str) or (axis is None and x.ndim != 1):
        refuse("matrix norm but the default one")
    if ord is None or ord == 2:
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    if ord == np.inf:
        return np.abs(x).max(axis, keepdims=keepdims)
    if ord == -np.inf:
        return np.abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).astype(x.dtype).sum(axis, keepdims=keepdims)
    if ord == 1:
        return np.abs(x).sum(axis, keepdims=keepdims)
    return (np.abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / x.dtype.type(ord))


@defines(np.outer)
def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@defines(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    return np.dot(a, np.asarray(b).T)


@defines(np.cross)
def cross(a: Any, b: Any) -> Any:
    dtype = np.result_type(np.asarray(a).dtype, np.asarray(b).dtype)
    a, b = np.asarray(a, dtype), np.asarray(b, dtype)
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] not in (2, 3) or b.shape[-1] not in (2, 3):
        raise ValueError("incompatible dimensions for cross product")
    if a.shape[-1] != b.shape[-1]:
        refuse("cross product of vectors that differ in length")
    z = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    if a.shape[-1] == 2:
        return np.asarray(z)
    x = a[..., 1] * b[..., 2] - a[..., 2] * b[..., 1]
    return np.stack([x, a[..., 2] * b[..., 0] - a[..., 0] * b[..., 2], z], -1)


@defines(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    ndim = max(a.ndim, b.ndim)
    a, b = (a[(None,) * (ndim - a.ndim) + (...,)], b[(None,) * (ndim - b.ndim) + (...,)])
    blocks = a[(slice(None), None) * ndim] * b[(None, slice(None)) * ndim]
    return blocks.reshape([a.shape[axis] * b.shape[axis] for axis in range(ndim)])


@defines(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    if a.ndim != 1 or v.ndim != 1 or mode not in ("full", "same", "valid"):
        raise ValueError("convolve takes two rows, and 'full', 'same' or 'valid'")
    if len(a) < len(v):
        a, v = v, a
    margin = {"full": len(v) - 1, "same": len(v) // 2, "valid": 0}[mode]
    count = len(a) if mode == "same" else len(a) + 2 * margin - len(v) + 1
    return np.pad(a, margin)[np.arange(count)[:, None] + np.arange(len(v))] @ v[::-1]


@defines(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(*m.shape[-2:], k=k - 1, dtype=bool), m.dtype.type(0), m)


@defines(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(*m.shape[-2:], k=k, dtype=bool), m, m.dtype.type(0))


@defines(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = np.asarray(x)
    y = np.zeros_like(x)
    for coefficient in np.asarray(p):
        y = y * x + coefficient
    return y


@defines(np.linspace)
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    if np.ndim(start) or np.ndim(stop):
        refuse("`linspace` between arrays")
    dtype = (np.add(start, stop) * 1.0).dtype
    span, parts = dtype.type(stop) - dtype.type(start), num - 1 if endpoint else num
    points = np.arange(num, dtype=dtype)
    if parts <= 0:
        return points * span + start
    points = (points * (span / parts) if span / parts != 0 else points / parts * span) + start
    if endpoint:
        points[-1] = stop
    return points


@defines(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    a = np.asarray(a)
    if a.ndim == 0 or n < 0 or not -a.ndim <= axis < a.ndim:
        raise ValueError("diff needs an axis that the array has, and an order of 0 or more")
    before = (slice(None),) * (axis % a.ndim)
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(None, -1))]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@defines(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    if isinstance(b, int | float):
        b = b * 1.0
    else:
        b = np.asarray(b)
        b = b if b.dtype.kind == "f" else b.astype(float)
    a = a if isinstance(a, int | float) else np.asarray(a)
    close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@defines(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return bool(np.isclose(a, b, rtol, atol, equal_nan).all())


@defines(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    found = (np.asarray(element)[..., None] == np.ravel(test_elements)).any(-1)
    return np.asarray(~found if invert else found)


@defines(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    candidates = np.unique(ar1)
    return candidates[np.isin(candidates, ar2, invert=True)]


@defines(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = np.array(x)
    if x.dtype.kind == "f":
        kind, largest = x.dtype.type, np.finfo(x.dtype).max
        high, low = (
            (largest if posinf is None else posinf),
            (-largest if neginf is None else neginf),
        )
        bounded = np.where(np.isinf(x), np.where(x > 0, kind(high), kind(low)), x)
        x = np.where(np.isnan(x), kind(nan), bounded)
    return x if x.ndim else x[()]


@defines(np.nansum)
def nansum(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), a.dtype.type(0), a).sum(axis)


@defines(np.nanmean)
def nanmean(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if a.dtype.kind != "f":
        return a.mean(axis)
    return np.nansum(a, axis) / (~np.isnan(a)).sum(axis).astype(a.dtype)


@defines(np.median)
def median(a: Any) -> Any:
    ordered = np.sort(a, axis=None)
    count = len(ordered)
    middle = ordered[max(count - 1, 0) // 2 : count // 2 + 1].mean()
    return middle.dtype.type(np.nan) if count and np.isnan(ordered[-1]) else middle


@defines(math.isclose)
def python_isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = float(a), float(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    gap = abs(a - b)
    return gap <= abs(float(rel_tol) * a) or gap <= abs(float(rel_tol) * b) or gap <= float(abs_tol)


@defines(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return math.hypot(*[float(p[at]) - float(q[at]) for at in range(len(p))])


@defines(math.prod)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    for factor in iterable:
        start = start * factor
    return start


@defines(math.modf)
def modf(x: Any, /) -> Any:
    whole = float(np.trunc(float(x)))
    return math.copysign(0.0 if math.isinf(whole) else float(x) - whole, x), whole


@defines(math.gcd)
def gcd(a: Any, b: Any, /) -> Any:
    if not isinstance(a, int | np.integer) or not isinstance(b, int | np.integer):
        raise TypeError("gcd takes integers")
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a
