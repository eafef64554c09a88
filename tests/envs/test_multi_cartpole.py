from functools import partial

import gymnasium
import numpy as np
import pytest
from pettingzoo.env_registry.exceptions import PettingZooRegistryError

import vecgpu
from tests.agents.kernels.engines import make
from tests.agents.pool.oracle import follow
from vecgpu.envs.multi_cartpole import MultiCartPole

pytestmark = pytest.mark.optimised

ID = "vecgpu/MultiCartPole-v0"


@pytest.mark.slow_with("stand-in")
@pytest.mark.parametrize("count", [2, 40])
def test_the_kernel_equals_python(engine, count):
    envs = make(engine, ID, 19 if count == 2 else 2, num_agents=count)
    assert follow(envs, partial(MultiCartPole, count), 90, tolerance=1e-6) >= envs.num_envs


def test_each_pole_is_a_cartpole_and_falls_in_its_own_time():
    env, generator = MultiCartPole(5), np.random.default_rng(0)
    env.reset(seed=0)
    singles = {agent: gymnasium.make("CartPole-v1").unwrapped for agent in env.agents}
    for single, pole in zip(singles.values(), env.poles, strict=True):
        single.state = pole.copy()
    falls = set()
    while env.agents:
        actions = {agent: generator.integers(2) for agent in env.agents}
        seen, rewards, terminations, *_ = env.step(actions)
        for agent, action in actions.items():
            observation, *outcome, _, _ = singles[agent].step(action)
            np.testing.assert_allclose(seen[agent], observation, atol=1e-6)
            assert [rewards[agent], terminations[agent]] == outcome
            falls |= {env.cycles} if terminations[agent] else set()
    assert len(falls) >= 3
    assert env.observation_space("agent_0") == singles["agent_0"].observation_space


@pytest.mark.slow
def test_check_takes_its_id():
    assert vecgpu.check(ID).ok
    with pytest.raises(PettingZooRegistryError, match="MultiCartPol"):
        vecgpu.check("vecgpu/MultiCartPol-v0")


def test_float32_stays_close(engine):
    envs = make(engine, ID, 2, num_agents=40, precision="float32")
    follow(envs, partial(MultiCartPole, 40), 5, tolerance=1e-4)
