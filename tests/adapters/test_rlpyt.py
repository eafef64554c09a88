"""The rlpyt adapter against plain Gymnasium. None of this needs rlpyt itself."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from vecgpu.adapters.rlpyt import RlpytEnv, Sampler, models
from vecgpu.adapters.rlpyt._records import map_arrays, named

import vecgpu
from tests.adapters.trainer_envs import Corridor, Relay, replay
from tests.array_env.envs import Walk
from tests.conformance.engines import ENGINES, engine_fixture, on_host
from tests.conformance.envs import Echo, ThreeSteps
from tests.cuda.stand_in import start_counting
from vecgpu import wrappers

engine = engine_fixture(ENGINES)


class Agent:
    """Acts at random or as told, and reports its inputs. Its value is the previous reward."""

    def __init__(self, choice=None):
        self.choice, self.resets, self.mode = choice, [], None

    def initialize(self, env_spaces, **kwargs):
        self.spaces, self.placement = env_spaces, kwargs
        self.spaces.action.seed(0)

    def collector_initialize(self, **kwargs):
        pass

    def reset(self):
        self.resets = []

    def reset_one(self, idx):
        self.resets.append(idx)

    def sample_mode(self, itr):
        self.mode = "sample"

    def eval_mode(self, itr):
        self.mode = "eval"

    def step(self, observation, prev_action, prev_reward):
        null = self.spaces.action.null_value()
        action = map_arrays(lambda x: np.zeros((len(prev_reward), *x.shape), x.dtype), null)
        for row in range(len(prev_reward)):
            action[row] = self.spaces.action.sample() if self.choice is None else self.choice
        self.inputs = named(seen=observation, prev_action=prev_action, value=prev_reward)
        return map_arrays(torch.from_numpy, action), self.inputs

    def value(self, observation, prev_action, prev_reward):
        return prev_reward


def started(*args, agent=None, seed=2, **kwargs):
    sampler = Sampler(*args, **kwargs)
    settings = {"bootstrap_value": True, "traj_info_kwargs": {"discount": 0.5}}
    sampler.examples = sampler.initialize(agent or Agent(), seed=seed, **settings)
    return sampler


def sampled(sampler):
    samples, trajectories = sampler.obtain_samples(0)
    return map_arrays(lambda tensor: tensor.numpy().copy(), samples), trajectories


def column(objects, function):
    return np.vectorize(function)(objects)


def short_corridor():
    return gym.wrappers.TimeLimit(Corridor(), 6)


def assert_replayed(observation, reward, done, env_info, true):
    ended = true["terminated"] | true["truncated"]
    timeouts = ended & ~true["terminated"]
    successes = column(true["info"], lambda info: info.get("is_success", False))
    assert timeouts.any() and successes.any()
    for ours, theirs, dtype in [
        (observation.key_1, column(true["observation"], lambda x: x[1] + 4), np.int64),
        (observation.key_2.key_0, column(true["observation"], lambda x: x[2][0]), np.float32),
        (reward, true["reward"], np.float32),
        (done, ended, bool),
        (env_info.timeout, timeouts, bool),
        (env_info.traj_done, ended, bool),
        (env_info.is_success, successes, bool),
        (env_info.walk.steps, column(true["info"], lambda info: info["walk"]["steps"]), np.int64),
    ]:
        np.testing.assert_array_equal(ours, theirs.astype(dtype), strict=True)


@pytest.mark.parametrize("output", ["numpy", "torch", "cupy"])
def test_samples_on_every_engine_and_output_equal_plain_gymnasium(engine, output):
    keywords = {"autoreset_mode": "SameStep", "max_episode_steps": 6, "copy": False}
    sampler = started(engine.make(Corridor, 4, output, **keywords), 40)
    (agent, env), trajectories = sampled(sampler)
    true = replay(short_corridor, 2, agent.action - 1)
    assert_replayed(env.observation, env.reward, env.done, env.env_info, true)
    assert not env.env_info.start.any()  # a reset's info belongs to no step
    assert sampler.agent.resets == np.nonzero(env.done)[1].tolist()
    assert [x.Length for x in trajectories] == env.env_info.walk.steps[env.done].tolist()


def test_previous_actions_and_rewards_carry_over_from_batch_to_batch():
    sampler = started(Corridor, 5, 3, prize=0.25)
    (agent, env), (later_agent, later_env) = sampled(sampler)[0], sampled(sampler)[0]
    assert not agent.prev_action[0].any() and not env.prev_reward[0].any()
    np.testing.assert_array_equal(later_agent.prev_action[0], agent.action[-1])
    np.testing.assert_array_equal(later_agent.prev_action[1:], later_agent.action[:-1])
    np.testing.assert_array_equal(later_env.prev_reward, [env.reward[-1], *later_env.reward[:-1]])
    np.testing.assert_array_equal(later_agent.agent_info.prev_action, later_agent.prev_action)
    np.testing.assert_array_equal(later_agent.agent_info.value, later_env.prev_reward)
    np.testing.assert_array_equal(later_agent.agent_info.seen.key_1, later_env.observation.key_1)
    np.testing.assert_array_equal(later_agent.bootstrap_value, later_env.reward[-1:])
    assert sampler.examples["observation"].key_2.key_1.shape == (2,)
    assert sampler.examples["env_info"].timeout.shape == ()


def test_a_step_on_cuda_makes_one_transfer(stand_in):
    sampler = started(Corridor, 8, 3, device="cuda", max_episode_steps=2)
    start_counting()
    sampler.obtain_samples(0)
    assert [name for name, _ in stand_in.log].count("download") == 8


class Story(list):
    def step(self, observation, action, reward, done, agent_info, env_info):
        self.append((observation.item(), bool(done), env_info.count.item()))

    def terminate(self, observation):
        return [*self, observation.item(), self._discount]


def test_trajectories_are_summed_or_go_through_the_users_class():
    expected = {"Length": 3, "Return": 3, "NonzeroRewards": 3, "DiscountedReturn": 1.75}
    assert sampled(started(ThreeSteps, 7, 2, agent=Agent(0)))[1] == [expected] * 4
    stories = sampled(started(ThreeSteps, 7, 2, agent=Agent(0), TrajInfoCls=Story))[1]
    assert stories == [[(0, False, 1), (1, False, 2), (2, True, 3), 3, 0.5]] * 4


def test_evaluation_has_envs_of_its_own_and_stops_at_either_limit():
    keywords = {"eval_n_envs": 2, "prize": 1.0, "eval_env_kwargs": {"prize": 10.0}}
    sampler = started(Corridor, 4, 3, agent=Agent(2), eval_max_steps=4e1, **keywords)
    undisturbed = started(Corridor, 4, 3, agent=Agent(2))
    episodes = sampler.evaluate_agent(0)
    assert sampler.agent.mode == "eval"
    assert all(x.Return == 10 * x.Length for x in episodes)
    assert 32 < sum(x.Length for x in episodes) <= 40
    assert sampled(sampler)[1] == sampled(undisturbed)[1]
    sampler = started(Corridor, 4, 3, eval_max_steps=1e9, eval_max_trajectories=3, **keywords)
    assert len(sampler.evaluate_agent(0)) in (3, 4)
    with pytest.raises(RuntimeError, match="eval_n_envs"):
        undisturbed.evaluate_agent(0)


def test_ranks_and_evaluation_share_no_seed():
    seeds = []
    for rank in range(2):
        sampler = Sampler("CartPole-v1", 1, 150, eval_n_envs=2, eval_max_steps=2)
        sampler.initialize(agent := Agent(), seed=100 * rank, rank=rank, world_size=2)
        assert (agent.placement["global_B"], agent.placement["env_ranks"][0]) == (300, 150 * rank)
        for play in (sampler.obtain_samples, sampler.evaluate_agent):
            play(0)
            seeds += map(tuple, agent.inputs.seen.tolist())
    assert len(set(seeds)) == 304


def test_decorrelation_spreads_copies_over_their_episodes():
    sampler = started(Corridor, 6, 40, max_decorrelation_steps=4, max_episode_steps=6)
    (_, env), trajectories = sampled(sampler)
    assert set(env.observation.key_2.key_0[0]) >= {1, 2, 3, 4}
    assert [x.Length for x in trajectories] == env.env_info.walk.steps[env.done].tolist()


def test_nested_actions_reach_the_env():
    (agent, env), _ = sampled(started(Echo, 3, 2))
    push, (pick, bits) = agent.action
    sent = np.concatenate([push, pick + np.array([0, -2]), bits], -1)
    np.testing.assert_array_equal(env.observation[1:], sent[:-1])


@pytest.mark.parametrize("is_ready", [False, True])
def test_an_agent_that_is_out_adds_nothing_to_any_episode(is_ready):
    def worlds():
        return vecgpu.make_parallel_vec(Relay, 2, "sync", autoreset_mode="SameStep")

    if is_ready:
        sampler = started(worlds(), 5, 2, eval_envs=worlds(), eval_max_steps=20)
    else:
        sampler = started(Relay, 5, 2, vectorization_mode="sync", eval_n_envs=2, eval_max_steps=20)
    assert (sampler.batch_spec, sampler.batch_size) == ((5, 4), 20)
    (_, env), trajectories = sampled(sampler)
    assert env.observation.T.tolist() == [[0, 1, 0, 0, 0], [0, 0, 2, 3, 4]] * 2
    assert env.reward.T.tolist() == [[1, 1, 0, 0, 0], [0, 0, 1, 1, 1]] * 2
    assert env.done.T.tolist() == [[0, 1, 1, 1, 1], [1, 1, 0, 0, 1]] * 2
    assert env.env_info.traj_done.T.tolist() == [[0, 1, 0, 0, 0], [0, 0, 0, 0, 1]] * 2
    totals = [(x.Length, x.Return, x.DiscountedReturn) for x in trajectories]
    assert totals == [(2, 2, 1.5)] * 2 + [(3, 3, 1.75)] * 2
    assert sampler.evaluate_agent(0) == trajectories
    sampler = started(worlds(), 10, max_decorrelation_steps=4)
    assert {x.Length for x in sampled(sampler)[1]} == {2, 3}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_wrappers_around_an_array_env_see_only_the_steps_that_are_sampled(output):
    def make():
        envs = vecgpu.make_vec(Walk, 3, output=output, autoreset_mode="SameStep")
        envs = wrappers.FlattenObservation(wrappers.RecordEpisodeStatistics(envs))
        return wrappers.NormalizeReward(wrappers.NormalizeObservation(envs))

    inside, twin = make(), make()
    (agent, env), trajectories = sampled(started(inside, 40))
    observations, start = on_host(twin.reset(seed=2)[0]), twin.single_action_space.start
    for t, actions in enumerate(agent.action):
        np.testing.assert_array_equal(env.observation[t], observations)
        observations, rewards, *_ = on_host(twin.step(actions + start))
        np.testing.assert_array_equal(env.reward[t], rewards.astype(np.float32))
    lengths = env.env_info.steps[env.done].tolist()
    assert lengths and lengths == [x.Length for x in trajectories] == list(inside.length_queue)


def test_one_env_equals_plain_gymnasium():
    env = RlpytEnv(Corridor, max_episode_steps=6)
    env.seed(2)
    env.action_space.seed(0)
    observation, steps = env.reset(), []
    for _ in range(150):
        action = env.action_space.sample()
        after, reward, done, info = env.step(action)
        steps.append(named(observation=observation, reward=reward, done=done, info=info, a=action))
        observation = env.reset() if done else after
    stored = map_arrays(lambda x: np.zeros((150, 1, *np.shape(x)), np.asarray(x).dtype), steps[0])
    for t, step in enumerate(steps):
        stored[t, 0] = step
    assert_replayed(*list(stored)[:4], replay(short_corridor, 2, stored.a - 1))
    with pytest.raises(TypeError, match="cast"):
        env.step(0.5)


def test_one_env_passes_choices_that_can_be_keys():
    env = RlpytEnv("FrozenLake-v1", is_slippery=False)
    assert (env.reset(), env.horizon, env.action_space.n) == (0, 100, 4)
    assert env.step(np.array(1)).observation == 4


class Chatty(ThreeSteps):
    """Its infos have awkward keys, and change once it is told."""

    action_space = spaces.Discrete(2)
    has_changed = False

    def step(self, action):
        *outcome, _ = super().step(action)
        info = {"a.b": 1, "a_b": 2, "_c": 3, "timeout": 4, "items": 5, "if": 6, "word": "text"}
        return *outcome, info | ({"if": 0.5, "new": 7} if self.has_changed else {})


def steps_of_sampler(**kwargs):
    sampler = started(Chatty, 1, 2, vectorization_mode="sync", **kwargs)
    return lambda: sampled(sampler)[0].env.env_info[0, 0]


def steps_of_one_env(**kwargs):
    env = RlpytEnv(Chatty, **kwargs)
    env.reset()
    return lambda: env.step(0).env_info


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [steps_of_sampler, steps_of_one_env])
def test_env_info_has_fixed_fields_and_says_what_does_not_fit(make, monkeypatch):
    step = make()
    assert list(step().items())[2:] == [
        ("key__c", 3), ("a_b", 1), ("a_b_", 2), ("if_", 6), ("items_", 5), ("timeout_", 4)
    ]  # fmt: skip
    monkeypatch.setattr(Chatty, "has_changed", True)
    with pytest.warns(UserWarning, match="info_space") as caught:
        step(), step()
    assert [str(x.message).split()[0] for x in caught] == ["info['if']", "info['new']"]
    step = make(info_space=spaces.Dict({"if": spaces.Box(0, 9, ()), "new": spaces.Discrete(9)}))
    assert list(step())[2:] == [0.5, 7]


@pytest.mark.slow
def test_a_step_unpickles_in_a_fresh_process():
    env = RlpytEnv(Corridor)
    env.reset()
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).env_info.walk.steps)"
    shown = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(env.step(1)))
    assert shown.strip() == b"1"


def test_the_example_observation_cannot_be_taken_for_frames():
    example = started("CartPole-v1", 1, 1).examples["observation"]
    assert np.asarray(example).shape == example[:].shape == (4,)
    with pytest.raises(TypeError, match="UniformReplayBuffer"):
        example[0]


@pytest.mark.parametrize("leading", [(), (3,), (2, 3)])
def test_models_take_any_leading_dimensions(leading):
    space = RlpytEnv(Corridor).observation_space
    one = named(key_1=np.array(2), key_2=named(key_0=np.float32(7), key_1=np.array([0, 1])))
    batch = map_arrays(lambda x: torch.tensor(x).expand(leading + x.shape), one)
    encoded = models.Encoder(space)(batch)
    assert encoded.reshape(-1, 12)[-1].tolist() == [0, 0, 1, 0, 0, 0, 0, 0, 0, 7, 0, 1]
    inputs, per_action = (batch, None, None), (*leading, 3)
    assert models.DqnModel(space, 3)(*inputs).shape == per_action
    atoms = models.CatDqnModel(space, 3, n_atoms=5)(*inputs)
    torch.testing.assert_close(atoms.sum(-1), torch.ones(per_action))
    chances, value = models.CategoricalPgModel(space, 3)(*inputs)
    assert (chances.shape, value.shape) == (per_action, leading)
    shapes = [x.shape for x in models.GaussianPgModel(space, 3, [])(*inputs)]
    assert shapes == [per_action, per_action, leading]


def ready(**kwargs):
    return vecgpu.make_vec(Corridor, 2, "sync", **{"autoreset_mode": "SameStep", **kwargs})


@pytest.mark.parametrize(
    ("make", "error", "fix"),
    [
        (lambda: Sampler(ready(autoreset_mode=None), 1), ValueError, '"SameStep"'),
        (lambda: started(Corridor, 1, 1, autoreset_mode="Disabled"), ValueError, '"SameStep"'),
        (lambda: Sampler(ready(), 1, 3), ValueError, "num_envs is 2"),
        (lambda: Sampler(ready(), 1, eval_n_envs=2), TypeError, "eval_envs"),
        (lambda: Sampler(Corridor, 1), ValueError, "batch_B"),
        (lambda: Sampler(Corridor, 0.5, 1), ValueError, "batch_T"),
        (lambda: Sampler(Corridor, 1, 1, eval_n_envs=2), ValueError, "eval_max_steps"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_fix(make, error, fix):
    with pytest.raises(error, match=fix):
        make()


class IntBox(SimpleNamespace):
    """rlpyt's spaces, as far as vecgpu reads them."""

    def null_value(self):
        return np.zeros(self.shape)


