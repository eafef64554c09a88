"""Surfaces and fonts that every copy makes alike are held once, and stay each one's own."""

import itertools

import numpy as np
import pygame
import pygame.freetype

import vecgpu
from tests.kernel.envs import Base, pair, step_both


class Painter(Base):
    numbers = itertools.count()

    def __init__(self):
        pygame.freetype.init()
        self.screen, self.font = pygame.Surface((40, 30)), pygame.freetype.Font(None, 12)
        self.screen.fill((9, 8, 7))
        self.font.oblique = True

    def paint(self, shade):
        self.font.size += shade
        self.font.render_to(self.screen, (0, 0), "ab", (shade, 200, 0))
        return pygame.surfarray.array3d(self.screen)

    def close(self):
        pygame.freetype.quit()


class Unlike(Painter):
    def __init__(self):
        super().__init__()
        number = next(self.numbers) % 8
        self.screen.set_at((39, 29), (number == 4, 0, 0))
        self.font.strong = number == 5
        self.layers = [self.screen] if number == 6 else []

    def paint(self, shade):
        picture = super().paint(shade)
        return pygame.surfarray.array3d(self.layers[0]) if self.layers else picture


def distinct(envs, name):
    return len({id(getattr(env.unwrapped, name)) for env in envs._engine._factory.built})


def test_they_are_held_once_even_while_closing():
    envs = vecgpu.make_vec(Painter, 50)
    built = list(envs._engine._factory.built)
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    assert envs.vectorization_mode == "kernel"
    assert distinct(envs, "screen") == distinct(envs, "font") == 3
    envs.close()
    assert len({id(env.screen) for env in built}) == 3


def test_each_copy_draws_on_its_own():
    ours, theirs = pair(Unlike, 8)
    step_both(ours, theirs)
    assert distinct(ours, "screen") == 5 and distinct(ours, "font") == 4
    for shade in (1, 2):
        np.testing.assert_array_equal(ours.call("paint", shade), theirs.call("paint", shade))
    assert distinct(ours, "screen") == distinct(ours, "font") == 8
