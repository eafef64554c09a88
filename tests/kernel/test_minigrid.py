"""MiniGrid compiles unchanged, and equals Python in its results and in its objects."""

import collections
import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest

import vecgpu
from tests.cuda.test_nvrtc import compiled
from tests.parity import assert_same

minigrid = pytest.importorskip("minigrid")
from minigrid.core.actions import Actions  # noqa: E402
from minigrid.wrappers import ImgObsWrapper  # noqa: E402

pytestmark = pytest.mark.slow

COPIES = 6
MOVES = (1, 0), (0, 1), (-1, 0), (0, -1)


def towards(env, kind):
    """The next action on a shortest way to face an object of a kind; None if it is in front."""
    start = (*map(int, env.agent_pos), int(env.agent_dir))
    pending, seen = collections.deque([(start, None)]), {start}
    while pending:
        (x, y, facing), first = pending.popleft()
        ahead = x + MOVES[facing][0], y + MOVES[facing][1]
        cell = env.grid.get(*ahead)
        if cell is not None and cell.type == kind:
            return first
        options = {Actions.left: (x, y, (facing - 1) % 4), Actions.right: (x, y, (facing + 1) % 4)}
        if cell is None or (cell.type == "door" and cell.is_open):
            options[Actions.forward] = (*ahead, facing)
        for action, place in options.items():
            if place not in seen:
                seen.add(place)
                pending.append((place, action if first is None else first))
    return Actions.done


def expert(env):
    is_shut = any(x is not None and x.type == "door" and not x.is_open for x in env.grid.grid)
    if is_shut and env.carrying is None:
        kind, then = "key", Actions.pickup
    else:
        kind, then = ("door", Actions.toggle) if is_shut else ("goal", Actions.forward)
    action = towards(env, kind)
    return then if action is None else action


def described(grid, carrying):
    """Each object's class and fields, with their types, and which places hold one object."""
    things = [*grid.grid, carrying]
    places = [[id(x) for x in things].index(id(x)) for x in things]
    return places, [x and (type(x), repr(sorted(vars(x).items()))) for x in things]


def assert_same_state(ours, theirs):
    for name in ("agent_pos", "agent_dir", "step_count", "mission"):
        assert repr(ours.get_attr(name)) == repr(theirs.get_attr(name))
    mine, other = (
        list(map(described, envs.get_attr("grid"), envs.get_attr("carrying")))
        for envs in (ours, theirs)
    )
    assert mine == other
    assert_same(ours.render(), theirs.render())


@pytest.mark.parametrize(
    "name",
    [
        "Empty-8x8",
        "Empty-Random-5x5",
        "DoorKey-5x5",
        "DoorKey-8x8",
        "FourRooms",
        "LavaCrossingS9N1",
    ],
)
def test_minigrid_is_a_kernel_that_equals_python(name):
    name, keywords = f"MiniGrid-{name}-v0", {"render_mode": "rgb_array", "tile_size": 4}
    theirs = gym.make_vec(name, COPIES, "sync", wrappers=[ImgObsWrapper], **keywords)
    rng, seen = np.random.default_rng(0), collections.Counter()
    with vecgpu.make_vec(name, COPIES, wrappers=[ImgObsWrapper], **keywords) as ours:
        assert_same(ours.reset(seed=3), theirs.reset(seed=3))
        program = ours._engine.recompiler.kernel.program
        for step in range(400):
            envs = [env.unwrapped for env in theirs.envs]
            planned = np.array([expert(env) for env in envs])
            # From one copy that always knows what to do, to one that never does.
            is_random = rng.random(COPIES) < np.linspace(0, 1, COPIES)
            actions = np.where(is_random, rng.integers(7, size=COPIES), planned)
            held = [env.carrying for env in envs]
            expected = theirs.step(actions)
            assert_same(ours.step(actions), expected, where=f"step {step}")
            seen["goals"] += (expected[1] > 0).sum()
            seen["deaths"] += (expected[2] & (expected[1] == 0)).sum()
            for env, action, before in zip(envs, actions, held, strict=True):
                seen["drops"] += action == Actions.drop and before is not env.carrying
            if step % 67 == 66:
                assert_same_state(ours, theirs)
        assert ours.vectorization_mode == "kernel"
        assert not program.exits
        assert ours._engine.recompiler.kernel.program is program
        assert seen["goals"] > 10
        assert seen["drops"] or "DoorKey" not in name
        assert seen["deaths"] or "Lava" not in name

        with pickle.loads(pickle.dumps(ours)) as restored:
            assert_same_state(restored, theirs)
            assert_same(restored.step(actions), copy.deepcopy(theirs).step(actions))


def test_nvrtc_compiles_minigrid():
    def make():
        return ImgObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0"))

    assert compiled(make, "float64", "sm_90")[0].startswith(b"\x7fELF")
