"""Large batches are split over threads, read actions in place, and are copied by the kernel."""

import threading

import gymnasium as gym
import numpy as np
import pytest
import torch

import vecgpu
from tests.parity import assert_same

pytestmark = pytest.mark.optimised

LARGE = 40_003


class Noisy(gym.Env):
    """It draws in the lanes, and now and then leaves them afterwards."""

    observation_space = action_space = gym.spaces.Box(-9, 9, (5,), np.float32)

    def __init__(self):
        self.visits = np.zeros(40, np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 5).astype(np.float32), {}

    def step(self, action):
        noise = self.np_random.uniform(-1, 1, 5)
        if noise[0] > 0.5:
            self.visits[self.np_random.integers(40)] += 1
        seen = (action / 2 + noise).astype(np.float32)
        return seen, float(self.np_random.integers(7)), bool(noise[1] > 0.9), False, {}


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_observations_fed_back_as_actions_give_what_python_gives(mode, copy):
    large = vecgpu.make_vec(Noisy, LARGE, "kernel", autoreset_mode=mode, copy=copy, num_workers=3)
    python = vecgpu.make_vec(Noisy, 40, "sync", autoreset_mode=mode)
    ours, theirs = large.reset(seed=0), python.reset(seed=LARGE - 40)
    for _ in range(25):
        ours, theirs = large.step(ours[0]), python.step(theirs[0])
        assert_same([part[-40:] for part in ours[:4]], theirs[:4])


@pytest.mark.slow
@pytest.mark.parametrize("device", [None, "cpu"])
def test_results_are_the_callers_own(device):
    envs, twin = (vecgpu.make_vec("CartPole-v1", LARGE, device=device) for _ in range(2))
    envs.reset(seed=0), twin.reset(seed=0)
    actions, kept = np.ones(LARGE, int), []
    for _ in range(12):
        kept.append((envs.step(actions)[:4], [x.tolist() for x in twin.step(actions)[:4]]))
    assert all([x.tolist() for x in results] == expected for results, expected in kept)
    kept[-1][0][0][:] = 7
    seen, _ = envs.reset(options={"reset_mask": np.arange(LARGE) == 0})
    assert seen[1:].tolist() == kept[-1][1][0][1:]


def test_every_form_of_actions_is_checked_before_a_copy_moves():
    envs = vecgpu.make_vec("CartPole-v1", LARGE * 2)
    envs.reset(seed=0)
    before = envs.state_arrays["state"].copy()
    bad = np.where(np.arange(LARGE * 2) == LARGE * 2 - 2, 2, 1)
    for actions in (bad, bad.repeat(2)[::2], bad.tolist(), torch.tensor(bad), bad.astype("f4")):
        with pytest.raises(ValueError, match=f"copy {LARGE * 2 - 2}"):
            envs.step(actions)
    assert np.array_equal(envs.state_arrays["state"], before)


def test_a_bad_action_that_is_ignored_changes_nothing():
    envs, twin = (vecgpu.make_vec("CartPole-v1", LARGE) for _ in range(2))
    envs.reset(seed=0), twin.reset(seed=0)
    ended, count = np.zeros(LARGE, bool), 0
    for _ in range(12):
        results = envs.step(np.where(ended, 5, 1))
        assert_same(results[:4], twin.step(np.ones(LARGE, int))[:4])
        count, ended = count + ended.sum(), results[2]
    assert count > LARGE / 2


def test_python_threads_can_step_batches_of_one_kernel_at_once():
    def run(totals, num_workers):
        envs = vecgpu.make_vec("CartPole-v1", 5000, num_workers=num_workers)
        envs.reset(seed=0)
        start.wait()
        totals.append([envs.step(np.ones(5000, int))[0].sum() for _ in range(200)])

    start, expected, found = threading.Barrier(1), [], []
    run(expected, 1)
    start = threading.Barrier(3)
    threads = [threading.Thread(target=run, args=(found, 4)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == expected * 3


@pytest.mark.parametrize("as_given", [np.asarray, torch.from_numpy])
def test_actions_that_are_views_of_the_results_are_read_before_the_step(as_given):
    class Echo(gym.Env):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        action_space = gym.spaces.Box(-np.inf, np.inf, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.np_random.random(2, np.float32), {}

        def step(self, action):
            return np.array([action[0], -1], np.float32), 0.0, False, False, {}

    envs = vecgpu.make_vec(Echo, LARGE, "kernel", copy=False)
    actions = envs.reset(seed=0)[0].reshape(-1, 1)[:LARGE]
    expected = actions[:, 0].tolist()
    assert envs.step(as_given(actions))[0][:, 0].tolist() == expected


def test_tensors_that_only_look_plain_are_read_by_value():
    envs, twin = (vecgpu.make_vec("Pendulum-v1", LARGE) for _ in range(2))
    envs.reset(seed=0), twin.reset(seed=0)
    torques = torch.linspace(-2, 2, 2 * LARGE)[:, None]
    last = torques[LARGE:]
    for actions in (last, torques[::2], last._neg_view(), last.double(), last.view(torch.int32)):
        assert_same(envs.step(actions)[:4], twin.step(actions.tolist())[:4])
