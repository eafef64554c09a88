"""Steps the kernels of well-known envs, for the sanitizers to watch. Arguments pick ids by part."""

import sys

import gymnasium as gym

import vecgpu
from vecgpu.envs.mpe import SCENARIOS

FAMILIES = ("gymnasium.envs.classic_control", "gymnasium.envs.toy_text")
SINGLE = [name for name, spec in gym.registry.items() if str(spec.entry_point).startswith(FAMILIES)]
WORLDS = [*SCENARIOS, "vecgpu/Tag-v0", "vecgpu/MultiCartPole-v0"]
# Odd, so that the last pack of lanes is not full.
FEW, ENOUGH_FOR_THREADS = 83, 100_003


def step(envs, sample, steps):
    with envs:
        envs.reset(seed=0)
        for _ in range(steps):
            envs.step(sample())


def run(name):
    for mode in ("NextStep", "SameStep"):
        if name in SINGLE:
            envs = vecgpu.make_vec(name, FEW, "kernel", autoreset_mode=mode, max_episode_steps=30)
            step(envs, envs.action_space.sample, 70)
        elif name in WORLDS:
            envs = vecgpu.make_parallel_vec(name, FEW, "kernel", autoreset_mode=mode)
            spaces = {agent: envs.action_space(agent) for agent in envs.possible_agents}
            step(envs, lambda spaces=spaces: {k: x.sample() for k, x in spaces.items()}, 70)
        else:
            options = {"num_workers": 4, "autoreset_mode": mode}
            envs = vecgpu.make_vec("CartPole-v1", ENOUGH_FOR_THREADS, "kernel", **options)
            step(envs, envs.action_space.sample, 15)


if __name__ == "__main__":
    for name in (*SINGLE, *WORLDS, "threads"):
        if any(part in name for part in sys.argv[1:] or [""]):
            run(name)
            print(name, flush=True)
