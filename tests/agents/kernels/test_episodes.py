"""A compiled `MultiAgentEnv` against plain instances of its class."""

import pickle
from functools import partial

import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import vecgpu
from tests.agents.kernels.engines import make
from tests.agents.kernels.envs import SIZES, Line, Visitors
from tests.agents.pool.oracle import follow
from tests.conformance.engines import MODES, each_array, on_host
from tests.cuda import fake_cupy as cupy
from tests.cuda.stand_in import start_counting

sizes = pytest.mark.parametrize("count", SIZES)


def idle(envs):
    spaces = {agent: envs.action_space(agent) for agent in envs.possible_agents}
    return {agent: np.zeros(space.shape, space.dtype) for agent, space in spaces.items()}


@pytest.mark.slow_with("stand-in")
@sizes
@pytest.mark.parametrize("mode", MODES)
def test_worlds_equal_python_across_resets(engine, count, mode):
    envs = make(engine, Visitors, count=count, autoreset_mode=mode, info_space="auto")
    assert follow(envs, partial(Visitors, count), 18) >= 2 * envs.num_envs


@sizes
def test_an_agent_is_out_at_step_2_and_back_at_step_4(engine, count):
    envs = make(engine, Visitors, count=count)
    envs.reset(seed=0)
    days, alive, ends = [], [], []
    for _ in range(8):
        observations, _, terminations, truncations, _ = envs.step(idle(envs))
        days.append(observations["guest_1"]["day"][0])
        alive.append(envs.alive["guest_1"][0])
        ends.append(terminations["guest_1"][0] + 2 * truncations["guest_1"][0])
    assert days == [1, 2, 0, 4, 5, 6, 7, 0]
    assert alive == [1, 0, 0, 1, 1, 1, 0, 1]
    assert ends == [0, 1, 0, 0, 0, 0, 2, 0]


class Returns(Line):
    def terminated(self, agent):
        return agent == 1 and self.cycles == 2

    def rejoins(self, agent):
        self.total += 1
        return True


@pytest.mark.parametrize("mode", ["kernel", "sync"])
def test_max_episode_steps_is_max_cycles_even_for_an_agent_about_to_return(mode):
    envs, endless = (
        vecgpu.make_parallel_vec(Returns, 2, mode, count=2, max_episode_steps=x) for x in (3, None)
    )
    assert follow(envs, partial(Returns, 2, max_cycles=3), 8) == 4
    with pytest.raises(ValueError, match="snapshot's max_episode_steps is 3"):
        endless.load_state_dict(envs.state_dict())


def test_max_episode_steps_truncates_every_agent(engine):
    envs = make(engine, Line, count=2, max_episode_steps=3)
    assert follow(envs, partial(Line, 2, max_cycles=3), 8) == 2 * envs.num_envs


@sizes
def test_a_bad_action_names_its_agent_unless_that_is_out(engine, count):
    envs = make(engine, Visitors, count=count)
    for bad in (3, 0.5, np.nan):
        envs.reset(seed=0)
        actions = idle(envs) | {"guest_1": np.where(np.arange(19) == 4, bad, 0)}
        before = envs.state()
        with pytest.raises(ValueError, match=r"guest_1.*copy 4"):
            envs.step(actions)
        np.testing.assert_array_equal(envs.state(), before)
        envs.step(idle(envs))
        envs.step(idle(envs))
        assert envs.step(actions)[0]["guest_0"]["day"].tolist() == [3] * 19


@sizes
def test_actions_on_the_device_are_checked_there(engine, count):
    envs = make(engine, Visitors, count=count, output="cupy" if engine.is_cuda else "numpy")
    bad = idle(envs) | {"guest_1": np.where(np.arange(19) == 4, 3, 0)}
    actions = {agent: engine.cupy(values) for agent, values in bad.items()}
    envs.reset(seed=0)
    envs.step(actions)
    with pytest.raises(ValueError, match="copy 4"):
        envs.synchronize()
    envs.reset(seed=0)
    for each in (idle(envs), idle(envs), actions):
        envs.step(each)
    assert envs.get_attr("cycles") == (3,) * 19


@sizes
def test_an_agents_fault_names_its_world_and_line(engine, count):
    envs = make(engine, Visitors, count=count)
    envs.reset(seed=0)
    envs.state_arrays["money"][7, 2:3] = 100
    with pytest.raises(AssertionError, match=r"(?s)too rich.*copy 7.*envs\.py.*in act"):
        envs.step(idle(envs))
    with pytest.raises(ResetNeeded):
        envs.step(idle(envs))
    envs.reset(seed=0)
    assert envs.step(idle(envs))[0]["guest_0"]["day"].all()


