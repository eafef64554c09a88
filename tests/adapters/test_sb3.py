"""The SB3 adapter against SB3's own `DummyVecEnv`, and against plain Gymnasium."""

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
import supersuit
import torch
from gymnasium import spaces
from mpe2 import simple_spread_v4
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common import env_util
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import (
    SubprocVecEnv,
    VecFrameStack,
    VecNormalize,
    VecVideoRecorder,
)
from vecgpu.adapters.sb3 import SB3VecEnv, make_vec_env

import vecgpu
from tests.adapters.trainer_envs import Corridor, Relay, replay
from tests.array_env import envs as array_envs
from tests.conformance.engines import ENGINES, engine_fixture, on_host
from tests.conformance.envs import ThreeSteps
from tests.cuda.stand_in import start_counting
from tests.parity import assert_same
from vecgpu.envs.multi_cartpole import MultiCartPole

pytestmark = pytest.mark.gymnasium_version

engine = engine_fixture(ENGINES)
SHORT = {"max_episode_steps": 20}


def both(env_id="CartPole-v1", count=3, mode=None, **kwargs):
    ours = make_vec_env(env_id, count, 5, **kwargs, precision="exact", vectorization_mode=mode)
    return ours, env_util.make_vec_env(env_id, count, 5, **kwargs)


def assert_same_run(ours, theirs, steps=50):
    """Returns how many episodes were recorded."""
    assert_same(ours.reset(), theirs.reset())
    theirs.action_space.seed(5)
    episodes = 0
    for _ in range(steps):
        actions = np.array([theirs.action_space.sample() for _ in range(theirs.num_envs)])
        results = ours.step(actions), theirs.step(actions)
        for info in (*results[0][3], *results[1][3]):
            episodes += info.get("episode", {}).pop("t", -1) >= 0
        assert_same(*results)
    return episodes // 2


def small_ppo(envs, policy="MlpPolicy"):
    return PPO(policy, envs, n_steps=32, batch_size=32, n_epochs=2, seed=1, device="cpu")


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_ppo_ends_with_the_weights_that_it_gets_on_dummy_vec_env(env_id):
    pair = both(env_id, 4, env_kwargs=SHORT)
    assert pair[0].vector_env.vectorization_mode == "kernel"
    ours, theirs = (small_ppo(envs).learn(512).policy.state_dict() for envs in pair)
    untrained = small_ppo(pair[1]).policy.state_dict()
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
    assert not any(torch.equal(ours[name], untrained[name]) for name in theirs)


def test_the_replay_buffer_holds_what_plain_gymnasium_gives():
    envs = make_vec_env("CartPole-v1", 3, precision="exact", **SHORT)
    model = DQN("MlpPolicy", envs, buffer_size=300, seed=4, device="cpu").learn(300)
    stored = model.replay_buffer
    true = replay(lambda: gym.make("CartPole-v1", **SHORT), 4, stored.actions[..., 0])
    timeouts = true["truncated"] & ~true["terminated"]
    assert timeouts.any() and true["terminated"].any()
    np.testing.assert_array_equal(stored.observations, true["observation"])
    np.testing.assert_array_equal(stored.next_observations, true["next"])
    np.testing.assert_array_equal(stored.rewards, true["reward"])
    np.testing.assert_array_equal(stored.dones, true["terminated"] | timeouts)
    np.testing.assert_array_equal(stored.timeouts, timeouts)


