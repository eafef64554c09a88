"""A strict stand-in for CuPy, which builds CUDA text for the host and loops over the grid.

It has only what vecgpu uses, and refuses what CuPy refuses or silently gets wrong. Passing
against it is not verification on a GPU.
"""

import math
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.cuda import fake_driver
from tests.cuda.fake_driver import Device, driver

cuda = SimpleNamespace(
    Device=Device,
    Stream=fake_driver.Stream,
    get_current_stream=fake_driver.get_current_stream,
    alloc_pinned_memory=fake_driver.alloc_pinned_memory,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: fake_driver.DEVICES, getDevice=lambda: driver.device
    ),
)

_GARBAGE = 0xA5
_FENCE = 64


class _Memory(bytearray):
    def __init__(self, size=0):
        super().__init__(bytes([_GARBAGE]) * (size + 2 * _FENCE))
        self.device = Device()
        self.last_use = None, 0

    def is_fenced(self):
        return set(self[:_FENCE] + self[-_FENCE:]) == {_GARBAGE}


# What has gone out through DLPack, by address: a tensor there is on the GPU.
exported = weakref.WeakValueDictionary()
# Living memory whose address has been asked for: all that a kernel may be pointed at.
addressed = weakref.WeakValueDictionary()


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, values, memory):
        self._values, self.memory, self.device = values, memory, memory.device
        self.shape, self.dtype, self.flags = values.shape, values.dtype, values.flags
        self.ndim, self.size = values.ndim, values.size

    @property
    def data(self):
        addressed[self._values.ctypes.data] = self.memory
        return SimpleNamespace(ptr=self._values.ctypes.data, device_id=self.device.id)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_function__(self, func, types, args, kwargs):
        if func not in (np.zeros_like, np.where, np.stack, np.concatenate):
            return NotImplemented
        return globals()[func.__name__](*args, **kwargs)

    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,)):
        assert method == "__call__"
        return _computed(ufunc.__name__, ufunc, *inputs, out=out[0])

    def __dlpack__(self, *, stream=None):
        assert stream == -1, "this would make a stream wait"
        exported[self.data.ptr] = self.memory
        return self._values.__dlpack__()

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, key):
        if isinstance(key, ndarray):
            return _computed("take", np.ndarray.__getitem__, self, key)
        view = self._values[(key, ...) if isinstance(key, int) else key]
        assert isinstance(view, np.ndarray) and view.base is not None, "not a plain slice"
        return ndarray(view, self.memory)

    def __setitem__(self, key, value):
        if not isinstance(value, ndarray):
            self[key].fill(value)
            return
        index = key._values if isinstance(key, ndarray) else key

        def assign():
            with np.errstate(all="ignore"):
                self._values[index] = value._values

        driver.queue("assign", [x for x in (self, key, value) if isinstance(x, ndarray)], assign)

    def any(self, axis=None, out=None):
        return _computed("any", lambda x: x.any(axis), self, out=out)

    def cumsum(self, axis=None, dtype=None, out=None):
        return _computed("cumsum", lambda x: x.cumsum(axis, dtype), self, out=out)

    def take(self, indices, axis=None, out=None):
        return _computed("take", lambda x, at: x.take(at, axis), self, indices, out=out)

    def astype(self, dtype):
        return _computed("astype", lambda x: x.astype(dtype), self)

    def copy(self):
        return _computed("copy", np.copy, self)

    def fill(self, value):
        if np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        driver.queue("fill", [self], lambda: self._values.fill(value))

    def get(self):
        stream = cuda.get_current_stream()
        # CuPy packs a strided array inside a `with`, which undoes a caller's `Stream.use()`.
        with nullcontext() if self.flags.c_contiguous else stream:
            driver.queue("download", [self])
        stream.synchronize()
        return self._values.copy(order="C")

    def tolist(self):
        return self.get().tolist()

    def reshape(self, *shape):
        view = self._values.reshape(*shape)
        assert not view.size or np.may_share_memory(view, self._values), "this would copy"
        return ndarray(view, self.memory)

    def view(self, dtype):
        return ndarray(self._values.view(dtype), self.memory)

    def transpose(self, *axes):
        return ndarray(self._values.transpose(*axes), self.memory)


def _computed(name, function, *values, out=None):
    if not all(isinstance(x, ndarray | int | float | np.generic) for x in values):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    arrays = [x for x in values if isinstance(x, ndarray)]

    def compute():
        with np.errstate(all="ignore"):
            return np.asarray(function(*(getattr(x, "_values", x) for x in values)))

    like = compute()
    out = empty(like.shape, like.dtype) if out is None else out
    if (out.shape, out.dtype) != (like.shape, like.dtype):
        raise ValueError("Output shape or dtype mismatch")
    driver.queue(name, [out, *arrays], lambda: np.copyto(out._values, compute()))
    return out


def _holding(name, values):
    result = empty(values.shape, values.dtype)
    driver.queue(name, [result], lambda: np.copyto(result._values, values))
    return result


def empty(shape, dtype=float):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {dtype}")
    driver.refuse_in_capture("allocating")
    size = math.prod(np.atleast_1d(shape).astype(int)) * dtype.itemsize
    memory = _Memory(int(size))
    values = np.frombuffer(memory, np.uint8)[_FENCE:-_FENCE].view(dtype).reshape(shape)
    return ndarray(values, memory)


def zeros(shape, dtype=float):
    result = empty(shape, dtype)
    result.fill(0)
    return result


def zeros_like(a, dtype=None, *, shape=None):
    return zeros(shape or a.shape, dtype or a.dtype)


def array(obj, *, order="K"):
    values = np.asarray(obj)
    if order == "K" and values.flags.fnc:
        return _holding("upload", values.T).transpose()
    return _holding("upload", values)


def concatenate(tup, axis=0):
    return _computed("concatenate", lambda *parts: np.concatenate(parts, axis), *tup)


def stack(tup, axis=0):
    return _computed("stack", lambda *parts: np.stack(parts, axis), *tup)


def where(condition, x, y):
    return _computed("where", np.where, condition, x, y)


def from_dlpack(array):
    producer = SimpleNamespace(__dlpack__=lambda **_: array, __dlpack_device__=lambda: (1, 0))
    values = np.from_dlpack(producer)
    return ndarray(values, exported.get(values.ctypes.data) or _Memory())


def __getattr__(name):
    if name not in ("RawKernel", "ElementwiseKernel"):
        raise AttributeError(f"The stand-in for CuPy has no {name}")
    from tests.cuda import fake_kernels  # it needs this module's arrays

    return getattr(fake_kernels, name)
