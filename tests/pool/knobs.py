"""A helper module, of the kind that holds an experiment's settings."""

import threading

import numpy as np


class Tuning:
    def __init__(self):
        self.gain, self.lock = 1, threading.Lock()


GRAVITY = 1
WIND = {"speed": 1, "gusts": [1]}
TERRAIN = np.ones(100_000)
TUNING = Tuning()
SINK = None
RNG = np.random.default_rng(0)
_is_connected = False
_connection = None


def drag():
    return 1


def gust(wind=WIND):
    return wind["gusts"][0]


def connect():
    global _is_connected, _connection
    if not _is_connected:
        _connection = threading.Lock()
        _is_connected = True
    return _connection
