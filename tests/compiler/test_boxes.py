"""Dicts and lists that are written while a list of varying length holds them."""

import copy
import pickle
from collections import OrderedDict, deque

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.compiler.toy import Toy, assert_matches
from tests.parity import assert_same, run_side_by_side


class Jobs(Toy):
    def __init__(self):
        self.kinds = [{"left": 2, "waited": 0, "place": [0, 1]}]

    def start(self):
        self.waiting, self.running, self.done = deque(), [], []
        self.latest = None

    def play(self, a):
        if a < 4:
            job = {"left": int(self.np_random.integers(1, 5)), "waited": 0, "place": [a, 0]}
            self.waiting.append(job)
            job["left"] += a % 2
            self.latest = job
        elif a == 4:
            self.waiting.append(copy.deepcopy(self.kinds[0]))
        for job in self.waiting:
            job["waited"] += 1
            job["place"][1] += 2
        if self.waiting and len(self.running) < 2:
            self.running.append(self.waiting.popleft())
            self.running[-1].update(started=a)
        for job in self.running[:]:
            job["left"] -= 1
            if job["left"] <= 0:
                self.running.remove(job)
                self.done.append(job)
        self.running.sort(key=lambda job: job["left"])
        return {
            "waited": sum(job["waited"] + job.get("started", 9) for job in self.done),
            "latest": self.latest["waited"] if self.latest else -1,
            "copy": sum(len(OrderedDict(job)) + ("started" in job) for job in self.running),
            "same": any(job is self.latest and isinstance(job, dict) for job in self.running),
        }


class Bullets(Toy):
    def start(self):
        self.bullets = []
        self.rocks = [[int(self.np_random.integers(6)), 9] for _ in range(3)]

    def play(self, a):
        if a % 2:
            self.bullets.append([a, 0])
        else:
            rock = [a, 12]
            self.rocks.append(rock)
            rock[0] += 1
        for rock in self.rocks:
            rock[1] -= 1
        for bullet in list(self.bullets):
            bullet[1] += 1
            if bullet in self.rocks:
                self.rocks.remove(bullet)
                self.bullets.remove(bullet)
        self.bullets = [bullet for bullet in self.bullets if bullet[1] < 7]
        far = [np.linalg.norm(rock, 1) for rock in self.rocks]
        return {"far": max(far, default=0.0), "sum": sum(x * y for x, y in self.bullets)}


@pytest.mark.parametrize("env", [Jobs, Bullets])
def test_items_are_written_in_place(env):
    assert_matches(env)


@pytest.mark.parametrize(("env", "name"), [(Jobs, "running"), (Bullets, "rocks")])
def test_python_gets_plain_items_and_gives_them_back(env, name):
    theirs = gym.vector.SyncVectorEnv([env] * 3)
    with vecgpu.make_vec(env, 3) as ours:
        run_side_by_side(ours, theirs, 12)
        assert not ours._engine.recompiler.kernel.program.exits
        ours.load_state_dict(pickle.loads(pickle.dumps(ours.state_dict())))
        for a in (1, 0, 4, 2, 5):
            assert ours.get_attr(name) == theirs.get_attr(name)
            assert_same(ours.step(np.full(3, a)), theirs.step(np.full(3, a)))
        assert ours.vectorization_mode == "kernel"
