"""The defaults learn, as plain Gymnasium scores it, on every engine and kind of space."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch

import vecgpu
from tests.training import envs
from tests.training.helpers import BRIEF, assert_same_weights, train


def played(policy, env, episodes=20):
    returns = np.zeros(episodes)
    for episode in range(episodes):
        (observation, _), has_ended = env.reset(seed=episode), False
        while not has_ended:
            masks = env.action_masks() if hasattr(env, "action_masks") else None
            observation, reward, *ends, _ = env.step(policy(observation, masks))
            returns[episode], has_ended = returns[episode] + reward, any(ends)
    return returns


@pytest.mark.gymnasium_version
@pytest.mark.parametrize(
    ("id", "limits", "least"),
    [
        ("CartPole-v1", {}, 475),
        ("Acrobot-v1", {}, -120),
        ("Pendulum-v1", {"target": -200, "steps": 1e6}, -250),
    ],
)
def test_classic_control_is_solved(id, limits, least):
    policy = train(id, **limits)
    assert policy.history["steps"][-1] < 500_000
    returns = played(policy, gym.make(id), 10)
    assert np.median(returns) >= least
    ours = vecgpu.evaluate(policy, id, 10, seed=0, precision="exact", num_envs=1)
    np.testing.assert_allclose(ours.returns, returns)


# A random policy gets 4.2, -11.2, 0.3 and -4,400. The best get 10, -8.65, 1 and about -50.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "least"),
    [(envs.Catch, 8), (envs.Queue, -9.2), (envs.Errand, 0.9), (envs.Hover, -120)],
)
def test_the_same_defaults_learn_other_envs(env, least):
    assert played(train(env), env(), 50).mean() >= least


@pytest.mark.parametrize("mode", ["sync", "async", "ray"])
def test_every_engine_gives_the_kernels_weights(request, mode):
    if mode == "ray":
        request.getfixturevalue("ray_cluster")
    for id in ("CartPole-v1", envs.Queue):
        sizes = {"steps": 1024, "num_envs": 8, "num_workers": 2}
        kernel = train(id, vectorization_mode="kernel", precision="exact", **sizes)
        assert_same_weights(train(id, vectorization_mode=mode, **sizes), kernel)


class Guess(vecgpu.ArrayEnv):
    """One step, in which the action has to be the observation's sign."""

    library = "numpy"
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, random, options):
        return {"x": random.uniform(-1, 1)}, {}

    def step(self, state, actions, random):
        return state, (state["x"] > 0) == actions, True, False, {}

    def observe(self, state):
        return state["x"][:, None]


def test_an_array_env_learns():
    assert vecgpu.evaluate(train(Guess, steps=20_000), Guess, seed=0).returns.mean() > 0.95


def test_a_vector_entry_point_learns():
    policy = train("CartPole-v1", target=100, steps=2e5, vectorization_mode="vector_entry_point")
    assert played(policy, gym.make("CartPole-v1"), 5).mean() > 100


class OldQueue:
    observation_space, action_space = envs.Queue.observation_space, envs.Queue.action_space

    def __init__(self):
        self.queue = envs.Queue()

    def reset(self, seed=None):
        return self.queue.reset(seed=seed)[0]

    def step(self, action):
        observation, reward, done, _, info = self.queue.step(action)
        return observation, reward, done, info

    def action_masks(self):
        return self.queue.action_masks()


class QueueWithListInInfo(envs.QueueWithInfo):
    def shown(self, lengths):
        return lengths, {"action_mask": (lengths > 0).tolist()}


@pytest.mark.parametrize(
    "env", [envs.QueueWithInfo, envs.QueueWithList, QueueWithListInInfo, OldQueue]
)
@pytest.mark.parametrize("learner", ["simd", "torch"])
def test_masks_are_the_same_wherever_they_come_from(env, learner):
    keywords = BRIEF | {"learner": learner}
    assert_same_weights(train(env, **keywords), train(envs.Queue, **keywords))


class Dials(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (6,))
    action_space = gym.spaces.MultiDiscrete([2, 2])

    def reset(self, *, seed=None, options=None):
        return np.zeros(6, np.float32), {}

    def step(self, action):
        return np.zeros(6, np.float32), float(action[0] == 1 and action[1] == 0), True, False, {}

    def action_masks(self):
        return np.array([0, 1], np.int8), np.array([1, 0], np.int8)


def test_a_mask_for_each_choice_compiles():
    assert train(Dials, steps=1, vectorization_mode="kernel").history["returns"] == [1]


