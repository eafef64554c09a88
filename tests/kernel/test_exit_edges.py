"""Exits whose Python reaches past the state that a kernel has, or comes at an awkward time."""

import copy
import functools
import pickle
import statistics
import types
import warnings
import weakref

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.agents.kernels.envs import Visitors
from tests.agents.pool.oracle import follow
from tests.kernel.test_exits import COPIES, Maze, Printing, Walk, pair, play, without_t
from tests.parity import assert_same, run_side_by_side
from vecgpu.kernel import exits


class Nudged(Walk):
    """Each compiled path gives `place` a new array, and an exit writes to the old one."""

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(2)
        return super().reset(seed=seed)

    def step(self, action):
        result = super().step(action)
        self.place = self.place + 1
        return self.place, *result[1:]

    def rarely(self, info):
        self.place += statistics.fmean([self.x])


def test_an_exit_writes_to_the_array_that_the_caller_holds_or_has_given_to_all():
    found = []
    for envs in pair(Nudged):
        envs.reset(seed=0)
        found.append(seen := [])
        for _ in range(4):
            held = envs.get_attr("place")
            seen += envs.step(np.ones(COPIES, int)), copy.deepcopy(held)
            envs.set_attr("place", given := np.zeros(2))
            seen += envs.step(np.ones(COPIES, int)), given.copy()
    assert_same(*found)
    assert any(given.any() for given in found[1][3::4])


class Keeping(Walk):
    def rarely(self, info):
        self.x += vars(self).setdefault("first_generator", self.np_random).random()


def test_a_generator_that_an_exit_has_kept_goes_on_after_a_new_seed():
    ours, theirs = pair(Keeping)
    for seed in (0, 0, 100):
        run_side_by_side(ours, theirs, 25, seed=seed)
    assert ours.vectorization_mode == "kernel"


def first_free(env):
    return next(iter(env.free))


class Freeing(Walk):
    def reset(self, *, seed=None, options=None):
        self.free = {40}
        return super().reset(seed=seed)

    def step(self, action):
        self.free.add(self.t * 8 % 40)
        self.free.discard(self.t * 24 % 48 + 8)
        return super().step(action)


class Picking(Freeing):
    def rarely(self, info):
        self.x += statistics.fmean([first_free(self)]) / 100


class Renaming(Freeing):
    def rarely(self, info):
        world = self
        self.x += statistics.fmean([first_free(world)]) / 100


class Unusual(Freeing):
    def rarely(this, info):
        this.x += statistics.fmean(map(first_free, [this])) / 100


class Calling(Freeing):
    def __init__(self):
        self.pick = functools.partial(first_free, self)

    def rarely(self, info):
        self.x += statistics.fmean([self.pick()]) / 100


class Lending(Freeing):
    def __init__(self):
        self.view = types.SimpleNamespace(owner=self)

    def rarely(self, info):
        self.x += statistics.fmean([first_free(self.view.owner)]) / 100


@pytest.mark.parametrize("env", [Picking, Renaming, Unusual, Calling, Lending])
def test_an_exit_may_read_the_order_of_a_set_in_a_function_that_it_hands_the_env_to(env):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", vecgpu.FallbackWarning)
        run_side_by_side(*pair(env), 40)


FOUND = []


class Listing(Walk):
    def seen(self):
        return np.array([self.x, len(FOUND)])

    def rarely(self, info):
        FOUND.append(self.t)


def test_a_run_whose_exits_keep_it_compiling_moves_to_python(monkeypatch):
    monkeypatch.setattr(exits, "_FREE_RECOMPILES", 0)
    FOUND.clear()
    envs = vecgpu.make_vec(Listing, 8, max_episode_steps=30)
    with pytest.warns(vecgpu.FallbackWarning, match="faster alone"):
        play(envs, 45)


class Tuning(Walk):
    def __init__(self):
        gain = 1.0

        def scaled(x):
            return x * gain

        def tune(x):
            nonlocal gain
            gain = statistics.fmean([gain, x])

        self.scaled, self.tune = scaled, tune

    def seen(self):
        return np.array([self.scaled(self.x), self.t])

    def rarely(self, info):
        self.tune(self.x)


