"""Unchanged PettingZoo classes: their kernels, and the Python engine, beside plain loops."""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import supersuit
from comparison import timed
from gymnasium import spaces
from mpe2 import simple_spread_v4, simple_tag_v4
from peers import peer_stepper
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.classic import connect_four_v3, rps_v2, tictactoe_v3

import vecgpu
from vecgpu.cli.timing import best_times, rate, times

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from skirmish import Skirmish

WORLDS, STEPS, PLAIN_WORLDS, PYTHON_WORLDS = 4096, 100, 4, 64
# Inside a lambda, mpe2's function is not known as the one for which a built-in env stands in.
GAMES = {
    "tic-tac-toe": tictactoe_v3.env,
    "connect four": connect_four_v3.env,
    "rps": rps_v2.parallel_env,
    "simple_spread": lambda: simple_spread_v4.parallel_env(),
    "simple_tag": lambda: simple_tag_v4.parallel_env(),
    "skirmish": Skirmish,
}


def random_actions(envs: Any, observations: Any, rng: np.random.Generator) -> dict[Any, Any]:
    """Legal ones, if there are masks."""
    actions = {}
    for agent, seen in observations.items():
        scores = rng.random((envs.num_envs, envs.single_action_space(agent).n), np.float32)
        actions[agent] = (scores + seen["action_mask"] if type(seen) is dict else scores).argmax(1)
    return actions


def recorded(envs: Any) -> list[dict[Any, Any]]:
    """Random play from seed 0. Every side replays it, so none is timed choosing its moves."""
    (observations, _), rng, played = envs.reset(seed=0), np.random.default_rng(0), []
    for _ in range(STEPS):
        played.append(random_actions(envs, observations, rng))
        observations = envs.step(played[-1])[0]
    return played


def replay(envs: Any, played: list[Any]) -> Callable[[], float]:
    def turn() -> float:
        envs.reset(seed=0)
        started = time.perf_counter()
        for actions in played:
            envs.step(actions)
        return (time.perf_counter() - started) / len(played) / envs.num_envs

    return turn


def plain_loop(factory: Any, played: list[Any], count: int = PLAIN_WORLDS) -> Callable[[], float]:
    envs = [factory() for _ in range(count)]
    own = [[{a: x[world] for a, x in step.items()} for step in played] for world in range(count)]

    def move(env: Any, actions: Any) -> None:
        env.step(actions[env.agent_selection])
        while env.agents and any(env.last()[2:4]):
            env.step(None)

    def run() -> int:
        for world, env in enumerate(envs):
            env.reset(seed=world)
            takes_turns = isinstance(env, AECEnv)
            for actions in own[world]:
                if not env.agents:
                    env.reset()
                elif takes_turns:
                    move(env, actions)
                else:
                    env.step({agent: actions[agent] for agent in env.agents})
        return count * len(played)

    return timed(run)


def kernels(names: list[str], turns: int) -> None:
    print(f"{'world steps a second':<22}{'to make':>9}{'kernel':>10}{'plain loop':>12}{'ratio':>9}")
    for name in names:
        started = time.perf_counter()
        with vecgpu.make_parallel_vec(GAMES[name], WORLDS) as envs:
            made, played = time.perf_counter() - started, recorded(envs)
            ours, plain = best_times([replay(envs, played), plain_loop(GAMES[name], played)], turns)
            row = f"{made:>8.1f}s{rate(1 / ours):>10}{rate(1 / plain):>12}{times(plain / ours):>9}"
            print(f"{name:<22}{row}  {envs.vectorization_mode}", flush=True)


