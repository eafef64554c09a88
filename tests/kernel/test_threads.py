"""Results depend neither on threads nor on where in the batch a copy is."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import vecgpu
from tests.kernel.envs import Base, pair, step_both
from tests.parity import assert_same, run_side_by_side
from tests.systems import posix_only
from vecgpu.compiler import ir

pytestmark = pytest.mark.optimised


class Slow(Base):
    def push(self, action):
        total = self.x
        for _ in range(20_000):
            total = (total * 1.5 + 1) % 7
        return total


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_thread_count_changes_nothing(mode):
    one, many = (
        vecgpu.make_vec(
            "CartPole-v1", 100_003, num_workers=n, autoreset_mode=mode, info_space="auto"
        )
        for n in (1, 5)
    )
    terminations, _ = run_side_by_side(many, one, 30)
    assert terminations > 50_000


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1"])
def test_a_copy_in_lanes_equals_the_same_copy_alone(env_id, precision):
    batch, alone = (vecgpu.make_vec(env_id, n, precision=precision) for n in (32, 3))
    batch.reset(seed=0), alone.reset(seed=0)
    batch.action_space.seed(0)
    for _ in range(600):
        actions = batch.action_space.sample()
        assert_same([part[:3] for part in batch.step(actions)[:4]], alone.step(actions[:3])[:4])


def threads_during_steps(num_workers):
    """The most extra threads that another Python thread sees while the kernel runs."""
    envs = vecgpu.make_vec(Slow, 512, num_workers=num_workers)
    envs.reset(seed=0)
    counts, done = [], threading.Event()

    def guard():
        while not done.wait(0.001):
            counts.append(psutil.Process().num_threads())

    watcher = threading.Thread(target=guard)
    watcher.start()
    before = psutil.Process().num_threads()
    for _ in range(12):
        envs.step(np.zeros(512, int))
    done.set()
    watcher.join()
    return max(counts) - before


@pytest.mark.parametrize("num_workers", [1, 3])
def test_num_workers_caps_the_threads_and_python_runs_meanwhile(num_workers):
    # The kernel's threads exist only within a call, so seeing them shows that it left the GIL.
    # On a busy machine it stops adding them.
    assert (num_workers > 1) <= threads_during_steps(num_workers) < num_workers


class Roomy(Base):
    """Its step needs 3 MB, which is more than the whole stack of Python on Windows."""

    def push(self, action):
        return float(np.cumsum(np.full(190_000, self.x))[-1] % 1 + self.noise())

    def noise(self):
        return self.np_random.random()


class RoomyInOrder(Roomy):
    def noise(self):
        return np.random.random() * 0


@pytest.mark.parametrize("env", [Roomy, RoomyInOrder])
def test_large_temporaries_fit_on_every_threads_stack(env):
    ours, theirs = pair(env, 6, num_workers=3)
    assert ir.local_bytes(ours._engine.recompiler.kernel.program.step) > 2 << 20
    step_both(ours, theirs)
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(step_both, ours, theirs).result()
    assert ours.vectorization_mode == "kernel" and not ours._engine.exits.tally


def test_the_lowest_faulting_copy_is_reported_whatever_the_threads():
    class Env(Slow):
        def push(self, action):
            assert not (action and self.x > 1e6)
            return super().push(action)

    envs = vecgpu.make_vec(Env, 512, num_workers=4)
    envs.reset(seed=0)
    for _ in range(10):
        envs.step(np.zeros(512, int))
    envs.reset(seed=0)
    envs.state_arrays["x"][[500, 130, 300]] = 1e7
    with pytest.raises(AssertionError, match="copy 130 "):
        envs.step(np.ones(512, int))


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threaded_steps_go_on_after_a_fork():
    envs = vecgpu.make_vec("CartPole-v1", 200_000, num_workers=2)
    envs.reset(seed=0)

    def steps():
        return sum(envs.step(np.ones(200_000, int))[0].sum() for _ in range(15))

    steps()
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(steps()))
    child.start()
    assert results.get(timeout=120) == steps()
    child.join()