@pytest.mark.parametrize("output", ["numpy", "torch", "cupy"])
def test_every_engine_and_output_gives_plain_gymnasiums_steps(engine, output):
    keywords = {"autoreset_mode": "SameStep", "max_episode_steps": 6, "copy": False}
    envs = SB3VecEnv(engine.make(Corridor, 3, output, **keywords))
    envs.seed(2)
    actions = np.random.default_rng(0).integers(3, size=(30, 3))
    seen = [(envs.reset(),), *map(envs.step, actions)]  # all are kept, so none may be reused
    true = replay(lambda: gym.wrappers.TimeLimit(Corridor(), 6), 2, actions - 1)

    def flat(nested):
        steps, sides = nested[2]
        return {"1": np.int64(nested[1] + 4), "2/0": steps.reshape(1), "2/1": sides}

    returns = np.zeros(3)
    for (t, row), terminated in np.ndenumerate(true["terminated"]):
        _, rewards, dones, infos = seen[t + 1]
        assert_same({k: x[row] for k, x in seen[t][0].items()}, flat(true["observation"][t, row]))
        assert rewards.dtype == np.float32 and rewards[row] == true["reward"][t, row]
        assert dones.dtype == bool and dones[row] == (terminated or true["truncated"][t, row])
        info, returns[row] = infos[row], returns[row] + rewards[row]
        assert info.pop("TimeLimit.truncated") is bool(dones[row] and not terminated)
        if dones[row]:
            assert_same(info.pop("terminal_observation"), flat(true["next"][t, row]))
            episode = info.pop("episode")
            assert (episode["r"], episode["l"]) == (returns[row], info["walk"]["steps"])
            returns[row] = 0
        assert info == true["info"][t, row]
    assert true["terminated"].any() and true["truncated"].any()
    assert all(info.keys() == {"start"} for info in envs.reset_infos)


@pytest.mark.parametrize("output", [None, "cupy"])
def test_a_step_on_cuda_makes_one_transfer(stand_in, output):
    keywords = {"output": output} if output else {}
    envs = make_vec_env(Corridor, 3, device="cuda", max_episode_steps=2, **keywords)
    envs.reset()
    start_counting()
    assert [envs.step([1, 1, 1])[2].all() for _ in range(2)] == [False, True]
    assert [name for name, _ in stand_in.log].count("download") == 2


@pytest.mark.parametrize("output", ["numpy", "cupy"])
def test_a_step_of_a_wrapped_array_env_on_cuda_makes_one_transfer(stand_in, output):
    keywords = {"device": "cuda", "output": output, "autoreset_mode": "SameStep"}
    envs = vecgpu.make_vec(array_envs.ThreeSteps, 2, library="cupy", **keywords)
    envs = SB3VecEnv(vecgpu.wrappers.FrameStackObservation(envs, 2))
    envs.reset()
    start_counting()
    infos = [envs.step([0, 0])[3] for _ in range(3)][-1]
    assert [name for name, _ in stand_in.log].count("download") == 3
    assert infos[1]["terminal_observation"].tolist() == [[2], [3]]


@pytest.mark.parametrize("output", ["numpy", "cupy"])
def test_a_step_of_many_agents_on_cuda_makes_one_transfer(stand_in, output):
    keywords = {"device": "cuda", "output": output, "autoreset_mode": "SameStep"}
    envs = SB3VecEnv(vecgpu.make_parallel_vec("vecgpu/MultiCartPole-v0", 2, **keywords))
    envs.seed(0)
    envs.reset()
    start_counting()
    infos = [info for _ in range(12) for info in envs.step([0] * envs.num_envs)[3]]
    assert [name for name, _ in stand_in.log].count("download") == 12
    assert any("absent" in info for info in infos)
    episodes = [info["episode"] for info in infos if "episode" in info]
    assert len(episodes) == envs.num_envs and all(x["r"] == x["l"] for x in episodes)


def test_a_fault_on_cuda_is_raised_by_its_own_step(stand_in):
    envs = make_vec_env(ThreeSteps, 2, output="cupy")
    envs.reset()
    with pytest.raises(IndexError, match="off the board"):
        envs.step([0, 2])


def test_normalising_and_stacking_equal_sb3s_and_statistics_reload(tmp_path):
    ours, theirs = (VecNormalize(VecFrameStack(envs, 3)) for envs in both(env_kwargs=SHORT))
    assert assert_same_run(ours, theirs)
    ours.save(tmp_path / "statistics")
    fresh = (VecFrameStack(envs, 3) for envs in both())
    assert assert_same_run(*(VecNormalize.load(tmp_path / "statistics", envs) for envs in fresh))


