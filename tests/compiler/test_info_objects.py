"""Info values that Gymnasium batches in object arrays."""

import collections
import enum

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import vecgpu
from tests.compiler.toy import Toy, assert_matches, refusal
from tests.parity import assert_kernel_matches

Cell = collections.namedtuple("Cell", "row column")
FROZEN = frozenset("a")


class Reason(enum.Enum):
    CRASH = "crash"


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


class Reports(Toy):
    def start(self):
        self.path, self.seen = [], set()

    def step(self, action):
        a = int(action)
        info = {
            "result": ["win", "loss", None, Reason.CRASH, "", (a, "x")][a],
            "where": {"at": (a, action / 2), "cell": Cell(a > 2, [np.float32(a), ()])},
        }
        self.path.append((a, action / 2))
        self.seen.add(a)
        more = {
            "path": list(self.path),
            "evens": [step for step, _ in self.path if step % 2 == 0],
            "seen": {"set": set(self.seen), "frozen": FROZEN, "last": collections.deque([a], 2)},
            "names": [("left", "right", None)[(a + at) % 3] for at in range(12)],
            "records": [{"a": a, "both": np.array([a, 0.5])}, Level(a % 2), str(a), b"x", range(2)],
        }
        info.update(more)
        if a == 1:
            info["rare"] = [a, 0.5]
        return 0, 0.0, a == 5, False, info


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_they_come_back_with_their_types(mode):
    def shown(infos):
        return {
            key: shown(x) if isinstance(x, dict) else (x.dtype, repr(x.tolist()))
            for key, x in infos.items()
            if key != "final_obs"
        }

    theirs = gym.vector.SyncVectorEnv([Reports] * 19, autoreset_mode=mode)
    with vecgpu.make_vec(Reports, 19, "kernel", autoreset_mode=mode) as ours:
        assert ours.reset(seed=0)[1] == theirs.reset(seed=0)[1] == {}
        for actions in np.random.default_rng(0).integers(6, size=(8, 19)):
            assert shown(ours.step(actions)[-1]) == shown(theirs.step(actions)[-1])
        assert list(ours.info_space) == ["seen", "where"]


def test_a_list_outgrows_its_column():
    class Walks(Reports):
        def step(self, action):
            self.path.append(int(action))
            return 0, 0.0, False, False, {"path": self.path}

    theirs = gym.vector.SyncVectorEnv([Walks] * 19)
    with vecgpu.make_vec(Walks, 19) as ours:
        ours.reset(seed=0), theirs.reset(seed=0)
        for actions in np.random.default_rng(0).integers(6, size=(40, 19)):
            paths = [envs.step(actions)[-1]["path"].tolist() for envs in (ours, theirs)]
            assert paths[0] == paths[1]
        assert ours.vectorization_mode == "kernel"


@pytest.mark.parametrize("mode", ["kernel", "sync"])
@pytest.mark.parametrize(
    "other",
    [3, np.ones(2, np.float32), {"x": 0.5, "y": {"z": "a"}}],
    ids=["number", "array", "dict"],
)
def test_a_key_holds_objects_only_at_the_steps_at_which_some_copy_gives_one(other, mode):
    class Mixes(Toy):
        def play(self, a):
            return {"winner": other if a else None} if a < 2 else {}

    ours, theirs = vecgpu.make_vec(Mixes, 3, mode), gym.vector.SyncVectorEnv([Mixes] * 3)
    ours.reset(seed=0), theirs.reset(seed=0)
    for actions in ([1, 1, 1], [0, 2, 0], [2, 1, 1], [0, 0, 0], [1, 2, 1]):
        assert repr(ours.step(actions)[-1]) == repr(theirs.step(actions)[-1])
    # Gymnasium cannot batch these, or makes None a NaN.
    assert ours.step([1, 0, 2])[-1]["winner"].tolist()[1:] == [None, None]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_keys_that_are_decided_at_run_time_each_get_a_column(mode):
    class Counts(Toy):
        def start(self):
            self.visits = {0: 0, 1: 0}

        def play(self, a):
            self.visits[a] = self.visits.get(a, 0) + 1
            info = {a + at: [at, "x"] for at in range(a % 3)}
            return {"visits": dict(self.visits), "some": info}

    assert_kernel_matches(Counts, autoreset_mode=mode)
    assert not vecgpu.make_vec(Counts, 2)._engine.recompiler.kernel.program.exits


class Thing:
    pass


class InALiteral(Toy):
    def play(self, a):
        info = {"things": [a, Thing()]}  # here
        info["other"] = a
        return info


class OnOnePath(Toy):
    def play(self, a):
        info = {"why": None}
        if a:
            info["why"] = f"it took {a / 2}"  # here
        info["other"] = {"why": 1}
        return info


class Reshapes(Toy):
    def play(self, a):
        return {"x": np.zeros(2) if a else np.zeros(3)}  # here


@pytest.mark.parametrize(
    ("env", "cause"),
    [(InALiteral, "`Thing`"), (OnOnePath, "built at run time"), (Reshapes, "one shape")],
)
def test_what_cannot_be_reported_is_named_at_the_line_that_gives_it(env, cause):
    message = refusal(env)
    assert cause in message and "`info[" in message


def test_only_the_path_that_cannot_be_reported_runs_in_python():
    class Rarely(Toy):
        def play(self, a):
            info = {"why": None}
            if a == 5 and self.np_random.random() < 0.2:
                info["why"] = f"it took {a / 2}"
            return info

    assert_matches(Rarely)


@pytest.mark.parametrize(("is_nested", "name"), [(False, "`info`"), (True, "`info['visits']`")])
def test_a_dict_whose_keys_are_decided_at_run_time_is_named(is_nested, name):
    class Counts(Toy):
        def step(self, action):
            visits = {cell: 2 * cell for cell in range(int(action))}  # here
            return 0, 0.0, False, False, {"visits": visits} if is_nested else visits  # here

    assert f"{name} has keys that are decided at run time" in refusal(Counts)
