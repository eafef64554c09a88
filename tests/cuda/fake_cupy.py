"""A strict stand-in for CuPy, which builds CUDA text for the host and loops over the grid.

It has only what vecgpu uses, and refuses what CuPy refuses or silently gets wrong. Passing
against it is not verification on a GPU.
"""

import ctypes
import functools
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.cuda import fake_driver
from tests.cuda.fake_driver import Device, driver
from vecgpu.kernel.build import load_library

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


class _Memory:
    def __init__(self, fences=()):
        self.device = Device()
        self.last_use = None, 0
        self.fences = fences


class ndarray:
    def __init__(self, values, memory):
        self._values, self.memory, self.device = values, memory, memory.device
        self.shape, self.dtype, self.flags = values.shape, values.dtype, values.flags
        self.data = SimpleNamespace(ptr=values.ctypes.data)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_function__(self, func, types, args, kwargs):
        return zeros_like(*args, **kwargs) if func is np.zeros_like else NotImplemented

    def __dlpack__(self, *, stream=None):
        assert stream == -1, "this would make a stream wait"
        return self._values.__dlpack__()

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self.get())

    def __ne__(self, other):
        return _computed("not_equal", np.not_equal, self, other)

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

    def any(self):
        return _computed("any", np.any, self)

    def copy(self):
        return _computed("copy", np.copy, self)

    def fill(self, value):
        if np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        driver.queue("fill", [self], lambda: self._values.fill(value))

    def get(self):
        driver.queue("download", [self])
        cuda.get_current_stream().synchronize()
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


def _computed(name, function, *arrays):
    if not all(isinstance(x, ndarray) for x in arrays):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return _holding(name, np.asarray(function(*(x._values for x in arrays))), *arrays)


def _holding(name, values, *sources):
    result = empty(values.shape, values.dtype)
    driver.queue(name, [result, *sources], lambda: np.copyto(result._values, values))
    return result


def empty(shape, dtype=float):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {dtype}")
    driver.refuse_in_capture("allocating")
    size = math.prod(np.atleast_1d(shape).astype(int)) * dtype.itemsize
    raw = np.full(size + 2 * _FENCE, _GARBAGE, np.uint8)
    values = raw[_FENCE:-_FENCE].view(dtype).reshape(shape)
    return ndarray(values, _Memory((raw[:_FENCE], raw[-_FENCE:])))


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


def from_dlpack(array):
    producer = SimpleNamespace(__dlpack__=lambda **_: array, __dlpack_device__=lambda: (1, 0))
    return ndarray(np.from_dlpack(producer), _Memory())


class RawKernel:
    def __init__(self, code, name, options=()):
        assert type(options) is tuple
        self._code, self._name = code, name

    def compile(self):
        _library(self._code)

    def __call__(self, grid, block, args):
        assert type(grid) is type(block) is type(args) is tuple
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and 0 < threads <= 1024
        library = _library(self._code)
        signature = library[f"{self._name}_signature"]
        signature.restype = ctypes.c_char_p
        codes = signature().decode()
        if len(args) != len(codes):
            raise TypeError(f"{self._name} takes {len(codes)} arguments, not {len(args)}")
        words = (ctypes.c_int64 * len(args))(*map(_word, args, codes))
        arrays = [x for x in args if isinstance(x, ndarray)]

        def run():
            library[f"{self._name}_launch"](blocks, threads, words)
            fences = b"".join(fence.tobytes() for x in arrays for fence in x.memory.fences)
            assert set(fences) <= {_GARBAGE}, "the kernel wrote outside an array"

        driver.queue(self._name, arrays, run)


def _word(value, code):
    if code != "*":
        if not isinstance(value, np.generic) or value.dtype != np.dtype(code):
            raise TypeError(f"The parameter is a {np.dtype(code)}, and this is {value!r}")
        return int(value)
    if not isinstance(value, ndarray):
        raise TypeError(f"A pointer needs a cupy.ndarray, not {type(value).__name__}")
    if not value.flags.c_contiguous:
        raise TypeError("A RawKernel ignores strides, and this array is not contiguous")
    return value.data.ptr


@functools.cache
def _library(code):
    prelude = Path(__file__).with_name("host.h").read_text()
    return load_library(f"{prelude}\n{code}\nHOST_KERNEL(vg_step) HOST_KERNEL(vg_reset)\n")
