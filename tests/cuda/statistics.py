"""An env with the draws and operations that `Everything` leaves out."""

import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Statistics(gym.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (34,), np.float64)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(34), {}

    def step(self, action):
        rng, x = self.np_random, 0.25 * (int(action) + 1)
        many = rng.standard_normal(150, np.float32)
        observation = [
            *(rng.normal(), rng.lognormal(), rng.exponential(), rng.rayleigh(), rng.pareto(3)),
            *(rng.weibull(x), rng.laplace(), rng.logistic(), rng.gumbel(), rng.chisquare(x)),
            *(rng.triangular(0, x, 1), rng.gamma(2 * x), rng.beta(x, 2 * x), rng.standard_t(9)),
            *(rng.geometric(x), rng.poisson(20 * x), rng.binomial(100, x), rng.standard_cauchy()),
            *(rng.standard_exponential(dtype=np.float32), rng.permutation(9)[3]),
            *(rng.choice(np.flatnonzero(many > 0)), *rng.choice(3, 2, False, [0.2, 0.3, 0.5])),
            *(many[many < x].sum(), np.sort(many)[action : action + 4].mean(), np.median(many)),
            *(math.asinh(x), math.acosh(1 + x), math.atanh(x), math.erf(x), math.erfc(x)),
            *(np.exp2(x), np.cbrt(x), np.cbrt(many[0])),
        ]
        return np.array(observation), 0.0, False, False, {}
