import numpy as np
from gymnasium import spaces

import vecgpu

# One world is unrolled into a single function. The other has loops, and stages on CUDA.
SIZES = [3, 11]


class Visitors(vecgpu.MultiAgentEnv):
    """Agent 1 leaves at step 2 and is back at step 4. Others leave when they are rich.

    The first agent has wider spaces than the rest, and the last acts in another kind of space.
    """

    def __init__(self, count=3, max_cycles=7):
        self.count = count
        names = [f"guest_{k}" for k in range(count)]
        views = [
            spaces.Dict(purse=spaces.Box(-99, 99, (2, 3 if k == 0 else 2)), day=spaces.Discrete(99))
            for k in range(count)
        ]
        actions = [spaces.Discrete(5), *[spaces.Discrete(3)] * (count - 2), spaces.Box(0, 2, (2,))]
        super().__init__(
            dict(zip(names, views, strict=True)), dict(zip(names, actions, strict=True)), max_cycles
        )
        self.wage = 1.0

    def reset_world(self, options):
        self.money = self.np_random.uniform(0, 2, self.count)
        self.envy = np.zeros(self.count)
        self.luck = options["luck"] if options else 0.0

    def act(self, agent, action):
        effort = float(np.sum(action))
        self.money[agent] += self.wage * effort
        assert self.money[agent] < 90, "too rich"

    def react(self, agent):
        self.envy[agent] = self.money[agent - 1] - self.money[agent]

    def step_world(self):
        self.luck = self.np_random.random()

    def terminated(self, agent):
        return self.cycles == 2 if agent == 1 else self.money[agent] > 5

    def rejoins(self, agent):
        return agent == 1 and self.cycles == 4

    def observe(self, agent):
        row = [self.money[agent], self.envy[agent]]
        company = [float(self.alive.sum()), self.luck]
        if agent == 0:
            return {"purse": [[*row, 1.0], [*company, 2.0]], "day": self.cycles}
        return {"purse": [row, company], "day": self.cycles}

    def reward(self, agent):
        return self.luck - self.envy[agent]

    def info(self, agent):
        if self.envy[agent] > 0:
            return {"mood": {"envy": self.envy[agent]}, "pair": np.array([agent, self.cycles])}
        return {"content": True} if agent else {}

    def state(self):
        return np.concatenate([self.money, self.envy])


class Line(vecgpu.MultiAgentEnv):
    """Each agent has a place on a line. Subclasses get in each other's way."""

    def __init__(self, count=11, max_cycles=5):
        names = [f"agent_{k}" for k in range(count)]
        view = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        moves = spaces.Discrete(3)
        super().__init__(dict.fromkeys(names, view), dict.fromkeys(names, moves), max_cycles)
        self.count = count

    def reset_world(self, options):
        self.place = self.np_random.random(self.count)
        self.total = 0.0

    def act(self, agent, action):
        self.place[agent] += action

    def observe(self, agent):
        return self.place[agent], self.total

    def reward(self, agent):
        return 0.0

    def state(self):
        return self.place


class ReadsNeighbour(Line):
    def react(self, agent):
        self.place[agent] += self.place[agent - 1] / 2


class WritesAnywhere(Line):
    def act(self, agent, action):
        self.place[action] = agent


class TakesTickets(Line):
    def act(self, agent, action):
        self.total += 1
        self.place[agent] = self.total


class Draws(Line):
    def reward(self, agent):
        return self.np_random.random()


class OwnsColumn(Line):
    """Its agents are independent, though their elements interleave."""

    def reset_world(self, options):
        super().reset_world(options)
        self.counts = np.zeros((3, self.count))

    def act(self, agent, action):
        rounds = 0
        while rounds < action:
            rounds += 1
            self.counts[rounds, agent] += 1
        self.place[agent] += self.counts[:, agent].sum()


class AddsUp(Line):
    """All write one number, but a sum is the same in any order."""

    def act(self, agent, action):
        self.total += float(action)


class Overlaps(Line):
    """In each phase, an agent's writes look like its own and can reach another's."""

    def reset_world(self, options):
        super().reset_world(options)
        self.grid = np.zeros((self.count, self.count + 3))

    def act(self, agent, action):
        self.grid[0, agent + 3 if action else agent] = agent

    def react(self, agent):
        self.grid[agent] += 1
        self.grid[:, agent] *= 2

    def terminated(self, agent):
        row = self.grid[agent] if self.place[agent] > 0.5 else self.grid[0]
        row[1] += agent
        return False

    def reward(self, agent):
        self.grid[1, agent : agent + 2] = agent
        return self.grid[1, agent]
