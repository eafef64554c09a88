"""A strict stand-in for CuPy, which builds CUDA text for the host and loops over the grid.

It has only what vecgpu uses, and refuses what CuPy refuses or silently gets wrong. Passing
against it is not verification on a GPU.
"""

import math
import weakref
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.cuda import fake_driver
from tests.cuda.fake_driver import Device, driver

_GARBAGE = 0xA5
_FENCE = 64

# What has gone out through DLPack, by address: a tensor there is on the GPU.
exported = weakref.WeakValueDictionary()
# Living memory whose address has been asked for: all that a kernel may be pointed at.
addressed = weakref.WeakValueDictionary()


class Memory:
    """It is freed when this object is, though its bytes stay for what still points at them."""

    def __init__(self, size=0):
        driver.set_device(driver.device)
        driver.allocations += 1
        self._fenced = np.full(size + 2 * _FENCE, _GARBAGE, np.uint8)
        self.bytes = self._fenced[_FENCE:-_FENCE]
        self.ptr, self.device = self._fenced.ctypes.data + _FENCE, Device()
        self.last_use = None, 0

    @property
    def memory(self):
        return self

    def is_fenced(self):
        return {*self._fenced[:_FENCE].tobytes(), *self._fenced[-_FENCE:].tobytes()} == {_GARBAGE}


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self._owner, self._memory = ptr, owner, weakref.ref(addressed[ptr])
        assert size <= self.memory.bytes.size and device_id == self.memory.device.id

    @property
    def memory(self):
        return self._memory()


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.memory.device.id


_allocators = [lambda size: MemoryPointer(Memory(size), 0)]


@contextmanager
def _using_allocator(allocator=None):
    _allocators.append(allocator)
    try:
        yield
    finally:
        _allocators.pop()


def _set_context(ctx):
    driver.context = ctx - 1 if ctx else None


cuda = SimpleNamespace(
    Device=Device,
    Stream=fake_driver.Stream,
    MemoryPointer=MemoryPointer,
    UnownedMemory=UnownedMemory,
    get_allocator=lambda: _allocators[-1],
    using_allocator=_using_allocator,
    get_current_stream=fake_driver.get_current_stream,
    alloc_pinned_memory=fake_driver.alloc_pinned_memory,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: fake_driver.DEVICES,
        getDevice=lambda: driver.device,
        setDevice=driver.set_device,
    ),
    driver=SimpleNamespace(
        ctxGetCurrent=lambda: 0 if driver.context is None else driver.context + 1,
        ctxSetCurrent=_set_context,
    ),
)


class _Exported(np.ndarray):
    """What a DLPack capsule holds, and through it the memory."""


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, values, mem):
        self._values, self._mem, self.memory = values, mem, mem.memory
        self.shape, self.dtype, self.flags = values.shape, values.dtype, values.flags
        self.ndim, self.size, self.strides = values.ndim, values.size, values.strides
        self.device = self.memory.device

    @property
    def data(self):
        addressed[self._values.ctypes.data] = self.memory
        return MemoryPointer(self._mem, self._values.ctypes.data - self._mem.ptr)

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
        values = self._values.view(_Exported)
        values.mem = self._mem
        return values.__dlpack__()

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, key):
        if isinstance(key, ndarray):
            return _computed("take", np.ndarray.__getitem__, self, key)
        view = self._values[(key, ...) if isinstance(key, int) else key]
        assert isinstance(view, np.ndarray) and view.base is not None, "not a plain slice"
        return ndarray(view, self._mem)

    def __setitem__(self, key, value):
        if not isinstance(value, ndarray):
            self[key].fill(value)
            return
        target, index, source = self._values, getattr(key, "_values", key), value._values

        def assign():
            with np.errstate(all="ignore"):
                target[index] = source

        driver.queue("assign", memories_of(self, key, value), assign)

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
        driver.queue("fill", [self.memory], partial(self._values.fill, value))

    def get(self):
        stream = cuda.get_current_stream()
        # CuPy packs a strided array inside a `with`, which undoes a caller's `Stream.use()`.
        with self.device:
            with nullcontext() if self.flags.c_contiguous else stream:
                driver.queue("download", [self.memory], stream=stream)
            stream.synchronize()
        return self._values.copy(order="C")

    def tolist(self):
        return self.get().tolist()

    def reshape(self, *shape):
        view = self._values.reshape(*shape)
        assert not view.size or np.may_share_memory(view, self._values), "this would copy"
        return ndarray(view, self._mem)

    def view(self, dtype):
        return ndarray(self._values.view(dtype), self._mem)

    def transpose(self, *axes):
        return ndarray(self._values.transpose(*axes), self._mem)


def memories_of(*values):
    return [x.memory for x in values if isinstance(x, ndarray)]


def _computed(name, function, *values, out=None):
    if not all(isinstance(x, ndarray | int | float | np.generic) for x in values):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    inputs = [getattr(x, "_values", x) for x in values]

    def compute():
        with np.errstate(all="ignore"):
            return np.asarray(function(*inputs))

    like = compute()
    out = empty(like.shape, like.dtype) if out is None else out
    if (out.shape, out.dtype) != (like.shape, like.dtype):
        raise ValueError("Output shape or dtype mismatch")
    target = out._values
    driver.queue(name, memories_of(out, *values), lambda: np.copyto(target, compute()))
    return out


def _uploaded(values):
    """By way of pinned memory, which is freed."""
    result, pinned = empty(values.shape, values.dtype), Memory()
    copy = partial(np.copyto, result._values, values)
    driver.queue("upload", [result.memory, pinned], copy)
    return result


def empty(shape, dtype=float):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc" and dtype.name != "bfloat16":
        raise ValueError(f"Unsupported dtype {dtype}")
    size = math.prod(np.atleast_1d(shape).astype(int)) * dtype.itemsize
    mem = _allocators[-1](int(size)).mem
    return ndarray(mem.memory.bytes[:size].view(dtype).reshape(shape), mem)


def zeros(shape, dtype=float):
    result = empty(shape, dtype)
    result.fill(0)
    return result


def zeros_like(a, dtype=None, *, shape=None):
    return zeros(shape or a.shape, dtype or a.dtype)


def array(obj, *, order="K"):
    values = np.asarray(obj)
    if order == "K" and values.flags.fnc:
        return _uploaded(values.T).transpose()
    return _uploaded(values)


def concatenate(tup, axis=0):
    return _computed("concatenate", lambda *parts: np.concatenate(parts, axis), *tup)


def stack(tup, axis=0, out=None):
    if len(tup) > 8:  # CuPy uploads their addresses
        array(np.zeros(len(tup), np.int64))
    return _computed("stack", lambda *parts: np.stack(parts, axis), *tup, out=out)


def where(condition, x, y):
    return _computed("where", np.where, condition, x, y)


def from_dlpack(array):
    producer = SimpleNamespace(__dlpack__=lambda **_: array, __dlpack_device__=lambda: (1, 0))
    values = np.from_dlpack(producer)
    at = values.ctypes.data
    memory = addressed.get(at) or exported.get(at)
    if memory is None:
        return ndarray(values, Memory())
    # On the memory's own bytes, as `values` would keep the tensor alive for a graph.
    offset = at - memory.ptr
    own = np.ndarray(values.shape, values.dtype, memory.bytes, offset, values.strides)
    return ndarray(own, memory)


def __getattr__(name):
    if name not in ("RawKernel", "ElementwiseKernel"):
        raise AttributeError(f"The stand-in for CuPy has no {name}")
    from tests.cuda import fake_kernels  # it needs this module's arrays

    return getattr(fake_kernels, name)
