"""Where a kernel cannot know what Python would do, the default mode still gives Python's result."""

import dataclasses
import functools
import math
import sys
import warnings
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.compiler.toy import Toy, assert_matches, refusal
from tests.parity import run_side_by_side

# Past the end of the comparison that follows a first compile.
LATE = 160


class Dice:
    def __init__(self, generator):
        self.generator = generator


def uniform(generator):
    return generator.random()


class OldGenerators(Toy):
    """Each way of holding `np_random` keeps the old generator when a new one takes its place."""

    def start(self):
        self.kept = self.np_random

    def play(self, a):
        local, method, dice = self.np_random, self.np_random.random, Dice(self.np_random)
        held, bound = {"all": [self.np_random]}, functools.partial(uniform, generator=local)

        def default(generator=local):
            return generator.random()

        if a == 0:
            gym.Env.reset(self, seed=int(self.np_random.integers(100)))
        elif a == 1:
            self.np_random = np.random.default_rng(self.np_random.integers(100))
        old = [local.random(), method(), dice.generator.random(), held["all"][0].random()]
        draws = [*old, bound(), default(), self.np_random.random()]
        self.kept = self.np_random
        return {"draws": np.array(draws)}


def digits(x, y=1, *, z=2):
    return 100 * x + 10 * y + z


class Partials(Toy):
    """A partial may be made on one path only, in a loop, or of another partial."""

    def play(self, a):
        chosen = functools.partial(digits, a, z=3) if a else functools.partial(digits, 7)
        total = functools.partial(chosen, 4)(z=5)
        for at in range(a + 2):
            total += functools.partial(digits, at, z=a)(a, z=at) + chosen()
        return {"total": total}


class BoundBeforeTheSeed(Toy):
    def reset(self, *, seed=None, options=None):
        early = self.np_random
        result = super().reset(seed=seed)
        early.random()
        return result

    def play(self, a):
        return {"draw": self.np_random.random()}


@dataclasses.dataclass(unsafe_hash=True)
class Point:
    x: int
    cost: int = dataclasses.field(default=0, compare=False)


class Walls(Toy):
    """Nothing here depends on a set's order, on a hash or on a read-only flag."""

    def start(self):
        self.walls, self.board = {(0, 0)}, np.zeros((6, 6))

    def play(self, a):
        self.walls.add((a, int(self.np_random.integers(4))))
        image, colour = np.zeros((12, 8, 3)), (1, 2, 3)
        for x, y in self.walls:
            if x != a:
                self.board[x, y] = 1
        for x, y in self.walls:
            image[2 * x : 2 * x + 2, 2 * y : 2 * y + 2] = colour
        small = np.arange(9).reshape(3, 3)
        views = np.diag(self.board), np.broadcast_to(self.board[a], (2, 6)), small.diagonal()
        self.board[a, a] += 1
        if a % 2:
            small[[0, 2], 0] = a
        small[:, 2] = views[2]
        crossed = sum(view.sum() for view in views) + small[2, 2]
        moving, member = Point(a), Point(2)
        seen = {member, Point(moving.x)}
        moving.x += 1
        member.cost += a
        return {
            "near": min(abs(x - a) + abs(y) / 2 for x, y in self.walls),
            "last": np.array([*max(self.walls), *sorted(self.walls)[0], max({0.5, a / 4})]),
            "hit": any(self.board[x, y] > 1 for x, y in self.walls),
            "clear": all(x < 5 for x, _ in self.walls) and any({a, 0}),
            "count": sum(y > 1 for _, y in self.walls) + crossed + self.board.diagonal().sum(),
            "image": image,
            "seen": moving in seen,
        }


@pytest.mark.parametrize("env", [OldGenerators, Partials, BoundBeforeTheSeed, Walls])
def test_compiles_by_default_and_equals_python(env):
    assert_matches(env)


class Loose:
    """All are equal, and 0.5 has the hash of 2 ** 60."""

    def __init__(self, weight):
        self.weight = weight

    def __eq__(self, other):
        return True

    def __hash__(self):
        return hash(self.weight)


