"""The pretend GPUs behind the stand-in for CuPy: devices, streams, graphs and their accounts.

Work runs at once, but its order is tracked as on a GPU. Touching memory from a stream that has
not waited for the last one to touch it raises `Race`.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np

DEVICES = 2


class Race(AssertionError):
    pass


@dataclass
class Driver:
    device: int = 0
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

    def key(self, stream):
        """Pointer 0 is the current device's default stream."""
        return stream.ptr or f"default {self.device}"

    def learn(self, who, clock):
        known = self.clocks.setdefault(who, {})
        known.update({key: max(tick, known.get(key, 0)) for key, tick in clock.items()})

    def queue(self, name, arrays, work=lambda: None, stream=None):
        stream = stream or get_current_stream()
        key = self.key(stream)
        if any(array.device.id != self.device for array in arrays):
            raise ValueError("The array is on another device than the current one")
        if key in self.captures:
            self.captures[key].append((name, arrays, work))
            return
        self.learn(key, self.clocks.get("host", {}))
        clock = self.clocks[key]
        clock[key] = clock.get(key, 0) + 1
        for memory in (array.memory for array in arrays):
            other, tick = memory.last_use
            if clock.get(other, 0) < tick:
                raise Race(f"{name} on stream {key} did not wait for stream {other}")
            memory.last_use = key, clock[key]
        self.log.append((name, stream.ptr))
        work()
        if not self.is_behind:
            self.show_pinned()

    def wait(self, keys):
        self.refuse_in_capture("waiting")
        self.waits += 1
        for key in keys:
            self.learn("host", self.clocks.get(key, {}))
        self.show_pinned()

    def show_pinned(self):
        for memory in self.pinned:
            if memory.written.any():
                memory[:] = memory.written.tobytes()
                memory.written.fill(0)

    def refuse_in_capture(self, what):
        if self.captures:
            raise RuntimeError(f"cudaErrorStreamCaptureUnsupported: {what}")

    def forget_accounts(self):
        self.log.clear()
        self.waits = 0

    def restart(self):
        vars(self).update(vars(Driver(clocks=self.clocks)))


driver = Driver()


class Device:
    attributes = {"MultiProcessorCount": 100, "MaxThreadsPerMultiProcessor": 2048}
    mem_info = (8 << 30, 8 << 30)

    def __init__(self, device=None):
        self.id = driver.device if device is None else device
        self._outer = []

    def __enter__(self):
        self._outer.append(driver.device)
        driver.device = self.id
        return self

    def __exit__(self, *args):
        driver.device = self._outer.pop()

    def synchronize(self):
        driver.wait(list(driver.clocks))


class Stream:
    """All are non-blocking, as torch's are: none waits for the default stream by itself."""

    _pointers = itertools.count(0x100, 0x100)

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(self._pointers)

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
        return self.is_capturing(), dict(driver.clocks.get(driver.key(self), {}))

    def wait_event(self, event):
        is_captured, clock = event
        if is_captured != self.is_capturing():
            raise RuntimeError("cudaErrorStreamCaptureIsolation")
        driver.log.append(("wait", self.ptr))
        driver.learn(driver.key(self), clock)

    def synchronize(self):
        driver.wait([driver.key(self)])

    def is_capturing(self):
        return self.ptr in driver.captures

    def begin_capture(self):
        driver.captures[self.ptr] = []

    def end_capture(self):
        return Graph(driver.captures.pop(self.ptr))


Stream.null = Stream(null=True)


class Graph:
    def __init__(self, nodes):
        self._nodes = nodes

    def launch(self):
        for node in self._nodes:
            driver.queue(*node)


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
