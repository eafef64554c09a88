"""Calling a policy, its torch module, and its file."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
import torch
from gymnasium.vector.utils import batch_space, iterate

import vecgpu
from tests.training import envs
from tests.training.helpers import BRIEF, train
from vecgpu.training.spaces import Outputs

STORED = Path(__file__).with_name("stored")


@pytest.fixture(scope="module")
def cartpole():
    return train("CartPole-v1", steps=20_000)


@pytest.fixture(scope="module")
def queue():
    return train(envs.Queue, **BRIEF)


def observations_for(policy, count=50):
    space = batch_space(policy.observation_space, count)
    space.seed(0)
    return space.sample()


@pytest.mark.gymnasium_version
@pytest.mark.parametrize("name", envs.ACTION_SPACES)
def test_a_batch_one_observation_the_module_and_the_file_agree(name, tmp_path):
    space = envs.ACTION_SPACES[name]
    policy = train(envs.Any, observations=envs.NESTED, actions=space, hidden=(24, 16), **BRIEF)
    observations = observations_for(policy)
    actions = policy(observations)
    assert actions.dtype == space.dtype and all(action in space for action in actions)
    assert name == "integer Box" or len(np.unique(actions, axis=0)) > 1
    singles = [policy(x) for x in iterate(batch_space(envs.NESTED, 50), observations)]
    np.testing.assert_allclose(singles, actions, atol=1e-6)
    np.testing.assert_allclose(policy.to_torch()(observations).detach(), actions, atol=1e-6)

    policy.save(tmp_path / "new folder" / "policy.safetensors")
    loaded = vecgpu.Policy.load(str(tmp_path / "new folder" / "policy.safetensors"))
    np.testing.assert_array_equal(loaded(observations), actions)
    np.testing.assert_equal(loaded.history, policy.history)
    assert (loaded.observation_space, loaded.action_space) == (envs.NESTED, space)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda x: tuple(x),
        lambda x: x.astype(np.float64),
        np.asfortranarray,
        lambda x: x.repeat(2, 0)[::2],
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: list(torch.tensor(x)),
    ],
)
def test_observations_come_in_any_form(cartpole, form):
    observations = observations_for(cartpole)
    given = form(observations)
    assert torch.is_tensor(cartpole(given)) == torch.is_tensor(given)
    assert cartpole(given).tolist() == cartpole(observations).tolist()
    assert cartpole.to_torch()(given).tolist() == cartpole(observations).tolist()


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, tuple, torch.tensor, lambda x: x.astype(np.float32)]
)
@pytest.mark.parametrize("count", [1, 6])
def test_masks_come_in_any_form(queue, form, count):
    masks = np.eye(6, dtype=bool)[:count]
    for call in (queue, queue.to_torch()):
        assert call(np.ones((count, 6)), form(masks)).tolist() == [*range(count)]
        assert call(np.ones(6), form(masks[-1])) == count - 1


def test_several_choices_take_a_tuple_of_masks():
    actions = gym.spaces.MultiDiscrete([2, 3])
    policy = train(envs.Any, actions=actions, learner="torch", **BRIEF)
    masks = np.array([[0, 1], [1, 0]]), np.array([[1, 0, 0], [0, 0, 1]])
    assert policy(np.zeros((2, 5)), masks).tolist() == [[1, 0], [0, 2]]
    assert policy(np.zeros(5), ([0, 1], [0, 0, 1])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("observations", "masks", "message"),
    [
        (np.ones((2, 5)), np.ones((2, 6)), r"has the shape \(2, 5\).*trained on Box"),
        (np.full((2, 6), np.nan), np.ones((2, 6)), "NaN"),
        (np.ones((2, 6)), None, "trained with action masks"),
        (np.ones((2, 6)), np.ones((2, 5)), "needs 6 flags"),
        (np.ones((2, 6)), np.ones((3, 4)), "needs 6 flags"),
        (np.ones((2, 6)), [[1] * 6, [0] * 6], "observation 1 allows no action"),
    ],
)
def test_bad_calls_say_why(queue, observations, masks, message):
    for call in (queue, queue.to_torch()):
        with pytest.raises(ValueError, match=message):
            call(observations, masks)


def test_the_pair_from_reset_is_refused(cartpole):
    with pytest.raises(TypeError, match="not the pair that reset returns"):
        cartpole(gym.make("CartPole-v1").reset(seed=0))


def test_an_empty_batch_has_no_actions(queue):
    for call in (queue, queue.to_torch()):
        assert call(np.ones((0, 6)), np.ones((0, 6))).shape == (0,)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"observations": gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)}, {"network": (5, 8)}],
)
def test_the_module_takes_other_float_types(keywords):
    if "network" in keywords:
        keywords = {"network": torch.nn.Linear(*keywords["network"])}
    policy = train(envs.Any, actions=gym.spaces.Box(-1, 1), **BRIEF | {"steps": 0}, **keywords)
    observations = observations_for(policy)
    assert policy(observations[:0]).shape == (0, 1)
    for dtype, error in ((torch.float64, 1e-6), (torch.bfloat16, 2e-3)):
        actions = policy.to_torch().to(dtype)(observations).detach()
        np.testing.assert_allclose(actions, policy(observations), atol=error)


def test_the_widest_bounds_do_not_overflow():
    most = np.finfo(np.float64).max
    with np.errstate(over="raise"):
        assert Outputs(gym.spaces.Box(-most, most, (1,), np.float64)).scaling[1] == 1


@pytest.mark.slow
def test_the_module_can_be_exported(cartpole):
    observations = torch.tensor(observations_for(cartpole))
    exported = torch.export.export(cartpole.to_torch(), (torch.zeros(50, 4),)).module()
    assert torch.equal(exported(observations), cartpole(observations))


def test_every_kind_of_damage_is_noticed(cartpole, tmp_path):
    path = tmp_path / "policy"
    cartpole.save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    header = whole[8 : 8 + int.from_bytes(whole[:8], "little")].rstrip()
    damaged = [b"", b"text", whole[:-1], whole[:100], safetensors.numpy.save({"x": np.ones(1)})]
    for at in [
        *rng.integers(len(header), size=100),
        *rng.integers(2 * len(header), len(whole), 30),
    ]:
        damaged.append(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
    for contents in damaged:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"is damaged|has version 5"):
            vecgpu.Policy.load(path)
    with pytest.raises(FileNotFoundError):
        vecgpu.Policy.load(tmp_path / "nothing")


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    metadata = {"vecgpu.policy": json.dumps({"version": 3})}
    safetensors.numpy.save_file({}, tmp_path / "policy", metadata)
    with pytest.raises(ValueError, match=r"version 3.*Upgrade vecgpu"):
        vecgpu.Policy.load(tmp_path / "policy")


def test_a_failed_save_leaves_the_old_file(cartpole, queue, tmp_path, monkeypatch):
    cartpole.save(tmp_path / "policy")
    monkeypatch.setattr("os.fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="Bad file descriptor"):
        queue.save(tmp_path / "policy")
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]
    assert vecgpu.Policy.load(tmp_path / "policy").action_space == cartpole.action_space


def test_a_save_outlasts_a_reader_of_the_old_file(cartpole, queue, tmp_path):
    cartpole.save(tmp_path / "policy")
    loaded = vecgpu.Policy.load(tmp_path / "policy")
    threading.Timer(0.1, (tmp_path / "policy").open("rb").close).start()
    queue.save(tmp_path / "policy")
    assert vecgpu.Policy.load(tmp_path / "policy").action_space == queue.action_space
    assert loaded.action_space == cartpole.action_space != queue.action_space


@pytest.mark.parametrize(
    ("id", "space"),
    [("Acrobot-v1", "observation"), (lambda: envs.Any(gym.spaces.Box(0, 1, (4,))), "action")],
)
def test_a_policy_for_other_spaces_is_refused(cartpole, id, space):
    with pytest.raises(ValueError, match=f"was made for the {space} space"):
        vecgpu.evaluate(cartpole, id, 2, vectorization_mode="sync")


def test_a_policy_of_version_1_still_plays():
    policy = vecgpu.Policy.load(STORED / "errand-v1.safetensors")
    scores = vecgpu.evaluate(policy, envs.Errand, 30, seed=0, vectorization_mode="sync")
    assert scores.returns.mean() > 0.85


def test_training_and_playing_need_no_torch(tmp_path):
    code = """
import sys
sys.modules["torch"] = None
import vecgpu
vecgpu.train("CartPole-v1", 5000).save("policy")
assert vecgpu.evaluate("policy", "CartPole-v1", 3).lengths.all()
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "steps/s, return: " in done.stderr
