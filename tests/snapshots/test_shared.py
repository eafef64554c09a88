"""What the copies share: the env's writes to it are state, and the caller's are config."""

import collections
import copy
import pickle
import random
import threading
from dataclasses import dataclass
from types import BuiltinMethodType, SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

import vecgpu
from tests.snapshots.envs import Drawer, Holder, Miner, Reader

pytestmark = pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")

TALLY = 0
DICE = np.random.default_rng(0)


def play(envs, steps=4):
    return [envs.step([1] * envs.num_envs)[0].ravel().tolist() for _ in range(steps)]


def started(envs, steps=2):
    envs.reset(seed=0)
    play(envs, steps)
    return envs


def using(use):
    return type("User", (Holder,), {"use": lambda self: float(use(self.held))})


def replays(envs, *others):
    snapshot = pickle.loads(pickle.dumps(envs.state_dict()))
    expected = play(envs)
    for each in (envs, *others):
        each.load_state_dict(snapshot)
        assert play(each) == expected


@dataclass(slots=True)
class Till:
    total: int = 0


def pay(till):
    till.total += 1
    return till.total


def dig(array):
    array[-1] += 1
    return array[-1]


def count(counter):
    counter[len(counter) % 3] += 1
    return counter.total()


def rotate(table):
    first = next(iter(table))
    table[first] = table.pop(first) + 1
    return first


WRITES = {
    "a Generator": (lambda: np.random.default_rng(0), lambda x: x.random()),
    "its children": (lambda: np.random.default_rng(0), lambda x: x.spawn(1)[0].random()),
    "a RandomState": (lambda: np.random.RandomState(0), lambda x: x.normal()),
    "a Random": (lambda: random.Random(0), lambda x: x.gauss(0, 1)),
    "a bound method": (lambda: random.Random(0).random, lambda x: x()),
    "torch's": (lambda: torch.Generator().manual_seed(0), lambda x: torch.rand((), generator=x)),
    "a nested generator": (lambda: {"rng": [random.Random(0)]}, lambda x: x["rng"][0].random()),
    "an array": (lambda: np.zeros(2), dig),
    "a view": (lambda: np.zeros(6)[::2], dig),
    "an array too large to watch": (lambda: np.zeros(100_000), dig),
    "a tensor": (lambda: torch.zeros(2), dig),
    "a list": (lambda: [1], lambda x: x.append([len(x)]) or len(x)),
    "a long list": (lambda: list(range(5000)), lambda x: x.pop()),
    "a deque": (lambda: collections.deque(range(99)), lambda x: x.popleft()),
    "a set": (set, lambda x: x.add(len(x)) or len(x)),
    "a Counter": (collections.Counter, count),
    "the order of a dict": (lambda: dict.fromkeys(range(5), 0), rotate),
    "slots": (Till, pay),
    "a nested namespace": (
        lambda: ({"till": SimpleNamespace(total=0)},),
        lambda x: pay(x[0]["till"]),
    ),
}


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("is_argument", [True, False])
@pytest.mark.parametrize("name", WRITES)
def test_what_the_env_writes_to_is_put_back_in_place(name, is_argument, steps):
    new, use = WRITES[name]
    env = using(use)

    def make(held):
        if is_argument:
            return vecgpu.make_vec(env, 3, "sync", held=held)
        return vecgpu.make_vec(lambda: env(held), 3, "sync")

    held = new()
    envs = started(make(held), steps)
    replays(envs, make(new()), started(make(new()), 5))
    assert all(
        each.held is held or isinstance(held, tuple | BuiltinMethodType) for each in envs.envs
    )


@pytest.mark.parametrize("mode", [None, "async"])
@pytest.mark.parametrize("name", ["a Generator", "an array"])
def test_on_every_engine(name, mode):
    new, env = WRITES[name][0], Miner if name == "an array" else Drawer
    workers = {"num_workers": 2} if mode else {}
    with started(vecgpu.make_vec(env, 3, mode, held=new(), **workers)) as envs:
        replays(envs)
        with copy.deepcopy(envs) as twin:
            assert play(twin) == play(envs)


def test_a_generator_goes_on_in_one_worker_only():
    source = started(vecgpu.make_vec(Drawer, 2, "sync", held=np.random.default_rng(0)))
    with vecgpu.make_vec(Drawer, 2, "async", num_workers=2, held=np.random.default_rng(1)) as envs:
        envs.load_state_dict(source.state_dict())
        ((first, second),) = play(envs, 1)
        assert first == play(source, 1)[0][0] != second


def test_globals_class_attributes_and_closures_are_put_back():
    calls = 0

    class Counting(Holder):
        steps = 0

        def use(self):
            global TALLY
            nonlocal calls
            TALLY, calls = TALLY + 1, calls + 1
            Counting.steps += 1
            return TALLY + 10 * calls + 100 * self.steps + DICE.random()

    replays(started(vecgpu.make_vec(Counting, 2, "sync")))
    assert calls == Counting.steps == 12


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_callers_keys_stay_beside_those_that_the_env_writes(mode):
    def use(held):
        held["steps"] += 1
        return held["steps"] + held["level"] + held["goal"][0]

    config = {"steps": 0, "level": 0, "goal": np.zeros(1)}
    with started(vecgpu.make_vec(using(use), 1, mode, held=config)) as envs:
        config["level"] = 100
        snapshot, expected = envs.state_dict(), play(envs)
        config["level"], config["goal"][0] = 200, 1000
        envs.load_state_dict(snapshot)
        assert play(envs) == np.add(expected, 1100).tolist()


