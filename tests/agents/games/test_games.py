"""Unchanged PettingZoo classes are kernels with no exits, and play whole games as in Python."""

import runpy

import numpy as np
import pygame
import pytest
from gymnasium.vector import AutoresetMode
from pettingzoo.classic import connect_four_v3, rps_v2, tictactoe_v3
from pettingzoo.utils import aec_to_parallel

import vecgpu
from tests.agents.games import envs as own
from tests.agents.pool.oracle import follow
from tests.agents.turns_oracle import follow_turns
from tests.cuda.test_nvrtc import compiled_text
from tests.parity import assert_same
from tests.scripts import ROOT, run
from vecgpu.api.checking import kernel_engine_of

Skirmish = runpy.run_path(str(ROOT / "examples/skirmish.py"))["Skirmish"]
WORLDS = 19  # which fill the lanes, and leave some over


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_only_kernel(envs):
    assert envs.vectorization_mode == "kernel"
    engine = kernel_engine_of(envs)
    assert engine.recompiler.kernel.program.exits == []
    assert not engine.exits.tally and not engine.router.detour


def play(envs, factory, steps=70):
    """One move in ten may be illegal."""
    if envs.takes_turns:
        assert follow_turns(envs, factory, steps, illegal=0.1)["games"] >= envs.num_envs
    else:
        plain = (lambda: aec_to_parallel(factory())) if factory is rps_v2.env else factory
        assert follow(envs, plain, steps, has_state=False) >= envs.num_envs
    assert_only_kernel(envs)


@pytest.mark.parametrize(
    "factory",
    [
        connect_four_v3.env,
        Skirmish,
        own.Removing,
        *map(slow, (own.Returning, tictactoe_v3.env, rps_v2.env, own.duel)),
        *map(slow, (own.Shuffling, own.Numbered, own.removing_in_turns)),
    ],
)
def test_whole_games_equal_pettingzoo(factory):
    with vecgpu.make_parallel_vec(factory, WORLDS) as envs:
        play(envs, factory)


@pytest.mark.slow
@pytest.mark.parametrize("factory", [connect_four_v3.env, rps_v2.parallel_env, Skirmish, own.duel])
def test_cuda_takes_them_by_default(stand_in, factory):
    """NVRTC compiles the text, and the stand-in for CuPy runs it on the host."""
    keywords = {"device": "cuda", "output": "numpy", "autoreset_mode": AutoresetMode.SAME_STEP}
    with vecgpu.make_parallel_vec(factory, 4, **keywords) as envs:
        play(envs, factory)
        cubin, _ = compiled_text(kernel_engine_of(envs).recompiler.kernel.source.text, "sm_90")
    assert cubin.startswith(b"\x7fELF")


@pytest.mark.cuda
@pytest.mark.parametrize("factory", [connect_four_v3.env, Skirmish, own.duel])
def test_whole_games_on_a_gpu(factory):
    with vecgpu.make_parallel_vec(factory, WORLDS, device="cuda", output="numpy") as envs:
        play(envs, factory)


def test_a_short_stack_of_observations_does_not_keep_a_world_from_the_lanes():
    with vecgpu.make_parallel_vec(Skirmish, WORLDS) as envs:
        assert "env_step_lanes" in kernel_engine_of(envs).recompiler.kernel.source.own_text


def step_both(ours, theirs, steps, rng):
    for _ in range(steps):
        sizes = {agent: ours.single_action_space(agent).n for agent in ours.possible_agents}
        actions = {agent: rng.integers(n, size=ours.num_envs) for agent, n in sizes.items()}
        assert_same(ours.step(actions), theirs.step(actions))


@pytest.mark.parametrize("factory", [Skirmish, slow(own.duel), slow(rps_v2.parallel_env)])
def test_a_game_goes_to_python_and_back_after_agents_have_left(factory):
    ours, theirs = (vecgpu.make_parallel_vec(factory, 6, mode) for mode in (None, "sync"))
    rng = np.random.default_rng(0)
    with ours, theirs:
        assert_same(ours.reset(seed=1), theirs.reset(seed=1))
        for _ in range(4):
            step_both(ours, theirs, 7, rng)
            assert ours.get_attr("agents") == theirs.get_attr("agents")
            for envs in (ours, theirs):
                envs.call("action_space", envs.possible_agents[0])
        ours.load_state_dict(theirs.state_dict())
        step_both(ours, theirs, 20, rng)
        assert_only_kernel(ours)


@pytest.mark.slow
def test_a_surface_that_reset_makes_can_be_drawn_on(recwarn):
    made = (
        vecgpu.make_parallel_vec(rps_v2.parallel_env, 3, mode, render_mode="rgb_array")
        for mode in (None, "sync")
    )
    with next(made) as ours, next(made) as theirs:
        assert_same(ours.reset(seed=1), theirs.reset(seed=1))
        for _ in range(3):
            step_both(ours, theirs, 6, np.random.default_rng(0))
            assert_same(ours.render(), theirs.render())
        assert isinstance(ours.get_attr("screen")[0], pygame.Surface)


@pytest.mark.slow
def test_the_example_runs_as_a_kernel():
    assert run("examples/skirmish.py").startswith("In kernel mode")
