"""`ArrayEnv`: an env whose author writes the step for all copies at once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from gymnasium import Space

State = dict[str, Any]


class ArrayEnv:
    """Subclass it, and pass the class to `make_vec`. vecgpu does the episodes.

    `state` is a dict of arrays with first axis `num_envs`, and holds all that changes. Each
    method works on every copy, and vecgpu keeps the rows that count. Copies must not affect
    one another.

    `random` has `uniform(low=0, high=1, shape=())`, `normal(mean=0, std=1, shape=())` and
    `integers(low, high, shape=())`. Each gives `shape` draws for every copy, from its own stream.
    """

    # You set these, on the class or in `__init__`. The spaces are one copy's, or one agent's.
    library: str  # "numpy", "torch" or "cupy": the type of all the arrays
    observation_space: Space[Any]
    action_space: Space[Any]
    # With agents, all but the state has a second axis for them. Use `make_parallel_vec`.
    possible_agents: Sequence[Hashable] | None = None
    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012
    render_mode: str | None = None

    # vecgpu sets these before `__init__` runs.
    num_envs: int
    device: str  # "cpu" or "cuda:N"

    _is_array_env = True
    _running_method: str | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            f"vecgpu constructs an ArrayEnv. Write vecgpu.make_vec({cls.__name__}, num_envs, ...), "
            "with the class itself and its arguments as keywords."
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if self._running_method:
            raise AttributeError(
                f"{type(self).__name__}.{self._running_method} sets self.{name}, which would not "
                "follow each copy's episodes. Keep what changes in `state`, and make constants "
                "in __init__."
            )
        super().__setattr__(name, value)

    def reset(self, random: Any, options: dict[str, Any] | None) -> tuple[State, dict[str, Any]]:
        """A first state for every copy, and an info dict. `options` is None in an autoreset."""
        raise NotImplementedError(f"{type(self).__name__} needs reset(self, random, options)")

    def step(self, state: State, actions: Any, random: Any) -> tuple[State, Any, Any, Any, Any]:
        """The next state, rewards, terminations, truncations and an info dict.

        It may change the state's arrays in place. A Python number or bool stands for every copy.
        """
        raise NotImplementedError(f"{type(self).__name__} needs step(self, state, actions, random)")

    def observe(self, state: State) -> Any:
        """Every copy's observation. It must not change the state."""
        raise NotImplementedError(f"{type(self).__name__} needs observe(self, state)")

    def render(self, state: State) -> Any:
        """A frame for each copy. It is called only if `render_mode` is set."""
        raise NotImplementedError(f"{type(self).__name__} needs render(self, state)")

    def global_state(self, state: State) -> Any:
        """With agents, what `envs.state()` gives."""
        raise NotImplementedError(f"{type(self).__name__} needs global_state(self, state)")

    def close(self) -> None:
        """Release whatever `__init__` acquired."""