class Lives(gym.Wrapper):
    """As Atari's: ends an episode every third step, and clips rewards."""

    def __init__(self, env, pay):
        super().__init__(env)
        self.pay, self.is_over, self.steps = pay, True, 0

    def reset(self, **kwargs):
        self.steps = 0
        return self.env.reset(**kwargs) if self.is_over else (self.last, {})

    def step(self, action):
        self.last, _, terminated, truncated, info = self.env.step(action)
        self.steps, self.is_over = self.steps + 1, terminated or truncated
        return self.last, self.pay, terminated or self.steps == 3, truncated, info


def test_episodes_are_recorded_inside_the_wrapper_class():
    ours, theirs = both(mode="sync", wrapper_class=Lives, wrapper_kwargs={"pay": 0.5})
    assert 0 < assert_same_run(ours, theirs) < 15
    assert ours.env_is_wrapped(Lives) == [type(env) is Lives for env in ours.envs] == [True] * 3
    assert ours.env_is_wrapped(gym.wrappers.ClipAction, 1) == [False]


def test_a_wrapper_class_that_compiles_stays_in_the_kernel():
    clip = {"wrapper_class": gym.wrappers.ClipReward, "wrapper_kwargs": {"min_reward": -1}}
    ours, theirs = both("Pendulum-v1", env_kwargs=SHORT, **clip)
    assert ours.vector_env.vectorization_mode == "kernel"
    assert assert_same_run(ours, theirs)


def test_a_batch_wrappers_raw_returns_are_kept():
    envs = vecgpu.make_vec(ThreeSteps, 2, autoreset_mode="SameStep")
    envs = SB3VecEnv(
        vecgpu.wrappers.ClipReward(vecgpu.wrappers.RecordEpisodeStatistics(envs), 0, 0.5)
    )
    envs.reset()
    _, rewards, _, infos = [envs.step([0, 0]) for _ in range(3)][-1]
    assert (rewards.tolist(), [info["episode"]["r"] for info in infos]) == ([0.5] * 2, [3] * 2)


@pytest.mark.filterwarnings("ignore:A vector wrapper miscounts")
def test_gymnasiums_own_recorder_cannot_make_the_logs_wrong():
    envs = vecgpu.make_vec(ThreeSteps, 1, autoreset_mode="SameStep")
    envs = SB3VecEnv(gym.wrappers.vector.RecordEpisodeStatistics(envs))
    envs.reset()
    episodes = [envs.step([0])[3][0].get("episode") for _ in range(9)][2::3]
    assert [(x["r"], x["l"]) for x in episodes] == [(3, 3)] * 3


def test_seeds_and_options_apply_to_the_next_reset_only():
    ours, theirs = both()
    narrow = {"low": 0.01, "high": 0.02}
    for options in ([narrow, {}, {"low": -0.02, "high": -0.01}], None, narrow, [{}, narrow, {}]):
        for envs in (ours, theirs):
            envs.set_options(options)
        assert_same_run(ours, theirs, 2)
    assert ours.seed(np.int32(9)) == theirs.seed(9)
    ours.step_async(np.zeros(3))  # a reset cancels it
    assert_same_run(ours, theirs, 2)


@pytest.mark.parametrize("mode", ["kernel", "sync", "async"])
def test_attributes_and_methods_reach_the_chosen_copies(mode):
    envs = make_vec_env(Corridor, 3, vectorization_mode=mode, num_workers=1)
    envs.set_options({"x": 0})
    envs.reset()
    assert envs.env_method("shift", by=2, indices=[2, 0]) == [2, 2]
    assert envs.env_method("shift", -1, indices=np.int64(0)) == [1]
    assert envs.get_attr("x") == [1, 0, 2]
    envs.set_attr("prize", 2.0)
    envs.set_attr("prize", 5.0, indices=-1)
    assert envs.step([2, 2, 2])[1].tolist() == [2, 2, 5]
    assert envs.has_attr("shift") and not envs.has_attr("nothing")
    assert callable(envs.get_attr("shift", 0)[0])
    with pytest.raises(AttributeError):
        envs.get_attr("nothing")
    with pytest.raises(IndexError):
        envs.get_attr("x", 3)
    envs.close()


