"""NumPy: functions that are easiest to define by others."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecgpu.compiler.library.entries import defines, refuse


@defines(np.outer)
def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@defines(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True) -> Any:
    given = [np.array(x, float, ndmin=2) for x in ([m] if y is None else [m, y])]
    if not rowvar and any(np.ndim(x) != 2 or len(x) == 1 for x in ([m] if y is None else [m, y])):
        refuse("`cov` with `rowvar=False` but of matrices")
    rows = np.vstack([x if rowvar else x.T for x in given])
    rows -= rows.mean(1, keepdims=True)
    return np.squeeze(rows @ rows.T * (1 / np.float64(max(rows.shape[1] - 1, 0))))


@defines(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return np.dot(np.ravel(a), np.ravel(b))


@defines(np.block)
def block(arrays: Any) -> Any:
    if not isinstance(arrays, list):
        refuse("`block` but of a list, or of a list of lists")
    is_nested = isinstance(arrays[0], list)
    rows = arrays if is_nested else [arrays]
    if any(isinstance(x, list) for row in rows for x in row):
        refuse("`block` of lists that are nested deeper")
    joined = [np.concatenate([np.array(x, ndmin=1 + is_nested) for x in row], -1) for row in rows]
    return np.concatenate(joined, -2) if is_nested else joined[0]


@defines(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    row = np.ravel(a)
    if len(row) == 0:
        return np.zeros(new_shape, row.dtype)
    return row[np.arange(np.prod(new_shape)) % len(row)].reshape(new_shape)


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
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k - 1, bool), m.dtype.type(0), m)


@defines(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k, bool), m, m.dtype.type(0))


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
        high = largest if posinf is None else posinf
        low = -largest if neginf is None else neginf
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
def median(a: Any, axis: Any = None) -> Any:
    ordered = np.sort(a, axis=None) if axis is None else np.sort(np.moveaxis(a, axis, -1))
    count = ordered.shape[-1]
    middle = ordered[..., max(count - 1, 0) // 2 : count // 2 + 1].mean(-1)
    return np.where(np.isnan(ordered[..., -1:]).any(-1), np.nan, middle)[()]


@defines(np.quantile)
def quantile(a: Any, q: Any) -> Any:
    if isinstance(q, list | tuple) and np.asarray(a).dtype == np.float64:
        return np.array([np.quantile(a, float(x)) for x in q])
    if not isinstance(q, int | float) or isinstance(q, np.generic):
        refuse("quantile but at one Python number")
    if not 0 <= q <= 1:
        raise ValueError("Quantiles must be in the range [0, 1]")
    ordered = np.sort(a, axis=None)
    if isinstance(q, int):
        return ordered[-1] if np.isnan(ordered[-1]) else ordered[-q]
    place = (len(ordered) - 1) * q
    low, high = ordered[int(place)], ordered[min(int(place) + 1, len(ordered) - 1)]
    share = place - int(place) if place < len(ordered) - 1 else place + 1
    # From the nearer end, which keeps the result in order.
    found = low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)
    return found.dtype.type(np.nan) if np.isnan(ordered[-1]) else found


@defines(np.percentile)
def percentile(a: Any, q: Any) -> Any:
    return np.quantile(a, [x / 100 for x in q] if isinstance(q, list | tuple) else q / 100)


@defines(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("select needs as many choices as conditions, and at least one")
    dtype = np.r_[(*[x if np.isscalar(x) else np.ravel(x) for x in choicelist], default)].dtype
    result = np.asarray(default, dtype)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = np.where(condition, np.asarray(choice, dtype), result)
    return result


@defines(np.ix_)
def ix_(*args: Any) -> Any:
    rows = [np.flatnonzero(x) if np.asarray(x).dtype == bool else np.asarray(x) for x in args]
    last = len(rows) - 1
    return tuple([x[(None,) * at + (..., *[None] * (last - at))] for at, x in enumerate(rows)])


@defines(np.put)
def put(a: Any, ind: Any, v: Any) -> None:
    places, values = np.ravel(ind).copy(), np.ravel(v).astype(a.dtype)
    for at in range(len(places)):  # those before a bad index stay written
        a.flat[places[at]] = values[at % len(values)]


@defines(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int) -> Any:
    if arr.ndim != indices.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key = list(np.ix_(*[np.arange(length) for length in arr.shape]))
    key[axis] = indices
    return arr[tuple(key)]


@defines(np.fromiter)
def fromiter(iter: Any, dtype: Any) -> Any:
    return np.array(list(iter), dtype)


@defines(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    if a1 is None or a2 is None:
        return a1 is None and a2 is None
    a1, a2 = np.asarray(a1), np.asarray(a2)
    return a1.shape == a2.shape and bool(np.equal(a1, a2).all())


@defines(np.ptp)
def ptp(a: Any, axis: Any = None) -> Any:
    return np.subtract(np.max(a, axis), np.min(a, axis))
