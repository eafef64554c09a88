"""RLlib's env runners, with a vecgpu batch as their env."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ray.rllib.callbacks.utils import make_callback
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.env_runner import ENV_STEP_FAILURE
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from ._actions import batched
from ._envs import ALL, ListedInfos, ListedWorlds
from ._source import EnvSource

# Beyond any training runner's seeds, and within what `np.random.seed` takes.
_EVALUATION_SEEDS = 1 << 30


def runner_class(config: Any, source: EnvSource) -> type:
    """A class that carries `source`, so that remote runners and checkpoints have it too.

    Checkpoints thus name `_SingleAgent` and `_MultiAgent`, which must keep their names and place.
    """
    ours, theirs = (
        (_MultiAgent, MultiAgentEnvRunner)
        if config.is_multi_agent
        else (_SingleAgent, SingleAgentEnvRunner)
    )
    base = config.env_runner_cls or theirs
    if issubclass(base, _Runner):  # configured before
        base = base.own_base or theirs
    if not issubclass(base, theirs):
        raise TypeError(f"env_runner_cls must be a {theirs.__name__}, and {base.__name__} is not")
    members = {"source": source, "own_base": None if base is theirs else base}
    return type(f"Vecgpu{base.__name__}", (ours, base), members)


class _Runner:
    source: EnvSource
    own_base: type | None
    listed: Callable[[Any], Any]

    config: Any
    env: Any
    metrics: Any
    worker_index: int | None
    num_workers: int
    _callbacks: list[Any]

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        if config.is_multi_agent != self.source.is_multi_agent:
            raise ValueError("Call vecgpu's configure() after config.multi_agent(), not before")
        if config.output:
            raise ValueError(
                "vecgpu's env runners do not record episodes. Leave out offline_data(output=...)."
            )
        super().__init__(config=config, **kwargs)  # type: ignore[call-arg]

    def make_env(self) -> None:
        config, index = self.config, self.worker_index or 0
        if self.env is not None:
            with suppress(Exception):  # as in RLlib: it may be the failure that is being mended
                self.env.close()
        context = EnvContext(config.env_config, worker_index=index, num_workers=self.num_workers)
        self.env = self.listed(
            self.source.make(config.env, config.num_envs_per_env_runner, context)
        )
        self.num_envs = self.env.num_envs
        self._needs_initial_reset = True
        if config.seed is not None:
            # Copy i adds i. RLlib's own `seed + index` gives runners all streams but one in common.
            offset = index * self.num_envs + _EVALUATION_SEEDS * config.in_evaluation
            self._seed = int(config.seed) + offset
        make_callback(
            "on_environment_created",
            callbacks_objects=self._callbacks,
            callbacks_functions=config.callbacks_on_environment_created,
            kwargs={
                "env_runner": self,
                "metrics_logger": self.metrics,
                "env": self.env.unwrapped,
                "env_context": context,
            },
        )


class _SingleAgent(_Runner):
    listed = ListedInfos
    _module_to_env: Any

    def _sample(self, **arguments: Any) -> Any:
        # Only meanwhile, so that checkpoints hold RLlib's own pipeline and load with any runner.
        pipeline, self._module_to_env = self._module_to_env, batched(self._module_to_env)
        try:
            return super()._sample(**arguments)  # type: ignore[misc]
        finally:
            self._module_to_env = pipeline


class _MultiAgent(_Runner):
    """RLlib guesses when and how a world's episode ends. These hooks tell it."""

    listed = ListedWorlds
    _ongoing_episodes: list[Any]

    def _try_env_step(self, actions: Any) -> Any:
        results = super()._try_env_step(actions)  # type: ignore[misc]
        if results == ENV_STEP_FAILURE:
            return results
        observations, _, self._terminations, self._truncations, _ = results
        # An episode ends once the agents that it knows are done, even as another one enters.
        for episode, agents in zip(self._ongoing_episodes, observations, strict=True):
            for agent in agents:
                if episode.is_reset and agent not in episode.agent_episodes:
                    episode.agent_episodes[agent] = SingleAgentEpisode(
                        agent_id=agent,
                        module_id=episode.module_for(agent),
                        multi_agent_episode_id=episode.id_,
                        observation_space=episode.observation_space[agent],
                        action_space=episode.action_space[agent],
                    )
        return results

    def _make_on_episode_callback(self, which: str, idx: int, episodes: list[Any]) -> None:
        episode = episodes[idx]
        if which == "on_episode_step" and episode.is_done:
            # Once any agent has terminated, RLlib marks the truncated ones terminated too, and
            # so does not bootstrap their values.
            for agent, terminated in self._terminations[idx].items():
                part = episode if agent == ALL else episode.agent_episodes[agent]
                part.is_terminated, part.is_truncated = terminated, self._truncations[idx][agent]
        super()._make_on_episode_callback(which, idx, episodes)  # type: ignore[misc]
