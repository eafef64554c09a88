"""Values that the caller can still reach, and changes mid-run."""

import enum
import functools
import sys
from dataclasses import dataclass
from fractions import Fraction
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_all_compiled
from vecgpu.factory.env_factory import env_factory_for
from vecgpu.introspect.references import held_elsewhere

GAIN = 1.0


class Configured(Base):
    def __init__(self, config):
        self.config = config

    def push(self, action):
        return self.config["gain"] * action + self.config.get("drift", 0.0)


def test_the_next_step_sees_a_changed_config_dict():
    config = {"gain": 1.0}
    ours, theirs = pair(lambda: Configured(config))
    for change in ({"gain": 2.5}, {"gain": 3}, {"drift": 0.25}, {"gain": np.float32(0.1)}):
        config.update(change)
        step_both(ours, theirs)
    del config["drift"]
    step_both(ours, theirs)


def test_a_config_passed_as_a_keyword_is_watched():
    config = {"gain": 1.0}
    envs = vecgpu.make_vec(Configured, 3, config=config)
    start, _ = envs.reset(seed=0)
    config["gain"] = 7.0
    np.testing.assert_array_equal(envs.step([1, 1, 1])[0], start + 7)


def test_a_curriculum_compiles_once_more_and_keeps_state_arrays_live(compilations):
    config = {"gain": 1.0, "unread": 0}
    ours, theirs = pair(lambda: Configured(config))
    x = ours.state_arrays["x"]
    for level in range(2, 12):
        config.update(gain=level / 10, unread=level)
        step_both(ours, theirs, 1)
    assert len(compilations) == 2
    np.testing.assert_array_equal(x, theirs.get_attr("x"))


def test_a_changed_global(monkeypatch):
    class Env(Base):
        def push(self, action):
            return GAIN * action

    ours, theirs = pair(Env)
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 4.0)
    step_both(ours, theirs)


def test_a_changed_closure_variable():
    mode = "slow"

    class Env(Base):
        def push(self, action):
            return action * (0.5 if mode == "slow" else 3.0)

    ours, theirs = pair(Env)
    step_both(ours, theirs)
    mode = "fast"
    step_both(ours, theirs)


def test_changed_class_attributes_and_methods():
    class Parent(Base):
        pushes = [0.0, 1.0]

        def push(self, action):
            return self.pushes[action]

    class Child(Parent):
        pass

    ours, theirs = pair(Child)
    Parent.pushes[1] = 2.0
    step_both(ours, theirs)
    Child.pushes = [5.0, 6.0]
    step_both(ours, theirs)
    Child.push = Base.push
    step_both(ours, theirs)


@dataclass
class Physics:
    gain: float = 1.0


@pytest.mark.parametrize("physics", [Physics(), SimpleNamespace(gain=1.0)], ids=type)
def test_a_changed_field_of_a_config_object(physics):
    class Env(Base):
        def __init__(self):
            self.settings = {"physics": physics}

        def push(self, action):
            return self.settings["physics"].gain * action

    ours, theirs = pair(Env)
    physics.gain = 0.125
    step_both(ours, theirs)


class Tabled(Base):
    def __init__(self, table):
        self.table = table[::2]

    def push(self, action):
        return self.table[action]


def test_a_small_array_changed_in_place_behind_a_view():
    table = np.arange(4.0)
    ours, theirs = pair(lambda: Tabled(table))
    table *= 0.5
    step_both(ours, theirs)


def test_with_the_opt_in_a_large_shared_array_is_seen_at_reset():
    table = np.ones(200_000)
    ours, theirs = pair(lambda: Tabled(table), vectorization_mode="kernel")
    table[:] = 2
    ours.reset(seed=1), theirs.reset(seed=1)
    step_both(ours, theirs)


def test_a_large_private_array_needs_no_consent():
    class Env(Tabled):
        def __init__(self):
            super().__init__(np.arange(200_000.0))

    step_both(*pair(Env))


def test_a_change_that_cannot_compile_moves_the_run_to_python():
    config = {"gain": 1.0}
    ours, theirs = pair(lambda: Configured(config))
    step_both(ours, theirs)
    config["gain"] = Fraction(1, 3)
    with pytest.warns(vecgpu.FallbackWarning, match="in push"):
        step_both(ours, theirs)
    assert ours.vectorization_mode == "sync"


def test_a_change_that_cannot_compile_raises_and_moves_nothing():
    config = {"gain": 1.0}
    ours, theirs = pair(lambda: Configured(config), vectorization_mode="kernel")
    config["gain"] = 1j
    with pytest.raises(vecgpu.CompileError, match="in push"):
        ours.step(np.ones(19, int))
    config["gain"] = 1.0
    step_both(ours, theirs)


def test_a_number_that_sets_a_shape_is_compiled_in_again():
    config = {"terms": 2}

    class Env(Base):
        def push(self, action):
            return np.full(config["terms"], action).sum()

    ours, theirs = pair(Env)
    config["terms"] = 5
    step_both(ours, theirs)


@pytest.mark.parametrize("mode", [None, "kernel"])
def test_writing_to_a_shared_object_is_never_compiled(mode):
    class Env(Configured):
        def push(self, action):
            self.config["steps"] += 1
            return 1.0

    expectation = (
        pytest.raises(vecgpu.CompileError) if mode else pytest.warns(vecgpu.FallbackWarning)
    )
    with expectation as caught:
        vecgpu.make_vec(Env, 3, mode, config={"steps": 0})
    assert 'self.config["steps"] += 1' in str(caught.value if mode else caught[0].message)


