"""Whatever Gymnasium can vectorise works as Python."""

import copy
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import vecgpu
from tests.parity import assert_same, run_side_by_side


class Word(gym.Space):
    """A space that Gymnasium knows nothing about."""

    def sample(self, mask=None):
        return "ab"[self.np_random.integers(2)]

    def __eq__(self, other):
        return isinstance(other, Word)


BOX = spaces.Box(0, 1, (2,))
SPACES = [
    spaces.Box(-1, 1, (2, 3), np.float16),
    spaces.Box(0, 255, (), np.uint8),
    spaces.Box(0, 1, (2,), bool),
    spaces.Box(0, 1, (0,)),
    spaces.Discrete(3, start=-5),
    spaces.MultiDiscrete([[2, 3], [4, 5]], np.int8),
    spaces.MultiBinary([2, 2]),
    spaces.Text(5),
    spaces.Sequence(BOX),
    spaces.Sequence(BOX, stack=True),
    spaces.Graph(BOX, spaces.Discrete(2)),
    spaces.OneOf([BOX, spaces.Discrete(2)]),
    Word(),
    spaces.Dict(box=BOX, pair=spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])),
    spaces.Dict(OrderedDict([(2, spaces.Text(3)), (1, spaces.Tuple([BOX]))])),
    spaces.Tuple([spaces.Text(3), BOX]),
]


class Mirror(gym.Env):
    def __init__(self, space):
        self.observation_space, self.action_space = copy.deepcopy(space), space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(99)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return action, 1, bool(self.np_random.random() < 0.3), False, {}


class Scripted(gym.Env):
    """Returns what it is told to."""

    action_space = spaces.Discrete(2)

    def __init__(self, observation=(0, 0), reward=0, ends=False, info=None, space=BOX):
        self.observation_space = space
        self.result = observation, reward, ends, False, info

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.result


def one_step(*scripts, **kwargs):
    factories = [lambda script=script: Scripted(**script) for script in scripts]
    envs = vecgpu.make_vec(factories, vectorization_mode="sync", **kwargs)
    envs.reset()
    return envs.step([0] * len(scripts))


def infos_of(*infos, **kwargs):
    return one_step(*({"info": info} for info in infos), **kwargs)[4]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_every_space_works_for_observations_and_actions(space, mode):
    ours = vecgpu.make_vec(Mirror, 3, "sync", space=space, autoreset_mode=mode)
    theirs = SyncVectorEnv([lambda: Mirror(space)] * 3, autoreset_mode=mode)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert run_side_by_side(ours, theirs, 12)[0] > 0


