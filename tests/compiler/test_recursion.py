"""Functions that call themselves to a depth that is decided at run time."""

import numpy as np
import pytest

from tests.compiler.toy import Toy, assert_matches, refusal

SIDES = ((0, 1), (1, 0), (0, -1), (-1, 0))


class Flooding(Toy):
    def start(self):
        self.walls = self.np_random.random((6, 6)) < 0.35

    def reveal(self, seen, r, c):
        """The order of the visits shows in `seen`."""
        if self.walls[r, c] or seen[r, c]:
            return
        seen[r, c] = seen.max() + 1
        for row in range(max(0, r - 1), min(6, r + 2)):
            for column in range(max(0, c - 1), min(6, c + 2)):
                if row + column == 7:
                    continue
                self.reveal(seen, row, column)
                if seen[5, 5]:
                    break
            else:
                seen[r, c] += 1

    def around(self, r, c):
        for dr, dc in SIDES:
            if 0 <= r + dr < 6 and 0 <= c + dc < 6:
                yield r + dr, c + dc

    def area(self, r, c, seen):
        seen.add((r, c))
        total = 1
        for place in self.around(r, c):
            if place not in seen and not self.walls[place]:
                total += self.area(*place, seen=seen)
        return total

    def play(self, a):
        self.reveal(seen := np.zeros((6, 6), int), a, 2)
        return {"seen": seen, "area": self.area(a, 3, set())}


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


class Carving(Toy):
    def play(self, a):
        maze = np.zeros((7, 7), int)

        def carve(r, c, depth=1):
            maze[r, c] = depth
            ways = [(r + dr, c + dc) for dr, dc in SIDES if 0 <= r + dr < 7 and 0 <= c + dc < 7]
            self.np_random.shuffle(ways)
            for way in ways:
                if not maze[way] and (way == (6, 6) or carve(way[0], way[1], depth + 1)):
                    return True
            return False

        return {"found": carve(a, 0), "maze": maze, "number": fibonacci(a + 2)}


@pytest.mark.parametrize("env", [Flooding, Carving])
def test_recursion_equals_python(env):
    assert_matches(env)


class Peeking(Flooding):
    def open_sides(self, r, c):
        return (place for place in self.around(r, c) if not self.walls[place])

    def fill(self, r, c):
        self.walls[r, c] = True
        for place in self.open_sides(r, c):  # here
            self.fill(*place)

    def play(self, a):
        self.fill(a, 0)


def test_items_that_the_calls_would_change_are_not_taken_early():
    refusal(Peeking)
