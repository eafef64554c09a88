"""sb3-contrib's MaskablePPO, whose masks come from the kernel."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common import env_util
from vecgpu.adapters.sb3 import make_vec_env

from tests.kernel.test_methods import Shelves, assert_identical, at_the_first_call  # noqa: F401


class Cards(gym.Env):
    """Take three different cards of six. The high ones pay."""

    observation_space = gym.spaces.Box(0, 1, (6,))
    action_space = gym.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = np.ones(6, np.float32)
        self.left[self.np_random.integers(6)] = 0
        return self.left.copy(), {}

    def step(self, action):
        assert self.left[action], "that card is gone"
        self.left[action] = 0
        return self.left.copy(), action / 5, bool(self.left.sum() == 2), False, {}

    def cards_left(self):
        return [bool(flag) for flag in self.left]


class MaskedCards(Cards):
    action_masks = Cards.cards_left


@pytest.mark.slow
@pytest.mark.parametrize(
    "env, mask",
    [(MaskedCards, None), (Cards, lambda env: env.unwrapped.left > 0)],
    ids=["a method", "ActionMasker"],
)
def test_maskable_ppo_learns_the_same_as_on_dummy_vec_env(env, mask):
    wrapper = {"wrapper_class": ActionMasker, "wrapper_kwargs": {"action_mask_fn": mask}}
    settings = {"n_steps": 24, "batch_size": 192, "n_epochs": 4, "learning_rate": 3e-3, "seed": 0}
    ours, theirs = (
        MaskablePPO("MlpPolicy", make(env, 16, **wrapper if mask else {}), device="cpu", **settings)
        .learn(3072)
        for make in (make_vec_env, env_util.make_vec_env)
    )  # fmt: skip
    assert all(map(torch.equal, ours.policy.parameters(), theirs.policy.parameters()))
    assert np.mean([x["r"] for x in ours.ep_info_buffer]) > 1.9  # 1.5 at random
    engine = ours.env.vector_env._engine
    assert len(engine.recompiler.kernel.program.methods) == 1 and not engine.router.envs


def test_lookups_need_no_instances_and_keep_sb3s_meaning():
    def masked():
        return ActionMasker(Shelves(), Shelves.action_masks)

    ours, theirs = (make(masked, 4, seed=0) for make in (make_vec_env, env_util.make_vec_env))
    for envs in (ours, theirs):
        envs.reset()
    for ask in (
        lambda envs: envs.has_attr("action_masks"),
        lambda envs: envs.env_method("action_masks"),
        lambda envs: envs.env_method("action_masks", indices=[3, 1]),
        lambda envs: envs.get_attr("total", 2),
        lambda envs: envs.get_attr("turn"),
    ):
        ours.step(np.arange(4)), theirs.step(np.arange(4))
        assert_identical(ask(ours), ask(theirs))
        assert not ours.vector_env._engine.router.envs
    assert not ours.has_attr("misspelt")
    assert all(map(callable, ours.get_attr("action_masks")))
    with pytest.raises(TypeError, match="not callable"):
        ours.env_method("total")
    ours.env_method("counts")
    ours.env_method("counts", indices=1)
    assert ours.get_attr("asked") == [1, 2, 1, 1]
