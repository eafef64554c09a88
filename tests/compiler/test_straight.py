"""Branches that become arithmetic, and loops that become one, where a copy is stepped alone."""

import numpy as np

import vecgpu
from tests.compiler.toy import Toy, assert_matches


class Board(Toy):
    def start(self):
        self.grid = np.arange(42).reshape(6, 7) % 5

    def play(self, a):
        self.grid[a, a] += 1
        grid = self.grid
        return {
            "run": bool(grid[0, 0] > 0 and grid[1, 1] > 3 and (a == 2 or grid[2, 2] < 3)),
            "choice": grid[3, 3] if a > 3 else -grid[4, 4] if a else grid[5, 5],
            "whole": np.equal(grid, a).astype(np.int8),
            # Each of these has to tell a row's end from the next one's start.
            "part": grid[:, 1:] + a,
            "turned": np.ascontiguousarray(grid.T),
            "by row": grid + grid[:, :1],
        }


def test_equals_python():
    assert_matches(Board)


def test_a_whole_grid_takes_one_loop():
    class Doubles(Board):
        def play(self, a):
            return {"whole": self.grid * 2 + a}

    with vecgpu.make_vec(Doubles, 2) as envs:
        text = envs._engine.recompiler.kernel.source.own_text
    assert "< 42;" in text and "< 7;" not in text
