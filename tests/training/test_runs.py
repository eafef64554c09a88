"""Limits, callbacks, errors, run folders and resuming."""

import csv
import random
import shutil
import signal
import struct
import subprocess
import sys
import threading

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import vecgpu
from tests.scripts import ROOT
from tests.systems import IS_WINDOWS
from tests.training import envs
from tests.training.helpers import BRIEF, assert_same_weights, train
from vecgpu.training import history, settings


def test_training_ends_at_the_first_limit(monkeypatch):
    assert train("CartPole-v1", steps=np.float32(2049)).history["steps"].tolist() == [
        1024,
        2048,
        3072,
    ]
    assert not len(train("CartPole-v1", seconds=0, steps=1e9).history["steps"])
    *earlier, last = train("CartPole-v1", seconds=0.05, target=1000).history["seconds"]
    assert max(earlier, default=0) < 0.05 <= last
    *earlier, last = train("CartPole-v1", target=50, steps=1e9).history["returns"]
    assert earlier[0] < 50 <= last
    monkeypatch.setattr(settings, "DEFAULT_STEPS", 4096)
    assert train("Pendulum-v1").history["steps"][-1] == 4096


def test_the_first_episodes_to_end_do_not_decide_the_target():
    history = train("CartPole-v1", target=5, steps=1e6).history
    assert history["returns"][0] > 5 and len(history["returns"]) > 1


