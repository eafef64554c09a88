"""What `VecEnv` needs from whatever runs the copies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Env, Space
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from vecgpu.core.actions import ActionReader
from vecgpu.core.arrays import Placement
from vecgpu.core.batch import AnyArray, Batch, Fields, Mask
from vecgpu.core.lookup import Lookup
from vecgpu.core.seeds import Seeds


@dataclass(frozen=True)
class Settings:
    num_envs: int
    autoreset_mode: AutoresetMode
    placement: Placement
    copy: bool = True
    precision: str = "float64"
    num_workers: int | None = None
    observation_mode: Any = "same"
    start_method: str = "spawn"
    timeout: float | None = None
    # Whether a kernel runs on the CPU although the placement names a GPU.
    steps_on_cpu: bool = False

    @property
    def is_cuda_kernel(self) -> bool:
        return self.placement.gpu is not None and not self.steps_on_cpu


class Engine(ABC):
    """An engine on the host refills one batch. One on CUDA also honours `copy` itself."""

    mode: str
    is_on_device = False
    # False before the first reset and after a fault.
    is_ready = False

    def __init__(
        self, settings: Settings, observation_space: Space[Any], action_space: Space[Any], env: Any
    ) -> None:
        self.settings = settings
        self.observation_space = observation_space
        self.action_space = action_space
        self.batched_observation_space: Space[Any] | None = None
        self.metadata: dict[str, Any] = dict(env.metadata)
        self.render_mode: str | None = env.render_mode
        self.actions = ActionReader(action_space, settings.num_envs)

    @abstractmethod
    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch: ...

    @abstractmethod
    def step(self, actions: Any) -> Batch:
        """Bad actions raise before any copy moves."""

    def step_async(self, actions: Any) -> None:
        self._stepped = self.step(actions)

    def step_wait(self, timeout: float | None) -> Batch:
        return self._stepped

    @abstractmethod
    def info_fields(self) -> Fields:
        """Every info key that is known so far."""

    @abstractmethod
    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]: ...

    @abstractmethod
    def set_attr(self, name: str, values: list[Any]) -> None: ...

    def apply(self, function: Callable[[int, Any], Any], indices: list[int]) -> tuple[Any, ...]:
        """`function(index, env)` for these copies, which are distinct and in ascending order."""
        raise AttributeError(
            f'The "{self.mode}" mode has no separate env objects to run a function on'
        )

    def look_up(self, lookup: Lookup, indices: Sequence[int]) -> list[Any] | None:
        """What `apply` would give for these copies, if there is a quicker way to it."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """A snapshot, less what `snapshots.header` gives. Nothing in it is changed later."""
        raise self._has_no_snapshots()

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        """Its header fits. If the rest does not, this raises and nothing has changed."""
        raise self._has_no_snapshots()

    def _has_no_snapshots(self) -> TypeError:
        return TypeError(
            f'The "{self.mode}" mode cannot reach all of its env\'s state, so it has no snapshots '
            'and cannot be pickled or copied. Use vectorization_mode="kernel" or "sync".'
        )

    @abstractmethod
    def close(self) -> None: ...

    def copy_of(self, array: AnyArray) -> AnyArray:
        """A new array like one of the latest batch's. An engine may have one ready."""
        return array.copy()

    def render(self) -> Any:
        return self.call("render", (), {})

    def active(self) -> AbstractContextManager[object]:
        """The context for work on this engine's arrays: on CUDA, its device and stream."""
        return nullcontext()

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the device, and raise what went wrong there."""

    def instances(self) -> list[Env[Any, Any]]:
        raise AttributeError(
            f'`envs` needs the "sync" mode, and this env runs in "{self.mode}" mode. '
            "Use `call`, `get_attr` and `set_attr`."
        )

    def state_arrays(self) -> dict[str, AnyArray]:
        raise AttributeError(
            f'`state_arrays` needs a kernel, and this env runs in "{self.mode}" mode. '
            "Use `get_attr` and `set_attr`."
        )


def still_ended(index: int) -> ResetNeeded:
    return ResetNeeded(
        f"The episode of copy {index} has ended, and autoreset is disabled. "
        'Call reset(options={"reset_mask": terminations | truncations}) before the next step.'
    )


def check_none_ended(ended: Mask) -> None:
    if ended.any():
        raise still_ended(int(np.argmax(ended)))
