"""Games of turns on every engine, against plain loops over PettingZoo's `AECEnv`."""

import copy
import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.classic import rps_v2, tictactoe_v3

import vecgpu
from tests.agents.turns_oracle import follow_turns
from tests.conformance.engines import CUDA_ENGINES, MODES, Engine, engine_fixture, on_host
from tests.parity import assert_same

PYTHON = [
    Engine("sync", "sync"),
    Engine("async", "async", keywords={"num_workers": 2}),
    Engine("ray", "ray", keywords={"num_workers": 2}),
]
engine = engine_fixture([*PYTHON, Engine("cpu", "kernel"), *CUDA_ENGINES])
local = engine_fixture([PYTHON[0], Engine("cpu", None)])


class Dice(AECEnv):
    """Three players add one to three to a roll. Whoever passes ten is out, and pays the others.

    One that is out takes its last step only when its turn comes again.
    """

    metadata = {"name": "dice"}
    render_mode = None
    possible_agents = ["ann", "bo", "cy"]

    def __init__(self, retires=True):
        self.retires, self.rng = retires, np.random.default_rng(0)
        self.seen, self.moves = spaces.Box(0, 20, (2,), np.int64), spaces.Discrete(3)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.totals = self.possible_agents[:], np.zeros(3, np.int64)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {"roll": 0} for agent in self.agents}
        self.agent_selection = self.agents[self.rng.integers(3)]

    def observe(self, agent):
        return np.array([self.totals[self.possible_agents.index(agent)], len(self.agents)])

    def state(self):
        return self.totals.copy()

    def step(self, action):
        agent = self.agent_selection
        at = self.possible_agents.index(agent)
        if not self.terminations[agent]:
            self.infos[agent] = {"roll": int(self.rng.integers(4))}
            self.totals[at] += self.infos[agent]["roll"] + action + 1
            self.terminations[agent] = is_out = bool(self.totals[at] > 10)
            self.rewards = {a: -2.0 * is_out if a == agent else 1.0 * is_out for a in self.agents}
            self._accumulate_rewards()
        elif self.retires:
            self._was_dead_step(action)
        else:
            return
        for later in (3, 2, 1):
            if self.possible_agents[(at + later) % 3] in self.agents:
                self.agent_selection = self.possible_agents[(at + later) % 3]


class Heirs(Dice):
    """The last steps of ann and bo pay those who are left. That of cy leaves old rewards."""

    def _was_dead_step(self, action):
        agent, old = self.agent_selection, dict(self.rewards)
        super()._was_dead_step(action)
        for heir in self.agents:
            self.rewards[heir] = old[heir] if agent == "cy" else 4.0
        if agent != "cy":
            self._accumulate_rewards()


def make(engine, env=Dice, num_envs=5, **kwargs):
    kwargs = {"device": engine.device, "output": "numpy", **engine.keywords, **kwargs}
    engine.made.append(vecgpu.make_parallel_vec(env, num_envs, engine.mode, **kwargs))
    assert engine.made[-1].vectorization_mode == (engine.mode or "kernel")
    return engine.made[-1]


def everyone(envs, action):
    return dict.fromkeys(envs.possible_agents, np.full(envs.num_envs, action))


def play(envs, steps=12):
    return [on_host((envs.step(everyone(envs, at % 3)), envs.alive)) for at in range(steps)]


@pytest.mark.parametrize("mode", MODES)
def test_whole_games_equal_a_plain_loop(engine, mode):
    counts = follow_turns(make(engine, autoreset_mode=mode), Dice, 40, pauses=0.2)
    assert counts["games"] >= 5 and counts["early exits"] >= 10


@pytest.mark.parametrize("mode", MODES)
def test_an_illegal_move_does_what_the_env_does(mode):
    envs = vecgpu.make_parallel_vec("classic/tictactoe-v3", 4, "sync", autoreset_mode=mode)
    assert follow_turns(envs, tictactoe_v3.env, 30, illegal=0.3)["truncations"]


def test_rewards_of_dead_steps_count_once(local):
    assert follow_turns(make(local, Heirs), Heirs, 30, pauses=0.1)["early exits"]


def test_a_parallelizable_env_still_moves_all_agents_at_once():
    envs = vecgpu.make_parallel_vec(rps_v2.env, 2, "sync")
    envs.reset(seed=0)
    assert not envs.takes_turns and all(alive.all() for alive in envs.alive.values())
    with pytest.raises(ValueError, match="Only a game of turns"):
        envs.step(everyone(envs, 0), paused=[True, False])


