"""`as_vector_env`: agents as rows."""

import gc
from functools import partial

import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from gymnasium.error import ClosedEnvironmentError
from mpe2 import simple_speaker_listener_v4

import vecgpu
from tests.agents.pool.envs import VECTOR, Script, Shifts, b_takes_a_break
from tests.agents.pool.oracle import assert_equal, at, reported
from tests.conformance.engines import MODES, on_host

pytestmark = pytest.mark.gymnasium_version

STAY = np.zeros(6, int)


@pytest.mark.slow
@pytest.mark.parametrize("is_continuous", [False, True])
def test_rows_padding_and_indicator_are_supersuits(make_local, is_continuous):
    keywords = {"max_cycles": 4, "continuous_actions": is_continuous}
    envs = make_local("mpe/simple_speaker_listener_v4", autoreset_mode="SameStep", **keywords)
    flat = envs.as_vector_env(agent_indicator=True)
    theirs = []
    for _ in range(2):
        env = simple_speaker_listener_v4.parallel_env(**keywords)
        env = supersuit.pad_action_space_v0(supersuit.pad_observations_v0(env))
        theirs.append(supersuit.pettingzoo_env_to_vec_env_v1(supersuit.agent_indicator_v0(env)))
    assert isinstance(flat, vecgpu.VecEnv)
    assert flat.single_action_space == theirs[0].action_space
    expected = [own.reset(seed=7 + world)[0] for world, own in enumerate(theirs)]
    assert_equal(flat.reset(seed=7)[0], np.concatenate(expected))
    flat.action_space.seed(0)
    for _ in range(9):
        actions = flat.action_space.sample()
        *results, infos = flat.step(actions)
        *expected, told = zip(theirs[0].step(actions[:2]), theirs[1].step(actions[2:]), strict=True)
        for ours, own in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours, np.concatenate(own), rtol=1e-6)
        assert results[0] in flat.observation_space
        for row in np.flatnonzero(results[3]):
            assert_equal(infos["final_obs"][row], told[row // 2][row % 2]["terminal_observation"])


def unpadded(row, like):
    """The part of a row that an agent's own value fills. The rest must be zero."""
    if isinstance(row, dict):
        return {key: unpadded(part, like[key]) for key, part in row.items()}
    if not np.ndim(row):
        return row
    own = row[tuple(map(slice, np.shape(like)))]
    assert np.count_nonzero(own) == np.count_nonzero(row)
    return own


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("device", [None, "cpu"])
def test_each_row_is_one_agent_of_one_world(make, mode, device):
    envs, other = (make(Shifts, 3, autoreset_mode=mode, device=device) for _ in range(2))
    flat, agents = other.as_vector_env(), envs.possible_agents
    envs.reset(seed=1), flat.reset(seed=1)
    rng = np.random.default_rng(0)
    for _ in range(30):
        actions = rng.integers(1, 3, 9)
        *by_agent, infos = on_host(envs.step({a: actions[i::3] for i, a in enumerate(agents)}))
        *rows, row_infos = on_host(flat.step(actions))
        by_agent.append(on_host(envs.alive)), rows.append(on_host(flat.alive))
        left = rows[2] | rows[3]
        for row in range(9):
            world, agent = row // 3, agents[row % 3]
            pairs = [(at(x, row), at(y[agent], world)) for x, y in zip(rows, by_agent, strict=True)]
            pairs.append((reported(row_infos, row), reported(infos[agent], world)))
            if mode.value == "SameStep" and left[row]:
                ours, own = row_infos, infos[agent]
                pairs.append((at(ours["final_obs"], row), at(own["final_obs"], world)))
                pairs.append(
                    (reported(ours["final_info"], row), reported(own["final_info"], world))
                )
            for ours, own in pairs:
                assert_equal(unpadded(ours, own), own)
        if mode.value == "SameStep":
            assert_equal(row_infos.get("_final_obs", np.zeros(9, bool)), left)
        if mode.value == "Disabled" and left.any():
            flat.reset(options={"reset_mask": left})
            if (ended := sum(envs.alive.values()) == 0).any():
                envs.reset(options={"reset_mask": ended})
    assert flat.info_space["legal"].shape == (5,)


def test_a_row_ends_once_for_each_life_and_waits_in_between(make):
    def b_falls(env, results):
        if env.clock == 2:
            b_takes_a_break(env, results)

    flat = make(Script, 1, change=b_falls, length=4, autoreset_mode="SameStep").as_vector_env()
    flat.reset()
    history = []
    for _ in range(4):
        *results, infos = flat.step(STAY[:3])
        last = infos.get("final_obs", [None] * 3)[1]
        own = [x[1] for x in (results[0][:, 0], *results[1:], flat.alive)]
        history.append((*own, None if last is None else last[0]))
    assert history == [
        (2, 1, False, False, True, None),
        (3, 1, True, False, False, 3),
        (0, 0, False, False, False, None),
        (1, 0, False, False, True, None),
    ]
    assert results[3].tolist() == [True, False, True]


def test_rows_and_agents_are_views_of_one_array(make):
    envs = make(Script, copy=False)
    flat = envs.as_vector_env()
    flat.reset()
    rows, by_agent = flat.step(STAY), envs.step({agent: [0, 0] for agent in "abc"})
    for array, views in zip(rows[:4], by_agent[:4], strict=True):
        assert array.flags.c_contiguous
        assert all(np.shares_memory(array, view) for view in views.values())


def test_a_padded_choice_means_the_agents_first_and_others_are_refused(make):
    acted = [spaces.Discrete(5), spaces.Discrete(2, start=1), spaces.Discrete(3)]
    envs = make(Script, 1, acted=acted)
    flat = envs.as_vector_env()
    flat.reset()
    for bad, message in ((5, "out of range"), (3.5, "fractional"), (-1, "out of range")):
        with pytest.raises(ValueError, match=f"'b'.*{message}"):
            flat.step([0, bad, 0])
    given = np.array([4, 4, 4])
    flat.step(given)
    assert envs.get_attr("received") == ({"a": 4, "b": 1, "c": 0},)
    assert given.tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    "observed",
    [
        [spaces.Box(1, 2, (2, 3)), spaces.Box(-5, -4, (3, 2)), spaces.Box(1, 2, (1, 1))],
        [spaces.Box(0, 255, (4, 4, channels), np.uint8) for channels in (1, 3, 3)],
        [spaces.Box(-1, 0, ())] * 3,
        [spaces.Discrete(2, start=-1), spaces.Discrete(4, start=2), spaces.Discrete(1)],
        [spaces.Tuple([spaces.MultiDiscrete([2] * n, start=[3] * n)]) for n in (1, 2, 3)],
        [spaces.Dict(z=spaces.MultiBinary(n)) for n in (1, 2, 3)],
    ],
    ids=["planes", "pictures", "scalars", "discrete", "tuple", "dict"],
)
def test_padded_and_marked_observations_are_in_their_space(make, observed):
    def observe(agent, clock):
        return observed["abc".index(agent)].sample()

    envs = make(Script, observed=observed, observe=observe, copy=False)
    plain, marked = envs.as_vector_env(), envs.as_vector_env(agent_indicator=True)
    assert plain.reset()[0] in plain.observation_space
    shown = plain.step(STAY)[0]
    rows = marked.step(STAY)[0]
    assert rows in marked.observation_space
    if isinstance(observed[0], spaces.Discrete):
        assert (rows % 3).tolist() == [0, 1, 2] * 2
        assert_equal(rows // 3, shown)
        return
    if isinstance(observed[0], spaces.Box):
        assert_equal(rows[..., :-3].reshape(shown.shape), shown)
        marks = rows[..., -3:].reshape(6, -1, 3).min(axis=1)
    else:
        marks = rows["agent_indicator" if isinstance(rows, dict) else -1]
    assert_equal(marks > 0, np.tile(np.eye(3), (2, 1)))


def test_spaces_that_padding_cannot_join_are_refused(make):
    envs = make(Script, observed=[VECTOR, VECTOR, spaces.Discrete(9)])
    with pytest.raises(TypeError, match=r"'a' observes Box.* and 'c' observes Discrete\(9\)"):
        envs.as_vector_env()


def test_seeds_are_by_world_however_they_are_given(make):
    flat = make(Shifts).as_vector_env()
    first = flat.reset(seed=4)[0]
    for seed in ([4, 5], np.array([4, 0, 0, 5, 0, 0])):
        assert_equal(flat.reset(seed=seed)[0], first)
    assert (first[7][0][0] != first[7][0][3]).any()


def test_a_world_cannot_be_reset_in_part(make):
    flat = make(Script).as_vector_env()
    flat.reset(), flat.step(STAY)
    with pytest.raises(ValueError, match=r"world 1.*rows, 3 to 5"):
        flat.reset(options={"reset_mask": np.arange(6) > 3})
    assert (
        flat.reset(options={"reset_mask": np.arange(6) > 2})[0][:, 0].tolist() == [2] * 3 + [1] * 3
    )


def test_attributes_are_given_by_row_and_belong_to_worlds(make):
    envs = make([partial(Shifts, pay=1.0), partial(Shifts, pay=2.0)])
    flat = envs.as_vector_env()
    assert flat.get_attr("pay") == (1, 1, 1, 2, 2, 2)
    flat.set_attr("pay", [3, 3, 3, 4, 4, 4])
    with pytest.raises(ValueError, match="rows of world 1"):
        flat.set_attr("pay", [5, 5, 5, 5, 5, 6])
    assert flat.apply(lambda env: env.pay, [5, 0, 4]) == (4, 3, 4)
    flat.reset()
    assert flat.render() == ("clock 1",) * 6


def test_views_share_one_life(make):
    envs = make(Shifts)
    flat = envs.as_vector_env()
    flat.reset(seed=0)
    assert envs.info_struct().tall.fresh.all()
    envs.step({agent: [1, 1] for agent in envs.possible_agents})
    assert flat.info_struct().clock[0] == 2
    del flat
    gc.collect()
    envs.reset()
    envs.as_vector_env().close()
    with pytest.raises(ClosedEnvironmentError):
        envs.reset()