class Tied(Loose):
    def __eq__(self, other):
        return self.weight == other.weight

    def __lt__(self, other):
        return False

    __hash__ = Loose.__hash__


class Doubts(Toy):
    """At step `LATE`, the action picks one thing that only Python can decide."""

    action_space = gym.spaces.Discrete(12)

    def start(self):
        self.t = 0

    def play(self, a):
        self.t += 1
        return {"result": float(self.decide(a) if self.t == LATE else 0)}

    def decide(self, case):
        eight = 8 + case - case  # Python's sets have it before 1, and a kernel's after
        if case == 0:
            return min((math.nan if x > 4 else 1.0, x) for x in {1, eight})[1]
        if case == 1:
            return sorted({Tied(1), Tied(eight)})[0].weight
        if case == 2:
            return math.copysign(1, min((x - 4) * 0.0 for x in {1, eight}))
        if case == 3:
            return isinstance(max(1 if x > 4 else 1.0 for x in {1, eight}), int)
        if case == 4:
            return max(math.nan if x > 4 else 1.0 for x in {1, eight}) == 1
        if case == 5:
            row = np.zeros(4)
            for x in {1, eight}:
                row[x // 8 : x // 8 + 2] = (1, 2)
            return row[1]
        if case == 6:
            return max({Tied(1), Tied(eight)}).weight
        if case == 7:
            return Loose(eight / 16) in {Loose(2.0**60)}
        if case == 8:
            return eight / 80 in {np.float32(0.1)}
        if case == 9:
            try:
                return np.isnan(self.np_random.gamma(eight * math.nan))
            except ValueError:
                return -1
        if case == 10:
            row = np.zeros(4)
            try:
                row.flat[:] = np.array([eight, 1])
            except ValueError:
                return -1
            return row[2]
        return Loose((eight - 8, 0)) in {Loose((sys.hash_info.modulus, 0))}


@pytest.mark.parametrize("case", range(Doubts.action_space.n))
def test_what_only_python_can_decide_is_left_to_it(case):
    theirs = gym.vector.SyncVectorEnv([Doubts] * 2)
    with vecgpu.make_vec(Doubts, 2) as ours:
        assert ours.vectorization_mode == "kernel"
        run_side_by_side(ours, theirs, LATE + 1, lambda _: np.full(2, case))
        assert ours._engine.exits.tally


def test_any_meets_an_exception_that_python_may_stop_short_of():
    class Divides(Doubts):
        def decide(self, case):
            return any(1 // (x - 1) == 0 for x in {1, case + 8})

    theirs = gym.vector.SyncVectorEnv([Divides])
    with vecgpu.make_vec(Divides, 1) as ours:
        run_side_by_side(ours, theirs, LATE + 1, lambda _: np.zeros(1, int))
        assert ours._engine.exits.tally


def test_kernel_mode_accepts_its_own_order_and_check_lists_it():
    class Zeros(Toy):
        def play(self, a):
            return {"least": min((x - 4) * 0.0 for x in {1, a + 8})}

    with vecgpu.make_vec(Zeros, 2, "kernel") as envs:
        envs.reset(seed=0)
        assert envs.step([0, 1])[-1]["least"].tolist() == [0, 0]
    assert "another order" in str(vecgpu.check(Zeros))


class SwappingKeys(Toy):
    def start(self):
        self.t = 0

    def play(self, a):
        self.t += 1
        stock = {a: 1, a + 1: 1}
        for key in stock:
            if self.t > LATE and key == a:
                stock.pop(key)
                stock[key + 2] = 1
        return {"count": len(stock)}


def test_a_loop_that_swaps_a_key_of_its_dict_stops_a_kernel():
    with vecgpu.make_vec(SwappingKeys, 1, "kernel") as envs:
        envs.reset(seed=0)
        for _ in range(LATE):
            envs.step([0])
        with pytest.raises(RuntimeError, match="keys changed"):
            envs.step([0])


class HeldWithoutAName(Toy):
    def play(self, a):
        generator, _ = self.np_random, gym.Env.reset(self, seed=a)  # here
        return {"draw": generator.random()}


class CatchingInSetOrder(Toy):
    def play(self, a):
        try:
            return {"found": any(1 // (x - 8) < 0 for x in {a, 8})}  # here
        except ZeroDivisionError:
            return {}


class MarkingADict(Toy):
    def play(self, a):
        marks = {}
        for x in {a, 8}:
            marks[x] = True  # here
        return {"first": next(iter(marks))}


class InsertingInSetOrder(Toy):
    def play(self, a):
        counts = defaultdict(int)
        many = sum(counts[x] > 1 for x in {a, 8})  # here
        return {"first": next(iter(counts)) + many}


class DrawingInSetOrder(Toy):
    @property
    def noise(self):
        return self.np_random.random()

    def play(self, a):
        return {"most": max(x * self.noise for x in {a, 8})}  # here


class ReadingTheMarks(Toy):
    def play(self, a):
        row = alias = [0] * 9
        for x in {a, 8}:
            if 1 not in alias:  # here
                row[x] = 1
        return {"row": np.array(row)}


class MarkingWithAView(Toy):
    def play(self, a):
        grid = np.arange(81).reshape(9, 9)
        column = grid[:, 0]
        for x in {a, 8}:
            grid[x] = column  # here
        return {"grid": grid}


class ComparingWithNone(Toy):
    def play(self, a):
        return {"least": min({(a - 9, None), (a, 2), (a, None)})[0]}  # here


class ChangingAMember(Toy):
    def play(self, a):
        point = Point(a)
        points = {point}
        point.x += 1  # here
        return {"found": point in points}


class ChangingAKeptMember(Toy):
    def __init__(self):
        self.point = Point(0)

    def play(self, a):
        points = {self.point: 1}
        self.point.x += 1
        return {"found": self.point in points}  # here


class WritingToABroadcast(Toy):
    def play(self, a):
        rows = np.broadcast_to(np.zeros(2), (2, 2)) if a else np.ones((2, 2))
        rows[0][1] = a  # here


class WritingToADiagonal(Toy):
    def start(self):
        self.diagonal = np.diag(np.ones((40, 40)))

    def play(self, a):
        self.diagonal += a  # here


class ShiftingThroughFlat(Toy):
    def play(self, a):
        row = np.arange(4) + a
        row.flat[1:] = row[:3]  # here
        return {"row": row}


class CopyingAColumnOrAnother(Toy):
    def play(self, a):
        grid = np.arange(9).reshape(3, 3)
        column = grid[:, 0] if a else grid[:, 1]
        grid[1] = column  # here
        return {"grid": grid}


class SettingErrors(Toy):
    def play(self, a):
        np.seterr(all="warn")  # here


class FilteringWarnings(Toy):
    def play(self, a):
        warnings.simplefilter("error")  # here


class RaisingWithinADecorator(Toy):
    @np.errstate(all="raise")
    def inverse(self, a):
        return np.float64(1) / a

    def play(self, a):
        return {"inverse": self.inverse(a)}  # here


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (HeldWithoutAName, "np_random"),
        (CatchingInSetOrder, "order"),
        (MarkingADict, "order"),
        (InsertingInSetOrder, "order"),
        (DrawingInSetOrder, "order"),
        (ReadingTheMarks, "order"),
        (MarkingWithAView, "order"),
        (ComparingWithNone, "order"),
        (ChangingAMember, "hash"),
        (ChangingAKeptMember, "hash"),
        (WritingToABroadcast, "read-only"),
        (WritingToADiagonal, "read-only"),
        (ShiftingThroughFlat, "what it has written"),
        (CopyingAColumnOrAnother, "what it has written"),
        (SettingErrors, "seterr"),
        (FilteringWarnings, "simplefilter"),
        (RaisingWithinADecorator, "cannot"),
    ],
)
def test_what_might_differ_runs_as_python(env, reason):
    assert reason in refusal(env, None)