def test_masks_for_another_action_space_are_refused():
    def as_one_choice(env):
        return gym.wrappers.TransformAction(env, lambda x: divmod(x, 2), gym.spaces.Discrete(4))

    with pytest.raises(ValueError, match=r"wrapper changes to Discrete\(4\)"):
        train(Dials, wrappers=[as_one_choice], **BRIEF)


def test_masks_that_are_not_a_method_are_refused():
    with pytest.raises(TypeError, match="must be a method"):
        train(type("Fixed", (Dials,), {"action_masks": np.ones(4)}), **BRIEF)


@pytest.mark.parametrize(("count", "keywords"), [(1, {}), (3, {}), (3, {"num_envs": 1})])
def test_a_list_has_one_copy_for_each_factory(count, keywords):
    id, mode = [envs.Queue] * count, {"vectorization_mode": "sync"}
    policy = train(id, steps=1, **mode, **keywords)
    assert policy.history["steps"].tolist() == [16 * count]
    assert vecgpu.evaluate(policy, id, 5, **mode).lengths.tolist() == [6] * 5


@pytest.mark.parametrize(
    "env", [envs.Queue, envs.QueueWithList, envs.QueueWithInfo, envs.QueueWithKey]
)
@pytest.mark.parametrize("learner", ["simd", "torch"])
def test_no_masked_action_is_ever_taken(env, learner):
    policy = train(env, learner=learner, **BRIEF)
    for deterministic in (True, False):
        scores = vecgpu.evaluate(
            policy, env, 9, deterministic=deterministic, num_envs=4, vectorization_mode="sync"
        )
        assert scores.lengths.tolist() == [6] * 9


@pytest.mark.parametrize(("name", "is_masked"), [*itertools.product(envs.ACTION_SPACES, [0, 1])])
@pytest.mark.slow
def test_every_kind_of_action_is_valid(name, is_masked):
    is_masked = bool(is_masked) and "Box" not in name
    env = {
        "actions": envs.ACTION_SPACES[name],
        "is_masked": is_masked,
        "vectorization_mode": "sync",
    }
    quick = {"num_envs": 8, "hidden": (24, 16), "learning_rate": 0.01}
    policy = train(envs.Any, steps=768, observations=envs.NESTED, **quick, **env)
    assert policy.history["entropy"][-1] != policy.history["entropy"][0]
    assert vecgpu.evaluate(policy, envs.Any, 5, observations=envs.NESTED, **env).lengths.all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "axes"), [((32, 32, 3), (0, 1)), ((3, 32, 32), (1, 2)), ((2, 32, 33, 2), (1, 2))]
)
def test_images_learn_through_convolutions(shape, axes, tmp_path):
    env = {"shape": shape, "axes": axes, "max_episode_steps": 10, "vectorization_mode": "sync"}
    train(envs.Lamp, target=8, steps=20_000, num_envs=16, **env).save(tmp_path / "policy")
    policy = vecgpu.Policy.load(tmp_path / "policy")
    assert any(isinstance(x, torch.nn.Conv2d) for x in policy.to_torch().modules())
    assert vecgpu.evaluate(policy, envs.Lamp, 10, **env).returns.mean() > 9.5


@pytest.mark.slow
def test_a_wide_network_learns_in_torch():
    policy = train("CartPole-v1", target=150, steps=1e5, hidden=(256, 256))
    assert played(policy, gym.make("CartPole-v1"), 5).mean() > 150


def test_ones_own_network_is_trained_and_saved(tmp_path):
    def network():
        return torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Dropout())

    torch.manual_seed(0)
    own = network()
    before, random_state = own[0].weight.clone(), torch.get_rng_state()
    policy = train("CartPole-v1", target=60, steps=1e5, network=own, hidden=(32,))
    assert torch.equal(own[0].weight, before) and torch.equal(torch.get_rng_state(), random_state)
    assert not torch.equal(policy.to_torch().network[0].weight, before)
    policy.save(tmp_path / "policy")
    loaded = vecgpu.Policy.load(tmp_path / "policy", network())
    assert played(loaded, gym.make("CartPole-v1"), 5).mean() > 60
    with pytest.raises(ValueError, match="trained with a network of your own"):
        vecgpu.Policy.load(tmp_path / "policy")
    with pytest.raises(ValueError, match="not like the one that was trained"):
        vecgpu.Policy.load(tmp_path / "policy", torch.nn.Linear(4, 32))


@pytest.mark.slow
def test_a_policy_does_not_decay_when_training_goes_on():
    policy = train("Pendulum-v1", seed=109)  # at a steady rate, this seed ends below -400
    assert vecgpu.evaluate(policy, "Pendulum-v1", 200, seed=0).returns.mean() > -175
