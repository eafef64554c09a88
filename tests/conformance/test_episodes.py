import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from tests.conformance.engines import MODES, each_array, on_host, oracle
from tests.conformance.envs import Echo, ThreeSteps, Walk
from tests.parity import assert_same, run_side_by_side

pytestmark = [pytest.mark.optimised, pytest.mark.slow_with("async")]

STAY = np.zeros(4, np.int64)
SOME = np.array([False, True, False, True])


@pytest.mark.gymnasium_version
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_trajectories_equal_gymnasiums(engine, mode, copy):
    settings = {"num_envs": 19, "max_episode_steps": 9, "autoreset_mode": mode}
    ours, theirs = engine.make(Walk, copy=copy, **settings), oracle(Walk, **settings)
    assert min(run_side_by_side(ours, theirs, 40)) > 5
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space


@pytest.mark.parametrize("num_envs", [1, 129])
def test_any_number_of_copies_works(engine, num_envs):
    run_side_by_side(engine.make(Echo, num_envs), oracle(Echo, num_envs), 2)


@pytest.mark.parametrize("steps_before_reset", [3, 5])
def test_a_reset_restarts_the_time_limit_and_cancels_an_autoreset(engine, steps_before_reset):
    envs = engine.make("CartPole-v1", max_episode_steps=5)
    envs.reset(seed=0)
    for step in range(steps_before_reset):
        envs.step(STAY + step % 2)
    envs.reset()
    results = [envs.step(STAY + step % 2) for step in range(5)]
    assert [result[1].tolist() for result in results] == [[1.0] * 4] * 5
    assert [result[3].tolist() for result in results] == [[False] * 4] * 4 + [[True] * 4]


def test_falling_on_the_last_allowed_step_terminates_and_truncates(engine):
    single, steps = gym.make("CartPole-v1"), 1
    single.reset(seed=0)
    while not single.step(0)[2]:
        steps += 1
    envs = engine.make("CartPole-v1", 1, max_episode_steps=steps)
    envs.reset(seed=0)
    flags = [np.concatenate(envs.step([0])[2:4]).tolist() for _ in range(steps)]
    assert flags == [[False, False]] * (steps - 1) + [[True, True]]


def test_final_values_survive_an_env_that_reuses_its_array(engine):
    engine.needs_separate_copies()
    envs = engine.make(ThreeSteps, autoreset_mode=AutoresetMode.SAME_STEP)
    envs.reset()
    observations, *_, infos = [envs.step(STAY) for _ in range(3)][-1]
    assert observations.tolist() == [[0]] * 4
    assert np.stack(infos["final_obs"]).tolist() == [[3]] * 4
    assert infos["final_info"]["count"].tolist() == [[3]] * 4


@pytest.mark.parametrize("mode", MODES)
def test_three_step_episodes_return_three(engine, mode):
    envs = engine.make(ThreeSteps, autoreset_mode=mode)
    envs.reset()
    for episode in range(3):
        if episode and mode is AutoresetMode.NEXT_STEP:
            assert not np.any(envs.step(STAY)[1:4])
        results = [envs.step(STAY) for _ in range(3)]
        assert sum(result[1] for result in results).tolist() == [3] * 4
        assert [result[2].tolist() for result in results] == [[False] * 4] * 2 + [[True] * 4]
        if mode is AutoresetMode.DISABLED:
            envs.reset(options={"reset_mask": results[-1][2]})


@pytest.mark.gymnasium_version
def test_each_vector_env_reports_its_own_autoreset_mode(engine):
    made = [engine.make("CartPole-v1", autoreset_mode=mode) for mode in MODES]
    assert [envs.metadata["autoreset_mode"] for envs in made] == MODES
    assert [envs.autoreset_mode for envs in made] == MODES


def test_stepping_an_ended_copy_without_autoreset_raises(engine):
    envs = engine.make(ThreeSteps, autoreset_mode=AutoresetMode.DISABLED)
    envs.reset()
    for _ in range(3):
        envs.step(STAY)
    envs.reset(options={"reset_mask": np.array([True, True, False, True])})
    with pytest.raises(ResetNeeded, match=r"copy 2 has ended.*reset_mask"):
        envs.step(STAY)
    envs.reset()
    assert envs.step(STAY)[0].tolist() == [[1]] * 4


def test_unseeded_copies_all_differ(engine):
    starts = [engine.make(Walk, 8).reset()[1]["start"] for _ in range(2)]
    assert len(set(np.concatenate(starts))) == 16


def test_reseeding_repeats_a_run(engine):
    envs = engine.make(Walk)
    runs = [[envs.reset(seed=5), *(envs.step(STAY + 1) for _ in range(12))] for _ in range(2)]
    assert_same(*runs)


