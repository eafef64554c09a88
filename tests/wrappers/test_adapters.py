"""A wrapped env, and an ArrayEnv, go into a trainer as a bare env does."""

import numpy as np
import pytest

import vecgpu
from tests.array_env.envs import ThreeSteps
from tests.wrappers.helpers import Push, everything, step
from vecgpu import wrappers

pytestmark = pytest.mark.gymnasium_version

sb3 = pytest.importorskip("vecgpu.adapters.sb3")


def test_stable_baselines_sees_what_the_wrappers_give(make):
    inside, twin = (everything(make(Push, autoreset_mode="SameStep")) for _ in range(2))
    adapted, actions = sb3.SB3VecEnv(inside), np.zeros((4, 2), np.float32)
    adapted.seed(0), adapted.reset(), twin.reset(seed=0)
    returns = []
    for _ in range(15):
        (observations, rewards, _, infos), expected = adapted.step(actions), step(twin, actions)
        np.testing.assert_array_equal(observations, expected.observations)
        np.testing.assert_array_equal(rewards, expected.rewards)
        for row, final in expected.finals.items():
            np.testing.assert_array_equal(infos[row]["terminal_observation"], final)
            returns.append(infos[row]["episode"]["r"])
    assert returns and returns == pytest.approx(twin.return_queue, abs=1e-5)


def test_ppo_trains_on_a_wrapped_array_env():
    from stable_baselines3 import PPO

    envs = vecgpu.make_vec(ThreeSteps, 4, autoreset_mode="SameStep")
    adapted = sb3.SB3VecEnv(wrappers.FrameStackObservation(envs, 2))
    model = PPO("MlpPolicy", adapted, n_steps=6, batch_size=24, n_epochs=1).learn(24)
    assert [(x["r"], x["l"]) for x in model.ep_info_buffer] == [(3, 3)] * 8
    assert sorted(model.rollout_buffer.observations[:3, :, 0].tolist()) == [[0, 0], [0, 1], [1, 2]]
