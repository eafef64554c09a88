"""Two names for one object: exact within a call, and exact or refused across calls."""

import collections

import numpy as np
import pytest

from tests.compiler.toy import Toy, assert_matches, refusal


class Views(Toy):
    size = 3

    def start(self):
        self.grid = np.zeros((self.size, self.size))

    def bump(self, row):
        row += 1

    def play(self, a):
        same, row, column = np.asarray(self.grid), self.grid[a % 3], self.grid[:, 1]
        element, snapshot = self.grid[0, 0], self.grid.copy()
        self.bump(row)
        column *= 0.5
        same[same > 2] = -1
        same.reshape(-1)[a] -= 3
        self.grid.ravel()[0] += 1
        self.grid.flatten()[1] = 99
        self.grid[:, 1:].ravel()[0] = 99
        self.grid[0], self.grid[1] = self.grid[1], self.grid[0]
        for line in self.grid:
            line[2] += line[0]
        return {"change": self.grid - snapshot, "row": row.copy(), "element": element}


class ViewsInMemory(Views):
    size = 7


class Lists(Toy):
    def play(self, a):
        first = second = [a]
        second += [2]
        third = first + []  # noqa: RUF005
        third[0] = -1
        rows = [[0, 0]] * 2
        rows[a % 2][0] = a
        pair = other = (a,)
        other += (1,)
        holder = {"list": first}
        holder["list"][1] *= a
        return {"all": np.array([*first, *third, *rows[0], *rows[1], len(pair), len(other)])}


class HarmlessAcrossCalls(Toy):
    def __init__(self):
        self.home = np.array([1.0, 2.0])

    def start(self):
        self.position = self.previous = self.home

    def play(self, a):
        self.previous = self.position
        self.position = self.position + a
        self.position[0] *= 0.5
        return {"moved": self.position - self.previous}


class SharedOnSomePaths(Toy):
    def start(self):
        self.left, self.right, self.lists = np.zeros(2), np.zeros(2), ([0], [0, 0])

    def play(self, a):
        chosen, items = (self.left, self.lists[0]) if a % 2 else (self.right, self.lists[1])
        chosen[0] += 1
        items[0] += a
        return {"x": self.left[0] - self.right[0], "y": self.lists[0][0]}


@pytest.mark.parametrize(
    "env", [SharedOnSomePaths, Views, ViewsInMemory, Lists, HarmlessAcrossCalls]
)
def test_equals_python(env):
    assert_matches(env)


class SharedByReset(Toy):
    def start(self):
        self.position = self.origin = np.zeros(2)

    def play(self, a):
        self.position += a  # here
        return {"moved": self.position - self.origin}


class SharedByInit(Toy):
    def __init__(self):
        self.grid = np.zeros((2, 2))
        self.row = self.grid[0]

    def play(self, a):
        self.grid[0, 0] = a  # here
        return {"x": self.row[0]}


class SharedCounter(Toy):
    def __init__(self):
        self.counts = self.seen = collections.Counter({1: 1})

    def play(self, a):
        self.counts[1] += a  # here
        return {"x": self.seen[1]}


class StartOverwritten(Toy):
    def __init__(self):
        self.home = [0, 0]

    def start(self):
        self.position = self.home

    def play(self, a):
        self.position[0] += a
        return {"x": self.home[0]}


class RepeatedRows(Toy):
    def start(self):
        self.rows = [[0, 0]] * 2

    def play(self, a):
        self.rows[0][0] = a
        return {"x": self.rows[1][0]}


class ViewOnlyInCOrder(Toy):
    def start(self):
        self.grid = np.zeros((2, 3)).T * 2

    def play(self, a):
        self.grid.ravel()[0] = a  # here
        return {"x": self.grid[0, 0]}


@pytest.mark.parametrize(
    "env",
    [
        SharedByReset,
        SharedByInit,
        SharedCounter,
        ViewOnlyInCOrder,
    ],
)
def test_writing_to_a_lasting_alias_is_refused(env):
    assert ".copy()" in refusal(env)


@pytest.mark.parametrize("env", [StartOverwritten, RepeatedRows])
def test_a_flat_list_is_written_under_all_its_names(env):
    assert_matches(env)
