"""PPO on CartPole as one jitted JAX function, with vecgpu.train's networks and losses.

`python jax_ppo.py COPIES STEPS` times a turn for each line of input. It prints the seconds for a
step, the steps for an episode, which show that it learns, and the device.
"""

import itertools
import sys
import time

import jax
import jax.numpy as jnp
from jax_cartpole import step

COPIES, STEPS = map(int, sys.argv[1:])
EPOCHS, MINIBATCHES = 4, 4
UPDATES = max(65_536 // (COPIES * STEPS), 8)


def network(key, outputs, last_gain):
    shapes, gains = itertools.pairwise([4, 64, 64, outputs]), [2**0.5, 2**0.5, last_gain]
    return [
        (jax.nn.initializers.orthogonal(gain)(own, shape), jnp.zeros(shape[1]))
        for own, shape, gain in zip(jax.random.split(key, 3), shapes, gains, strict=True)
    ]


def forward(layers, x):
    for weight, bias in layers[:-1]:
        x = jnp.tanh(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def chosen(logs, actions):
    return jnp.where(actions, logs[:, 1], logs[:, 0])


def loss(weights, rows):
    observations, actions, before, advantages, targets = rows
    logs = jax.nn.log_softmax(forward(weights[0], observations))
    ratio = jnp.exp(chosen(logs, actions) - before)
    gain = jnp.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages)
    error = forward(weights[1], observations)[:, 0] - targets
    return (0.25 * error**2 - gain + 0.003 * (jnp.exp(logs) * logs).sum(1)).mean()


def adam_step(learner, rows):
    weights, first, second, count = learner
    gradient, count, each = jax.grad(loss)(weights, rows), count + 1, jax.tree.map
    norm = jnp.sqrt(sum((x * x).sum() for x in jax.tree.leaves(gradient)))
    gradient = each(lambda x: x * jnp.minimum(1, 0.5 / (norm + 1e-6)), gradient)
    first = each(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
    second = each(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
    rate, unbias = 1e-3 / (1 - 0.9**count), 1 / (1 - 0.999**count)
    weights = each(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v * unbias) + 1e-5), weights, first, second
    )
    return (weights, first, second, count), None


def update(carry, key):
    learner, env = carry
    actor, critic = learner[0]

    def act(env, key):
        logs = jax.nn.log_softmax(forward(actor, env[1].T))
        actions = jax.random.categorical(key, logs)
        after, (_, rewards, terminated, truncated) = step(env, actions)
        return after, (env[1].T, actions, chosen(logs, actions), rewards, terminated | truncated)

    def advantage(later, now):
        return (own := now[0] + 0.99 * 0.9 * ~now[1] * later), own

    def epoch(learner, key):
        order = jax.random.permutation(key, COPIES * STEPS).reshape(MINIBATCHES, -1)
        return jax.lax.scan(adam_step, learner, [x[order] for x in rows])

    acting, ordering = jax.random.split(key)
    env, (seen, actions, logs, rewards, ended) = jax.lax.scan(
        act, env, jax.random.split(acting, STEPS)
    )
    values = forward(critic, jnp.concatenate([seen, env[1].T[None]]))[..., 0]
    errors = 0.05 * rewards + 0.99 * values[1:] * ~ended - values[:-1]
    _, advantages = jax.lax.scan(advantage, jnp.zeros(COPIES), (errors, ended), reverse=True)
    normalised = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    rollout = seen, actions, logs, normalised, values[:-1] + advantages
    rows = [x.reshape(-1, *x.shape[2:]) for x in rollout]
    learner, _ = jax.lax.scan(epoch, learner, jax.random.split(ordering, EPOCHS))
    return (learner, env), ended.mean()


if __name__ == "__main__":
    keys = jax.random.split(jax.random.key(0), 3)
    weights = network(keys[0], 2, 0.01), network(keys[1], 1, 1.0)
    zeros = jax.tree.map(jnp.zeros_like, weights)
    carry = (
        (weights, zeros, zeros, jnp.zeros(())),
        (keys[2], jnp.zeros((4, COPIES)), jnp.zeros(COPIES, int)),
    )
    run = jax.jit(lambda carry, key: jax.lax.scan(update, carry, jax.random.split(key, UPDATES)))
    jax.block_until_ready(run(carry, keys[0]))
    for turn, _ in enumerate(sys.stdin):
        started = time.perf_counter()
        carry, ends = jax.block_until_ready(run(carry, jax.random.key(turn)))
        seconds = (time.perf_counter() - started) / (UPDATES * COPIES * STEPS)
        print(seconds, 1 / float(ends.mean()), jax.default_backend(), flush=True)
