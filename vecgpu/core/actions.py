"""Actions as users give them, checked and cast to the space's dtypes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from vecgpu.core.arrays import to_numbers, to_numpy
from vecgpu.core.batch import (
    NUMERIC_SPACES,
    AnyArray,
    Leaf,
    Mask,
    Path,
    flatten,
    leaves_of,
    path_name,
    range_of,
)

Bounds = tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]


class ActionReader:
    def __init__(self, space: Space[Any], num_envs: int, path: Path = ()) -> None:
        """`path` is where messages say that these actions are, within the caller's."""
        self.space = space
        self.leaves = leaves_of(space, path)
        self._name = path_name("actions", path)
        self.num_envs = num_envs
        self._bounds = [bounds_of(leaf) if leaf.is_numeric else None for leaf in self.leaves]
        whole = self.leaves[0] if isinstance(space, NUMERIC_SPACES) else None
        # The shape and dtype of the actions, if the space asks for one array.
        self.usual = ((num_envs, *whole.shape), whole.dtype) if whole else None
        is_discrete = isinstance(space, Discrete)
        self._range = [int(bound) for bound in bounds_of(self.leaves[0])] if is_discrete else None

    def is_usual(self, actions: Any) -> bool:
        """Whether this is the one NumPy array that the space asks for, shape and dtype."""
        return type(actions) is np.ndarray and (actions.shape, actions.dtype) == self.usual

    def cast_safely(self, arrays: list[AnyArray]) -> bool:
        """Whether casting these to the space's dtypes leaves every bad action bad."""
        pairs = zip(arrays, self.leaves, strict=True)
        return all(to.dtype.kind == "f" or np.can_cast(x.dtype, to.dtype) for x, to in pairs)

    def read(self, actions: Any, ignored: Callable[[], Mask]) -> list[AnyArray]:
        """`shaped`, then `checked`."""
        if self.is_usual(actions) and self._range:
            # On the few numbers that Python envs come in, this is quicker than NumPy.
            values = actions.tolist()
            if self._range[0] <= min(values) and max(values) <= self._range[1]:
                return [actions.copy()]
        return self.checked(self.shaped(actions), ignored)

    def shaped(
        self, actions: Any, as_array: Callable[[Any], AnyArray] = to_numpy
    ) -> list[AnyArray]:
        """One array for each leaf, of the right shape and of any real dtype."""
        values = flatten(self.space, actions, self._name)
        return [self._shaped(*pair, as_array) for pair in zip(self.leaves, values, strict=True)]

    def checked(self, arrays: list[AnyArray], ignored: Callable[[], Mask]) -> list[AnyArray]:
        """New host arrays in the space's dtypes. `ignored` is called only if a value is bad."""
        parts = zip(self.leaves, arrays, self._bounds, strict=True)
        return [_checked(leaf, x, bounds, ignored) if bounds else x for leaf, x, bounds in parts]

    def check_leaf(self, at: int, array: AnyArray, ignored: Mask) -> None:
        _checked(self.leaves[at], array, bounds_of(self.leaves[at]), lambda: ignored)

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


def bounds_of(leaf: Leaf) -> Bounds:
    """The least and greatest action that is let through. A Box's own bounds do not count."""
    if bounds := leaf.discrete_bounds():
        return bounds
    low, high = range_of(leaf.dtype)
    return np.full(leaf.shape, low, leaf.dtype), np.full(leaf.shape, high, leaf.dtype)


def cast_and_judge(leaf: Leaf, array: AnyArray, bounds: Bounds) -> tuple[AnyArray, Mask]:
    """A new array in the leaf's dtype, and which of its elements are not actions."""
    is_cast = array.dtype != leaf.dtype
    with np.errstate(invalid="ignore", over="ignore") if is_cast else nullcontext():
        cast = array.astype(leaf.dtype, order="C")
    if leaf.dtype.kind == "f":
        is_bad = cast != cast
    else:
        is_bad = (cast < bounds[0]) | (cast > bounds[1])
        if is_cast:
            is_bad |= cast != array
    return cast, is_bad


def _checked(leaf: Leaf, array: AnyArray, bounds: Bounds, ignored: Callable[[], Mask]) -> AnyArray:
    cast, is_bad = cast_and_judge(leaf, array, bounds)
    if not np.count_nonzero(is_bad):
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
