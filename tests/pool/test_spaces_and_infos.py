"""Whatever Gymnasium can vectorise works as Python."""

import functools
import pickle
import subprocess
import sys
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import vecgpu
from tests.parity import assert_same, run_side_by_side
from tests.pool.envs import BOX, Mirror, Reporter, Reuser, Scripted, Word

pytestmark = pytest.mark.gymnasium_version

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


@pytest.fixture
def one_step(make):
    def step(*scripts, **kwargs):
        envs = make([functools.partial(Scripted, **script) for script in scripts], **kwargs)
        envs.reset()
        return envs.step([0] * len(scripts))

    return step


@pytest.fixture
def infos_of(one_step):
    return lambda *infos, **kwargs: one_step(*({"info": info} for info in infos), **kwargs)[4]


@pytest.mark.slow_with("async")
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_every_space_works_for_observations_and_actions(make, space, mode):
    ours = make(Mirror, 3, space=space, autoreset_mode=mode)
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


def test_wrappers_apply_to_each_copy():
    wrappers = [gym.wrappers.TimeAwareObservation, lambda env: gym.wrappers.ClipReward(env, 0, 0.5)]
    ours = vecgpu.make_vec("CartPole-v1", 3, "sync", wrappers=wrappers)
    theirs = gym.make_vec("CartPole-v1", 3, "sync", wrappers=wrappers)
    assert run_side_by_side(ours, theirs, 60)[0] > 0


@pytest.mark.parametrize("mode", ["different", (spaces.Box(0, 9, (2, 2)), spaces.Box(0, 9, (2,)))])
def test_observation_mode_admits_different_bounds(make, mode):
    factories = [lambda high=high: Scripted(space=spaces.Box(0, high, (2,))) for high in (1, 2)]
    ours = make(factories, 2, vector_kwargs={"observation_mode": mode})
    theirs = SyncVectorEnv(factories, observation_mode=mode)
    assert ours.observation_space == theirs.observation_space
    assert ours.single_observation_space == theirs.single_observation_space
    with pytest.raises(RuntimeError, match=r"Copy 1 observes.*observation_mode"):
        make(factories, 2)


def test_call_and_render_reach_every_copy(make):
    ours = make("FrozenLake-v1", 2, render_mode="ansi")
    theirs = gym.make_vec("FrozenLake-v1", 2, "sync", render_mode="ansi")
    ours.reset(seed=0), theirs.reset(seed=0)
    assert (ours.render_mode, ours.render()) == ("ansi", theirs.render())
    assert ours.call("step", 1) == theirs.call("step", 1)
    assert [x.random() for x in ours.np_random] == [x.random() for x in theirs.np_random]
    with pytest.raises(AttributeError, match=r"nothing.*copy [01]"):
        ours.get_attr("nothing")
    with pytest.raises(ValueError, match="3 values for 2"):
        ours.set_attr("s", [1, 2, 3])


@pytest.mark.slow_with("async")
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
def test_an_info_widens_rather_than_lose_a_value(infos_of, values):
    infos = infos_of(*({"key": value} for value in values))
    assert list(map(plain, infos["key"].tolist())) == list(map(plain, values))


def plain(value):
    return value.item() if isinstance(value, np.generic) else value


def test_ragged_arrays_travel_as_objects(infos_of):
    infos = infos_of({"key": np.ones(2)}, {}, {"key": np.zeros(3)})
    assert_same(infos["key"], [np.ones(2), None, np.zeros(3)])


def test_missing_infos_are_masked(infos_of):
    infos = infos_of(None, {"word": "end"}, {"score": 2, "empty": {}})
    assert {key: value.tolist() for key, value in infos.items() if key != "empty"} == {
        **{"word": [None, "end", None], "_word": [False, True, False]},
        **{"score": [0, 0, 2], "_score": [False, False, True], "_empty": [False, False, True]},
    }


def test_an_info_is_copied_to_any_depth(infos_of):
    inner = [1]
    value = [[inner], (inner,), {"a": inner}, [(inner, 2)], [[1], (2, 3)], {1}]
    expected = repr(value)
    found = infos_of({"key": value}, {"key": [inner, (2,)]})["key"]
    inner.append(2)
    assert (repr(found[0]), found[1]) == (expected, [[1], (2,)])


def test_an_env_may_reuse_its_containers(make):
    envs = make(Reuser, 1, autoreset_mode=AutoresetMode.SAME_STEP)
    first_observations, first_infos = envs.reset()
    infos = envs.step([1])[4]
    assert (infos["final_obs"][0].tolist(), infos["final_info"]["list"][0]) == ([1], [1])
    assert infos["final_info"]["nested"]["value"].tolist() == [1]
    envs.step([0])
    assert (first_observations[0].tolist(), first_infos["list"][0]) == ([0], [0])


@pytest.mark.slow_with("async")
def test_rewards_and_flags_may_be_arrays_or_tensors(one_step):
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
    envs = vecgpu.make_vec(lambda: Scripted(observation, info=info, space=space), 2, "sync")
    envs.reset()
    result = envs.step([0, 0])
    ones = {key: np.ones((2, *part.shape), np.float32) for key, part in space.items()}
    assert_same(result[0], ones)
    assert_same(result[4][7][1], ones[1])
    assert_same(result[4]["list"], [[ones[2][0]]] * 2)
    assert not any(map(torch.is_tensor, result[4][7][3][0]))


