"""An ordinary Gymnasium class, trained in seconds: `python examples/catch.py [FOLDER]`."""

import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import vecgpu

HEIGHT, WIDTH, BALLS = 12, 8, 10


class Catch(gym.Env):
    """A paddle has to catch ten falling balls, which drift and bounce. It sees only the pixels."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    observation_space = gym.spaces.Box(0, 255, (HEIGHT, WIDTH), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle, self.balls = WIDTH // 2, 0
        self.drop()
        return self.pixels(), {}

    def drop(self):
        self.row, self.column = 0, int(self.np_random.integers(WIDTH))
        self.drift = int(self.np_random.integers(-1, 2))
        self.before = self.column

    def step(self, action):
        self.paddle = min(max(self.paddle + int(action) - 1, 1), WIDTH - 2)
        if not 0 <= self.column + self.drift < WIDTH:
            self.drift = -self.drift
        self.row, self.before, self.column = self.row + 1, self.column, self.column + self.drift
        reward = 0.0
        if self.row == HEIGHT - 1:
            reward = float(abs(self.column - self.paddle) <= 1)
            self.balls += 1
            self.drop()
        return self.pixels(), reward, False, self.balls == BALLS, {}

    def pixels(self):
        screen = np.zeros((HEIGHT, WIDTH), np.uint8)
        screen[max(self.row - 1, 0), self.before] = 80  # the ball's trail
        screen[self.row, self.column] = 255
        for x in range(-1, 2):
            screen[-1, self.paddle + x] = 160
        return screen

    def render(self):
        colours = np.array([[24, 28, 48], [120, 80, 50], [90, 200, 250], [255, 190, 70]], np.uint8)
        return colours[self.pixels() // 80].repeat(24, 0).repeat(24, 1)


if __name__ == "__main__":
    runs = Path(sys.argv[1] if sys.argv[1:] else "runs")
    runs.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="catch-", dir=runs))
    policy = vecgpu.train(Catch, steps=300_000, seed=0, run_dir=folder)
    print(vecgpu.evaluate(policy, Catch, video=folder / "catch.gif"))
    print(f"The policy, its curve and a GIF are in {folder}")
