"""A PettingZoo env inside SuperSuit's wrappers, in the process pool. Needs mpe2 and supersuit."""

from functools import partial

import numpy as np
import supersuit

import vecgpu

WORLDS, STEPS = 8, 100

# Each wraps one world, inside its worker. Padding and agent death need no wrapper.
wrappers = [
    partial(supersuit.frame_stack_v1, stack_size=3),
    partial(supersuit.clip_reward_v0, lower_bound=-1, upper_bound=1),
]
with vecgpu.make_parallel_vec(
    "mpe/simple_tag_v4", WORLDS, "async", wrappers=wrappers, autoreset_mode="SameStep"
) as envs:
    # By agent, each keeps its own space.
    observations, _ = envs.reset(seed=0)
    print({agent: batch.shape for agent, batch in observations.items()})

    # As rows, one policy serves them all. The prey observes less, so its rows are padded.
    flat = envs.as_vector_env(agent_indicator=True)
    flat.action_space.seed(0)
    rows, _ = flat.reset(seed=0)
    print(f"{flat.num_envs} rows of {rows.shape[1]} numbers")
    paid, lives = np.zeros(flat.num_envs), np.zeros(flat.num_envs, int)
    for _ in range(STEPS):
        rows, rewards, terminations, truncations, _ = flat.step(flat.action_space.sample())
        paid += rewards
        lives += terminations | truncations

for at, agent in enumerate(flat.possible_agents):
    own = slice(at, None, len(flat.possible_agents))
    episodes = lives[own].sum()
    print(f"{agent}: {episodes} random episodes, mean return {paid[own].sum() / episodes:.2f}")
