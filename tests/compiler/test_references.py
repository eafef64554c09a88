"""Objects by reference: in grids, in lists whose length varies, and under several names."""

import collections
import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.parity import assert_kernel_matches, assert_same
from vecgpu.compiler.values.heap import HEAP


def described(thing, seen):
    """A value with its types, and with a number for each object, so that identities show."""
    if isinstance(thing, dict):
        return [(key, described(item, seen)) for key, item in thing.items()]
    if isinstance(thing, list | tuple | collections.deque):
        return type(thing), [described(item, seen) for item in thing]
    if not hasattr(thing, "__dict__"):
        return repr(thing)
    if seen is not None:
        if id(thing) in seen:
            return seen[id(thing)]
        seen[id(thing)] = len(seen)
    return type(thing), {name: described(x, seen) for name, x in sorted(vars(thing).items())}


def state_of(envs, names, with_identities=True):
    copies = zip(*map(envs.get_attr, names), strict=True)
    return [described(values, {} if with_identities else None) for values in copies]


def assert_matches(cls, names, steps=150, between=lambda envs, step: None):
    """Results, objects and identities equal Python's, in a kernel. Returns its last program."""
    theirs = gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(cls(), 60)] * 5)
    theirs.action_space.seed(0)
    with vecgpu.make_vec(cls, 5, max_episode_steps=60) as ours:
        assert_same(ours.reset(seed=1), theirs.reset(seed=1))
        for step in range(steps):
            actions = theirs.action_space.sample()
            assert_same(ours.step(actions), theirs.step(actions), where=f"step {step}")
            assert ours.vectorization_mode == "kernel"
            if step % 37 == 36:
                assert state_of(ours, names) == state_of(theirs, names)
            between(ours, step), between(theirs, step)
        program = ours._engine.recompiler.kernel.program
    assert HEAP in program.slots
    assert not program.exits
    return program


class Base(gym.Env):
    action_space = gym.spaces.Discrete(4)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)


class Tile:
    worth = 1

    def __init__(self, age=0):
        self.age = age

    def tick(self, garden, x, y):
        self.age += 1


class Weed(Tile):
    worth = -2

    def tick(self, garden, x, y):
        super().tick(garden, x, y)
        if self.age % 3 == 0 and garden.grid[y][(x + 1) % 5] is None:
            garden.grid[y][(x + 1) % 5] = Weed()


class Flower(Tile):
    def __init__(self, colour, parent=None):
        super().__init__()
        self.colour, self.parent = colour, parent


class Garden(Base):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grid = [[None] * 5 for _ in range(4)]
        self.held, self.first = None, Flower("red")
        self.grid[0][0] = self.first
        for _ in range(3):
            x, y = self.np_random.integers(1, 4, size=2)
            self.grid[y][x] = Weed() if self.np_random.random() < 0.5 else Tile(7)
        return np.zeros(3), {}

    def step(self, action):
        x, y = int(self.np_random.integers(5)), int(self.np_random.integers(4))
        tile = self.grid[y][x]
        if action == 0:
            self.grid[y][x], self.held = self.held, tile
        elif action == 1:
            parent = tile if isinstance(tile, Flower) else None
            self.grid[y][x] = Flower("blue" if x % 2 else "red", parent)
        elif action == 2 and tile:
            tile.watered = x + 0.5
            self.grid[3 - y][x] = tile
        total = water = 0
        for j in range(4):
            for i in range(5):
                if (tile := self.grid[j][i]) is not None:
                    tile.tick(self, i, j)
                    total += tile.worth * tile.age + (getattr(tile, "colour", "") == "red")
                    water += getattr(tile, "watered", 0)
        return (
            np.array([total, water, self.first.age]),
            float(self.held is self.first),
            False,
            False,
            {},
        )

    def plant(self):
        self.grid[1] = [Flower("green", self.first) for _ in range(5)]
        self.grid[1][0].parent = self.grid[1][0]


def test_a_grid_holds_objects_of_several_classes():
    assert_matches(Garden, ["grid", "held", "first"])


@pytest.mark.slow
def test_python_code_can_add_objects_between_steps():
    def plant(envs, step):
        if step % 40 == 20:
            envs.call("plant")

    assert_matches(Garden, ["grid", "held", "first"], between=plant)


class Spotter(Garden):
    def spot(self):
        self.spotted = next((x for row in self.grid[::-1] for x in row if x), None)


@pytest.mark.slow
def test_a_name_that_only_python_uses_keeps_its_object():
    def spot(envs, step):
        if step % 50 == 5:
            envs.call("spot")

    assert_matches(Spotter, ["grid", "held", "spotted"], between=spot)


@pytest.mark.slow
def test_objects_survive_a_snapshot():
    names = "grid", "held", "first"
    with vecgpu.make_vec(Garden, 3) as ours, vecgpu.make_vec(Garden, 3) as other:
        ours.reset(seed=0)
        for action in range(40):
            ours.step(np.full(3, action % 4))
        other.load_state_dict(pickle.loads(pickle.dumps(ours.state_dict())))
        for action in range(20):
            assert_same(other.step(np.full(3, action % 4)), ours.step(np.full(3, action % 4)))
        assert other.vectorization_mode == "kernel"
        assert state_of(other, names) == state_of(ours, names)


def test_an_object_that_the_caller_holds_stays_live():
    with vecgpu.make_vec(Garden, 2) as envs:
        envs.reset(seed=0)
        first = envs.get_attr("first")[0]
        envs.step(np.array([3, 3]))
        assert first.age == 1


