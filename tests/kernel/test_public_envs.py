"""Stable-Baselines3's and RLlib's own test envs, unchanged."""

import ast
import importlib.util
import sys
import types
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import vecgpu
from tests.parity import assert_kernel_matches
from vecgpu.kernel.compare import COPIES

pytestmark = [pytest.mark.optimised, pytest.mark.gymnasium_version]


def loaded(package, path, name):
    """A class from a file, without the package's own imports, which are slow or start Ray."""
    spec = importlib.util.find_spec(package)
    if spec is None:
        pytest.skip(f"{package} is not installed")
    file = Path(spec.origin).parent / path
    tree = ast.parse(file.read_text())
    module = types.ModuleType(f"public_{file.stem}")
    own = [x for x in tree.body if isinstance(x, ast.ImportFrom) and x.module.startswith(package)]
    vars(module).update({alias.name: object for node in own for alias in node.names})
    tree.body = [node for node in tree.body if node not in own]
    sys.modules[module.__name__] = module
    exec(compile(tree, str(file), "exec"), vars(module))
    return getattr(module, name)


def sb3(file, name, **kwargs):
    load = partial(loaded, "stable_baselines3", f"common/envs/{file}.py", name)
    return pytest.param(load, kwargs, id="-".join([name, *kwargs]))


def rllib(file, name, **kwargs):
    load = partial(loaded, "ray", f"rllib/examples/envs/classes/{file}.py", name)
    return pytest.param(load, kwargs, id=name)


@pytest.mark.parametrize(
    ("load", "kwargs"),
    [
        rllib("simple_corridor", "SimpleCorridor"),
        rllib("stateless_cartpole", "StatelessCartPole"),
        sb3("bit_flipping_env", "BitFlippingEnv"),
        sb3("bit_flipping_env", "BitFlippingEnv", continuous=True),
        sb3("bit_flipping_env", "BitFlippingEnv", discrete_obs_space=True),
        sb3("bit_flipping_env", "BitFlippingEnv", image_obs_space=True),
    ],
)
def test_equal_to_sync(load, kwargs):
    # BitFlippingEnv's default render mode is "human", which the default mode runs as Python.
    ends = assert_kernel_matches(partial(load(), **kwargs), steps=40, vectorization_mode="kernel")
    assert sum(ends) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("load", "kwargs"),
    [
        rllib("repeat_initial_obs_env", "RepeatInitialObsEnv", episode_len=9),
        rllib("windy_maze_env", "WindyMazeEnv", env_config={}),
        sb3("identity_env", "IdentityEnv", dim=3),
        sb3("identity_env", "IdentityEnv", space=gym.spaces.Discrete(4)),
        sb3("identity_env", "IdentityEnvBox"),
        sb3("identity_env", "IdentityEnvMultiDiscrete", dim=2),
        sb3("identity_env", "IdentityEnvMultiBinary", dim=2),
        sb3("identity_env", "FakeImageEnv"),
        sb3("multi_input_envs", "SimpleMultiObsEnv"),
        sb3("multi_input_envs", "SimpleMultiObsEnv", discrete_actions=False),
    ],
)
def test_equal_to_python_that_is_given_the_same_draws(load, kwargs):
    with vecgpu.make_vec(load(), COPIES, "kernel", precision="exact", **kwargs) as envs:
        engine = envs._engine
        program = engine.recompiler.kernel.program
        assert engine.recompiler.compare(program, engine.settings, steps=40, time_limit=25) is None
