"""Which GPU is current, whether it is capturing a graph, and memory on it that torch owns."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# The tensors whose memory CuPy arrays are using, by address.
_owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@contextmanager
def on_gpu(index: int | None) -> Iterator[None]:
    """As `with cupy.cuda.Device(index)`, which on leaving would start a context on GPU 0."""
    cuda = sys.modules["cupy"].cuda
    outer = cuda.runtime.getDevice()
    if outer == index:
        yield
        return
    context = cuda.driver.ctxGetCurrent()
    cuda.runtime.setDevice(index)
    try:
        yield
    finally:
        cuda.driver.ctxSetCurrent(context)
        # CUDA does not specify which GPU is current for a thread that has no context.
        if cuda.runtime.getDevice() != outer:
            cuda.runtime.setDevice(outer)


def is_capturing(stream: Any) -> bool:
    """The default stream never is, and asking it is an error while some others are."""
    return bool(stream.ptr and stream.is_capturing())


def is_any_capturing() -> bool:
    """Whether CuPy's current stream or torch's is, on the current GPU."""
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    if cupy and is_capturing(cupy.cuda.get_current_stream()):
        return True
    return bool(torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class CannotCapture(RuntimeError):
    """A call is refused before it has done anything."""

    def __str__(self) -> str:
        return f"This call cannot be captured in a CUDA graph: {super().__str__()}"


def torch_memory(size: int, index: int | None) -> Any:
    """A CuPy `MemoryPointer` to memory from torch's allocator, for torch's current stream."""
    cuda, torch = sys.modules["cupy"].cuda, sys.modules["torch"]
    owner = torch.empty(max(size, 1), dtype=torch.uint8, device=f"cuda:{index}")
    address = owner.data_ptr()
    _owners[address] = owner
    return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, index), 0)


def as_tensor(array: Any) -> Any:
    """A CuPy array as a tensor in the same memory. If that is torch's, `record_stream` works."""
    torch, data = sys.modules["torch"], array.data
    owner = _owners.get(data.mem.ptr)
    if owner is None:
        with on_gpu(data.device_id):
            # The work was on torch's own stream, so there is nothing to order.
            return torch.from_dlpack(array.__dlpack__(stream=-1))
    size = array.dtype.itemsize
    offset, strides = (data.ptr - data.mem.ptr) // size, [x // size for x in array.strides]
    # Not a view of `owner`, which may have been made in inference mode.
    tensor = owner.new_empty(0, dtype=getattr(torch, array.dtype.name))
    return tensor.set_(owner.untyped_storage(), offset, array.shape, strides)