class FloatBox(IntBox):
    pass


class Composite(SimpleNamespace):
    def null_value(self):
        return named(**dict.fromkeys(self.names))


def old_style_env(int_box, float_box, composite):
    """An env written for rlpyt. It loses a life on its first step, and ends on its second."""

    class Env:
        observation_space = composite(cells=int_box(0, 4, (2,)), pushed=float_box(-1, 1, (1,)))
        action_space = composite(turn=int_box(-1, 2, ()), push=float_box(-1, 1, (1,)))

        def seed(self, seed):
            pass

        def reset(self):
            self.steps = 0
            return self.observation_space.null_value()._make([np.zeros(2, int), np.zeros(1)])

        def step(self, action):
            self.steps += 1
            seen = self.observation_space.null_value()._make([np.full(2, self.steps), action.push])
            return seen, action.turn, True, named(traj_done=self.steps == 2, at=named(x=self.steps))

    return Env


def assert_old_style_env_runs(cls):
    envs = vecgpu.make_vec(cls, 1, "sync")
    box = spaces.Box(-1, 1, (1,))
    assert envs.single_action_space == spaces.Dict(turn=spaces.Discrete(3, start=-1), push=box)
    cells = spaces.Box(0, 3, (2,), np.int32)
    assert envs.single_observation_space == spaces.Dict(cells=cells, pushed=box)
    envs.reset(seed=0)
    for step in (1, 2):
        seen, rewards, ended, _, infos = envs.step({"turn": [-1], "push": [[0.5]]})
        assert (seen["cells"].tolist(), seen["pushed"], rewards) == ([[step] * 2], 0.5, -1)
        assert (ended, infos["at"]["x"]) == (step == 2, step)


def test_envs_written_for_rlpyt_run_in_make_vec():
    def int_box(low, high, shape):
        return IntBox(low=low, high=high, shape=shape, dtype=np.int32)

    def float_box(low, high, shape):
        bounds = np.full(shape, low, np.float32), np.full(shape, high, np.float32)
        return FloatBox(low=bounds[0], high=bounds[1], shape=shape, dtype=np.float32)

    def composite(**parts):
        return Composite(names=tuple(parts), spaces=list(parts.values()))

    assert_old_style_env_runs(old_style_env(int_box, float_box, composite))
