"""An rlpyt sampler that steps all of its envs as one batch."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from .._rows import Rows, make_for_rows
from ._infos import InfoLayout, probed_info_space
from ._player import Player, to_arrays, to_tensors
from ._records import map_arrays, named

# Far from the training seeds, yet within the 32 bits that old-style envs take.
_EVALUATION_SEEDS = 2**30


class BatchSpec(NamedTuple):
    T: int
    B: int

    @property
    def size(self) -> int:
        return self.T * self.B


class Sampler:
    """Takes the place of rlpyt's `SerialSampler`, `CpuSampler` or `GpuSampler`.

    Args:
        id: What `vecgpu.make_vec` or `make_parallel_vec` takes, or what either has made with
            same-step autoreset.
        batch_B: The number of copies. With many agents each is a world, and `initialize`
            widens `batch_spec` to a column for each agent. A ready vector env has its own.
        eval_envs: A ready vector env to evaluate in, in place of `eval_n_envs`.
        eval_env_kwargs: The env's arguments that differ in evaluation.
        **keywords: For `make_vec`. The other arguments are rlpyt's.
    """

    alternating = False
    mid_batch_reset = True

    def __init__(
        self,
        id: Any,
        batch_T: int,
        batch_B: int | None = None,
        *,
        max_decorrelation_steps: int = 0,
        TrajInfoCls: Any = None,
        eval_n_envs: int = 0,
        eval_envs: Any = None,
        eval_env_kwargs: dict[str, Any] | None = None,
        eval_max_steps: float | None = None,
        eval_max_trajectories: float | None = None,
        **keywords: Any,
    ) -> None:
        is_ready = hasattr(id, "num_envs") and not isinstance(id, type)
        self._rows = Rows(id) if is_ready else None
        self._eval_rows = None if eval_envs is None else Rows(eval_envs)
        if self._rows:
            if keywords or eval_n_envs or eval_env_kwargs:
                raise TypeError(
                    "This env is made already. Give make_vec's keywords where you make it, and "
                    "a second env as eval_envs."
                )
            if batch_B not in (None, self._rows.worlds):
                raise ValueError(f"batch_B is {batch_B}, and num_envs is {self._rows.worlds}")
            batch_B = self._rows.count
        self.batch_spec = BatchSpec(_count("batch_T", batch_T, 1), _count("batch_B", batch_B, 1))
        self._decorrelation = _count("max_decorrelation_steps", max_decorrelation_steps, 0)
        self._eval_count = (
            self._eval_rows.count if self._eval_rows else _count("eval_n_envs", eval_n_envs, 0)
        )
        if self._eval_count:
            self._eval_steps = _count("eval_max_steps", eval_max_steps, self._eval_count)
        self._eval_trajectories = eval_max_trajectories
        self._id, self._keywords = id, keywords
        self._eval_env_kwargs = eval_env_kwargs or {}
        self._TrajInfoCls = TrajInfoCls
        self._evaluator: Player | None = None

    @property
    def batch_size(self) -> int:
        return self.batch_spec.size

    def initialize(
        self,
        agent: Any,
        affinity: Any = None,
        seed: int | None = None,
        bootstrap_value: bool = False,
        traj_info_kwargs: dict[str, Any] | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> dict[str, Any]:
        """Makes the envs and the agent's model. Returns one example of each thing sampled."""
        self._make_players(traj_info_kwargs or {})
        count = self._player.rows.count
        self.batch_spec = self.batch_spec._replace(B=count)
        # The seeds of a runner's ranks are only 100 apart, so their copies' would overlap.
        seed = int(np.random.randint(_EVALUATION_SEEDS) if seed is None else seed)
        seed += rank * max(count, self._eval_count)
        self._eval_seed: int | None = seed + _EVALUATION_SEEDS
        player = self._player
        player.reset(seed)
        if self._decorrelation:
            player.decorrelate(self._decorrelation, seed)

        self.agent = agent
        ranks = list(range(rank * count, (rank + 1) * count))
        placement = {"global_B": count * world_size, "env_ranks": ranks}
        agent.initialize(player.spaces, share_memory=False, **placement)
        agent.collector_initialize(**placement)
        agent.reset()
        agent.sample_mode(0)
        examples = player.example(agent)
        agent.reset()
        self._allocate(examples, bootstrap_value)
        return {**examples._asdict(), "observation": map_arrays(_guarded, examples.observation)}

    def obtain_samples(self, itr: int) -> tuple[Any, list[Any]]:
        """`[T, B]` tensors, which the next call overwrites, and the episodes that ended."""
        agent, player, samples = self.agent, self._player, self._samples
        samples.agent.prev_action[0], samples.env.prev_reward[0] = player.action, player.reward
        agent.sample_mode(itr)
        for t in range(self.batch_spec.T):
            self._transitions[t] = player.play(agent)
        if "bootstrap_value" in samples.agent:
            samples.agent.bootstrap_value[0] = to_arrays(agent.value(*player.inputs()))
        finished, player.finished = player.finished, []
        return to_tensors(samples), finished

    def evaluate_agent(self, itr: int) -> list[Any]:
        player = self._evaluator
        if player is None:
            raise RuntimeError("Evaluation needs eval_n_envs (or eval_envs) and eval_max_steps")
        player.reset(self._eval_seed)
        self._eval_seed = None
        self.agent.eval_mode(itr)
        self.agent.reset()
        for _ in range(max(self._eval_steps // player.rows.count, 1)):
            player.forget(player.play(self.agent).done)
            if self._eval_trajectories and len(player.finished) >= self._eval_trajectories:
                break
        return player.finished

    def shutdown(self) -> None:
        for rows in filter(None, (self._rows, self._eval_rows)):
            rows.envs.close()

    def _make_players(self, traj_info_kwargs: dict[str, Any]) -> None:
        for name, value in traj_info_kwargs.items() if self._TrajInfoCls else ():
            setattr(self._TrajInfoCls, f"_{name}", value)
        self._rows = rows = self._rows or self._make(self.batch_spec.B, {})
        declared = self._keywords.get("info_space")
        if isinstance(declared, spaces.Dict):
            infos = InfoLayout(declared, is_declared=True)
        else:
            infos = InfoLayout(probed_info_space(rows.envs), is_declared=False)
        settings = infos, self._TrajInfoCls, traj_info_kwargs.get("discount", 1)
        self._player = Player(rows, *settings)
        if self._eval_count:
            self._eval_rows = self._eval_rows or self._make(self._eval_count, self._eval_env_kwargs)
            self._evaluator = Player(self._eval_rows, *settings)

    def _make(self, count: int, changes: dict[str, Any]) -> Rows:
        keywords = {name: value for name, value in self._keywords.items() if name not in changes}
        keywords["env_kwargs"] = (keywords.get("env_kwargs") or {}) | changes
        envs = make_for_rows(self._id, count, **keywords)
        try:
            return Rows(envs)
        except BaseException:
            envs.close()
            raise

    def _allocate(self, examples: Any, has_bootstrap_value: bool) -> None:
        def zeros(example: Any, steps: int) -> Any:
            leading = (steps, self.batch_spec.B)
            return map_arrays(lambda x: np.zeros(leading + x.shape, x.dtype), example)

        # With a row to spare in front, each step's action and reward are the next one's previous.
        steps = self.batch_spec.T
        actions, rewards = zeros(examples.action, steps + 1), zeros(examples.reward, steps + 1)
        each = zeros(examples, steps)._replace(action=actions[1:], reward=rewards[1:])
        agent = {"action": each.action, "prev_action": actions[:-1], "agent_info": each.agent_info}
        if has_bootstrap_value:
            agent["bootstrap_value"] = zeros(examples.agent_info.value, 1)
        env = named(
            observation=each.observation,
            reward=each.reward,
            prev_reward=rewards[:-1],
            done=each.done,
            env_info=each.env_info,
        )
        self._transitions, self._samples = each, named(agent=named(**agent), env=env)


class _NotFrames(np.ndarray[Any, Any]):
    """An example that rlpyt's frame buffers fail on: they alone take its first "frame"."""

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int:
            raise TypeError(
                "This replay buffer takes an observation for a stack of frames, and would scramble "
                "these. Use DQN or CategoricalDQN from vecgpu.adapters.rlpyt.algos, or pass "
                "ReplayBufferCls=UniformReplayBuffer."
            )
        return np.asarray(self)[index]


def _guarded(example: Any) -> Any:
    return example.view(_NotFrames) if example.ndim < 3 else example


def _count(name: str, value: Any, least: int) -> int:
    """rlpyt's users write counts such as 1e4."""
    if not isinstance(value, numbers.Real) or value % 1 or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(float(value))
