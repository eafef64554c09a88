"""Run by .ci/check-install in a clean venv: the installation is whole, and does the main job."""

import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import vecgpu

checkout, installed = Path(sys.argv[1]), Path(vecgpu.__file__).parent
assert not installed.is_relative_to(checkout)
for folder, home in (("vecgpu", installed), ("adapters", installed / "adapters")):
    for path in (checkout / folder).rglob("*"):
        if path.suffix in (".py", ".h", ".typed"):
            assert (home / path.relative_to(checkout / folder)).exists(), f"{path} is missing"

for mode in ("kernel", "async"):
    theirs = gym.make_vec("CartPole-v1", 20, "sync")
    with vecgpu.make_vec("CartPole-v1", 20, mode, precision="exact") as ours:
        assert np.array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
        for _ in range(50):
            actions = theirs.action_space.sample()
            assert np.array_equal(ours.step(actions)[0], theirs.step(actions)[0])

vecgpu.train("CartPole-v1", seed=0, run_dir=tempfile.mkdtemp(dir="."), progress=False).save(
    "policy"
)
assert vecgpu.evaluate("policy", "CartPole-v1", seed=0).returns.mean() > 450

with vecgpu.make_parallel_vec("mpe/simple_spread_v4", 20, "kernel") as worlds:
    rows = vecgpu.wrappers.NormalizeObservation(worlds.as_vector_env())
    rows.reset(seed=0)
    assert rows.step(rows.action_space.sample())[0].shape == (60, 18)
