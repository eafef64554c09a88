"""Returns, normalisation and advantages, against Gymnasium's wrappers and plain loops."""

import gymnasium as gym
import numpy as np
import pytest

from tests.training.envs import Any, Hover
from tests.training.helpers import ppo_of, train


@pytest.mark.parametrize("learner", ["simd", "torch"])
@pytest.mark.parametrize("steps", [1, 13])
def test_advantages_bootstrap_truncations_and_stop_at_every_end(learner, steps):
    sizes = {"num_envs": 40, "rollout_steps": steps, "gamma": 0.9, "gae_lambda": 0.8}
    ppo = ppo_of(Any, vectorization_mode="sync", normalize_rewards=False, learner=learner, **sizes)
    rewards, values, terminated, truncated, targets, normalised = (
        np.asarray(getattr(ppo.rollouts[0], name))
        for name in ("rewards", "values", "terminated", "truncated", "targets", "advantages")
    )
    assert terminated.any() and (truncated & ~terminated).any()
    ended, expected = terminated | truncated, np.zeros((steps + 1, 40))
    for step in reversed(range(steps)):
        for copy in np.flatnonzero(~ended[step]):
            later = 0 if terminated[step + 1, copy] else values[step + 1, copy]
            expected[step, copy] = rewards[step, copy] + 0.9 * later - values[step, copy]
            if not ended[step + 1, copy]:
                expected[step, copy] += 0.9 * 0.8 * expected[step + 1, copy]
    is_step = ~ended[:-1]
    expected = expected[:-1][is_step]
    np.testing.assert_allclose((targets - values[:-1])[is_step], expected, atol=1e-5)
    standard = (expected - expected.mean()) / expected.std()
    np.testing.assert_allclose(normalised[is_step], standard, atol=1e-5)


@pytest.mark.parametrize("learner", ["simd", "torch"])
@pytest.mark.parametrize(("copies", "kept"), [(8, 8), (70, 1)])
def test_the_mean_return_is_over_each_copys_latest_episodes(learner, copies, kept):
    recorders = []

    def recorded(env):
        recorders.append(gym.wrappers.RecordEpisodeStatistics(env, kept))
        return recorders[-1]

    def compare(update):
        returns = [x for env in recorders for x in env.return_queue]
        lengths = [x for env in recorders for x in env.length_queue]
        assert update.returns == pytest.approx(np.mean(returns), 1e-5)
        assert update.lengths == pytest.approx(np.mean(lengths))

    env = {"wrappers": [recorded], "vectorization_mode": "sync", "num_envs": copies}
    policy = train(Any, steps=copies * 16 * 6, callback=compare, learner=learner, **env)
    assert len(policy.history["returns"]) == 6


def test_observations_are_normalised_by_all_that_were_seen():
    seen = []
    keep = lambda update: seen.append(update._run.ppo.rollouts[0].features[1:].copy())  # noqa: E731
    policy = train(Hover, steps=5000, callback=keep)
    rows = np.reshape(seen, (-1, 3)).astype(float)
    np.testing.assert_allclose(policy._weights["mean"], rows.mean(0), 1e-6)
    np.testing.assert_allclose(policy._weights["scale"], 1 / rows.std(0), 1e-5)


def test_observations_are_not_clipped_without_normalisation():
    policy = train(Hover, steps=1, normalize_observations=False, hidden=())
    near, far = policy([[20, 0, 0], [40, 0, 0]])
    assert abs(near - far) > 1


def test_the_scale_of_rewards_does_not_matter():
    def run(factor):
        scaled = [lambda env: gym.wrappers.TransformReward(env, lambda x: factor * x)]
        return train(Any, steps=512, num_envs=8, vectorization_mode="sync", wrappers=scaled)

    small, large = run(1), run(1024)
    np.testing.assert_allclose(small.history["value_loss"], large.history["value_loss"], 1e-4)


def test_copies_that_end_together_are_spread_out():
    ends = []
    count = lambda update: ends.append(int(update._run.ppo.rollouts[0].ended[1:].sum()))  # noqa: E731
    policy = train(Hover, steps=30 * 1024, callback=count)
    assert max(ends[:8]) == 64
    assert min(ends[-12:]) > 0 and max(ends[-12:]) < 32
    assert set(policy.history["lengths"][8:]) == {100}  # no episode that was cut short counts
