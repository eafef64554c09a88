"""Gymnasium's own vector wrappers give the same results on vecgpu as on `SyncVectorEnv`."""

import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector

import vecgpu
from tests.parity import assert_same

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(WARN|overflow encountered in cast)"),
    pytest.mark.gymnasium_version,
    pytest.mark.slow_with("async"),
]

NUM_ENVS = 3
STEPS = 40


class Painter(gym.Env):
    """Has something for every wrapper: a picture, a bounded vector, infos, and both endings."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1000}
    render_mode = "rgb_array"
    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (2, 2, 3), np.uint8), place=spaces.Box(-9, 9, (2,))
    )
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2)
        self.picture = np.zeros((2, 2, 3), np.uint8)
        return self.observation(), {}

    def step(self, action):
        self.place = np.clip(self.place + action, -9, 9)
        self.picture[int(action[0] > 0), int(action[1] > 0), 1] += 30
        distance = float(np.abs(self.place).sum())
        info = {"far": {"distance": distance}} if distance > 1 else {}
        return self.observation(), 3 - 2 * distance, distance > 2, False, info

    def observation(self):
        return {"picture": self.picture.copy(), "place": self.place.astype(np.float32)}

    def render(self):
        return self.picture.repeat(8, 0).repeat(8, 1)


def only(envs, key):
    space = envs.single_observation_space[key]
    batched = envs.observation_space[key]
    return vector.TransformObservation(envs, lambda obs: obs[key], batched, space)


def on(key, wrapper, *args):
    return lambda envs: wrapper(only(envs, key), *args)


def stack(envs):
    envs = vector.ClipAction(vector.RecordEpisodeStatistics(vector.FlattenObservation(envs)))
    envs = vector.NormalizeReward(vector.NormalizeObservation(envs))
    return vector.DictInfoToList(vector.ClipReward(envs, -1, 1))


WRAPPERS = {
    "ClipAction": vector.ClipAction,
    "ClipReward": partial(vector.ClipReward, min_reward=-0.5, max_reward=1),
    "DictInfoToList": vector.DictInfoToList,
    "DtypeObservation": on("place", vector.DtypeObservation, np.float64),
    "FilterObservation": partial(vector.FilterObservation, filter_keys=["place"]),
    "FlattenObservation": vector.FlattenObservation,
    "GrayscaleObservation": on("picture", vector.GrayscaleObservation),
    "NormalizeObservation": on("place", vector.NormalizeObservation),
    "NormalizeReward": vector.NormalizeReward,
    "NumpyToTorch": lambda envs: vector.NumpyToTorch(envs),
    "ArrayConversion": lambda envs: vector.ArrayConversion(envs, np, np),
    "RecordEpisodeStatistics": vector.RecordEpisodeStatistics,
    "RescaleAction": partial(vector.RescaleAction, min_action=0.0, max_action=4.0),
    "RescaleObservation": on("place", vector.RescaleObservation, 0.0, 1.0),
    "ReshapeObservation": on("picture", vector.ReshapeObservation, (4, 3)),
    "ResizeObservation": on("picture", vector.ResizeObservation, (4, 4)),
    "TransformAction": partial(vector.TransformAction, func=np.negative),
    "TransformObservation": partial(only, key="place"),
    "TransformReward": partial(vector.TransformReward, func=np.sign),
    "VectorizeTransformAction": partial(
        vector.VectorizeTransformAction, wrapper=wrappers.ClipAction
    ),
    "VectorizeTransformObservation": partial(
        vector.VectorizeTransformObservation, wrapper=wrappers.FlattenObservation
    ),
    "VectorizeTransformReward": partial(
        vector.VectorizeTransformReward, wrapper=wrappers.TransformReward, func=abs
    ),
    "stacked": stack,
}


class Oracle(gym.vector.SyncVectorEnv):
    def reset(self, *, seed=None, options=None):
        # Gymnasium takes `reset_mask` out of the caller's dict. `RecordEpisodeStatistics` then
        # finds none, and wrongly clears the counts of the copies that go on.
        return super().reset(seed=seed, options=copy.copy(options))


def oracle(mode):
    def make():
        env = Painter()
        env.metadata = dict(env.metadata)  # Gymnasium 1.2 writes to it
        return wrappers.TimeLimit(env, 5)

    return Oracle([make] * NUM_ENVS, autoreset_mode=mode)


@pytest.fixture(scope="module", params=["kernel", "sync", "async"])
def engine(request):
    return request.param


@pytest.fixture(scope="module", params=list(AutoresetMode), ids=lambda mode: mode.value)
def ours(request, engine):
    keywords = {"precision": "exact", "num_workers": 2, "max_episode_steps": 5}
    with vecgpu.make_vec(Painter, NUM_ENVS, engine, autoreset_mode=request.param, **keywords) as e:
        yield e


class KeptOpen(gym.vector.VectorWrapper):
    """Wrappers close what they wrap when they are collected, and the pools are shared."""

    def close(self, **kwargs):
        pass


def results(envs):
    """A whole run through the wrapper."""
    draws = np.random.default_rng(0)
    found = [envs.reset(seed=0)]
    for _ in range(STEPS):
        actions = draws.uniform(-1.2, 1.2, (NUM_ENVS, 2)).astype(np.float32)
        if type(envs).__name__ == "NumpyToTorch":
            actions = torch.as_tensor(actions)
        found.append(copy.deepcopy(envs.step(actions)))
        ended = np.asarray(found[-1][2] | found[-1][3])
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            found.append(copy.deepcopy(envs.reset(options={"reset_mask": ended})))
    return without_times(found)


def without_times(value):
    if isinstance(value, dict):
        return {key: without_times(item) for key, item in value.items() if key != "t"}
    return list(map(without_times, value)) if isinstance(value, tuple | list) else value


@pytest.mark.parametrize("name", WRAPPERS)
def test_results_equal_sync_vector_envs(ours, name):
    if name in ("ArrayConversion", "NumpyToTorch"):
        pytest.importorskip("array_api_compat")
    wrap = WRAPPERS[name]
    try:
        theirs = wrap(oracle(ours.autoreset_mode))
        expected = results(theirs)
    except Exception as refusal:
        # Several wrappers work in next-step mode alone.
        if ours.autoreset_mode is AutoresetMode.NEXT_STEP:
            raise
        with pytest.raises(type(refusal)):
            results(wrap(KeptOpen(ours)))
        return
    wrapped = wrap(KeptOpen(ours))
    assert wrapped.observation_space == theirs.observation_space
    assert wrapped.action_space == theirs.action_space
    assert_same(results(wrapped), expected)


def test_the_run_has_both_endings_and_infos():
    steps = results(oracle(AutoresetMode.NEXT_STEP))[1:]
    for index in 2, 3:
        assert any(step[index].any() for step in steps)
    assert {"far" in step[4] for step in steps} == {True, False}


def test_record_video_records_the_same_frames(ours, tmp_path):
    def frames(envs, folder):
        recorder = vector.RecordVideo(
            envs, str(tmp_path / folder), step_trigger=lambda step: step == 0, video_length=999
        )
        results(recorder)
        recorder.recording = False  # so that it encodes nothing
        recorded, recorder.recorded_frames = recorder.recorded_frames, []
        return np.array(recorded)

    expected = frames(oracle(ours.autoreset_mode), "theirs")
    assert len(expected) >= STEPS and expected.any()
    assert_same(frames(KeptOpen(ours), "ours"), expected)


def test_human_rendering_shows_the_same_screen(ours):
    pygame = pytest.importorskip("pygame")

    def screen(envs):
        shown = vector.HumanRendering(envs)
        results(shown)
        pixels = pygame.surfarray.array3d(shown.window)
        shown.close()
        return pixels

    expected = screen(oracle(ours.autoreset_mode))
    assert expected.any()
    assert_same(screen(KeptOpen(ours)), expected)


def test_every_stock_wrapper_that_takes_numpy_is_covered():
    rest = set(vector.__all__) - WRAPPERS.keys() - {"RecordVideo", "HumanRendering"}
    assert rest == {"JaxToNumpy", "JaxToTorch"}