def test_another_runs_config_is_left_alone():
    first, second = {"level": 1.0}, {"level": 2.0}
    source = started(vecgpu.make_vec(Reader, 2, "sync", held=first))
    first["level"] = 5.0
    play(source)
    vecgpu.make_vec(Reader, 2, "sync", held=second).load_state_dict(source.state_dict())
    assert second == {"level": 2.0}


def test_an_object_that_the_caller_puts_in_later_is_followed():
    config = {"pit": np.zeros(2)}
    envs = started(vecgpu.make_vec(using(lambda x: dig(x["pit"])), 2, "sync", held=config))
    config["pit"] = np.ones(3)
    replays(envs)


def test_a_generator_that_only_a_constructor_draws_from_is_the_callers():
    rng = np.random.default_rng(0)
    envs = started(vecgpu.make_vec(lambda: Reader({"level": rng.random()}), 2, "sync"))
    snapshot, drawn = envs.state_dict(), rng.random()
    envs.load_state_dict(snapshot)
    assert rng.random() != drawn


def test_what_set_attr_gave_to_all_stays_shared():
    rng = np.random.default_rng(0)
    envs, other = (vecgpu.make_vec(Drawer, 3, "sync") for _ in range(2))
    envs.set_attr("held", rng)
    replays(started(envs), other)
    assert envs.envs[2].held is rng


def test_what_came_with_the_options_stays_shared_among_the_copies():
    class Given(Miner):
        def reset(self, *, seed=None, options=None):
            self.held = options["pit"]
            return super().reset(seed=seed)

    envs = vecgpu.make_vec(Given, 3, "sync")
    envs.reset(options={"pit": np.zeros(1)})
    replays(envs)


def test_an_object_that_the_env_has_put_there_keeps_its_other_names():
    class Posting(Holder):
        def reset(self, *, seed=None, options=None):
            self.own = [0]
            self.held.append(self.own)
            return super().reset(seed=seed)

        def use(self):
            self.own[0] += 1
            return sum(x for (x,) in self.held)

    envs, other = (vecgpu.make_vec(Posting, 2, "sync", held=[]) for _ in range(2))
    replays(started(envs), other)


def test_a_handle_that_the_env_has_opened_there_stays():
    def use(held):
        held.setdefault("lock", threading.Lock())
        return pay(held["till"])

    held = {"till": Till()}
    envs = started(vecgpu.make_vec(using(use), 2, "sync", held=held))
    lock = held["lock"]
    replays(envs)
    assert held["lock"] is lock


def test_a_snapshot_that_does_not_fit_changes_nothing_shared():
    env = using(lambda held: dig(held[0]) + dig(held[1]))
    source = started(vecgpu.make_vec(env, 2, "sync", held=[np.zeros(2), np.zeros(2)]))
    held = [np.zeros(2), np.zeros(3)]
    envs = started(vecgpu.make_vec(env, 2, "sync", held=held), 1)
    with pytest.raises(ValueError, match=r"shared argument `held.1`"):
        envs.load_state_dict(source.state_dict())
    assert held[0].tolist() == [0, 2]
    replays(envs)


def test_a_kernel_gives_way_to_a_snapshot_whose_copies_share_an_array():
    source, target = (vecgpu.make_vec(lambda: Miner(np.zeros(2)), 3, x) for x in ("sync", None))
    assert target.vectorization_mode == "kernel"
    source.set_attr("held", np.ones(2))
    replays(started(source), target)
    replays(target, source)


def test_a_kernels_snapshot_keeps_two_names_for_one_array():
    class Aliased(Holder):
        def reset(self, *, seed=None, options=None):
            self.held = self.twin = np.zeros(2)
            return super().reset(seed=seed)

        def use(self):
            return self.twin[-1]

    source, target = started(vecgpu.make_vec(Aliased, 2)), vecgpu.make_vec(Aliased, 2, "sync")
    target.load_state_dict(source.state_dict())
    target.apply(lambda env: dig(env.held))
    assert play(target, 1) == [[4.0, 4.0]]


def test_a_kernels_snapshot_counts_a_generators_children():
    envs = started(vecgpu.make_vec(lambda: Miner(np.zeros(2)), 3))

    def spawn():
        return envs.apply(lambda env: env.np_random.spawn(1)[0].random())

    spawn(), play(envs)
    snapshot, expected = envs.state_dict(), spawn()
    envs.load_state_dict(snapshot)
    assert spawn() == expected


def test_a_large_table_that_the_caller_replaces_or_changes_between_snapshots_stays():
    config = {"table": np.zeros(100_000)}
    envs = started(vecgpu.make_vec(using(lambda x: x["table"][0]), 2, "sync", held=config))
    snapshot = envs.state_dict()
    config["table"] = np.full(100_000, 10.0)
    play(envs)
    envs.load_state_dict(snapshot)
    config["table"] += 10
    envs.load_state_dict(snapshot)
    assert play(envs, 1) == [[23.0, 23.0]]


def test_gymnasiums_own_registry_is_not_watched_wherever_it_is_installed(monkeypatch):
    monkeypatch.setattr(gymnasium, "__file__", "/a/project/gymnasium/__init__.py")
    shared = vecgpu.make_vec("CartPole-v1", 2, "sync")._engine._episodes.shared
    assert not any(thing is gymnasium.registry for thing in shared.things.values())