@pytest.mark.parametrize("id", ["FrozenLake-v1", "Blackjack-v1", "CliffWalking-v1", "Taxi"])
@pytest.mark.filterwarnings("ignore:.*latest version")
def test_gymnasiums_toy_text_envs_match(id):
    theirs = gym.make_vec(id, 1, "sync", max_episode_steps=9)
    ours = vecgpu.make_vec(id, 1, "sync", max_episode_steps=9)
    actions = np.random.default_rng(0).integers(2, size=(30, 1))
    assert_same(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    for action in actions:
        (*found, infos), (*expected, their_infos) = ours.step(action), theirs.step(action)
        assert_same(found, expected)
        np.testing.assert_equal(infos, their_infos)


def test_wrappers_apply_to_each_copy_and_bring_a_fallback():
    wrappers = [gym.wrappers.TimeAwareObservation, lambda env: gym.wrappers.ClipReward(env, 0, 0.5)]
    with pytest.warns(vecgpu.FallbackWarning, match="wrappers such as `ClipReward`"):
        ours = vecgpu.make_vec("CartPole-v1", 3, wrappers=wrappers)
    theirs = gym.make_vec("CartPole-v1", 3, "sync", wrappers=wrappers)
    assert run_side_by_side(ours, theirs, 60)[0] > 0


@pytest.mark.parametrize("mode", ["different", (spaces.Box(0, 9, (2, 2)), spaces.Box(0, 9, (2,)))])
def test_observation_mode_admits_different_bounds(mode):
    factories = [lambda high=high: Scripted(space=spaces.Box(0, high, (2,))) for high in (1, 2)]
    ours = vecgpu.make_vec(factories, 2, "sync", {"observation_mode": mode})
    theirs = SyncVectorEnv(factories, observation_mode=mode)
    assert ours.observation_space == theirs.observation_space
    assert ours.single_observation_space == theirs.single_observation_space
    with pytest.raises(RuntimeError, match=r"Copy 1 observes.*observation_mode"):
        vecgpu.make_vec(factories, 2, "sync")


def test_call_and_render_reach_every_copy():
    ours, theirs = (
        make("FrozenLake-v1", 2, "sync", render_mode="ansi")
        for make in (vecgpu.make_vec, gym.make_vec)
    )
    ours.reset(seed=0), theirs.reset(seed=0)
    assert (ours.render_mode, ours.render()) == ("ansi", theirs.render())
    assert ours.call("step", 1) == theirs.call("step", 1)
    assert [x.random() for x in ours.np_random] == [x.random() for x in theirs.np_random]
    with pytest.raises(AttributeError, match=r"nothing.*copy 0"):
        ours.get_attr("nothing")
    with pytest.raises(ValueError, match="`3` values for 2"):
        ours.set_attr("s", [1, 2, 3])


@pytest.mark.parametrize(
    "values",
    [
        (25, 24.6),
        (True, 2),
        (np.float32(0.5), 0.1),
        (np.uint8(200), -1),
        (2**60 + 1, 0.5),
        (0.5, 2**60 + 1),
        (0.5, -(2**63)),
        (-1, np.uint64(2**64 - 1)),
        (1, 2**70),
        (1, None),
        (1, "one"),
        (1, {"a": 1}),
        ({"a": {"b": 1}}, 1),
        ([1, 2], [3]),
    ],
    ids=str,
)
def test_an_info_widens_rather_than_lose_a_value(values):
    infos = infos_of(*({"key": value} for value in values))
    assert list(map(plain, infos["key"].tolist())) == list(map(plain, values))


def plain(value):
    return value.item() if isinstance(value, np.generic) else value


def test_ragged_arrays_travel_as_objects():
    infos = infos_of({"key": np.ones(2)}, {}, {"key": np.zeros(3)})
    assert_same(infos["key"], [np.ones(2), None, np.zeros(3)])


def test_missing_infos_are_masked():
    infos = infos_of(None, {"word": "end"}, {"score": 2, "empty": {}})
    assert {key: value.tolist() for key, value in infos.items() if key != "empty"} == {
        **{"word": [None, "end", None], "_word": [False, True, False]},
        **{"score": [0, 0, 2], "_score": [False, False, True], "_empty": [False, False, True]},
    }


class Reuser(Scripted):
    def __init__(self):
        super().__init__(space=spaces.Sequence(spaces.Discrete(9), stack=True))
        self.cells, self.info = np.zeros(1, int), {"list": [], "nested": {}}

    def reset(self, *, seed=None, options=None):
        return self.fill(0), self.info

    def step(self, action):
        return self.fill(1), 0, action, False, self.info

    def fill(self, value):
        self.cells[:] = self.info["list"][:] = [value]
        self.info["nested"]["value"] = value
        return self.cells


def test_an_env_may_reuse_its_containers():
    envs = vecgpu.make_vec(Reuser, 1, "sync", autoreset_mode=AutoresetMode.SAME_STEP)
    first_observations, first_infos = envs.reset()
    infos = envs.step([1])[4]
    assert (infos["final_obs"][0].tolist(), infos["final_info"]["list"][0]) == ([1], [1])
    assert infos["final_info"]["nested"]["value"].tolist() == [1]
    envs.step([0])
    assert (first_observations[0].tolist(), first_infos["list"][0]) == ([0], [0])


def test_rewards_and_flags_may_be_arrays_or_tensors():
    rewards = np.array([0.5]), torch.tensor(1.5, requires_grad=True), np.float16(2), True
    ends = np.array([True]), torch.tensor(False), 1, None
    result = one_step(*({"reward": r, "ends": e} for r, e in zip(rewards, ends, strict=True)))
    assert_same(result[1:3], (np.array([0.5, 1.5, 2, 1]), np.array([True, False, True, False])))


@pytest.mark.usefixtures("stand_in")
def test_tensors_and_gpu_arrays_become_plain_values_at_any_depth():
    from tests.cuda import fake_cupy

    grid = torch.ones(42, 42, 2, requires_grad=True)
    space = spaces.Dict({1: spaces.Box(0, 1, (42, 42, 2)), 2: BOX, 3: BOX})
    objects = np.empty(2, object)
    objects[0], objects[1] = grid[0, 0, 0], fake_cupy.array(np.float32(1))
    observation = {1: grid, 2: fake_cupy.array(np.ones(2)), 3: objects}
    info = {7: observation, "list": [grid[0, 0]]}
    result = one_step(*[{"observation": observation, "info": info, "space": space}] * 2)
    ones = {key: np.ones((2, *part.shape), np.float32) for key, part in space.items()}
    assert_same(result[0], ones)
    assert_same(result[4][7][1], ones[1])
    assert_same(result[4]["list"], [[ones[2][0]]] * 2)
    assert not any(map(torch.is_tensor, result[4][7][3][0]))


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ({"observation": np.zeros(1, np.float32)}, ValueError, r"\(1,\).*\(2,\)"),
        ({"observation": None}, ValueError, r"shape \(\)"),
        ({"observation": ["a", "b"]}, TypeError, "dtype"),
        ({"reward": np.zeros(2)}, ValueError, "reward must be one number"),
        ({"reward": None}, ValueError, "reward must be one number"),
        ({"ends": "no"}, ValueError, "terminated flag must be one number"),
        ({"info": []}, TypeError, "info must be a dict"),
    ],
)
def test_a_malformed_result_names_its_copy(script, error, message):
    with pytest.raises(error, match=rf"{message}.*copy 1"):
        one_step({}, script)


def test_an_exception_keeps_its_arguments_and_gains_a_note():
    class Failing(Scripted):
        def step(self, action):
            raise KeyError(("cell", 3))

    envs = vecgpu.make_vec([Scripted, Failing], vectorization_mode="sync")
    envs.reset()
    with pytest.raises(KeyError) as caught:
        envs.step([0, 0])
    assert caught.value.args == (("cell", 3),)
    assert caught.value.__notes__ == ["in copy 1 of the vector env"]


def test_close_reaches_every_copy_even_if_one_raises():
    closed = []

    class Stubborn(Scripted):
        def close(self):
            closed.append(self)
            raise OSError("stuck")

    envs = vecgpu.make_vec(Stubborn, 3, "sync")
    with pytest.raises(OSError, match="stuck"):
        envs.close()
    assert len(closed) == 3


def test_copies_must_share_an_action_space():
    factories = [lambda n=n: Mirror(spaces.Discrete(n)) for n in (2, 3)]
    with pytest.raises(RuntimeError, match=r"Copy 1 acts in Discrete\(3\)"):
        vecgpu.make_vec(factories, 2, "sync", {"observation_mode": "different"})
