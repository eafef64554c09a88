"""Tables, and containers whose length varies, in the ways that envs use them."""

import collections
import dataclasses
import itertools
import math

import numpy as np
import pytest

from tests.compiler.toy import Toy, assert_matches, refusal

MAP = ("#######", "#S..#G#", "#.#...#", "#######")
MOVES = {0: (0, 1), 1: (1, 0), 2: (0, -1), 3: (-1, 0), 4: (0, 0), 5: (0, 2)}


class Tables(Toy):
    def __init__(self):
        self.edges = {n: [(n * k + 1) % 12 for k in range(n % 6 + 1)] for n in range(12)}
        self.prizes = {(r, c): r * c or 0.5 for r in range(-2, 4) for c in range(5) if r != c}
        self.nested = {n: {a: (n + a, a > n, None) for a in range(n % 3, 6)} for n in range(12)}
        self.rows = [np.arange(10.0) * n for n in range(12)]
        self.named = [{"cost": n / 2, "kind": "ab"[n % 2]} for n in range(12)]
        self.letters = np.array([list(row) for row in MAP])
        self.walls = {(r, c) for r, row in enumerate(MAP) for c, x in enumerate(row) if x == "#"}

    def start(self):
        self.node, self.at, self.tile = 0, (1, 1), "S"

    def play(self, a):
        options = self.edges[self.node]
        self.node = options[a % len(options)]
        row, column = self.at[0] + MOVES[a][0], min(self.at[1] + MOVES[a][1], 6)
        if (row, column) not in self.walls:
            self.at, self.tile = (row, column), MAP[row][column]
        try:
            total, is_more, _ = self.nested[self.node][a]
        except KeyError:
            total, is_more = -1, False
        return {
            "sum": sum(options) + total + is_more + self.edges[self.node][-1],
            "prize": float(self.prizes.get((row - a, column), -1)),
            "row": self.rows[self.node] + self.rows[a][a],
            "cost": self.named[self.node]["cost"] * (self.named[a]["kind"] == "a"),
            "wall": bool(self.letters[row, column] == "#") + (self.letters[row][a] in ("S", "G")),
        }


class Snake(Toy):
    def start(self):
        self.body, self.food, self.seen = [[2, 2]], (2, 3), set()

    def play(self, a):
        head = self.body[0].copy()
        head[a % 2] = (head[a % 2] + 1) % 4
        self.body.insert(0, head)
        self.seen.add(tuple(head))
        if tuple(head) == self.food or a == 5:
            free = [(x, y) for x in range(6) for y in range(6) if [x, y] not in self.body]
            self.food = free[self.np_random.integers(len(free))]
        else:
            self.body.pop()
        grid = np.zeros((4, 4), int)
        for age, (x, y) in enumerate(self.body):
            grid[x, y] = age + 1
        return {"grid": grid, "bitten": head in self.body[1:], "seen": len(self.seen)}


class Histories(Toy):
    def __init__(self):
        self.recent = collections.deque(maxlen=5)
        self.frames = collections.deque(maxlen=2)

    def start(self):
        self.popped, self.sliced, self.queue = [], [0.5], collections.deque()
        for _ in range(2):
            self.frames.append(np.zeros(2))

    def play(self, a):
        self.recent.append(a / 2)
        self.frames.append(self.frames[-1] + a)
        self.popped.append(a)
        if len(self.popped) > 6:
            del self.popped[0]
        self.sliced = [*self.sliced, a][-4:]
        self.queue.extend(range(a % 3))
        return {
            "mean": np.mean(self.recent),
            "long": np.mean(self.popped) + np.array(self.popped).max(),
            "frames": np.stack(self.frames),
            "sum": float(sum(self.sliced)),
            "served": self.queue.popleft() if self.queue else -1,
        }


@dataclasses.dataclass
class Card:
    rank: int
    suit: str


class Cards(Toy):
    def start(self):
        self.deck = [Card(rank, suit) for rank, suit in itertools.product(range(9), "xy")]
        self.np_random.shuffle(self.deck)
        self.hand, self.label = [], "none"

    def play(self, a):
        if a < 4:
            self.hand.append(self.deck.pop())
            self.label = str(self.hand[-1].rank)
        for card in self.hand:  # skips the card after each one that goes
            if card.rank == a:
                self.hand.remove(card)
        self.hand.sort(key=lambda card: (card.suit == "x", -card.rank))
        best = max(self.hand, key=lambda card: card.rank, default=None)
        return {"best": -1 if best is None else best.rank}


class Search(Toy):
    def start(self):
        self.grid = [["."] * 4 for _ in range(3)]
        self.visits, self.stock = collections.defaultdict(int), {"wood": 0, "ore": 0}

    def play(self, a):
        self.grid[a % 3][(a + len(self.visits)) % 4] = "#" if a else "."
        self.visits[a, self.stock["ore"] % 2] += 1
        self.stock[("wood", "ore")[a % 2]] += 1
        distance, frontier = {(0, 0): 0}, collections.deque([(0, 0)])
        while frontier:
            r, c = frontier.popleft()
            for cell in ((r + 1, c), (r, c + 1)):
                is_open = cell[0] < 3 and cell[1] < 4 and self.grid[cell[0]][cell[1]] != "#"
                if is_open and cell not in distance:
                    distance[cell] = distance[r, c] + 1
                    frontier.append(cell)
        with np.errstate(divide="ignore"):
            return {"far": max(distance.values()), "inverse": 1 / np.float64(a)}


