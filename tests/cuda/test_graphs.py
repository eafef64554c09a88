"""A captured step is right on every replay, or it is an error."""

import importlib
import time

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import pendulum
from gymnasium.wrappers import ClipReward, FlattenObservation

import vecgpu
from tests.agents.kernels.envs import Line
from tests.array_env import envs as array_envs
from tests.conformance.engines import on_host, oracle
from tests.conformance.envs import ThreeSteps
from tests.cuda import fake_cupy
from tests.cuda.fake_driver import Device, Stream, UseAfterFree, driver
from tests.cuda.stand_in import as_tensor, start_counting, torch_stream
from tests.parity import assert_same
from vecgpu import wrappers

RULES = {"pay": 1.0}


class Paid(ThreeSteps):
    def __init__(self):
        super().__init__()
        self.bonus = 0.0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, RULES["pay"] + self.bonus, *rest


@pytest.fixture
def cupy(engine):
    return importlib.import_module("cupy")


@pytest.fixture
def stream(cupy):
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        yield stream


def started(env, mode=None, num_envs=4, **kwargs):
    settings = {"device": "cuda", "output": "cupy", "copy": False, **kwargs}
    envs = vecgpu.make_vec(env, num_envs, mode, **settings)
    envs.reset(seed=0)
    return envs


def captured(stream, step, actions):
    stream.begin_capture()
    try:
        result = step(actions)
    finally:
        graph = stream.end_capture()
    return graph, result


MAKERS = {
    "kernel": lambda **x: started(ThreeSteps, **x),
    "copying": lambda **x: started(ThreeSteps, copy=True, **x),
    "wrapped": lambda **x: wrappers.ClipReward(started(ThreeSteps, **x), -1, 1),
    "array": lambda **x: started(array_envs.ThreeSteps, library="cupy", **x),
}


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("output", ["torch", "cupy"])
def test_a_capture_on_the_other_librarys_stream_is_refused(stand_in, output, maker):
    envs, actions = MAKERS[maker](output=output), fake_cupy.zeros(4, np.int64)
    actions = as_tensor(actions) if output == "torch" else actions
    envs.step(actions)
    start_counting()
    other = Stream() if output == "torch" else torch_stream(Stream())
    with other as side, pytest.raises(RuntimeError, match="another is being captured"):
        captured(side, envs.step, actions)
    assert stand_in.log == []
    assert envs.step(actions)[0].tolist() == [[2]] * 4


def test_a_capture_on_another_gpu_is_refused(stand_in):
    envs = started(ThreeSteps, device="cuda:1")
    with Device(1):
        actions = fake_cupy.zeros(4, np.int64)
    with Stream() as side, pytest.raises(RuntimeError, match="stream of cuda:1"):
        captured(side, envs.step, actions)


def test_cupy_results_are_captured_by_torch_on_a_stream_that_both_use(stand_in):
    envs, actions = started(ThreeSteps), fake_cupy.zeros(4, np.int64)
    with Stream() as side, torch_stream(side):
        graph, result = captured(side, envs.step, actions)
    graph.launch(), graph.launch()
    assert result[0].tolist() == [[2]] * 4


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"mode": "sync"}, "runs on the host"), ({"output": "numpy"}, "torch or CuPy results")],
)
def test_a_step_that_needs_the_host_is_refused(stand_in, settings, reason):
    envs = started(ThreeSteps, **settings)
    actions = [0] * 4 if "mode" in settings else fake_cupy.zeros(4, np.int64)
    with Stream() as side, pytest.raises(RuntimeError, match=reason):
        captured(side, envs.step, actions)


class TellsTime(ThreeSteps):
    def step(self, action):
        return *super().step(action)[:4], {"now": time.monotonic()}


class GivesReasons(ThreeSteps):
    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, reward, terminated, truncated, {"reason": "on" if action else "off"}


