"""Plain loops over `AECEnv`s, one for each world, beside a batch of games of turns."""

import copy
from collections import Counter

import numpy as np
from gymnasium.vector import AutoresetMode

from tests.agents.pool.oracle import assert_equal, at, reported
from tests.conformance.engines import on_host


class Loop:
    """The usual `agent_iter` loop, stopped at each turn of an agent that can move."""

    def __init__(self, env):
        self.env = env

    def reset(self, seed=None):
        self.env.reset(seed=seed)
        self.rewards, self.flags, self.gone = {}, {}, set()
        self._go_on()

    def move(self, action):
        env = self.env
        env.step(action)
        self.rewards = dict(env.rewards)
        flags = {a: (env.terminations[a], env.truncations[a]) for a in env.agents}
        self.flags = {a: x for a, x in flags.items() if any(x) and a not in self.gone}
        self.gone |= self.flags.keys()
        self._go_on()

    def pause(self):
        self.rewards, self.flags = {}, {}
        self._go_on()

    def _go_on(self):
        env, self.mover, self.seen, self.told = self.env, None, {}, {}
        while env.agents and self.mover is None:
            agent = env.agent_selection
            observation, _, terminated, truncated, info = env.last()
            self.seen[agent], self.told[agent] = copy.deepcopy((observation, info))
            if terminated or truncated:
                before = dict(env._cumulative_rewards)
                env.step(None)
                for other in env.agents:
                    gain = env._cumulative_rewards[other] - before[other]
                    self.rewards[other] = self.rewards.get(other, 0) + gain
            else:
                self.mover = agent
        for agent in self.flags.keys() - self.seen.keys():
            self.seen[agent], self.told[agent] = env.observe(agent), env.infos[agent]

    def choose(self, rng, illegal):
        seen, count = self.seen[self.mover], self.env.action_space(self.mover).n
        holder = seen if isinstance(seen, dict) else self.told[self.mover]
        if "action_mask" not in holder or rng.random() < illegal:
            return rng.integers(count)
        return rng.choice(np.flatnonzero(holder["action_mask"]))


def follow_turns(envs, factory, steps, illegal=0.0, pauses=0.0, seed=3):
    """Returns counts of what happened. Those who wait are given an action outside their space."""
    mode, agents, rng = envs.autoreset_mode, envs.possible_agents, np.random.default_rng(0)
    loops, counts = [Loop(factory()) for _ in range(envs.num_envs)], Counter()
    assert envs.takes_turns

    def check_shown(world, observations, infos, shown):
        loop, alive = loops[world], on_host(envs.alive)
        assert [a for a in agents if alive[a][world]] == [loop.mover] * (loop.mover is not None)
        for agent in filter(None, [loop.mover, *shown]):
            assert_equal(at(observations[agent], world), loop.seen[agent])
            assert_equal(reported(infos[agent], world), loop.told[agent])

    first = on_host(envs.reset(seed=seed))
    for world, loop in enumerate(loops):
        loop.reset(seed + world)
        check_shown(world, *first, ())
    for _ in range(steps):
        actions = {agent: np.full(envs.num_envs, 99) for agent in agents}
        paused = rng.random(envs.num_envs) < pauses
        for world, loop in enumerate(loops):
            if loop.mover and not paused[world]:
                actions[loop.mover][world] = loop.choose(rng, illegal)
        results = envs.step(actions, paused=paused) if pauses else envs.step(actions)
        observations, rewards, terminations, truncations, infos = on_host(results)
        for world, loop in enumerate(loops):
            if loop.mover is None:
                loop.reset()
            elif paused[world]:
                loop.pause()
            else:
                loop.move(actions[loop.mover][world])
                counts["games"] += loop.mover is None
                counts["early exits"] += bool(loop.flags and loop.mover)
            for agent in agents:
                assert rewards[agent][world] == loop.rewards.get(agent, 0)
                flags = terminations[agent][world], truncations[agent][world]
                assert flags == loop.flags.get(agent, (False, False))
                counts["truncations"] += flags[1]
                own = infos[agent]
                is_final = "_final_obs" in own and own["_final_obs"][world]
                assert is_final == (any(flags) and mode is AutoresetMode.SAME_STEP)
                if is_final:
                    assert_equal(at(own["final_obs"], world), loop.seen[agent])
                    assert_equal(reported(own.get("final_info", {}), world), loop.told[agent])
            if mode is AutoresetMode.SAME_STEP and loop.mover is None:
                loop.reset()
            check_shown(world, observations, infos, loop.flags)
        ended = np.array([loop.mover is None for loop in loops])
        if mode is AutoresetMode.DISABLED and ended.any():
            again = on_host(envs.reset(options={"reset_mask": ended}))
            for world in np.flatnonzero(ended):
                loops[world].reset()
                check_shown(world, *again, ())
    return counts