@sizes
def test_a_masked_reset_leaves_the_other_worlds_alone(engine, count):
    envs = make(engine, Visitors, count=count, output="cupy" if engine.is_cuda else "numpy")
    envs.reset(seed=0)
    envs.state_arrays["money"][0] = 0.25
    mask = np.arange(19) == 3
    envs.reset(options={"reset_mask": mask})
    before = on_host(envs.step(idle(envs))[0])
    after = on_host(envs.reset(options={"reset_mask": mask})[0])
    assert before["guest_0"]["purse"][0, 0, 0] == 0.25
    assert after["guest_2"]["day"].tolist() == (~mask).tolist()
    for one, other in zip(each_array(before), each_array(after), strict=True):
        np.testing.assert_array_equal(one[~mask], other[~mask])


def test_reset_options_reach_reset_world(engine):
    envs, single = make(engine, Visitors, count=11), Visitors(11)
    observations, infos = envs.reset(seed=5, options={"luck": 7.0})
    expected, _ = single.reset(seed=5, options={"luck": 7.0})
    np.testing.assert_array_equal(observations["guest_1"]["purse"][0], expected["guest_1"]["purse"])
    assert infos["guest_1"]["content"].all()
    assert not infos["guest_0"]
    actions = idle(envs)
    reward = single.step({agent: values[0] for agent, values in actions.items()})[1]["guest_1"]
    assert envs.step(actions)[1]["guest_1"][0] == reward


def test_results_are_never_overwritten_unless_copy_is_false():
    for copy in (True, False):
        envs = vecgpu.make_parallel_vec(Visitors, 9000, copy=copy, autoreset_mode="SameStep")
        envs.reset(seed=0)
        first = each_array([envs.step(idle(envs))[:4], envs.alive])
        second = each_array([envs.step(idle(envs))[:4], envs.alive])
        assert {np.shares_memory(*pair) for pair in zip(first, second, strict=True)} == {not copy}
        assert (first[1] == (1 if copy else 2)).all()


def test_attributes_are_read_and_set_by_world():
    envs = vecgpu.make_parallel_vec(Visitors, 3, count=11)
    envs.reset(seed=0)
    envs.set_attr("wage", [0.0, 1.0, 2.0])
    before = envs.state()[:, 0]
    envs.step(idle(envs) | {"guest_0": [1, 1, 1]})
    np.testing.assert_allclose(envs.state()[:, 0] - before, [0, 1, 2])
    envs.step(idle(envs))
    assert envs.get_attr("agents") == ([f"guest_{k}" for k in range(11) if k != 1],) * 3
    assert envs.call("action_space", "guest_1") == (envs.single_action_space("guest_1"),) * 3


def test_a_state_that_does_not_compile_runs_as_python():
    class Described(Line):
        def state(self):
            return np.array([len(f"{self.cycles:b}"), self.place[0]])

    assert follow(vecgpu.make_parallel_vec(Described, 3, "kernel"), Described, 9)


@sizes
def test_a_snapshot_replays_with_its_pending_resets(engine, count):
    envs, other = (make(engine, Visitors, count=count) for _ in range(2))
    envs.reset(seed=0)
    for _ in range(2):
        envs.step(idle(envs))
    other.load_state_dict(pickle.loads(pickle.dumps(envs.state_dict())))
    assert not other.alive["guest_1"].any()
    for _ in range(8):
        results = [each_array([*x.step(idle(x)), x.alive, x.state()]) for x in (envs, other)]
        for pair in zip(*results, strict=True):
            np.testing.assert_array_equal(*pair)


@sizes
def test_a_step_on_the_device_neither_waits_nor_transfers(stand_in, count):
    envs = vecgpu.make_parallel_vec(Visitors, 3, count=count, device="cuda", output="cupy")
    envs.reset(seed=0)
    actions = {agent: cupy.array(values) for agent, values in idle(envs).items()}
    start_counting()
    for _ in range(9):
        envs.step(actions)
        envs.state()
    queued = [name for name, _ in stand_in.log]
    # To stack many arrays CuPy queues an upload of their addresses, which nothing waits for.
    assert "download" not in queued and queued.count("upload") <= 9 * (count > 8)
    assert (queued.count("vg_step"), stand_in.waits) == (9, 0)
    envs.close()
