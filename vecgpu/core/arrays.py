"""Where results live, and how arrays cross between NumPy, torch and CuPy."""

from __future__ import annotations

import functools
import importlib
import re
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

import numpy as np

from vecgpu.core.batch import AnyArray, Layout
from vecgpu.core.devices import as_tensor, on_gpu
from vecgpu.errors import FallbackWarning

OUTPUTS = ("numpy", "torch", "cupy")
INSTALL_CUPY = "Install cupy-cuda12x or cupy-cuda13x, whichever `nvidia-smi` shows"

# With copy=False, an engine's few buffers are converted once. Some resets make one-off arrays.
_MAX_KEPT = 1024
# `dtype.isbuiltin` of a type that another package adds to NumPy, as ml_dtypes does bfloat16.
_ADDED = 2

Converter = Callable[[AnyArray], Any]


@dataclass(frozen=True)
class Placement:
    output: str = "numpy"
    gpu: int | None = None

    @property
    def device(self) -> Any:
        name = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
        return sys.modules["torch"].device(name) if self.output == "torch" else name

    @property
    def reward_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64 if self.output == "numpy" else np.float32)

    @property
    def is_on_gpu(self) -> bool:
        """Whether the results are. A CUDA kernel can also give NumPy ones."""
        return self.gpu is not None and self.output != "numpy"

    def holds(self, value: Any) -> bool:
        """Whether a value is on the results' GPU already, and of their type."""
        if self.output == "torch" and is_tensor(value):
            return bool(value.is_cuda and value.device.index == self.gpu)
        return self.output == "cupy" and is_cupy(value) and value.device.id == self.gpu

    def current(self) -> AbstractContextManager[Any]:
        """Makes the results' GPU the current one. For tensors, that needs no CuPy."""
        is_torch = self.output == "torch"
        return sys.modules["torch"].cuda.device(self.gpu) if is_torch else on_gpu(self.gpu)

    def snapshot(self, value: Any) -> Any:
        with self.current():
            return detached(value).clone() if self.output == "torch" else value.copy()


def resolve_placement(device: Any, output: str | None, allow_gpu: bool = True) -> Placement:
    """`allow_gpu` is for "auto" alone."""
    if output not in (None, *OUTPUTS):
        raise ValueError(f"output must be one of {OUTPUTS}, not {output!r}")
    output = output or ("numpy" if device is None else "torch")
    name = str(device) if device is not None else "cuda" if output == "cupy" else "cpu"
    match = re.fullmatch(r"auto|cpu(?::0)?|cuda(?::(\d+))?", name)
    if not match:
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N", "auto" or None, not {device!r}')
    if output == "torch":
        require("torch", 'Install torch, or pass output="numpy"')
    if name == "auto":
        name = "cuda" if output == "cupy" or (allow_gpu and _has_usable_gpu(output)) else "cpu"
    if name.startswith("cuda"):
        return Placement(output, _gpu_index(output, None if match[1] is None else int(match[1])))
    if output == "cupy":
        raise ValueError('output="cupy" needs a CUDA device, and device is "cpu"')
    return Placement(output)


def require_cupy() -> ModuleType:
    return require("cupy", INSTALL_CUPY)


def require(name: str, fix: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"This needs {name}: {error}. {fix}.") from error


def _has_usable_gpu(output: str) -> bool:
    try:
        _gpu_index(output, None)
    except (ImportError, RuntimeError):
        return False
    try:
        require_cupy()
    except ImportError as error:
        warnings.warn(f'device="auto" uses the CPU. {error}', FallbackWarning, stacklevel=6)
        return False
    return True


