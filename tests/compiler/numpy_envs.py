"""Small envs that lean on NumPy, written the way that people write them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Inventory(gym.Env):
    def __init__(self, lead_time=4):
        self.lead_time = lead_time
        self.action_space = spaces.Box(0, 30, (1,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (lead_time + 3,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mu = self.np_random.uniform(4, 25)
        self.demands = self.np_random.poisson(self.mu, size=40)
        self.pipeline = np.zeros(self.lead_time)
        self.stock, self.t = 20.0, 0
        return self._observe(), {}

    def _observe(self):
        seen = self.demands[: self.t]
        recent = self.demands[max(0, self.t - 5) : self.t]
        forecast = np.mean(recent) if self.t > 0 else self.mu
        spread = seen.std() if len(seen) > 1 else 0.0
        return np.hstack([self.stock, self.pipeline, forecast, spread]).astype(np.float32)

    def step(self, action):
        self.stock += self.pipeline[0]
        self.pipeline = np.roll(self.pipeline, -1)
        self.pipeline[-1] = np.round(action[0])
        sold = np.minimum(self.stock, self.demands[self.t])
        self.stock -= sold
        self.t += 1
        return self._observe(), 2 * sold - 0.1 * self.stock, self.t == 40, False, {"sold": sold}


class Trading(gym.Env):
    def __init__(self, window=10):
        self.window = window
        self.prices = 100 + np.cumsum(np.sin(np.arange(120) ** 2))
        self.features = np.column_stack((self.prices, np.insert(np.diff(self.prices), 0, 0)))
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Dict(
            window=spaces.Box(-np.inf, np.inf, (window, 2), np.float32),
            history=spaces.Box(-np.inf, np.inf, (41,), np.float64),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = int(self.np_random.integers(self.window, 100))
        self.position = 0
        return self._observe(), {}

    def _observe(self):
        self.frame = self.features[self.t - self.window + 1 : self.t + 1]
        history = self.prices[max(0, self.t - 40) : self.t]
        if len(history) < 40:
            history = np.pad(history, (40 - len(history), 0), mode="edge")
        scaled = (self.frame - self.frame.mean(axis=0)) / (self.frame.std(axis=0) + 1e-8)
        return {
            "window": scaled.astype(np.float32),
            "history": np.append(history / history[-1], self.position),
        }

    def step(self, action):
        self.position = int(action) - 1
        self.t += 1
        past = self.prices[self.t - 6 : self.t + 1]
        returns = np.diff(past) / past[:-1]
        losses = returns[returns < 0]
        risk = np.sqrt(np.mean(losses**2)) if losses.size else 0.0
        drawdown = np.max(np.maximum.accumulate(past) - past)
        reward = self.position * returns[-1] - risk
        return self._observe(), reward, self.t >= 119, False, {"drawdown": drawdown}


class TicTacToe(gym.Env):
    action_space = spaces.Discrete(9)
    observation_space = spaces.Box(-1, 1, (9,), np.int8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros((3, 3), dtype=np.int8)
        return self.board.flatten(), {}

    def _has_won(self, player):
        mine = self.board == player
        return (
            np.any(np.all(mine, axis=0))
            or any(np.all(row) for row in mine)
            or np.all(np.diag(mine))
            or np.trace(np.fliplr(self.board)) == 3 * player
        )

    def step(self, action):
        if self.board.flat[action] != 0:
            return self.board.flatten(), -0.1, False, False, {}
        self.board[np.unravel_index(action, self.board.shape)] = 1
        empty = np.argwhere(self.board == 0)
        if self._has_won(1) or len(empty) == 0:
            return self.board.flatten(), float(self._has_won(1)), True, False, {}
        row, column = empty[self.np_random.integers(len(empty))]
        self.board[row, column] = -1
        lost = bool(self._has_won(-1))
        return self.board.flatten(), -float(lost), lost or 0 not in self.board, False, {}


class ConnectFour(gym.Env):
    action_space = spaces.Discrete(7)
    observation_space = spaces.Box(0, 1, (6, 7, 2), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros((6, 7), dtype=int)
        return self._observe(), {}

    def _observe(self):
        return np.stack([self.board == 1, self.board == 2], axis=-1).astype(np.float32)

    def _drop(self, column, player):
        self.board[np.max(np.where(self.board[:, column] == 0)), column] = player
        for r in range(6):
            for c in range(7):
                if c < 4 and np.all(self.board[r, c : c + 4] == player):
                    return True
                if np.count_nonzero(self.board[r : r + 4, c] == player) == 4:
                    return True
                if r < 3 and c < 4:
                    block = self.board[r : r + 4, c : c + 4]
                    if (block.diagonal() == player).all() or all(
                        np.rot90(block).diagonal() == player
                    ):
                        return True
        return False

    def step(self, action):
        if self.board[0, action] != 0:
            return self._observe(), -1.0, True, False, {}
        won = self._drop(action, 1)
        lost = not won and self._drop(self.np_random.choice(np.where(self.board[0] == 0)[0]), 2)
        return self._observe(), won - lost, won or lost or self.board.all(), False, {}


class Game2048(gym.Env):
    action_space = spaces.Discrete(4)
    observation_space = spaces.Box(0, 16, (4, 4), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros((4, 4), dtype=np.int32)
        for _ in range(2):
            self._spawn()
        return self._observe(), {}

    def _observe(self):
        return np.log2(np.maximum(self.board, 1)).astype(np.float32)

    def _spawn(self):
        rows, columns = np.where(self.board == 0)
        if rows.size:
            at = self.np_random.choice(len(rows))
            self.board[rows[at], columns[at]] = self.np_random.choice([2, 4], p=[0.9, 0.1])

    def _slide(self, row):
        tiles, score = row[row != 0], 0
        for i in range(len(tiles) - 1):
            if tiles[i] and tiles[i] == tiles[i + 1]:
                tiles[i] *= 2
                tiles[i + 1] = 0
                score += int(tiles[i])
        tiles = tiles[tiles != 0]
        return np.pad(tiles, (0, 4 - len(tiles)), "constant"), score

    def step(self, action):
        turned, reward = np.rot90(self.board, k=action).copy(), 0
        for i in range(4):
            turned[i], score = self._slide(turned[i])
            reward += score
        turned = np.rot90(turned, k=-action)
        if not np.array_equal(turned, self.board):
            self.board = turned
            self._spawn()
        stuck = self.board.all() and np.diff(self.board).all() and np.diff(self.board, axis=0).all()
        return self._observe(), reward, bool(stuck), False, {"largest": self.board.max()}


class PointMass(gym.Env):
    def __init__(self):
        self.a = np.eye(4) + 0.1 * np.eye(4, k=2)
        self.b = np.vstack([np.zeros((2, 2)), 0.1 * np.eye(2)])
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (10,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.r_[self.np_random.uniform(-1, 1, size=2), 0, 0]
        self.coins = self.np_random.normal(0, 0.5, size=(5, 2))
        return self._observe(), {}

    def _observe(self):
        offsets = self.coins - self.x[np.newaxis, :2]
        nearest = np.argsort(np.linalg.norm(offsets, axis=1), kind="stable")[:3]
        return np.concatenate([self.x, offsets[nearest].ravel()], dtype=np.float32)

    def step(self, action):
        self.x = self.a @ self.x + self.b.dot(action) + self.np_random.normal(scale=0.01, size=4)
        outside = np.abs(self.x[:2]) > 1
        self.x[2:][outside] *= -0.5
        np.clip(self.x, -1, 1, out=self.x)
        taken = np.linalg.norm(self.coins - self.x[:2], axis=-1) < 0.3
        self.coins[taken] = self.np_random.uniform(-1, 1, size=(taken.sum(), 2))
        reward = taken.sum() - self.x.T @ np.diag([0, 0, 0.1, 0.1]) @ self.x
        return self._observe(), reward, np.allclose(self.x, 0, atol=0.1), False, {}


class Bandit(gym.Env):
    action_space = spaces.Discrete(5)
    observation_space = spaces.Box(0, 1, (10,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.chances = self.np_random.beta(2, 2, size=5)
        self.np_random.shuffle(self.chances)
        self.wins, self.pulls = np.zeros(5), np.zeros(5)
        return np.zeros(10), {}

    def step(self, action):
        won = self.np_random.binomial(1, self.chances[action])
        self.wins[action] += won
        self.pulls[action] += 1
        rates = np.divide(self.wins, self.pulls, out=np.zeros(5), where=self.pulls > 0)
        info = {"best": action == np.argmax(self.chances), "median": np.percentile(self.pulls, 60)}
        return np.append(np.eye(5)[action], rates), won, self.pulls.sum() == 20, False, info


class Pixels(gym.Env):
    MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
    action_space = spaces.Discrete(4)
    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(49, size=2, replace=False)
        self.agent, self.goal = np.transpose(np.unravel_index(cells, (7, 7)))
        return self._draw(), {}

    def _draw(self):
        image = np.full((84, 84, 3), 255, dtype=np.uint8)
        image[::12, :] = image[:, ::12] = (90, 90, 90)
        for (r, c), colour in ((self.goal, [0, 255, 0]), (self.agent, [255, 0, 0])):
            image[r * 12 : (r + 1) * 12, c * 12 : (c + 1) * 12] = colour
        return image

    def step(self, action):
        self.agent = np.clip(self.agent + self.MOVES[action], 0, 6)
        arrived = np.array_equal(self.agent, self.goal)
        return self._draw(), float(arrived), arrived, False, {}
