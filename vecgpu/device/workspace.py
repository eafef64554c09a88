"""Arrays and elementwise work in one place: NumPy's on the host, or CuPy's on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from vecgpu.core.arrays import Placement
from vecgpu.core.batch import AnyArray
from vecgpu.core.devices import CannotCapture, is_capturing
from vecgpu.device.device import Device
from vecgpu.device.fused import elementwise_kernel, fuse
from vecgpu.device.gpu import Gpu

Shape = tuple[int, ...]

_SCALARS: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64}


class Workspace:
    """On a GPU, use it inside `active()`. Only `read` waits.

    With `fresh_outputs`, which is `copy=True`, `output` gives a new array each time.
    """

    def __init__(self, placement: Placement, fresh_outputs: bool, runs_torch: bool = False) -> None:
        self.gpu = None if placement.gpu is None else Gpu(placement, runs_torch)
        self._device = device = self.gpu or Device()
        self.xp, self.active = device.xp, device.active
        self._buffers: dict[Hashable, AnyArray] = {}
        self._has_fresh_outputs = fresh_outputs
        if self.gpu:
            self.gpu.release_with(self, self._buffers)

    def buffer(self, key: Hashable, shape: Shape, dtype: Any) -> AnyArray:
        """The same array for the same arguments, zero at first."""
        key = key, shape, dtype
        if key not in self._buffers:
            self._buffers[key] = self.xp.zeros(shape, dtype)
        return self._buffers[key]

    def output(self, key: Hashable, shape: Shape, dtype: Any) -> AnyArray:
        """An array to fill for the caller."""
        if self._has_fresh_outputs:
            return self.xp.empty(shape, dtype)
        return self.buffer(("output", key), shape, dtype)

    def upload(self, values: Any) -> AnyArray:
        array = np.asarray(values)
        return self.xp.array(np.asarray(array, array.dtype.newbyteorder("=")), order="C")

    def keep(self, values: Any) -> AnyArray:
        """`upload`, for an array that lasts as long as the workspace."""
        with self.active():
            return self.hold(self.upload(values))

    def hold(self, memory: Any) -> Any:
        """Keep memory until the workspace is gone and no queued kernel can use it."""
        return self._buffers.setdefault(object(), memory)

    def read(self, array: AnyArray) -> np.ndarray[Any, Any]:
        with self.active():
            return self._device.download(array)

    def write(self, array: AnyArray, values: Any) -> None:
        with self.active():
            array[...] = self.upload(np.asarray(values, array.dtype))

    def run(self, function: Callable[..., Any], *inputs: Any, out: Any) -> Any:
        """Store an elementwise function's results in `out`, from left to right, and return it.

        On a GPU this is one kernel. Inputs broadcast to the outputs, which have one shape.
        """
        outputs = out if isinstance(out, tuple) else (out,)
        values = [_SCALARS[type(x)](x) if type(x) in _SCALARS else x for x in inputs]
        if self.gpu:
            dtypes = (tuple(x.dtype for x in arrays) for arrays in (values, outputs))
            fuse(self.xp, function, *dtypes)(*values, *outputs)
        elif outputs is out:
            for output, result in zip(outputs, function(*values), strict=True):
                output[...] = result
        else:
            out[...] = function(*values)
        return out

    def kernel(self, name: str, inputs: str, outputs: str, operation: str) -> Any:
        """A `cupy.ElementwiseKernel`, for work that is not one element at a time."""
        return elementwise_kernel(self.xp, name, inputs, outputs, operation)

    def is_capturing(self) -> bool:
        return bool(self.gpu) and is_capturing(self.xp.cuda.get_current_stream())

    def refuse_capture(self, reason: str) -> None:
        if self.is_capturing():
            raise CannotCapture(reason)


class Setting:
    """A number whose owner's kernels read it from an array, so that replays see it change.

    The owner has a `_work`, and gets the array as the attribute with `_` before this one's name.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else vars(owner)[self._name]

    def __set__(self, owner: Any, value: Any) -> None:
        own, stored = vars(owner), f"_{self._name}"
        if stored in own:
            owner._work.write(own[stored], value)
        else:
            own[stored] = owner._work.keep(value)
        own[self._name] = value


def across(flags: AnyArray | bool, array: AnyArray) -> AnyArray:
    """Flags for the leading axes of an array, shaped to broadcast against it."""
    if isinstance(flags, bool):
        return flags
    return flags.reshape(flags.shape + (1,) * (array.ndim - flags.ndim))


def masked(mask: Any, values: Any) -> Any:
    """Zero outside the mask. False is the zero that widens no dtype."""
    return values if mask is np.True_ else np.where(mask, values, False)
