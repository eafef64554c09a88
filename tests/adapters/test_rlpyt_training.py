"""The adapter under rlpyt's own runners, samplers and algorithms. Put rlpyt on PYTHONPATH."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

pytest.importorskip("rlpyt", reason="rlpyt is not on PyPI")

from rlpyt.agents.pg.mujoco import MujocoLstmAgent
from rlpyt.agents.qpg.sac_agent import SacAgent
from rlpyt.algos.dqn import dqn
from rlpyt.algos.pg.ppo import PPO
from rlpyt.algos.qpg.sac import SAC
from rlpyt.runners.minibatch_rl import MinibatchRl, MinibatchRlEval
from rlpyt.samplers.collections import TrajInfo
from rlpyt.samplers.parallel.cpu.sampler import CpuSampler
from rlpyt.samplers.parallel.gpu.sampler import GpuSampler
from rlpyt.samplers.serial.sampler import SerialSampler
from rlpyt.spaces.composite import Composite
from rlpyt.spaces.float_box import FloatBox
from rlpyt.spaces.int_box import IntBox
from rlpyt.utils.collections import namedarraytuple
from vecgpu.adapters.rlpyt import RlpytEnv, Sampler, agents, algos

import vecgpu
from tests.adapters.test_rlpyt import assert_old_style_env_runs, old_style_env
from tests.adapters.trainer_envs import Corridor, Relay, replay
from tests.array_env.envs import ThreeSteps

pytestmark = [
    pytest.mark.filterwarnings("ignore:To copy construct from a tensor"),
    pytest.mark.slow,
]
QUICK = {"min_steps_learn": 64, "replay_size": 512, "eps_steps": 640, "replay_ratio": 1}
EVALUATION = {"eval_n_envs": 2, "eval_max_steps": 40}


def train(sampler, algo, agent, n_steps=256, runner=MinibatchRl):
    affinity = {"workers_cpus": [0, 0], "set_affinity": False}
    settings = {"n_steps": n_steps, "log_interval_steps": n_steps, "affinity": affinity}
    runner = runner(algo=algo, agent=agent, sampler=sampler, seed=0, **settings)
    runner.train()
    assert algo.update_counter
    assert all(torch.isfinite(weights).all() for weights in agent.parameters())
    return runner


@pytest.mark.parametrize("prioritized", [False, True])
def test_the_replay_buffer_holds_what_plain_gymnasium_gives(prioritized):
    algo = algos.DQN(prioritized_replay=prioritized, **QUICK)
    sampler = Sampler("CartPole-v1", 8, 4, precision="exact", max_episode_steps=20)
    train(sampler, algo, agents.DqnAgent())
    times, rows = np.mgrid[:63, :4]
    stored = algo.replay_buffer.extract_batch(times.ravel(), rows.ravel())
    actions = stored.action.reshape(63, 4).numpy()
    true = replay(lambda: gym.make("CartPole-v1", max_episode_steps=20), 1, actions)
    true = {name: values.reshape(-1, *values.shape[2:]) for name, values in true.items()}
    ended = true["terminated"] | true["truncated"]
    assert true["terminated"].any() and true["truncated"].any()
    np.testing.assert_array_equal(stored.agent_inputs.observation, true["observation"])
    np.testing.assert_array_equal(stored.target_inputs.observation[~ended], true["next"][~ended])
    np.testing.assert_array_equal(stored.return_, true["reward"])
    np.testing.assert_array_equal(stored.done, ended)


def test_rlpyts_frame_buffer_is_refused():
    with pytest.raises(TypeError, match=r"vecgpu\.adapters\.rlpyt\.algos"):
        train(Sampler("CartPole-v1", 8, 4), dqn.DQN(**QUICK), agents.DqnAgent())


@pytest.mark.parametrize(
    ("id", "algo", "agent"),
    [
        (Corridor, lambda: algos.DQN(n_step_return=3, **QUICK), agents.DqnAgent),
        (Corridor, lambda: algos.CategoricalDQN(-5, 5, **QUICK), agents.CatDqnAgent),
        (Corridor, PPO, agents.CategoricalPgAgent),
        ("Pendulum-v1", PPO, agents.GaussianPgAgent),
        ("Pendulum-v1", PPO, MujocoLstmAgent),
        (
            "Pendulum-v1",
            lambda: SAC(32, batch_size=32, min_steps_learn=64, replay_ratio=1),
            SacAgent,
        ),
    ],
    ids=["dqn", "c51", "discrete", "gaussian", "recurrent", "sac"],
)
def test_algorithms_train_and_evaluate(id, algo, agent):
    sampler = Sampler(id, 8, 4, max_episode_steps=6, TrajInfoCls=TrajInfo, **EVALUATION)
    train(sampler, algo(), agent(), runner=MinibatchRlEval)


def test_many_agents_share_a_policy():
    runner = train(
        Sampler(Relay, 8, 2, vectorization_mode="sync"), PPO(), agents.CategoricalPgAgent()
    )
    assert {(x.Length, x.Return) for x in runner._traj_infos} == {(2, 2), (3, 3)}


def test_dqn_trains_on_a_wrapped_array_env():
    envs = vecgpu.make_vec(ThreeSteps, 4, autoreset_mode="SameStep", library="torch", device="cpu")
    algo = algos.DQN(**QUICK)
    train(Sampler(vecgpu.wrappers.FrameStackObservation(envs, 2), 8), algo, agents.DqnAgent())
    stacks = algo.replay_buffer.samples.observation[:6, 0, :, 0]
    assert stacks.tolist() == [[0, 0], [0, 1], [1, 2]] * 2


@pytest.mark.parametrize("sampler", [SerialSampler, CpuSampler, GpuSampler])
def test_rlpyts_own_samplers_take_one_env(sampler):
    env_kwargs = {"id": Corridor, "max_episode_steps": 6}
    sampler = sampler(RlpytEnv, env_kwargs, 64, 4, eval_env_kwargs=env_kwargs, **EVALUATION)
    try:
        train(sampler, PPO(), agents.CategoricalPgAgent(), 512, MinibatchRlEval)
    finally:
        for worker in getattr(sampler, "workers", ()):  # after an error they would wait for ever
            worker.kill()
    env = sampler.samples_np.env
    np.testing.assert_array_equal(env.env_info.walk.steps, env.observation.key_2.key_0 + 1)
    has_arrived = env.observation.key_1 + env.reward == 7
    assert has_arrived.any()
    np.testing.assert_array_equal(env.env_info.is_success, has_arrived)


def test_an_agent_says_which_actions_it_takes():
    with pytest.raises(TypeError, match="GaussianPgAgent"):
        Sampler("Pendulum-v1", 1, 1).initialize(agents.DqnAgent())
    with pytest.raises(TypeError, match="CategoricalPgAgent"):
        Sampler("CartPole-v1", 1, 1).initialize(agents.GaussianPgAgent())


def test_envs_with_rlpyts_real_spaces_run_in_make_vec():
    def composite(**parts):
        return Composite(list(parts.values()), namedarraytuple("Parts", list(parts)))

    assert_old_style_env_runs(old_style_env(IntBox, FloatBox, composite))


def test_the_manuals_first_script_trains():
    page = (Path(__file__).parents[2] / "docs/how-to/rlpyt.md").read_text()
    names = {}
    exec(page.partition("```py\n")[2].partition("```")[0], names)
    assert names["sampler"].agent.model.value[1].weight.grad.any()
