"""Gymnasium's tabular envs and Blackjack, unchanged and in the default mode."""

import gymnasium as gym
import pytest

import vecgpu
from tests.parity import run_side_by_side

pytestmark = [pytest.mark.optimised, pytest.mark.gymnasium_version]

TAXI = next(name for name in gym.registry if name.startswith("Taxi-"))


class FloatProbability(gym.Wrapper):
    """`reset` reports the integer 1, and `SyncVectorEnv` would cut other copies' floats to fit."""

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return observation, {key: float(x) if key == "prob" else x for key, x in info.items()}


@pytest.mark.slow_with("FrozenLake8x8-v1", "CliffWalkingSlippery-v1")
@pytest.mark.parametrize(
    ("id", "kwargs"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake8x8-v1", {}),
        ("CliffWalking-v1", {"max_episode_steps": 60}),
        ("CliffWalkingSlippery-v1", {"max_episode_steps": 60}),
        (TAXI, {"max_episode_steps": 60}),
        (TAXI, {"is_rainy": True}),
        ("Blackjack-v1", {}),
        ("Blackjack-v1", {"sab": False, "natural": True}),
    ],
)
def test_equals_gymnasium(id, kwargs):
    theirs = gym.make_vec(id, 19, "sync", wrappers=[FloatProbability], **kwargs)
    with vecgpu.make_vec(id, 19, **kwargs) as ours:
        assert ours.vectorization_mode == "kernel"
        assert sum(run_side_by_side(ours, theirs, 220)) >= 19