@pytest.mark.parametrize(
    ("seed", "plain"),
    [
        (np.int32(7), 7),
        (np.array(7), 7),
        (None, None),
        ([9, 3, 3, 0], [9, 3, 3, 0]),
        ((9, None, np.uint8(3), None), [9, None, 3, None]),
        (np.arange(4)[::-1], [3, 2, 1, 0]),
        (range(4), 0),
        *((seed, seed) for seed in (2**32 - 2, 2**63 - 5, 2**63 - 2, 2**64 - 2, 2**200)),
        ([2**63 - 1, 2**64, None, 1], [2**63 - 1, 2**64, None, 1]),
    ],
    ids=str,
)
def test_seeds_of_every_form_start_gymnasiums_streams(engine, seed, plain):
    ours, theirs = engine.make(Walk), oracle(Walk)
    ours.reset(seed=1), theirs.reset(seed=1)
    assert_same(ours.reset(seed=seed), theirs.reset(seed=plain))
    for _ in range(8):
        assert_same(ours.step(STAY + 1), theirs.step(STAY + 1))
    if engine.mode != "vector_entry_point":
        assert ours.np_random_seed == theirs.np_random_seed


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"seed": -1}, ValueError, "negative"),
        ({"seed": [1, 2, 3, -4]}, ValueError, "negative"),
        ({"seed": 1.5}, TypeError, "integer"),
        ({"seed": "1"}, TypeError, "integer"),
        ({"seed": [1, 2]}, ValueError, "each of the 4 copies"),
        ({"options": {"reset_mask": [1, 0, 0, 1]}}, TypeError, "bool"),
        ({"options": {"reset_mask": SOME[:3]}}, ValueError, r"\(4,\).*\(3,\)"),
        ({"options": {"reset_mask": SOME & False}}, ValueError, "at least one"),
    ],
    ids=str,
)
def test_a_bad_reset_changes_nothing(engine, arguments, error, message):
    ours, theirs = engine.make(Walk), oracle(Walk)
    ours.reset(seed=1), theirs.reset(seed=1)
    with pytest.raises(error, match=message):
        ours.reset(**arguments)
    assert_same(ours.step(STAY), theirs.step(STAY))


def test_options_reach_the_reset_but_not_later_autoresets(engine):
    ours, theirs = engine.make(Walk), oracle(Walk)
    result = ours.reset(seed=2, options={"x": 1.75})
    assert result[1]["start"].tolist() == [1.75] * 4
    assert_same(result, theirs.reset(seed=2, options={"x": 1.75}))
    for _ in range(8):
        assert_same(ours.step(STAY + 1), theirs.step(STAY + 1))


@pytest.mark.gymnasium_version
@pytest.mark.parametrize("extra", [{}, {"x": 0.5}], ids=str)
@pytest.mark.parametrize("seed", [None, 40])
@pytest.mark.parametrize("mode", MODES)
def test_a_mask_resets_only_its_copies(engine, mode, seed, extra):
    if mode is not AutoresetMode.DISABLED:
        engine.needs_separate_copies()
    settings = {"autoreset_mode": mode, "max_episode_steps": 2 if mode is MODES[0] else 3}
    ours, theirs = engine.make(Walk, **settings), oracle(Walk, **settings)
    ours.reset(seed=3), theirs.reset(seed=3)
    for _ in range(2):
        ours.step(STAY), theirs.step(STAY)
    options = {"reset_mask": SOME, **extra}
    assert_same(
        ours.reset(seed=seed, options=options), theirs.reset(seed=seed, options={**options})
    )
    assert options.keys() == {"reset_mask", *extra}
    assert_same(ours.step(STAY), theirs.step(STAY))


@pytest.mark.parametrize("extra", [{}, {"x": 0.5}], ids=str)
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("output", ["numpy", "torch", "cupy"])
def test_a_masked_reset_ignores_what_the_caller_did_to_results(engine, output, copy, extra):
    settings = {"autoreset_mode": AutoresetMode.DISABLED}
    ours, theirs = engine.make(Walk, output=output, copy=copy, **settings), oracle(Walk, **settings)
    ours.reset(seed=3), theirs.reset(seed=3)
    result, _ = ours.step(STAY), theirs.step(STAY)
    for mask in (SOME, ~SOME):
        for array in each_array(result):
            array[...] = 1
        result = ours.reset(options={"reset_mask": engine.tensor(mask), **extra})
        assert_same(on_host(result[0]), theirs.reset(options={"reset_mask": mask, **extra})[0])


def test_the_first_reset_must_be_of_every_copy(engine):
    envs = engine.make(Walk)
    with pytest.raises(ResetNeeded, match="reset"):
        envs.step(STAY)
    with pytest.raises(ResetNeeded, match="without a reset_mask"):
        envs.reset(options={"reset_mask": SOME})


class Configured(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, config):
        self.config = config

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.config["pay"], False, False, {}


def test_the_next_step_sees_a_changed_config(engine):
    engine.needs_separate_copies()
    config = {"pay": 1.0}
    envs = engine.make(Configured, config=config)
    envs.reset()
    for pay in (1.0, 2.5, -3.0):
        config["pay"] = pay
        assert envs.step(STAY)[1].tolist() == [pay] * 4
