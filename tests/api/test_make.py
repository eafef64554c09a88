import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.envs.registration import EnvSpec, VectorizeMode
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.conformance.envs import ThreeSteps, Walk
from tests.parity import assert_same, run_side_by_side

pytestmark = pytest.mark.gymnasium_version


class Diary(ThreeSteps):
    """Cannot be compiled."""

    def __init__(self, device="paper", copy=None, path=None):
        super().__init__()
        self.device, self.copy, self.path, self.is_closed = device, copy, path, False

    def step(self, action):
        if self.path:
            open(self.path).close()
        self.lines = [*getattr(self, "lines", []), f"did {action}"]
        return super().step(action)

    def close(self):
        self.is_closed = True


@pytest.mark.parametrize(
    "id",
    [
        "Pendulum-v1",
        pytest.param("Pendulum", marks=pytest.mark.filterwarnings("ignore:.*latest version")),
        "gymnasium.envs.classic_control:Pendulum-v1",
        gym.spec("Pendulum-v1"),
        PendulumEnv,
        lambda g: PendulumEnv(g=g),
        lambda g: gym.make("Pendulum-v1", g=g),
        [PendulumEnv] * 3,
    ],
    ids=["id", "no version", "module", "spec", "class", "factory", "gym.make", "list"],
)
@pytest.mark.parametrize("mode", [None, VectorizeMode.SYNC])
def test_every_kind_of_id_makes_the_same_env(id, mode):
    ours = vecgpu.make_vec(id, 3, mode, g=4.0, max_episode_steps=5, precision="exact")
    theirs = gym.make_vec("Pendulum-v1", 3, g=4.0, max_episode_steps=5)
    assert ours.vectorization_mode == ("sync" if mode else "kernel")
    assert isinstance(ours, gym.vector.VectorEnv)
    assert run_side_by_side(ours, theirs, 12) == (0, 6)


@pytest.mark.parametrize("mode", ["kernel", "sync"])
def test_a_list_of_factories_gives_each_copy_its_own(mode):
    factories = [lambda g=g: PendulumEnv(g=g) for g in (1.0, 2.0, 3.0)]
    ours = vecgpu.make_vec(factories, vectorization_mode=mode, precision="exact")
    run_side_by_side(ours, gym.vector.SyncVectorEnv(factories), 3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"id": "CartPol-v1"}, gym.error.NameNotFound, "CartPole"),
        ({"id": 3}, TypeError, "id must be"),
        ({"id": []}, TypeError, "id must be"),
        ({"id": Walk()}, TypeError, "a function that returns a new env"),
        ({"id": lambda: None}, TypeError, "must return a gymnasium.Env"),
        ({"id": [Walk] * 3, "num_envs": 2}, ValueError, "3 factories"),
        ({"id": lambda env=Walk(): env, "num_envs": 3}, ValueError, "new env each time"),  # noqa: B008
        ({"max_episode_step": 5}, TypeError, "max_episode_step"),
        ({"max_episode_steps": 0}, ValueError, "max_episode_steps must be"),
        ({"max_episode_steps": 2.5}, ValueError, "max_episode_steps must be"),
        ({"vectorization_mode": "fast"}, ValueError, "kernel.*sync"),
        ({"wrappers": gym.wrappers.ClipReward}, TypeError, "must be a list"),
        ({"autoreset_mode": "never"}, ValueError, "NextStep.*SameStep.*Disabled"),
        ({"device": "gpu"}, ValueError, '"cpu", "cuda"'),
        ({"device": 0}, ValueError, '"cpu", "cuda"'),
        ({"output": "jax"}, ValueError, "numpy.*torch.*cupy"),
        ({"output": "cupy", "device": "cpu"}, ValueError, "needs a CUDA device"),
        ({"precision": "float16"}, ValueError, "float64.*exact.*float32"),
        ({"precision": "exact", "device": "cuda"}, ValueError, "needs the CPU"),
        ({"copy": "no"}, ValueError, "copy must be"),
        ({"num_workers": 0}, ValueError, "num_workers must be"),
        ({"start_method": "thread"}, ValueError, "spawn"),
        ({"timeout": 0}, ValueError, "positive number"),
        ({"timeout": "5"}, ValueError, "positive number"),
        ({"info_space": "all"}, TypeError, 'spaces.Dict or "auto"'),
        ({"info_space": gym.spaces.Dict(a=gym.spaces.Text(3))}, TypeError, "numeric"),
        ({"vector_kwargs": {"cpy": True}}, TypeError, "no `cpy`.*copy"),
        ({"vector_kwargs": {"observation_mode": "any"}}, ValueError, "same.*different"),
        ({"vector_kwargs": {"copy": True}, "copy": False}, ValueError, "disagrees"),
        ({"vector_kwargs": {"context": "fork"}, "start_method": "spawn"}, ValueError, "disagrees"),
        ({"render_mode": None, "env_kwargs": {"render_mode": None}}, TypeError, "given both"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("mode", [None, "sync"])
def test_bad_arguments_are_explained(arguments, error, message, mode):
    with pytest.raises(error, match=message):
        vecgpu.make_vec(**{"id": "CartPole-v1", "vectorization_mode": mode, **arguments})


@pytest.mark.parametrize("mode", [None, "kernel", "sync", "vector_entry_point"])
@pytest.mark.parametrize(
    ("num_envs", "error"),
    [
        *((count, ValueError) for count in (0, -1, 2.5, 10**12, np.nan, np.inf)),
        *((count, TypeError) for count in ("4", None, True)),
    ],
)
def test_absurd_counts_are_refused_with_the_limit(num_envs, error, mode):
    with pytest.raises(error, match="num_envs must be a whole number from 1 to 2,147,483,647"):
        vecgpu.make_vec("CartPole-v1", num_envs, mode)


class Huge(ThreeSteps):
    observation_space = gym.spaces.Box(0, 1, (300, 300))

    def reset(self, *, seed=None, options=None):
        return np.zeros((300, 300), np.float32), {}

    def step(self, action):
        return np.zeros((300, 300), np.float32), 0.0, False, False, {}


@pytest.mark.parametrize("mode", [None, "kernel", "sync"])
def test_state_that_cannot_fit_is_refused_with_the_limit(mode):
    with pytest.raises(MemoryError, match=r"this machine's memory.*Lower num_envs to under"):
        vecgpu.make_vec(Huge, 10**8, mode)


@pytest.mark.parametrize("num_envs", [np.int32(3), 3.0])
def test_any_whole_number_counts(num_envs):
    assert vecgpu.make_vec(ThreeSteps, num_envs).reset()[0].shape == (3, 1)


@pytest.mark.parametrize("mode", [None, "sync"])
@pytest.mark.parametrize("spelling", [AutoresetMode.SAME_STEP, "SameStep", "same-step"])
def test_gymnasiums_vector_kwargs_work_in_every_mode(mode, spelling):
    vector_kwargs = {"autoreset_mode": spelling, "copy": False, "context": "spawn"}
    vector_kwargs |= {"shared_memory": False, "daemon": False, "observation_mode": "same"}
    envs = vecgpu.make_vec(ThreeSteps, 2, mode, vector_kwargs, autoreset_mode="SameStep")
    assert envs.autoreset_mode is AutoresetMode.SAME_STEP
    assert envs.reset()[0] is envs.step([0, 0])[0]


@pytest.mark.parametrize("id", [Diary, EnvSpec("Diary-v0", Diary), [ThreeSteps, Diary]])
def test_a_keyword_that_the_env_also_takes_is_ambiguous(id):
    with pytest.raises(TypeError, match=r'`device` could be.*env_kwargs={"device"'):
        vecgpu.make_vec(id, 2, "sync", device="cpu")


def test_env_kwargs_settle_a_collision():
    envs = vecgpu.make_vec(Diary, 2, "sync", device="cpu", env_kwargs={"device": "a", "copy": 7})
    assert (envs.get_attr("device"), envs.get_attr("copy")) == (("a", "a"), (7, 7))
    assert envs.device == torch.device("cpu")


@pytest.mark.parametrize("make", [vecgpu.make_vec, gym.make_vec])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"autoreset_mode": "SameStep", "copy": False},
        {"vectorization_mode": "sync", "wrappers": [gym.wrappers.ClipAction]},
        {"vector_kwargs": {"autoreset_mode": AutoresetMode.DISABLED}},
    ],
    ids=lambda arguments: "-".join(arguments),
)
def test_the_spec_makes_the_same_vector_env_again(make, arguments):
    first = vecgpu.make_vec("Pendulum-v1", 3, g=4.0, max_episode_steps=5, **arguments)
    again = make(first.spec)
    assert again.spec.id == "Pendulum-v1"
    assert again.metadata["autoreset_mode"] is first.autoreset_mode
    assert run_side_by_side(first, again, 6, tolerance=1e-6) == (0, 3)
    assert gym.spec("Pendulum-v1").kwargs == {}


