"""Lists of names and dicts by name, which can have any subset of their keys, in any order."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.compiler.toy import Toy, assert_matches
from tests.parity import assert_all_compiled, assert_same, run_side_by_side

NAMES = ["a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7"]


def spelt(names):
    """A number that tells the names and their order."""
    return sum((NAMES.index(name) + 1) << 4 * at for at, name in enumerate(names))


class Shrinking(Toy):
    """256 subsets, with values that are too large for rows, and are written in place."""

    def start(self):
        self.names = NAMES[:]
        self.maps = {name: np.zeros(70, int) for name in self.names}

    def play(self, a):
        if self.names:
            name = self.names[a % len(self.names)]
            self.maps[name][a] += int(name[1:]) + 1
            if self.maps[name].sum() > 5:
                self.names.remove(name)
                del self.maps[name]
        return {name: values[:6].sum() for name, values in self.maps.items()}


class Reordered(Toy):
    def start(self):
        self.names, self.scores = NAMES[:3], {}

    def play(self, a):
        for name in NAMES[a : a + 2]:
            if name not in self.names:
                self.names.append(name)
            elif a % 2:
                self.names.remove(name)
        self.scores[NAMES[a]] = self.scores.pop(NAMES[a], 0) + 1
        self.scores.pop(NAMES[(a + 3) % 6], None)
        last = next(reversed(self.scores))
        return {"names": spelt(self.names), "keys": spelt(self.scores), "last": NAMES.index(last)}


class ChangedWhileLooping(Toy):
    def start(self):
        self.names = NAMES[:5]

    def play(self, a):
        for name in self.names:  # which skips the one after each that goes
            if int(name[1:]) % 3 == a:
                self.names.remove(name)
        if a == 5:
            self.names.append("a0")  # perhaps for a second time
        return {"names": list(self.names)}


class Rota:
    def __init__(self, names):
        self.names = names


class Helper(Toy):
    """It has the env's own list, until the env takes another."""

    def start(self):
        self.names = NAMES[:]
        self.rota = Rota(self.names)

    def play(self, a):
        if a == 0:
            self.names = self.names[:]
        elif a == 1:
            self.names, self.rota.names = copy.deepcopy((self.names, self.rota.names))
        elif a == 2:
            self.rota = Rota(self.names)
        elif self.names:
            self.names.pop(a % len(self.names))
        return {"own": spelt(self.names), "rota": spelt(self.rota.names)}


class LetGo(Toy):
    """The second name is gone on the one path that writes."""

    def start(self):
        self.infos, self.seen = {name: {"hits": 0} for name in NAMES[:3]}, None

    def play(self, a):
        if a > 1:
            self.seen = None
            self.infos[NAMES[a % 3]]["hits"] += 1
        if self.seen is None:
            self.seen = self.infos[NAMES[a % 2]]
        return {"hits": self.seen["hits"]}


class MakesSpaces(Toy):
    def play(self, a):
        box = spaces.Box(np.zeros(2), 3, dtype=np.int64)
        parts = spaces.Dict({"pair": spaces.Tuple([spaces.MultiBinary(2), box])})
        sizes = spaces.MultiDiscrete([2, 3]).nvec[1] + len(parts["pair"])
        return {
            "in": spaces.Discrete(4, start=1).contains(a),
            "box": box.contains(np.array([a, 1])),
            "sizes": sizes,
        }


@pytest.mark.parametrize(
    "env", [Shrinking, Reordered, ChangedWhileLooping, Helper, LetGo, MakesSpaces]
)
def test_equals_python(env):
    assert_matches(env)


def test_names_that_only_python_has_given_are_taken_in():
    theirs = gym.vector.SyncVectorEnv([Reordered] * 3)
    with vecgpu.make_vec(Reordered, 3) as ours:
        run_side_by_side(ours, theirs, 9)
        for envs in (ours, theirs):
            envs.set_attr("names", [["a7", "a1"], [], ["a2", "a1", "a0"]])
            envs.set_attr("scores", [{"a7": 1, "a0": 2}, {}, {"a3": 4}])
        for actions in np.random.default_rng(0).integers(6, size=(9, 3)):
            assert_same(ours.step(actions), theirs.step(actions))
        assert repr(ours.get_attr("scores")) == repr(theirs.get_attr("scores"))
        assert_all_compiled(ours)


def test_a_missing_key_and_a_resized_dict_raise_as_in_python():
    class Careless(Toy):
        def start(self):
            self.scores = dict.fromkeys(NAMES, 0)

        def play(self, a):
            del self.scores[NAMES[a]]
            for name in self.scores:
                if a == 5:
                    del self.scores[name]

    for actions, error in (([1, 1], KeyError), ([1, 5], RuntimeError)):
        with vecgpu.make_vec(Careless, 1) as envs:
            envs.reset(seed=0)
            envs.step(actions[:1])
            with pytest.raises(error):
                envs.step(actions[1:])
