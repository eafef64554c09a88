import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from tests.conformance.engines import MODES, each_array, on_host, oracle
from tests.conformance.envs import ThreeSteps, Walk
from tests.parity import assert_same

pytestmark = [pytest.mark.optimised, pytest.mark.slow_with("async")]

OUTPUTS = ["numpy", "torch", "cupy"]
RIGHT = np.ones(4, np.int64)
SAME_STEP = {"autoreset_mode": AutoresetMode.SAME_STEP, "max_episode_steps": 4}
DECLARED = spaces.Dict(
    steps=spaces.Box(0, 99, (), np.int32),
    far=spaces.Dict(by=spaces.Box(0, 9, (), np.float32)),
    never=spaces.Box(0, 1, (2,), np.float32),
)


def assert_dense_matches_sparse(dense, sparse):
    assert dense.keys() >= sparse.keys()
    for key, value in dense.items():
        if key not in sparse:
            assert not any(array.any() for array in each_array(value)), key
        elif key == "final_obs":
            for index, expected in enumerate(sparse[key]):
                rows = [leaf[index] for leaf in (value["place"], *value["extra"])]
                if expected is None:
                    assert not any(row.any() for row in rows)
                else:
                    assert_same(rows, [expected["place"], *expected["extra"]])
        elif isinstance(value, dict):
            assert_dense_matches_sparse(value, sparse[key])
        else:
            assert_same(value, sparse[key], where=key)


def address(array):
    if isinstance(array, torch.Tensor):
        return array.data_ptr()
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


@pytest.mark.gymnasium_version
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize("output", OUTPUTS)
def test_dense_results_hold_gymnasiums_values(engine, output, mode, copy):
    settings = {"autoreset_mode": mode, "max_episode_steps": 4}
    info_space = "auto" if output == "numpy" else None
    ours = engine.make(Walk, output=output, copy=copy, info_space=info_space, **settings)
    kind = torch.Tensor if output == "torch" else sys.modules[output].ndarray
    theirs, seen = oracle(Walk, **settings), set()
    ours.reset(seed=0), theirs.reset(seed=0)
    for _ in range(12):
        result, expected = ours.step(RIGHT), list(theirs.step(RIGHT))
        assert set(map(type, each_array(result))) == {kind}
        expected[1] = expected[1].astype(np.float64 if output == "numpy" else np.float32)
        assert_same(on_host(result[:4]), expected[:4])
        assert_dense_matches_sparse(on_host(result[4]), expected[4])
        assert result[4].keys() >= seen
        seen |= result[4].keys()


def test_tensors_are_on_the_device_that_is_reported(engine):
    envs = engine.make(ThreeSteps, output="torch")
    assert envs.device.type == engine.device
    envs.reset()
    if not engine.is_stand_in:
        assert {tensor.device for tensor in each_array(envs.step(RIGHT))} == {envs.device}


@pytest.mark.parametrize("info_space", [None, DECLARED], ids=["found", "declared"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_nothing_returned_is_ever_overwritten(engine, output, info_space):
    envs = engine.make(Walk, output=output, info_space=info_space, **SAME_STEP)
    calls = [lambda: envs.reset(seed=0), *[lambda: envs.step(RIGHT), envs.info_struct] * 6]
    calls += [lambda: envs.reset(options={"x": 0.0}), lambda: envs.step(RIGHT), envs.reset]
    kept = [(result, on_host(result)) for result in (call() for call in calls)]
    for result, then in kept:
        assert_same(on_host(result), then)


@pytest.mark.parametrize("info_space", ["auto", DECLARED], ids=["found", "declared"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_without_copy_every_step_returns_the_same_buffers(engine, output, info_space):
    envs = engine.make(Walk, output=output, copy=False, info_space=info_space, **SAME_STEP)
    envs.reset(seed=0)
    results = [envs.step(RIGHT) for _ in range(20)]
    before, after = (list(map(address, each_array(result))) for result in results[-2:])
    assert before == after


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_declared_info_space_fixes_keys_and_dtypes(engine, output, copy):
    ours = engine.make(Walk, output=output, copy=copy, info_space=DECLARED, **SAME_STEP)
    theirs = oracle(Walk, **SAME_STEP)
    assert ours.info_space == DECLARED
    theirs.reset(seed=0)
    keys = {"steps", "far", "never", "_steps", "_far", "_never"}
    assert ours.reset(seed=0)[1].keys() == keys
    for _ in range(8):
        infos, expected = on_host(ours.step(RIGHT)[4]), theirs.step(RIGHT)[4]
        for found, wanted in (
            (infos, expected),
            (infos["final_info"], expected.get("final_info", {})),
        ):
            assert {key for key in found if "final" not in key} == keys
            assert_same(found["steps"], np.int32(wanted.get("steps", np.zeros(4))))
            assert_same(found["far"]["by"], np.float32(wanted.get("far", {}).get("by", [0] * 4)))
            assert_same(found["never"], np.zeros((4, 2), np.float32))
            assert not found["_never"].any()


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (spaces.Box(-1, 1, (2,)), r"numbers of shape \(2,\)"),
        (spaces.Discrete(2), "int64 cannot hold"),
        (spaces.Dict(), "is not a dict"),
    ],
)
def test_an_info_that_misfits_its_declaration_raises(engine, start, message):
    envs = engine.make(Walk, info_space=spaces.Dict(start=start))
    with pytest.raises(ValueError, match=rf"info\['start'\].*{message}"):
        envs.reset(seed=0)


def test_info_space_and_struct_describe_the_infos(engine):
    envs = engine.make(Walk)
    envs.reset(seed=0, options={"x": 1.5})
    infos, struct = envs.step(RIGHT)[4], envs.info_struct()
    assert set(envs.info_space) == set(struct._fields) == {"start", "steps", "far"}
    assert envs.info_space["far"]["pair"] == spaces.Box(-np.inf, np.inf, (2,), np.float32)
    assert envs.info_space["steps"].dtype == np.int64
    assert_same(struct.far.pair, infos["far"]["pair"])
    assert_same(struct.start, np.zeros(4))


def test_an_info_struct_unpickles_in_a_fresh_process(engine):
    envs = engine.make(Walk)
    envs.reset(seed=0, options={"x": 1.5})
    envs.step(RIGHT)
    struct = envs.info_struct()
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).far.by.tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(struct))
    assert printed.decode().strip() == str(struct.far.by.tolist())


class Labelled(Walk):
    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        if options:
            info["label"] = options["label"]
        return observation, info


@pytest.mark.parametrize("output", OUTPUTS)
def test_strings_travel_as_object_arrays(engine, output):
    envs = engine.make(Labelled, output=output)
    infos = envs.reset(options={"label": "left"})[1]
    assert (infos["label"].dtype, infos["label"].tolist()) == (object, ["left"] * 4)
    assert infos["_label"].tolist() == [True] * 4
    assert "label" not in envs.info_struct()._fields
