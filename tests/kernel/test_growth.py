"""Containers with no proved bound get more room mid-run, and logs are dropped only by consent."""

import copy
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.compiler.toy import Toy
from tests.kernel.envs import Base
from tests.parity import assert_kernel_matches, assert_same, run_side_by_side


class Hoarder(Toy):
    """Draws and writes in place before it runs out of room, so a step must really be undone."""

    def __init__(self):
        self.hoard = []

    def start(self):
        self.marks = np.zeros(40)

    def play(self, a):
        self.marks[self.np_random.integers(40)] += 1
        while self.np_random.random() < 0.2:
            self.hoard.append(a)
        return {"hoard": sum(self.hoard), "marks": self.marks.copy()}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_list_in_state_outgrows_its_room(mode):
    assert_kernel_matches(Hoarder, steps=200, autoreset_mode=mode)


def test_writes_from_outside_survive_a_step_being_taken_back():
    theirs = gym.vector.SyncVectorEnv([Hoarder] * 3)
    with vecgpu.make_vec(Hoarder, 3, precision="exact") as ours:
        run_side_by_side(ours, theirs, 5)
        marks, action = ours.state_arrays["marks"], np.ones(3, int)
        for step in range(200):
            marks[:, 0] = step
            for env in theirs.envs:
                env.marks[0] = step
            assert_same(ours.step(action), theirs.step(action))
        assert ours.get_attr("hoard") == theirs.get_attr("hoard")
        assert min(map(len, ours.get_attr("hoard"))) > 32


def test_a_snapshot_carries_a_grown_list():
    theirs = gym.vector.SyncVectorEnv([Hoarder] * 3)
    with vecgpu.make_vec(Hoarder, 3, precision="exact") as ours:
        run_side_by_side(ours, theirs, 200)
        with vecgpu.make_vec(Hoarder, 3, precision="exact") as fresh:
            fresh.load_state_dict(ours.state_dict())
            assert_same(fresh.step(np.ones(3, int)), theirs.step(np.ones(3, int)))
            assert fresh.get_attr("hoard") == theirs.get_attr("hoard")


class Burst(Toy):
    def start(self):
        self.items = []
        while len(self.items) < 50:
            self.items.append(self.np_random.random())

    def play(self, a):
        pile = []
        while len(pile) < 200 * a:
            pile.append(len(pile))
        return {"total": sum(pile), "last": self.items[-1]}


def test_one_call_outgrows_its_room():
    assert_kernel_matches(Burst, steps=5)


class Logging(Toy):
    def __init__(self):
        self.log = []

    def play(self, a):
        self.log.append({"action": f"took { {1: a} }", "noise": self.np_random.random()})
        self.status = f"took { {1: a} }"
        return {"next": self.np_random.random()}

    def render(self):
        return len(self.log)


def test_a_log_is_dropped_only_by_consent():
    with pytest.warns(vecgpu.FallbackWarning, match="never read.*\n?.*kernel"):
        vecgpu.make_vec(Logging, 2).close()
    report = vecgpu.check(Logging, vectorization_mode="kernel")
    assert report.ok and "`self.log`" in str(report) and "`self.status`" in str(report)


def test_reading_a_dropped_log_is_an_error():
    with vecgpu.make_vec(Logging, 2, "kernel") as envs:
        run_side_by_side(envs, gym.vector.SyncVectorEnv([Logging] * 2), 3)
        for read in (lambda: envs.get_attr("log"), lambda: envs.get_attr("status"), envs.render):
            with pytest.raises(RuntimeError, match="not kept"):
                read()
        with copy.deepcopy(envs) as twin:
            assert_same(twin.step(np.zeros(2, int)), envs.step(np.zeros(2, int)))
            with pytest.raises(RuntimeError, match="not kept"):
                twin.get_attr("log")


class QuietLog(Toy):
    def start(self):
        self.log = []

    def play(self, a):
        self.log.append((a, a / 2))


def test_without_consent_a_log_of_numbers_is_kept():
    theirs = gym.vector.SyncVectorEnv([QuietLog] * 2)
    with vecgpu.make_vec(QuietLog, 2) as envs:
        run_side_by_side(envs, theirs, 20)
        assert envs.get_attr("log") == theirs.get_attr("log")


def test_steps_that_are_made_again_see_the_times_that_they_saw():
    class Env(Base):
        def __init__(self):
            self.pushes, self.started = [], 0.0

        def step(self, action):
            self.pushes.append(float(action))
            if len(self.pushes) == 1:
                self.started = time.perf_counter()
            return *super().step(sum(self.pushes) % 2)[:4], {"started": self.started}

    envs = vecgpu.make_vec(Env, 3)
    envs.reset(seed=0)
    assert envs.vectorization_mode == "kernel"
    assert len({envs.step(np.zeros(3, int))[4]["started"][0] for _ in range(40)}) == 1


def test_results_that_are_part_of_the_actions_survive_a_step_being_taken_back():
    class Env(gym.Env):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        action_space = gym.spaces.Dict(push=observation_space)

        def reset(self, *, seed=None, options=None):
            self.pushes = []
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.pushes.append(float(action["push"][0]))
            return action["push"] + 1, sum(self.pushes), False, False, {}

    # Only some of the copies run out of room, and the others write their results.
    with vecgpu.make_vec(Env, 2, "kernel", copy=False) as envs:
        seen, expected = envs.reset(seed=0)[0], np.zeros(2)
        for step in range(40):
            if step == 3:
                envs.reset(options={"reset_mask": np.array([True, False])})
                expected[0] = 0
            seen, expected = envs.step({"push": seen})[0], expected + 1
            assert seen[:, 0].tolist() == expected.tolist()


class Logs(Toy):
    def start(self):
        self.actions, self.draws, self.rare = [], [0.0], []

    def play(self, a):
        self.actions.append(a)
        self.draws.append(self.np_random.random())
        if self.draws[-1] < 0.02:
            self.rare.append(a)
        return {"sizes": len(self.actions) + len(self.rare), "draw": self.draws[-2]}


def test_logs_grow_together_and_far():
    theirs, kernels = gym.vector.SyncVectorEnv([Logs] * 5), []
    with vecgpu.make_vec(Logs, 5) as ours:
        assert_same(ours.reset(seed=0), theirs.reset(seed=0))
        for _ in range(200):
            assert_same(ours.step(np.ones(5, int)), theirs.step(np.ones(5, int)))
            kernels.append(ours._engine.recompiler.kernel)
        assert len(set(map(id, kernels))) == 2
        assert ours.get_attr("draws") == theirs.get_attr("draws")
