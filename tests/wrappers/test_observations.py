import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import vecgpu
from tests.conformance.engines import MODES, on_host, oracle
from tests.conformance.envs import Walk
from tests.parity import assert_same
from tests.wrappers.helpers import Push, assert_runs_alike, run, singly_wrapped
from vecgpu import wrappers

pytestmark = pytest.mark.gymnasium_version

SOME = np.array([False, True, False, True])


class Mixed(gym.Env):
    observation_space = spaces.Dict(
        image=spaces.Box(3, 200, (2, 3), np.uint8),
        half=spaces.Box(-1, 1, (), np.float16),
        rest=spaces.Tuple(
            (
                spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [5, 2]]),
                spaces.MultiBinary((2, 2)),
                spaces.Discrete(3, start=-1),
            )
        ),
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        return self._observe(), 0.0, self.np_random.uniform() < 0.2, False, {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        return self.observation_space.sample()


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_flattening_equals_gymnasiums(make, mode, copy):
    settings = {"autoreset_mode": mode, "max_episode_steps": 5}
    ours = wrappers.FlattenObservation(make(Walk, copy=copy, **settings))
    assert_runs_alike(ours, singly_wrapped(Walk, gym.wrappers.FlattenObservation, **settings))


@pytest.mark.parametrize(
    ("size", "padding"), [(1, "reset"), (3, "reset"), (4, "zero"), (2, np.float32([1, 2, 3]))]
)
@pytest.mark.parametrize("mode", MODES)
def test_frame_stacks_equal_gymnasiums(make, mode, size, padding):
    settings = {"autoreset_mode": mode, "max_episode_steps": 6}
    envs = make(Push, copy=size == 3, **settings)

    def single(env):
        return gym.wrappers.FrameStackObservation(env, size, padding_type=padding)

    ours = wrappers.FrameStackObservation(envs, size, padding_type=padding)
    assert_runs_alike(ours, singly_wrapped(Push, single, **settings))


@pytest.mark.parametrize("output", ["numpy", "cupy"])
def test_every_kind_of_space_stacks_and_flattens(stand_in, output):
    def single(env):
        stacked = gym.wrappers.FrameStackObservation(env, 2, padding_type="zero")
        return gym.wrappers.FlattenObservation(stacked)

    def made():
        return vecgpu.make_vec(Mixed, 4, "sync", output=output, autoreset_mode="SameStep")

    flat = singly_wrapped(Mixed, gym.wrappers.FlattenObservation, autoreset_mode=MODES[1])
    assert_runs_alike(wrappers.FlattenObservation(made()), flat, 10)
    stacked = wrappers.FrameStackObservation(made(), 2, padding_type="zero")
    expected = singly_wrapped(Mixed, single, autoreset_mode=MODES[1])
    assert_runs_alike(wrappers.FlattenObservation(stacked), expected, 10)


@pytest.mark.parametrize("mode", MODES)
def test_a_masked_reset_leaves_the_other_stacks_alone(make, mode):
    ours = wrappers.FrameStackObservation(make(Walk, autoreset_mode=mode, copy=False), 3)
    theirs = singly_wrapped(
        Walk, lambda env: gym.wrappers.FrameStackObservation(env, 3), autoreset_mode=mode
    )
    results = []
    for envs in (ours, theirs):
        envs.reset(seed=1)
        written = envs.step([0] * 4)[0]
        if envs is ours:
            written["place"][...] = 7
        first = on_host(envs.reset(options={"reset_mask": SOME})[0])
        results.append([first, on_host(envs.step([0] * 4)[0])])
    assert_same(*results)


@pytest.mark.parametrize("num_envs", [4, 131])
def test_normalising_equals_gymnasiums_vector_wrapper(make, num_envs):
    ours = wrappers.NormalizeObservation(make(Push, num_envs), epsilon=1e-3)
    theirs = gym.wrappers.vector.NormalizeObservation(oracle(Push, num_envs), epsilon=1e-3)
    found, expected = run(ours, 20), run(theirs, 20)
    for one, other in zip(found, expected, strict=True):
        # Gymnasium's statistics are float32, and the position's mean is 100 deviations.
        assert_same(one.observations, np.float32(other.observations), 5e-4)
    assert ours.obs_rms.count == pytest.approx(theirs.obs_rms.count)
    np.testing.assert_allclose(ours.obs_rms.var, theirs.obs_rms.var, rtol=1e-3)


@pytest.mark.parametrize("mode", MODES)
def test_normalising_one_copy_equals_gymnasiums_in_every_mode(make, mode):
    ours = wrappers.NormalizeObservation(make(Push, 1, autoreset_mode=mode))
    theirs = singly_wrapped(Push, gym.wrappers.NormalizeObservation, 1, autoreset_mode=mode)
    assert_runs_alike(ours, theirs, 40, tolerance=5e-4)


@pytest.mark.parametrize("mode", MODES)
def test_every_observation_counts_once(make, mode):
    ours = wrappers.NormalizeObservation(make(Push, 5, autoreset_mode=mode))
    run(ours, 20)
    seen, ended = [], np.ones(5, bool)
    for step in run(oracle(Push, 5, autoreset_mode=mode), 20):
        seen += [*(step.finals or {}).values()]
        seen += [*(step.observations[ended] if step.ended is None else step.observations)]
        ended = step.ended
    assert ours.obs_rms.count == pytest.approx(len(seen) + 1e-4)
    np.testing.assert_allclose(ours.obs_rms.mean, np.float64(seen).mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(ours.obs_rms.var, np.float64(seen).var(axis=0), rtol=1e-2)


@pytest.mark.slow
def test_statistics_of_thousands_of_rows_are_right(make):
    envs = wrappers.NormalizeObservation(make("CartPole-v1", 4099))
    raw = np.float64(on_host(envs.env.reset(seed=0)[0]))
    envs.reset(seed=0)
    weight = 1e-4 / (4099 + 1e-4)
    expected = (1 - weight) * (raw.var(axis=0) + weight * raw.mean(axis=0) ** 2) + weight
    np.testing.assert_allclose(envs.obs_rms.var, expected, rtol=1e-12)


class Texts(Push):
    observation_space = spaces.Dict(name=spaces.Text(3))


@pytest.mark.parametrize(
    ("env", "wrap", "message"),
    [
        (Walk, wrappers.NormalizeObservation, "FlattenObservation first"),
        (Push, lambda envs: wrappers.NormalizeObservation(envs, 0), "epsilon"),
        (Texts, wrappers.FlattenObservation, r"observation\['name'\] is Text"),
        (Push, lambda envs: wrappers.FrameStackObservation(envs, 0), "stack_size"),
        (Push, lambda envs: wrappers.FrameStackObservation(envs, 2.5), "stack_size"),
        (Push, lambda envs: wrappers.FrameStackObservation(envs, 2, padding_type="one"), "padding"),
        (Push, lambda envs: wrappers.FrameStackObservation(envs, 2, padding_type=[1]), "padding"),
    ],
)
def test_bad_arguments_are_refused_and_the_env_stays_open(env, wrap, message):
    envs = vecgpu.make_vec(env, 2, "sync")
    with pytest.raises((TypeError, ValueError), match=message):
        wrap(envs)
    assert not envs.closed


def test_stacks_that_cannot_fit_in_memory_are_refused():
    with pytest.raises(MemoryError, match="stack_size is 1,000,000,000"):
        wrappers.FrameStackObservation(vecgpu.make_vec("CartPole-v1", 1000), 10**9)
