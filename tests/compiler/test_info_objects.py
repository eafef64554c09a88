"""Info values that Gymnasium batches in object arrays."""

import collections
import enum

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.compiler.toy import Toy

Cell = collections.namedtuple("Cell", "row column")


class Reason(enum.Enum):
    CRASH = "crash"


class Reports(Toy):
    def step(self, action):
        a = int(action)
        info = {
            "result": ["win", "loss", None, Reason.CRASH, "", (a, "x")][a],
            "where": {"at": (a, action / 2), "cell": Cell(a > 2, [np.float32(a), ()])},
        }
        if a == 1:
            info["rare"] = [a, 0.5]
        return 0, 0.0, a == 5, False, info


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_they_come_back_with_their_types(mode):
    def shown(infos):
        return {
            key: shown(x) if isinstance(x, dict) else (x.dtype, repr(x.tolist()))
            for key, x in infos.items()
            if key != "final_obs"
        }

    theirs = gym.vector.SyncVectorEnv([Reports] * 19, autoreset_mode=mode)
    with vecgpu.make_vec(Reports, 19, autoreset_mode=mode) as ours:
        assert ours.reset(seed=0)[1] == theirs.reset(seed=0)[1] == {}
        for actions in np.random.default_rng(0).integers(6, size=(8, 19)):
            assert shown(ours.step(actions)[-1]) == shown(theirs.step(actions)[-1])
        assert list(ours.info_space) == ["where"]


@pytest.mark.parametrize("other", [0, {"x": 0}, [np.zeros(2)]], ids=["number", "dict", "array"])
def test_a_key_keeps_to_numbers_or_to_objects(other):
    class Mixes(Toy):
        def play(self, a):
            return {"winner": other if a else None}

    with pytest.raises(vecgpu.CompileError, match="kernel's info"):
        vecgpu.make_vec(Mixes, 2, "kernel")


@pytest.mark.parametrize(("is_nested", "name"), [(False, "`info`"), (True, "`info['visits']`")])
def test_a_dict_whose_keys_are_decided_at_run_time_is_named(is_nested, name):
    class Counts(Toy):
        def step(self, action):
            visits = {cell: 2 * cell for cell in range(int(action))}
            return 0, 0.0, False, False, {"visits": visits} if is_nested else visits

    with pytest.raises(vecgpu.CompileError) as raised:
        vecgpu.make_vec(Counts, 2, "kernel")
    assert f"{name} has keys that are decided at run time" in str(raised.value)
