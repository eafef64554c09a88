"""What an ArrayEnv's author can rely on, and the mistakes that are refused."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded

import vecgpu
from tests.array_env import envs
from tests.conformance.engines import MODES, on_host
from tests.parity import assert_same
from tests.wrappers.helpers import run

STAY = np.zeros(4, np.int64)


def made(engine, env, num_envs=4, **kwargs):
    keywords = {"device": engine.device, "output": "numpy", **engine.keywords, **kwargs}
    return vecgpu.make_vec(env, num_envs, **keywords)


class Watched(envs.Walk):
    def __init__(self, library, seen):
        super().__init__(library)
        self.seen = seen

    def step(self, state, actions, random):
        self.seen.append(on_host((state["x"], actions)))
        return super().step(state, actions, random)


def test_step_never_sees_an_ended_state_or_an_ignored_action(engine):
    seen, ended = [], np.zeros(4, bool)
    walks = made(engine, Watched, seen=seen)
    walks.reset(seed=0)
    for _ in range(12):
        ended = walks.step(engine.tensor(np.where(ended, 99, 1)))[2]
    places, actions = map(np.concatenate, zip(*seen, strict=True))
    assert np.abs(places).max() <= 2
    assert set(actions) == {0, 1}


def test_a_copys_episodes_do_not_depend_on_the_mode_or_on_the_other_copies(engine):
    def episodes(mode, num_envs, seed, row):
        right = gym.spaces.MultiDiscrete([1] * num_envs, start=[1] * num_envs)
        steps = run(made(engine, envs.Walk, num_envs, autoreset_mode=mode), 30, right, seed)
        return [step.rewards[row] for step in steps if step.ended is not None and step.rewards[row]]

    expected = episodes(MODES[0], 1, 7, 0)
    for mode in MODES:
        assert episodes(mode, 5, 4, 3)[: len(expected)] == expected


class Swap(envs.ThreeSteps):
    def reset(self, random, options):
        return {"count": self.full(1, shape=(1,)), "other": self.full(2, shape=(1,))}, {}

    def step(self, state, actions, random):
        swapped = {"count": state["other"], "other": state["count"][:, :]}
        return swapped, state["count"][:, 0], False, False, {"old": state["count"]}


def test_results_may_be_views_of_the_old_state(engine):
    swaps = made(engine, Swap)
    swaps.reset()
    for old, new in ((1, 2), (2, 1), (1, 2)):
        observations, rewards, _, _, infos = swaps.step(STAY)
        assert (observations[0], rewards[0], infos["old"][0]) == (new, old, old)


class Draws(envs.ThreeSteps):
    def reset(self, random, options):
        draws = {
            "uniform": random.uniform(2, 5, (2, 25)),
            "normal": random.normal(1, 3, 50),
            "integers": random.integers(-2, 4, 50),
        }
        return super().reset(random, options)[0], draws


def test_draws_have_their_distributions_and_are_the_same_in_every_library(engine):
    draws = made(engine, Draws, 400).reset(seed=0)[1]
    assert_same(draws, vecgpu.make_vec(Draws, 400).reset(seed=0)[1], 1e-12)
    uniform, normal, integers = (draws[k].reshape(400, 50) for k in list(draws)[::2])
    assert 2 <= uniform.min() < 2.01 and 4.99 < uniform.max() < 5
    assert (uniform.mean(), uniform.var()) == pytest.approx((3.5, 0.75), abs=0.03)
    assert (normal.mean(), normal.std()) == pytest.approx((1, 3), abs=0.07)
    assert np.mean(abs(normal - 1) > 6) == pytest.approx(0.0455, abs=0.006)
    assert np.bincount(integers.ravel() + 2) == pytest.approx([20000 / 6] * 6, rel=0.06)
    neighbours = (uniform[1:], uniform[:-1]), (uniform[:, 1:], uniform[:, :-1]), (uniform, normal)
    for first, second in neighbours:
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03


def changed(at, value):
    def change(env, result, random):
        return (*result[:at], value(result[at]) if callable(value) else value, *result[at + 1 :])

    return change


MISTAKES = {
    r"rewards with shape \(4, 1\), and it needs shape \(4,\)": changed(1, np.zeros((4, 1))),
    r"rewards with shape \(1,\)": changed(1, np.zeros(1)),
    "rewards as numpy.float64.*a row for each copy": changed(1, np.zeros(4).sum()),
    "rewards as list": changed(1, [0] * 4),
    "terminations as numpy.bool": changed(2, np.any),
    "terminations as int64, which bool may not hold": changed(2, STAY),
    r"state\['x'\] with shape \(3,\)": changed(0, lambda s: {**s, "x": s["x"][1:]}),
    r"state\['steps'\] as float64": changed(0, lambda s: {**s, "steps": s["x"]}),
    r"a state with \['x'\]": changed(0, lambda s: {"x": s["x"]}),
    "dict of named arrays": changed(0, lambda s: s["x"]),
    r"info\['far'\]\['by'\] with shape \(2,\)": changed(4, {"far": {"by": np.zeros(2)}}),
    r"info\['start'\] had shape \(\) for each": changed(4, {"start": np.zeros((4, 2))}),
    r"info\['name'\] as str": changed(4, {"name": "left"}),
    "info as a dict": changed(4, None),
    r"must return \(state, rewards.*not 4 values": lambda env, result, random: result[:4],
    "step sets self.time.*Keep what changes in `state`": lambda env, *_: setattr(env, "time", 1),
    "scale its result": lambda env, result, random: random.uniform(np.zeros(2), 1),
    "low < high": lambda env, result, random: random.integers(3, 3),
    "its own": lambda env, result, random: {}["its own"],
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_step_is_named_and_a_reset_recovers(message):
    class Mistaken(envs.Walk):
        is_wrong = True

        def step(self, state, actions, random):
            result = super().step(state, actions, random)
            return MISTAKES[message](self, result, random) if self.is_wrong else result

    walks, right = vecgpu.make_vec(Mistaken, 4), vecgpu.make_vec(envs.Walk, 4)
    walks.reset()
    with pytest.raises((TypeError, ValueError, AttributeError, KeyError), match=message):
        walks.step(STAY)
    with pytest.raises(ResetNeeded):
        walks.step(STAY)
    walks.set_attr("is_wrong", False)
    assert_same(*([step[:3] for step in run(each, 3)] for each in (walks, right)))


class Unbatched(envs.ThreeSteps):
    def observe(self, state):
        return state["count"][0]


class OnHost(envs.ThreeSteps):
    def observe(self, state):
        return np.zeros((4, 1))


def test_a_wrong_observation_is_not_broadcast_or_moved(engine):
    with pytest.raises(ValueError, match=r"observe returned observation with shape \(1,\)"):
        made(engine, Unbatched).reset()
    if engine.keywords["library"] != "numpy":
        with pytest.raises(TypeError, match=r"as numpy.ndarray, and it needs a (cupy|torch) array"):
            made(engine, OnHost).reset()


class Nameless(vecgpu.ArrayEnv):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vecgpu.make_vec(lambda: envs.Walk(), 2), "with the class itself"),
        (lambda: vecgpu.make_vec([envs.Walk] * 2), "not a list"),
        (lambda: vecgpu.make_vec(envs.Walk, 2, "async"), "batched already"),
        (lambda: vecgpu.make_vec(envs.Walk, 2, wrappers=[str]), "vecgpu.wrappers"),
        (lambda: vecgpu.make_vec(envs.Walk, 2, libary="numpy"), "libary"),
        (lambda: vecgpu.make_vec(envs.Walk, 2, library="cupy"), "needs a GPU"),
        (lambda: vecgpu.make_vec(Nameless, 2), "library must say"),
        (lambda: vecgpu.make_vec(envs.Portable, 2), "observation_space must be"),
        (lambda: vecgpu.make_vec(envs.Race, 2), "Use make_parallel_vec"),
        (lambda: vecgpu.make_parallel_vec(envs.Walk, 2), "Use make_vec"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_made_says_why(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_spec_or_a_partial_gives_arguments_and_a_time_limit():
    spec = EnvSpec("Three-v0", envs.ThreeSteps, max_episode_steps=2, kwargs={"library": "torch"})
    partial = functools.partial(envs.ThreeSteps, library="torch")
    for made in (vecgpu.make_vec(spec, 4), vecgpu.make_vec(partial, 4, max_episode_steps=2)):
        made.reset()
        assert [made.step(STAY)[3].all() for _ in range(2)] == [False, True]
        assert (made.vectorization_mode, made.get_attr("library")) == ("array", ("torch",) * 4)


class Drawn(envs.ThreeSteps):
    render_mode = "rgb_array"
    gravity = 9.8

    def render(self, state):
        return state["count"] * 2


def test_the_state_and_the_envs_attributes_can_be_reached(engine):
    drawn = made(engine, Drawn)
    drawn.reset()
    drawn.set_attr("count", [[0], [1], [2], [0]])
    assert_same(drawn.render(), np.float32([[0], [2], [4], [0]]))
    drawn.state_arrays["count"][0] = 2
    assert drawn.step(STAY)[2].tolist() == [True, False, True, False]
    drawn.set_attr("gravity", 1.6)
    assert drawn.get_attr("gravity") == (1.6,) * 4
    for name, value in (("count", 1), ("gravity", [1, 2, 3, 4]), ("gravty", 1)):
        with pytest.raises((ValueError, AttributeError), match=name):
            drawn.set_attr(name, value)
