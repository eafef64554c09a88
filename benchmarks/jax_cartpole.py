"""CartPole with autoreset as one jitted JAX function, for machines that have no gymnax."""

import math
import time

import jax
import jax.numpy as jnp

ROUNDS = 32


def step(carry, actions):
    key, (x, speed, angle, spin), elapsed = carry
    sine, cosine = jnp.sin(angle), jnp.cos(angle)
    pushed = (20.0 * actions - 10 + 0.05 * spin**2 * sine) / 1.1
    turning = (9.8 * sine - cosine * pushed) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
    rates = jnp.stack([speed, pushed - 0.05 * turning * cosine / 1.1, spin, turning])
    state = carry[1] + 0.02 * rates
    terminated = (abs(state[0]) > 2.4) | (abs(state[2]) > math.radians(12))
    truncated = elapsed >= 499
    key, now = jax.random.split(key)
    ended = terminated | truncated
    state = jnp.where(ended, jax.random.uniform(now, state.shape, minval=-0.05, maxval=0.05), state)
    carry = key, state, jnp.where(ended, 0, elapsed + 1)
    return carry, (state.T, jnp.ones_like(x), terminated, truncated)


def jax_stepper(num_envs):
    if jax.default_backend() != "gpu":
        raise RuntimeError("This JAX has no GPU, so a comparison would mean nothing")
    key, jitted = jax.random.key(0), jax.jit(step, donate_argnums=0)
    actions = list(jax.random.randint(key, (ROUNDS, num_envs), 0, 2))
    carry = key, jnp.zeros((4, num_envs)), jnp.zeros(num_envs, int)

    def turn():
        nonlocal carry
        started = time.perf_counter()
        for action in actions:
            carry, results = jitted(carry, action)
        jax.block_until_ready(results)
        return (time.perf_counter() - started) / ROUNDS

    turn()
    return turn
