"""Generators that a kernel draws from in Python's own memory, or keeps for each copy."""

import pickle
import random
import threading
import warnings
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.compiler.test_twisters import Gusts, agree, compiled, in_python, played
from tests.compiler.toy import Toy
from tests.cuda.test_nvrtc import program_of
from tests.parity import assert_all_compiled, assert_same, run_side_by_side
from vecgpu.introspect import twisters
from vecgpu.kernel.backend.source import generate
from vecgpu.kernel.host.streams import rewinding

GENERATOR = np.random.default_rng(4)
CONFIG = SimpleNamespace(state=np.random.RandomState(5), python=random.Random(6))
SPACE = gym.spaces.Dict(n=gym.spaces.Discrete(9), x=gym.spaces.Box(-1, 1), seed=7)
SHARED = GENERATOR, CONFIG.state, CONFIG.python, SPACE["n"].np_random, SPACE["x"].np_random


class Shares(Toy):
    def __init__(self):
        self.rng, self.draw, self.pick = GENERATOR, np.random.rand, random.choice

    def play(self, a):
        own = int(self.np_random.integers(3))
        drawn = {
            "generator": self.rng.normal() + GENERATOR.integers(3 + own),
            "config": CONFIG.state.randn() + CONFIG.python.gauss(0, 1),
            "by name": self.draw() + self.pick([1, a]),
            "space": SPACE.sample(),
            "many": np.random.rand(400).sum(),  # which renews the key
        }
        # Past 64 bits, so the kernel stops and Python makes the call again.
        return drawn | {"late": (2**62 + own) * (2 if a == 5 and own == 0 else 1) % 7}


def sampling(envs):
    return GENERATOR.integers(9), CONFIG.python.gauss(0, 1), SPACE.sample()


def test_the_callers_generators_are_drawn_from_in_turn_and_a_fault_takes_its_draws_back():
    def scenario(make):
        results = played(envs := make(Shares), 12, sampling)
        assert make is in_python or (
            envs._engine.exits.tally and envs.vectorization_mode == "kernel"
        )
        return results

    agree(scenario, *SHARED)


class Exits(Gusts):
    """Python draws for some copies, between the kernel's draws for the others."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        if np.random.rand() < 0.1:
            self.x += np.random.wald(1, 1)
        return result

    def wind(self):
        return super().wind() + (random.vonmisesvariate(0, 1) if self.x > 11.8 else 0.0)


class OnlyResetDraws(Exits):
    def wind(self):
        return np.random.wald(1, 1) if self.x > 11.8 else 0.25


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("env", [Exits, OnlyResetDraws])
def test_a_draw_that_kernels_lack_is_made_by_python_in_its_turn(env, mode):
    def scenario(make):
        envs = (make if make is in_python else vecgpu.make_vec)(env, 40, autoreset_mode=mode)
        results = played(envs, 12)
        assert make is in_python or len(envs._engine.exits.tally) == 2
        return results

    agree(scenario)


def test_a_generator_that_the_caller_replaces_is_followed(monkeypatch):
    def scenario(make):
        envs, usual = make(Shares), np.random.get_bit_generator()
        before = played(envs, 2)
        with monkeypatch.context() as patch:
            patch.setattr(CONFIG, "python", random.Random(8))
            np.random.set_bit_generator(np.random.MT19937(9))
            after = played(envs, 2)
            np.random.set_bit_generator(usual)
        return before, after

    agree(scenario, *SHARED)


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
def test_another_kind_of_global_bit_generator_is_left_to_python():
    def scenario(make):
        envs, usual = make(Gusts), np.random.get_bit_generator()
        np.random.set_bit_generator(np.random.PCG64(0))
        try:
            return played(envs, 3)
        finally:
            np.random.set_bit_generator(usual)

    agree(scenario)


def test_another_thread_may_draw_meanwhile():
    envs, stop = compiled(Gusts, 300), threading.Event()

    def draw():
        while not stop.is_set():
            np.random.rand(5000), random.getrandbits(50_000)

    with rewinding([], with_globals=True):
        thread = threading.Thread(target=draw)
        thread.start()
        try:
            rewards = [result[1] for result in played(envs, 25)[3::4]]
        finally:
            stop.set()
            thread.join()
        assert np.random.get_state()[2] <= 624 and np.isfinite(rewards).all()


class Owns(Toy):
    def __init__(self):
        self.state, self.python = np.random.RandomState(0), random.Random(0)
        self.spares = {"dice": np.random.RandomState(1), "steps": 0}

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.state.seed(seed)
            self.python = random.Random(seed)
        return 0, {}

    def play(self, a):
        self.spares["steps"] += 1
        return {"x": self.state.randn() + self.python.gauss(0, 1) + self.state.randint(a + 1)}

    def roll(self):
        return self.state.randn(), self.python.gauss(0, 1), self.spares["dice"].rand()


def test_an_envs_own_generators_go_on_in_python_and_back():
    def look(envs):
        pairs = zip(envs.get_attr("state"), envs.get_attr("python"), strict=True)
        states = repr([(numpys.get_state(), pythons.getstate()) for numpys, pythons in pairs])
        return states, envs.call("roll"), [x.random() for x in envs.get_attr("python")]

    agree(lambda make: played(make(Owns, max_episode_steps=3), 7, look))


class Replaces(Toy):
    """Its `np_random` is a `RandomState` after an odd seed."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None and seed % 2:
            self.np_random = np.random.RandomState(seed)
        return 0, {}

    def play(self, a):
        return {"x": self.np_random.normal() + self.np_random.choice(7)}

    def roll(self):
        return self.np_random.random(), self.np_random_seed, type(self.np_random).__name__


