"""Puts the stand-in in CuPy's place, and gives torch the little of CUDA that vecgpu asks for."""

import contextlib
import gc
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import torch

from tests.cuda import fake_cupy
from tests.cuda.fake_driver import DEVICES, Stream, driver
from vecgpu.device import gpu as gpu_module

_torch_streams = [Stream.null]
_host_empty = torch.empty


class GpuTensor(torch.Tensor):
    is_cuda = True

    def cuda(self, device=None):
        return self


def as_tensor(array):
    """A plain `torch.Tensor` over a CuPy array, the stand-in's or a real one."""
    return torch.from_dlpack(array.__dlpack__(stream=-1))


def _memory_of(tensor):
    return fake_cupy.exported.get(tensor.untyped_storage().data_ptr())


def _is_exported(tensor):
    return _memory_of(tensor) is not None


def _device_index(tensor):
    return _memory_of(tensor).device.id if _is_exported(tensor) else -1


def _address(tensor):
    address = torch._C.TensorBase.data_ptr(tensor)
    if _is_exported(tensor):
        fake_cupy.addressed[address] = _memory_of(tensor)
    return address


def _download(tensor, *, force=False):
    if _is_exported(tensor):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        driver.waits += 1
    return torch._C.TensorBase.numpy(tensor, force=force)


@contextlib.contextmanager
def _device(index):
    """Unlike CuPy's, it starts no context on the GPU that it goes back to."""
    outer = driver.context
    driver.set_device(index)
    try:
        yield
    finally:
        driver.context = outer


def _empty(*shape, device=None, **kwargs):
    if device is None or torch.device(device).type != "cuda":
        return _host_empty(*shape, device=device, **kwargs)
    like = _host_empty(*shape, **kwargs).numpy()
    with _device(torch.device(device).index):
        memory = fake_cupy.Memory(like.nbytes)
    tensor = as_tensor(fake_cupy.ndarray(np.ndarray(like.shape, like.dtype, memory.bytes), memory))
    memory.torchs_storage = tensor.untyped_storage()._cdata
    return tensor


def heeds_record_stream(tensor):
    """torch ignores it unless the tensor's very storage came from torch's allocator."""
    return getattr(_memory_of(tensor), "torchs_storage", None) == tensor.untyped_storage()._cdata


_TORCH = {
    torch: {"empty": _empty},
    torch.Tensor: {
        "is_cuda": property(_is_exported),
        "cuda": GpuTensor.cuda,
        "get_device": _device_index,
        "data_ptr": _address,
        "numpy": _download,
    },
    torch.cuda: {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "device_count": lambda: DEVICES,
        "current_device": lambda: driver.device,
        "current_stream": lambda device=None: _torch_streams[-1],
        "is_current_stream_capturing": lambda: (
            driver.device in driver.started and _torch_streams[-1].is_capturing()
        ),
        "device": _device,
    },
    torch._C: {"_cuda_getCurrentRawStream": lambda device: _torch_streams[-1].ptr},
}


@contextlib.contextmanager
def torch_stream(stream):
    """As `torch.cuda.stream`: CuPy's current stream does not change."""
    _torch_streams.append(stream)
    try:
        yield stream
    finally:
        _torch_streams.pop()


@contextlib.contextmanager
def installed(monkeypatch):
    finalizers, gpus = [], weakref.WeakSet()

    def finalize(owner, release, *memory):
        gpus.add(release.__self__)
        finalizers.append(weakref.finalize(owner, release, *memory))
        return finalizers[-1]

    driver.restart()
    monkeypatch.setattr(gpu_module, "weakref", SimpleNamespace(finalize=finalize))
    for holder, replacements in _TORCH.items():
        for name, value in replacements.items():
            monkeypatch.setattr(holder, name, value, raising=False)
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    yield driver
    for finalizer in finalizers:  # a later collection would find the stand-in gone
        finalizer()
    for gpu in gpus:  # and so would the `close` that Gymnasium 1.2 makes then
        gpu.synchronize = lambda **_: None


def start_counting():
    gc.collect()  # a machine that is collected later would wait, in the middle of the count
    driver.forget_accounts()
