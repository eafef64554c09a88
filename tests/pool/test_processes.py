"""How workers start, what they hold, and how they end."""

import contextlib
import gc
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import venv
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch

import vecgpu
from tests.parity import assert_same, run_side_by_side
from tests.pool.envs import Moody, acts
from tests.systems import IS_WINDOWS, posix_only
from vecgpu.core.machine import usable_cores
from vecgpu.pool.messages import Channel

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def start(tmp_path, script, paths=()):
    path = tmp_path / "script.py"
    path.write_text(textwrap.dedent(script))
    return subprocess.Popen(
        [sys.executable, path, tmp_path],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, *paths]))},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


IN_MAIN = """
import multiprocessing
import gymnasium as gym
import vecgpu

print("started", flush=True)

class Lost(Exception):
    pass

class Counter(gym.Env):
    observation_space = gym.spaces.Discrete(99)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return START, {}

    def step(self, action):
        raise Lost

START = 7
gym.register("ByClass-v0", Counter)
gym.register("ByName-v0", "__main__:Counter")
ids = [Counter, lambda: Counter(), "ByClass-v0", "ByName-v0"]
for id in [*ids, lambda: gym.make("ByClass-v0"), lambda: gym.make("ByName-v0")]:
    with vecgpu.make_vec(id, 2, "async") as envs:
        assert envs.reset()[0].tolist() == [7, 7]
        try:
            envs.step([0, 0])
        except Lost:
            print("caught")
assert multiprocessing.get_start_method(allow_none=True) is None
"""


def test_envs_from_a_script_with_no_main_guard(tmp_path):
    output, errors = start(tmp_path, IN_MAIN).communicate(timeout=300)
    assert (output.split(), errors) == (["started", *["caught"] * 6], "")


@pytest.mark.slow
def test_envs_from_a_notebook(tmp_path):
    script = f"""
        from IPython.core.interactiveshell import InteractiveShell
        InteractiveShell.instance(ipython_dir={str(tmp_path)!r}).run_cell({IN_MAIN!r}).raise_error()
    """
    process = start(tmp_path, script)
    assert process.communicate(timeout=300)[0].split() == ["started", *["caught"] * 6]
    assert process.returncode == 0


LIKE_MACOS = pytest.param(
    [Path(__file__).with_name("like_macos")],
    id="like macOS",
    marks=pytest.mark.skipif(not psutil.LINUX, reason="it takes things out of Linux's Python"),
)


@pytest.mark.parametrize("paths", [pytest.param([], id="as it is"), LIKE_MACOS])
@pytest.mark.parametrize("start_method", ["spawn", "fork"])
@pytest.mark.parametrize("ending", ["killed", "interrupted", "raises"])
def test_nothing_outlives_the_caller(tmp_path, ending, start_method, paths):
    script = f"""
        import os, signal, sys, threading, time, vecgpu
        from tests.pool.envs import Moody, acts
        assert hasattr(os, "sched_getaffinity") == {psutil.LINUX and not paths}
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        envs = vecgpu.make_vec(
            Moody, 2, "async", num_workers=2, start_method={start_method!r}, marks=sys.argv[1]
        )
        print(os.getpid(), *envs.reset()[0], *envs.call("start_helper"), flush=True)
        envs.step_async(acts("hang in C", ""))
        while not os.path.exists(sys.argv[1] + "/go"):
            time.sleep(0.01)
        if {ending == "interrupted" and IS_WINDOWS}:  # the test has no console to press Ctrl-C in
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        1 / 0 if {ending == "raises"} else envs.step_wait()
    """
    parent = start(tmp_path, script, paths)
    caller, *started = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
    wait_until((tmp_path / "hang in C").exists)
    if psutil.LINUX:  # memory that has no name goes with its last process
        mappings = Path(f"/proc/{started[0].pid}/maps").read_text().splitlines()
        assert {line.split()[-1] for line in mappings if " rw-s " in line} == {"(deleted)"}
    (tmp_path / "go").touch()
    if ending == "killed":
        caller.kill()
    elif ending == "interrupted" and not IS_WINDOWS:
        os.killpg(parent.pid, signal.SIGINT)  # as a terminal does
    _, errors = parent.communicate(timeout=60)
    wait_until(lambda: all(map(is_gone, started)))
    assert len(started) == 4
    assert errors.count("Traceback") == (ending != "killed")


