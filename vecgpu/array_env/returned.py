"""What an `ArrayEnv`'s methods return, checked and shown as the workspace's arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vecgpu.array_env import ArrayEnv
from vecgpu.core.arrays import is_cupy, is_tensor, to_numpy
from vecgpu.core.batch import AnyArray, Path, path_name
from vecgpu.device.workspace import Shape, Workspace

# By key: who reports it, and its values unless it is a dict. Parents come before their keys.
Reported = dict[Path, tuple[Any, AnyArray | None]]

_BOOL = np.dtype(bool)


class Returned:
    """`method` and `name` say, in an error, where a value came from."""

    def __init__(self, env: ArrayEnv, work: Workspace, lead: Shape) -> None:
        self._name, self._library, self._device = type(env).__name__, env.library, env.device
        self._gpu, self._lead = work.gpu, lead

    def array(
        self,
        method: str,
        name: str,
        value: Any,
        shape: tuple[Any, ...],
        dtype: np.dtype[Any] | None = None,
        may_be_number: bool = False,
    ) -> AnyArray:
        """`shape` may end in `...`. Nothing is broadcast, and only a float is ever rounded."""
        said = f"{self._name}.{method} returned {name}"
        if may_be_number and type(value) in (bool, int, float):
            array = np.asarray(value)[()]
        else:
            array = self._take(value, said)
            fixed = shape[:-1] if shape[-1] is ... else None
            if (array.shape != shape) if fixed is None else (array.shape[: len(fixed)] != fixed):
                wanted = str(shape).replace("Ellipsis", "...")
                raise ValueError(f"{said} with shape {array.shape}, and it needs shape {wanted}")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{said} as {array.dtype}, and it needs real numbers")
        if dtype is not None and dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
            raise TypeError(f"{said} as {array.dtype}, which {dtype} may not hold. Cast it.")
        return array

    def info(self, method: str, info: Any) -> Reported:
        return dict(self._entries(method, info, ()))

    def _entries(self, method: str, info: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        if not isinstance(info, Mapping):
            raise TypeError(f"{self._name}.{method} must return its info as a dict, not {info!r}")
        masks, lead = {f"_{key}" for key in info}, self._lead
        for key in (key for key in info if key not in masks):
            child, value = (*path, key), info[key]
            name, given = path_name("info", (*path, f"_{key}")), info.get(f"_{key}", True)
            mask = self.array(method, name, given, lead, _BOOL, may_be_number=True)
            if isinstance(value, Mapping):
                yield child, (mask, None)
                yield from self._entries(method, value, child)
            else:
                name = path_name("info", child)
                values = self.array(method, name, value, (*lead, ...), may_be_number=True)
                yield child, (mask, values)

    def _take(self, value: Any, said: str) -> AnyArray:
        gpu = self._gpu
        if self._library == "torch" and is_tensor(value) and value.is_cuda == bool(gpu):
            return gpu.take(value) if gpu else to_numpy(value)
        if self._library == "cupy" and is_cupy(value) and gpu and gpu.holds(value):
            return value
        if self._library == "numpy" and isinstance(value, np.ndarray):
            return value
        found = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        found += f" on {value.device}" if is_tensor(value) or is_cupy(value) else ""
        raise TypeError(
            f"{said} as {found}, and it needs a {self._library} array on {self._device}, "
            "with a row for each copy"
        )
