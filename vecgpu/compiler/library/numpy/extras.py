"""NumPy: rarer functions and rarer arguments, defined by the common ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecgpu.compiler.library.entries import defines, leave_to_python_if, refuse, widens
from vecgpu.compiler.values.registry import pure

pure(np.triu_indices, np.tril_indices, np.diag_indices, np.binary_repr)


@widens("numpy.diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if np.ndim(a) != 1 or n == 0:
        refuse("`diff` with `prepend` or `append` but along one row")
    parts = [np.atleast_1d(x) for x in (prepend, a, append) if x is not None]
    return np.diff(np.concatenate(parts), n, axis)


@widens("numpy.unique")
def unique(ar: Any, *, return_counts: bool) -> Any:
    row = np.ravel(ar)
    found = np.unique(row)
    if not return_counts:
        return found
    counts = np.zeros(found.shape, int)
    for at, item in enumerate(found):
        counts[at] = np.count_nonzero(row == item if item == item else row != row)
    return found, counts


@widens("numpy.bincount")
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    x = np.asarray(x)
    if x.dtype.kind not in "iu" or x.ndim != 1:
        refuse("`bincount` but of one row of integers")
    if (x < 0).any() or (weights is not None and np.shape(weights) != x.shape):
        raise ValueError("bincount takes no negative element, and one weight for each")
    leave_to_python_if(weights is not None and len(x) == 0, "`bincount` has nothing to weigh")
    length = max(int(x.max()) + 1 if len(x) else 0, minlength)
    totals = np.zeros(length, int if weights is None else float)
    for at in range(len(x)):
        totals[x[at]] += 1 if weights is None else float(weights[at])
    return totals


@widens("numpy.linspace")
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any) -> Any:
    points = np.linspace(start, stop, num, endpoint)
    if dtype is None:
        return points
    return (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)


@widens("numpy.nan_to_num")
def nan_to_num(x: Any, copy: bool, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    finite = np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)
    if copy or not isinstance(x, np.ndarray) or x.ndim == 0:
        return finite
    x[...] = finite
    return x


@widens("numpy.fromiter")
def fromiter(iter: Any, dtype: Any, count: int) -> Any:
    if count < 0:
        return np.fromiter(iter, dtype)
    row, filled = np.zeros(count, dtype), 0
    for item in iter if count else ():
        row[filled] = item
        filled += 1
        if filled == count:
            break
    if filled < count:
        raise ValueError("iterator too short")
    return row


@widens("ndarray.flatten")
def flatten(a: Any, order: str) -> Any:
    if order not in ("C", "F"):
        refuse("order but 'C' and 'F'")
    return (a.T if order == "F" else a).flatten()


@defines(np.gradient)
def gradient(f: Any) -> Any:
    f = np.asarray(f)
    if f.ndim != 1 or f.dtype.kind == "b":
        refuse("`gradient` but of one row of numbers")
    if len(f) < 2:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    f = f if f.dtype.kind == "f" else f.astype(float)
    return np.concatenate([f[1:2] - f[:1], (f[2:] - f[:-2]) / 2.0, f[-1:] - f[-2:-1]])


@defines(np.corrcoef)
def corrcoef(x: Any, y: Any = None) -> Any:
    covariance = np.cov(x, y)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = np.sqrt(np.diag(covariance))
    return np.clip(covariance / deviations[:, None] / deviations, -1, 1)


@defines(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None) -> Any:
    row = np.ravel(a)
    if np.ndim(bins):
        edges = np.array(bins)
        if (edges[:-1] > edges[1:]).any():
            raise ValueError("`bins` must increase monotonically, when an array")
    elif range is None or row.dtype == np.float32 or not range[0] < range[1] or bins < 1:
        refuse("`histogram` but with edges, or of float64s and integers in a constant `range`")
    else:
        edges = np.linspace(range[0], range[1], bins + 1)
    counts = np.zeros(len(edges) - 1, int)
    for item in row:
        if edges[0] <= item <= edges[-1]:
            counts[np.count_nonzero(edges[1:-1] <= item)] += 1
    return counts, edges


@defines(np.lexsort)
def lexsort(keys: Any) -> Any:
    order = np.argsort(keys[0], kind="stable")
    if order.ndim != 1 or any(np.shape(key) != order.shape for key in keys):
        refuse("`lexsort` but of rows of one length")
    for key in keys[1:]:
        order = order[np.argsort(np.asarray(key)[order], kind="stable")]
    return order


@defines(np.nanvar)
def nanvar(a: Any) -> Any:
    a = np.asarray(a)
    if a.dtype.kind != "f":
        return a.var()
    gaps = np.where(np.isnan(a), a.dtype.type(0), a - np.nanmean(a))
    return (gaps * gaps).sum() / (~np.isnan(a)).sum().astype(a.dtype)


@defines(np.nanstd)
def nanstd(a: Any) -> Any:
    return np.sqrt(np.nanvar(a))


def _without_nans(a: Any, instead: float) -> Any:
    a = np.asarray(a)
    if np.isnan(a).all():
        raise ValueError("All-NaN slice encountered")
    return np.where(np.isnan(a), instead, a) if a.dtype.kind == "f" else a


@defines(np.nanargmax)
def nanargmax(a: Any) -> Any:
    return _without_nans(a, -np.inf).argmax()


@defines(np.nanargmin)
def nanargmin(a: Any) -> Any:
    return _without_nans(a, np.inf).argmin()


@defines(np.isposinf)
def isposinf(x: Any) -> Any:
    return np.isinf(x) & np.greater(x, 0)


@defines(np.isneginf)
def isneginf(x: Any) -> Any:
    return np.isinf(x) & np.less(x, 0)


@defines(np.divmod)
def divmod(x1: Any, x2: Any, /) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@defines(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate([np.ravel(ar1), np.ravel(ar2)]))


@defines(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any) -> Any:
    both = np.sort(np.concatenate([np.unique(ar1), np.unique(ar2)]))
    return both[:-1][both[1:] == both[:-1]]


@defines(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, int(np.ndim(ary) > 1))


@defines(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return np.split(ary, indices_or_sections)


@defines(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return np.ravel(arr)[np.flatnonzero(condition)]


@defines(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    if np.ndim(values) or np.shape(mask) != a.shape:
        refuse("`putmask` but of one number, with a mask of the array's shape")
    a[np.asarray(mask, bool)] = values


@defines(np.trim_zeros)
def trim_zeros(filt: Any) -> Any:
    if np.ndim(filt) != 1:
        refuse("`trim_zeros` but of one row")
    places = np.flatnonzero(filt)
    start, stop = (int(places[0]), int(places[-1]) + 1) if len(places) else (0, 0)
    return filt[start:stop]


@defines(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = np.asarray(arr)
    if arr.ndim != 2 or arr.size == 0 or axis not in (0, 1, -1):
        refuse("`apply_along_axis` but over a matrix")
    results = [np.array(func1d(line, *args, **kwargs)) for line in (arr if axis else arr.T)]
    # The first result decides the dtype.
    joined = np.stack([x.astype(results[0].dtype) for x in results])
    return joined if axis else np.moveaxis(joined, 0, -1)


@defines(np.iterable)
def iterable(y: Any) -> bool:
    if isinstance(y, np.ndarray):
        return y.ndim > 0
    if not isinstance(y, int | float | np.number | np.bool_ | list | tuple | None):
        refuse("`iterable` but of numbers, arrays, lists and tuples")
    return isinstance(y, list | tuple)
