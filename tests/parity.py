"""Compares a vector env with Gymnasium's `SyncVectorEnv`, result by result."""

import copy
import re

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

import vecgpu

# The only operations that `precision="exact"` changes.
_APPROXIMATED = re.compile(r"\bop::(sin|cos|sin_and_cos|pow_two)\b")
# A last digit of a float64 may change the last digit of a float32 that it is rounded to.
_ROUNDING = 1e-6


def assert_same(ours, theirs, tolerance=0.0, where="result"):
    """Equal structure, dtypes and values."""
    if isinstance(theirs, dict):
        assert set(ours) == set(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(theirs, tuple | list) or getattr(theirs, "dtype", None) == np.dtype(object):
        assert len(ours) == len(theirs), where
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, tolerance, f"{where}[{index}]")
    elif theirs is None or isinstance(theirs, str):
        assert ours == theirs, where
    else:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        if not np.array_equal(ours, theirs):
            assert theirs.dtype.kind == "f", f"{where}: {ours} != {theirs}"
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=where)


def run_side_by_side(ours, theirs, steps, policy=None, seed=0, tolerance=0.0):
    """Whole trajectories from one seed. Returns the numbers of terminations and truncations."""
    actions = copy.deepcopy(theirs.action_space)
    actions.seed(seed)
    expected = theirs.reset(seed=seed)
    assert_same(ours.reset(seed=seed), expected, tolerance, "reset")
    observations, ends = expected[0], np.zeros(2, int)
    for step in range(steps):
        action = policy(observations) if policy else actions.sample()
        expected = theirs.step(copy.deepcopy(action))
        assert_same(ours.step(action), expected, tolerance, f"step {step}")
        observations, _, terminated, truncated, _ = expected
        ends += terminated.sum(), truncated.sum()
        ended = terminated | truncated
        if theirs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            expected = theirs.reset(options={"reset_mask": ended})
            assert_same(ours.reset(options={"reset_mask": ended}), expected, tolerance, "reset")
            observations = expected[0]
    return tuple(ends)


def assert_all_compiled(envs):
    assert envs.vectorization_mode == "kernel"
    assert envs._engine.recompiler.kernel.program.exits == []


def assert_kernel_matches(factory, steps=60, num_envs=19, time_limit=17, tolerance=0.0, **kwargs):
    """The env compiles, and equals plain Python. 19 copies run both in lanes and alone.

    It is compared bit for bit at precision "exact". Where the default precision gives other
    machine code, that is compared too, up to rounding.
    """

    def compare(tolerance, **precision):
        theirs = gym.vector.SyncVectorEnv(
            [lambda: gym.wrappers.TimeLimit(factory(), time_limit)] * num_envs,
            autoreset_mode=kwargs.get("autoreset_mode", AutoresetMode.NEXT_STEP),
        )
        keywords = {"max_episode_steps": time_limit, **precision, **kwargs}
        with vecgpu.make_vec(factory, num_envs, **keywords) as ours:
            assert_all_compiled(ours)
            ends = run_side_by_side(ours, theirs, steps, tolerance=tolerance)
            assert not ours._engine.exits.tally
            return ends, ours._engine.recompiler.kernel.source.own_text

    ends, text = compare(tolerance, precision="exact")
    if depends_on_precision(text):
        compare(max(tolerance, _ROUNDING))
    return ends


def depends_on_precision(text):
    """Whether generated C++ builds differently at "exact" and at the default precision."""
    return bool(_APPROXIMATED.search(text))