def test_the_spec_survives_json():
    spec = vecgpu.make_vec("Pendulum-v1", 3, autoreset_mode=AutoresetMode.SAME_STEP).spec
    again = vecgpu.make_vec(EnvSpec.from_json(spec.to_json()))
    assert (again.num_envs, again.autoreset_mode) == (3, AutoresetMode.SAME_STEP)


@pytest.mark.parametrize("mode", [None, "sync"])
def test_a_time_limit_of_minus_one_means_none(mode):
    envs = vecgpu.make_vec("Pendulum-v1", 1, mode, max_episode_steps=-1)
    envs.reset()
    assert not any(envs.step([[0.0]])[3] for _ in range(201))


def test_the_fallback_warns_once_with_the_file_line_reason_and_way_out():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        envs = vecgpu.make_vec(Diary, 4, path=__file__)
        envs.reset()
        assert envs.step([0] * 4)[0].tolist() == [[1]] * 4
    (warning,) = caught
    assert (warning.category, warning.filename) == (vecgpu.FallbackWarning, __file__)
    line = Diary.step.__code__.co_firstlineno + 2
    for part in (f'"{__file__}", line {line}', "`open`", 'vectorization_mode="sync"'):
        assert part in str(warning.message)
    assert envs.vectorization_mode == "sync"
    with pytest.raises(AttributeError, match="needs a kernel"):
        _ = envs.state_arrays


def test_kernel_mode_raises_instead_and_closes_what_it_built():
    built = []

    def factory():
        built.append(Diary(path=__file__))
        return built[-1]

    with pytest.raises(vecgpu.CompileError, match=r"Diary.* cannot be compiled"):
        vecgpu.make_vec(factory, 4, "kernel")
    assert built and all(env.is_closed for env in built)


def test_without_a_compiler_the_default_mode_warns_and_keeps_the_results(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.warns(vecgpu.FallbackWarning, match=r'"sync".*pip install ziglang'):
        envs = vecgpu.make_vec("CartPole-v1", 2)
    assert_same(envs.reset(seed=0), gym.make_vec("CartPole-v1", 2, "sync").reset(seed=0))


def test_numpy_use_loads_neither_torch_nor_cupy():
    code = """
import sys, vecgpu
for mode in ("kernel", "sync"):
    envs = vecgpu.make_vec("CartPole-v1", 2, mode)
    envs.reset(), envs.step([0, 1]), envs.close()
print({"torch", "cupy", "cuda"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