class StartsWithOne(Replaces):
    def __init__(self):
        self.np_random = np.random.RandomState(random.getrandbits(9))

    def reset(self, *, seed=None, options=None):
        return 0, {"first": self.np_random.randint(9)}


class GetsOneLater(Replaces):
    reset = Toy.reset

    def roll(self):
        if self.np_random.random() < 0.2:
            self.np_random = np.random.RandomState(self.np_random.choice(99))
        return super().roll()


@pytest.mark.parametrize("env", [Replaces, StartsWithOne, GetsOneLater])
def test_np_random_can_be_a_random_state(env):
    def scenario(make):
        envs = make(env, max_episode_steps=3)
        results = [played(envs, 5, lambda envs: envs.call("roll")), envs.reset(seed=4)]
        results += played(envs, 2), [type(x).__name__ for x in envs.get_attr("_np_random")]
        assert make is in_python or envs.vectorization_mode == "kernel"
        return results

    agree(scenario)


class Helper:
    def __init__(self, *rngs):
        self.generator, self.state, self.python = rngs

    def draw(self):
        return self.generator.normal() + self.state.normal() + self.python.gauss(0, 1)


class LendsToAHelper(Toy):
    """Each generator has two names. The old helper's are an episode behind."""

    def __init__(self):
        self.action_space = gym.spaces.Discrete(6)
        self.generator, self.python = np.random.default_rng(2**100), random.Random(0)
        self.np_random = np.random.RandomState(0)
        self.helper = self.old = Helper(self.generator, self.np_random, self.python)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.action_space.seed(seed)
        if self.python.random() < 0.8:
            start = self.python.randrange(999)
            self.generator, self.python = np.random.default_rng(start), random.Random(start)
            self.np_random = np.random.RandomState(start)
        self.old = Helper(self.helper.generator, self.helper.state, self.helper.python)
        self.helper = Helper(self.generator, self.np_random, self.python)
        return 0, {}

    def play(self, a):
        own = self.generator.normal() + self.np_random.randn() + self.python.gauss(0, 1)
        x = own + self.helper.draw() + self.old.draw() + self.action_space.sample()
        return {"x": x + (self.python.vonmisesvariate(0, 1) if x > 9 else 0.0)}

    def roll(self):
        seed = self.generator.bit_generator.seed_seq.entropy
        return self.helper.draw(), self.old.state is self.np_random, str(seed)


def test_a_generator_that_a_helper_holds_too_stays_one_object():
    def scenario(make):
        envs = (make if make is in_python else vecgpu.make_vec)(
            LendsToAHelper, 5, max_episode_steps=2
        )
        envs.reset(seed=1)
        results = envs.single_action_space.sample(), played(envs, 40)
        results += played(envs, 4, lambda envs: envs.call("roll")), envs.get_attr("np_random_seed")
        assert make is in_python or (
            envs._engine.exits.tally and envs.vectorization_mode == "kernel"
        )
        return results

    agree(scenario)


@pytest.mark.parametrize("env", [Owns, Replaces, Shares])
@pytest.mark.parametrize("mode", [None, "sync"])
def test_a_snapshot_keeps_own_generators_and_those_that_an_attribute_holds(env, mode):
    def rest(envs):
        infos = [envs.step(np.ones(3, int))[-1] for _ in range(2)]
        return [info["generator" if env is Shares else "x"] for info in infos]

    with rewinding(SHARED, with_globals=True):
        envs = compiled(env, 3)
        played(envs, 1)
        snapshot, expected = pickle.dumps(envs.state_dict()), rest(envs)
        other = vecgpu.make_vec(env, 3, mode)
        other.load_state_dict(pickle.loads(snapshot))
        assert_same(rest(other), expected)