class Coin(gym.Env):
    """It pays for each change of action, which a policy without memory gets only by chance."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.last, self.changes = 0, 0
        return 0, {}

    def step(self, action):
        has_changed, self.last = action != self.last, action
        self.changes += has_changed
        return 0, float(has_changed), self.changes == 4, False, {}


@pytest.mark.parametrize("learner", ["simd", "torch"])
@pytest.mark.slow
def test_a_policy_that_reaches_the_target_only_by_chance_says_so(learner):
    with pytest.warns(
        UserWarning, match="mean return of 4, but the likeliest actions get only [01]"
    ):
        policy = train(Coin, target=3, learner=learner, epochs=1, minibatches=1)
    assert len(policy.history["steps"]) > 50
    assert set(vecgpu.evaluate(policy, Coin, deterministic=False).returns) == {4}
    with (
        pytest.raises(ValueError, match="has not ended after"),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("vecgpu.training.evaluation._LONGEST_EPISODE", 100)
        vecgpu.evaluate(policy, Coin)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.slow
def test_the_policy_that_is_returned_is_at_the_target(seed):
    policy = train("Pendulum-v1", target=-200, steps=1e6, seed=seed)
    assert vecgpu.evaluate(policy, "Pendulum-v1", 1000, seed=0).returns.mean() > -215


class Global(envs.Any):
    def step(self, action):
        return np.random.random(5).astype("f4"), random.random(), False, False, {}


def test_a_seed_repeats_a_run_and_leaves_the_global_generators_alone():
    np.random.seed(1)
    first = train(Global, **BRIEF)
    assert np.random.random() == np.random.RandomState(1).random()
    assert_same_weights(first, train(Global, **BRIEF))
    for seed in (1, None):
        assert (
            train(Global, seed=seed, **BRIEF).history["value_loss"][0]
            != first.history["value_loss"][0]
        )


def test_a_callback_changes_the_env_and_stops_the_run():
    def curriculum(update):
        if update.steps == 1024:
            update.envs.set_attr("theta_threshold_radians", 0.0)
            update.envs.reset()
        assert update.policy.history["steps"][-1] == update.steps
        with pytest.raises(RuntimeError, match="cannot move the envs"):
            update.envs.step([0] * 64)
        return update.steps < 2048

    policy = train("CartPole-v1", steps=1e6, callback=curriculum)
    assert policy.history["lengths"].tolist()[1:] == [1]


def test_the_history_does_not_grow_for_ever(monkeypatch):
    monkeypatch.setattr(history, "_MOST_ROWS", 8)
    steps = train("CartPole-v1", steps=30 * 1024).history["steps"] // 1024
    assert steps.tolist() == [*range(1, 30, 4), 30]


class Breaks(gym.Wrapper):
    """Copy 5 goes wrong at its 40th step, resets included."""

    def __init__(self, env, how):
        super().__init__(env)
        self.how, self.steps, self.is_chosen = how, -1, len(Breaks.made) == 5
        Breaks.made.append(self)

    def reset(self, **keywords):
        self.steps += 1
        return super().reset(**keywords)

    def step(self, action):
        self.steps += 1
        observation, reward, _, _, info = super().step(action)
        results = {"observation": observation, "reward": reward, "info": info}
        if self.is_chosen and self.steps == 40:
            results |= self.how()
        return results["observation"], results["reward"], False, False, results["info"]


def broken(how, **keywords):
    Breaks.made = []
    wrappers = [lambda env: Breaks(env, how)]
    return train(envs.Any, wrappers=wrappers, **BRIEF | {"steps": 1000} | keywords)


@pytest.mark.parametrize("learner", ["simd", "torch"])
@pytest.mark.parametrize(
    ("env", "change", "message"),
    [
        ({}, {"reward": np.nan}, "reward is NaN"),
        ({}, {"reward": -np.inf}, "reward is NaN or infinite"),
        ({}, {"observation": np.full(5, np.inf, "f4")}, "observation is NaN"),
        (
            {"actions": gym.spaces.Box(0, 1)},
            {"observation": np.full(5, np.nan, "f4")},
            "observation",
        ),
        (
            {"is_masked": True},
            {"info": {"action_mask": np.zeros(3, bool)}},
            "action mask.*no action",
        ),
        ({"observations": gym.spaces.Discrete(3)}, {"observation": 3}, "observation.*outside"),
        ({"is_masked": True}, {"info": {}}, "action mask is missing"),
    ],
)
def test_bad_values_name_the_copy_and_step_and_keep_the_policy(learner, env, change, message):
    with pytest.raises(ValueError, match=f"step 40 of copy 5, the {message}") as caught:
        broken(lambda: change, learner=learner, **env)
    assert_same_weights(caught.value.policy, broken(dict, learner=learner, steps=256, **env))


def test_an_envs_own_error_leaves_the_last_policy_in_the_folder(tmp_path):
    with pytest.raises(ZeroDivisionError) as caught:
        broken(lambda: 1 / 0, run_dir=tmp_path)
    assert_same_weights(caught.value.policy, broken(dict, steps=256))
    assert_same_weights(caught.value.policy, vecgpu.Policy.load(tmp_path / "policy.safetensors"))


def test_an_error_in_the_first_rollout_is_the_envs_own():
    with pytest.raises(ZeroDivisionError):
        broken(lambda: 1 / 0, rollout_steps=64, observations=gym.spaces.Discrete(3))


def test_a_callback_that_fails_at_once_does_not_block_the_folder(tmp_path):
    with pytest.raises(AttributeError, match="misspelt"):
        train("CartPole-v1", run_dir=tmp_path, callback=lambda update: update.misspelt)
    assert_folder_shows(tmp_path, train("CartPole-v1", steps=2000, run_dir=tmp_path))


def test_ctrl_c_returns_the_policy_so_far():
    threads, usual = (
        threading.active_count(),
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        policy = broken(lambda: signal.raise_signal(signal.SIGINT))
    finally:
        signal.signal(signal.SIGINT, usual)
    assert_same_weights(policy, broken(dict, steps=256))
    assert threading.active_count() <= threads + 1  # tqdm's


def test_a_run_folder_starts_no_thread_that_ctrl_c_could_leave_waiting(tmp_path):
    def note(_):
        threads.append(set(threading.enumerate()))

    threads = []
    for run_dir in (None, tmp_path):
        train(envs.Any, run_dir=run_dir, callback=note, num_workers=1, **BRIEF)
    assert threads[-1] <= threads[0]


def test_a_mask_that_only_step_gives_is_not_ignored():
    with pytest.raises(ValueError, match="first reset did not"):
        broken(lambda: {"info": {"action_mask": np.ones(3)}})


@pytest.mark.parametrize("learner", ["simd", "torch"])
def test_weights_that_diverge_are_not_returned(learner):
    with pytest.raises(ValueError, match="no longer finite") as caught:
        train("Pendulum-v1", steps=1e5, learning_rate=1e30, learner=learner)
    assert all(np.isfinite(x).all() for x in caught.value.policy._weights.values())


class TakesGamma(envs.Any):
    def __init__(self, gamma=1):
        super().__init__()


@pytest.mark.parametrize(
    ("id", "keywords", "message"),
    [
        (envs.Any, {"observations": gym.spaces.Dict(a=gym.spaces.Text(3))}, r"\['a'\] is Text"),
        (
            envs.Any,
            {"actions": gym.spaces.Tuple([gym.spaces.Discrete(2)])},
            "action_space is Tuple",
        ),
        (envs.Any, {"observations": gym.spaces.Discrete(10**12)}, "the limit is 65,536"),
        (envs.Any, {"rollout_steps": 2 * 10**9}, "GiB"),
        (envs.Any, {"hidden": (10**6, 10**6)}, "hidden"),
        (envs.Any, {"hidden": 64}, r"as in \(64, 64\)"),
        (envs.Any, {"gamma": 1.5}, "gamma must be finite, and from 0 to 1"),
        (envs.Any, {"final_learning_rate": 0.1}, "from 0 to 0.001"),
        (envs.Any, {"learning_rate": 0}, "above 0"),
        (envs.Any, {"target": float("nan")}, "target must be finite"),
        (envs.Any, {"steps": "many"}, "steps must be a number"),
        (envs.Any, {"seed": -1}, "seed must be"),
        (envs.Any, {"minibatches": 500}, "too few for 500 minibatches"),
        (envs.Any, {"autoreset_mode": "SameStep"}, "Leave out `autoreset_mode`"),
        (envs.Any, {"learner": "jax"}, "learner must be"),
        (envs.Any, {"network": len}, "torch.nn.Module"),
        (envs.Any, {"callback": [print]}, "callback must be a function"),
        (envs.Any, {"lr": 0.1}, "'lr'"),
        (envs.Any, {"run_dir": __file__}, "run_dir must name a folder"),
        (envs.Lamp, {"learner": "simd"}, "need the torch learner"),
        (TakesGamma, {"gamma": 0.5}, "could be for vecgpu or for the env"),
        (envs.Any, {"opponent": "random"}, "`opponent` is for many agents"),
    ],
)
def test_bad_arguments_say_why(id, keywords, message):
    with pytest.raises((TypeError, ValueError, MemoryError, FileExistsError), match=message):
        train(id, **BRIEF | keywords)


def scalars_in(folder, tag):
    (path,) = folder.glob("events.*")
    found, rest = {}, path.read_bytes()
    while rest:
        (size,) = struct.unpack("<Q", rest[:8])
        event, rest = Event.FromString(rest[12 : 12 + size]), rest[16 + size :]
        found.update((event.step, x.simple_value) for x in event.summary.value if x.tag == tag)
    return found


def assert_folder_shows(folder, policy):
    steps, entropy = policy.history["steps"].tolist(), policy.history["entropy"].tolist()
    rows = list(csv.DictReader((folder / "progress.csv").read_text().splitlines()))
    assert [(int(x["steps"]), float(x["entropy"])) for x in rows] == [
        *zip(steps, entropy, strict=True)
    ]
    assert scalars_in(folder, "entropy") == pytest.approx(dict(zip(steps, entropy, strict=True)))
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert_same_weights(vecgpu.Policy.load(folder / "policy.safetensors"), policy)


RESUMED = [
    ("Pendulum-v1", {}),
    ("Pendulum-v1", {"learner": "torch"}),
    (Coin, {"target": 3}),
    (envs.Queue, {"vectorization_mode": "async", "num_workers": 2}),
    (Global, {"vectorization_mode": "sync"}),
    (Global, {"vectorization_mode": "async", "num_workers": 2}),
]


@pytest.mark.parametrize(("id", "keywords"), RESUMED)
@pytest.mark.slow
def test_a_run_goes_on_as_if_it_had_never_stopped(id, keywords, tmp_path):
    keywords = {"num_envs": 8, "rollout_steps": 32, "epochs": 1, **keywords}
    for steps, seed in ((2304, 0), (4096, None), (4096, 0)):
        policy = train(id, steps=steps, seed=seed, run_dir=tmp_path, **keywords)
    assert_same_weights(policy, train(id, steps=4096, **keywords))
    assert_folder_shows(tmp_path, policy)


@pytest.mark.parametrize("learner", ["simd", "torch"])
def test_the_learning_rate_falls_to_its_final_value_across_a_resume(learner, monkeypatch, tmp_path):
    def moved(**keywords):
        seen = []
        keep = lambda update: seen.append(update.policy._weights["actor.4.bias"])  # noqa: E731
        for steps in (128, 5 * 128):
            train(envs.Any, callback=keep, **BRIEF | sizes | keywords | {"steps": steps})
        return abs(np.diff(seen, axis=0)).max(1)

    sizes = {"epochs": 1, "minibatches": 1, "learner": learner}
    steady = moved(run_dir=tmp_path / "steady")
    monkeypatch.setattr(settings, "_UPDATES_AT_FULL_RATE", 1)
    falling = moved(run_dir=tmp_path / "falling", final_learning_rate=3e-4)
    np.testing.assert_allclose(falling / steady, [1 / 2, 1 / 3, 0.3, 0.3], 0.1)


def test_a_killed_run_ends_with_the_same_weights(tmp_path):
    code = """
