"""`np.linalg`, as plain Python that gets inlined."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecgpu.compiler.library.entries import defines, inexact, refuse
from vecgpu.compiler.values.registry import pure

pure(np.linalg.norm, np.linalg.inv, np.linalg.det, np.linalg.solve, np.linalg.cholesky, inputs=2)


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


def _eliminated(a: Any, b: Any) -> Any:
    """`[a b]` with zeros under the diagonal, and the determinant. LAPACK rounds in its own way."""
    inexact()
    if a.ndim != 2:
        refuse("linear algebra on anything but one matrix")
    if a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError("The matrix must be square")
    rows, determinant = np.hstack([a, b], dtype=float), np.float64(1)
    for at in range(len(a)):
        best = at + np.argmax(np.abs(rows[at:, at]))
        rows[at], rows[best] = rows[best].copy(), rows[at].copy()
        determinant = determinant * (rows[at, at] if best == at else -rows[at, at])
        if rows[at, at] != 0:
            rows[at + 1 :] -= (rows[at + 1 :, at, None] / rows[at, at]) * rows[at]
    return rows, determinant


@defines(np.linalg.det)
def det(a: Any) -> Any:
    a = np.asarray(a)
    determinant = _eliminated(a, np.zeros((len(a), 0)))[1] + 0
    return np.float32(determinant) if a.dtype == np.float32 else determinant


@defines(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    rows = _eliminated(a, b.reshape(len(b), -1))[0]
    if not np.diagonal(rows).all():
        raise np.linalg.LinAlgError("Singular matrix")
    x = rows[:, len(a) :].copy()
    for at in range(len(a) - 1, -1, -1):
        x[at] /= rows[at, at]
        x[:at] -= rows[:at, at, None] * x[at]
    return x.reshape(b.shape).astype(np.float32 if a.dtype == b.dtype == np.float32 else float)


@defines(np.linalg.inv)
def inv(a: Any) -> Any:
    a = np.asarray(a)
    return np.linalg.solve(a, np.eye(len(a), dtype=a.dtype))
