"""The base of engines that show another engine's results in a new shape."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from vecgpu.core.batch import AnyArray, Fields
from vecgpu.core.engine import Engine


class Relay(Engine):
    """Whatever a subclass does not reshape is the inner engine's."""

    def _relay_to(self, inner: Engine) -> None:
        self._inner = inner
        self.is_on_device = inner.is_on_device

    @property
    def mode(self) -> str:  # type: ignore[override]
        return self._inner.mode

    @property
    def is_ready(self) -> bool:
        return self._inner.is_ready

    @is_ready.setter
    def is_ready(self, value: bool) -> None:
        self._inner.is_ready = value

    def info_fields(self) -> Fields:
        return self._inner.info_fields()

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return self._inner.call(name, args, kwargs)

    def apply(self, function: Callable[[int, Any], Any], indices: list[int]) -> tuple[Any, ...]:
        return self._inner.apply(function, indices)

    def set_attr(self, name: str, values: list[Any]) -> None:
        self._inner.set_attr(name, values)

    def instances(self) -> list[Any]:
        return self._inner.instances()

    def state_arrays(self) -> dict[str, AnyArray]:
        return self._inner.state_arrays()

    def state_dict(self) -> dict[str, Any]:
        return self._inner.state_dict()

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        self._inner.load_state_dict(snapshot)

    def active(self) -> AbstractContextManager[object]:
        return self._inner.active()

    def synchronize(self) -> None:
        self._inner.synchronize()

    def close(self) -> None:
        self._inner.close()
