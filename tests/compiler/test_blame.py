"""What goes wrong inside a library is reported at the user's own line."""

import re

import gymnasium as gym
import networkx
import numpy as np
import pytest
import scipy.special
import scipy.stats
from gymnasium.envs.classic_control import CartPoleEnv
from scipy import ndimage
from scipy.spatial import distance

import vecgpu
from tests.compiler.toy import Toy


def refusal(env, **keywords):
    with pytest.raises(vecgpu.CompileError) as error:
        vecgpu.make_vec(env, 2, "kernel", **keywords)
    return str(error.value), re.findall(r'File "(.*)", line', str(error.value))


@pytest.mark.parametrize(
    "name, call",
    [
        ("scipy.ndimage.label", lambda x: ndimage.label(x)[1]),
        ("scipy.special.logsumexp", lambda x: scipy.special.logsumexp(x)),
        ("scipy.spatial.distance.cdist", lambda x: distance.cdist([x], [x])[0, 0]),
        ("scipy.stats.entropy", lambda x: scipy.stats.entropy(x)),
    ],
)
def test_the_call_is_named_and_the_library_is_not_entered(name, call):
    class Env(Toy):
        def play(self, a):
            return {"x": call(np.array([a, 1.0, 0.0]))}

    text, files = refusal(Env)
    assert f"Kernels cannot call `{name}`." in text
    assert files[-1] == __file__ and "scipy" not in "".join(files)


def test_a_function_that_a_library_generates_is_named_too():
    class Env(Toy):
        def __init__(self):
            self.graph = networkx.path_graph(9)
            networkx.astar_path(self.graph, 0, 1)  # its first call generates it

        def play(self, a):
            return {"x": len(networkx.astar_path(self.graph, 0, a))}

    text, files = refusal(Env)
    assert "Kernels cannot call `networkx.astar_path`." in text and files[-1] == __file__


def test_the_package_of_the_env_or_of_a_wrapper_is_the_users_own():
    class Shown(CartPoleEnv):
        def step(self, action):
            self.render()
            return super().step(action)

    assert refusal(Shown, render_mode="rgb_array")[1][-1].endswith("cartpole.py")
    outer = [gym.wrappers.RenderCollection, gym.Wrapper]
    text, files = refusal("CartPole-v1", render_mode="rgb_array", wrappers=outer)
    assert "cannot call `gymnasium." not in text and "gymnasium" in files[-1]
