"""Python code sees one object wherever the env's own code would have left one."""

import dataclasses
import itertools

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_same


@pytest.mark.parametrize(
    "table",
    [lambda: np.ones((2, 2)), lambda: np.random.rand(2, 2), lambda: [[np.random.rand(), 1.0]]],
)
def test_a_row_that_the_constructor_named_follows_its_table(table):
    class Env(Base):
        def __init__(self):
            self.table = table()
            self.row = self.table[0]

        def push(self, action):
            return self.row[action]

        def bump(self):
            self.table[0][1] += 1

    np.random.seed(0)
    ours = vecgpu.make_vec(Env, 3, precision="exact")
    np.random.seed(0)
    theirs = gym.vector.SyncVectorEnv([Env] * 3)
    assert ours.vectorization_mode == "kernel"
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for _ in range(2):
        assert ours.call("bump") == theirs.call("bump")
        step_both(ours, theirs)


@dataclasses.dataclass
class Point:
    x: float

    def __getitem__(self, _):
        return self.x

    def __setitem__(self, _, x):
        self.x = x


class Named(Base):
    names = ()

    def sharing(self):
        """The pairs of names that a write to one would show under the other."""
        return [
            (a, b)
            for a, b in itertools.combinations(self.names, 2)
            for x, y in [(getattr(self, a), getattr(self, b))]
            if x is y or (type(x) is type(y) is np.ndarray and np.shares_memory(x, y))
        ]

    def bump(self, name):
        getattr(self, name)[0] += 0.25

    def push(self, action):
        return sum(np.sum(getattr(self, name)[0]) for name in self.names) / 64


def follows_python(ours, theirs, names):
    for name in names:
        step_both(ours, theirs, 2)
        assert ours.call("sharing") == theirs.call("sharing")
        assert ours.call("bump", name) == theirs.call("bump", name)
    step_both(ours, theirs)
    assert ours.call("sharing") == theirs.call("sharing")
    assert ours.vectorization_mode == "kernel"


@pytest.mark.parametrize("new", [lambda x: np.array([x]), lambda x: [x], lambda x: {0: x}, Point])
def test_two_names_in_the_state_are_one_object_on_some_paths(new, monkeypatch):
    class Env(Named):
        names = ("position", "previous", "best")

        def reset(self, *, seed=None, options=None):
            self.position = self.previous = self.best = new(1.0)
            return super().reset(seed=seed)

        def step(self, action):
            self.previous = self.position
            while self.np_random.random() < 0.6:
                self.previous = self.position
                self.position = new(1.0)  # equal values must not pass for one object
                if self.np_random.random() < 0.3:
                    self.best = self.position
            return super().step(action)

    ours, theirs = pair(Env)
    monkeypatch.delattr("vecgpu.kernel.recompile.compile_env")  # its own links are no news
    follows_python(ours, theirs, Env.names)
    assert len(set(map(str, ours.call("sharing")))) > 2


class Homing(Named):
    names = ("goal", "home")

    def __init__(self, home=None):
        self.home = np.ones(2) if home is None else home

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.goal = self.home if self.x < 0.5 else self.home.copy()
        return result

    def move(self):
        self.home = self.home + 1


def test_a_constant_keeps_its_second_name_until_either_is_rebound():
    ours, theirs = pair(Homing)
    follows_python(ours, theirs, ["goal", "home"])
    assert ours.call("move") == theirs.call("move")
    assert not any(ours.call("sharing"))
    assert_same(ours.reset(seed=1), theirs.reset(seed=1))
    follows_python(ours, theirs, ["goal"])


@pytest.mark.parametrize("home", [np.ones(2), [1.0, 1.0], {0: 1.0, 1: 1.0}])
def test_a_change_to_the_callers_object_reaches_the_copies_that_hold_it(home):
    ours, theirs = pair(lambda: Homing(home))
    for value in (2.0, 3.0):
        home[0] = value
        step_both(ours, theirs)
    assert ours.call("sharing") == theirs.call("sharing")
    assert ours.vectorization_mode == "kernel"


def test_an_object_that_the_config_has_dropped_is_still_followed():
    config = {"goal": (old := np.ones(2))}

    class Env(Named):
        names = ("goal",)

        def reset(self, *, seed=None, options=None):
            self.goal = config["goal"]
            return super().reset(seed=seed)

    ours, theirs = pair(Env, 4)
    config["goal"] = np.zeros(2)
    for envs in (ours, theirs):
        envs.reset(options={"reset_mask": np.arange(4) < 2})
    for array in (old, config["goal"]):
        array[0] += 1
        step_both(ours, theirs)


def test_an_object_from_the_options_is_followed():
    class Env(Named):
        names = ("goal",)

        def reset(self, *, seed=None, options=None):
            self.goal = options["goal"] if options else [1.0]
            return super().reset(seed=seed)

    ours, theirs = pair(Env, 3)
    for goal in ([2.0], [3.0]):
        assert_same(*(envs.reset(options={"goal": goal}) for envs in (ours, theirs)))
        goal[0] += 4
        step_both(ours, theirs)