@dataclasses.dataclass(eq=False)
class Passenger:
    floor: int
    goal: int
    waited: int = 0


class Lift(Base):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.floor, self.waiting, self.riding, self.longest = 0, [], [], None
        return np.zeros(3), {}

    def step(self, action):
        self.floor = int(action)
        if self.np_random.random() < 0.7:
            self.waiting.append(Passenger(*map(int, self.np_random.integers(4, size=2))))
        for passenger in self.waiting + self.riding:
            passenger.waited += 1
        arrived = [x for x in self.riding if x.goal == self.floor]
        for passenger in arrived:
            self.riding.remove(passenger)
        for passenger in list(self.waiting):
            if passenger.floor == self.floor and len(self.riding) < 3:
                self.waiting.remove(passenger)
                self.riding.append(passenger)
        self.waiting.sort(key=lambda x: x.goal)
        self.longest = max(self.waiting, key=lambda x: x.waited, default=self.longest)
        waited = self.longest.waited if self.longest else -1
        observation = np.array([len(self.waiting), waited, self.longest in self.riding], float)
        return observation, -sum(x.waited for x in arrived), False, False, {}


def test_objects_move_between_lists():
    assert_matches(Lift, ["waiting", "riding", "longest"])


class Stop:
    def __init__(self):
        self.queue, self.served = collections.deque(), []


class Rider:
    def __init__(self, stop):
        self.stop, self.patience = stop, 30
        stop.queue.append(self)


class Buses(Base):
    """Its objects hold lists of others, and one of those outgrows its room."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stops = [Stop() for _ in range(2)]
        return np.zeros(3), {}

    def step(self, action):
        stop = self.stops[self.np_random.integers(2)]
        newest = Rider(stop)
        if action == 0:
            rider = stop.queue.popleft()
            rider.stop.served.append(rider.patience)
        for stop in self.stops:
            for rider in stop.queue:
                rider.patience -= 1
        lengths = [len(stop.queue) + sum(stop.served) for stop in self.stops]
        return np.array([*lengths, newest.patience], float), 0.0, False, False, {}


@pytest.mark.slow
def test_objects_hold_lists_of_objects():
    program = assert_matches(Buses, ["stops"])
    assert program.types.heap.arenas[Stop].lists["queue"].width > 16


class Painted(Tile):
    def __init__(self):
        self.picture = np.zeros(100)


class Gallery(Garden):
    """One of the family has too large a field, and needs no identity."""

    def reset(self, *, seed=None, options=None):
        self.painted = Painted()
        return super().reset(seed=seed)

    def step(self, action):
        self.painted.picture[action] += 1
        return super().step(action)


@pytest.mark.slow
def test_a_relative_that_does_not_fit_stays_a_value():
    assert Painted not in assert_matches(Gallery, ["grid", "painted"]).types.heap.arenas


class Bullet:
    def __init__(self, position, velocity):
        self.position, self.velocity, self.marks = position, velocity, [0, 0]

    def move(self):
        self.position += self.velocity
        if self.position[1] > 2:
            self.velocity[1] *= -1
            self.marks[0] += 1


class Shooter(Base):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gun, self.bullets = np.zeros(2), []
        return np.zeros(3), {}

    def step(self, action):
        self.gun[1] = action
        if action:
            self.bullets.append(Bullet(self.gun.copy(), self.np_random.random(2)))
        for bullet in self.bullets:
            bullet.move()
        self.bullets = [x for x in self.bullets if x.position[0] < 4]
        total = sum([x.position for x in self.bullets], np.zeros(2))
        return np.array([*total, sum(x.marks[0] for x in self.bullets)]), 0.0, False, False, {}


def test_fields_are_changed_in_place():
    assert_matches(Shooter, ["gun", "bullets"])


class SharedGun(Shooter):
    def step(self, action):
        self.bullets.append(Bullet(self.gun, np.ones(2)))
        return super().step(0)


def test_a_field_that_is_written_in_place_cannot_have_a_second_name():
    with pytest.raises(vecgpu.CompileError, match=r"in place.*\.copy\(\)"):
        vecgpu.make_vec(SharedGun, 2, "kernel")


class Tokens(Base):
    """Objects with nothing to store need no rows, so this runs in SIMD lanes."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.a = self.b = object()
        return np.zeros(3), {}

    def step(self, action):
        old = self.a
        if action:
            self.a = object()
        self.b = object() if action % 2 else self.a
        return (
            np.array([self.a is old, self.a is self.b, self.b is old], float),
            0,
            False,
            False,
            {},
        )


def test_objects_without_fields_are_told_apart():
    assert_kernel_matches(Tokens)


class Node:
    def __init__(self, value, previous):
        self.value, self.previous, self.next = value, previous, None
        if previous:
            previous.next = self


class Chain(Base):
    """It outgrows its arena, and leaves cycles behind."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.head = self.tail = Node(0, None)
        return np.zeros(3), {}

    def step(self, action):
        for _ in range(action):
            self.tail = Node(self.tail.value + 1, self.tail)
        node, total = self.head, 0
        while node is not None:
            node, total = node.next, total + node.value
        return np.array([total, self.tail.value, 0.0]), 0.0, False, False, {}


@pytest.mark.slow
def test_objects_refer_to_each_other_and_outgrow_their_arena():
    program = assert_matches(Chain, ["head", "tail"], steps=250)
    # Each episode makes about 90, so rows must have been used again.
    assert 90 < program.types.heap.arenas[Node].capacity < 360
