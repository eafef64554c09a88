"""In the default mode, whatever Python can see of a kernel's copies is what it would have made."""

import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.conformance.engines import CUDA_ENGINES, Engine, engine_fixture, on_host
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_same

engine = engine_fixture([Engine("cpu", "kernel"), *CUDA_ENGINES])
LATE = 150


class Walker(Base):
    """Changes its array in place, and raises half way through a step once it is `self.cursed`."""

    def __init__(self):
        self.place, self.steps, self.cursed, self.config = np.zeros(40), 0, -1, {"gain": 1.0}

    def push(self, action):
        self.place[self.steps % 40] += self.np_random.random()
        self.steps += 1
        if self.steps == self.cursed:
            raise LookupError(f"cursed at {self.steps}")
        return self.config["gain"] * (self.place[0] + action)

    def step(self, action):
        *results, _ = super().step(action)
        return *results, {"steps": self.steps}

    def stumble(self):
        self.steps += 100
        raise LookupError("stumbled")


def assert_same_attributes(ours, theirs):
    for name in ("place", "steps", "x"):
        assert_same(ours.get_attr(name), theirs.get_attr(name), where=name)
    assert [x.random() for x in ours.np_random] == [x.random() for x in theirs.np_random]


def default_mode(engine, env, num_envs, **kwargs):
    engine.made.append(vecgpu.make_vec(env, num_envs, device=engine.device, **kwargs))
    assert engine.made[-1].vectorization_mode == "kernel"
    return engine.made[-1]


@pytest.mark.parametrize("num_envs", [1, 2, 5])
def test_close_runs_once_for_each_copy_with_its_state(engine, num_envs, tmp_path):
    class Saves(Walker):
        def close(self):
            with open(tmp_path / "steps", "a") as file:
                file.write(f"{self.steps} ")

    envs = default_mode(engine, Saves, num_envs, output="numpy")
    envs.reset(seed=0)
    for _ in range(7):
        envs.step([0] * num_envs)
    (tmp_path / "steps").write_text("")
    envs.close()
    assert (tmp_path / "steps").read_text() == "7 " * num_envs


def test_a_close_that_does_nothing_needs_no_instances():
    with vecgpu.make_vec("CartPole-v1", 1000) as envs:
        envs.reset(seed=0)
    assert envs._engine._copies.own.keys() <= {0}


@pytest.mark.slow_with("stand-in")
@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("copy", [True, False])
def test_a_fetched_array_stays_live_until_it_is_dropped(engine, mode, copy):
    ours = default_mode(
        engine, Walker, 5, output="numpy", autoreset_mode=mode, max_episode_steps=4, copy=copy
    )
    factories = [lambda: gym.wrappers.TimeLimit(Walker(), 4)] * 5
    theirs = gym.vector.SyncVectorEnv(factories, autoreset_mode=mode)

    def run(steps):
        for _ in range(steps):
            expected = theirs.step([1] * 5)
            assert_same(ours.step([1] * 5), expected, 1e-12)
            if mode is AutoresetMode.DISABLED and expected[3].any():
                mask = expected[3]
                expected = theirs.reset(options={"reset_mask": mask})
                assert_same(ours.reset(options={"reset_mask": mask}), expected, 1e-12)

    assert_same(ours.reset(seed=0), theirs.reset(seed=0), 1e-12)
    run(4)
    held = [envs.get_attr("place")[3][:2] for envs in (ours, theirs)]
    for _ in range(2):
        run(3)
        assert_same(*held, 1e-12)
        held[0][0] = held[1][0] = 2.0
    assert ours.vectorization_mode == "sync"
    del held
    run(12)
    assert ours.vectorization_mode == "kernel"


def test_results_keep_their_type_in_python(engine):
    ours = default_mode(engine, Walker, 5, output="cupy" if engine.is_cuda else "torch")
    theirs = gym.vector.SyncVectorEnv([Walker] * 5)
    ours.reset(seed=0), theirs.reset(seed=0)
    before = ours.step([1] * 5)
    with np.errstate(all="raise"):
        first, second = ours.step([1] * 5), ours.step([1] * 5)
    assert [(type(x), x.dtype) for x in first[:4]] == [(type(x), x.dtype) for x in before[:4]]
    for result in (before, first, second):
        assert_same(on_host(result[0]), theirs.step([1] * 5)[0], 1e-12)


def fetch(envs):
    return envs.get_attr("config")[2]


def give(envs):
    configs = [{"gain": 0.5} for _ in range(envs.num_envs)]
    envs.set_attr("config", configs)
    return configs[2]


