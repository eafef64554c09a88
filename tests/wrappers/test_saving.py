import copy
import pickle
import pickletools

import numpy as np
import pytest

import vecgpu
from tests.conformance.engines import MODES
from tests.parity import assert_same
from tests.wrappers.helpers import Push, everything, run, step
from vecgpu import wrappers

pytestmark = pytest.mark.gymnasium_version


def trained(num_envs=4):
    envs = everything(vecgpu.make_vec(Push, num_envs))
    run(envs, 10)
    return envs


def test_freezing_the_outermost_wrapper_freezes_all(make):
    envs = everything(make(Push, autoreset_mode="SameStep"))
    run(envs, 5)
    before = envs.statistics()
    envs.update_running_mean = False
    first, second = run(envs, 10), run(envs, 10)
    assert_same([x[:4] for x in first], [x[:4] for x in second])
    assert_same(envs.statistics(), before)
    assert not envs.update_running_mean
    envs.update_running_mean = True
    run(envs, 1)
    assert envs.obs_rms.count > before["observations.count"]
    assert envs.return_rms.count > before["returns.count"]


def test_statistics_move_between_devices_and_numbers_of_copies(make, tmp_path):
    source, target = trained(7), everything(make(Push))
    source.save_statistics(tmp_path / "stats")
    target.load_statistics(tmp_path / "stats")
    assert_same(target.statistics(), source.statistics())
    reference = everything(vecgpu.make_vec(Push, 4))
    reference.load_statistics(pickle.loads(pickle.dumps(target.statistics())))
    assert_same(*([x[:4] for x in run(envs, 5)] for envs in (target, reference)), 1e-6)


def test_version_1_statistics_always_load():
    envs = wrappers.NormalizeReward(wrappers.NormalizeObservation(vecgpu.make_vec(Push, 1)))
    saved = {
        "version": 1,
        **{"observations.mean": [0, 0, 100], "observations.var": [1, 4, 1]},
        **{"observations.count": 10, "returns.count": 10},
        **{"returns.mean": 3, "returns.var": 16, "returns.gamma": 0.99},
    }
    envs.load_statistics(saved)
    envs.update_running_mean = False
    envs.reset(seed=0)
    observations, rewards, *_ = envs.step([[1, 1]])
    x = envs.get_attr("x")[0] - 100
    np.testing.assert_allclose([*observations[0], *rewards], [1, 0.5, x, x / 4], atol=1e-5)
    assert envs.statistics().keys() == saved.keys()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"returns.gamma": 0.5}, "gamma was 0.5"),
        ({"observations.mean": np.zeros(3)}, r"observations.mean.*\(3,\).*\(6,\)"),
        ({"observations.var": np.full(6, "1")}, "observations.var"),
        ({"observations.var": -np.ones(6)}, "damaged"),
        ({"observations.count": np.nan}, "damaged"),
        ({"other": 1}, "Wrap the env as it was"),
    ],
)
def test_statistics_that_do_not_fit_change_nothing(change, message):
    envs = trained()
    before = envs.statistics()
    with pytest.raises(ValueError, match=message):
        envs.load_statistics(trained(3).statistics() | change)
    assert_same(envs.statistics(), before)


def test_other_files_are_refused(tmp_path):
    envs = trained()
    (tmp_path / "pickle").write_bytes(pickle.dumps(envs.statistics()))
    np.savez(tmp_path / "other.npz", x=1)
    for name in ("pickle", "other.npz"):
        with pytest.raises(ValueError, match=r"not (a file of|what) statistics"):
            envs.load_statistics(tmp_path / name)


def test_writing_to_the_copy_of_the_statistics_is_an_error():
    envs = trained()
    with pytest.raises(AttributeError):
        envs.obs_rms = trained().obs_rms
    with pytest.raises(AttributeError):
        envs.obs_rms.mean = 0
    with pytest.raises(ValueError, match="read-only"):
        envs.obs_rms.mean[:] = 0


def test_there_is_nothing_to_freeze_without_a_normaliser():
    with pytest.raises(AttributeError, match="no NormalizeObservation"):
        wrappers.ClipAction(vecgpu.make_vec(Push, 1)).update_running_mean = False


def going_on(envs):
    steps = [step(envs, np.full((4, 2), 0.5))[:4] for _ in range(6)]
    return steps, envs.return_queue, envs.length_queue, envs.statistics()


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_snapshot_holds_the_whole_stack(make, mode):
    envs, other = (everything(make(Push, autoreset_mode=mode, max_episode_steps=4)) for _ in "ab")
    run(envs, 4)
    snapshot = pickle.loads(pickle.dumps(envs.state_dict()))
    expected = going_on(envs)
    for target in (envs, other):
        target.load_state_dict(snapshot)
        assert_same(going_on(target), expected)


def test_version_1_snapshots_keep_their_names_and_layouts():
    def described(snapshot):
        arrays = {name: np.asarray(x) for name, x in snapshot["values"].items()}
        return {f"{name} {x.dtype}{list(x.shape)}" for name, x in arrays.items()}

    snapshot, found = trained().state_dict(), {}
    while "wrapper" in snapshot:
        assert (list(snapshot), snapshot["version"]) == (["version", "wrapper", "values", "env"], 1)
        found[snapshot["wrapper"]] = described(snapshot) - {"has_reset bool[]"}
        snapshot = snapshot["env"]
    rows = {"alive bool[4]", "is_shown bool[4]"}
    assert {name: values for name, values in found.items() if values} == {
        "NormalizeReward": {
            *rows,
            *("mean float64[1]", "var float64[1]", "count float64[1]"),
            *("returns float64[4]", "gamma float64[]"),
        },
        "NormalizeObservation": {
            *rows,
            *("mean float64[1, 6]", "var float64[1, 6]", "count float64[1, 6]"),
        },
        "RecordEpisodeStatistics": {
            *rows,
            *("returns float64[4]", "lengths int64[4]", "seconds float64[4]"),
            *("past_returns float64[100]", "past_lengths int64[100]", "past_seconds float64[100]"),
            "episode_count int64[1]",
        },
        "FrameStackObservation": {*rows, "frames float32[4, 2, 3]"},
    }


def test_a_pickle_names_only_the_public_module():
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(trained()))]
    assert {x for x in map(str, words) if x.startswith("vecgpu.wrappers")} == {"vecgpu.wrappers"}


def test_a_wrapped_env_can_be_pickled_and_copied():
    envs = trained()
    envs.update_running_mean = False
    copies = [copy.deepcopy(envs), pickle.loads(pickle.dumps(envs))]
    assert_same([going_on(each) for each in copies], [going_on(envs)] * 2)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: trained(3), r"shape \(3,\)"),
        (lambda: trained().env, "has NormalizeReward where this env has ClipReward"),
        (lambda: trained().unwrapped, "has no wrapper"),
        (lambda: everything(vecgpu.make_vec(Push, 4, autoreset_mode="SameStep")), "SameStep"),
    ],
)
def test_a_snapshot_that_does_not_fit_changes_nothing(other, message):
    envs = trained()
    with pytest.raises(ValueError, match=message):
        envs.load_state_dict(other().state_dict())
    assert_same(going_on(envs), going_on(trained()))
