"""The torch learner inside CUDA graphs.

Without a GPU, a stand-in records torch's operations on the CPU and runs them again on the same
tensors, as a graph does. That shows that no Python is needed in between, and nothing about CUDA.
"""

import contextlib
import sys
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import vecgpu
from tests.training import envs
from tests.training.games import Nim
from tests.training.helpers import assert_same_weights, train
from vecgpu.core.devices import CannotCapture
from vecgpu.training import ppo
from vecgpu.training.train import _use_graphs

aten = torch.ops.aten
WAITS = (aten._local_scalar_dense.default, aten.nonzero.default, aten.is_nonzero.default)


class Graph(TorchDispatchMode):
    """Recording does the work too, so the first replay has nothing left to do."""

    recording, replays = None, 0

    def __init__(self):
        super().__init__()
        self.work, self.is_done = [], True

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation not in WAITS
        results = operation(*args, **kwargs or {})

        def again():
            new = operation(*args, **kwargs or {})
            for old, values in zip(tree_leaves(results), tree_leaves(new), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != values.data_ptr():
                    old.copy_(values)

        self.work.append(again)
        return results

    def replay(self):
        Graph.replays += 1
        with torch.no_grad():
            for again in [] if self.is_done else self.work:
                again()
        self.is_done = False


@pytest.fixture
def use_graphs(monkeypatch):
    @contextlib.contextmanager
    def capture(graph, stream):
        with graph, mock.patch.object(Graph, "recording", graph):
            yield

    def step(self, actions, usual=vecgpu.VecEnv.step):
        if Graph.recording:
            Graph.recording.work.append(lambda: usual(self, actions))
        with torch.utils._python_dispatch._disable_current_modes():
            return usual(self, actions)

    def with_graphs(self, *args, usual=ppo.PPO.__init__):
        usual(self, *args)
        _use_graphs(self, contextlib.ExitStack(), with_envs=type(self) is ppo.PPO)

    def start():
        for name in ("Stream", "current_stream", "stream"):
            monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
        monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
        monkeypatch.setattr(torch.cuda, "graph", capture)
        monkeypatch.setattr(vecgpu.VecEnv, "step", step)
        monkeypatch.setattr(ppo.PPO, "__init__", with_graphs)
        monkeypatch.setattr(Graph, "replays", 0)

    return start


SIZES = {"learner": "torch", "num_envs": 16, "steps": 16 * 16 * 12, "epochs": 1}


@pytest.mark.parametrize("env", [envs.Hover, envs.Queue, envs.Errand])
@pytest.mark.slow
def test_replays_give_the_same_run(use_graphs, env, monkeypatch):
    monkeypatch.setattr("vecgpu.training.settings._UPDATES_AT_FULL_RATE", 3)
    eager = train(env, **SIZES)
    use_graphs()
    replayed = train(env, **SIZES)
    assert Graph.replays == 2 * 11
    assert_same_weights(replayed, eager)
    assert replayed.history["returns"][-1] == eager.history["returns"][-1]


def test_the_update_of_a_game_replays_with_fixed_shapes(use_graphs):
    keywords = SIZES | {"opponent": "random", "vectorization_mode": "sync", "steps": 1024}
    eager = train(Nim, **keywords)["player_0"]
    use_graphs()
    replayed = train(Nim, **keywords)["player_0"]
    assert Graph.replays == 3
    for name, values in replayed._weights.items():
        assert values == pytest.approx(eager._weights[name], abs=1e-5)


def test_an_env_that_refuses_the_capture_is_stepped_as_usual(use_graphs, monkeypatch):
    eager, usual = train(envs.Hover, **SIZES), vecgpu.VecEnv.step
    use_graphs()

    def step(self, actions):
        if Graph.recording:
            raise CannotCapture("it reads a config")
        return usual(self, actions)

    monkeypatch.setattr(vecgpu.VecEnv, "step", step)
    assert_same_weights(train(envs.Hover, **SIZES), eager)
    assert Graph.replays == 11


@pytest.mark.cuda
@pytest.mark.parametrize("env", ["CartPole-v1", envs.Hover, envs.Queue, envs.Errand])
def test_real_graphs_give_the_same_run(env):
    graphed, eager = (train(env, device="cuda", cuda_graphs=x, **SIZES) for x in (True, False))
    for name, values in graphed._weights.items():
        assert values == pytest.approx(eager._weights[name], abs=1e-4)


@pytest.mark.cuda
def test_real_graphs_give_the_same_game():
    keywords = SIZES | {"opponent": "random", "vectorization_mode": "sync", "device": "cuda"}
    graphed, eager = (train(Nim, cuda_graphs=x, **keywords)["player_0"] for x in (True, False))
    for name, values in graphed._weights.items():
        assert values == pytest.approx(eager._weights[name], abs=1e-4)


@pytest.mark.cuda
def test_cartpole_is_solved_on_a_gpu_and_resumes(tmp_path, monkeypatch):
    # A machine for `make gpu` need not have these two.
    monkeypatch.setitem(sys.modules, "tensorboardX", mock.MagicMock())
    monkeypatch.setattr("vecgpu.training.run_folder.draw_curve", lambda *_: None)
    train("CartPole-v1", steps=10_000, device="cuda", run_dir=tmp_path)
    policy = train("CartPole-v1", device="cuda", run_dir=tmp_path)
    assert vecgpu.evaluate(policy, "CartPole-v1", seed=0).returns.mean() > 450
