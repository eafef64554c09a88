"""`functools.lru_cache` and `cache`, which a kernel leaves out where that cannot show."""

import fractions
import functools

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.compiler.toy import Toy, refusal
from tests.parity import assert_kernel_matches

SIZE = 4


@functools.cache
def neighbours(cell):
    return [other for other in (cell - 1, cell + 1) if 0 <= other < SIZE]


@functools.lru_cache(maxsize=2)
def weights(count):
    return np.linspace(0, 1, count)


@functools.lru_cache
def doubled(x):
    return x + x


class Cached(Toy):
    def __init__(self):
        self.scale = 0.5

    def start(self):
        self.t = 0

    @functools.lru_cache  # noqa: B019
    def cost(self, a, extra=1):
        return self.scale * a + extra

    @staticmethod
    @functools.cache
    def is_even(x):
        return bool(x % 2 == 0)

    def play(self, a):
        self.t += 1
        return {
            "cost": self.cost(a) + self.cost(self.t, extra=2) + doubled(a),
            "even": self.is_even(a) + 2 * self.is_even(np.int64(self.t)),
            "shared": sum(neighbours(a)) + weights(6)[a],
        }


def test_functions_of_their_arguments_are_inlined():
    assert_kernel_matches(Cached, vectorization_mode="kernel")


class Stale(Cached):
    @functools.cache  # noqa: B019
    def late(self, a):
        return self.t + a  # here

    def play(self, a):
        self.t += 1
        return {"x": self.late(a)}


class Draws(Cached):
    @functools.cache  # noqa: B019
    def noise(self, a):
        return self.np_random.random()

    def play(self, a):
        return {"x": self.noise(a)}  # here


class Counts(Cached):
    @functools.cache  # noqa: B019
    def miss(self, a):
        self.t = a

    def play(self, a):
        self.miss(a)  # here


class Writes(Cached):
    def play(self, a):
        neighbours(a).append(0)  # here


class Mixes(Cached):
    def play(self, a):
        return {"x": doubled(True if a else 1.0)}  # here


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Stale, "reads state"),
        (Draws, "draws"),
        (Counts, "sets an attribute"),
        (Writes, "write in place"),
        (Mixes, "different types"),
    ],
)
def test_a_cache_that_could_show_is_named(env, cause):
    message = refusal(env)
    assert cause in message and "cached" in message


def test_a_write_in_python_to_a_cached_object_is_seen():
    @functools.cache
    def tally():
        return [0]

    class Rarely(Toy):
        def play(self, a):
            if a == 5 and self.np_random.random() < 0.1:
                fractions.Fraction(a)
                tally()[0] += 1
            return {"x": tally()[0]}

    def last(envs):
        tally.cache_clear()
        envs.reset(seed=0)
        return [envs.step([5] * 4)[-1]["x"].tolist() for _ in range(20)][-1]

    with pytest.warns(vecgpu.FallbackWarning):
        ours = vecgpu.make_vec(Rarely, 4)
    assert last(ours) == last(gym.vector.SyncVectorEnv([Rarely] * 4)) != [0] * 4


GAINS = [1.0, 2.0]


@functools.cache
def gain(a):
    return GAINS[a % 2] * a


@functools.cache
def gain_by_default(a, gains=GAINS):
    return gains[a % 2] * a


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
@pytest.mark.parametrize("cached", [gain, gain_by_default])
def test_a_cache_keeps_its_answers_after_a_global_has_changed(cached):
    class Env(Toy):
        def play(self, a):
            return {"x": GAINS[0] + GAINS[1] + (cached(a) if a > 2 else 0.0)}

    def run(envs):
        cached.cache_clear()
        GAINS[1] = 2.0
        envs.reset(seed=0)
        envs.step([0, 3])
        GAINS[1] = 10.0
        return envs.step([3, 5])[-1]["x"].tolist()

    assert run(vecgpu.make_vec(Env, 2)) == run(gym.vector.SyncVectorEnv([Env] * 2)) == [17, 61]


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
def test_a_cache_keeps_its_answers_after_an_attribute_has_changed():
    class Env(Toy):
        scale = 0.5

        @functools.cache  # noqa: B019
        def cost(self, a):
            return self.scale * a

        def play(self, a):
            return {"x": self.cost(a) if a > 2 else 0.0}

    def run(envs):
        envs.reset(seed=0)
        envs.step([0, 4])
        envs.set_attr("scale", 2.0)
        return envs.step([4, 4])[-1]["x"].tolist()

    assert run(vecgpu.make_vec(Env, 2)) == run(gym.vector.SyncVectorEnv([Env] * 2)) == [8, 2]


def test_a_cache_of_arguments_alone_or_of_spaces_needs_no_exit():
    class Env(Toy):
        def __init__(self):
            self.spaces = {"red": gym.spaces.Discrete(3)}

        @functools.cache  # noqa: B019
        def space(self, agent):
            return self.spaces[agent]

        def play(self, a):
            return {"x": doubled(a) + weights(6)[a] + self.space("red").contains(a)}

    assert_kernel_matches(Env)
