"""What a kernel cannot do, Python does for that one copy and call, and results stay Python's."""

import contextlib
import io
import logging
import statistics
import traceback
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from scipy import ndimage

import vecgpu
from tests.parity import assert_same, run_side_by_side
from vecgpu.kernel.host import transfer

COPIES = 37


class Walk(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.random(), 0
        self.trail = np.zeros(40)
        return self.seen(), {"t": 0}

    def step(self, action):
        # An exit comes after a draw and a write in place, so both must be taken back.
        self.t += 1
        self.x += self.np_random.normal() + int(action) - 1
        self.trail[self.t % 40] += self.x
        info = {"t": self.t}
        if self.np_random.random() < 0.04:
            self.rarely(info)
        return self.seen(), self.x, abs(self.x) > 5, False, info

    def seen(self):
        return np.array([self.x, self.trail[1]])

    def rarely(self, info):
        raise NotImplementedError


class Printing(Walk):
    def rarely(self, info):
        print(f"at {self.x:.3f} after {self.t}")
        self.x = statistics.fmean(self.trail[:3])
        info |= {"t": 0.5, "note": f"{self.x:.1f}", "nested": {"n": self.t}}


class Maze(Walk):
    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        self.rooms, self.count = ndimage.label(self.np_random.random((6, 6)) < 0.4)
        self.start, self.visited = (1, 2.5), [(0, 0)]
        return observation, info | {"rooms": self.count}

    def rarely(self, info):
        assert self.action_space.contains(self.t % 3)
        self.x += self.rooms[self.t % 6, 2] / (1 + self.count) + self.start[1]
        self.visited.append((self.t, self.count))


def pair(env, mode=AutoresetMode.NEXT_STEP, count=COPIES, **kwargs):
    options = {"precision": "exact", "max_episode_steps": 30, "autoreset_mode": mode}
    ours = vecgpu.make_vec(env, count, **options, **kwargs)
    factories = [lambda: gym.wrappers.TimeLimit(env(), 30)] * count
    return ours, gym.vector.SyncVectorEnv(factories, autoreset_mode=mode)


def exits_of(envs):
    return {site.stack[:2][-1].function: x.calls for site, x in envs._engine.exits.tally.items()}


def play(envs, steps=80):
    """Every result, and what was printed."""
    rng, text = np.random.default_rng(0), io.StringIO()
    with contextlib.redirect_stdout(text):
        results = [envs.reset(seed=0)]
        for _ in range(steps):
            results.append(step := envs.step(rng.integers(3, size=envs.num_envs)))
            is_manual = envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED
            if is_manual and (ended := step[2] | step[3]).any():
                results.append(envs.reset(options={"reset_mask": ended}))
    return results, text.getvalue()


def without_t(results):
    """A kernel keeps an info key's widest dtype."""

    def plain(info):
        info = info | ({"t": info["t"].astype(float)} if "t" in info else {})
        return info | ({"final_info": plain(info["final_info"])} if "final_info" in info else {})

    return [(*result[:-1], plain(result[-1])) for result in results]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_rare_print_and_library_call_run_in_python_in_the_order_of_a_loop(mode):
    ours = vecgpu.make_vec(Printing, COPIES, max_episode_steps=30, autoreset_mode=mode)
    theirs = vecgpu.make_vec(Printing, COPIES, "sync", max_episode_steps=30, autoreset_mode=mode)
    (results, printed), (expected, wanted) = play(ours), play(theirs)
    assert_same(without_t(results), without_t(expected))
    assert printed == wanted
    assert exits_of(ours) == {"rarely": printed.count("\n")}
    assert printed.count("\n") > 50
    assert ours.vectorization_mode == "kernel"


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_reset_that_calls_scipy_runs_in_python_and_the_steps_do_not(mode):
    ours, theirs = pair(Maze, mode)
    assert sum(run_side_by_side(ours, theirs, 80)) > COPIES
    assert set(exits_of(ours)) <= {"scipy.ndimage.label"}
    assert ours.vectorization_mode == "kernel"
    for name in ("rooms", "visited", "start", "x"):
        assert_same(ours.get_attr(name), theirs.get_attr(name))


def test_a_copy_that_has_crossed_once_crosses_without_the_general_analysis(monkeypatch):
    ours, theirs = pair(Maze)
    run_side_by_side(ours, theirs, 70)
    monkeypatch.setattr(transfer, "gather", None)
    monkeypatch.setattr(transfer, "rows_of", None)
    assert sum(run_side_by_side(ours, theirs, 40, seed=1)) > COPIES
    assert_same(ours.call("seen"), theirs.call("seen"))
    ours.step(ours.action_space.sample())


class Writing(Walk):
    path = None

    def rarely(self, info):
        with open(self.path, "a") as file:
            file.write(f"{self.t}\n")
        logging.getLogger("writing").warning("%s", self.t)


def test_making_the_env_runs_none_of_its_exits(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Writing, "path", tmp_path / "log")
    ours, theirs = pair(Writing)
    assert not Writing.path.exists()
    play(ours)
    written, logged = Writing.path.read_text(), caplog.messages[:]
    Writing.path.unlink()
    play(theirs)
    assert written == Writing.path.read_text()
    assert logged == written.split()


class Counting(Walk):
    level = 0

    def seen(self):
        return np.array([self.x, Counting.level])

    def rarely(self, info):
        if self.t == 3:
            Counting.level += 1


def test_later_copies_see_what_an_exit_has_done_to_a_shared_value(monkeypatch):
    results = []
    for envs in pair(Counting):
        monkeypatch.setattr(Counting, "level", 0)
        results.append((play(envs)[0], Counting.level, getattr(envs, "vectorization_mode", "")))
    assert_same(results[0][:2], results[1][:2])
    assert results[0][1] > 3
    assert results[0][2] == "kernel"


class Growing(Walk):
    """Some copies' integers pass 64 bits, and some slices are cut short by the end."""

    def reset(self, *, seed=None, options=None):
        self.score = 3
        return super().reset(seed=seed)

    def rarely(self, info):
        self.score = self.score**21 % 2**90
        self.x += self.score % 7 + self.trail[self.t + 10 : self.t + 35].size / 100


def test_an_integer_past_64_bits_stays_in_python_while_its_copy_goes_on_in_the_kernel():
    ours, theirs = pair(Growing)
    largest = 0
    for seed in range(3):
        run_side_by_side(ours, theirs, 25, seed=seed * 100)
        assert ours.get_attr("score") == theirs.get_attr("score")
        largest = max(largest, *ours.get_attr("score"))
    assert largest > 2**64
    assert ours.vectorization_mode == "kernel"


class Shifting(Walk):
    """Its exits leave new types, a second name, and a changed constant behind."""

    def __init__(self):
        self.scale, self.kept, self.note = 1, [], None

    def seen(self):
        return np.array([self.x * self.scale, self.trail[1] + (self.note is None)])

    def rarely(self, info):
        self.note = None
        if self.t == 2:
            self.note = statistics.NormalDist(self.x)
        elif self.t == 3:
            self.scale = statistics.fmean([self.scale, 2])
        elif self.t == 4:
            self.kept.append(statistics.mode([self.t]))
            self.x = np.float32(self.x)


def test_what_python_leaves_behind_is_taken_in():
    ours, theirs = pair(Shifting)
    run_side_by_side(ours, theirs, 120)
    for name in ("scale", "kept", "note"):
        assert ours.get_attr(name) == theirs.get_attr(name)
    assert any(note is not None for note in ours.get_attr("note"))
    assert ours.vectorization_mode == "kernel"


class Drawing(Walk):
    def __init__(self):
        self.key, self.free, self.visited = 2**100, set(), set()

    def reset(self, *, seed=None, options=None):
        self.key, self.visited = 1, {0}
        if not self.free:
            self.free = set(range(0, 400, 9))
        return super().reset(seed=seed)

    def step(self, action):
        self.visited.add(self.t)
        return super().step(action)

    def rarely(self, info):
        self.free -= set(range(0, 18 * self.t, 18))
        self.x += next(iter(self.free)) / 100 + (3 in self.visited) + self.key


def test_a_set_whose_order_an_exit_reads_never_leaves_python():
    ours, theirs = pair(Drawing)
    assert set(ours._engine.recompiler.kernel.program.in_python) <= {"free", "key"}
    assert ours.get_attr("key") == theirs.get_attr("key")
    run_side_by_side(ours, theirs, 60)
    assert [list(x) for x in ours.get_attr("free")] == [list(x) for x in theirs.get_attr("free")]
    assert ours.vectorization_mode == "kernel"


LEAKED = []


class Leaking(Walk):
    def rarely(self, info):
        if self.t == 5 and not LEAKED:
            LEAKED.append(self.trail)


def test_an_array_that_an_exit_hands_out_stays_live():
    found = []
    for envs in pair(Leaking):
        LEAKED.clear()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", vecgpu.FallbackWarning)
            found.append((play(envs, 60)[0], LEAKED[0].copy()))
    assert_same(*found)
    assert np.count_nonzero(found[0][1]) > 5


class Failing(Walk):
    def rarely(self, info):
        secret = self.t * 2
        if self.t > 4:
            raise KeyError(f"too late: {secret}")


def test_an_error_is_pythons_own_and_leaves_the_copies_as_a_loop_does():
    errors = []
    for envs in (both := pair(Failing)):
        with pytest.raises(KeyError) as caught:
            play(envs)
        *_, (frame, _) = traceback.walk_tb(caught.tb)
        errors.append((caught.value.args[0], frame.f_locals["secret"], frame.f_code.co_name))
    assert errors[0] == errors[1]
    assert_same(*(envs.get_attr("trail") for envs in both))
    assert_same(*(envs.reset() for envs in both))


class Chatty(Walk):
    def step(self, action):
        if action < 3:
            print(end="", file=None)
        return super().step(action)

    def rarely(self, info):
        pass


def test_a_run_that_needs_python_at_every_step_moves_there():
    ours, theirs = pair(Chatty, count=300)
    with pytest.warns(vecgpu.FallbackWarning, match=r'(?s)faster alone.*print\(end=""'):
        run_side_by_side(ours, theirs, 20)
    assert ours.vectorization_mode == "sync"


def test_a_snapshot_of_a_run_with_exits_repeats_it():
    envs = vecgpu.make_vec(Shifting, COPIES, max_episode_steps=30)
    play(envs, 20)
    snapshot, actions = envs.state_dict(), np.ones(COPIES, int)
    first = [envs.step(actions) for _ in range(30)], envs.get_attr("kept")
    other = vecgpu.make_vec(Shifting, COPIES, max_episode_steps=30)
    other.load_state_dict(snapshot)
    assert_same(([other.step(actions) for _ in range(30)], other.get_attr("kept")), first)


def test_tensors_keep_an_info_key_that_only_python_reports():
    envs = vecgpu.make_vec(Printing, 3, output="torch")
    results, _ = play(envs, 60)
    has_key = ["nested" in result[-1] for result in results]
    assert has_key == sorted(has_key)
    assert 0 < sum(result[-1]["_nested"].any() for result in results[-30:]) < 30
    assert "nested" in envs.info_space.spaces


def test_the_kernel_mode_has_no_exits():
    with pytest.raises(vecgpu.CompileError, match="fmean"):
        vecgpu.make_vec(Printing, 3, "kernel")