class Second(Toy):
    def __init__(self):
        self.rng = random.Random(0)
        self.draw = self.rng.random

    def play(self, a):
        return {"x": self.rng.random() - self.draw()}


class InAClosure(Toy):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.draw = lambda: rng.random()

    def play(self, a):
        return {"x": self.draw()}


@pytest.mark.parametrize("env", [Second, InAClosure])
def test_an_own_generator_that_is_reached_in_another_way_stays_that_generator(env):
    with warnings.catch_warnings(), rewinding([], with_globals=True):
        warnings.simplefilter("ignore", vecgpu.FallbackWarning)
        sides = vecgpu.make_vec(env, 5), in_python(env, 5)
        assert_same(*([x.reset(), x.step([0] * 5), x.step([1] * 5)] for x in sides))


class SamplesItsOwn(Toy):
    def __init__(self):
        self.observation_space = gym.spaces.Discrete(2**40)
        self.seeded = gym.spaces.Discrete(2**40, seed=0)

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {"x": self.seeded.sample()}


def test_each_copys_own_space_has_a_stream_of_its_own():
    (seen, *_, ours), (*_, theirs) = (
        played(make(SamplesItsOwn), 1)[3] for make in (compiled, in_python)
    )
    assert len(set(seen)) == len(seen)
    assert_same(ours, theirs)


@pytest.mark.parametrize("env", [Gusts, Owns])
def test_a_gpu_needs_the_opt_in(env):
    program = compiled(env)._engine.recompiler.kernel.program
    with pytest.raises(vecgpu.CompileError, match=r'(?s)test_\w+\.py.*own stream.*mode="kernel"'):
        generate(program, "float64", cuda=True)
    assert "Twister" not in generate(program_of(env), "float64", cuda=True).own_text


@pytest.mark.parametrize("kind", twisters.KINDS)
def test_a_twister_is_rebuilt_from_its_words_and_from_no_others(kind):
    twister = kind(0)
    words = twisters.words_of(twister)
    assert pickle.dumps(twisters.twister_from(kind, words)) == pickle.dumps(twister)
    words[twisters.KEY_WORDS] += 1
    for wrong in (words, words[:-1]):
        with pytest.raises(ValueError, match="not the words"):
            twisters.set_words(twister, wrong)
    assert twister.random() == kind(0).random()


class Slippery(Toy):
    def __init__(self):
        self.action_space = gym.spaces.Discrete(9)

    def play(self, a):
        return {"taken": self.action_space.sample()}


def test_seeding_the_single_action_space_seeds_the_first_copys():
    ours, theirs = vecgpu.make_vec(Slippery, 1), gym.vector.SyncVectorEnv([Slippery])
    for seed in (3, 4):
        for envs in (ours, theirs):
            envs.single_action_space.seed(seed)
        run_side_by_side(ours, theirs, 12)
    assert ours.vectorization_mode == "kernel"


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
def test_a_kept_generator_of_the_single_action_space_goes_on_with_the_first_copys():
    def drawn(envs):
        envs.reset(seed=1), envs.single_action_space.seed(4)
        kept = envs.single_action_space.np_random
        return [(envs.step([0])[-1]["taken"].tolist(), kept.integers(99)) for _ in range(8)]

    assert drawn(vecgpu.make_vec(Slippery, 1)) == drawn(gym.vector.SyncVectorEnv([Slippery]))


@pytest.mark.parametrize("mode", [None, "kernel"])
def test_the_single_action_space_draws_in_turn_with_the_first_copys(mode):
    class Env(Slippery):
        def reset(self, *, seed=None, options=None):
            self.action_space.seed(seed)
            return super().reset(seed=seed)

        def roll(self):
            return self.action_space.sample()

    def drawn(envs):
        envs.reset(seed=1)
        space, found = envs.single_action_space, []
        for at in range(12):
            found += [space.sample() for _ in range(at % 3)]
            found += [space.seed(7)] if at == 4 else []
            found += envs.call("roll") if at == 8 else []
            found += [pickle.loads(pickle.dumps(space)).sample()] if at == 9 else []
            found += envs.step([0, 0])[-1]["taken"].tolist()
        return found

    ours = vecgpu.make_vec(Env, 2, mode)
    assert drawn(ours) == drawn(gym.vector.SyncVectorEnv([Env] * 2))
    assert_all_compiled(ours)
