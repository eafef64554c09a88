"""pygame's rectangles and vectors, against the real ones."""

import gymnasium as gym
import pygame
import pytest
from pygame import Rect, Vector2

import vecgpu
from tests.compiler.toy import Toy, assert_matches
from tests.parity import run_side_by_side

FIELD = Rect(0, 0, 41, 30)


class Court(Toy):
    def __init__(self):
        self.walls = [Rect(7 * k, 3 * k, k, 5) for k in range(6)]
        self.ball = pygame.Rect((5, 5), (3, 4))

    def start(self):
        self.bat = Rect(1.9, -2.9, 5, 8)
        self.shots = []

    def play(self, a):
        x, y = self.np_random.uniform(-6, 6, 2)
        ball, bat = self.ball, self.bat
        ball.x += x
        ball.bottom -= y
        bat.move_ip(y, a)
        if a == 0:
            bat.center = x * 9, y * 9
        elif a == 1:
            bat.midleft, ball.size = ball.topright, (abs(x), abs(y))
        elif a == 2:
            self.shots.append(bat.inflate(x % 3, -1).move((x, y)))
        ball.clamp_ip(FIELD)
        for shot in self.shots:
            shot.y += 1
        return {
            "sides": (*ball, *bat.midbottom, *bat.clamp(self.walls[a]), bat[a % 4]),
            "hits": (ball.colliderect(bat), bat.collidepoint(x, y), FIELD.contains(bat)),
            "wall": ball.collidelist(self.walls),
            "shot": sum(shot.centery for shot in self.shots),
            "same": bool(ball) and ball != bat and ball.copy() == ball,
        }


class Drift(Toy):
    def start(self):
        self.place, self.speed = Vector2(3, 4), pygame.math.Vector2()

    def play(self, a):
        x = self.np_random.uniform(-400, 400)
        self.speed += Vector2(1).rotate(x) / 3 - (0.1, 0.2)
        if self.speed.length() > 2:
            self.speed.scale_to_length(2)
        self.speed.rotate_ip(45 * a - 90)
        self.place = self.place + 0.7 * self.speed
        self.place[a % 2] = -self.place.y
        return {
            "place": (*self.place, *((1, 2) - self.place).normalize(), *-self.speed),
            "products": (self.place * self.speed, self.place.cross(self.speed)),
            "far": (self.place.distance_to((x, 1)), self.place.distance_to(self.speed)),
            "turned": tuple(self.place.rotate(x)),
            "near": self.place == self.place + Vector2(a * 4e-7, 0),
        }


def test_rectangles_equal_pygames():
    assert_matches(Court)


def test_vectors_equal_pygames():
    assert_matches(Drift)


class Interrupted(Toy):
    def start(self):
        self.ball, self.speed = Rect(0, 0, 4, 4), Vector2(1, 0)

    def play(self, a):
        self.speed.y += 0.5
        self.ball.move_ip(self.speed)
        if self.np_random.random() < 0.02:
            self.ball.union_ip(FIELD)
            self.speed.reflect_ip((0, 1))
        return {"ball": tuple(self.ball)}


@pytest.mark.slow
def test_they_go_through_exits_and_snapshots():
    theirs = gym.vector.SyncVectorEnv([Interrupted] * 19)
    with vecgpu.make_vec(Interrupted, 19) as ours:
        run_side_by_side(ours, theirs, 40)
        assert ours.vectorization_mode == "kernel"
        ours.load_state_dict(ours.state_dict())
        assert ours.get_attr("ball") == theirs.get_attr("ball")
        assert ours.get_attr("speed") == theirs.get_attr("speed")


def test_a_surface_with_two_names_is_refused():
    class Twice(Toy):
        def reset(self, *, seed=None, options=None):
            self.screen = self.canvas = pygame.Surface((4, 3))
            return 0, {}

    with pytest.raises(vecgpu.CompileError, match="surface that has a second name"):
        vecgpu.make_vec(Twice, 2, "kernel")
