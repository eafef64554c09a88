"""Envs that raise, workers that die or hang, and the pool afterwards."""

import os
import signal
import threading
import time
import traceback

import numpy as np
import psutil
import pytest
from gymnasium.error import ResetNeeded

import vecgpu
from tests.parity import assert_same
from tests.pool.envs import Moody, NeedsTwoArguments, Scripted, Tagged, acts
from tests.systems import IS_WINDOWS, posix_only

CALM = acts("", "", "", "")


def assert_recovers(envs):
    with pytest.raises(ResetNeeded):
        envs.step(CALM)
    envs.reset(seed=0)
    assert envs.step(CALM)[1].all()


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        ("raise", LookupError, "no such level"),
        ("unpicklable", OSError, "the simulator is locked"),
        ("odd class", NeedsTwoArguments, "jammed with code 7"),
    ],
)
def test_an_exception_keeps_its_type_message_traceback_and_copy(make_pool, act, error, message):
    envs = make_pool(Moody, 4)
    pids, _ = envs.reset()
    with pytest.raises(error, match=f"{message}.*copy 2") as caught:
        envs.step(acts("", "", act, ""))
    assert 'envs.py", line' in "".join(traceback.format_exception(caught.value))
    assert_recovers(envs)
    assert_same(envs.reset()[0], pids)


def test_an_exception_arrives_while_another_worker_is_still_stuck(make_pool):
    envs = make_pool(Moody, 4)
    pids, _ = envs.reset()
    with pytest.raises(LookupError):
        envs.step(acts("hang", "", "raise", ""))
    envs.close()
    _, alive = psutil.wait_procs([p for p in psutil.process_iter() if p.pid in pids], timeout=30)
    assert not alive


def test_a_late_answer_is_not_taken_for_the_next_one(make_pool):
    envs = make_pool(Moody, 4)
    envs.reset()
    with pytest.raises(LookupError):
        envs.step(acts("dawdle", "", "raise", ""))
    assert envs.get_attr("gear") == (1,) * 4
    assert_recovers(envs)


KILLED = "exited with status 9" if IS_WINDOWS else "was killed by SIGKILL"
CRASHED = "crashed with status 0xC0000005" if IS_WINDOWS else "was killed by SIGSEGV"


@pytest.mark.parametrize(
    ("act", "message"), [("kill", KILLED), ("segfault", CRASHED), ("orphan", KILLED)]
)
def test_a_killed_worker_is_named_with_its_signal_and_copies(make_async, act, message):
    envs = make_async(Moody, 4)
    envs.reset()
    with pytest.raises(vecgpu.WorkerError, match=f"copies 2 to 3 {message}"):
        envs.step(acts("", "", "", act))
    assert_recovers(envs)


def test_reset_replaces_a_lost_worker_and_sets_its_attributes_again(make_pool):
    envs = make_pool(Moody, 4)
    before, _ = envs.reset()
    envs.set_attr("gear", [1, 2, 3, 4])
    with pytest.raises(vecgpu.WorkerError, match="copies 2 to 3"):
        envs.step(acts("", "", "kill", ""))
    with pytest.raises(vecgpu.WorkerError, match="reset"):
        envs.get_attr("gear")
    with pytest.raises(ResetNeeded):
        envs.reset(options={"reset_mask": np.array([False, False, True, True])})
    after, _ = envs.reset()
    assert (before == after).tolist() == [True, True, False, False]
    assert envs.step(CALM)[1].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("first_call", ["step", "reset"])
def test_a_worker_killed_while_idle(make_pool, first_call):
    envs = make_pool("CartPole-v1", 4, wrappers=[Tagged])
    expected, infos = envs.reset(seed=3)
    victim = psutil.Process(int(infos["pid"][0]))
    victim.kill()
    if first_call == "step":
        with pytest.raises(vecgpu.WorkerError, match="copies 0 to 1"):
            envs.step([0] * 4)
    assert_same(envs.reset(seed=3)[0], expected)


@pytest.mark.parametrize("act", ["hang", "hang in C"])
def test_a_hang_times_out(make_pool, act):
    envs = make_pool(Moody, 4)
    envs.reset()
    envs.step_async(acts(act, "", "", ""))
    with pytest.raises(vecgpu.WorkerError, match=r"copies 0 to 1 did not answer within 1\.5 s"):
        envs.step_wait(timeout=1.5)
    assert_recovers(envs)


