"""Compiled methods: on the stand-in, a GPU, and through NVRTC."""

import gymnasium as gym
import numpy as np
import pytest

from tests.cuda.test_nvrtc import compiled_text
from tests.kernel.test_methods import Shelves, assert_identical, at_the_first_call  # noqa: F401


def test_a_method_runs_on_the_device_and_its_fault_freezes_nothing(engine):
    ours, theirs = engine.make(Shelves, num_envs=3), gym.vector.SyncVectorEnv([Shelves] * 3)
    for envs in (ours, theirs):
        envs.reset(seed=0)
    for turn in range(5):
        for name in ("action_masks", "counts")[: 1 if turn == 3 else 2]:
            assert_identical(ours.call(name), theirs.call(name))
            assert not ours._engine.router.envs
        if turn == 3:
            for envs in (ours, theirs):
                with pytest.raises(ZeroDivisionError):
                    envs.call("counts")
        for envs in (ours, theirs):
            envs.step(np.arange(3))
    _, ptx = compiled_text(ours._engine.recompiler.kernel.source.text, "sm_90")
    assert ".entry vg_method1" in ptx