import os, sys, vecgpu
kill = lambda update: update.steps < 30_000 or os.kill(os.getpid(), 9)
vecgpu.train("Pendulum-v1", 40_000, seed=0, run_dir=sys.argv[1], callback=kill, progress=False)
"""
    assert subprocess.call([sys.executable, "-c", code, tmp_path]) == (9 if IS_WINDOWS else -9)
    starts = []
    policy = train("Pendulum-v1", steps=40_000, run_dir=tmp_path, callback=starts.append)
    assert starts[0].steps == 2048
    assert_same_weights(policy, train("Pendulum-v1", steps=40_000))
    assert_folder_shows(tmp_path, policy)


def test_a_checkpoint_of_version_1_still_resumes(tmp_path):
    shutil.copy(ROOT / "tests/training/stored/checkpoint-v1.pkl", tmp_path / "checkpoint.pkl")
    policy = train("CartPole-v1", steps=31_000, hidden=(24, 16), run_dir=tmp_path)
    assert policy.history["steps"][-2:].tolist() == [30_720, 31_744]
    assert policy.history["returns"][-1] > 150
    assert vecgpu.evaluate(policy, "CartPole-v1", seed=0).returns.mean() > 100


def test_another_runs_folder_is_left_as_it_is(tmp_path):
    train("Pendulum-v1", steps=1, run_dir=tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for id, keywords, name in [
        ("CartPole-v1", {}, "env"),
        ("Pendulum-v1", {"gamma": 0.9}, "gamma"),
        ("Pendulum-v1", {"seed": 1}, "seed"),
        ("Pendulum-v1", {"g": 3.0}, "`g`"),
    ]:
        with pytest.raises(ValueError, match=f"holds a run whose {name} is"):
            train(id, steps=5000, run_dir=tmp_path, **keywords)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files
    (tmp_path / "checkpoint.pkl").write_bytes(files[tmp_path / "checkpoint.pkl"][:-1])
    with pytest.raises(ValueError, match=r"checkpoint\.pkl is damaged"):
        train("Pendulum-v1", run_dir=tmp_path)
    (tmp_path / "checkpoint.pkl").unlink()
    with pytest.raises(FileExistsError, match="has a policy"):
        train("Pendulum-v1", run_dir=tmp_path)


@pytest.mark.parametrize("form", [list, tuple, np.array])
@pytest.mark.slow
def test_a_list_among_the_envs_arguments_must_be_the_same(form, tmp_path):
    keywords = BRIEF | {"run_dir": tmp_path}
    for _ in range(2):
        train(TakesGamma, env_kwargs={"gamma": form([np.nan, 2])}, **keywords)
    with pytest.raises(ValueError, match="holds a run whose `gamma` is"):
        train(TakesGamma, env_kwargs={"gamma": form([np.nan, 3])}, **keywords)


def test_a_run_that_fails_before_its_first_checkpoint_can_be_tried_again(tmp_path):
    with pytest.raises(AttributeError):
        train(envs.Any, run_dir=tmp_path, callback=lambda update: update.typo, **BRIEF)
    assert_folder_shows(tmp_path, train(envs.Any, run_dir=tmp_path, **BRIEF))


def test_an_env_without_snapshots_resumes_with_a_warning(tmp_path):
    for steps in (1024, 2048):
        with pytest.warns(UserWarning, match="will start new episodes"):
            mode = {"vectorization_mode": "vector_entry_point"}
            policy = train("CartPole-v1", steps=steps, run_dir=tmp_path, **mode)
    assert policy.history["steps"].tolist() == [1024, 2048]


@pytest.mark.parametrize("name", ["-play here.mp4", "a:b.gif"])
@pytest.mark.slow
def test_a_video_has_the_first_episode(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy = train("CartPole-v1", steps=1)
    scores = vecgpu.evaluate(policy, "CartPole-v1", 2, seed=3, video=name, max_episode_steps=12)
    frames = imageio_ffmpeg.read_frames(f"file:{tmp_path / name}")
    assert next(frames)["size"] == (600, 400)
    pictures = list(frames)
    assert len(pictures) == scores.lengths[0] + 1 and pictures[0] != pictures[-1]


class OldPainter:
    observation_space, action_space = envs.Queue.observation_space, envs.Queue.action_space
    metadata = {"render.modes": ["human", "rgb_array"]}

    def __init__(self, growth=0):
        self.growth = growth

    def reset(self, seed=None):
        self.time = 0
        return [0] * 6

    def step(self, action):
        self.time += 1
        return [0] * 6, 0, self.time == 3, {}

    def render(self, mode="human"):
        assert mode == "rgb_array"
        return np.zeros((9 + self.growth * self.time, 9, 3), np.uint8)


def test_an_old_style_env_has_a_video_if_its_pictures_keep_their_size(tmp_path):
    policy, path = train(OldPainter, **BRIEF), tmp_path / "play.mp4"
    keywords = {"video": path, "vectorization_mode": "sync"}
    vecgpu.evaluate(policy, OldPainter, 1, **keywords)
    assert len(list(imageio_ffmpeg.read_frames(str(path)))[1:]) == 4
    with pytest.raises(ValueError, match="keep to one size"):
        vecgpu.evaluate(policy, OldPainter, 1, growth=1, **keywords)


def test_an_env_that_does_not_render_has_no_video(tmp_path):
    with pytest.raises(ValueError, match="`render` to return an RGB array"):
        vecgpu.evaluate(train(envs.Queue, **BRIEF), envs.Queue, video=tmp_path / "play.mp4")
    assert not list(tmp_path.iterdir())
