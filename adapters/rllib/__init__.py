"""RLlib: `configure(config, id, num_envs)` gives each env runner one vecgpu batch."""

from __future__ import annotations

import numbers
from typing import Any, TypeVar

from ray.rllib.algorithms import AlgorithmConfig

from ._runners import runner_class
from ._source import EnvSource

__all__ = ["configure"]

Config = TypeVar("Config", bound=AlgorithmConfig)


def configure(config: Config, id: Any, num_envs: int, **keywords: Any) -> Config:
    """Make every env runner of `config` step one batch of `num_envs` copies. Returns `config`.

    Evaluation runners keep the number of copies that they had: RLlib reports the first episodes
    to end, which among many copies are the shortest.

    Args:
        config: An `AlgorithmConfig`. Call its `multi_agent` first, if there are several agents.
        id: What `vecgpu.make_vec` takes (`make_parallel_vec`, for several agents), an env
            class written for RLlib, or a name given to `ray.tune.register_env`.
        num_envs: The number of copies in each training runner.
        **keywords: For `make_vec`. The config's `env_config` goes to the env as well.
    """
    if not isinstance(config, AlgorithmConfig):
        raise TypeError(f"config must be an AlgorithmConfig, such as PPOConfig(), not {config!r}")
    if not config.enable_env_runner_and_connector_v2:
        raise ValueError("vecgpu needs RLlib's new API stack, which this config switches off")
    if not isinstance(num_envs, numbers.Integral) or int(num_envs) < 1:
        raise ValueError(f"num_envs must be a positive integer, not {num_envs!r}")
    source = EnvSource(id, keywords, config.is_multi_agent)
    runner = runner_class(config, source)

    if not isinstance(config.evaluation_config, AlgorithmConfig) and not config.in_evaluation:
        kept = {"num_envs_per_env_runner": config.num_envs_per_env_runner}
        config.evaluation(evaluation_config=kept | (config.evaluation_config or {}))
    config.environment(source.name)
    config.env_runners(env_runner_cls=runner, num_envs_per_env_runner=int(num_envs))
    return config
