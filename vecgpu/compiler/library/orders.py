"""`heapq` and `bisect`."""

from __future__ import annotations

import bisect
import heapq
from functools import partial

from vecgpu.compiler import attributes, calls
from vecgpu.compiler.library import recipes
from vecgpu.compiler.library.containers import follow
from vecgpu.compiler.library.table import implements
from vecgpu.compiler.trace import Trace
from vecgpu.compiler.values import Value

implements(heapq.heappush)(partial(follow, recipes.heap_push))
implements(heapq.heappop)(partial(follow, recipes.heap_pop))
implements(heapq.heapify)(partial(follow, recipes.heapify))


def _bisect(is_right: bool, trace: Trace, a: Value, x: Value) -> Value:
    return follow(recipes.place_for, trace, a, x, is_right)


implements(bisect.bisect_left)(partial(_bisect, False))
implements(bisect.bisect_right)(partial(_bisect, True))


@implements(bisect.insort)
def _insort(trace: Trace, a: Value, x: Value) -> None:
    insert = attributes.get_attribute(trace, a, "insert")
    calls.call(trace, insert, [_bisect(True, trace, a, x), x], {})
