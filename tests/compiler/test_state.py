"""Attributes keep their values, and their types, from one call to the next."""

import numpy as np
import pytest

import vecgpu
from tests.compiler.toy import Toy, assert_matches, refusal


class Unions(Toy):
    def __init__(self):
        self.last = None
        self.position = None

    def start(self):
        self.speed = 0
        self.position = np.array([0.1, 0.2])

    def play(self, a):
        change = 0 if self.last is None else a - self.last
        self.last = None if a == 5 else a
        self.speed = [self.speed + 1, self.speed * 0.7, np.float32(self.speed) / 3][a % 3]
        x, y = self.position
        self.position = (y, x * 1.1) if a < 2 else np.array([x * 1.1, y], np.float32)
        return {"change": change, "speed": float(self.speed), "x": float(x)}


class Lifetimes(Toy):
    best = -1

    def __init__(self):
        self.visits = np.zeros(6, int)
        self.episodes = 0

    def start(self):
        self.episodes += 1
        if not hasattr(self, "origin"):
            self.origin = self.np_random.random()

    def play(self, a):
        self.visits[a] += 1
        if a > self.best:
            self.best = a
        if a == 3:
            self.late = self.episodes
        return {
            "visits": self.visits.copy(),
            "late": getattr(self, "late", 0),
            "rest": self.best + self.episodes + self.origin,
        }


class Containers(Toy):
    def start(self):
        self.window = [0.0] * 3
        self.cell = (0, 0)
        self.rows = [[0] * 3 for _ in range(2)]
        self.stock = {"wood": 1, "gold": 0.5, "path": np.zeros(2)}

    def play(self, a):
        self.window.append(a / 2)
        self.window.pop(0)
        self.window = [*self.window[1:], self.window[0]]
        self.window[:2] = self.window[1::-1]
        self.cell = (self.cell[1], a)
        self.rows[a % 2][a % 3] += a
        self.stock["wood" if a % 2 else "gold"] += 1
        self.stock["path"] += self.cell
        return {"window": np.array(self.window), "rows": np.array(self.rows), **self.stock}


class Infos(Toy):
    def play(self, a):
        info = {"always": a, "nested": {"deep": {"x": np.float32(a)}}}
        if a > 2:
            info["sometimes"] = np.array([a, 1], np.uint8)
            info["nested"]["flag"] = a == 4
        if a == 1:
            info["episode"] = {"r": 1.5}
        return {} if a == 0 else info


class Board(Toy):
    def start(self):
        self.board = np.zeros((32, 32), np.int8)
        self.board[self.np_random.integers(32), 3:9] = -1
        self.x = self.y = 0

    def play(self, a):
        self.x, self.y = (self.x + 7 * a) % 32, (self.y + self.x + 1) % 32
        self.board[self.x, self.y] += 1
        self.board[-a][-self.x] = a
        near = 0
        for i in range(32):
            for j in range(32):
                if self.board[i, j] and abs(i - self.x) + abs(j - self.y) < 9:
                    near += 1
        return {"board": self.board.copy(), "near": near, "row": self.board[self.x].sum()}


class LargeArrays(Toy):
    def start(self):
        self.front, self.back = np.arange(40.0), self.np_random.random(40)

    def play(self, a):
        if a == 0:
            self.front, self.back = self.back, self.front
        elif a == 1:
            self.front[1:] = self.front[:-1]
        elif a == 2:
            self.back = self.back[::-1]
        elif a == 3:
            self.front = self.front * 0.5 + self.back
        elif a == 4:
            self.back += self.back[::-1]
        old, new = self.front.copy(), self.back.copy()
        for _ in range(a):
            old, new = new, old + new
        return {"front": self.front.copy(), "back": self.back.copy(), "old": old}


@pytest.mark.parametrize("env", [Unions, Lifetimes, Containers, Infos, Board, LargeArrays])
def test_equals_python(env):
    assert_matches(env)


def test_a_union_keeps_the_type_that_python_gives_it():
    with vecgpu.make_vec(Unions, 3, precision="exact") as envs:
        envs.reset(seed=0)
        envs.step([0, 1, 5])
        assert list(map(type, envs.get_attr("speed"))) == [int, float, np.float32]
        assert envs.get_attr("last") == (0, 1, None)


class GrowingArray(Toy):
    def start(self):
        self.orders = np.zeros(0)

    def play(self, a):
        self.orders = np.append(self.orders, a)  # here


def test_an_array_that_grows_is_refused():
    assert "a NumPy array and a count" in refusal(GrowingArray)


class Typo(Toy):
    def start(self):
        self.speed = 0

    def play(self, a):
        if a == 5:
            self.speed = self.sped + 1  # here


class NeverSet(Toy):
    def play(self, a):
        self.count += 1  # here


def test_an_attribute_that_is_never_set_is_refused():
    assert "`self.sped` is never set" in refusal(Typo)
    assert "'count'" in refusal(NeverSet)