def test_a_step_with_strings_in_its_infos_is_refused(stand_in):
    envs, actions = started(GivesReasons), fake_cupy.zeros(4, np.int64)
    envs.step(actions)
    with Stream() as side, pytest.raises(RuntimeError, match="cannot be captured"):
        captured(side, envs.step, actions)
    observations, *_, infos = envs.step(actions)
    assert observations.tolist() == [[2]] * 4 and infos["reason"].tolist() == ["off"] * 4


@pytest.mark.parametrize(("env", "value"), [(Paid, "`RULES`"), (TellsTime, "a clock")])
def test_by_default_an_env_that_reads_a_config_is_not_captured(cupy, stream, env, value):
    envs, actions = started(env), cupy.zeros(4, np.int64)
    envs.step(actions)
    with pytest.raises(RuntimeError, match=f'{value}.*vectorization_mode="kernel"'):
        captured(stream, envs.step, actions)
    envs.step(actions), envs.close()


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_the_constants_of_stock_envs_do_not_stop_a_capture(cupy, stream, env):
    ours, theirs = started(env), oracle(env)
    theirs.reset(seed=0)
    actions = np.ones_like(theirs.action_space.sample())
    on_gpu = cupy.array(actions)
    graph, result = captured(stream, ours.step, on_gpu)
    for _ in range(3):
        graph.launch()
        np.testing.assert_allclose(result[0].get(), theirs.step(actions)[0], atol=1e-5)
    ours.close()


def test_nor_do_those_of_gymnasiums_wrappers(cupy, stream):
    stock = [FlattenObservation, lambda env: ClipReward(env, 0, 0.5)]
    envs, actions = started(ThreeSteps, wrappers=stock), cupy.zeros(4, np.int64)
    graph, result = captured(stream, envs.step, actions)
    graph.launch()
    assert result[1].tolist() == [0.5] * 4
    envs.close()


@pytest.mark.parametrize("is_noticed_first", [True, False])
def test_a_replay_after_such_a_constant_has_changed_is_an_error(
    cupy, stream, monkeypatch, is_noticed_first
):
    envs, actions = started("Pendulum-v1"), cupy.zeros((4, 1), np.float32)
    graph, _ = captured(stream, envs.step, actions)
    graph.launch(), envs.synchronize()
    monkeypatch.setattr(pendulum, "DEFAULT_Y", 0.5)
    if is_noticed_first:
        envs.synchronize()
    graph.launch()
    with pytest.raises(RuntimeError, match="did not step" if is_noticed_first else "`DEFAULT_Y`"):
        envs.synchronize()
    envs.close()


