"""Atari in the process pool, with Gymnasium's wrappers. Needs ale-py and opencv-python."""

import time
from functools import partial

from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, RecordEpisodeStatistics

import vecgpu

STEPS = 400

wrappers = [
    RecordEpisodeStatistics,
    AtariPreprocessing,
    partial(FrameStackObservation, stack_size=4),
]
with vecgpu.make_vec("ale_py:ALE/Breakout-v5", 8, "async", wrappers=wrappers, frameskip=1) as envs:
    observations, _ = envs.reset(seed=0)
    envs.action_space.seed(0)
    returns, started = [], time.perf_counter()
    for _ in range(STEPS):
        observations, *_, infos = envs.step(envs.action_space.sample())
        if "episode" in infos:
            returns += infos["episode"]["r"][infos["_episode"]].tolist()
    speed = STEPS * envs.num_envs / (time.perf_counter() - started)

print(f"observations {observations.shape} {observations.dtype}, {speed:,.0f} steps per second")
print(f"{len(returns)} random episodes, mean return {sum(returns) / len(returns):.1f}")
