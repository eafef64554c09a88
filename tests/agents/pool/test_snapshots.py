"""Snapshots, pickles and copies of Python worlds."""

import copy
import pickle
from functools import partial

import pytest
import supersuit

import vecgpu
from tests.agents.pool.envs import Script, Shifts
from tests.conformance.engines import on_host
from tests.parity import assert_same


def play(envs, steps=12):
    actions = {agent: [1] * envs.num_envs for agent in envs.possible_agents}
    return on_host([(envs.alive, envs.step(actions)[:4]) for _ in range(steps)])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_snapshot_replays_in_any_python_mode(make_any, mode):
    settings = {"autoreset_mode": mode, "max_episode_steps": 4}
    envs = make_any(Shifts, 5, **settings)
    envs.reset(seed=0), play(envs, 4)
    assert not all(own.all() for own in envs.alive.values())
    saved = pickle.loads(pickle.dumps(envs.state_dict()))
    expected = play(envs)
    for other in (envs, vecgpu.make_parallel_vec(Shifts, 5, "sync", **settings)):
        other.load_state_dict(saved)
        assert_same(play(other), expected)


def test_mpe2_and_its_wrappers_are_restored_in_place(make):
    wrappers = [partial(supersuit.frame_stack_v1, stack_size=2)]
    envs = make("mpe/simple_tag_v4", wrappers=wrappers, max_cycles=5, render_mode="rgb_array")
    envs.reset(seed=0), play(envs, 2)
    frames, saved, first = envs.render(), envs.state_dict(), envs.envs[0].unwrapped
    pixels = first.screen.get_buffer().raw
    expected, _ = play(envs), envs.render()
    envs.load_state_dict(saved)
    assert envs.envs[0].unwrapped is first
    assert first.screen.get_buffer().raw == pixels
    assert_same(envs.render(), frames)
    assert_same(play(envs), expected)


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_both_views_can_be_copied(make, twin_of):
    envs = make(Shifts, pay=2.0)
    flat = envs.as_vector_env(agent_indicator=True)
    flat.reset(seed=0), flat.step([1] * 6)
    twin = twin_of(envs)
    assert_same(play(twin), play(envs))
    twin, saved = twin_of(flat), flat.state_dict()
    expected = [flat.step([1] * 6)[:4] for _ in range(8)]
    flat.load_state_dict(saved)
    for other in (twin, flat):
        assert_same([other.step([1] * 6)[:4] for _ in range(8)], expected)


def test_worlds_that_fell_back_to_python_unpickle_where_they_would_compile(monkeypatch):
    def refuse(*args, **kwargs):
        raise vecgpu.CompileError("There is no C++ compiler")

    with monkeypatch.context() as patch, pytest.warns(vecgpu.FallbackWarning):
        patch.setattr("vecgpu.agents.kernel_engine.KernelWorlds", refuse)
        envs = vecgpu.make_parallel_vec("mpe/simple_v3", 2, max_episode_steps=5)
    envs.reset(seed=0)
    assert_same(play(pickle.loads(pickle.dumps(envs))), play(envs))


class Renamed(Script):
    possible_agents = ["a", "c", "b"]


class Other(Script):
    pass


@pytest.mark.parametrize(
    ("id", "keywords", "name"),
    [
        (Renamed, {}, "possible_agents"),
        (Other, {}, "class"),
        (Script, {"max_episode_steps": 3}, "max_episode_steps"),
        (Script, {"wrappers": [supersuit.black_death_v3]}, "black_death"),
    ],
)
def test_another_envs_snapshot_is_refused_and_changes_nothing(make, id, keywords, name):
    envs, other = make(Script), make(id, **keywords)
    envs.reset(), other.reset(), play(envs, 2)
    with pytest.raises(ValueError, match=f"snapshot.*{name}"):
        envs.load_state_dict(other.state_dict())
    play(envs, 1)
    assert envs.get_attr("clock") == (3, 3)
