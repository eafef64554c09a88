"""One peer's side of a comparison, run by that peer's own interpreter.

For each line that it reads, it steps for a moment and prints the seconds that a step took.
"""

import sys
import time

import numpy as np

TURN_SECONDS = 0.1
BATCHES = 32


def envpool_steps(env_id, num_envs):
    import envpool

    envs = envpool.make_gymnasium(env_id, num_envs=num_envs)
    envs.reset()
    actions = random_actions(envs.action_space, num_envs)

    def run():
        for action in actions:
            envs.step(action)

    return run


def gymnax_steps(env_id, num_envs, is_scanned):
    import gymnax
    import jax

    env, params = gymnax.make(env_id)
    key = jax.random.key(0)
    state = jax.vmap(env.reset, (0, None))(jax.random.split(key, num_envs), params)[1]
    actions = jax.numpy.asarray(random_actions(env.action_space(params), num_envs))

    @jax.jit
    def step(carry, action):
        key, now = jax.random.split(carry[0])
        step_all = jax.vmap(env.step, (0, 0, 0, None))
        seen, state, *rest, _ = step_all(jax.random.split(now, num_envs), carry[1], action, params)
        return (key, state), (seen, *rest)

    scan = jax.jit(lambda carry: jax.lax.scan(step, carry, actions))
    carry, each = (key, state), list(actions)

    def run():
        nonlocal carry
        if is_scanned:
            carry, results = scan(carry)
        else:
            for action in each:
                carry, results = step(carry, action)
        jax.block_until_ready(results)

    return run


def vmas_steps(scenario, num_envs):
    import torch
    import vmas

    env = vmas.make_env(scenario, num_envs, continuous_actions=False, max_steps=25)
    actions = [env.get_random_actions() for _ in range(BATCHES)]

    @torch.no_grad()
    def run():
        for action in actions:
            if env.step(action)[2][0]:
                env.reset()

    return run


def jaxmarl_steps(env_id, num_envs):
    import jax

    # It prints as it is imported, and puts `sys.__stdout__` back.
    own, sys.stdout, sys.__stdout__ = sys.stdout, sys.stderr, sys.stderr
    import jaxmarl

    env, sys.stdout = jaxmarl.make(env_id), own
    keys = list(jax.random.split(jax.random.key(0), (BATCHES, num_envs)))
    drawn = random_actions(env.action_space(env.agents[0]), env.num_agents * num_envs)
    batches = jax.numpy.asarray(drawn.reshape(BATCHES, env.num_agents, num_envs))
    actions = [dict(zip(env.agents, batch, strict=True)) for batch in batches]
    step, (_, state) = jax.jit(jax.vmap(env.step)), jax.vmap(env.reset)(keys[0])

    def run():
        nonlocal state
        for key, action in zip(keys, actions, strict=True):
            seen, state, *_ = step(key, state, action)
        jax.block_until_ready(seen)

    return run


def pgx_steps(env_id, num_envs, is_scanned):
    import jax
    import pgx
    from pgx.experimental import act_randomly, auto_reset

    env, key = pgx.make(env_id), jax.random.key(0)
    step_all = jax.vmap(auto_reset(env.step, env.init))

    @jax.jit
    def step(carry, _=None):
        key, choosing, stepping = jax.random.split(carry[0], 3)
        action = act_randomly(choosing, carry[1].legal_action_mask)
        return (key, step_all(carry[1], action, jax.random.split(stepping, num_envs))), None

    scan = jax.jit(lambda carry: jax.lax.scan(step, carry, length=BATCHES))
    carry = key, jax.vmap(env.init)(jax.random.split(key, num_envs))

    def run():
        nonlocal carry
        for _ in range(1 if is_scanned else BATCHES):
            carry, _ = (scan if is_scanned else step)(carry)
        jax.block_until_ready(carry)

    return run


def random_actions(space, num_envs):
    generator, size = np.random.default_rng(0), (BATCHES, num_envs)
    if hasattr(space, "n"):
        return generator.integers(space.n, size=size, dtype=np.int32)
    return generator.uniform(space.low, space.high, (*size, *space.shape)).astype(np.float32)


def main():
    peer, env_id, num_envs = sys.argv[1:]
    if peer == "EnvPool":
        run = envpool_steps(env_id, int(num_envs))
    elif peer in ("VMAS", "JaxMARL"):
        run = (vmas_steps if peer == "VMAS" else jaxmarl_steps)(env_id, int(num_envs))
    elif peer.startswith("pgx"):
        run = pgx_steps(env_id, int(num_envs), is_scanned=peer == "pgx, scanned")
    else:
        run = gymnax_steps(env_id, int(num_envs), is_scanned=peer == "gymnax, scanned")
    run(), run()  # JAX compiles again once the state's types have settled
    for _ in sys.stdin:
        started, rounds = time.perf_counter(), 0
        while not rounds or time.perf_counter() - started < TURN_SECONDS:
            run()
            rounds += 1
        print((time.perf_counter() - started) / rounds / BATCHES, flush=True)


if __name__ == "__main__":
    main()