def beside_pgx(python: str, turns: int) -> None:
    with ExitStack() as stack:
        envs = stack.enter_context(vecgpu.make_parallel_vec(connect_four_v3.env, WORLDS))
        flat, rng = envs.as_vector_env(), np.random.default_rng(0)

        def play() -> int:
            masks = flat.reset(seed=0)[0]["action_mask"]
            for _ in range(STEPS):
                # The waiting player's mask is all zeros.
                scores = rng.random((WORLDS, 7), np.float32) + (masks[::2] | masks[1::2])
                masks = flat.step(scores.argmax(1).repeat(2))[0]["action_mask"]
            return STEPS

        sides = {"vecgpu": timed(play)}
        for peer in ("pgx", "pgx, scanned"):
            sides[peer] = stack.enter_context(peer_stepper(python, peer, "connect_four", WORLDS))
        seconds = best_times(list(sides.values()), turns)
    print("\nConnect four, choosing random legal moves included: moves a second")
    for name, taken in zip(sides, seconds, strict=True):
        print(f"{name:<22}{rate(WORLDS / taken):>10}{times(taken / seconds[0]):>9}")


class Flock(ParallelEnv):
    """A cheap game: each bird is paid for staying near the middle of the flock."""

    metadata = {"name": "flock_v0"}  # noqa: RUF012
    render_mode = None
    seen, moves = spaces.Box(-50, 50, (3,)), spaces.Discrete(3)

    def __init__(self, birds: int) -> None:
        self.possible_agents = [f"bird_{at}" for at in range(birds)]

    def observation_space(self, agent: str) -> Any:
        return self.seen

    def action_space(self, agent: str) -> Any:
        return self.moves

    def reset(self, seed: Any = None, options: Any = None) -> Any:
        self.agents, self.steps = self.possible_agents[:], 0
        self.places = np.zeros(len(self.agents))
        return self.observe(0.0), {agent: {} for agent in self.agents}

    def observe(self, middle: float) -> Any:
        pairs = zip(self.agents, self.places, strict=True)
        return {agent: np.array([x, middle, self.steps], np.float32) for agent, x in pairs}

    def step(self, actions: Any) -> Any:
        self.steps += 1
        for at, agent in enumerate(self.agents):
            self.places[at] += actions[agent] - 1
        agents, middle = self.agents, self.places.mean()
        observations = self.observe(middle)
        rewards = {a: -abs(float(x - middle)) for a, x in zip(agents, self.places, strict=True)}
        truncations = dict.fromkeys(agents, self.steps == 50)
        self.agents = [] if self.steps == 50 else agents
        infos = {agent: {} for agent in agents}
        return observations, rewards, dict.fromkeys(agents, False), truncations, infos


def python_engine(turns: int) -> None:
    print(f"\n{'us a world step':<22}{'bare loop':>10}{'sync':>8}{'SuperSuit':>11}", end="")
    print(f"{'sync / bare':>13}{'SuperSuit / sync':>18}")
    for birds in (2, 4):
        factory = partial(Flock, birds)
        with vecgpu.make_parallel_vec(factory, PYTHON_WORLDS, "sync") as envs:
            played = recorded(envs)
            one = supersuit.pettingzoo_env_to_vec_env_v1(factory())
            theirs = supersuit.concat_vec_envs_v1(one, PYTHON_WORLDS, base_class="gymnasium")
            rows = [np.stack([*step.values()], axis=1).ravel() for step in played]
            sides = plain_loop(factory, played, PYTHON_WORLDS), replay(envs, played)
            bare, ours, other = np.array(best_times([*sides, replay(theirs, rows)], turns)) * 1e6
        other *= birds  # it counts each agent as an env
        print(f"{f'{birds} agents':<22}{bare:>10.1f}{ours:>8.1f}{other:>11.1f}", end="")
        print(f"{times(ours / bare):>13}{times(other / ours):>18}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", metavar="GAME", help=f"of {', '.join(GAMES)}")
    parser.add_argument("--pgx", metavar="PYTHON", help="an interpreter that has pgx")
    parser.add_argument("--turns", type=int, default=8)
    args = parser.parse_args()
    kernels(args.games or list(GAMES), args.turns)
    if args.pgx:
        beside_pgx(args.pgx, args.turns)
    python_engine(args.turns)


if __name__ == "__main__":
    main()
