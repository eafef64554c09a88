import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.conformance.engines import MODES, oracle
from tests.conformance.envs import ThreeSteps
from tests.parity import assert_same
from tests.wrappers.helpers import Push, assert_runs_alike, run, singly_wrapped
from vecgpu import wrappers

pytestmark = pytest.mark.gymnasium_version


@pytest.mark.parametrize("bounds", [(-0.5, 0.25), (None, 0.1), (0.2, None)], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_clipping_equals_gymnasiums(make, mode, bounds):
    ours = wrappers.ClipReward(make(Push, autoreset_mode=mode), *bounds)
    theirs = singly_wrapped(
        Push, lambda env: gym.wrappers.ClipReward(env, *bounds), autoreset_mode=mode
    )
    assert_runs_alike(ours, theirs)


def assert_same_rewards(ours, theirs):
    found, expected = run(ours, 40), run(theirs, 40)
    assert_same(*([step.rewards for step in steps] for steps in (found, expected)), 1e-5)
    assert sum(step.ended.sum() for step in expected[1:]) > 4


def test_normalising_one_copy_equals_gymnasiums_single_env_wrapper(make):
    settings = {"num_envs": 1, "max_episode_steps": 5}
    theirs = singly_wrapped(Push, lambda env: gym.wrappers.NormalizeReward(env, 0.9), **settings)
    assert_same_rewards(wrappers.NormalizeReward(make(Push, **settings), 0.9), theirs)


@pytest.mark.skipif(gym.__version__.startswith("1.2"), reason="it counts autoreset steps")
@pytest.mark.parametrize("mode", MODES[:2])
def test_normalising_equals_gymnasiums_vector_wrapper(make, mode):
    settings = {"autoreset_mode": mode, "max_episode_steps": 5}
    theirs = gym.wrappers.vector.NormalizeReward(oracle(Push, **settings), 0.9)
    assert_same_rewards(wrappers.NormalizeReward(make(Push, **settings), 0.9), theirs)


@pytest.mark.parametrize("mode", MODES)
def test_each_real_step_adds_one_discounted_sum(make, mode):
    envs = wrappers.NormalizeReward(make(ThreeSteps, autoreset_mode=mode), gamma=0.5)
    run(envs, 11 if mode is MODES[0] else 9, gym.spaces.MultiDiscrete([2] * 4))
    sums = [1, 1.5, 1] + ([1.5, 1.75, 1] if mode is MODES[0] else [1, 1.5, 1]) * 2
    assert envs.return_rms.count == pytest.approx(36, abs=1e-3)
    assert envs.return_rms.var == pytest.approx(np.var(sums), rel=1e-3)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_episode_statistics_are_those_of_the_episodes(make, mode, copy):
    settings = {"num_envs": 9, "autoreset_mode": mode, "max_episode_steps": 4}
    ours = wrappers.RecordEpisodeStatistics(make(Push, copy=copy, **settings), buffer_length=5)
    theirs = singly_wrapped(Push, gym.wrappers.RecordEpisodeStatistics, **settings)
    returns, lengths = [], []
    for found, expected in zip(*assert_runs_alike(ours, theirs, 17), strict=True):
        if found.infos and "episode" in found.infos:
            assert_same(found.infos["_episode"], expected.ended)
            assert ((found.infos["episode"]["t"] > 0) == expected.ended).all()
        if expected.ended is not None and expected.ended.any():
            episode = expected.infos.get("final_info", expected.infos)["episode"]
            np.testing.assert_allclose(found.infos["episode"]["r"], episode["r"], 1e-5, 1e-6)
            assert_same(found.infos["episode"]["l"], episode["l"])
            returns += [*episode["r"][expected.ended]]
            lengths += [*episode["l"][expected.ended]]
    assert ours.episode_count == len(returns)
    assert ours.length_queue == tuple(lengths[-5:])
    np.testing.assert_allclose(ours.return_queue, returns[-5:], 1e-5, 1e-6)
    assert len(ours.time_queue) == 5


def test_more_episodes_in_a_step_than_the_buffer_holds_keep_the_last(make):
    envs = wrappers.RecordEpisodeStatistics(make(Push, 9, max_episode_steps=1), 4)
    assert envs.return_queue == ()
    rewards = run(envs, 1)[1].rewards
    np.testing.assert_allclose(envs.return_queue, rewards[-4:], 1e-6)


def test_episode_infos_have_the_envs_own_form():
    sparse, dense = (
        wrappers.RecordEpisodeStatistics(vecgpu.make_vec(ThreeSteps, 2, info_space=space), 3, "run")
        for space in (None, "auto")
    )
    for envs, expected in ((sparse, [False] * 3 + [True]), (dense, [True] * 4)):
        infos = [envs.reset()[1], *(envs.step([0, 0])[4] for _ in range(3))]
        assert ["run" in each for each in infos] == expected
        assert list(envs.info_space) == ["count", "run"]
        assert envs.info_struct().run.l.tolist() == [3, 3]
        assert envs.info_space["run"]["r"].dtype == infos[-1]["run"]["r"].dtype


def test_a_second_recorder_with_the_same_key_is_refused():
    envs = vecgpu.make_vec(ThreeSteps, 2, info_space="auto")
    with pytest.raises(ValueError, match="stats_key"):
        wrappers.RecordEpisodeStatistics(wrappers.RecordEpisodeStatistics(envs)).reset()


@pytest.mark.parametrize(
    ("wrapper", "arguments", "message"),
    [
        (wrappers.ClipReward, (), "min_reward, max_reward or both"),
        (wrappers.ClipReward, (1, -1), "must not be above"),
        (wrappers.ClipReward, (np.nan,), "one number"),
        (wrappers.ClipReward, ([0, 1],), "one number"),
        (wrappers.NormalizeReward, (1.5,), "gamma"),
        (wrappers.RecordEpisodeStatistics, (0,), "buffer_length"),
    ],
)
def test_bad_arguments_are_refused(wrapper, arguments, message):
    with pytest.raises(ValueError, match=message):
        wrapper(vecgpu.make_vec(Push, 2, "sync"), *arguments)
