"""What is the caller's stays the caller's: it is the thing used, and compiling leaves no trace."""

import functools
import gc
import mmap
import random
import warnings
import weakref
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.kernel.envs import Base
from tests.parity import assert_same

rng = np.random.default_rng


def in_python(factories):
    return gym.vector.SyncVectorEnv(factories)


def by_default(factories):
    is_one = len(set(factories)) == 1
    return vecgpu.make_vec(factories[0] if is_one else factories, len(factories))


def agree(scenario):
    """`scenario(make)` gives the same, in a kernel or after a fallback."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", vecgpu.FallbackWarning)
        assert_same(scenario(by_default), scenario(in_python))


def steps(envs, count=2):
    return [envs.step(np.ones(envs.num_envs, int))[0] for _ in range(count)]


def started(envs, seed=0):
    envs.reset(seed=seed)
    return envs


class Late(Base):
    """It first draws after the comparison that ends a first compile."""

    def __init__(self, source=None):
        self.source = source

    def push(self, action):
        return self.source.random() if self.x > 30 else 1.0


class Subclassed(np.random.Generator):
    pass


GENERATORS = {
    "Generator": lambda: rng(0),
    "Philox": lambda: np.random.Generator(np.random.Philox(0)),
    "subclass": lambda: Subclassed(np.random.PCG64(0)),
    "RandomState": lambda: np.random.RandomState(0),
    "Random": lambda: random.Random(0),
}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("kind", GENERATORS)
def test_a_generator_that_is_passed_in_is_the_one_drawn_from(kind, count):
    def scenario(make):
        source = GENERATORS[kind]()
        return steps(started(make([lambda: Late(source)] * count)), 33), source.random()

    agree(scenario)


def in_a_default(source):
    class Env(Base):
        def push(self, action, source=source):
            return source.random()

    return Env


def in_a_class(source):
    return type("Env", (Late,), {"source": source, "__init__": Base.__init__})


def as_its_bits(source):
    return lambda: Late(rng(source.bit_generator))


def as_a_method(source):
    class Env(Base):
        def __init__(self):
            self.draw = source.random

        def push(self, action):
            return self.draw()

    return Env


def as_np_random(source):
    class Env(Base):
        def __init__(self):
            self.np_random = source

    return Env


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("way", [in_a_default, in_a_class, as_its_bits, as_a_method, as_np_random])
def test_other_ways_to_share_a_generator(way, count):
    def scenario(make):
        source = rng(0)
        seed = None if way is as_np_random else 0  # a seed would replace that one
        return steps(started(make([way(source)] * count), seed), 33), source.random()

    agree(scenario)


class TakesAGenerator(Base):
    def reset(self, *, seed=None, options=None):
        if options:
            self.np_random = options["source"]
        return super().reset(seed=seed)


@pytest.mark.parametrize("kind", ["Generator", "RandomState"])
def test_an_np_random_from_the_options_is_the_one_drawn_from(kind):
    def scenario(make):
        envs, source = started(make([TakesAGenerator])), GENERATORS[kind]()
        envs.reset(options={"source": source})
        return steps(envs), source.random(), envs.reset(), source.random()

    agree(scenario)


def test_an_env_that_seeds_its_action_space_seeds_the_single_one():
    class Env(Base):
        def __init__(self):
            self.action_space = gym.spaces.Discrete(1000)

        def reset(self, *, seed=None, options=None):
            self.action_space.seed(seed)
            return super().reset(seed=seed)

    def scenario(make):
        envs, drawn = make([Env] * 3), []
        for seed, options in ((4, None), (5, {"in": "Python"})):
            envs.reset(seed=seed, options=options)
            for _ in range(3):
                drawn += envs.single_action_space.sample(), envs.call("push", 0), steps(envs, 1)
        return drawn

    agree(scenario)


@pytest.mark.parametrize("kind", ["Philox", "subclass"])
def test_another_kind_of_np_random_runs_as_python(kind):
    class Env(Base):
        def __init__(self):
            self.np_random = GENERATORS[kind]()

    with pytest.warns(vecgpu.FallbackWarning, match="PCG64"):
        ours = vecgpu.make_vec(Env, 3)
    assert_same(ours.reset(), in_python([Env] * 3).reset())


def test_a_random_state_that_only_calls_draw_from_is_not_replaced():
    class Env(Base):
        def __init__(self):
            self.kit = {"dice": np.random.RandomState(0), "used": 0}

        def push(self, action):
            self.kit["used"] += 1
            return 1.0

        def roll(self):
            return self.kit["dice"].rand()

    agree(lambda make: started(make([Env] * 2)).call("roll"))


def test_the_comparison_leaves_generators_and_classes_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))

    class Parent(Base):
        source = rng(0)

    class Env(Parent):
        def __init__(self):
            self.draw = np.random.rand

        def push(self, action):
            return self.source.random() + self.action_space.sample() + self.draw()

    np.random.seed(0)
    Env.action_space.seed(0)
    with pytest.raises(vecgpu.CompileError, match="does not match"):  # for `draw`
        vecgpu.make_vec(Env, 3, "kernel")
    assert "source" not in vars(Env)
    assert Env.source.random() == Env.action_space.np_random.random() == rng(0).random()
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_check_takes_back_what_constructors_draw():
    class Env(Base):
        def __init__(self, source):
            self.unused = source.random(), np.random.rand(), random.random()

    source, before = rng(0), random.getstate()
    np.random.seed(0)
    assert vecgpu.check(Env, source=source).ok
    assert source.random() == rng(0).random()
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert random.getstate() == before


def test_only_the_copies_are_finalised(monkeypatch, tmp_path):
    monkeypatch.setenv("VECGPU_CACHE_DIR", str(tmp_path))
    dropped = []

    class Handle:
        def __del__(self):
            dropped.append("handle")

    class Env(Base):
        def __init__(self):
            self.handle = Handle()

        def __del__(self):
            dropped.append("env")

    envs = vecgpu.make_vec(Env, 5, "kernel")
    gc.collect()
    assert not dropped
    del envs
    gc.collect()
    assert sorted(dropped) == ["env"] * 5 + ["handle"] * 5


def test_a_finaliser_sees_each_copys_state():
    def scenario(make):
        seen = []

        class Env(Base):
            def __del__(self):
                seen.append(self.x)

        steps(started(make([Env] * 3)))
        gc.collect()
        return sorted(seen)

    agree(scenario)


class Attributes(dict):
    """It raises `KeyError` for a missing attribute, so it cannot be copied."""

    __getattr__ = dict.__getitem__


def test_what_cannot_be_cloned_is_still_each_copys_own():
    class Env(Base):
        def __init__(self):
            self.tally = Attributes(calls=0)

        def count(self):
            self.tally["calls"] += 1
            return self.tally.calls

    envs = started(vecgpu.make_vec(Env, 4))
    assert envs.vectorization_mode == "kernel"
    assert envs.call("count") == (1, 1, 1, 1)


class Unset:
    __slots__ = ("field",)

    def __getattr__(self, name):
        raise KeyError(name)


class Equal(type):
    def __eq__(cls, other):
        return cls is other


@pytest.mark.parametrize(
    "fields",
    [
        lambda: {"held": Unset()},
        lambda: {"held": Equal("Unhashable", (), {})()},
        lambda: {"held": type("Homeless", (), {"__module__": None})()},
        lambda: {"held": weakref.proxy(Late())},
        lambda: {"held": functools.reduce(lambda inner, _: (inner,), range(3000), ())},
        lambda: {"spec": SimpleNamespace(id="Mine-v0")},
        lambda: {"spec": gym.envs.registration.EnvSpec("Mine-v0", "not_installed:Env")},
        lambda: {"_np_random": rng(0), "_np_random_seed": np.int64(0)},
    ],
)
def test_odd_attributes_do_not_stop_an_env(fields):
    class Env(Base):
        def __init__(self):
            vars(self).update(fields())

    agree(lambda make: steps(started(make([Env] * 3))))


class Reads(Base):
    def __init__(self, config):
        self.settings = {"inner": config}

    def reset(self, *, seed=None, options=None):
        if options:
            self.settings = {"inner": options["config"]}
        return super().reset(seed=seed)

    def push(self, action):
        return self.settings["inner"]["gain"]


def by_factories(make, configs):
    return started(make([lambda config=config: Reads(config) for config in configs]))


def by_an_iterator(make, configs):
    remaining = iter(configs)
    return started(make([lambda: Reads(next(remaining))] * 3))


def by_options(make, configs):
    envs = started(make([lambda: Reads({"gain": 1.0})] * 3))
    for index, config in enumerate(configs):
        envs.reset(options={"config": config, "reset_mask": np.arange(3) == index})
    return envs


def by_set_attr(make, configs):
    envs = started(make([lambda: Reads({"gain": 1.0})] * 3))
    envs.set_attr("settings", [{"inner": config} for config in configs])
    return envs


@pytest.mark.parametrize("way", [by_factories, by_an_iterator, by_options, by_set_attr])
def test_a_config_for_each_copy_is_followed(way):
    def scenario(make):
        configs = [{"gain": 1.0} for _ in range(3)]
        envs = way(make, configs)
        before = steps(envs)
        configs[2]["gain"] = 4.0
        return before, steps(envs)

    agree(scenario)


@pytest.mark.parametrize("is_weak", [False, True])
def test_envs_that_the_caller_reaches_by_an_iterator_or_a_weak_reference(is_weak):
    def scenario(make):
        known = weakref.WeakSet() if is_weak else [Reads({"gain": 1.0}) for _ in range(3)]

        def registered():
            known.add(env := Reads({"gain": 1.0}))
            return env

        envs = started(make([registered if is_weak else functools.partial(next, iter(known))] * 3))
        for env in known:
            env.settings = {"inner": {"gain": 4.0}}
        return steps(envs)

    agree(scenario)


def test_a_mapped_file_is_followed(tmp_path):
    class Env(Base):
        def __init__(self):
            with open(tmp_path / "gains", "rb") as file:
                self.gains = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

        def push(self, action):
            return self.gains[0]

    def scenario(make):
        np.ones(1).tofile(tmp_path / "gains")
        envs = started(make([Env]))
        with open(tmp_path / "gains", "r+b") as file:
            file.write(np.full(1, 3.0).tobytes())
        return steps(envs)

    agree(scenario)


def frozen(values):
    array = np.array(values)
    array.flags.writeable = False
    return array


class Digs(Base):
    def __init__(self, ground):
        self.ground = ground

    def push(self, action):
        if self.x > 30:
            self.ground[0] += 1
        return 1.0


class Renews(Digs):
    def reset(self, *, seed=None, options=None):
        if self.ground[0] > 5:
            self.ground = np.zeros(1)
        return super().reset(seed=seed)


GROUND = frozen([0.0])


@pytest.mark.parametrize(
    "factory",
    [
        lambda: Digs(frozen([0.0])),
        lambda: Digs(np.broadcast_to(0.0, 2)),
        lambda: Digs(GROUND),
        lambda: Renews(frozen([0.0])),
    ],
)
def test_writing_to_a_read_only_array_raises(factory):
    envs = started(vecgpu.make_vec(factory, 3))
    steps(envs, 30)
    with pytest.raises(ValueError, match="read-only"):
        steps(envs, 1)


def test_a_read_only_array_from_set_attr_stays_so():
    envs = started(vecgpu.make_vec(lambda: Digs(np.zeros(1)), 2))
    envs.set_attr("ground", [frozen([0.0]), frozen([1.0])])
    with pytest.raises(ValueError, match="read-only"):
        steps(envs, 31)


def test_read_only_arrays_that_are_only_read_compile():
    class Env(Digs):
        def push(self, action):
            return self.ground[0]

    factories = [lambda gain=gain: Env(frozen([gain])) for gain in (1.0, 2.0)]
    assert_same(steps(started(by_default(factories))), steps(started(in_python(factories))))