class Exchanges(Toy):
    def start(self):
        self.left, self.right = [], [1]
        self.spots = [np.zeros(2) for _ in range(3)]

    def play(self, a):
        self.left.append(a)
        if a % 2:
            self.left, self.right = self.right, self.left
        previous, current = [], self.left[:]
        for step in range(a):
            previous, current = current, [x + step for x in previous + current if x % 3][:9]
        self.right[1:2] = current[:2]
        del self.left[7:]
        self.spots[a % 3] += a
        return {"sum": sum(previous) - sum(current), "spots": np.array(self.spots)}


class Boards(Toy):
    def start(self):
        self.board, self.counts = [["."] * 7 for _ in range(6)], [0] * 40
        for _ in range(3):
            self.board[self.np_random.integers(6)][self.np_random.integers(7)] = "#"

    def play(self, a):
        before = [row[:] for row in self.board]
        for row in reversed(self.board):
            if row[a] == ".":
                row[a] = "x"
                break
        self.board[a][-a] = "o" if a % 2 else None
        self.counts[a * 7] += 1
        return {
            "board": np.array([[tile == "." for tile in row] for row in self.board]),
            "counts": np.array(self.counts),
            "same": sum(old == new for old, new in zip(before, self.board, strict=True)),
        }


class Generators(Toy):
    def start(self):
        self.marks = {(int(self.np_random.integers(3)), row % 2) for row in range(5)}

    def neighbours(self, at):
        for step in (-1, 1):
            if 0 <= at + step < 5:
                yield at + step, self.np_random.random()
        yield from [(at, 0.5)] * (at % 2)

    def play(self, a):
        calls, grid = 0, np.zeros((3, 2))

        def counted(x):
            nonlocal calls
            calls += 1
            return x

        for mark in self.marks:
            grid[mark] = a
        found = any(counted(noise) > self.np_random.random() for _, noise in self.neighbours(a))
        return {"found": found, "calls": calls, "grid": grid, "all": len([*self.neighbours(a)])}


@dataclasses.dataclass(frozen=True)
class Spot:
    """Its generated hash takes in `y`, which its `==` does not."""

    x: int
    y: int

    def __eq__(self, other):
        return self.x == other.x


class Marker(Spot):
    def __hash__(self):
        return hash(self.x) ^ hash(self.y)


class Edge:
    def __init__(self, *ends):
        self.ends = ends

    def __eq__(self, other):
        return self.ends == getattr(other, "ends", other)

    def __hash__(self):
        return hash(self.ends)


class Keys(Toy):
    def __init__(self):
        self.order = collections.OrderedDict(x=0, y=1)

    def play(self, a):
        self.order["x"] = a % 2
        pairs = [("x", 1), ("y", 1)]
        other = collections.OrderedDict(pairs if a < 3 else pairs[::-1])
        spots = {Spot(n % 2, n // 2 - 2): n for n in range(a + 1)}
        marker = Marker(1, a)
        marker.note = a
        try:
            marker.x = 0
        except dataclasses.FrozenInstanceError:
            marker.note += 1
        return {
            "equal": np.array(
                [self.order == other, self.order != other, dict(other) == self.order]
            ),
            "kinds": np.array([type(x) is dict for x in (other.copy(), self.order, dict(other))]),
            "sign": math.copysign(1, next(iter({0.0: a} if a % 2 else {-0.0: a}))),
            "spots": len(spots),
            "members": np.array(
                [marker in {Marker(1, 2)}, (1, a) in {Edge(1.0, 3)}, None in {Spot(a, a)}]
            ),
            "marker": marker.x + marker.note,
        }


@pytest.mark.parametrize(
    "env", [Keys, Boards, Generators, Tables, Snake, Histories, Cards, Search, Exchanges]
)
def test_equals_python(env):
    assert_matches(env)


class WritingToAnItem(Toy):
    def start(self):
        self.trail = []

    def play(self, a):
        self.trail.append(np.array([a, 0]))
        self.trail[0][1] += 1  # here
        return {"count": len(self.trail)}


class WritingToWhatWasAdded(Toy):
    def start(self):
        self.trail, self.position = [], [0, 0]

    def play(self, a):
        self.position[0] += a  # here
        self.trail.append(self.position)
        return {"first": self.trail[0][0]}


class WritingToATablesRow(Toy):
    def __init__(self):
        self.routes = [[n, n + 1] for n in range(6)]

    def start(self):
        self.route = self.routes[self.np_random.integers(6)]

    def play(self, a):
        self.route[0] += a  # here
        return {"first": self.route[0]}


class WritingToARaggedRow(WritingToATablesRow):
    def __init__(self):
        self.routes = [list(range(n + 1)) for n in range(6)]


class InSetOrder(Toy):
    def play(self, a):
        for item in {a, 8}:  # here
            return {"first": item}


class SummingHashes(Toy):
    def play(self, a):
        return {"x": Marker(a, 0.5) in {Marker(1, 0.5)}}  # here


class KeepingObjectsAsKeys(Toy):
    def play(self, a):
        self.prices = {Spot(a, 0): 1}  # here


class SortingByCount(Toy):
    def play(self, a):
        items = [a, 1, 2]
        items.sort(key=items.count)  # here


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (WritingToAnItem, ".copy()"),
        (WritingToWhatWasAdded, ".copy()"),
        (WritingToATablesRow, ".copy()"),
        (WritingToARaggedRow, ".copy()"),
        (InSetOrder, "order"),
        (SummingHashes, "`__hash__`"),
        (KeepingObjectsAsKeys, "named tuples"),
        (SortingByCount, "`sorted`"),
    ],
)
def test_what_a_kernel_could_get_wrong_is_refused(env, reason):
    assert reason in refusal(env)
