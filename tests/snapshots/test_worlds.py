"""Snapshots of many agents, between a kernel and Python."""

from pathlib import Path

import numpy as np
import pytest

import vecgpu
from tests.parity import assert_same
from tests.snapshots.envs import Walkers
from vecgpu.envs import mpe


def play(envs, steps=9):
    spaces = {agent: envs.action_space(agent) for agent in envs.possible_agents}
    for seed, space in enumerate(spaces.values()):
        space.seed(seed)
    actions = ({agent: x.sample() for agent, x in spaces.items()} for _ in range(steps))
    return [({x: y.copy() for x, y in envs.alive.items()}, envs.step(a)[:4]) for a in actions]


def make(id, mode, steps=None, **keywords):
    envs = vecgpu.make_parallel_vec(id, 2, mode, precision="exact", **keywords)
    if steps is not None:
        envs.reset(seed=0)
        play(envs, steps)
    return envs


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("modes", [("kernel", "sync"), ("sync", "kernel")])
@pytest.mark.parametrize("steps", [0, 3, 6])
def test_worlds_go_on_in_the_other_engine(modes, steps, autoreset_mode):
    keywords = {"max_episode_steps": 6, "autoreset_mode": autoreset_mode}
    source, target = make(Walkers, modes[0], steps, **keywords), make(Walkers, modes[1], **keywords)
    target.load_state_dict(source.state_dict())
    again = {"reset_mask": np.array([False, True])}
    assert_same(*((play(x, 1), x.reset(options=again)[0], play(x)) for x in (target, source)))


def test_a_local_class_and_its_new_attributes_pass_through_workers():
    class Local(Walkers):
        pass

    kernel, expected = make(Local, "kernel", 2), play(make(Local, "sync", 2))
    kernel.set_attr("label", [Path("a"), Path("b")])
    with make(Local, "async") as workers:
        workers.load_state_dict(kernel.state_dict())
        play(kernel)
        kernel.load_state_dict(workers.state_dict())
        assert_same((play(workers), play(kernel)), (expected, expected))
        assert workers.get_attr("label") == (Path("a"), Path("b"))


def test_another_class_is_refused_by_the_other_engine():
    class Other(Walkers):
        pass

    envs = make(Other, "sync", 2)
    with pytest.raises(ValueError, match="class is Walkers"):
        envs.load_state_dict(make(Walkers, "kernel", 1).state_dict())
    assert_same(play(envs), play(make(Other, "sync", 2)))


@pytest.mark.parametrize("steps", [2, 4])
@pytest.mark.parametrize("modes", [("kernel", "sync"), ("sync", "kernel")])
def test_mpe_goes_on_in_the_other_class(modes, steps):
    source = make("mpe/simple_v3", modes[0], steps, max_cycles=4)
    target = make("mpe/simple_v3", modes[1], max_cycles=4)
    target.load_state_dict(source.state_dict())
    assert_same(*((x.state(), play(x)) for x in (target, source)), tolerance=1e-5)


@pytest.mark.parametrize("id", mpe.SCENARIOS)
def test_each_scenario_is_translated_whole(id):
    """The kernel's class runs as Python here, which saves compiling each."""
    theirs, own = make(id, "sync", 3, max_cycles=6), make(mpe.SCENARIOS[id], "sync")
    own.load_state_dict(theirs._translate(theirs.state_dict(), to_mpe2=False))
    back = theirs._translate(own.state_dict(), to_mpe2=True)
    expected = theirs.state(), play(theirs)
    theirs.load_state_dict(back)
    for envs in (own, theirs):
        assert_same((envs.state(), play(envs)), expected, tolerance=1e-5)


def test_mpe2s_physics_that_a_kernel_lacks_are_refused():
    source = make("mpe/simple_v3", "sync", 1, max_cycles=4)
    source.envs[1].unwrapped.world.damping = 0.5
    with pytest.raises(ValueError, match="`damping`"):
        make("mpe/simple_v3", "kernel", max_cycles=4).load_state_dict(source.state_dict())


def test_worlds_that_have_left_their_kernel_still_pass_to_both():
    source = make(Walkers, None, 2)
    with np.errstate(all="raise"), pytest.warns(vecgpu.FallbackWarning):
        play(source, 40)
        assert source.vectorization_mode == "sync"
        snapshot, expected = source.state_dict(), play(source)
    for envs in (make(Walkers, "sync"), make(Walkers, "kernel"), source):
        envs.load_state_dict(snapshot)
        assert_same(play(envs), expected)
