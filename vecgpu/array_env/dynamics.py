"""Constructs an `ArrayEnv`, calls it in its own library, and checks what it returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space

from vecgpu.array_env import ArrayEnv, State
from vecgpu.array_env.streams import Random, Streams
from vecgpu.core.arrays import OUTPUTS, Placement, is_cupy, is_tensor, require, to_numpy, zero_copy
from vecgpu.core.batch import AnyArray, Field, Fields, Path, flatten, leaves_of, nest, path_name
from vecgpu.core.engine import Settings
from vecgpu.core.limits import check_host_memory, checked_count
from vecgpu.device.workspace import Shape, Workspace
from vecgpu.factory.env_factory import EnvFactory

NO_LIMIT = 2**62
_BOOL = np.dtype(bool)
_OUTCOME_DTYPES = np.dtype(float), _BOOL, _BOOL


class Dynamics:
    def __init__(self, factory: EnvFactory, settings: Settings, mode: str | None) -> None:
        cls, args, kwargs = _constructor(factory, mode)
        self.name, placement = cls.__name__, settings.placement
        default = factory.spec.max_episode_steps if factory.spec else None
        limit = kwargs.pop("max_episode_steps", None) or default
        self.time_limit = NO_LIMIT if limit in (None, -1) else checked_count("The limit", limit)
        kwargs.pop("disable_env_checker", None)
        check_host_memory(settings.num_envs, 64)  # for its seeds

        self.env: ArrayEnv = object.__new__(cls)
        on_host = placement.gpu is None or getattr(cls, "library", None) == "numpy"
        self.env.num_envs = settings.num_envs
        self.env.device = "cpu" if on_host else f"cuda:{placement.gpu}"
        setting_up = Workspace(Placement() if on_host else placement, False)
        with setting_up.active():
            cls.__init__(self.env, *args, **kwargs)
        # NaN is left out, since it would not equal itself in a snapshot.
        self.parameters = {k: x for k, x in vars(self.env).items() if np.isscalar(x) and x == x}
        library = self._checked_library(on_host)
        self._check_spaces()

        # A torch env works on torch's stream, even if its results are CuPy's or NumPy's.
        self._is_borrowed = library == "torch" and placement.output != "torch"
        own = Placement() if library == "numpy" else placement
        is_fresh = settings.copy and placement.is_on_gpu and library != "numpy"
        self.work = Workspace(own, is_fresh, runs_torch=library == "torch")
        if setting_up.gpu:
            setting_up.gpu.synchronize()
        self._give = zero_copy(library, self.work.gpu is not None)
        self.streams = Streams(self.work, settings.num_envs)
        agents = self.env.possible_agents
        # The axes that lead every result: copies, and agents if there are any.
        self.lead: Shape = (settings.num_envs, *(() if agents is None else (len(agents),)))
        self._observed = leaves_of(self.env.observation_space)
        self.state: State = {}
        # The same memory, in the env's library.
        self._env_state: State = {}

    def active(self) -> AbstractContextManager[Any]:
        gpu = self.work.gpu
        if gpu is None:
            return nullcontext()
        return gpu.borrowing([self.streams.positions] if self._is_borrowed else [])

    def reset(self, options: dict[str, Any] | None) -> tuple[State, Fields]:
        """The first call fixes the state's names, shapes and dtypes."""
        with Random(self.streams, self._give) as random:
            state, info = self._parts("reset", ("state", "info"), random, options)
        return self._read_state("reset", state), dict(self._infos("reset", info))

    def step(self, actions: list[AnyArray]) -> tuple[State, list[Any], Fields]:
        """The state, the rewards and the two flags, and the infos. They may share memory."""
        given = nest(self.env.action_space, map(self._give, actions))
        names = ("state", "rewards", "terminations", "truncations", "info")
        with Random(self.streams, self._give) as random:
            state, *values, info = self._parts("step", names, dict(self._env_state), given, random)
        outcome = [
            self._array("step", name, value, self.lead, dtype, may_be_number=True)
            for name, value, dtype in zip(names[1:], values, _OUTCOME_DTYPES, strict=False)
        ]
        return self._read_state("step", state), outcome, dict(self._infos("step", info))

    def observe(self) -> list[AnyArray]:
        where = f"What {self.name}.observe returns"
        values = flatten(self.env.observation_space, self.call("observe"), where)
        return [
            self._array("observe", leaf.name("observation"), x, self.lead + leaf.shape, leaf.dtype)
            for leaf, x in zip(self._observed, values, strict=True)
        ]

    def global_state(self) -> AnyArray:
        state = self.call("global_state")
        return self._array("global_state", "a state", state, (self.lead[0], ...)).copy()

    def call(self, method: str, *args: Any) -> Any:
        """With no arguments, the method gets the state."""
        vars(self.env)["_running_method"] = method
        try:
            return getattr(self.env, method)(*args or (dict(self._env_state),))
        finally:
            del vars(self.env)["_running_method"]

    def _parts(self, method: str, names: tuple[str, ...], *args: Any) -> tuple[Any, ...]:
        result = self.call(method, *args)
        if not isinstance(result, tuple) or len(result) != len(names):
            found = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
            raise TypeError(f"{self.name}.{method} must return ({', '.join(names)}), not {found}")
        return result

    def _read_state(self, method: str, state: Any) -> State:
        if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
            raise TypeError(
                f"{self.name}.{method} must return its state as a dict of named arrays, "
                f"not {type(state).__name__}"
            )
        if self.state and state.keys() != self.state.keys():
            raise ValueError(
                f"{self.name}.{method} returned a state with {list(state)}, and the first reset's "
                f"had {list(self.state)}"
            )
        found = {}
        for name, value in state.items():
            known = self.state.get(name)
            if known is not None and value is self._env_state[name]:
                found[name] = known
                continue
            layout = ((self.lead[0], ...), None) if known is None else (known.shape, known.dtype)
            found[name] = self._array(method, f"state[{name!r}]", value, *layout)
        if not self.state:
            for name, array in found.items():
                self.state[name] = self.work.buffer(("state", name), array.shape, array.dtype)
                self._env_state[name] = self._give(self.state[name])
        return found

    def _array(
        self,
        method: str,
        name: str,
        value: Any,
        shape: tuple[Any, ...],
        dtype: np.dtype[Any] | None = None,
        may_be_number: bool = False,
    ) -> AnyArray:
        """Check what a method returned. `shape` may end in `...`. Only floats may be rounded."""
        said = f"{self.name}.{method} returned {name}"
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

    def _infos(self, method: str, info: Any, path: Path = ()) -> Iterator[tuple[Path, Field]]:
        if not isinstance(info, Mapping):
            raise TypeError(f"{self.name}.{method} must return its info as a dict, not {info!r}")
        masks, lead = {f"_{key}" for key in info}, self.lead
        for key in (key for key in info if key not in masks):
            child, value = (*path, key), info[key]
            name, given = path_name("info", (*path, f"_{key}")), info.get(f"_{key}", True)
            mask = self._array(method, name, given, lead, _BOOL, may_be_number=True)
            if isinstance(value, Mapping):
                yield child, Field(mask)
                yield from self._infos(method, value, child)
            else:
                name = path_name("info", child)
                values = self._array(method, name, value, (*lead, ...), may_be_number=True)
                yield child, Field(mask, values)

    def _take(self, value: Any, said: str) -> AnyArray:
        gpu, library = self.work.gpu, self.env.library
        if library == "torch" and is_tensor(value) and value.is_cuda == bool(gpu):
            return gpu.take(value) if gpu else to_numpy(value)
        if library == "cupy" and is_cupy(value) and gpu and gpu.holds(value):
            return value
        if library == "numpy" and isinstance(value, np.ndarray):
            return value
        found = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        found += f" on {value.device}" if is_tensor(value) or is_cupy(value) else ""
        raise TypeError(
            f"{said} as {found}, and it needs a {library} array on {self.env.device}, "
            "with a row for each copy"
        )

    def _checked_library(self, on_host: bool) -> str:
        library = getattr(self.env, "library", None)
        if library not in OUTPUTS:
            raise TypeError(
                f"{self.name}.library must say which arrays it uses, one of {OUTPUTS}, "
                f"and is {library!r}"
            )
        if library == "cupy" and on_host:
            raise ValueError(f'{self.name} uses CuPy, so it needs a GPU. Pass device="cuda".')
        if library == "torch":
            require("torch", "Install torch")
        return str(library)

    def _check_spaces(self) -> None:
        for role in ("observation_space", "action_space"):
            space = getattr(self.env, role, None)
            if not isinstance(space, Space) or not all(x.is_numeric for x in leaves_of(space)):
                raise TypeError(
                    f"{self.name}.{role} must be a Box, Discrete, MultiDiscrete or MultiBinary, "
                    f"or a Dict or Tuple of those, and is {space!r}"
                )


def _constructor(
    factory: EnvFactory, mode: str | None
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    creator, *others = factory.creators
    if others:
        raise TypeError("One ArrayEnv is all the copies. Pass its class and num_envs, not a list.")
    if mode not in (None, "array"):
        raise ValueError(f'An ArrayEnv is batched already, and cannot run in "{mode}" mode')
    if factory.wrappers or (factory.spec and factory.spec.additional_wrappers):
        raise ValueError(
            "An ArrayEnv has no single envs to wrap. Wrap the result, with vecgpu.wrappers."
        )
    creator = partial(creator, **factory.kwargs)
    return creator.func, creator.args, dict(creator.keywords)
