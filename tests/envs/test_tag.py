from functools import partial

import numpy as np
import pytest

import vecgpu
from tests.agents.kernels.engines import make
from tests.agents.pool.oracle import follow
from vecgpu.envs.tag import Tag

pytestmark = pytest.mark.optimised

ID = "vecgpu/Tag-v0"


def placed(points, **kwargs):
    env = Tag(**kwargs)
    env.reset(seed=0)
    env.x[:], env.y[:] = np.transpose(points)
    return env


def nearest_by_sorting(x, y, is_in, agent, count):
    distances = np.where(is_in, np.hypot(x - x[agent], y - y[agent]), np.inf)
    distances[agent] = np.inf
    return np.argsort(distances)[:count]


@pytest.mark.slow_with("stand-in")
@pytest.mark.parametrize("teams", [(1, 4), (30, 10)])
def test_the_kernel_equals_python(engine, teams):
    settings = {"num_taggers": teams[0], "num_runners": teams[1], "max_cycles": 9}
    envs = make(engine, ID, 9 if teams[0] == 1 else 2, **settings)
    assert follow(envs, partial(Tag, **settings), 21) >= 2 * envs.num_envs


def test_the_nearest_tagger_is_paid_and_the_runner_is_out():
    points = [(0, 0), (0.2, 0), (0.13, 0), (0.8, 0.8)]
    env = placed(points, num_taggers=2, num_runners=2)
    seen, rewards, terminations, *_ = env.step(dict.fromkeys(env.agents, 0) | {"tagger_0": 2})
    assert list(rewards.values()) == [0, 1, -1, 0.01]
    assert list(terminations.values()) == [False, False, True, False]
    assert env.agents == ["tagger_0", "tagger_1", "runner_1"]
    neighbours = [[0.15, 0, 1, 1], [0.75, 0.8, 0, 1], [0] * 4, [0] * 4]
    np.testing.assert_allclose(seen["tagger_0"][3:].reshape(4, 4), neighbours, rtol=1e-6)


def test_the_world_ends_with_its_last_runner():
    env = placed([(0, 0), (0.05, 0)], num_runners=1)
    assert all(env.step(dict.fromkeys(env.agents, 0))[2].values())
    assert not env.agents


def test_nobody_leaves_the_square():
    env = Tag()
    env.reset(seed=0)
    for _ in range(60):
        seen = env.step({agent: 3 if "tagger" in agent else 4 for agent in env.agents})[0]
        assert all(env.observation_space(agent).contains(x) for agent, x in seen.items())
    assert seen["tagger_0"][1] == -1


@pytest.mark.slow
def test_a_thousand_agents_see_their_nearest_neighbours(engine):
    envs = make(engine, ID, 2, num_taggers=200, num_runners=800).as_vector_env()
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(3):
        observations, rewards, terminations, *_ = envs.step(envs.action_space.sample())
        assert rewards.reshape(2, 1000)[:, :200].sum() == terminations.sum() > 0
    x, y, is_in = envs.get_attr("x")[-1], envs.get_attr("y")[-1], envs.alive[1000:]
    for agent in np.flatnonzero(is_in):
        others = nearest_by_sorting(x, y, is_in, agent, 4)
        expected = [x[others] - x[agent], y[others] - y[agent], others < 200, np.ones(4)]
        seen = observations[1000 + agent, 3:].reshape(4, 4)
        np.testing.assert_allclose(seen.T, expected, atol=1e-6)


def test_it_draws_those_who_are_in():
    env = placed([(0, 0), (0.05, 0), (0.5, 0.5)], num_runners=2, render_mode="rgb_array")
    blue = (60, 110, 215)
    before = (env.render() == blue).all(axis=2).sum()
    env.step(dict.fromkeys(env.agents, 0))
    frame = env.render()
    assert tuple(frame[300, 300]) == (215, 60, 50)
    assert tuple(frame[130, 470]) == blue
    assert (frame == blue).all(axis=2).sum() == pytest.approx(before / 2, rel=0.1)


@pytest.mark.parametrize("kwargs", [{"num_runners": 0}, {"num_runners": 10**6}])
def test_sizes_out_of_range_are_refused(kwargs):
    with pytest.raises(ValueError, match=r"num_runners|up to 1,024"):
        vecgpu.make_parallel_vec(ID, **kwargs)