def test_closing_reaches_every_env_and_frees_everything(tmp_path):
    gc.collect()
    descriptors = psutil.POSIX and psutil.Process().num_fds()
    envs = vecgpu.make_vec(Moody, 5, "async", marks=tmp_path)
    pids = envs.reset()[0].tolist()
    envs.close()
    assert len(list(tmp_path.glob("closed*"))) == 5
    assert not any(map(psutil.pid_exists, pids))
    del envs
    gc.collect()
    assert IS_WINDOWS or psutil.Process().num_fds() == descriptors


@pytest.mark.skipif(not IS_WINDOWS, reason="elsewhere, descriptors are counted")
def test_pools_give_their_handles_back():
    def highest_handle():
        """A new one takes a free place in the table. Wine cannot count them."""
        gc.collect()
        with contextlib.ExitStack() as stack:
            return max(stack.enter_context(socket.socket()).fileno() for _ in range(500))

    def run_pool():
        with vecgpu.make_vec(Moody, 1, "async") as envs:
            envs.reset()

    run_pool()  # libraries open some for themselves
    before = highest_handle()
    for _ in range(6):
        run_pool()
    assert highest_handle() - before < 6 * 4  # they are numbered in fours


def test_a_forgotten_pool_ends_and_its_results_stay_readable():
    envs = vecgpu.make_vec(Moody, 2, "async", copy=False)
    pids, _ = envs.reset()
    del envs
    gc.collect()
    assert pids.all()
    assert not any(map(psutil.pid_exists, pids.tolist()))


def test_workers_outlive_the_thread_that_made_them_and_a_fork_of_the_caller():
    made = []
    thread = threading.Thread(target=lambda: made.append(vecgpu.make_vec(Moody, 2, "async")))
    thread.start()
    thread.join()
    with made[0] as envs:
        pids, _ = envs.reset()
        if not IS_WINDOWS:
            child = multiprocessing.get_context("fork").Process(target=envs.close)
            child.start()
            child.join()
        assert_same(envs.step([0, 0])[0], pids)


def test_workers_never_outnumber_cores_by_default():
    with vecgpu.make_vec(Moody, 256, "async") as envs:
        assert len(set(envs.reset()[0].tolist())) == min(256, usable_cores())


def test_workers_import_little_and_cap_their_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with vecgpu.make_vec(Moody, usable_cores(), "async", device="cpu") as envs:
        modules, environment = envs.call("surroundings")[0]
    assert not modules & {"torch", "cupy", "pytest", "ray", "vecgpu.compiler"}
    assert environment["OMP_NUM_THREADS"] == "1"
    assert "OMP_NUM_THREADS" not in os.environ


@pytest.mark.parametrize("start_method", ["spawn", "forkserver", "fork"])
def test_unseeded_global_draws_differ_between_workers(make_async, start_method):
    np.random.seed(0)
    envs = make_async(Moody, 8, start_method=start_method)
    assert len(set(envs.reset()[1]["draw"].tolist())) == 8


@pytest.mark.parametrize("num_workers", [1, 3, 99])
def test_the_worker_count_changes_nothing(make_async, num_workers):
    ours = make_async("CartPole-v1", 5, num_workers=num_workers)
    assert run_side_by_side(ours, gym.make_vec("CartPole-v1", 5, "sync"), 60)[0] > 0


@posix_only
def test_a_forked_worker_needs_no_pickling(make_async):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be pickled"):
        make_async(lambda: lock and Moody(), 2)
    assert make_async(lambda: lock and Moody(), 2, start_method="fork").reset()[0].all()


