"""`state_arrays`, `get_attr`, `set_attr` and `call` on a kernel."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_same


class Cart(Base):
    def __init__(self):
        self.gear = 1.0
        self.style = "plain"
        self.weights = np.array([0.5, 1.5])
        self.visits = np.zeros((8, 8), np.int16)

    def push(self, action):
        self.visits[int(self.x) % 8, action] += 1
        return self.gear * self.weights[action] * (2 if self.style == "double" else 1)

    def teleport(self, x, *, then_draw=False):
        self.x = x
        return self.np_random.integers(100) if then_draw else None

    def shift_up(self):
        self.gear += 1
        self.weights *= 2

    def fail(self):
        self.x, self.gear = -1.0, 9.0
        raise KeyError("no such thing")


def pendulum():
    return gym.make("Pendulum-v1")


def test_state_arrays_are_live_in_both_directions():
    ours, theirs = pair(Cart)
    arrays = ours.state_arrays
    assert {name: a.shape for name, a in arrays.items()} == {"x": (19,), "visits": (19, 8, 8)}
    arrays["x"][:] = np.arange(19)
    theirs.set_attr("x", [np.float64(x) for x in range(19)])
    step_both(ours, theirs)
    assert_same(arrays["x"], np.array(theirs.get_attr("x")))
    assert_same(arrays["visits"], np.array(theirs.get_attr("visits")))


def test_a_fraction_written_where_python_holds_an_int_survives():
    envs = vecgpu.make_vec("MountainCar-v0", 19)
    envs.reset(seed=0)
    state = envs.state_arrays["state"]
    state[:] = -1.2, -0.05
    envs.step(np.zeros(19, int))
    assert type(envs.get_attr("state")[0][1]) is int  # the car has hit the wall
    state[:, 1] = 0.03
    assert envs.get_attr("state")[0][1] == 0.03
    assert (envs.step(np.ones(19, int))[0][:, 1] > 0.03).all()


@pytest.mark.parametrize("name", ["state", "last_u", "g", "_elapsed_steps", "np_random_seed"])
def test_get_attr_gives_pythons_values_and_types(name):
    ours, theirs = pair(pendulum, 3)
    for steps in (0, 4):
        step_both(ours, theirs, steps)
        assert_same(ours.get_attr(name), theirs.get_attr(name))
        assert list(map(type, ours.get_attr(name))) == list(map(type, theirs.get_attr(name)))


def test_get_attr_sees_the_wrappers_and_names_what_is_missing():
    envs = vecgpu.make_vec("CartPole-v1", 3, max_episode_steps=7)
    assert [spec.max_episode_steps for spec in envs.get_attr("spec")] == [7] * 3
    assert envs.get_attr("state") == (None,) * 3
    with pytest.raises(AttributeError, match="gravty"):
        envs.get_attr("gravty")


@pytest.mark.parametrize("name", ["visits", "weights"])
def test_a_write_to_a_fetched_array_is_taken_in(name):
    ours, theirs = pair(Cart)
    for envs in (ours, theirs):
        envs.get_attr(name)[0][0] = 7
    step_both(ours, theirs)
    assert_same(ours.get_attr(name), theirs.get_attr(name))


def test_call_changes_state_and_advances_the_copys_generator():
    ours, theirs = pair(Cart)
    assert ours.call("teleport", 49.5, then_draw=True) == theirs.call(
        "teleport", 49.5, then_draw=True
    )
    step_both(ours, theirs, 6)
    assert ours.call("teleport", 3, then_draw=True) == theirs.call("teleport", 3, then_draw=True)
    step_both(ours, theirs)


def test_call_may_change_what_the_kernel_took_as_constant():
    ours, theirs = pair(Cart)
    for _ in range(2):
        ours.call("shift_up"), theirs.call("shift_up")
        step_both(ours, theirs)


def test_a_call_that_raises_names_the_copy_and_changes_nothing():
    ours, theirs = pair(Cart, vectorization_mode="kernel")
    with pytest.raises(KeyError, match="copy 0"):
        ours.call("fail")
    assert ours.get_attr("gear") == (1.0,) * 19
    step_both(ours, theirs)


def test_set_attr_of_a_number_compiles_once(compilations):
    ours, theirs = pair(pendulum)
    for g in (3.0, np.linspace(1, 9, 19).tolist(), 4.5):
        ours.set_attr("g", g), theirs.set_attr("g", g)
        step_both(ours, theirs)
    assert len(compilations) == 2


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("style", "double"),
        ("style", ["double", "plain"] * 9 + ["plain"]),
        ("weights", [np.array([k, 1.0]) for k in range(19)]),
        ("visits", [np.full((8, 8), k, np.int16) for k in range(19)]),
        ("x", 7),
        ("unread", "anything"),
    ],
)
def test_set_attr_equals_gymnasiums(name, values):
    ours, theirs = pair(Cart)
    ours.set_attr(name, values), theirs.set_attr(name, values)
    step_both(ours, theirs)
    assert_same(ours.get_attr(name), theirs.get_attr(name))


def test_an_object_given_to_set_attr_is_watched():
    ours, theirs = pair(Cart)
    weights = np.array([0.5, 1.5])
    ours.set_attr("weights", weights), theirs.set_attr("weights", weights)
    weights[:] = 4
    step_both(ours, theirs)


def test_set_attr_before_the_first_reset():
    ours, theirs = vecgpu.make_vec(Cart, 3, "kernel"), gym.vector.SyncVectorEnv([Cart] * 3)
    for envs in (ours, theirs):
        envs.set_attr("gear", [1, 2.5, 3])
        envs.reset(seed=0)
    step_both(ours, theirs)


def test_a_value_that_cannot_compile_is_refused_and_undone():
    ours, theirs = pair(Cart, vectorization_mode="kernel")
    with pytest.raises(vecgpu.CompileError, match="in push"):
        ours.set_attr("gear", 1j)
    assert ours.get_attr("gear") == (1.0,) * 19
    step_both(ours, theirs)


def test_set_attr_changes_the_time_limit():
    ours, theirs = pair(pendulum, 3)
    ours.set_attr("_max_episode_steps", 2), theirs.set_attr("_max_episode_steps", 2)
    step_both(ours, theirs, 7)


def test_a_reset_option_that_the_env_keeps_lasts():
    class Env(Cart):
        def reset(self, *, seed=None, options=None):
            if options:
                self.style = options["style"]
            return super().reset(seed=seed)

    ours, theirs = pair(Env)
    mask = np.arange(19) % 3 == 0
    results = [e.reset(options={"style": "double", "reset_mask": mask}) for e in (ours, theirs)]
    assert_same(*results)
    step_both(ours, theirs, 60)


class Shop(Base):
    def __init__(self):
        self.prices = {"apple": 1.0}
        self.tax = SimpleNamespace(rate=0.5)
        self.stock = [0, 0]

    def push(self, action):
        self.stock[action] += 1
        return self.prices["apple"] * self.tax.rate + self.stock[0] + self.np_random.uniform()

    def price_list(self):
        return self.prices


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("prices", lambda prices: prices.update(apple=2.0)),
        ("price_list", lambda prices: prices.update(apple=2.0)),
        ("tax", lambda tax: setattr(tax, "rate", 0.25)),
        ("stock", lambda stock: stock.reverse()),
        ("unwrapped", lambda env: setattr(env, "x", 7.0)),
        ("np_random", lambda generator: generator.random()),
    ],
)
def test_a_change_to_a_fetched_object_reaches_the_kernel(name, change):
    ours, theirs = pair(Shop)
    step_both(ours, theirs)
    for envs in (ours, theirs):
        for thing in envs.get_attr(name):
            change(thing)
    step_both(ours, theirs)


def test_a_fetched_env_that_is_left_alone_does_not_undo_a_write_to_state():
    ours, _ = pair(Cart)
    ours.get_attr("unwrapped")
    ours.state_arrays["x"][:] = 5
    assert ours.get_attr("x") == (5,) * 19


def test_set_attr_of_a_number_makes_no_instance_for_each_copy():
    ours, theirs = pair(pendulum)
    for g in (3.0, np.linspace(1, 9, 19).tolist(), 4.5):
        ours.set_attr("g", g), theirs.set_attr("g", g)
        step_both(ours, theirs)
    assert ours.get_attr("g") == theirs.get_attr("g")
    assert ours.get_attr("dt") == theirs.get_attr("dt")
    assert len(ours._engine._copies.own) == 1


def test_masked_resets_may_give_each_copy_its_own_array():
    class Env(Cart):
        def reset(self, *, seed=None, options=None):
            if options:
                self.weights = options["weights"]
            return super().reset(seed=seed)

    ours, theirs = pair(Env)
    options = {"weights": np.array([2.0, 3.0]), "reset_mask": np.arange(19) < 7}
    ours.reset(options=dict(options)), theirs.reset(options=dict(options))
    with pytest.warns(vecgpu.FallbackWarning, match="self.weights"):
        step_both(ours, theirs)
    options["weights"][0] = 0.5
    step_both(ours, theirs)
