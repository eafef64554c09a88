"""The SIMD learner computes what torch's autograd and Adam compute."""

import dataclasses

import numpy as np
import pytest
import torch

from tests.training.envs import ACTION_SPACES, NESTED, Any
from tests.training.games import Nim
from tests.training.helpers import assert_same_weights, ppo_of, train
from vecgpu.kernel.backend import build
from vecgpu.training import simd_learner
from vecgpu.training.ranks import Ranks
from vecgpu.training.simd_learner import SimdLearner
from vecgpu.training.torch_learner import TorchLearner

CASES = [(name, False) for name in ACTION_SPACES if name != "integer Box"]
CASES += [(name, True) for name in ACTION_SPACES if "Box" not in name]


def two_learners(name, is_masked, hidden=(24, 16), **changes):
    """On one real rollout, with weights that are far enough from it for many rows to be clipped."""
    env = {"observations": NESTED, "actions": ACTION_SPACES[name], "is_masked": is_masked}
    sizes = {"num_envs": 13, "rollout_steps": 11, "hidden": hidden, "ent_coef": 0.05}
    (rollout,) = ppo_of(Any, vectorization_mode="sync", **env, **sizes).rollouts
    rollout.settings = dataclasses.replace(rollout.settings, **changes)
    rollout.order = rollout.order[: rollout.settings.epochs]
    assert rollout.ended[:-1].any()
    return rollout, *learners_for(rollout)


def learners_for(rollout):
    rng = np.random.default_rng(0)
    ours, theirs = SimdLearner(rollout, rng, 2), TorchLearner(rollout, rng, Ranks())
    ours._updates_alone = 0  # with its helper from the start
    assert ours.parameters.keys() == theirs.parameters.keys()
    for name, values in ours.parameters.items():
        values += rng.normal(0, 0.15, values.shape)
        theirs.parameters[name].data[...] = torch.tensor(values)
    return ours, theirs


def assert_close(ours, theirs, tolerance):
    for name, values in ours.items():
        np.testing.assert_allclose(values, theirs[name].detach(), 0, tolerance, err_msg=name)


def assert_same_gradients(ours, theirs):
    losses = ours.update()
    np.testing.assert_allclose(losses, theirs.update(), 1e-4, 1e-5)
    gradients = {name: x.grad for name, x in theirs.parameters.items()}
    assert all(x.abs().max() > 1e-4 for x in gradients.values())
    assert_close(ours.by_name(ours._arrays["gradients"]), gradients, 1e-5)
    return losses


@pytest.mark.parametrize(("name", "is_masked"), CASES)
@pytest.mark.parametrize("max_grad_norm", [0.3, 1e6])
def test_gradients_are_equal(name, is_masked, max_grad_norm):
    one_step = {"epochs": 1, "minibatches": 1, "max_grad_norm": max_grad_norm}
    _, ours, theirs = two_learners(name, is_masked, **one_step)
    *_, clip_fraction = assert_same_gradients(ours, theirs)
    assert is_masked or 0.1 < clip_fraction < 0.95


@pytest.mark.parametrize(("name", "is_masked"), CASES)
def test_adam_steps_are_equal(name, is_masked):
    _, ours, theirs = two_learners(name, is_masked)
    before = ours.weights()
    np.testing.assert_allclose(ours.update(), theirs.update(), 1e-4, 1e-5)
    assert_close(ours.parameters, theirs.parameters, 2e-5)
    assert abs(ours.weights()["actor.0.weight"] - before["actor.0.weight"]).max() > 5e-3


def test_gradients_are_equal_in_a_game_of_turns():
    sizes = {"num_envs": 13, "hidden": (24, 16), "epochs": 1, "minibatches": 1}
    (rollout,) = ppo_of(Nim, vectorization_mode="sync", **sizes).rollouts
    assert rollout.unused[:-1].mean() > 0.5
    assert_same_gradients(*learners_for(rollout))


def test_adam_steps_are_equal_where_a_minibatch_has_only_resets():
    rollout, ours, theirs = two_learners("Discrete", False, epochs=1)
    rollout.ended.flat[rollout.order[0, 71:]] = True
    ours.update(), theirs.update()
    assert_close(ours.parameters, theirs.parameters, 2e-5)


@pytest.mark.parametrize(("name", "is_masked"), CASES)
def test_samples_and_values_are_equal(name, is_masked):
    rollout, *learners = two_learners(name, is_masked)
    found = []
    for learner in learners:
        arrays = rollout.samples, rollout.log_probabilities, rollout.values
        for array in arrays:
            array[...] = 0
        for step in range(rollout.settings.rollout_steps):
            learner.act(step)
        learner.estimate_values()
        found.append([array.copy() for array in arrays])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lanes", "hidden"), [(4, (24, 16)), (16, (24, 16)), (8, ()), (8, (7, 128, 1))]
)
def test_gradients_are_equal_for_other_vectors_and_depths(monkeypatch, lanes, hidden):
    def load_library(text, flags):
        return build.load_library(text, (*flags, f"-DVG_LANES={lanes}"))

    monkeypatch.setattr(simd_learner, "load_library", load_library)
    monkeypatch.setattr(simd_learner, "_ROWS_IN_A_SHARD", 40)
    assert_same_gradients(*two_learners("Box", False, hidden, epochs=1, minibatches=1)[1:])


@pytest.mark.parametrize("kind", [SimdLearner, TorchLearner])
def test_samples_follow_the_softmax(kind):
    rollout, *learners = two_learners("Discrete", False)
    (learner,) = (x for x in learners if isinstance(x, kind))
    rollout.features[...] = rollout.features[0, 0]
    samples = []
    for _ in range(150):
        learner.shuffle()
        assert (np.sort(rollout.order) == np.arange(rollout.settings.rows)).all()
        for step in range(rollout.settings.rollout_steps):
            learner.act(step)
        samples.append(rollout.samples.copy())
    chances = np.exp(rollout.log_probabilities)
    assert np.ptp(chances) > 0.05
    frequencies = np.bincount(np.ravel(samples)) / np.size(samples)
    np.testing.assert_allclose(frequencies[rollout.samples[..., 0]], chances, atol=0.015)


def test_weights_do_not_depend_on_the_threads():
    sizes = {"steps": 40_000, "num_envs": 256, "rollout_steps": 32}
    one, *others = (train("CartPole-v1", num_workers=count, **sizes) for count in (1, 2, 5))
    for other in others:
        assert_same_weights(one, other)
