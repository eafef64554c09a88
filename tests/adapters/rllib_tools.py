"""For tests that use the `ray_cluster` fixture, before which Ray must not be imported."""

import contextlib
import io
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]
SEED = 3


def configure(*args, **kwargs):
    from vecgpu.adapters.rllib import configure

    return configure(*args, **kwargs)


def new_config():
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().debugging(seed=SEED).env_runners(num_env_runners=0)
    return config.rl_module(model_config={"fcnet_hiddens": [8]})


@contextlib.contextmanager
def new_runner(config, worker_index=0):
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    runner_class = config.env_runner_cls or SingleAgentEnvRunner
    runner = runner_class(config=config, worker_index=worker_index)
    try:
        yield runner
    finally:
        runner.stop()


def in_each_copy(runner, calls, **arguments):
    """The episode chunks of several calls of `sample`, in order, for each copy."""
    copies = {}
    runner.config.callbacks(
        on_episode_created=lambda episode, env_index, **_: copies.update({episode.id_: env_index})
    )
    chunks = [chunk for _ in range(calls) for chunk in runner.sample(**arguments)]
    return [[x for x in chunks if copies[x.id_] == index] for index in range(runner.num_envs)]


def downloads_in_three_steps(config, stand_in):
    with new_runner(config) as runner:
        runner.sample(num_timesteps=1)
        stand_in.forget_accounts()
        runner.sample(num_timesteps=3 * runner.num_envs)
        return [name for name, _ in stand_in.log].count("download")


def run_example(name, steps):
    """The mean returns that it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(ROOT / "examples" / name))["train"](steps, seed=0, env_runners=0)
    return [float(x.split()[-1]) for x in output.getvalue().splitlines() if "return" in x]