def _gpu_index(output: str, index: int | None) -> int:
    if output == "torch":
        torch = sys.modules["torch"]
        if not torch.cuda.is_available():
            cause = (
                "it finds no NVIDIA GPU or driver"
                if torch.version.cuda
                else "it is a CPU-only build"
            )
            raise RuntimeError(f'torch cannot use CUDA: {cause}. Pass device="cpu" or "auto".')
        count, current = torch.cuda.device_count(), torch.cuda.current_device()
    else:
        runtime = require_cupy().cuda.runtime
        try:
            count, current = runtime.getDeviceCount(), runtime.getDevice()
        except Exception as error:
            raise RuntimeError(
                f"CuPy cannot use CUDA, as it finds no NVIDIA GPU or driver ({error}). "
                'Pass device="cpu" or "auto".'
            ) from error
    if index is not None and index >= count:
        raise RuntimeError(f"There is no cuda:{index}: this machine has {count} CUDA device(s)")
    return int(current if index is None else index)


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_cupy(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def detached(tensor: Any) -> Any:
    """A tensor that NumPy and CuPy can take: they lack bfloat16 and the float8 types."""
    return tensor.detach().float() if _is_exotic(tensor.dtype) else tensor.detach()


@functools.cache
def _is_exotic(dtype: Any) -> bool:
    return dtype.is_floating_point and numpy_dtype(dtype) is False


@functools.cache
def numpy_dtype(torch_dtype: Any) -> np.dtype[Any] | Literal[False]:
    """False if NumPy has none of its own. None would equal float64."""
    name = str(torch_dtype).removeprefix("torch.")
    return name in np.sctypeDict and np.dtype(name).isbuiltin != _ADDED and np.dtype(name)


def widened(array: AnyArray) -> AnyArray:
    """A NumPy or CuPy array, in float32 if it has bfloat16 or another of ml_dtypes' real types."""
    is_exotic = array.dtype.isbuiltin == _ADDED and np.can_cast(array.dtype, np.float32)
    return array.astype(np.float32) if is_exotic else array


def tensor_address(layout: Layout | None, gpu: int | None, value: Any) -> int:
    """Zero, unless this is such a tensor with its values in C order, on that GPU or the host."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or value.layout is not torch.strided:
        return 0
    is_there = value.is_cpu if gpu is None else value.get_device() == gpu
    is_plain = is_there and value.is_contiguous() and not value.is_neg()
    return value.data_ptr() if is_plain and (value.shape, numpy_dtype(value.dtype)) == layout else 0


def to_numpy(value: Any) -> np.ndarray[Any, Any]:
    """Any array-like on any device as a NumPy array, a view where that is possible."""
    if type(value) is np.ndarray and value.dtype.isbuiltin != _ADDED:
        return value
    if is_tensor(value):
        value = (detached(value) if _is_exotic(value.dtype) else value).numpy(force=True)
    elif is_cupy(value):
        with on_gpu(value.device.id):  # `get` waits for the current device's stream
            value = value.get()
    elif isinstance(value, list | tuple) and not {int, float}.issuperset(map(type, value)):
        value = [item if np.isscalar(item) else to_numpy(item) for item in value]
    array: np.ndarray[Any, Any] = widened(np.asarray(value))
    return array


def to_numbers(value: Any) -> np.ndarray[Any, Any]:
    """`to_numpy`, which also unpacks an object array that holds numbers or arrays."""
    array = to_numpy(value)
    return to_numpy(array.tolist()) if array.dtype.hasobject else array


def one_number(value: Any, name: str) -> Any:
    """A reward or flag that is not a plain number, such as a tensor or an array of length 1."""
    array = to_numbers(value)
    if array.size != 1 or array.dtype.kind not in "biufO" or value is None:
        raise ValueError(f"The {name} must be one number, not {value!r}")
    return array.item()


def converter(
    placement: Placement,
    from_device: bool,
    copy: bool,
    upload: Converter,
    download: Converter = to_numpy,
    copy_of: Converter = np.ndarray.copy,
) -> Converter:
    """Turns an engine's array into what the caller gets. Object arrays stay in NumPy."""
    moves = from_device != placement.is_on_gpu
    export = (
        (download if from_device else upload) if moves else zero_copy(placement.output, from_device)
    )
    if placement.output == "numpy" and not from_device:
        return copy_of if copy else export
    if copy and not moves and not from_device:  # a device engine's arrays are fresh already
        return lambda array: array.copy() if array.dtype.hasobject else export(copy_of(array))
    kept: OrderedDict[int, tuple[AnyArray, Any]] = OrderedDict()

    def convert(array: AnyArray) -> Any:
        if array.dtype.hasobject:
            return array.copy()
        if copy:
            return export(array)
        key = id(array)
        if key not in kept:
            if len(kept) >= _MAX_KEPT:
                kept.popitem(last=False)
            kept[key] = array, export(array)
        elif moves:
            _refill(kept[key][1], export(array))
        kept.move_to_end(key)
        return kept[key][1]

    return convert


def _refill(target: Any, values: Any) -> None:
    with on_gpu(target.device.id) if is_cupy(target) else nullcontext():
        target[...] = values


def zero_copy(output: str, on_device: bool) -> Converter:
    """Shows a NumPy or CuPy array as `output`'s type, in the same memory."""
    if output != "torch":
        return lambda array: array
    from_dlpack = sys.modules["torch"].from_dlpack
    return as_tensor if on_device else lambda array: from_dlpack(array.__dlpack__())