@posix_only
def test_fork_is_refused_once_cuda_is_initialised(make_async, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    with pytest.raises(RuntimeError, match=r'after CUDA is initialised.*"spawn"'):
        make_async(Moody, 2, vector_kwargs={"context": "fork"})


@posix_only
@pytest.mark.cuda
def test_after_cupy_has_used_the_gpu_fork_is_refused_and_spawn_works(make_async):
    pytest.importorskip("cupy").zeros(1)
    with pytest.raises(RuntimeError, match="after CUDA is initialised"):
        make_async(Moody, 2, start_method="fork")
    assert make_async(Moody, 2).reset()[0].all()


@pytest.mark.skipif(not IS_WINDOWS, reason="elsewhere it works")
def test_fork_is_refused_on_windows(make_async):
    with pytest.raises(ValueError, match=r'Windows has no.*"spawn"'):
        make_async(Moody, 2, start_method="fork")


@pytest.mark.skipif(not IS_WINDOWS, reason="only there is a venv's Python a launcher")
def test_workers_of_a_venv_are_in_that_venv(tmp_path):
    venv.create(tmp_path / "venv")
    script = """
        import sys, vecgpu
        with vecgpu.make_vec("CartPole-v1", 1, "async") as envs:
            print(*envs.apply(lambda _: sys.prefix), *envs.apply(lambda _: sys.executable), sep="|")
    """
    python = tmp_path / "venv" / "Scripts/python.exe"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    said = subprocess.check_output([python, "-c", textwrap.dedent(script)], env=environment)
    assert list(map(Path, said.decode().strip().split("|"))) == [tmp_path / "venv", python]


def test_the_usual_step_pickles_nothing(make_async, monkeypatch):
    wrappers = [gym.wrappers.RecordEpisodeStatistics]
    envs = make_async("CartPole-v1", 4, wrappers=wrappers, autoreset_mode="SameStep")
    envs.reset(seed=0)
    for _ in range(15):
        envs.step([1] * 4)
    sizes, send, receive = [], Channel.send, Channel.receive
    monkeypatch.setattr(Channel, "send", lambda c, m, d: sizes.append(len(m)) or send(c, m, d))
    monkeypatch.setattr(
        Channel, "receive", lambda c: sizes.append(len((got := receive(c))[0])) or got
    )
    episodes = sum("final_info" in envs.step([1] * 4)[4] for _ in range(30))
    assert episodes > 0
    assert sizes == [0] * 120


def test_workers_run_between_step_async_and_step_wait(make_async, tmp_path):
    envs = make_async(Moody, 2, marks=tmp_path)
    envs.reset()
    envs.step_async(acts("", "hang"))
    wait_until((tmp_path / "hang").exists)
    with pytest.raises(vecgpu.WorkerError, match="copy 1 did not answer"):
        envs.step_wait(timeout=0.5)


def test_the_ray_mode_does_not_start_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: False))
    with pytest.raises(RuntimeError, match=r"Call ray\.init\(\) first"):
        vecgpu.make_vec(Moody, 2, "ray")


def test_workers_find_their_modules_and_directory_after_a_chdir(tmp_path):
    (tmp_path / "nearby.py").write_text(
        "import os\nfrom tests.pool.envs import Moody\n"
        "class Env(Moody):\n    where = staticmethod(os.getcwd)\n"
    )
    script = """
        import os, sys, vecgpu
        sys.path[0] = ""
        os.chdir(sys.argv[1])
        import nearby
        os.mkdir("run")
        os.chdir("run")
        envs = vecgpu.make_vec(nearby.Env, 2, "async", num_workers=2)
        os.chdir("..")
        os.kill(envs.reset()[0][0], 9)
        envs.reset()
        print(*map(os.path.basename, envs.call("where")))
    """
    assert start(tmp_path, script).communicate(timeout=120) == ("run run\n", "")


@posix_only
def test_a_dead_worker_does_not_kill_a_caller_that_restored_sigpipe(tmp_path):
    script = """
        import os, psutil, signal, vecgpu
        from tests.pool.envs import Moody
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        envs = vecgpu.make_vec(Moody, 1, "async")
        pid = envs.reset()[0][0]
        os.kill(pid, 9)
        while psutil.Process(int(pid)).status() != "zombie":
            pass
        print(envs.reset()[0][0] != pid)
    """
    assert start(tmp_path, script).communicate(timeout=120) == ("True\n", "")


@posix_only
def test_a_forked_worker_survives_a_closed_stdout(tmp_path):
    script = """
        import sys, vecgpu
        from tests.pool.envs import Moody
        envs = vecgpu.make_vec(
            lambda: sys.stdout.close() or Moody(), 1, "async", start_method="fork"
        )
        print(envs.reset()[0].all())
    """
    assert start(tmp_path, script).communicate(timeout=120)[0] == "True\n"


@posix_only
def test_a_fork_of_the_caller_is_told_that_the_pool_is_not_its_own(make_async):
    envs = make_async(Moody, 2)
    envs.reset()

    def use():
        with pytest.raises(vecgpu.WorkerError, match="after forking"):
            envs.step([0, 0])
        with pytest.raises(vecgpu.WorkerError, match="after forking"):
            envs.reset()

    child = multiprocessing.get_context("fork").Process(target=use)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert envs.step([0, 0])[1].all()


def test_more_workers_than_memory_holds_are_refused(make_async, monkeypatch):
    monkeypatch.setattr("vecgpu.pool.processes.host_memory", lambda: 20 << 20)
    with pytest.raises(MemoryError, match=r"2 worker processes.*num_workers"):
        make_async(Moody, 2, num_workers=2)
