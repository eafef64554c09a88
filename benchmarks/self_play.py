"""What one call of vecgpu.train learns with many agents, with default settings.

The scores come from plain loops over PettingZoo's and mpe2's own envs. Only Tag, which takes
seconds for an episode in Python, is scored in its kernel.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from mpe2 import simple_spread_v4
from pettingzoo.classic import connect_four_v3, tictactoe_v3

import vecgpu

POINTS = 5


def outcomes(policy: vecgpu.Policy, make: Callable[[], Any], games: int) -> str:
    """Against random legal moves, with each seat in every second game."""
    env, rng, results = make(), np.random.default_rng(0), []
    for game in range(games):
        env.reset(seed=game)
        own = env.possible_agents[game % 2]
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            if terminated or truncated:
                results += [reward] if agent == own else []
                env.step(None)
            elif agent == own:
                env.step(policy({agent: observation})[agent])
            else:
                env.step(rng.choice(np.flatnonzero(observation["action_mask"])))
    wins, draws, losses = (np.mean(np.sign(results) == x) for x in (1, 0, -1))
    return f"wins {wins:.1%}, draws {draws:.1%}, losses {losses:.1%}"


def effort(policy: vecgpu.Policy) -> str:
    return f"{policy.history['steps'][-1]:,} steps in {policy.history['seconds'][-1]:.1f} s"


def along_the_way(id: Any, steps: float, seed: int, **env: Any) -> list[vecgpu.Policy]:
    """The policies of one run, at even intervals."""
    policies: list[vecgpu.Policy] = []

    def keep(update: Any) -> None:
        if update.steps >= steps * (len(policies) + 1) / POINTS:
            policies.append(update.policy)

    vecgpu.train(id, steps, seed=seed, callback=keep, progress=False, **env)
    return policies


def tictactoe(args: argparse.Namespace) -> None:
    print(f"\nTic-tac-toe against random play, {args.games:,} games")
    for seed in range(args.seeds):
        policy = vecgpu.train(tictactoe_v3.env, 2e6 * args.share, seed=seed, progress=False)
        print(f"  seed {seed}: {effort(policy)}; {outcomes(policy, tictactoe_v3.env, args.games)}")


def connect_four(args: argparse.Namespace) -> None:
    print(f"\nConnect four against random play, {args.games:,} games")
    for seed in range(min(args.seeds, 3)):
        make = connect_four_v3.env
        policy = vecgpu.train(make, seconds=60 * args.share, seed=seed, progress=False)
        print(f"  seed {seed}: {effort(policy)}; {outcomes(policy, make, args.games)}")


def spread(args: argparse.Namespace) -> None:
    env, episodes = simple_spread_v4.parallel_env(), args.games // 10

    def score(act: Callable[[Any], Any]) -> str:
        returns = np.zeros(episodes)
        for episode in range(episodes):
            observations, _ = env.reset(seed=episode)
            while env.agents:
                observations, rewards, *_ = env.step(act(observations))
                returns[episode] += np.mean(list(rewards.values()))
        return f"{returns.mean():.1f} ± {returns.std() / episodes**0.5:.1f}"

    rng = np.random.default_rng(0)
    print(f"\nsimple_spread: an agent's mean return and its standard error, {episodes} episodes")
    print(f"  random play: {score(lambda seen: {agent: rng.integers(5) for agent in seen})}")
    for policy in along_the_way("mpe/simple_spread_v4", 1e6 * args.share, 0):
        print(
            f"  {effort(policy)}: {score(policy)}; in training {policy.history['returns'][-1]:.1f}"
        )


def tag(args: argparse.Namespace) -> None:
    id, env, episodes = "vecgpu/Tag-v0", {"num_taggers": 20, "num_runners": 80}, args.games // 20

    def score(policy: Any) -> str:
        scores, parts = vecgpu.evaluate(policy, id, episodes, opponent="random", seed=0, **env), []
        for side in ("tagger", "runner"):
            agents = [agent for agent in scores.returns if agent.startswith(side)]
            own = np.mean([scores.returns[x][scores.played[x]] for x in agents], 0)
            parts.append(f"{side} {own.mean():.2f} ± {own.std() / len(own) ** 0.5:.2f}")
        return ", ".join(parts)

    print(f"\nTag, 20 against 80: each side's mean return against random play, {episodes} episodes")
    print(f"  random play: {score('random')}")
    for policy in along_the_way(id, 2e5 * args.share, 0, **env):
        print(f"  self-play, {effort(policy)}: {score(policy)}")
    policy = vecgpu.train(id, 2e5 * args.share, opponent="random", seed=0, progress=False, **env)
    print(f'  opponent="random", {effort(policy)}: {score(policy)}. Its history:')
    for side in ("tagger", "runner"):
        curve = np.array_split(policy.history[f"returns/{side}"], 2 * POINTS)
        print(f"    {side}", *(f"{part[-1]:.2f}" for part in curve))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tictactoe, connect_four, spread, tag)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--games", type=int, default=2000)
    parser.add_argument("--share", type=float, default=1, help="of each run's steps or seconds")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments)
