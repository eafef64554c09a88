import numpy as np

import vecgpu

# Two quick updates of a Python env.
BRIEF = {"steps": 256, "num_envs": 8, "vectorization_mode": "sync"}


def train(id, **keywords):
    return vecgpu.train(id, **{"seed": 0, "progress": False} | keywords)


def assert_same_weights(ours, theirs):
    assert ours._weights.keys() == theirs._weights.keys()
    for name, values in ours._weights.items():
        np.testing.assert_array_equal(values, theirs._weights[name], name)


def ppo_of(id, **keywords):
    """The parts of a run, as its first update left them."""
    found = []
    train(id, steps=1, callback=lambda update: found.append(update._run.ppo), **keywords)
    return found[0]
