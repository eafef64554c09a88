"""`MultiAgentEnv` in plain Python, and what keeps one from compiling."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ResetNeeded

import vecgpu
from tests.agents.kernels.envs import SIZES, Line, Visitors


def test_it_steps_only_within_an_episode():
    env = Line(2)
    with pytest.raises(ResetNeeded):
        env.step({})
    env.reset(seed=np.int64(1))
    for _ in range(5):
        *_, truncations, _ = env.step({"agent_0": 0, "agent_1": np.uint8(2)})
    assert (truncations, env.agents) == ({"agent_0": True, "agent_1": True}, [])
    assert env.step({}) == ({}, {}, {}, {}, {})
    with pytest.raises(ResetNeeded):
        env.step({"agent_0": 0})
    assert env.np_random_seed == 1


@pytest.mark.parametrize("actions", [{}, {"agent_1": 3}, {"agent_1": 0.5}, {"agent_1": [1, 2]}])
def test_a_bad_action_is_refused_before_any_agent_acts(actions):
    env = Line(2)
    env.reset(seed=0)
    before = env.place.copy()
    with pytest.raises(ValueError, match="agent_1"):
        env.step({"agent_0": 1, **actions})
    assert (env.place.tolist(), env.cycles) == (before.tolist(), 0)


def test_observations_are_cast_to_their_spaces():
    env = Visitors()
    observations, _ = env.reset(seed=0)
    assert all(env.observation_space(agent).contains(x) for agent, x in observations.items())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spaces.Discrete(2), spaces.Discrete(2)), "dicts from each agent's name"),
        (({"a": spaces.Discrete(2)}, {"b": spaces.Discrete(2)}), "Only one of"),
        (({"a": spaces.Discrete(2)}, {"a": spaces.Discrete(2)}, 0), "max_cycles"),
        (({"a": spaces.Discrete(2)}, {"a": spaces.Discrete(2)}, 1, "ansi"), "render_mode"),
    ],
)
def test_bad_constructor_arguments_are_explained(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        vecgpu.MultiAgentEnv(*arguments)


class Typo(Line):
    def reward(self, agent):
        return self.plaec[agent]


class WrongShape(Line):
    def observe(self, agent):
        return self.place[:3]


class KillsItself(Line):
    def act(self, agent, action):
        self.alive[agent] = False


class OwnStep(Line):
    def step(self, actions):
        return super().step(actions)


class NoOptions(Line):
    def reset_world(self):
        pass


class BareInfo(Line):
    def info(self, agent):
        return self.place[agent]


class JudgesAll(Line):
    def terminated(self, agent):
        return self.place > 1


class HidesPhase(Line):
    def reset_world(self, options):
        super().reset_world(options)
        self.reward = np.zeros(self.count)


class PaysNothing(Line):
    def reward(self, agent):
        pass


class Truncates(Line):
    def truncated(self, agent):
        return True


class Talks(Line):
    def info(self, agent):
        return {"says": repr(self.place)}


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Typo, r"in reward\n.*self\.plaec\[agent\]\n.*plaec"),
        (WrongShape, r"in observe\n.*\n.*shape \(3,\), but its space has \(2,\)"),
        (KillsItself, r"in act\n.*\n`self.alive` is read-only"),
        (NoOptions, r"in reset_world\n.*\n.*wrong arguments"),
        (BareInfo, r"in info\n.*\n`info` can hold"),
        (OwnStep, r"in step\n.*\nIt overrides `step`"),
    ],
)
def test_a_refusal_shows_the_users_line(env, message, count):
    with pytest.raises(vecgpu.CompileError, match=r'test_class\.py", line \d+, ' + message):
        vecgpu.make_parallel_vec(env, 2, "kernel", count=count)


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (JudgesAll, "ambiguous.*in copy 0"),
        (HidesPhase, "`self.reward` hides the phase"),
        (PaysNothing, "reward of 'agent_0' must be one number, not None"),
        (Truncates, "Truncates.truncated would never be called"),
    ],
)
def test_a_mistake_in_a_phase_is_named(env, message):
    def run():
        envs = vecgpu.make_parallel_vec(env, count=2)
        envs.reset()
        envs.step({"agent_0": [0], "agent_1": [0]})

    with pytest.raises((TypeError, ValueError), match=message):
        run()


def test_python_also_refuses_a_write_to_alive():
    env = KillsItself(1)
    env.reset()
    with pytest.raises(ValueError, match="read-only"):
        env.step({"agent_0": 0})


def test_an_env_that_does_not_compile_runs_as_python_and_is_constructed_once():
    built = []

    def factory():
        built.append(Talks(2))
        return built[-1]

    with pytest.warns(vecgpu.FallbackWarning, match="Talks cannot be compiled"):
        envs = vecgpu.make_parallel_vec(factory, 3)
    assert envs.vectorization_mode == "sync"
    assert list(map(type, built)) == [Talks] * 3
    assert envs.reset(seed=0)[1]["agent_0"]["says"][2] == repr(built[2].place)


def test_a_subclass_may_use_any_ordinary_private_name():
    class Private(Line):
        _report = _checked = _in_order = _set_alive = _is_time_up = None

        def __init__(self):
            super().__init__(count=2, max_cycles=5)
            self._step_limit = 2

        def step_world(self):
            self._cycles, self._alive = 9, np.zeros(2, bool)

    envs = vecgpu.make_parallel_vec(Private, 1, "sync").as_vector_env()
    envs.reset()
    assert [envs.step([0, 0])[3].all() for _ in range(5)] == [False] * 4 + [True]
    assert envs.get_attr("_step_limit") == (2, 2)
