"""`heapq` and `bisect`, as plain Python that places equal items just as they do."""

from __future__ import annotations

import bisect
import heapq
from typing import Any

from vecgpu.compiler.library.entries import defines


def _rise(heap: Any, top: int, at: int, item: Any) -> None:
    """Put an item at `at`, or above as far as `top`."""
    while at > top and item < heap[(at - 1) // 2]:
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = item


def _sink(heap: Any, top: int, item: Any) -> None:
    """Move the smaller children up into the place at `top`, then let an item rise from a leaf."""
    at = top
    while (child := 2 * at + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[at] = heap[child]
        at = child
    _rise(heap, top, at, item)


@defines(heapq.heappush)
def heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


@defines(heapq.heappop)
def heappop(heap: Any, /) -> Any:
    smallest, last = heap[0], heap.pop()
    if heap:
        _sink(heap, 0, last)
    return smallest


@defines(heapq.heapreplace)
def heapreplace(heap: Any, item: Any, /) -> Any:
    smallest = heap[0]
    _sink(heap, 0, item)
    return smallest


@defines(heapq.heappushpop)
def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


@defines(heapq.heapify)
def heapify(heap: Any, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap[top])


def _place_for(items: Any, item: Any, is_right: bool) -> int:
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        if not item < items[middle] if is_right else items[middle] < item:
            low = middle + 1
        else:
            high = middle
    return low


@defines(bisect.bisect_left)
def bisect_left(a: Any, x: Any) -> int:
    return _place_for(a, x, False)


@defines(bisect.bisect_right)
def bisect_right(a: Any, x: Any) -> int:
    return _place_for(a, x, True)


@defines(bisect.insort)
def insort(a: Any, x: Any) -> None:
    a.insert(_place_for(a, x, True), x)
