"""The envs that come with vecgpu. Importing this registers their ids with PettingZoo."""

import pettingzoo

pettingzoo.register("parallel", "vecgpu/Tag-v0", "vecgpu.envs.tag:Tag")
pettingzoo.register(
    "parallel", "vecgpu/MultiCartPole-v0", "vecgpu.envs.multi_cartpole:MultiCartPole"
)
