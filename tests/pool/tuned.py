"""Envs that workers import, and that read variables which tests set."""

from dataclasses import dataclass, field
from random import random
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from numpy.random import rand

from tests.pool import knobs
from tests.pool.envs import Moody, Scripted
from tests.pool.knobs import WIND

LEVEL = 1
VISITS = []
UNSET = object()


@dataclass
class Body:
    mass: int = 1
    parts: list = field(default_factory=list)
    density: ClassVar[int] = 1


class Base(Scripted):
    size = 1


class Tuned(Base):
    limits: ClassVar[dict] = {"top": 1}

    spare = girth = 1

    def __init__(self, wind=UNSET):
        super().__init__()
        self.first_level, self.wind = LEVEL, WIND if wind is UNSET else wind

    def score(self):
        return 1

    def readings(self):
        from tests.pool.late_knobs import FRICTION

        return {
            "global": (LEVEL, self.first_level),
            "class": (self.size, self.limits["top"], getattr(self, "bonus", 0), self.score()),
            "helper": (knobs.GRAVITY, knobs.drag(), knobs.gust(), FRICTION, Body().density),
            "in place": (self.wind["speed"], knobs.TERRAIN[-1], knobs.TUNING.gain),
            "namesake": self.girth,
            "deleted": hasattr(self, "spare"),
            "one object": self.wind is knobs.WIND,
        }

    def grow(self, plant):
        """It looks like set-up that is done once, but is not about the class."""
        if not plant.is_ripe:
            plant.is_ripe = True
            plant.girth = 2

    def step(self, action):
        return (0, 0), LEVEL + self.size + self.wind["speed"], False, False, {}


class Connected(Scripted):
    def visit(self):
        VISITS.append(1)
        return len(VISITS), knobs.connect() is not None


class Logging(Scripted):
    def has_sink(self):
        return knobs.SINK is not None


class Gambler(Moody):
    """`draw` is a function of the env."""

    dice = np.random.RandomState(0)
    moves = spaces.Discrete(2**60, seed=0)

    def __init__(self, draw=None, **held):
        super().__init__()
        self.draw, self.held = draw, held

    def roll(self):
        return self.draw(self)

    def roll_imported(self):
        return knobs.RNG.random(), self.dice.rand(), self.moves.sample()

    def roll_global(self):
        return rand(), random(), np.random.randn()
