"""Actions as users give them, checked and cast to the space's dtypes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space

from vecgpu.arrays import to_numbers, to_numpy
from vecgpu.batch import AnyArray, Leaf, Mask, flatten, leaves_of


class ActionReader:
    def __init__(self, space: Space[Any], num_envs: int) -> None:
        self.space = space
        self.leaves = leaves_of(space)
        self.num_envs = num_envs

    def shaped(
        self, actions: Any, as_array: Callable[[Any], AnyArray] = to_numpy
    ) -> list[AnyArray]:
        """One array for each leaf, of the right shape and of any real dtype."""
        values = flatten(self.space, actions, "actions")
        return [self._shaped(*pair, as_array) for pair in zip(self.leaves, values, strict=True)]

    def checked(self, arrays: list[AnyArray], ignored: Callable[[], Mask]) -> list[AnyArray]:
        """New host arrays in the space's dtypes. `ignored` is called only if a value is bad."""
        return [_checked(*pair, ignored) for pair in zip(self.leaves, arrays, strict=True)]

    def _shaped(self, leaf: Leaf, value: Any, as_array: Callable[[Any], AnyArray]) -> AnyArray:
        expected = (self.num_envs, *leaf.shape)
        if not leaf.is_numeric:
            if not hasattr(value, "__len__") or len(value) != self.num_envs:
                raise ValueError(f"{leaf.name('actions')} must hold {self.num_envs} actions")
            return value
        try:
            array = as_array(value)
        except ValueError as error:
            raise ValueError(
                f"{leaf.name('actions')} must have shape {expected}: {error}"
            ) from None
        if array.shape != expected:
            raise ValueError(
                f"{leaf.name('actions')} must have shape {expected}, one action for each copy, "
                f"but has shape {array.shape}"
            )
        if array.dtype.kind == "O":
            array = to_numbers(array)
        if array.dtype.kind not in "biuf" or array.shape != expected:
            raise ValueError(f"{leaf.name('actions')} must hold real numbers, not {array.dtype}")
        return array


def bounds_of(leaf: Leaf) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """The least and greatest action that is let through. A Box's own bounds do not count."""
    if bounds := leaf.discrete_bounds():
        return bounds
    low: Any = -np.inf if leaf.dtype.kind == "f" else 0
    high: Any = np.inf if leaf.dtype.kind == "f" else 1
    if leaf.dtype.kind in "iu":
        low, high = np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max
    return np.full(leaf.shape, low, leaf.dtype), np.full(leaf.shape, high, leaf.dtype)


def _checked(leaf: Leaf, array: AnyArray, ignored: Callable[[], Mask]) -> AnyArray:
    if not leaf.is_numeric:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(leaf.dtype, order="C")
    if leaf.dtype.kind == "f":
        is_bad = cast != cast
    else:
        low, high = bounds_of(leaf)
        is_bad = (cast != array) | (cast < low) | (cast > high)
    if not is_bad.any():
        return cast
    culprits = is_bad.reshape(len(array), -1).any(axis=1) & ~ignored()
    if not culprits.any():
        return cast
    index = int(np.argmax(culprits))
    values = array[index][is_bad[index]]
    if np.isnan(values).any():
        problem = "NaN is not an action"
    elif (values != np.floor(values)).any():
        problem = f"it is fractional, and {leaf.space} takes whole numbers"
    else:
        problem = f"it is out of range for {leaf.space}"
    raise ValueError(f"{leaf.name('actions')} has {array[index]} for copy {index}: {problem}")
