"""Objects that an env owns, makes or shares."""

import collections
import copy
import dataclasses
import enum
import functools
import pickle
import sys
import types
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

import vecgpu
from tests.compiler.toy import Toy, assert_matches, refusal
from tests.parity import assert_kernel_matches, assert_same, run_side_by_side


class Body:
    speed = 2

    def __init__(self, world, x):
        self.world = world
        self.x = x
        self.trail = np.zeros(2)

    def move(self, by):
        self.x += by * self.speed
        self.trail[0] += self.world.friction
        self.world.moves += 1

    @property
    def doubled(self):
        return 2 * self.x

    @doubled.setter
    def doubled(self, value):
        self.x = value // 2


class Counter:
    __slots__ = ("__hidden", "total")

    def __init__(self):
        self.total = self.__hidden = 0

    def __call__(self, amount):
        self.__hidden += 1
        self.total += amount * self.__hidden
        return self.total


class Side(enum.Enum):
    LEFT = 0
    RIGHT = 1


class Residents(Toy):
    def __init__(self):
        self.friction, self.moves = 0.5, 0
        self.bodies = [Body(self, x) for x in range(3)]
        self.leader = self.bodies[1]
        self.turn = self.bodies[0]
        self.by_side = {Side.LEFT: Counter(), Side.RIGHT: Counter()}
        self.notes = types.SimpleNamespace(best=None)
        self.push = functools.partial(self.bodies[2].move, by=1)
        self.peek = lambda: self.leader.x

    def play(self, a):
        self.bodies[a % 3].move(a)
        self.bodies[a // 2].trail[1] += a
        self.turn.doubled += 4
        self.turn = self.bodies[a % 3]
        self.push()
        if self.notes.best is None or a > self.notes.best:
            self.notes.best = a
        setattr(self.notes, "last", a)  # noqa: B010
        return {
            "count": self.by_side[Side(a % 2)](a),
            "leads": self.turn is self.leader,
            "peek": self.peek(),
            "kinds": isinstance(self.turn, Body)
            and callable(self.push)
            and not callable(self.turn),
        }

    def render(self):
        return [(body.x, body.trail.tolist(), body is self.turn) for body in self.bodies]

    def teleport(self, x):
        self.leader.x = x
        self.turn = self.bodies[2]

    def recruit(self):
        self.bodies.insert(0, Body(self, 100))


def pair(env, num_envs=3):
    ours = vecgpu.make_vec(env, num_envs, "kernel", precision="exact")
    return ours, gym.vector.SyncVectorEnv([env] * num_envs)


def test_fields_of_owned_objects_are_state():
    assert_matches(Residents)


def test_python_code_sees_and_changes_owned_objects():
    ours, theirs = pair(Residents)
    run_side_by_side(ours, theirs, 5)
    assert_same(ours.render(), theirs.render())
    assert [x.x for x in ours.get_attr("turn")] == [x.x for x in theirs.get_attr("turn")]
    assert ours.state_arrays["bodies[2].x"].tolist() == [env.bodies[2].x for env in theirs.envs]
    for envs in (ours, theirs):
        envs.call("teleport", 40)
        envs.get_attr("leader")[1].x = -7
    run_side_by_side(ours, theirs, 5)
    assert_same(ours.render(), theirs.render())


def test_state_follows_objects_that_change_places():
    ours, theirs = pair(Residents)
    run_side_by_side(ours, theirs, 5)
    for envs in (ours, theirs):
        envs.call("recruit")
    run_side_by_side(ours, theirs, 5)
    assert_same(ours.render(), theirs.render())


@dataclasses.dataclass(frozen=True, order=True)
class Vector:
    x: float
    y: float = 0.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        if isinstance(factor, Vector):
            return NotImplemented
        return Vector(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __neg__(self):
        return self * -1

    def __abs__(self):
        return abs(self.x) + abs(self.y)

    def __bool__(self):
        return self.x > 0


class Rules:
    limit = 9


RULES = Rules()


@dataclasses.dataclass
class Walker:
    env: object
    place: Vector
    rules: Rules = RULES
    bag: list = dataclasses.field(default_factory=lambda: [0, 0])
    energy: int = dataclasses.field(default=3, init=False)

    def __post_init__(self):
        self.energy += self.env.bonus


class Bag:
    def __init__(self, size):
        super().__init__()
        self.items = np.zeros(size, int)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, at):
        return self.items[at]

    def __setitem__(self, at, value):
        self.items[at] = value

    def __contains__(self, value):
        return value in self.items

    def __iter__(self):
        return iter(self.items)

    def __iadd__(self, value):
        self.items += value
        return self


Cell = collections.namedtuple("Cell", "row column", defaults=[1])


class Move(NamedTuple):
    row: int
    column: int

    def __add__(self, other):
        return Move(self.row + other[0], self.column + other[1])

    def far(self):
        return self.row > 3


class Made(Toy):
    bonus = 2

    def __init__(self):
        self.walker = None
        self.cell = Cell(0)

    def start(self):
        self.walker = Walker(self, Vector(self.np_random.random()))
        self.others = [types.SimpleNamespace(hits=0, at=np.zeros(2)) for _ in range(3)]
        self.bag = Bag(4)
        self.move = Move(0, 0)

    def play(self, a):
        from math import floor

        walker = self.walker
        walker.place += 0.5 * -Vector(a - 3.0, 1.0)
        walker.bag[a % 2] += walker.rules.limit
        self.others[a % 3].hits += 1
        self.others[a // 2].at[0] += a
        self.bag[a % 4] = a
        self.bag += 1
        self.cell = self.cell._replace(row=a) if a else Cell(column=2, row=self.cell.column)
        self.move += self.cell
        spare, twin = dataclasses.replace(walker.place, y=1.0), copy.deepcopy(self.bag)
        twin[0] = 99
        row, column = self.cell
        return {
            "size": abs(walker.place)
            + len(self.bag)
            + floor(spare.x)
            + copy.copy(self.others[0]).hits,
            "tests": np.array([spare == walker.place, spare != Vector(1.0), spare < walker.place]),
            "more": np.array([bool(spare), 5 in self.bag, self.cell == (1, 1), self.move.far()]),
            "sum": sum(self.bag) + self.bag[0] + row * column + self.cell[1] + len(self.move),
        }


def test_objects_made_in_reset_and_step_are_values():
    assert_matches(Made)


def test_objects_in_state_can_be_fetched_and_set():
    ours, theirs = pair(Made)
    run_side_by_side(ours, theirs, 3)
    places = [walker.place for walker in theirs.get_attr("walker")]
    assert [walker.place for walker in ours.get_attr("walker")] == places
    assert ours.state_arrays["walker.place.x"].tolist() == [place.x for place in places]
    assert ours.get_attr("cell") == theirs.get_attr("cell")
    ours.state_arrays["others[1].hits"][:] = 50
    assert [others[1].hits for others in ours.get_attr("others")] == [50] * 3
    for envs in (ours, theirs):
        envs.set_attr("bag", [Bag(4) for _ in range(3)])
    actions = np.arange(3)
    assert_same(ours.step(actions), theirs.step(actions))


class Board:
    def __init__(self, size, rng):
        self.size = size
        self.cells = np.zeros(size, int)
        self.rng = rng


@dataclasses.dataclass
class Score:
    at: Vector
    history: np.ndarray


class Rebuilt(Toy):
    def start(self):
        self.board = Board(3, self.np_random)
        self.left, self.right = Counter(), Counter()

    def play(self, a):
        board = self.board
        board.cells[a % board.size] += board.rng.integers(9)
        player = self.left if a % 2 else self.right
        score = Score(Vector(1.0 * player(a)), board.cells + np.ones(board.size))
        return {**dataclasses.asdict(score), "x": dataclasses.astuple(score)[0][0]}


def test_a_size_that_reset_always_sets_is_known():
    assert_matches(Rebuilt)
    with vecgpu.make_vec(Rebuilt, 2, "kernel") as envs:
        envs.reset()
        envs.state_arrays["board.size"][1] = 4
        with pytest.raises(ValueError, match="takes as fixed"):
            envs.step([0, 0])


class Outer(gym.Env):
    """Two generators, and a time limit of the inner env's own."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (4,))

    def __init__(self):
        self.inner = gym.wrappers.TimeLimit(CartPoleEnv(), 7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.inner.reset(seed=None if seed is None else seed + 1000)

    def step(self, action):
        observation, _, *rest = self.inner.step(action)
        return observation, self.np_random.random() + self.inner.np_random.random(), *rest


def test_an_inner_env_keeps_its_own_generator():
    assert sum(assert_kernel_matches(Outer)) > 19


class SetsShared(Toy):
    def play(self, a):
        RULES.limit = a  # here


class TwoNames(Toy):
    def start(self):
        self.first = self.second = types.SimpleNamespace(x=0)

    def play(self, a):
        self.first.x += a
        return {"x": self.second.x}


class KeepsOwnFunction(Toy):
    def __init__(self):
        self.rule = None
        self.spare = lambda: self

    def start(self):
        self.rule = self.spare  # here


class KeepsOldGenerator(Toy):
    def __init__(self):  # here
        self.rng = self.np_random

    def play(self, a):
        return {"x": self.rng.random()}


class Crowd(Toy):
    def __init__(self):
        self.people = [types.SimpleNamespace(x=0) for _ in range(20_000)]

    def play(self, a):
        self.people[a].x += 1  # here


class Circular(Toy):
    def start(self):
        self.node = types.SimpleNamespace()
        self.node.next = self.node


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (SetsShared, "not one copy's own state"),
        (KeepsOwnFunction, "holds a value of type `function`"),
        (KeepsOldGenerator, "as it was before `reset`"),
        (Crowd, "the limit of"),
    ],
)
def test_what_could_go_wrong_is_refused(env, reason):
    assert reason in refusal(env)


class Throng(Toy):
    def __init__(self):
        self.people = [types.SimpleNamespace(x=0) for _ in range(500)]

    def start(self):
        for person in self.people:
            person.x = 1


def test_too_many_fields_are_refused():
    with pytest.raises(vecgpu.CompileError, match="limit of 400 separate"):
        vecgpu.make_vec(Throng, 2, "kernel")


@pytest.mark.parametrize("env", [TwoNames, Circular])
def test_an_object_can_have_two_names_or_hold_itself(env):
    assert_matches(env)


class SharesALine(Toy):
    rules = (lambda x: x + 1, lambda x: x * 2, (lambda x: lambda x: x - 3)(0))

    def play(self, a):
        return {"x": np.array([rule(a) for rule in self.rules])}


@pytest.mark.skipif(sys.version_info < (3, 11), reason="instructions do not know their columns")
def test_lambdas_on_one_line_are_told_apart():
    assert_matches(SharesALine)


@pytest.mark.parametrize("env", [Residents, Made])
def test_objects_survive_a_snapshot(env):
    ours, theirs = pair(env)
    run_side_by_side(ours, theirs, 4)
    other = pair(env)[0]
    other.load_state_dict(pickle.loads(pickle.dumps(ours.state_dict())))
    for actions in ([1, 2, 3], [5, 0, 4]):
        assert_same(other.step(actions), theirs.step(actions))


class Letters(Toy):
    def __init__(self):
        self.grid = np.array([list("#.#"), list(".##")])

    def play(self, a):
        return {"wall": self.grid[a % 2, a // 2] == "#"}


def test_a_grid_of_strings():
    assert_matches(Letters)


class Offset(NamedTuple):
    x: int
    y: int

    def __add__(self, other):
        return Offset(self.x + other.x, self.y + other.y)


class LacksOperators(Toy):
    def play(self, a):
        moved = Offset(a, 1) + Offset(1, a)
        try:
            moved = -moved if a % 2 else abs(moved)
        except TypeError:
            return {"x": moved.x}
        return {"x": -1}


def test_an_operator_that_a_named_tuple_lacks_raises_as_in_python():
    assert_matches(LacksOperators)
