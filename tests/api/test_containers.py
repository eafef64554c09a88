"""On a large host, the defaults keep to a container's limits."""

import functools
import os

import gymnasium as gym
import numpy as np
import psutil
import pytest

import vecgpu
from vecgpu.core import machine

GIB = 2**30
V1_LINES = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc\n"
TWO_CORES_AND_A_GIGABYTE = {
    "version 2": ("0::/\n", {"cpu.max": "200000 100000", "memory.max": GIB}),
    "version 2, set on the groups above": (
        "0::/pods/one:a/job\n",
        {
            "pods/cpu.max": "125000 50000",
            "pods/memory.max": 8 * GIB,
            "pods/one:a/cpu.max": "800000 100000",
            "pods/one:a/memory.max": GIB,
            "pods/one:a/job/cpu.max": "max 100000",
            "pods/one:a/job/memory.max": "max",
        },
    ),
    "version 1, mounted as the topmost": (
        V1_LINES,
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": GIB,
        },
    ),
}


@pytest.fixture
def contain(monkeypatch, tmp_path):
    def lay_out(lines, files):
        texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (texts | ({"proc/self/cgroup": lines} if lines else {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{str(text).rstrip()}\n")

    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    unread = functools.cache(machine._cgroup_limits.__wrapped__)
    monkeypatch.setattr(machine, "_cgroup_limits", unread)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return lay_out


class Screen(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (1024, 1024), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros((1024, 1024), np.uint8), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


@pytest.mark.parametrize("layout", TWO_CORES_AND_A_GIGABYTE)
def test_the_limits_are_found(contain, layout):
    contain(*TWO_CORES_AND_A_GIGABYTE[layout])
    assert (machine.usable_cores(), machine.host_memory()) == (2, GIB)


@pytest.mark.parametrize(
    ("lines", "files", "cores"),
    [
        ("", {}, 64),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 64),
        (V1_LINES, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 1}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000", "memory.max": 2**62}, 64),
        ("0::/\n", {"cpu.max": "20000 100000"}, 1),
    ],
)
def test_no_limit_gives_more_than_the_host_has_or_less_than_a_core(contain, lines, files, cores):
    contain(lines, files)
    memory = psutil.virtual_memory().total
    assert (machine.usable_cores(), machine.host_memory()) == (cores, memory)


def test_a_pool_starts_a_worker_for_each_core_of_the_quota(contain):
    contain(*TWO_CORES_AND_A_GIGABYTE["version 2"])
    with vecgpu.make_vec("CartPole-v1", 8, "async") as envs:
        assert len(set(envs.apply(lambda _: os.getpid()))) == 2


@pytest.mark.parametrize("mode", [None, "sync"])  # workers would read the real files
def test_a_batch_that_only_the_host_could_hold_is_refused(contain, mode):
    contain(*TWO_CORES_AND_A_GIGABYTE["version 2"])
    with pytest.raises(MemoryError, match=r"1\.0 GiB\. Lower num_envs"):
        vecgpu.make_vec(Screen, 1500, mode)
