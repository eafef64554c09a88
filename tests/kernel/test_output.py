"""Strings that are built at run time, in state, in infos and on standard output."""

import enum

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.compiler.toy import Toy
from tests.parity import assert_same, run_side_by_side

Side = enum.Enum("Side", "BUY SELL")


class Diary(Toy):
    def start(self):
        self.log, self.place, self.latest = [], np.zeros(2, np.float32), ""

    def play(self, a):
        x = self.np_random.random()
        self.latest = f"{Side.BUY if a % 2 else Side.SELL} {x:8.2%} at {self.place}"
        self.place += x
        self.log.append("%d and %.3g" % (a, x) + " {!r}".format([a, x > 0.5]))  # noqa: UP031, UP032
        return {"said": "step " + str(a) + str(x), "latest": self.latest}


def test_strings_are_kept_and_reported():
    theirs = gym.vector.SyncVectorEnv([Diary] * 19)
    with vecgpu.make_vec(Diary, 19) as ours:
        run_side_by_side(ours, theirs, 40)  # the log outgrows its first capacity
        assert ours.vectorization_mode == "kernel"
        assert not ours._engine.recompiler.kernel.program.exits
        for a in range(3):
            assert ours.get_attr("log") == theirs.get_attr("log")
            assert_same(ours.step(np.full(19, a)), theirs.step(np.full(19, a)))


class Interrupted(Diary):
    def play(self, a):
        info = super().play(a)
        if self.np_random.random() < 0.01:
            print({"only Python prints": a})
        return info


@pytest.mark.slow
def test_kept_strings_go_through_exits():
    theirs = gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Interrupted(), 9)] * 19)
    with vecgpu.make_vec(Interrupted, 19, max_episode_steps=9) as ours:
        run_side_by_side(ours, theirs, 60)
        assert ours.vectorization_mode == "kernel"
        assert ours.get_attr("log") == theirs.get_attr("log")


class Chatty(Toy):
    def start(self):
        self.cash = 0
        if self.np_random.random() < 0.5:
            print("a new episode")

    def play(self, a):
        self.cash += self.np_random.random() if a % 2 else a
        if a < 3:
            print(f"{{cash}}: {self.cash:.2f}", (a, self.cash), sep=" | ", end="")
            for k in range(a):
                print(" ", k)
        if self.np_random.random() < 0.02:
            print({"only Python prints": a})
        return {"cash": float(self.cash)}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_frequent_prints_are_buffered_and_keep_their_order(mode, capsys):
    def run(envs):
        envs.action_space.seed(0)
        results = [envs.reset(seed=0), capsys.readouterr().out]
        for _ in range(90):
            results += envs.step(envs.action_space.sample()), capsys.readouterr().out
        results += (
            envs.reset(options={"reset_mask": np.arange(200) % 3 == 0}),
            capsys.readouterr().out,
        )
        return results

    limited = [lambda: gym.wrappers.TimeLimit(Chatty(), 7)] * 200
    expected = run(gym.vector.SyncVectorEnv(limited, autoreset_mode=mode))
    with vecgpu.make_vec(Chatty, 200, max_episode_steps=7, autoreset_mode=mode) as envs:
        assert_same(run(envs), expected)
        assert envs.vectorization_mode == "kernel"
        assert len(envs._engine.recompiler.kernel.program.exits) == 1
