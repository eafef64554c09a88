"""Puts the stand-in in CuPy's place, and gives torch the little of CUDA that vecgpu asks for."""

import contextlib
import gc
import sys
import weakref
from types import SimpleNamespace

import torch

from tests.cuda import fake_cupy
from tests.cuda.fake_driver import DEVICES, Device, Stream, driver
from vecgpu import workspace
from vecgpu.kernel import cuda

_torch_streams = [Stream.null]


class GpuTensor(torch.Tensor):
    is_cuda = True

    def cuda(self, device=None):
        return self


def _is_exported(tensor):
    return tensor.untyped_storage().data_ptr() in fake_cupy.exported


def _download(tensor, *, force=False):
    if _is_exported(tensor):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        driver.waits += 1
    return torch._C.TensorBase.numpy(tensor, force=force)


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
    finalizers = []

    def finalize(*args):
        finalizers.append(weakref.finalize(*args))
        return finalizers[-1]

    driver.restart()
    for module in (cuda, workspace):
        monkeypatch.setattr(module, "weakref", SimpleNamespace(finalize=finalize))
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(_is_exported), raising=False)
    monkeypatch.setattr(torch.Tensor, "cuda", GpuTensor.cuda, raising=False)
    monkeypatch.setattr(torch.Tensor, "numpy", _download, raising=False)
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: DEVICES)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: driver.device)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device=None: _torch_streams[-1])
    monkeypatch.setattr(torch.cuda, "device", Device)
    yield driver
    for finalizer in finalizers:  # a later collection would find the stand-in gone
        finalizer()


def start_counting():
    gc.collect()  # a machine that is collected later would wait, in the middle of the count
    driver.forget_accounts()
