"""F-strings that have few values, and logging that is switched off."""

import logging

import numpy as np
import pytest

import vecgpu
from tests.compiler.toy import Toy, assert_matches

LOGGER = logging.getLogger("tests.strings")


class Keyed(Toy):
    def start(self):
        self.loads = {f"machine_{k}": 0 for k in range(40)}
        self.queues = {"north_queue": 0, "south_queue": 0}

    def play(self, a):
        side = "north" if a % 2 else "south"
        self.queues[f"{side}_queue"] += a
        self.loads[f"machine_{a}"] += 1
        self.last = f"went {side!r:>9}"
        total = 0
        for k in range(40):
            total += k * self.loads[f"machine_{k}"]
        return {"total": total, "last": self.last, "queue": self.queues[f"{side}_queue"]}


def test_strings_with_few_values_are_keys_state_and_infos():
    assert_matches(Keyed)


PRICES = {"k1": 1, "k2": 2}
NEED_CHARACTERS = {
    "get": lambda s: PRICES.get(s, 0),
    "in": lambda s: s in {"k1"},
    "set": lambda s: len({s, "k1"}),
    "unpacking": lambda s: (lambda *letters: len(letters))(*s),
}


@pytest.mark.parametrize("name", NEED_CHARACTERS)
def test_a_string_built_at_run_time_is_not_taken_for_a_tuple(name):
    class Env(Toy):
        def play(self, a):
            return {"x": NEED_CHARACTERS[name](f"k{a}") if a == 1 else -1}

    with vecgpu.make_vec(Env, 2) as envs:
        envs.reset(seed=0)
        assert envs.step(np.array([0, 1]))[-1]["x"].tolist() == [-1, NEED_CHARACTERS[name]("k1")]
        assert envs.vectorization_mode == "kernel"


class Logging(Toy):
    def play(self, a):
        LOGGER.debug(f"action {a:3d}")
        if LOGGER.isEnabledFor(logging.INFO):
            LOGGER.log(logging.INFO, "then %d", a)
        LOGGER.debug(f"{None if a == 5 else a:.2f}")


def test_logging_costs_nothing_until_it_is_switched_on(caplog):
    with vecgpu.make_vec(Logging, 2) as envs:
        envs.reset(seed=0)
        envs.step(np.array([1, 2]))
        assert not envs._engine.recompiler.kernel.program.exits and not caplog.messages
        with pytest.raises(TypeError, match="passed to NoneType"):
            envs.step(np.array([1, 5]))
        envs.reset(seed=0)
        with caplog.at_level(logging.INFO, LOGGER.name), pytest.warns(vecgpu.FallbackWarning):
            envs.step(np.array([3, 4]))
        assert caplog.messages == ["then 3", "then 4"]