@pytest.mark.slow_with("async")
@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ({"observation": np.zeros(1, np.float32)}, ValueError, r"\(1,\).*\(2,\)"),
        ({"observation": None}, ValueError, r"shape \(\)"),
        ({"observation": ["a", "b"]}, TypeError, "dtype"),
        ({"reward": np.zeros(2)}, ValueError, "reward must be one number"),
        ({"reward": None}, ValueError, "reward must be one number"),
        ({"ends": "no"}, ValueError, "flag must be one number"),
        ({"info": []}, TypeError, "info must be a dict"),
    ],
)
def test_a_malformed_result_names_its_copy(one_step, script, error, message):
    with pytest.raises(error, match=rf"{message}.*copy 1"):
        one_step({}, script)


def test_a_dict_observation_is_checked_in_every_part(one_step):
    ones = np.ones(2, np.float32)

    def script(**last):
        return {"space": spaces.Dict(a=BOX, b=BOX), "observation": {"a": ones, **last}}

    found = one_step(script(b=2 * ones), script(b=np.full(2, 3.0)), script(b=[4, 4]))[0]
    assert_same(found, {"a": ones * np.ones((3, 1), "f4"), "b": ones * np.float32([[2], [3], [4]])})
    with pytest.raises(ValueError, match=r"\['b'\] has shape \(1,\)"):
        one_step(script(b=ones[:1]))
    with pytest.raises(TypeError, match=r"\['b'\] has dtype complex"):
        one_step(script(b=ones * 1j))
    with pytest.raises(ValueError, match="with the keys"):
        one_step(script())


def test_an_exception_keeps_its_arguments_and_gains_a_note(make):
    class Failing(Scripted):
        def step(self, action):
            raise KeyError(("cell", 3))

    envs = make([Scripted, Failing])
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


def test_copies_must_share_an_action_space(make):
    factories = [lambda n=n: Mirror(spaces.Discrete(n)) for n in (2, 3)]
    with pytest.raises(RuntimeError, match=r"Copy 1 acts in Discrete\(3\)"):
        make(factories, 2, vector_kwargs={"observation_mode": "different"})


class Learner(gym.Env):
    """Returns tensors that need gradients, and calls `backward` on the way."""

    observation_space = spaces.Dict({1: spaces.Box(-9, 9, (42, 42, 2)), 2: spaces.Dict({0: BOX})})
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.weight = torch.ones(42, 42, 2, requires_grad=True)
        return self.observe(), {}

    def step(self, action):
        loss = (self.weight * int(action)).square().mean()
        loss.backward()
        held = np.empty(1, object)
        held[0] = loss
        return self.observe(), loss, loss > 9, False, {7: {"loss": loss, "held": held}}

    def observe(self):
        return {1: self.weight * 2, 2: {0: [0.5, self.weight[0, 0, 0]]}}


@pytest.mark.slow_with("async")
def test_an_env_may_use_autograd_after_the_caller_has(make):
    weights = torch.ones(999, 999, requires_grad=True)
    (weights @ weights).sum().backward()  # starts torch's threads
    envs = make(Learner, 3, timeout=120)
    envs.reset()
    observations, rewards, _, _, infos = envs.step([0, 1, 2])
    assert_same(observations[1], np.full((3, 42, 42, 2), 2, np.float32))
    assert_same(observations[2][0], np.array([[0.5, 1]] * 3, np.float32))
    assert_same(rewards, np.array([0.0, 1, 4]))
    assert_same(infos[7]["loss"], np.array([0, 1, 4], np.float32))
    assert [type(held[0]) for held in infos[7]["held"]] == [np.ndarray] * 3


def test_infos_that_change_from_step_to_step_are_the_same_from_any_number_of_workers(make):
    choices = [1, 2.5, True, "word", None, np.ones(2), {"deep": 3}, {"deep": {"deeper": 0.5}}]
    random = np.random.default_rng(0)

    def value(key, step):
        # Each key widens in its own time; the last may be anything from the start.
        return choices[random.integers(min(len(choices), 1 + key * step // 9 + 9 * (key == 3)))]

    scripts = [
        [{f"k{k}": value(k, step) for k in range(4) if random.random() < 0.6} for step in range(30)]
        for _ in range(5)
    ]
    envs = make([functools.partial(Reporter, script) for script in scripts])
    envs.reset()
    for step in range(30):
        infos = envs.step([0] * 5)[4]
        for index, script in enumerate(scripts):
            np.testing.assert_equal(info_of(infos, index), script[step])


def info_of(infos, index):
    keys = [key for key in infos if f"_{key}" in infos and infos[f"_{key}"][index]]
    return {
        k: info_of(infos[k], index) if type(infos[k]) is dict else infos[k][index] for k in keys
    }


def test_a_struct_unpickles_in_a_fresh_process(make):
    envs = make([functools.partial(Reporter, [{"score": k, "end": {"why": 2.5}}]) for k in (3, 4)])
    envs.reset()
    envs.step([0, 0])
    script = "import pickle, sys; s = pickle.load(sys.stdin.buffer); print(s.score, s.end.why)"
    shown = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(envs.info_struct())
    )
    assert shown.decode().strip() == "[3 4] [2.5 2.5]"


def test_the_env_objects_are_at_hand_only_in_this_process(make):
    envs = make("FrozenLake-v1", 2)
    envs.reset(seed=0)
    if make.mode == "sync":
        envs.envs[1].unwrapped.s = 5
        assert envs.get_attr("s") == (0, 5)
    else:
        with pytest.raises(AttributeError, match="Use `call`"):
            _ = envs.envs