def test_evaluation_and_monitor_files_equal_sb3s(tmp_path):
    results = []
    for name, make in (("ours", make_vec_env), ("theirs", env_util.make_vec_env)):
        extra = {"precision": "exact"} if name == "ours" else {}
        envs = make("CartPole-v1", 3, 5, monitor_dir=tmp_path / name, **extra)
        callback = EvalCallback(make("CartPole-v1", 2, 6, **extra), eval_freq=20, verbose=0)
        model = small_ppo(envs).learn(192, callback)
        scores = evaluate_policy(model, envs, 7, return_episode_rewards=True)
        logged = sorted(load_results(tmp_path / name)[["r", "l"]].values.tolist())
        counts = [envs.env_method(x) for x in ("get_episode_rewards", "get_total_steps")]
        results.append((callback.best_mean_reward, scores, logged, counts))
        assert envs.env_is_wrapped(Monitor) == [True] * 3
        envs.close()
    assert results[0] == results[1]


def test_info_keywords_reach_the_monitor_file(tmp_path):
    keywords = {"info_keywords": ("is_success",), "allow_early_resets": False}
    envs = make_vec_env(Corridor, 2, monitor_dir=tmp_path, monitor_kwargs=keywords)
    envs.set_options({"x": 0})
    envs.reset()
    for _ in range(4):
        envs.step([2, 0])
    assert sorted(load_results(tmp_path)["is_success"]) == [False, True]
    with pytest.raises(RuntimeError, match="allow_early_resets"):
        envs.reset()


def test_video_shows_sb3s_own_frames(tmp_path):
    ours, theirs = both(count=2)
    ours = VecVideoRecorder(ours, str(tmp_path), lambda step: step == 0, video_length=3)
    assert_same_run(ours, theirs, 4)
    np.testing.assert_array_equal(ours.render(), theirs.render())
    assert ours.frames_per_sec == 50
    assert (tmp_path / "rl-video-step-0-to-step-3.mp4").stat().st_size


class Odd(gym.Env):
    observation_space = spaces.Dict(
        {
            "values": spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [-9, 0]]),
            "a.b": spaces.Box(0, 1, ()),
            "a_b": spaces.Tuple([spaces.Dict(c=spaces.Discrete(2))]),
            "a": spaces.Dict(b=spaces.Discrete(2, start=7)),
            "a/b": spaces.Box(0, 255, (36, 36, 1), np.uint8),
        }
    )
    action_space = spaces.MultiDiscrete([2, 2], start=[5, -5])

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 0.0, False, False, {}


