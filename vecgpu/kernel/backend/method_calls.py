"""Launches a compiled method, and reads its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from vecgpu.compiler.env.methods import FINISHED, Method
from vecgpu.kernel.backend.launches import method_name
from vecgpu.kernel.backend.loaded_kernel import LoadedKernel
from vecgpu.kernel.backend.store import ALL, Store
from vecgpu.kernel.backend.unpacking import unpack_all

# Every copy's value of the state that a method returns, or None if only Python can give it.
ReadState = Callable[[str], list[Any] | None]


def run_method(
    kernel: LoadedKernel, position: int, indices: Sequence[int], read_state: ReadState
) -> list[Any] | None:
    """None if Python must make the call. Nothing has changed then."""
    method, store = kernel.program.methods[position], kernel.store
    if method.written and len(indices) < store.num_envs:
        return None
    with kernel.device.active():
        before = {column: store.arrays[column].copy() for column in method.written}
        if before:
            store.after_write()
        kernel.launch(f"vg_{method_name(position)}", {})
    has_finished = store.read([FINISHED])[FINISHED].all()
    if has_finished and (values := _results(store, method, indices, read_state)) is not None:
        return values
    with kernel.device.active():
        for column, array in before.items():
            store.arrays[column][...] = array
    return None


def _results(
    store: Store, method: Method, indices: Sequence[int], read_state: ReadState
) -> list[Any] | None:
    if isinstance(method.result, str):
        values = read_state(method.result)
        return values and [values[at] for at in indices]
    rows = store.read(method.columns[1:], ALL if len(indices) == store.num_envs else indices)
    values = unpack_all(method.result, rows, len(indices))
    if method.is_cut:
        return [array[tuple(map(slice, lengths))].copy() for array, *lengths in values]
    return values
