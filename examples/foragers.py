"""A multi-agent env of your own: foragers on a ring eat, tire and starve.

It is an ordinary PettingZoo `ParallelEnv`, and it compiles into a kernel as it stands.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

import vecgpu

PLACES = 24
MEAL = 4.0


class Foragers(vecgpu.MultiAgentEnv):
    def __init__(self, num_foragers: int = 3, max_cycles: int = 100) -> None:
        # The constructor runs as plain Python. Spaces are by name, and may differ between agents.
        names = [f"forager_{k}" for k in range(num_foragers)]
        view = spaces.Dict(food=spaces.MultiBinary(5), energy=spaces.Box(-1, np.inf, (1,)))
        moves = spaces.Discrete(3, start=-1)
        super().__init__(dict.fromkeys(names, view), dict.fromkeys(names, moves), max_cycles)
        self.num_foragers = num_foragers

    def reset_world(self, options: dict[str, Any] | None) -> None:
        # State is NumPy arrays with a row for each agent, and whatever else the world needs.
        self.place = self.np_random.integers(PLACES, size=self.num_foragers)
        self.energy = np.full(self.num_foragers, 10.0)
        self.eaten = np.zeros(self.num_foragers)
        self.food = self.np_random.random(PLACES) < 0.5

    def act(self, agent: int, action: int) -> None:
        # `agent` is an index. On a GPU all agents act at once, so each writes only its own rows.
        self.place[agent] = (self.place[agent] + action) % PLACES
        self.energy[agent] -= 1

    def react(self, agent: int) -> None:
        # Everyone has moved by now, so it is safe to look at the others' places.
        here = self.place[agent]
        company = np.sum((self.place == here) & self.alive)
        self.eaten[agent] = MEAL / company if self.food[here] else 0.0
        self.energy[agent] += self.eaten[agent]

    def step_world(self) -> None:
        # Once for the world. Food is shared, so it changes here; and so do random draws.
        for agent in range(self.num_foragers):
            if self.alive[agent]:
                self.food[self.place[agent]] = False
        self.food[self.np_random.integers(PLACES)] = True

    def terminated(self, agent: int) -> bool:
        # A starved forager is out. The world goes on until all are, or `max_cycles` is reached.
        return self.energy[agent] <= 0

    def observe(self, agent: int) -> dict[str, Any]:
        nearby = [self.food[(self.place[agent] + step) % PLACES] for step in range(-2, 3)]
        return {"food": np.array(nearby), "energy": np.array([self.energy[agent]])}

    def reward(self, agent: int) -> float:
        return self.eaten[agent]

    def info(self, agent: int) -> dict[str, Any]:
        # Keys may come and go.
        return {} if self.alive[agent] else {"lifetime": self.cycles}

    def state(self) -> np.ndarray:
        # What a centralised critic sees.
        return np.concatenate([self.place / PLACES, self.energy, self.food])


if __name__ == "__main__":
    # Runs the kernel beside Python, and Python beside itself with the agents shuffled.
    print(vecgpu.check(Foragers))

    with vecgpu.make_parallel_vec(Foragers, 4096, "kernel") as envs:
        envs.reset(seed=0)
        lifetimes = []
        for _ in range(100):
            actions = {agent: envs.action_space(agent).sample() for agent in envs.possible_agents}
            *_, infos = envs.step(actions)
            lifetimes += [x["lifetime"][x["_lifetime"]] for x in infos.values() if "lifetime" in x]
    print(
        f"A forager that walks at random starves after {np.concatenate(lifetimes).mean():.1f} steps"
    )