def leak(envs):
    found = []
    for index in range(envs.num_envs):
        if isinstance(envs, vecgpu.VecEnv):
            envs.apply(lambda env: found.append(env.unwrapped), [index])
        else:
            found.append(envs.envs[index])
    return found[2].config


@pytest.mark.parametrize("get", [fetch, give, leak])
def test_a_config_that_the_caller_holds_is_followed(get):
    ours, theirs = pair(Walker)
    configs = get(ours), get(theirs)
    with pytest.warns(vecgpu.FallbackWarning, match="Keep a copy") as warnings:
        for gain in range(20):
            step_both(ours, theirs)
            for config in configs:
                config["gain"] = gain / 100
    assert len(warnings) == 1


def test_what_the_caller_has_let_go_of_keeps_the_kernel():
    ours, theirs = pair(Walker)
    for envs in (ours, theirs):
        envs.get_attr("place")[1][0] = 5
        envs.set_attr("config", [{"gain": gain / 9} for gain in range(19)])
    spaces = ours.get_attr("observation_space")
    step_both(ours, theirs, 1)
    assert ours.vectorization_mode == "kernel" and spaces[0] == Walker.observation_space


def test_an_array_that_each_step_replaces_can_be_held_in_the_kernel():
    ours, theirs = pair(lambda: gym.make("CartPole-v1"))
    for _ in range(3):
        held = ours.get_attr("state"), theirs.get_attr("state")
        held[0][4][1] = held[1][4][1] = 0.5
        step_both(ours, theirs, 1)
        assert_same(*held)
    assert ours._engine._copies.own.keys() <= {0}


def test_one_array_for_all_copies_is_one_array():
    ours, theirs = pair(Walker)
    ours.set_attr("place", np.zeros(40)), theirs.set_attr("place", np.zeros(40))
    with pytest.warns(vecgpu.FallbackWarning):
        step_both(ours, theirs)


def test_state_arrays_stay_live_while_python_runs():
    ours, theirs = pair(Walker)
    steps, held = ours.state_arrays["steps"], ours.get_attr("place")
    step_both(ours, theirs)
    steps[1] = theirs.envs[1].steps = 30
    step_both(ours, theirs)
    assert steps.tolist() == list(theirs.get_attr("steps"))
    assert_same(held, theirs.get_attr("place"))


