"""The pretend GPUs behind the stand-in for CuPy: devices, streams, graphs and their accounts.

Work runs at once, but its order is tracked as on a GPU. Touching memory from a stream that has
not waited for the last one to touch it raises `Race`. As on a GPU, a graph keeps no memory
alive, and a replay that touches memory which has been freed raises `UseAfterFree`.
"""

import itertools
import weakref
from dataclasses import dataclass, field

import numpy as np

DEVICES = 2


class Race(AssertionError):
    pass


class UseAfterFree(AssertionError):
    pass


@dataclass
class Driver:
    # The GPU whose context is current, and all that have one. Choosing or using a GPU starts it.
    context: int | None = None
    started: set = field(default_factory=set)
    allocations: int = 0
    total_memory: int = 8 << 30
    # What was queued, as (name, stream pointer). A kernel's name is its own.
    log: list = field(default_factory=list)
    waits: int = 0
    # Whether the GPU is far behind, so that the host sees pinned memory change only if it waits.
    is_behind: bool = False
    pinned: list = field(default_factory=list)
    # For each stream, and for the host, how much of every stream's work is known to be done.
    clocks: dict = field(default_factory=dict)
    captures: dict = field(default_factory=dict)
    current: dict = field(default_factory=dict)
    entered: list = field(default_factory=list)

    @property
    def device(self):
        return self.context or 0

    def set_device(self, device):
        self.context = device
        self.started.add(device)

    def key(self, stream):
        """Pointer 0 is the current device's default stream."""
        return stream.ptr or f"default {self.device}"

    def learn(self, who, clock):
        known = self.clocks.setdefault(who, {})
        known.update({key: max(tick, known.get(key, 0)) for key, tick in clock.items()})

    def queue(self, name, memories, work=lambda: None, stream=None):
        """`work` must not hold the memories."""
        self.set_device(self.device)
        stream = stream or get_current_stream()
        key = self.key(stream)
        if any(memory.device.id != self.device for memory in memories):
            raise ValueError("The array is on another device than the current one")
        if key in self.captures:
            self.captures[key].nodes.append((name, list(map(weakref.ref, memories)), work))
            return
        self.learn(key, self.clocks.get("host", {}))
        clock = self.clocks[key]
        clock[key] = clock.get(key, 0) + 1
        for memory in memories:
            other, tick = memory.last_use
            if clock.get(other, 0) < tick:
                raise Race(f"{name} on stream {key} did not wait for stream {other}")
            memory.last_use = key, clock[key]
        self.log.append((name, stream.ptr))
        work()
        assert all(x.is_fenced() for x in memories), f"{name} wrote outside an array"
        if not self.is_behind:
            self.show_pinned()

    def wait(self, keys):
        if self.captures:
            raise RuntimeError("cudaErrorStreamCaptureUnsupported")
        self.set_device(self.device)
        self.waits += 1
        for key in keys:
            self.learn("host", self.clocks.get(key, {}))
        self.show_pinned()

    def show_pinned(self):
        for memory in self.pinned:
            written = memory.written.view(np.int64)
            np.copyto(np.frombuffer(memory, np.int64), written, where=written != 0)
            written.fill(0)

    def forget_accounts(self):
        self.log.clear()
        self.waits = self.allocations = 0

    def restart(self):
        vars(self).update(vars(Driver(clocks=self.clocks)))


driver = Driver()


class Device:
    attributes = {"MultiProcessorCount": 100, "MaxThreadsPerMultiProcessor": 2048}

    def __init__(self, device=None):
        self.id = driver.device if device is None else device
        self._outer = []

    def __enter__(self):
        self._outer.append(driver.device)
        driver.set_device(self.id)
        return self

    def __exit__(self, *args):
        driver.set_device(self._outer.pop())

    @property
    def mem_info(self):
        with self:
            return driver.total_memory, driver.total_memory

    def synchronize(self):
        with self:
            driver.wait(list(driver.clocks))


class Stream:
    """None waits for the default stream by itself, as torch's do not."""

    _pointers = itertools.count(0x100, 0x100)

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(self._pointers)
        self._is_blocking = not non_blocking

    @classmethod
    def from_external(cls, obj):
        stream = cls(null=True)
        _, stream.ptr = obj.__cuda_stream__()
        return stream

    def __cuda_stream__(self):
        return 0, self.ptr

    def __enter__(self):
        driver.entered.append(self)
        return self.use()

    def __exit__(self, *args):
        # As in CuPy, this goes back to the enclosing `with`, whatever `use` has chosen since.
        driver.entered.pop()
        [Stream.null, *driver.entered][-1].use()

    def use(self):
        driver.current[driver.device] = self
        return self

    def record(self):
        return self.ptr in driver.captures, dict(driver.clocks.get(driver.key(self), {}))

    def wait_event(self, event):
        is_captured, clock = event
        if is_captured != (self.ptr in driver.captures):
            raise RuntimeError("cudaErrorStreamCaptureIsolation")
        driver.log.append(("wait", self.ptr))
        driver.learn(driver.key(self), clock)

    def synchronize(self):
        driver.wait([driver.key(self)])

    def is_capturing(self):
        driver.set_device(driver.device)
        if not self.ptr and any(graph.is_blocking for graph in driver.captures.values()):
            raise RuntimeError("cudaErrorStreamCaptureImplicit")
        return self.ptr in driver.captures

    def begin_capture(self):
        assert self.ptr, "the default stream cannot be captured"
        driver.captures[self.ptr] = Graph(self._is_blocking)

    def end_capture(self):
        return driver.captures.pop(self.ptr)


Stream.null = Stream(null=True)


class Graph:
    def __init__(self, is_blocking):
        self.is_blocking, self.nodes = is_blocking, []

    def launch(self):
        for name, references, work in self.nodes:
            memories = [reference() for reference in references]
            if None in memories:
                raise UseAfterFree(f"a replay of {name} touches memory that has been freed")
            driver.queue(name, memories, work)


def get_current_stream(device_id=-1):
    return driver.current.get(driver.device if device_id == -1 else device_id, Stream.null)


class PinnedMemoryPointer(bytearray):
    def __init__(self, size):
        super().__init__(b"\xa5" * size)
        self.written = np.zeros(size, np.uint8)
        self.ptr = self.written.ctypes.data


def alloc_pinned_memory(size):
    driver.pinned.append(PinnedMemoryPointer(size))
    return driver.pinned[-1]