def test_the_timeout_of_make_vec_covers_steps_and_close_returns(make_async):
    envs = make_async(Moody, 4, timeout=1.5)
    pids, _ = envs.reset()
    with pytest.raises(vecgpu.WorkerError, match="did not answer"):
        envs.step(acts("hang", "", "hang", ""))
    envs.close()
    assert not any(map(psutil.pid_exists, pids.tolist()))


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        ("exit", vecgpu.WorkerError, "SystemExit: 3.*copy 1"),
        ("unpicklable info", TypeError, "pickled"),
    ],
)
def test_other_mishaps_are_errors_too(make_pool, act, error, message):
    envs = make_pool(Moody, 4)
    envs.reset()
    with pytest.raises(error, match=message):
        envs.step(acts("", act, "", ""))
    assert_recovers(envs)


def test_what_cannot_be_pickled_is_refused_and_leaves_the_envs_running(make_pool):
    envs = make_pool(Moody, 4)
    envs.reset()
    for call in (
        lambda: envs.set_attr("gear", threading.Lock()),
        lambda: envs.reset(options={"lock": threading.Lock()}),
    ):
        with pytest.raises(TypeError, match="cannot be pickled"):
            call()
    with pytest.raises(AttributeError, match="nothing"):
        envs.get_attr("nothing")
    assert envs.step(CALM)[1].tolist() == [1] * 4


def test_an_interrupted_step_leaves_a_pool_that_resets(make_async):
    envs = make_async(Moody, 4)
    envs.reset()
    envs.step_async(acts("dawdle", "", "dawdle", ""))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
            envs.step_wait()
            while True:
                time.sleep(0.01)
    finally:
        signal.signal(signal.SIGINT, previous)
    envs.reset()
    assert envs.step(CALM)[1].all()


def test_a_constructor_that_raises_leaves_no_worker():
    before = set(psutil.Process().children())
    with pytest.raises(TypeError, match=r"colour.*copy 1"):
        vecgpu.make_vec([Moody, lambda: Moody(colour="red")], vectorization_mode="async")
    with pytest.raises(vecgpu.WorkerError, match="exited with status 5"):
        vecgpu.make_vec(lambda: os._exit(5), 2, "async")
    assert set(psutil.Process().children()) == before


@pytest.mark.parametrize("next_call", ["step", "masked reset"])
def test_a_death_behind_another_workers_exception_is_not_missed(make_pool, next_call):
    class Env(Moody):
        def fail(self):
            if self.gear == 1:
                raise LookupError
            time.sleep(0.5)
            os.kill(os.getpid(), 9)

    envs = make_pool(Env, 4)
    envs.reset()
    envs.set_attr("gear", [1, 1, 2, 2])
    with pytest.raises(LookupError):
        envs.call("fail")
    with pytest.raises(vecgpu.WorkerError, match="copies 2 to 3"):
        if next_call == "step":
            envs.step(CALM)
        else:
            envs.reset(options={"reset_mask": np.array([True, False, False, False])})
    assert_recovers(envs)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_a_caller_that_ignores_sigchld_still_hears_of_a_death(make_async, start_method):
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with make_async(Moody, 4, start_method=start_method) as envs:
            envs.reset()
            with pytest.raises(vecgpu.WorkerError, match="copies 2 to 3 has ended"):
                envs.step(acts("", "", "", "orphan"))
            assert_recovers(envs)
    finally:
        signal.signal(signal.SIGCHLD, previous)


def test_a_pool_that_outlives_ray_does_not_start_it_again(ray_cluster, monkeypatch):
    envs = vecgpu.make_vec(Moody, 2, "ray")
    envs.reset()
    monkeypatch.setattr(ray_cluster, "is_initialized", lambda: False)
    with pytest.raises(vecgpu.WorkerError, match=r"ray\.shutdown"):
        envs.step([0, 0])
    with pytest.raises(RuntimeError, match=r"Call ray\.init"):
        envs.reset()
    envs.close()


def test_the_timeout_covers_a_large_request_to_a_frozen_worker(make_async):
    envs = make_async(Moody, 4, timeout=1.5)
    psutil.Process(int(envs.reset()[0][0])).suspend()
    with pytest.raises(vecgpu.WorkerError, match="copies 0 to 1 did not take a request"):
        envs.set_attr("map", np.zeros(10**7))
    assert_recovers(envs)


def test_a_bad_timeout_costs_neither_the_workers_nor_the_step(make_async):
    envs = make_async(Moody, 4)
    envs.reset()
    envs.step_async(CALM)
    with pytest.raises(ValueError, match="timeout"):
        envs.step_wait(float("nan"))
    assert envs.step_wait()[1].all()


def test_an_info_that_cannot_be_unpickled_is_explained_and_the_first_reset_works(make_pool):
    envs = make_pool(lambda: Scripted(info={"cause": NeedsTwoArguments(7, "jammed")}), 2)
    envs.reset()
    with pytest.raises(TypeError, match=r"pickle cannot be loaded.*NeedsTwoArguments"):
        envs.step([0, 0])
    assert envs.reset()[1] == {}