def test_an_exit_may_rebind_a_variable_of_its_copys_own_closure():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", vecgpu.FallbackWarning)
        run_side_by_side(*pair(Tuning, count=5), 60)


def test_an_env_that_resets_in_python_can_be_copied_and_changed_before_its_first_reset():
    ours, theirs = pair(Maze)
    fresh = ours.state_dict()
    for envs in (ours, theirs):
        envs.set_attr("level", 3)
    assert "trail" not in ours.state_arrays
    early = pickle.loads(pickle.dumps(ours))
    run_side_by_side(early, theirs, 10)
    actions = np.ones(COPIES, int)
    ours.load_state_dict(early.state_dict())
    late = copy.deepcopy(early)
    for _ in range(25):
        expected = theirs.step(actions)
        for envs in (ours, late):
            assert_same(envs.step(actions), expected)
    assert_same(ours.state_arrays["trail"], np.array(theirs.get_attr("trail")))
    assert late.get_attr("level") == theirs.get_attr("level")
    ours.load_state_dict(fresh)
    run_side_by_side(ours, theirs, 10)
    assert ours.vectorization_mode == late.vectorization_mode == "kernel"


def test_compiling_while_state_arrays_are_out_does_not_count_as_holding_the_env():
    ours, theirs = pair(Maze, count=2)
    assert "x" not in ours.state_arrays
    run_side_by_side(ours, theirs, 40)
    assert tuple(ours.state_arrays["x"]) == theirs.get_attr("x")
    assert ours.vectorization_mode == "kernel"


@pytest.mark.parametrize("copies", [True, False])
def test_exits_in_a_batch_that_threads_share(copies):
    mode, found = AutoresetMode.SAME_STEP, []
    for engine in ({"num_workers": 2}, {"vectorization_mode": "sync"}):
        settings = {"max_episode_steps": 3, "autoreset_mode": mode, "copy": copies}
        envs = vecgpu.make_vec(Printing, 3100, **settings, **engine)
        envs.reset(seed=0)
        actions = np.arange(3100) % 3
        found.append(without_t([copy.deepcopy(envs.step(actions)) for _ in range(4)]))
    assert_same(*found)


class Link:
    def __init__(self, before):
        self.before, self.uses = before, 0


class Chained(Walk):
    def reset(self, *, seed=None, options=None):
        self.last = Link(None)
        return super().reset(seed=seed)

    def step(self, action):
        if action == 2:
            self.last = Link(self.last)
        self.last.uses += 1
        return super().step(action)

    def rarely(self, info):
        print(self.last.uses)


def test_compiling_again_right_after_an_exit_keeps_what_it_did(monkeypatch):
    monkeypatch.setattr(exits, "_TOLERATED_PRINTS", 3)
    ours, theirs = pair(Chained)
    assert_same(play(ours, 12), play(theirs, 12))
    assert ours._engine.recompiler.buffers_prints
    assert ours.vectorization_mode == "kernel"


def test_the_options_of_earlier_resets_are_let_go():
    envs, given = vecgpu.make_vec(Maze, 2), []
    for _ in range(300):
        envs.reset(options={"goal": (goal := np.zeros(2))})
        given.append(weakref.ref(goal))
    assert sum(goal() is not None for goal in given) < 150


class Stamped(Walk):
    def step(self, action):
        self.stamp = self.t
        return super().step(action)

    def rarely(self, info):
        pass


def test_the_caller_may_set_an_integer_past_64_bits():
    ours, theirs = pair(Stamped)
    run_side_by_side(ours, theirs, 2)
    ours.set_attr("stamp", 2**70)
    assert copy.deepcopy(ours).get_attr("stamp") == ours.get_attr("stamp") == (2**70,) * COPIES
    run_side_by_side(ours, theirs, 2)
    assert ours.vectorization_mode == "kernel"


class Gambling(Visitors):
    def step_world(self):
        super().step_world()
        if self.luck < 0.06:
            self.luck = (self.cycles + 2**40) * 2**40 % 7 / 7


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_world_whose_kernel_faults_goes_on_in_python(mode):
    envs = vecgpu.make_parallel_vec(Gambling, 19, autoreset_mode=mode, precision="exact")
    assert follow(envs, Gambling, 18) > 19
    assert envs._engine.joint.exits.tally
    assert envs.vectorization_mode == "kernel"