def test_the_time_limit_counts_moves_and_truncates_everyone(local):
    envs = make(local, num_envs=2, max_episode_steps=2)
    envs.reset(seed=0)
    for paused in ([False, True], [False, False]):
        observations, _, terminations, truncations, _ = envs.step(everyone(envs, 0), paused)
    for at, agent in enumerate(envs.possible_agents):
        assert truncations[agent].tolist() == [True, False] and not terminations[agent].any()
        assert observations[agent][0].tolist() == [envs.state()[0, at], 3]
    assert sum(envs.alive.values()).tolist() == [0, 1]


def test_only_the_movers_action_is_needed_or_checked(local):
    envs = make(local, num_envs=1)
    envs.reset(seed=0)
    (mover,) = (agent for agent, alive in envs.alive.items() if alive[0])
    with pytest.raises(ValueError, match=mover):
        envs.step({mover: [3]})
    with pytest.raises(ValueError, match=f"lacks '{mover}'"):
        envs.step({})
    for bad in ([1], [True, False], True):
        with pytest.raises(ValueError, match="one bool for each world"):
            envs.step({mover: [0]}, paused=bad)
    envs.step({}, paused=torch.tensor([True]))
    assert not envs.state().any()
    envs.step({mover: [0]})
    assert envs.state().any() and not envs.alive[mover][0]


def test_the_flat_view_has_the_same_moves_and_pauses(local):
    envs, flat = make(local), make(local).as_vector_env()
    envs.reset(seed=1), flat.reset(seed=1)
    assert flat.takes_turns
    for step in range(15):
        paused = np.arange(5) == step % 5
        ours = flat.step(np.where(flat.alive, step % 3, -7), paused=paused)
        for rows, by_agent in zip(
            ours[:4], envs.step(everyone(envs, step % 3), paused), strict=False
        ):
            assert_same(rows, np.stack([*by_agent.values()], 1).reshape(rows.shape))


@pytest.mark.parametrize("modes", [(None, "sync"), ("sync", None), (None, None)])
def test_a_snapshot_passes_between_a_kernel_and_python(modes):
    source, target = (vecgpu.make_parallel_vec(Dice, 5, x, max_episode_steps=9) for x in modes)
    source.reset(seed=0), play(source, 7)
    target.load_state_dict(source.state_dict())
    others = [target, copy.deepcopy(source), pickle.loads(pickle.dumps(source))]
    expected = play(source)
    for other in others:
        assert_same(play(other), expected)
        assert other.vectorization_mode == ((modes[1] if other is target else modes[0]) or "kernel")


def test_a_kernels_state_has_the_envs_own_names():
    envs, python = (vecgpu.make_parallel_vec(Dice, 3, mode) for mode in (None, "sync"))
    for each in (envs, python):
        each.reset(seed=0), play(each, 4)
        each.set_attr("totals", [np.full(3, n) for n in (1, 5, 9)])
    assert envs.state_arrays["totals"].tolist() == [[n] * 3 for n in (1, 5, 9)]
    assert envs.state_arrays["rewards['bo']"].shape == (3,)
    for name in ("agent_selection", "agents", "metadata", "retires"):
        assert envs.get_attr(name) == python.get_attr(name)
    assert envs.apply(type) == (Dice,) * 3
    with pytest.raises(AttributeError):
        envs.get_attr("_elapsed")
    assert_same(play(envs), play(python))
    assert envs.vectorization_mode == "kernel"


def test_a_game_that_never_retires_an_agent_is_an_error(local):
    envs = make(local, retires=False)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match="_was_dead_step"):
        play(envs, 30)


class Chatty(Dice):
    def step(self, action):
        if self.totals.sum() == 7:
            self.infos[self.possible_agents[0]]["note"] = oct(hash(7.5))
            print("seven", self.agent_selection)
        super().step(action)


@pytest.mark.parametrize("mode", MODES[:2])
def test_lines_that_need_python_run_there(mode, capsys):
    envs, python = (
        vecgpu.make_parallel_vec(Chatty, 19, x, autoreset_mode=mode) for x in (None, "sync")
    )
    results = []
    for each in (envs, python):
        each.reset(seed=0)
        results.append(([x[0][:4] for x in play(each, 25)], capsys.readouterr().out))
    assert_same(*results)
    assert results[0][1] and envs.vectorization_mode == "kernel"
    assert follow_turns(envs, Chatty, 25)["games"]