def test_an_env_that_the_caller_holds_needs_consent():
    registry = []

    class Env(Base):
        def __init__(self):
            registry.append(self)

    with pytest.warns(vecgpu.FallbackWarning, match="can reach this env"):
        assert vecgpu.make_vec(Env, 5).vectorization_mode == "sync"
    assert len(registry) == 5


def test_separate_config_dicts_need_consent():
    configs = [{"gain": 1.0}, {"gain": 1.0}]
    with pytest.warns(vecgpu.FallbackWarning, match="self.config"):
        vecgpu.make_vec([lambda config=config: Configured(config) for config in configs])


def test_numbers_that_begin_to_change_at_different_times_are_kept_apart():
    config = {"a": 1.0, "b": 2.0, "c": 3.0}

    class Env(Base):
        def push(self, action):
            return config["a"] + config["b"] / 10 + config["c"] / 100

    ours, theirs = pair(Env)
    for change in ({"a": 2.0}, {"a": 3.0, "b": 5.0}, {"c": 7.0}):
        config.update(change)
        step_both(ours, theirs)


def test_a_single_copy_sees_a_dict_inside_a_config_with_slots():
    @dataclass(slots=True)
    class Config:
        physics: dict

    config = Config({"gain": 1.0})
    ours, theirs = pair(lambda: Configured(config.physics), 1)
    config.physics["gain"] = 3.0
    step_both(ours, theirs)


def test_a_closure_stays_shared_with_the_caller_after_a_call():
    gain = 1.0

    class Env(Base):
        def __init__(self):
            self.push = lambda action: gain + self.x % 1

    ours, theirs = pair(Env)
    ours.call("push", 0)
    gain = 2.0
    assert ours.call("push", 0) == theirs.call("push", 0)
    step_both(ours, theirs)


def test_a_single_copy_sees_a_change_to_a_cached_result():
    @functools.lru_cache
    def load():
        return {"gain": 1.0}

    ours, theirs = pair(lambda: Configured(load()), 1)
    load()["gain"] = 3.0
    step_both(ours, theirs)


CONFIG_1 = {"gain": 1.0}
TABLE_1 = np.arange(4.0)


@pytest.mark.parametrize(
    "find",
    [lambda: globals()[f"CONFIG_{1}"], lambda: vars(sys.modules[__name__])["config_1".upper()]],
)
def test_a_single_copy_sees_a_config_that_its_code_does_not_name(find, monkeypatch):
    ours, theirs = pair(lambda: Configured(find()), 1)
    monkeypatch.setitem(CONFIG_1, "gain", 3.0)
    step_both(ours, theirs)


def test_a_single_copy_sees_the_unnamed_array_behind_its_view():
    ours, theirs = pair(lambda: Tabled(globals()[f"TABLE_{1}"]), 1)
    TABLE_1[:] += 1
    step_both(ours, theirs)


def test_a_single_copy_owns_what_only_itself_and_garbage_hold():
    class Env(Base):
        def __init__(self):
            self.counts = np.zeros(4)
            self.unused = self.counts[:0], lambda: self
            garbage = [self.counts]
            garbage.append(garbage)

    factory = env_factory_for(Env, {})
    assert not held_elsewhere(factory.instances(1), {})


def test_a_changing_int_may_outgrow_64_bits():
    config = {"budget": 2}

    class Env(Base):
        def push(self, action):
            return float(config["budget"])

    ours, theirs = pair(Env)
    for budget in (3, 2**70, 4):
        config["budget"] = budget
        step_both(ours, theirs)


def test_a_single_copy_sees_a_change_to_the_frame_behind_its_array():
    frame = pytest.importorskip("pandas").DataFrame({"push": [1.0, 2.0]})

    class Env(Base):
        def __init__(self):
            self.pushes = frame.to_numpy()

        def push(self, action):
            return self.pushes[action, 0]

    ours, theirs = pair(Env, 1)
    frame.iloc[1, 0] = 5.0
    step_both(ours, theirs)


def test_one_object_for_all_copies_to_write_to_is_a_warning():
    ours, _ = pair(lambda: gym.wrappers.NormalizeObservation(Base()), vectorization_mode="kernel")
    with pytest.warns(UserWarning, match="each copy gets its own copy"):
        ours.set_attr("obs_rms", ours.get_attr("obs_rms")[0])


SCALES = {"sum": 1.0, "text": "a"}


class Gear(enum.Enum):
    LOW = 1

    def __add__(self, other):
        return self.value * GAIN * SCALES["sum"] * self.ratio + other

    def __str__(self):
        return SCALES["text"]


Gear.LOW.ratio = 1.0


class Geared(Base):
    def push(self, action):
        return (Gear.LOW + 1) * len(str(Gear.LOW)) * float(action)


def test_what_an_enums_special_methods_read_is_followed(monkeypatch):
    ours, theirs = pair(Geared)
    for holder, key, value in [
        (globals(), "GAIN", 2.0),
        (SCALES, "sum", 3.0),
        (SCALES, "text", "abc"),
        (vars(Gear.LOW), "ratio", 0.5),
    ]:
        monkeypatch.setitem(holder, key, value)
        step_both(ours, theirs)
    assert_all_compiled(ours)
