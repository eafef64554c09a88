"""Gymnasium's spaces with rlpyt's interface. Dicts and Tuples hold records."""

from __future__ import annotations

import copy
from collections import namedtuple
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from .._host import Array
from .._rows import TrainerLeaf, trainer_leaves
from ._records import field_names, record

EnvSpaces = namedtuple("EnvSpaces", ["observation", "action"])


def env_spaces(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> EnvSpaces:
    # Copied, since rlpyt seeds each env's spaces and envs may share theirs.
    observed, acted = copy.deepcopy((observation_space, action_space))
    return EnvSpaces(
        _converted(observed, iter(trainer_leaves(observed, "observation"))),
        _converted(acted, iter(trainer_leaves(acted, "action"))),
    )


def _converted(space: spaces.Space[Any], leaves: Iterator[TrainerLeaf]) -> ArraySpace | Composite:
    is_nested = isinstance(space, spaces.Dict | spaces.Tuple)
    return Composite(space, leaves) if is_nested else ArraySpace(next(leaves))


class ArraySpace:
    """Floats are float32, as rlpyt's models expect, and choices count from zero."""

    def __init__(self, leaf: TrainerLeaf) -> None:
        self._leaf = leaf
        self._space = space = leaf.space
        self.shape: tuple[int, ...] = space.shape
        self.dtype = np.dtype(np.float32) if space.dtype.kind == "f" else space.dtype
        # For each element, how many choices it has. None if it is a quantity.
        self.choices: list[int] | None = None
        if isinstance(space, spaces.Discrete):
            self.n = int(space.n)
            self.choices = [self.n]
        elif isinstance(space, spaces.MultiDiscrete):
            self.choices = space.nvec.ravel().tolist()
        elif isinstance(space, spaces.Box):
            self.bounds = self.low, self.high = self._cast(space.low), self._cast(space.high)

    def sample(self) -> Array:
        return self._cast(self._space.sample())

    def null_value(self) -> Array:
        return np.zeros(self.shape, self.dtype)

    def seed(self, seed: int) -> None:
        self._space.seed(int(seed))

    def arrange(self, arrays: Iterator[Array]) -> Array:
        """Takes one array for each leaf."""
        return self._cast(next(arrays))

    def from_env(self, value: Any) -> Array:
        """Takes the whole of the env's value, or a batch of them. The result is a copy."""
        return np.array(self._leaf.read(value), self.dtype)

    def for_env(self, value: Any) -> Any:
        """A single choice becomes a scalar, which envs can use as a key."""
        array = np.asarray(self._leaf.for_env(value))
        return array.astype(self._space.dtype, casting="same_kind")[()]

    def _cast(self, values: Any) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(values, self.dtype)

    def __repr__(self) -> str:
        return f"ArraySpace({self._space})"


class Composite:
    def __init__(self, space: Any, leaves: Iterator[TrainerLeaf]) -> None:
        self._is_tuple = isinstance(space, spaces.Tuple)
        self._keys = list(range(len(space)) if self._is_tuple else space.keys())
        self.spaces = [_converted(space[key], leaves) for key in self._keys]
        self.names = field_names(self._keys)
        self.shape: Any = record(self.names, (part.shape for part in self.spaces))

    def sample(self) -> Any:
        return record(self.names, (space.sample() for space in self.spaces))

    def null_value(self) -> Any:
        return record(self.names, (space.null_value() for space in self.spaces))

    def seed(self, seed: int) -> None:
        seeds = np.random.SeedSequence(int(seed)).generate_state(len(self.spaces))
        for space, own in zip(self.spaces, seeds, strict=True):
            space.seed(own)

    def arrange(self, arrays: Iterator[Array]) -> Any:
        return record(self.names, [space.arrange(arrays) for space in self.spaces])

    def from_env(self, value: Any) -> Any:
        return record(self.names, [space.from_env(value) for space in self.spaces])

    def for_env(self, value: Any) -> Any:
        parts = [space.for_env(part) for space, part in zip(self.spaces, value, strict=True)]
        return tuple(parts) if self._is_tuple else dict(zip(self._keys, parts, strict=True))

    def __repr__(self) -> str:
        return repr(record(self.names, self.spaces))
