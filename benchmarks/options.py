"""What `copy`, `precision`, torch output, random draws and busy cores do to a kernel's speed."""

import functools
import threading
import time

import gymnasium
import numpy as np
import torch

import vecgpu
from vecgpu.cli.timing import best_times, stepper

TURNS = 10
MILLION = 2**20
# What a CartPole step must read and write: state, step count, action, observation, reward, flags.
BYTES_PER_STEP = 2 * (32 + 8) + 8 + 16 + 8 + 2

cartpole = functools.partial(vecgpu.make_vec, "CartPole-v1")


class Calm(gymnasium.Env):
    """About as little as an env can do, so that a draw weighs as much as it can."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.speed = self.np_random.uniform(-1, 1), 0.0
        return np.array([self.x, self.speed], np.float32), {}

    def step(self, action):
        self.speed = 0.9 * self.speed + 0.01 * (action - 1) + self.wind()
        self.x += self.speed
        seen = np.array([self.x, self.speed], np.float32)
        return seen, -abs(self.x), bool(abs(self.x) > 5), False, {}

    def wind(self):
        return 0.001


class Uniform(Calm):
    def wind(self):
        return self.np_random.uniform(-0.01, 0.01)


class Normal(Calm):
    def wind(self):
        return self.np_random.normal(0, 0.01)


def speed_up(name, ours, theirs):
    our_time, their_time = best_times([ours, theirs], TURNS)
    ratio = their_time / our_time
    print(f"{name:<58}{our_time * 1e6:>8.1f} us{ratio:>7.2f}x", flush=True)


def copy_turn():
    """Seconds for each byte read or written, with two threads copying."""
    halves = [(np.ones(2**24), np.ones(2**24)) for _ in range(2)]

    def turn():
        threads = [threading.Thread(target=np.copyto, args=half) for half in halves]
        started = time.perf_counter()
        for method in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                method(thread)
        return (time.perf_counter() - started) / (4 * halves[0][0].nbytes)

    return turn


def bandwidth():
    for copy in (True, False):
        step = stepper(cartpole(MILLION, copy=copy, num_workers=2))
        per_step, per_byte = best_times([step, copy_turn()], TURNS)
        share = MILLION * BYTES_PER_STEP * per_byte / per_step
        print(
            f"A million CartPoles, copy={copy}: {per_step * 1e3:.1f} ms, {share:.0%} of "
            f"{1e-9 / per_byte:.0f} GB/s"
        )


def beside_torch(num_envs, num_workers):
    """The mean time of a step that follows a policy on all of torch's threads."""
    # Whether new results land on fresh pages is the allocator's luck, which would swamp the rest.
    envs = cartpole(num_envs, device="cpu", copy=False, num_workers=num_workers)
    torch.manual_seed(0)  # the policy decides how many copies reset
    layers = torch.nn.Linear(4, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    policy, (seen, _) = torch.nn.Sequential(*layers), envs.reset(seed=0)

    @torch.no_grad()
    def turn():
        nonlocal seen
        taken, rounds = 0.0, 2**20 // num_envs
        for _ in range(rounds):
            actions = (policy(seen)[:, 0] > 0).long()
            started = time.perf_counter()
            seen = envs.step(actions)[0]
            taken += time.perf_counter() - started
        return taken / rounds

    return turn


def main():
    print(f"{'':<58}{'a step':>11}{'speed':>8}")
    for count in (16, 256):
        numpy = stepper(gymnasium.make_vec("CartPole-v1", count))
        name = f"copy=False, {count} copies, against NumPy CartPole"
        speed_up(name, stepper(cartpole(count, copy=False)), numpy)
    tensors = stepper(cartpole(4096, device="cpu"), torch.as_tensor)
    speed_up("torch against NumPy output", tensors, stepper(cartpole(4096)))
    for env_id in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1"):
        sides = (vecgpu.make_vec(env_id, 4096, precision=x) for x in ("float32", "float64"))
        speed_up(f"float32 against float64, {env_id}", *map(stepper, sides))
    for env in (Uniform, Normal):
        sides = (vecgpu.make_vec(cls, 4096, max_episode_steps=200) for cls in (env, Calm))
        speed_up(f"A {env.__name__.lower()} draw against none", *map(stepper, sides))
    for count in (4096, 65536):
        name = f"Threads against one, {count:,} copies, torch busy"
        speed_up(name, beside_torch(count, None), beside_torch(count, 1))
    bandwidth()


if __name__ == "__main__":
    main()