def test_ppo_trains_on_spaces_that_sb3_refuses():
    envs = make_vec_env(Odd, 2, vectorization_mode="sync", max_episode_steps=5)
    assert set(envs.observation_space) == {"values_", "a_b", "a_b/0/c", "a/b", "a/b_"}
    assert {key: x[0] for key, x in envs.reset().items()} in envs.observation_space
    assert small_ppo(envs, "MultiInputPolicy").learn(64).ep_info_buffer[0]["l"] == 5


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_an_agent_that_is_out_adds_nothing_to_any_episode(output):
    worlds = vecgpu.make_parallel_vec(Relay, 2, "sync", autoreset_mode="SameStep", output=output)
    envs = SB3VecEnv(worlds)
    assert envs.seed(7) == [7, 7, 8, 8]
    assert envs.reset().tolist() == [0, 0] * 2
    observations, rewards, dones, infos = zip(*(envs.step([0] * 4) for _ in range(5)), strict=True)
    assert np.transpose(observations).tolist() == [[1, 0, 0, 0, 0], [0, 2, 3, 4, 0]] * 2
    assert np.transpose(rewards).tolist() == [[1, 1, 0, 0, 0], [0, 0, 1, 1, 1]] * 2
    assert np.transpose(dones).tolist() == [[0, 1, 1, 1, 1], [1, 1, 0, 0, 1]] * 2
    ends = [
        (x["episode"]["r"], x["episode"]["l"], x["terminal_observation"], x["TimeLimit.truncated"])
        for step in infos
        for x in step
        if "episode" in x
    ]
    assert ends == [(2, 2, 2, False)] * 2 + [(3, 3, 5, True)] * 2
    assert [x.get("absent", False) for x in infos[0]] == [False, True] * 2
    envs.set_attr("steps", 1, indices=2)
    assert envs.has_attr("steps") and envs.get_attr("steps") == [0, 0, 1, 1]
    model = small_ppo(envs).learn(64)
    assert set(evaluate_policy(model, envs, 8, return_episode_rewards=True)[1]) == {2, 3}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
@pytest.mark.parametrize(
    ("id", "agents", "mode"),
    [
        ("mpe/simple_spread_v4", 3, "kernel"),
        (simple_spread_v4.parallel_env, 3, "sync"),
        (Relay, 2, "async"),
        (array_envs.Race, 3, "array"),
    ],
)
def test_make_vec_env_takes_worlds_of_agents(id, agents, mode):
    chosen = {} if isinstance(id, str) else {"vectorization_mode": mode, "num_workers": 1}
    ours = make_vec_env(id, 2, seed=3, **chosen)
    theirs = SB3VecEnv(vecgpu.make_parallel_vec(id, 2, autoreset_mode="SameStep", **chosen))
    theirs.seed(3)
    assert (ours.num_envs, ours.vector_env.vectorization_mode) == (2 * agents, mode)
    assert assert_same_run(ours, theirs, 26) >= 2 * agents
    ours.close(), theirs.close()


def test_a_wrapper_class_wraps_each_world():
    stack = {"wrapper_class": supersuit.frame_stack_v1, "wrapper_kwargs": {"stack_size": 2}}
    envs = make_vec_env("mpe/simple_spread_v4", **stack, vectorization_mode="sync", max_cycles=2)
    assert envs.reset().shape == (3, 36)
    assert [envs.step([0] * 3) for _ in range(2)][-1][3][0]["episode"]["l"] == 2


class Filmed(array_envs.ThreeSteps):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    render_mode = "rgb_array"
    level = 0

    def render(self, state):
        return np.broadcast_to(np.uint8(state["count"])[..., None, None], (2, 16, 16, 3))

    def promote(self, by):
        self.level += by
        return self.level


def test_an_array_env_has_attributes_by_copy_and_in_common():
    envs = make_vec_env(Filmed, 2)
    envs.reset()
    envs.set_attr("count", [2], indices=1)
    assert np.ravel(envs.get_attr("count", [1, 0])).tolist() == [2, 0]
    assert envs.step([0, 0])[2].tolist() == [False, True]
    assert [envs.has_attr(x) for x in ("count", "promote", "nothing")] == [True, True, False]
    assert callable(envs.get_attr("promote")[0]) and envs.env_method("promote", by=2) == [2, 2]
    with pytest.raises(ValueError, match="belongs to all the copies"):
        envs.set_attr("level", 5, indices=0)
    assert envs.get_attr("level", 0) == [2]
    worlds = make_vec_env(array_envs.Race, 2)
    worlds.reset()
    worlds.set_attr("at", [4, 5, 6], indices=4)
    assert worlds.step([0] * 6)[2].tolist() == [False] * 5 + [True]


