"""An ArrayEnv whose step is one raw CUDA kernel: pucks that must come to rest on a target.

    python examples/array_env.py

vecgpu adds the seeding, time limit, autoreset, action checks and tensors. Nothing in the loop
waits for the GPU.
"""

import cupy
import numpy as np
from gymnasium import spaces

import vecgpu
from vecgpu.wrappers import ClipAction, RecordEpisodeStatistics

THREADS = 128
SOURCE = """
extern "C" __global__ void slide(double* pucks, const float* pushes, float* rewards,
                                 bool* at_rest, double dt, long long count) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  double* puck = pucks + 4 * i;  // position, then velocity
  double error = 0;
  for (int axis = 0; axis < 2; ++axis) {
    puck[2 + axis] += dt * pushes[2 * i + axis];
    puck[axis] += dt * puck[2 + axis];
    error += puck[axis] * puck[axis] + puck[2 + axis] * puck[2 + axis];
  }
  rewards[i] = -dt * error;
  at_rest[i] = error < 0.01;
}
"""


class Puck(vecgpu.ArrayEnv):
    library = "cupy"
    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, dt=0.1):
        self.dt = np.float64(dt)
        self.slide = cupy.RawKernel(SOURCE, "slide")

    def reset(self, random, options):
        return {"pucks": random.uniform(-1, 1, shape=4)}, {}

    def step(self, state, actions, random):
        count = self.num_envs
        rewards, at_rest = cupy.empty(count, np.float32), cupy.empty(count, bool)
        arguments = state["pucks"], actions, rewards, at_rest, self.dt, np.int64(count)
        self.slide((-(-count // THREADS),), (THREADS,), arguments)
        return state, rewards, at_rest, False, {}

    def observe(self, state):
        return state["pucks"]


def main(num_envs=4096):
    for name, gain in (("drifting", 0.0), ("steering", 2.0)):
        envs = vecgpu.make_vec(Puck, num_envs, device="cuda", max_episode_steps=100)
        with RecordEpisodeStatistics(ClipAction(envs)) as envs:
            pucks, _ = envs.reset(seed=0)  # a torch tensor on the GPU
            for _ in range(250):
                pucks, *_ = envs.step(-gain * (pucks[:, :2] + pucks[:, 2:]))
            length, total = np.mean(envs.length_queue), np.mean(envs.return_queue)
            print(f"{name}: {envs.episode_count} episodes, length {length:.0f}, return {total:.1f}")


if __name__ == "__main__":
    main()