@pytest.mark.parametrize("when", [1, LATE])
@pytest.mark.parametrize("culprit", [0, 7, 18])
def test_an_error_leaves_pythons_state(when, culprit):
    ours, theirs = pair(Walker)
    for envs in (ours, theirs):
        envs.set_attr("cursed", [when if index >= culprit else -1 for index in range(19)])
        envs.set_attr("config", {"gain": 0.0})
    step_both(ours, theirs, when // 2)
    mask = np.arange(19) % 3 == 0
    assert_same(*(x.reset(options={"reset_mask": mask}) for x in (ours, theirs)))
    step_both(ours, theirs, when - 1 - when // 2)
    with pytest.raises(LookupError, match=f"cursed at {when} .in copy {culprit} ") as caught:
        ours.step([1] * 19)
    with pytest.raises(LookupError):
        theirs.step([1] * 19)
    assert caught.traceback[-1].locals["self"].steps == when
    assert_same_attributes(ours, theirs)
    assert_same(ours.reset(), theirs.reset())
    assert ours.vectorization_mode == "kernel"


def test_a_call_that_raises_keeps_what_it_did():
    ours, theirs = pair(Walker)
    for envs in (ours, theirs):
        with pytest.raises(LookupError):
            envs.call("stumble")
    step_both(ours, theirs)
    assert_same_attributes(ours, theirs)


@pytest.mark.parametrize("num_envs", [3, 70_000])
def test_a_failed_step_is_taken_back_in_a_batch_of_any_size(num_envs):
    class Counts(Base):
        action_space = gym.spaces.Dict(
            near=gym.spaces.Discrete(5, start=-2), far=gym.spaces.Discrete(1000)
        )

        def __init__(self):
            self.total = 0

        def push(self, action):
            self.total += int(action["near"] + action["far"])
            assert action["far"] != 999
            return 0.0

    rng, totals = np.random.default_rng(0), np.zeros(num_envs, int)
    with vecgpu.make_vec(Counts, num_envs) as envs:
        envs.reset(seed=0)
        for step in range(LATE + 1):
            near, far = rng.integers(-2, 3, num_envs), rng.integers(0, 999, num_envs)
            if step < LATE:
                envs.step({"near": near, "far": far})
                totals += near + far
        far[-2] = 999
        with pytest.raises(AssertionError):
            envs.step({"near": near, "far": far})
        totals[:-1] += (near + far)[:-1]
        assert_same(np.array(envs.get_attr("total")), totals)


def test_python_goes_on_where_a_kernel_cannot():
    class Doubles(Base):
        def __init__(self):
            self.big = 1

        def push(self, action):
            self.big *= 2
            return self.big % 7 / 100

    ours, theirs = pair(Doubles)
    with pytest.warns(vecgpu.FallbackWarning, match="too large") as warnings:
        step_both(ours, theirs, 120)
    assert len(warnings) == 1
    assert ours.vectorization_mode == "sync" and ours.envs[0].big == 2**120
    snapshot, expected = ours.state_dict(), ours.step([1] * 19)
    ours.load_state_dict(snapshot)
    assert_same(ours.step([1] * 19), expected)


def test_numpys_error_settings_are_obeyed():
    class Divides(Walker):
        def push(self, action):
            self.steps += 1
            return min(np.float64(1) / (5 - self.steps), 1)

    ours, theirs = pair(Divides)
    with np.errstate(all="raise"):
        step_both(ours, theirs, 4)
        with pytest.raises(FloatingPointError):
            ours.step([0] * 19)
    for _ in range(8):
        ours.reset()
    assert ours.vectorization_mode == "kernel"


LEFT_OPEN = """
import os, vecgpu
from tests.kernel.test_python_state import Walker
class Saves(Walker):
    def close(self, write=os.write):
        write(1, b"%d " % self.steps)
envs = vecgpu.make_vec(Saves, 3)
envs.reset(seed=0)
envs.step([0] * 3)
"""


@pytest.mark.skipif(not hasattr(gym.vector.VectorEnv, "__del__"), reason="it is never closed")
def test_an_env_that_gymnasium_closes_at_exit_has_its_state(tmp_path):
    (tmp_path / "script.py").write_text(LEFT_OPEN)
    command = [sys.executable, tmp_path / "script.py"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=True)
    assert (done.stdout, done.stderr) == ("1 1 1 ", "")


class Follower(Walker):
    def __init__(self):
        super().__init__()
        self.leader = np.zeros(40)

    def push(self, action):
        return super().push(action) + self.leader[0]


def test_a_copy_follows_the_array_of_another():
    ours, theirs = pair(Follower)
    for envs in (ours, theirs):
        envs.set_attr("leader", envs.get_attr("place")[::-1])
    step_both(ours, theirs)


def test_rows_of_one_array_keep_the_kernel():
    ours, theirs = pair(Walker)
    for envs in (ours, theirs):
        envs.set_attr("place", list(np.ones((19, 40))))
    step_both(ours, theirs)
    assert ours.vectorization_mode == "kernel"


class Noisy(Base):
    def __init__(self):
        self.noise = gym.spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.noise.seed(seed)
        return super().reset(seed=seed)

    def push(self, action):
        return float(self.noise.sample())


def test_a_space_that_the_env_samples_stays_live():
    ours, theirs = pair(Noisy)
    spaces = ours.get_attr("noise"), theirs.get_attr("noise")
    for _ in range(2):
        step_both(ours, theirs)
        assert_same(*([space.sample() for space in own] for own in spaces))
    del spaces
    step_both(ours, theirs, 8)
    assert ours.vectorization_mode == "kernel"


class Drifter(Base):
    """Changes one array in place, and replaces another."""

    def __init__(self):
        self.speed, self.place = np.zeros(2), np.zeros(2)

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(2)
        return super().reset(seed=seed)

    def push(self, action):
        self.speed[0] += 1
        self.place = self.place + action
        return self.place[0]


def test_an_array_moved_to_a_second_attribute_is_one_array():
    ours, theirs = pair(Drifter)
    for envs in (ours, theirs):
        envs.set_attr("speed", envs.get_attr("place"))
    with pytest.warns(vecgpu.FallbackWarning):
        step_both(ours, theirs)


def test_an_error_that_only_the_kernels_rounding_causes_is_not_raised():
    class Exact(Walker):
        def push(self, action):
            self.steps += 1
            assert self.steps < LATE or self.config["gain"] + 2**-30 > self.config["gain"]
            return 0.0

    with vecgpu.make_vec(Exact, 3, precision="float32") as envs:
        envs.set_attr("config", [{"gain": gain} for gain in (0.0, 1.0, 0.0)])
        envs.reset(seed=0)
        for _ in range(LATE):
            envs.step([0] * 3)
        assert [x.calls for x in envs._engine.exits.tally.values()] == [1]
        assert envs.get_attr("steps") == (LATE,) * 3
