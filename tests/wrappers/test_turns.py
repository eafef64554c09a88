"""The rows of a game of turns, most of which are waiting."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.adapters.games import Scramble, choice, plain_games
from tests.agents.test_turns import Dice
from tests.conformance.engines import MODES
from vecgpu import wrappers
from vecgpu.core.arrays import to_numpy

pytestmark = pytest.mark.usefixtures("stand_in")


def rows(**keywords):
    return vecgpu.make_parallel_vec(Scramble, 2, "sync", **keywords).as_vector_env()


def move(env):
    return choice(env.observe(env.agent_selection), env.legal(env.agent_selection))


@pytest.mark.parametrize("output", ["numpy", "cupy"])
@pytest.mark.parametrize("mode", MODES)
def test_statistics_are_those_of_each_agents_own_turns_and_all_its_rewards(mode, output):
    flat = rows(autoreset_mode=mode, output=output)
    envs = wrappers.RecordEpisodeStatistics(wrappers.NormalizeObservation(flat))
    envs.reset(seed=0)
    episodes, observed = [[] for _ in range(6)], to_numpy(flat.alive).sum()
    for paused in np.random.default_rng(0).random((120, 2)) < 0.3:
        actions = np.array(flat.apply(move))
        was_running = to_numpy(flat.alive).reshape(2, 3).any(axis=1)
        _, _, terminated, truncated, infos = envs.step(actions, paused=paused & was_running)
        ended = to_numpy(terminated) | to_numpy(truncated)
        for row in np.flatnonzero(ended):
            episodes[row].append(tuple(to_numpy(infos["episode"][key])[row] for key in "rl"))
        alive = to_numpy(flat.alive).reshape(2, 3)
        observed += ended.sum() + alive[~(paused & was_running)].sum()
        if mode is AutoresetMode.DISABLED:
            envs.reset(options={"reset_mask": ended & np.repeat(~alive.any(axis=1), 3)})
            observed += (~alive.any(axis=1)).sum()

    assert envs.obs_rms.count == pytest.approx(observed, abs=1e-3)
    for row, found in enumerate(episodes):
        agent, games = flat.possible_agents[row % 3], plain_games(Scramble(), row // 3)
        assert len(found) > 8
        for (total, length), game in zip(found, games, strict=False):
            assert length == len(game[agent])
            assert not length or total == sum(step.reward for step in game[agent])


@pytest.mark.parametrize("output", ["numpy", "cupy"])
@pytest.mark.parametrize("mode", MODES[:2])
def test_a_reward_after_an_agents_end_is_no_part_of_its_next_episode(mode, output):
    flat = vecgpu.make_parallel_vec(Dice, 4, "sync", autoreset_mode=mode, output=output)
    envs = wrappers.RecordEpisodeStatistics(flat.as_vector_env())
    envs.reset(seed=0)
    left, late = np.zeros((4, 3), bool), 0
    for _ in range(80):
        _, rewards, ended, _, infos = envs.step(np.ones(12, int))
        late += to_numpy(rewards)[left.ravel()].sum()
        for row in np.flatnonzero(to_numpy(ended)):  # it got 1 for each who left before it
            assert to_numpy(infos["episode"]["r"])[row] == left[row // 3].sum() - 2
        left |= to_numpy(ended).reshape(4, 3)
        left[left.all(axis=1)] = False
    assert late > 0


def test_wrappers_that_take_a_step_for_a_transition_refuse_turns():
    for wrap, fix in [
        (wrappers.NormalizeReward, "VecNormalize"),
        (lambda envs: wrappers.FrameStackObservation(envs, 2), "VecFrameStack"),
        (lambda envs: wrappers.ClipReward(envs, 1, 2), "include zero"),
    ]:
        with pytest.raises(ValueError, match=f"In a game of turns.*{fix}"):
            wrap(rows())
