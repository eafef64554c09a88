"""Elementwise NumPy functions as CuPy kernels, so that one definition serves both.

The function runs once on stand-ins for its arguments, which write a line of C for each
operation. NumPy is asked for every dtype, so the kernel rounds as the function does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_OPTIONS = ("--fmad=false",)

_C_TYPES = {
    "bool": "bool",
    **{"float16": "float", "float32": "float", "float64": "double"},
    **{"int8": "signed char", "int16": "short", "int32": "int", "int64": "long long"},
    **{"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned"},
    "uint64": "unsigned long long",
}
_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/"},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "right_shift": ">>"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"equal": "==", "not_equal": "!="},
}
_UFUNCS = {name: f"{{}} {symbol} {{}}" for name, symbol in _OPERATORS.items()}
_UFUNCS |= {name: f"{name}({{}})" for name in ("sqrt", "log", "cos", "floor")}
# C and NumPy agree on these for one kind of dtype only.
_UFUNCS_BY_KIND = {("invert", "b"): "!{}", ("remainder", "u"): "{} % {}"}


class _Value(NDArrayOperatorsMixin):
    def __init__(self, lines: list[str], code: str, dtype: np.dtype[Any]) -> None:
        self._lines, self.name, self.dtype = lines, f"v{len(lines)}", dtype
        lines.append(f"const {_C_TYPES[dtype.name]} {self.name} = {code};")

    def __bool__(self) -> bool:
        raise TypeError("A fused function cannot branch: use np.where")

    def astype(self, dtype: Any) -> _Value:
        return _Value(self._lines, _cast(self, np.dtype(dtype)), np.dtype(dtype))

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **kwargs: Any) -> _Value:
        given = [x.dtype if isinstance(x, _Value) else _common(inputs) for x in inputs]
        *dtypes, result = ufunc.resolve_dtypes((*given, None))
        template = _UFUNCS.get(ufunc.__name__) or _UFUNCS_BY_KIND[ufunc.__name__, result.kind]
        return _Value(self._lines, template.format(*map(_cast, inputs, dtypes)), result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.clip:
            x, low, high = args
            return np.where(x < low, low, np.where(x > high, high, x))
        if function is not np.where:
            return NotImplemented
        condition, *choices = args
        dtype = _common(choices)
        first, second = (_cast(choice, dtype) for choice in choices)
        return _Value(self._lines, f"{condition.name} ? {first} : {second}", dtype)


def _common(values: Sequence[Any]) -> np.dtype[Any]:
    return np.result_type(*(x.dtype if isinstance(x, _Value) else x for x in values))


def _cast(value: Any, dtype: np.dtype[Any]) -> str:
    if isinstance(value, _Value):
        code = value.name
    else:
        code = repr(float(value)) if dtype.kind == "f" else f"{int(value)}ULL"
    return f"({_C_TYPES[dtype.name]}){code}"


@functools.cache
def fuse(
    cupy: Any,
    function: Callable[..., Any],
    inputs: tuple[np.dtype[Any], ...],
    outputs: tuple[np.dtype[Any], ...],
) -> Any:
    """The kernel reads all its inputs before it writes, so an output may also be an input."""
    lines: list[str] = []
    results = function(*[_Value(lines, f"in{k}", dtype) for k, dtype in enumerate(inputs)])
    results = results if isinstance(results, tuple) else (results,)
    for k, (result, dtype) in enumerate(zip(results, outputs, strict=True)):
        lines.append(f"out{k} = {_cast(result, dtype)};")
    return elementwise_kernel(
        cupy,
        function.__name__.strip("_"),
        ", ".join(f"{dtype.name} in{k}" for k, dtype in enumerate(inputs)),
        ", ".join(f"{dtype.name} out{k}" for k, dtype in enumerate(outputs)),
        "\n".join(lines),
    )


@functools.cache
def elementwise_kernel(cupy: Any, name: str, inputs: str, outputs: str, operation: str) -> Any:
    return cupy.ElementwiseKernel(inputs, outputs, operation, f"vg_{name}", options=_OPTIONS)
