"""The built-in MPE kernels against mpe2."""

import importlib
import sys
from functools import partial

import numpy as np
import pettingzoo
import pytest

import vecgpu
from tests.agents.kernels.engines import make
from tests.agents.pool.oracle import follow
from vecgpu.envs.mpe import SCENARIOS

pytestmark = pytest.mark.optimised

NAMES = [id.removeprefix("mpe/").replace("-", "_") for id in SCENARIOS]
SPREAD = "mpe/simple_spread_v4"


def mpe2(name, **kwargs):
    return partial(importlib.import_module(f"mpe2.{name}").parallel_env, **kwargs)


def own_class(name):
    return SCENARIOS["mpe/" + "-".join(name.rsplit("_", 1))]


@pytest.mark.slow_with("stand-in", "True")
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_trajectories_equal_mpe2s_across_resets(engine, name, continuous):
    settings = {"autoreset_mode": "SameStep", "info_space": "auto"}
    envs = make(engine, f"mpe/{name}", 9, continuous_actions=continuous, **settings)
    theirs = mpe2(name, continuous_actions=continuous)
    single = theirs()
    assert envs.possible_agents == single.possible_agents
    assert envs.metadata["name"] == name
    for agent in envs.possible_agents:
        assert envs.single_observation_space(agent) == single.observation_space(agent)
        assert envs.single_action_space(agent) == single.action_space(agent)
    assert follow(envs, theirs, 52, tolerance=1e-5) == 18


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("simple_spread_v4", {"N": 1}),
        ("simple_tag_v4", {"num_good": 2, "num_adversaries": 7, "num_obstacles": 0}),
    ],
)
def test_other_numbers_of_agents_equal_mpe2s(engine, name, kwargs):
    envs = make(engine, f"mpe/{name}", 2, max_cycles=12, **kwargs)
    assert follow(envs, mpe2(name, max_cycles=12, **kwargs), 20, tolerance=1e-5) == 2


@pytest.mark.parametrize("local_ratio", [0.5, 0.9])
def test_a_collision_costs_each_agent_what_mpe2_says(local_ratio):
    envs = vecgpu.make_parallel_vec(SPREAD, 16, local_ratio=local_ratio)
    single = mpe2("simple_spread_v4", local_ratio=local_ratio)()
    envs.reset(seed=0)
    single.reset(seed=0)
    places = np.array([[0.0, 0.0], [0.1, 0.05], [0.9, 0.9]])
    envs.state_arrays["positions"][0] = places
    for agent, place in zip(single.unwrapped.world.agents, places, strict=True):
        agent.state.p_pos = place.copy()
    paid = []
    for _ in range(3):
        expected = single.step(dict.fromkeys(single.agents, 0))[1]
        rewards = envs.step({agent: [0] * 16 for agent in single.agents})[1]
        paid.append([rewards[agent][0] for agent in expected])
        np.testing.assert_allclose(paid[-1], list(expected.values()), atol=1e-12)
    assert paid[0][2] - paid[0][0] == pytest.approx(local_ratio)


def test_prey_that_runs_away_pays_as_in_mpe2():
    envs, single = vecgpu.make_parallel_vec("mpe/simple_tag_v4", 8), mpe2("simple_tag_v4")()
    envs.reset(seed=0)
    single.reset(seed=0)
    for _ in range(25):
        expected = single.step(dict.fromkeys(single.agents, 2))[1]["agent_0"]
        rewards = envs.step({agent: [2] * 8 for agent in envs.possible_agents})[1]
        assert rewards["agent_0"][0] == pytest.approx(expected, abs=1e-9)
    assert expected == -10


def test_continuous_actions_are_clipped_as_in_mpe2():
    ours, theirs = (
        x(continuous_actions=True)
        for x in (own_class("simple_reference_v3"), mpe2("simple_reference_v3"))
    )
    actions = dict.fromkeys(ours.possible_agents, np.linspace(-1, 3, 15, dtype=np.float32))
    for env in (ours, theirs):
        env.reset(seed=0)
        env.step(actions)
    np.testing.assert_allclose(ours.state(), theirs.state())


@pytest.mark.parametrize("name", NAMES)
def test_frames_look_like_mpe2s(name):
    frames = []
    for env in (x(render_mode="rgb_array") for x in (own_class(name), mpe2(name))):
        env.reset(seed=1)
        for _ in range(5):
            env.step(dict.fromkeys(env.agents, 2))
        frames.append(env.render()[:600].astype(int))  # mpe2 writes speech below that
    # Rims may be a pixel off, so only pixels amid their own colour are compared.
    ours, theirs = frames
    shifted = [np.roll(theirs, (y, x), (0, 1)) for y in (-2, 0, 2) for x in (-2, 0, 2)]
    is_inside = (np.array(shifted) == theirs).all(axis=(0, 3)) & theirs.any(axis=2)
    assert (theirs[is_inside] != 255).any()
    assert (abs(ours - theirs)[is_inside] > 1).any(axis=1).sum() < 20


def test_a_kernel_draws_each_world():
    envs = vecgpu.make_parallel_vec("mpe/simple_v3", 3, render_mode="rgb_array")
    single = own_class("simple_v3")(render_mode="rgb_array")
    envs.reset(seed=0)
    single.reset(seed=2)
    envs.step({"agent_0": [0, 0, 0]})
    np.testing.assert_array_equal(envs.render()[2], single.render())


def test_a_window_falls_back_to_mpe2():
    with pytest.warns(vecgpu.FallbackWarning, match="window"):
        envs = vecgpu.make_parallel_vec(SPREAD, 2, render_mode="human")
    assert type(envs.envs[0].unwrapped).__module__.startswith("mpe2.")


def test_tag_takes_what_mpe2_does_at_the_edges():
    kwargs = {"num_adversaries": 0, "num_obstacles": 0, "max_cycles": float("inf")}
    envs = vecgpu.make_parallel_vec("mpe/simple_tag_v4", 2, "kernel", **kwargs)
    assert follow(envs, mpe2("simple_tag_v4", **kwargs), 30, tolerance=1e-5) == 0


def test_a_default_is_supported_and_a_misspelt_keyword_is_an_error():
    assert vecgpu.make_parallel_vec(SPREAD, curriculum=False).vectorization_mode == "kernel"
    with pytest.raises(TypeError, match="max_cycle"):
        vecgpu.make_parallel_vec(SPREAD, max_cycle=50)
    with pytest.raises(TypeError, match="agents_collide"):
        vecgpu.make_parallel_vec("mpe/simple_v3", agents_collide=True)
    with pytest.raises(ValueError, match="local_ratio"):
        vecgpu.make_parallel_vec(SPREAD, local_ratio=2)


def test_the_kernels_do_with_an_mpe2_that_registers_no_ids(monkeypatch):
    importlib.import_module("mpe2")
    for registry in (pettingzoo.parallel_registry, pettingzoo.aec_registry):
        for id in [id for id in registry if id.startswith("mpe/")]:
            monkeypatch.delitem(registry, id)
    assert vecgpu.make_parallel_vec(SPREAD).vectorization_mode == "kernel"
    with pytest.raises(ImportError, match=r"needs mpe2 1\.2 or later"):
        vecgpu.make_parallel_vec(SPREAD, 1, "sync")


def test_the_kernels_do_without_mpe2(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpe2", None)
    assert vecgpu.make_parallel_vec(SPREAD).vectorization_mode == "kernel"
