"""Ways of writing an env that are common, and that each need something of their own."""

import heapq
import math

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm

import vecgpu
from tests.compiler.toy import Toy
from tests.parity import assert_all_compiled, assert_kernel_matches, assert_same, run_side_by_side


class Pellets(Toy):
    def start(self):
        self.left = {(1, 2), (2, 2), (3, 1), (5, 0), (4, 4)}
        self.eaten = set()

    def distance(self, a, pellet):
        return math.sqrt((pellet[0] - a) ** 2 + pellet[1] ** 2)

    def play(self, a):
        self.left.discard((a, int(self.np_random.integers(5))))
        self.eaten.add(a)
        return {
            "nearest": min([self.distance(a, p) for p in self.left], default=9.0),
            "ahead": len([p for p in self.left if p[0] > a]),
            "total": sum(x * y for x, y in self.left) + sum(self.eaten),
            "any": any([int(p[0]) == a for p in self.left]),  # noqa: C419
        }


class Events(Toy):
    def start(self):
        self.queue, self.count = [], 0

    def play(self, a):
        self.count += 1
        heapq.heappush(self.queue, (int(self.np_random.integers(4)), self.count, {"size": a}))
        return {"size": heapq.heappop(self.queue)[2]["size"] if a < 4 else -1}


class Map(Toy):
    def __init__(self):
        self.desc = np.array([list("S.#"), list("#.G")])

    def play(self, a):
        walls = self.desc == "#"
        walls[0, a % 3] = True
        return {"walls": walls, "goal": np.argwhere(self.desc == "G")[0], "all": self.desc != "."}


class Particles(Toy):
    def start(self):
        self.all = []

    def play(self, a):
        self.all.append({"at": np.array([a, 0.0]), "speed": self.np_random.random(2)})
        for particle in self.all:
            particle["at"] += particle["speed"]
        self.all = [x for x in self.all if x["at"][0] < 6]
        return {"total": float(sum(x["at"][1] for x in self.all))}


class Jobs(Toy):
    def start(self):
        self.jobs = [{"done": 0, "due": due} for due in range(5)]

    def play(self, a):
        self.jobs.sort(key=lambda job: abs(job["due"] - a))
        self.jobs[0]["done"] += 1
        return {"done": [job["done"] for job in self.jobs]}


class Option(Toy):
    def play(self, a):
        x = self.np_random.normal() * a
        return {"cdf": norm.cdf(x), "sf": norm.sf(x, 1, a + 1), "pdf": norm.pdf(a, loc=x, scale=2)}


@pytest.mark.parametrize("env", [Pellets, Events, Map, Particles, Jobs])
def test_an_idiom_compiles_without_an_exit(env):
    assert_kernel_matches(env)
    with vecgpu.make_vec(env, 19) as ours:
        assert not ours._engine.recompiler.kernel.program.exits


def test_scipys_normal_compiles_unless_it_must_be_exact():
    with vecgpu.make_vec(Option, 19) as ours:
        assert_all_compiled(ours)
        run_side_by_side(ours, gym.vector.SyncVectorEnv([Option] * 19), 10, tolerance=1e-12)
    with pytest.warns(vecgpu.FallbackWarning, match="last bits"):
        ours = vecgpu.make_vec(Option, 19, precision="exact")
    run_side_by_side(ours, gym.vector.SyncVectorEnv([Option] * 19), 10)


class Rounds(Pellets):
    def play(self, a):
        return {"x": sum(1 / (a + p[0]) for p in self.left)}


class Draws(Pellets):
    def play(self, a):
        return {"x": max([p[0] * self.np_random.random() for p in self.left])}


class Counts(Pellets):
    def visit(self, pellet):
        self.last = pellet[0]
        return 1

    def play(self, a):
        return {"x": len([self.visit(p) for p in self.left]) + self.last}


@pytest.mark.parametrize("env", [Rounds, Draws, Counts])
def test_what_depends_on_a_sets_order_is_left_to_python(env):
    with pytest.warns(vecgpu.FallbackWarning), vecgpu.make_vec(env, 3) as ours:
        run_side_by_side(ours, gym.vector.SyncVectorEnv([env] * 3), 10)


class Server(Toy):
    def start(self):
        self.queue, self.current = [], None

    def play(self, a):
        self.queue.append({"size": self.np_random.random(), "kind": a})
        self.current = self.queue.pop(0) if a < 3 else max(self.queue, key=lambda x: x["size"])
        return {"size": self.current["size"], "total": float(sum(x["size"] for x in self.queue))}

    def change(self):
        self.current["size"] += 1


class Snake(Toy):
    def start(self):
        self.body = [[0, 0]]
        self.head = self.body[0]

    def play(self, a):
        head = [self.head[0] + a, self.head[1] + 1]
        self.body.insert(0, head)
        self.head = head
        if a < 4:
            self.body.pop()
        return {"total": sum(x for x, _ in self.body), "bites": head in self.body[1:]}

    def change(self):
        self.head[0] += 1


class Taken(Snake):
    def play(self, a):
        self.body.append([a, self.head[1] + 1])
        self.head = self.body.pop(0) if a < 3 else self.body[-1]
        self.body[-1][0] += 1
        return {"total": sum(x for x, _ in self.body), "head": self.head[0]}


@pytest.mark.parametrize("env", [Server, Snake, Taken])
def test_an_item_with_a_name_of_its_own_stays_one_object(env):
    assert_kernel_matches(env)
    theirs, actions = gym.vector.SyncVectorEnv([env] * 6), np.arange(6)
    with vecgpu.make_vec(env, 6) as ours:
        run_side_by_side(ours, theirs, 10)
        for _ in range(3):
            assert_same(ours.step(actions), theirs.step(actions))
            assert ours.call("change") == theirs.call("change")
            assert_same(ours.step(actions), theirs.step(actions))
        assert ours.vectorization_mode == "kernel"


def test_loading_snapshots_again_and_again_keeps_the_kernel():
    envs = vecgpu.make_vec(Server, 4)
    envs.reset(seed=0)
    for step in range(6):
        envs.step(np.full(4, step))
        assert envs.vectorization_mode == "kernel"
        envs.load_state_dict(envs.state_dict())