CHANGES = {
    "config": lambda envs, patch: (patch.setitem(RULES, "pay", 2.0), envs.step([0] * 4)),
    "constant": lambda envs, patch: envs.set_attr("bonus", 2.0),
    "time limit": lambda envs, patch: envs.set_attr("_max_episode_steps", 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_graph_that_cannot_follow_a_change_steps_nothing_and_raises(
    cupy, stream, monkeypatch, change
):
    ours, theirs = started(Paid, "kernel", max_episode_steps=9), oracle(Paid, 4, 9)
    theirs.reset(seed=0)
    actions = cupy.zeros(4, np.float32)
    ours.step(actions), theirs.step([0] * 4)
    graph, _ = captured(stream, ours.step, actions)
    for envs in (ours, theirs):
        CHANGES[change](envs, monkeypatch)
    graph.launch()
    stream.synchronize()
    with pytest.raises(RuntimeError, match="did not step the env"):
        ours.step(actions)
    ours.step(actions), theirs.step([0] * 4)
    graph, result = captured(stream, ours.step, actions)
    for _ in range(3):
        graph.launch()
        for found, expected in zip(result[:4], theirs.step([0] * 4), strict=False):
            assert found.tolist() == expected.tolist()
    ours.close()


def test_a_graph_follows_numbers_that_have_become_state(cupy, stream, monkeypatch):
    envs, actions = started(Paid, "kernel"), cupy.zeros(4, np.int64)
    envs.set_attr("bonus", 2.0)
    envs.step(actions)
    graph, result = captured(stream, envs.step, actions)
    envs.set_attr("bonus", 3.0)
    graph.launch()
    assert result[1].tolist() == [4] * 4
    envs.close()


def test_replays_follow_the_settings_of_wrappers(cupy, stream):
    ours, theirs = (
        wrappers.NormalizeReward(wrappers.NormalizeObservation(started(ThreeSteps))) for _ in "ab"
    )
    actions = cupy.zeros(4, np.int64)
    for envs in (ours, theirs):
        envs.reset(seed=0), envs.step(actions)
        envs.update_running_mean = False
    graph, result = captured(stream, ours.step, actions)
    for updates, epsilon in [(False, 1e-8), (True, 1e-8), (True, 4.0), (False, 0.5)]:
        for envs in (ours, theirs):
            envs.update_running_mean, envs.epsilon, envs.env.epsilon = updates, epsilon, epsilon
        graph.launch()
        assert_same(on_host(result), on_host(theirs.step(actions)))
        assert_same(ours.statistics(), theirs.statistics())


class Choosers(Line):
    """The first has more choices than the others, and all observe a Discrete."""

    def __init__(self):
        super().__init__()
        self.action_spaces["agent_0"] = spaces.Discrete(5)
        self.observation_spaces = dict.fromkeys(self.possible_agents, spaces.Discrete(99))

    def observe(self, agent):
        return int(self.place[agent])


TALK = "mpe/simple_speaker_listener_v4"


@pytest.mark.parametrize("is_flat", [True, False])
@pytest.mark.parametrize(
    ("env", "keywords"), [(Choosers, {}), (TALK, {"continuous_actions": True})]
)
def test_a_step_of_agents_replays_without_allocating(engine, cupy, stream, env, keywords, is_flat):
    settings = {"autoreset_mode": "SameStep", "max_episode_steps": 3, **keywords}
    ours = vecgpu.make_parallel_vec(env, 3, output="cupy", copy=False, **settings)
    theirs = vecgpu.make_parallel_vec(env, 3, "sync", **settings)
    if is_flat:
        ours, theirs = ours.as_vector_env(True), theirs.as_vector_env(True)
        space = theirs.action_space
    else:
        space = spaces.Dict({agent: theirs.action_space(agent) for agent in ours.possible_agents})
    space.seed(0)
    first = space.sample()
    actions = cupy.array(first) if is_flat else {k: cupy.array(x) for k, x in first.items()}
    ours.reset(seed=0), ours.step(actions), theirs.reset(seed=0), theirs.step(first)
    driver.forget_accounts()
    graph, result = captured(stream, ours.step, actions)
    assert driver.allocations == 0
    for _ in range(5):
        sample = space.sample()
        for key, values in {None: sample}.items() if is_flat else sample.items():
            (actions if is_flat else actions[key])[...] = cupy.array(values)
        graph.launch()
        assert_same(on_host(result[0]), theirs.step(sample)[0], 1e-5)
    ours.close()


def test_what_is_allocated_in_a_capture_lasts(stand_in):
    envs = vecgpu.make_parallel_vec(Choosers, 3, output="cupy", copy=False)
    envs.reset(seed=0)
    actions = dict.fromkeys(envs.possible_agents, fake_cupy.array([1, 1, 1]))
    envs.synchronize()
    with Stream() as side:
        graph, _ = captured(side, lambda x: envs.step(x) and envs.state() is None, actions)
        graph.launch(), graph.launch()
        assert envs.step(actions)[0]["agent_3"].tolist() == [3] * 3


def test_the_stand_in_exposes_a_replay_on_freed_memory(stand_in):
    kept = fake_cupy.zeros(3)
    with Stream() as side:
        graph, _ = captured(side, lambda x: np.add(x + 1, 1, out=x), kept)
    with pytest.raises(UseAfterFree):
        graph.launch()