def test_an_array_env_is_normalised_filmed_and_evaluated(tmp_path):
    envs = VecNormalize(make_vec_env(Filmed, 2))
    envs = VecVideoRecorder(envs, str(tmp_path), lambda step: step == 0, video_length=3)
    assert evaluate_policy(small_ppo(envs).learn(64), envs, 4) == (3, 0)
    assert (tmp_path / "rl-video-step-0-to-step-3.mp4").stat().st_size


def test_a_saved_model_goes_on_training_as_on_dummy_vec_env(tmp_path):
    small_ppo(both()[0]).learn(96).save(tmp_path / "model")
    ours, theirs = (
        PPO.load(tmp_path / "model", envs, device="cpu").learn(96).policy.state_dict()
        for envs in both(count=2)
    )
    assert_same(on_host(dict(ours)), on_host(dict(theirs)))


@pytest.mark.filterwarnings("ignore::vecgpu.FallbackWarning")
def test_hindsight_replay_relabels_as_on_dummy_vec_env():
    def trained(envs):
        settings = {"replay_buffer_class": HerReplayBuffer, "buffer_size": 200, "seed": 0}
        model = DQN("MultiInputPolicy", envs, learning_starts=40, device="cpu", **settings)
        return on_host(dict(model.learn(120).policy.state_dict()))

    assert_same(*map(trained, both(BitFlippingEnv, 2, env_kwargs={"n_bits": 3})))


def test_atari_lives_end_episodes_and_whole_games_are_recorded():
    pytest.importorskip("ale_py")
    ours, theirs = both("BreakoutNoFrameskip-v4", 1, "sync", wrapper_class=AtariWrapper)
    assert assert_same_run(ours, theirs, 300)
    assert min(ours.env_method("get_episode_lengths")[0]) > 400  # frames of all five lives


def test_subproc_vec_env_means_workers():
    kwargs = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "forkserver"}}
    envs = make_vec_env("CartPole-v1", 2, 5, **kwargs, num_workers=1)
    assert envs.vector_env.vectorization_mode == "async"
    assert assert_same_run(envs, env_util.make_vec_env("CartPole-v1", 2, 5))
    envs.close()


def test_a_registered_env_need_not_take_a_render_mode(monkeypatch):
    monkeypatch.setitem(gym.registry, "Steps-v0", gym.envs.registration.EnvSpec("Steps-v0", Odd))
    with pytest.warns(UserWarning, match="render"):
        assert make_vec_env("Steps-v0", vectorization_mode="sync").get_images() == [None]


@pytest.mark.parametrize("env", [Relay, MultiCartPole])
def test_a_registered_env_of_agents_need_not_render(env, monkeypatch):
    monkeypatch.setitem(pettingzoo.parallel_registry, "Own-v0", pettingzoo.EnvSpec("Own-v0", env))
    assert make_vec_env("Own-v0", vectorization_mode="sync").render_mode is None


def listed_infos():
    envs = vecgpu.make_vec(Odd, 1, "sync", autoreset_mode="SameStep")
    return gym.wrappers.vector.DictInfoToList(envs)


class Worded(Odd):
    observation_space = spaces.Dict(mission=spaces.Text(5))


@pytest.mark.parametrize(
    ("make", "error", "fix"),
    [
        (lambda: SB3VecEnv(vecgpu.make_vec(Odd, 1, "sync")), ValueError, '"SameStep"'),
        (lambda: SB3VecEnv(listed_infos()).reset(), TypeError, "DictInfoToList"),
        (lambda: make_vec_env("CartPole-v1", gravity=1), TypeError, "gravity"),
        (lambda: SB3VecEnv(Odd()), TypeError, "make_vec"),
        (lambda: make_vec_env(Odd, vec_env_cls=dict), TypeError, "vectorization_mode"),
        (lambda: make_vec_env(Worded, vectorization_mode="sync"), TypeError, "mission.*Filter"),
        (lambda: make_vec_env("CartPole-v1", 2).set_options([{}]), ValueError, "each of the 2"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_fix(make, error, fix):
    with pytest.raises(error, match=fix):
        make()