def test_views_share_their_memory():
    class Env(Named):
        names = ("table", "row", "tail", "state", "column", "corner")

        def __init__(self):
            self.table = np.arange(12.0).reshape(3, 4).T

        def reset(self, *, seed=None, options=None):
            result = super().reset(seed=seed)
            self.row = self.tail = self.table[self.np_random.integers(4)]
            self.state = self.column = self.corner = np.zeros(2)
            return result

        def step(self, action):
            if action:
                self.tail = self.row[::-1][:2]
                self.state = self.np_random.random((2, 3))
                self.column = self.state[:, self.np_random.integers(3)]
            else:
                self.corner = self.column[1:]
            return super().step(action)

    follows_python(*pair(Env), ["row", "column", "tail", "corner"])


def test_an_attribute_that_the_kernel_never_reads_keeps_its_link():
    class Env(Named):
        names = ("position", "first")

        def __init__(self):
            self.position = self.first = np.ones(2)

        def push(self, action):
            if self.np_random.random() < 0.1:
                self.position = self.position + 0
            return self.position[0]

    follows_python(*pair(Env), ["first", "position"])


def test_what_is_only_written_in_place_stays_the_same_object():
    class Env(Base):
        def __init__(self):
            self.counts, self.seen = np.zeros((2, 3), order="F"), [0]

        def push(self, action):
            self.counts += action
            self.seen[0] += 1
            return self.np_random.random()

        def bind(self):
            self.methods = self.counts.sum, self.seen.copy, self.np_random.random

        def ask(self):
            return self.counts.flags.f_contiguous, [method() for method in self.methods]

    ours, theirs = pair(Env, 2)
    assert ours.call("bind") == theirs.call("bind")
    step_both(ours, theirs)
    assert ours.call("ask") == theirs.call("ask")


def test_a_write_to_state_arrays_gives_a_name_its_own_object():
    ours, _ = pair(Homing)
    ours.state_arrays["goal"][:] = 5.0
    assert not any(ours.call("sharing"))
    assert all(goal[0] == 5.0 for goal in ours.get_attr("goal"))


@pytest.mark.parametrize(
    "level", [lambda x: np.full(2, x), lambda x: np.full(9, x), lambda x: [x], lambda x: {0: x}]
)
def test_an_item_of_a_table_is_that_item(level):
    levels = [{"goal": level(1.0)} for _ in range(3)]

    class Env(Named):
        names = ("goal",)

        def reset(self, *, seed=None, options=None):
            result = super().reset(seed=seed)
            chosen = levels[self.np_random.integers(3)]
            self.goal = chosen["goal"] if self.x < 0.5 else levels[int(self.x * 3)]["goal"]
            return result

    ours, theirs = pair(Env)
    levels[1]["goal"][0] = 5.0
    step_both(ours, theirs)
    assert ours.vectorization_mode == "kernel"


class Trail(Named):
    names = ("head",)

    def __init__(self):
        self.home = np.ones(1)

    def reset(self, *, seed=None, options=None):
        self.head, self.trail = np.zeros(1), []
        return super().reset(seed=seed)

    def push(self, action):
        self.head = self.head + action
        self.trail.append(self.mark())
        return self.trail[0][0]


def test_a_link_that_a_call_puts_into_a_growing_list_moves_the_run_to_python():
    class Env(Trail):
        def mark(self):
            return self.head.copy()

        def pin(self):
            self.trail[0] = self.home

    ours, theirs = pair(Env, 2)
    step_both(ours, theirs)
    with pytest.warns(vecgpu.FallbackWarning, match="whose length varies"):
        for name, args in (("pin", ()), ("bump", ("home",))):
            assert ours.call(name, *args) == theirs.call(name, *args)
            step_both(ours, theirs)


@pytest.mark.parametrize("name", ["head", "home"])
def test_a_link_into_a_growing_list_needs_consent(name):
    class Env(Trail):
        def mark(self):
            return getattr(self, name)

    with pytest.warns(vecgpu.FallbackWarning, match="whose length varies"):
        vecgpu.make_vec(Env, 2)


def test_an_object_in_two_growing_lists_stays_one_though_only_a_call_changes_it():
    class Coin:
        def __init__(self, worth):
            self.worth = worth

    class Env(Base):
        def reset(self, *, seed=None, options=None):
            self.coins, self.recent = [], []
            return super().reset(seed=seed)

        def push(self, action):
            self.coins.append(coin := Coin(float(action)))
            self.recent.append(coin)
            return sum(x.worth for x in self.recent)

        def inflate(self):
            self.coins[-1].worth += 0.5

    ours, theirs = pair(Env, 3)
    for _ in range(3):
        step_both(ours, theirs)
        ours.call("inflate"), theirs.call("inflate")
    assert ours.vectorization_mode == "kernel"


def test_an_array_that_two_objects_share_stays_one_though_only_a_call_changes_it():
    class Node:
        def __init__(self, place):
            self.place, self.visits = place, 0

    class Env(Base):
        def reset(self, *, seed=None, options=None):
            self.nodes = [Node(np.zeros(1))]
            return super().reset(seed=seed)

        def push(self, action):
            self.nodes.append(Node(self.nodes[0].place))
            self.nodes[int(action)].visits += 1
            return self.nodes[-2].place[0]

        def shift(self):
            self.nodes[0].place += 0.5

    with pytest.warns(vecgpu.FallbackWarning, match="second name"):
        ours = vecgpu.make_vec(Env, 3)
    theirs = gym.vector.SyncVectorEnv([Env] * 3)
    for envs in (ours, theirs):
        envs.reset(seed=0), envs.step([0, 1, 1]), envs.call("shift")
    step_both(ours, theirs)
