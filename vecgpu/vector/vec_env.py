"""`VecEnv`, Gymnasium's vector API over any engine, and what `ParallelVecEnv` shares with it."""

from __future__ import annotations

import atexit
import copy
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn, TypeVar

from gymnasium import Space, spaces
from gymnasium.error import (
    AlreadyPendingCallError,
    ClosedEnvironmentError,
    NoAsyncCallError,
    ResetNeeded,
)
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from vecgpu.core.arrays import converter, to_numpy
from vecgpu.core.batch import NUMERIC_SPACES, AnyArray, Batch, nest
from vecgpu.core.engine import Engine
from vecgpu.core.info import DeclaredInfo, InfoFormat
from vecgpu.core.lookup import Lookup
from vecgpu.core.seeds import read_seeds, split_options
from vecgpu.core.upload import Downloader, Uploader
from vecgpu.snapshots.header import check_header, header_of
from vecgpu.unpickling import remade

StepResult = tuple[Any, Any, Any, Any, dict[str, Any]]
Self = TypeVar("Self", bound="BaseVecEnv")

_made: weakref.WeakSet[BaseVecEnv] = weakref.WeakSet()


class BaseVecEnv:
    """Checks the caller's calls, passes them to an engine, and converts the engine's results.

    With many agents, a copy is a world.
    """

    closed = False
    # Repeats the call that made this env, for pickling and copying.
    _origin: Callable[[], Any]
    _is_stepping = False

    def __init__(self, engine: Engine, info_space: spaces.Dict | str | None = None) -> None:
        settings = engine.settings
        self.num_envs = settings.num_envs
        self.metadata = {**engine.metadata, "autoreset_mode": settings.autoreset_mode}
        self.render_mode = engine.render_mode

        self._engine = engine
        placement = settings.placement
        upload, download = Uploader(placement), Downloader(engine)
        self._convert = converter(
            placement, engine.is_on_device, settings.copy, upload, download, engine.copy_of
        )
        self._leaves_device = engine.is_on_device and not placement.is_on_gpu
        # Moves all of a batch's arrays to or from the GPU at once, ahead of `_convert`.
        self._send: Callable[[Batch], None] | None = None
        if engine.is_on_device != placement.is_on_gpu:
            self._send = download.send if self._leaves_device else upload.send
        declared = DeclaredInfo(info_space, engine) if isinstance(info_space, spaces.Dict) else None
        is_dense = placement.output != "numpy" or info_space is not None
        self._infos = InfoFormat(engine.observation_space, self._convert, is_dense, declared)
        # A masked reset shows the other copies' observations again. Where such resets are the
        # rule, the caller gets buffers of its own, which wrappers may transform in place.
        is_disabled = settings.autoreset_mode is AutoresetMode.DISABLED
        self._has_own_buffers = is_disabled and not (settings.copy or self._send)
        self._shown: list[AnyArray] = []
        is_one_array = isinstance(engine.observation_space, NUMERIC_SPACES)
        self._is_one_array = is_one_array and not self._has_own_buffers
        self._has_declared_info = declared is not None
        # `_results` has two short paths. In one, the engine's arrays need no conversion at all.
        is_converted = settings.copy or engine.is_on_device or placement.output != "numpy"
        self._is_as_is = self._is_one_array and not is_converted
        # In the other, a kernel gives the same batch again, so it is converted only once.
        is_fixed = engine.mode == "kernel" and not (settings.copy or self._send)
        self._keeps_results = is_fixed and self._is_one_array
        self._kept: tuple[Any, ...] = (None,)
        self._latest: Batch | None = None
        self._has_run = False
        _made.add(self)

    @property
    def vectorization_mode(self) -> str:
        """The mode that is really running, such as "kernel" or "sync"."""
        return self._engine.mode

    @property
    def autoreset_mode(self) -> AutoresetMode:
        return self._engine.settings.autoreset_mode

    @property
    def device(self) -> Any:
        """A `torch.device` if results are tensors, otherwise "cpu" or "cuda:N"."""
        return self._engine.settings.placement.device

    @property
    def envs(self) -> list[Any]:
        """The env objects, in "sync" mode."""
        return self._engine.instances()

    @property
    def info_space(self) -> spaces.Dict:
        """One copy's numeric info keys, by agent if it has any. In Python: declared or seen."""
        return self._infos.space(self._engine.info_fields())

    @property
    def state_arrays(self) -> Mapping[str, Any]:
        """A kernel's numeric state by attribute name: live arrays with first axis `num_envs`."""
        return MappingProxyType(self._open_engine().state_arrays())

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start new episodes: in every copy, or in those that `options["reset_mask"]` marks.

        Copy i is seeded `seed + i`, or `seed[i]`. Without a seed, its stream continues.
        """
        engine = self._idle_engine()
        seeds = read_seeds(seed, self.num_envs)
        mask, options = split_options(options, self.num_envs)
        # As in Gymnasium. Worlds take it, since an agent's end need not be its world's.
        if mask is not None and not mask.any() and not hasattr(self, "possible_agents"):
            raise ValueError(
                "reset_mask must mark at least one copy. Skip the reset if none has ended."
            )
        if mask is not None and not engine.is_ready and not mask.all():
            raise ResetNeeded("Every copy needs a reset first: call reset() without a reset_mask")
        self._has_run = True
        batch = self._latest = engine.reset(seeds, mask, options)
        if self._send:
            self._send(batch)
        return self._observations(batch), self._infos.as_dict(batch)

    def step(self, actions: Any) -> StepResult:
        """Step every copy. Bad actions raise `ValueError`, and then no copy has moved."""
        engine = self._engine
        if not engine.is_ready or self._is_stepping:
            self._refuse_step()
        return self._results(engine.step(actions))

    def step_async(self, actions: Any) -> None:
        """Begin a step, whose results `step_wait` returns. Workers run meanwhile."""
        if not self._engine.is_ready or self._is_stepping:
            self._refuse_step()
        self._engine.step_async(actions)
        self._is_stepping = True

    def step_wait(self, timeout: float | None = None) -> StepResult:
        """`timeout` takes the place of `make_vec`'s, for this step."""
        engine = self._open_engine()
        if not self._is_stepping:
            raise NoAsyncCallError("Call step_async() before step_wait()", "step")
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {timeout!r}")
        self._is_stepping = False
        return self._results(engine.step_wait(timeout))

    def synchronize(self) -> None:
        """Wait for the GPU, and raise the first fault that a copy has had there."""
        self._open_engine().synchronize()

    def info_struct(self) -> tuple[Any, ...]:
        """The latest numeric infos as a nested namedtuple, zero where a copy reported none."""
        if self._latest is None:
            raise ResetNeeded("Call reset() or step() before info_struct()")
        self._idle_engine()
        if self._send:
            self._send(self._latest)
        return self._infos.as_struct(self._latest)

    def render(self) -> Any:
        return self._idle_engine().render()

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of every copy, or get an attribute that is not callable."""
        return self._idle_engine().call(name, args, kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute: a list or tuple gives one value per copy, anything else is for all."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(
                f"set_attr got {len(values)} values for {self.num_envs} copies. To give each "
                "copy the same list, pass [that_list] * num_envs."
            )
        self._idle_engine().set_attr(name, list(values))

    def apply(self, function: Callable[[Any], Any], indices: Any = None) -> tuple[Any, ...]:
        """`function(env)` for every copy, or for those at `indices`, wherever the copies run."""
        engine = self._idle_engine()
        wanted = _read_indices(indices, engine.settings.num_envs)
        distinct = sorted(set(wanted))
        results: Sequence[Any] | None = None if wanted else ()
        if wanted and isinstance(function, Lookup):
            results = engine.look_up(function, distinct)
        if results is None:
            results = engine.apply(lambda _, env: function(env), distinct)
        by_index = dict(zip(distinct, results, strict=True))
        return tuple(by_index[index] for index in wanted)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of every copy, with its generator and any reset that it awaits."""
        engine = self._idle_engine()
        engine.synchronize()
        if self._has_run and not engine.is_ready:
            raise ResetNeeded("An env has raised, so call reset() before state_dict()")
        return header_of(engine) | engine.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to a snapshot. One of another env or size is refused, with nothing changed."""
        engine = self._idle_engine()
        check_header(engine, state_dict)
        try:
            engine.load_state_dict(state_dict)
        except KeyError as error:
            raise ValueError(f"The snapshot is incomplete: it has no {error}") from error
        self._latest, self._has_run = None, engine.is_ready

    def __reduce__(self) -> tuple[Any, ...]:
        """Made again as it was first made, and given a snapshot."""
        public = {name: x for name, x in vars(self).items() if not name.startswith("_")}
        return remade, (self._origin, self.state_dict()), public

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        _, (origin, snapshot), public = self.__reduce__()
        duplicate: Self = remade(copy.deepcopy(origin, memo), snapshot, beside=self)
        vars(duplicate).update(copy.deepcopy(public, memo))
        return duplicate

    def close(self, **kwargs: Any) -> None:
        if self.closed:
            return
        self.closed = True  # even if closing raises a fault from the device
        try:
            self._engine.close()
        finally:
            self._engine.is_ready = False

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _refuse_step(self) -> NoReturn:
        self._idle_engine()
        raise ResetNeeded("Call reset() before the first step, and after an env has raised")

    def _results(self, batch: Batch) -> StepResult:
        self._latest = batch
        has_info = batch.info or batch.final or self._has_declared_info
        if self._is_as_is and not has_info:
            return batch.observations[0], batch.rewards, batch.terminations, batch.truncations, {}
        if self._keeps_results and not has_info:
            if batch is not self._kept[0]:
                arrays = batch.observations[0], batch.rewards, batch.terminations, batch.truncations
                self._kept = batch, *map(self._convert, arrays)
            _, observations, rewards, terminations, truncations = self._kept
            return observations, rewards, terminations, truncations, {}
        if self._send:
            self._send(batch)
        convert = self._convert
        return (
            convert(batch.observations[0]) if self._is_one_array else self._observations(batch),
            convert(batch.rewards),
            convert(batch.terminations),
            convert(batch.truncations),
            self._infos.as_dict(batch) if has_info else {},
        )

    def _observations(self, batch: Batch) -> Any:
        leaves = batch.observations
        if self._has_own_buffers:
            with self._engine.active():
                for shown, leaf in zip(self._shown, leaves, strict=False):
                    shown[...] = leaf
                leaves = self._shown = self._shown or [leaf.copy() for leaf in leaves]
        return nest(self._engine.observation_space, map(self._infos.observation_leaf, leaves))

    def _open_engine(self) -> Engine:
        if self.closed:
            raise ClosedEnvironmentError("This vector env has been closed")
        return self._engine

    def _idle_engine(self) -> Engine:
        engine = self._open_engine()
        if self._is_stepping:
            raise AlreadyPendingCallError("Call step_wait() to finish the step first", "step")
        return engine


class VecEnv(BaseVecEnv, VectorEnv):
    """Many copies of an env. `vecgpu.make_vec` makes one; the constructor is not public.

    It behaves as `gymnasium.vector.SyncVectorEnv` does. Call `reset` before the first step,
    and again after an env has raised.
    """

    def __init__(self, engine: Engine, info_space: spaces.Dict | str | None = None) -> None:
        super().__init__(engine, info_space)
        self.single_observation_space = engine.observation_space
        self.single_action_space = engine.action_space

    # Built on first use: at a million copies their bounds outweigh a kernel's state.
    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        given = self._engine.batched_observation_space
        return batch_space(self.single_observation_space, self.num_envs) if given is None else given

    @cached_property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    def close_extras(self, **kwargs: Any) -> None:
        self.close()


@atexit.register
def _close_at_exit() -> None:
    """Gymnasium 1.2 closes what is left open, but so late that a kernel's state is out of reach."""
    for envs in list(_made) if hasattr(VectorEnv, "__del__") else ():
        envs.close()


def _read_indices(indices: Any, count: int) -> list[int]:
    if indices is None:
        return list(range(count))
    array = to_numpy(indices).reshape(-1)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {array.dtype}")
    if array.size and not -count <= array.min() <= array.max() < count:
        raise IndexError(f"There are {count} copies, and indices has {indices}")
    return [index % count for index in array.tolist()]
